"""The environment of a command in the sandbox: it reaches the sandbox, and nothing of the user's."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from .executor.settings import Settings
from .install import WRAPPER_MARK, program
from .layout import Layout
from .processes import LOOPBACK

# Each of these can name a real backend, cluster or cloud account.
_WITHHELD = (
    "ARM_",
    "AWS_",
    "AZURE_",
    "CLOUDSDK_",
    "GCLOUD_",
    "GOOGLE_",
    "HELM_",
    "KUBE_",
    "KUBERNETES_",
    "PULUMI_ACCESS_TOKEN",
    "PULUMI_API",
    "PULUMI_CONFIG",
    "PULUMI_CREDENTIALS_PATH",
    "PULUMI_OPTION_CONFIG_FILE",
    "PULUMI_OPTION_REMOTE",
    "PULUMI_OPTION_SECRETS_PROVIDER",
)


def variables(layout: Layout, inherited: Mapping[str, str]) -> dict[str, str]:
    """The inherited variables less all credentials, with those that point tools at the sandbox."""
    env = {name: value for name, value in inherited.items() if not name.startswith(_WITHHELD)}
    path = [str(layout.bin), str(Path(sys.executable).parent), env.get("PATH", os.defpath)]
    no_proxy = ",".join(filter(None, [LOOPBACK, "localhost", env.get("no_proxy") or env.get("NO_PROXY")]))
    nothing = str(layout.root / "no-credentials")
    return env | {
        "PATH": os.pathsep.join(path),
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
        "TRAINSTACK_SANDBOX": str(layout.kubeconfig),
        "TRAINSTACK_SANDBOX_EXECUTES": "0" if Settings.read(layout).disabled else "1",
        "TRAINSTACK_SANDBOX_PYTHON": sys.executable,
        "KUBECONFIG": str(layout.kubeconfig),
        "KUBECACHEDIR": str(layout.root / "kubectl-cache"),
        "HELM_CACHE_HOME": str(layout.root / "helm" / "cache"),
        "HELM_CONFIG_HOME": str(layout.root / "helm" / "config"),
        "HELM_DATA_HOME": str(layout.root / "helm" / "data"),
        "PULUMI_HOME": str(layout.pulumi / "home"),
        # The state is replaced by a rename, but its metadata file in place: a kill can leave that empty,
        # and Pulumi then cannot load the stack.
        "PULUMI_BACKEND_URL": f"{layout.pulumi.as_uri()}?metadata=skip",
        "PULUMI_CONFIG_PASSPHRASE": "sandbox",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
        # The provider is older than the Python SDK by design. This ends the warning about it on every run,
        # and otherwise affects only commands for authors of packages.
        "PULUMI_DEV": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "sandbox",
        "AWS_SECRET_ACCESS_KEY": "sandbox",
        "AWS_CONFIG_FILE": nothing,
        "AWS_SHARED_CREDENTIALS_FILE": nothing,
        # A missing file ends Google's search for credentials before it asks the metadata service.
        "GOOGLE_APPLICATION_CREDENTIALS": nothing,
        "CLOUDSDK_CONFIG": str(layout.root / "gcloud"),
    }


def write_tools(layout: Layout) -> None:
    """Fill the folder that leads PATH."""
    layout.bin.mkdir()
    (layout.bin / WRAPPER_MARK).touch()
    for name in ("kubectl", "helm"):
        (layout.bin / name).symlink_to(program(name))
    # A script on PATH also covers a pulumi that make, a shell or the Automation API starts.
    wrapper = [sys.executable, "-P", "-m", f"{__package__}.pulumi_wrapper", str(layout.root)]
    (layout.bin / "pulumi").write_text(f'#!/bin/sh\nexec {shlex.join(wrapper)} "$@"\n')
    (layout.bin / "pulumi").chmod(0o755)
