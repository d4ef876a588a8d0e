"""What a workflow needs before it can log in and deploy."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from trainstack.deploy.project import ProjectStack
from trainstack.findings import BadValue
from trainstack.kube.pods import value_at
from trainstack.spec import catalog
from trainstack.spec.cluster import ClusterSpec


def for_login(cluster: ClusterSpec) -> dict[str, str]:
    """The outputs that the login's steps take. Raises BadValue for text that a step could mistake."""
    outputs = {
        "cluster": cluster.name,
        "context": cluster.context or cluster.name,
        "location": cluster.location or "",
    }
    for name, value in outputs.items():
        if not value.isprintable() or value.startswith("-"):
            raise BadValue(f"the {name} {value!r} cannot be handed to a login", "use a plain name")
    if cluster.cloud == "eks":
        # The file may name a zone, such as us-east-1a, and AWS's login takes a region.
        region = re.match(r"[a-z-]+-\d+", outputs["location"])
        outputs["location"] = region[0] if region else outputs["location"]
    return outputs


def lacking_to_log_in(stack: ProjectStack, cluster: ClusterSpec, env: Mapping[str, str]) -> Iterator[str]:
    """List what the login to the cluster lacks."""
    login = catalog.load("project")["logins"].get(cluster.cloud, {})
    if login.get("needsLocation") and not cluster.location:
        yield f"`cluster.location` in {stack.file}: the cluster's region or zone"
    for variable, meaning in login.get("variables", {}).items():
        if not env.get(variable):
            yield f"the variable {variable}: {meaning}"
    if cluster.kubeconfig:
        yield f"the removal of `cluster.kubeconfig` from {stack.file}, as the login writes the kubeconfig"


def lacking_for_state(stack: ProjectStack, env: Mapping[str, str]) -> Iterator[str]:
    """List what Pulumi lacks to open the stack's state."""
    backend = env.get("PULUMI_BACKEND_URL") or value_at(stack.project_settings, ["backend", "url"])
    is_service = not backend or urlsplit(str(backend)).scheme in ("http", "https")
    if is_service and not (env.get("PULUMI_ORGANIZATION") or env.get("PULUMI_ACCESS_TOKEN")):
        yield (
            "a place for Pulumi's state: the variable PULUMI_BACKEND_URL, such as s3://BUCKET or gs://BUCKET, "
            "or PULUMI_ORGANIZATION for Pulumi Cloud"
        )
    takes_passphrase = not is_service and value_at(stack.settings, ["secretsprovider"]) in (
        None,
        "passphrase",
    )
    if takes_passphrase and not (
        env.get("PULUMI_CONFIG_PASSPHRASE") or env.get("PULUMI_CONFIG_PASSPHRASE_FILE")
    ):
        yield (
            f"a key for the state's secrets: commit the `secretsprovider` that `pulumi stack init {stack.name} "
            "--secrets-provider URL` writes, or set the secret PULUMI_CONFIG_PASSPHRASE"
        )
