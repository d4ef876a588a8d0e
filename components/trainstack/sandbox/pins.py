"""Which programs the sandbox runs, at which versions, and where each comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

# The Go programs are pinned by go/*/go.mod; a test keeps these numbers equal to those.
VERSIONS = {
    "kubernetes": "1.34.3",
    "trainer": "2.2.0",
    "jobset": "0.11.1",
    "kueue": "0.17.0",
    "volcano": "1.14.1",
    "coscheduling": "0.34.7",
    "pulumi": "3.260.0",
    "provider": "4.25.0",
}

_SERVER = f"kubernetes-server={VERSIONS['kubernetes']}"

# Program -> its conda-forge package.
CONDA_PROGRAMS = {
    "etcd": "etcd=3.4.16",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client={VERSIONS['kubernetes']}",
    "helm": "kubernetes-helm=4.2.0",
    "actionlint": "actionlint=1.7.12",
    "bwrap": "bubblewrap=0.11.1",
    "go": "go-nocgo=1.26.3",
}

# Separate modules, so that version selection does not mix the programs' libraries.
GO_MODULES = Path(__file__).parent / "go"


@dataclass(frozen=True)
class GoProgram:
    """A program built from one of our Go modules. Paths are relative to the `upstream` module."""

    module: str
    package: str
    upstream: str
    ldflags: str = ""
    embeds: tuple[str, ...] = ()  # copied beside our main.go before the build
    keeps: tuple[str, ...] = ()  # copied beside the binary
    manifests: tuple[str, ...] = ()  # globs of its CRDs and webhook configurations
    scripts: Mapping[str, str] = field(default_factory=dict)  # written beside the binary


_PULUMI_SDK = "github.com/pulumi/pulumi/sdk/v3"
_PROVIDER = "github.com/pulumi/pulumi-kubernetes/provider/v4"

GO_PROGRAMS = {
    "trainer": GoProgram(
        module="controllers",
        package="github.com/kubeflow/trainer/v2/cmd/trainer-controller-manager",
        upstream="github.com/kubeflow/trainer/v2",
        manifests=("manifests/base/crds/trainer.*.yaml", "manifests/base/webhook/manifests.yaml"),
    ),
    "jobset": GoProgram(
        module="jobset",
        package="sigs.k8s.io/jobset",
        upstream="sigs.k8s.io/jobset",
        manifests=("config/components/crd/bases/*.yaml", "config/components/webhook/manifests.yaml"),
    ),
    "kueue": GoProgram(
        module="controllers",
        package="sigs.k8s.io/kueue/cmd/kueue",
        upstream="sigs.k8s.io/kueue",
        manifests=("config/components/crd/bases/*.yaml", "config/components/webhook/manifests.yaml"),
    ),
    "volcano-scheduler": GoProgram(
        module="schedulers",
        package="volcano.sh/volcano/cmd/scheduler",
        upstream="volcano.sh/volcano",
        manifests=("config/crd/*/bases/*.yaml",),
    ),
    "volcano-controllers": GoProgram(
        module="schedulers",
        package="volcano.sh/volcano/cmd/controller-manager",
        upstream="volcano.sh/volcano",
    ),
    "coscheduling": GoProgram(
        module="schedulers",
        package="sigs.k8s.io/scheduler-plugins/cmd/scheduler",
        upstream="sigs.k8s.io/scheduler-plugins",
        manifests=("config/crd/bases/*.yaml",),
    ),
    "pulumi": GoProgram(
        module="pulumi",
        package="github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
        upstream=_PULUMI_SDK,
        ldflags=f"-X {_PULUMI_SDK}/go/common/version.Version=v{VERSIONS['pulumi']}",
        keeps=("python/cmd/pulumi-language-python-exec",),
        # The engine looks for its language host beside itself.
        scripts={
            "pulumi-language-python": (
                '#!/bin/sh\nexec "$TRAINSTACK_SANDBOX_PYTHON" -P -m trainstack.sandbox.language_host '
                '"$0-exec" "$@"\n'
            )
        },
    ),
    "pulumi-resource-kubernetes": GoProgram(
        module="provider",
        package=".",
        upstream=_PROVIDER,
        ldflags=f"-X {_PROVIDER}/pkg/version.Version=v{VERSIONS['provider']}",
        embeds=("cmd/pulumi-resource-kubernetes/schema.json",),
    ),
}
