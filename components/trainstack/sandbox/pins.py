"""Which programs the sandbox runs, at which versions, and where each comes from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

# The operators are those that a new cluster gets from recipes/operators.yaml, and the Go programs are
# pinned by go/*/go.mod. Tests keep these numbers equal to both.
VERSIONS = {
    "kubernetes": "1.34.3",
    "trainer": "2.3.0",
    "jobset": "0.12.0",
    "kueue": "0.19.2",
    "volcano": "1.15.1",
    "coscheduling": "0.34.7",
    "kai": "0.19.0",
    "pulumi": "3.260.0",
    "provider": "4.25.0",
    "yaml": "1.38.0",
}

DEFAULT_TRAINER = VERSIONS["trainer"].rpartition(".")[0]
# The Trainer releases that can run in place of the default, each with the JobSet of its chart.
OTHER_TRAINERS = {"2.4": {"trainer": "2.4.0", "jobset": "0.13.0"}}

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
    "node": "nodejs=22.22.3",
    "go": "go-nocgo=1.26.3",
}

# Go compiles a library once for each version, so programs share the module `main` where they can.
#   trainer      Kueue sizes jobs with the Trainer code of its own release, which is an older one. The
#                libraries that both use are at the versions in `main`, and a test keeps them so.
#   volcano, coscheduling, kai, trainer-2.4   Each needs another release of Kubernetes' libraries.
#   languages    The hosts of YAML and Node.js, which few projects need. Its libraries are those of `main`.
# Tidy `main` with -e: the tests of one of the provider's libraries import APIs that Kubernetes removed.
GO_MODULES = Path(__file__).parent / "go"


@dataclass(frozen=True)
class GoProgram:
    """A program built from one of our Go modules.

    Paths are relative to the `upstream` module.
    """

    module: str
    package: str
    upstream: str
    version: str
    #: What it adds to Go's caches, after the programs that are listed before it. Not part of its cache key.
    go_cache_megabytes: int = field(repr=False)
    ldflags: str = ""
    edits: tuple[tuple[str, str, str], ...] = ()  # a file, a text in it, and what is compiled in its place
    embeds: tuple[str, ...] = ()  # copied into our main package before the build
    keeps: tuple[str, ...] = ()  # copied beside the binary
    manifests: tuple[str, ...] = ()  # globs of its CRDs and webhook configurations
    scripts: Mapping[str, str] = field(default_factory=dict)  # written beside the binary


_PULUMI_SDK = "github.com/pulumi/pulumi/sdk/v3"
_PROVIDER = "github.com/pulumi/pulumi-kubernetes/provider/v4"
_YAML = "github.com/pulumi/pulumi-yaml"
_KUBEBUILDER_MANIFESTS = ("config/components/crd/bases/*.yaml", "config/components/webhook/manifests.yaml")
_KAI = "github.com/kai-scheduler/KAI-scheduler"


def _kai(command: str, go_cache_megabytes: int = 50) -> GoProgram:
    return GoProgram("kai", f"{_KAI}/cmd/{command}", _KAI, VERSIONS["kai"], go_cache_megabytes)


# In the order of building. JobSet has the least to download, so compiling starts soonest.
GO_PROGRAMS = {
    "jobset": GoProgram(
        module="main",
        package="sigs.k8s.io/jobset",
        upstream="sigs.k8s.io/jobset",
        version=VERSIONS["jobset"],
        go_cache_megabytes=1200,
        manifests=_KUBEBUILDER_MANIFESTS,
    ),
    "trainer": GoProgram(
        module="trainer",
        package="github.com/kubeflow/trainer/v2/cmd/trainer-controller-manager",
        upstream="github.com/kubeflow/trainer/v2",
        version=VERSIONS["trainer"],
        go_cache_megabytes=200,
        manifests=("manifests/base/crds/trainer.*.yaml", "manifests/base/webhook/manifests.yaml"),
    ),
    "kueue": GoProgram(
        module="main",
        package="sigs.k8s.io/kueue/cmd/kueue",
        upstream="sigs.k8s.io/kueue",
        version=VERSIONS["kueue"],
        go_cache_megabytes=1300,
        manifests=_KUBEBUILDER_MANIFESTS,
    ),
    "volcano-scheduler": GoProgram(
        module="volcano",
        package="volcano.sh/volcano/cmd/scheduler",
        upstream="volcano.sh/volcano",
        version=VERSIONS["volcano"],
        go_cache_megabytes=1700,
        manifests=("config/crd/*/bases/*.yaml",),
    ),
    "volcano-controllers": GoProgram(
        module="volcano",
        package="volcano.sh/volcano/cmd/controller-manager",
        upstream="volcano.sh/volcano",
        version=VERSIONS["volcano"],
        go_cache_megabytes=100,
    ),
    "coscheduling": GoProgram(
        module="coscheduling",
        package="sigs.k8s.io/scheduler-plugins/cmd/scheduler",
        upstream="sigs.k8s.io/scheduler-plugins",
        version=VERSIONS["coscheduling"],
        go_cache_megabytes=1700,
        manifests=("config/crd/bases/*.yaml",),
    ),
    "kai-scheduler": replace(_kai("scheduler", 1700), manifests=("deployments/kai-scheduler/crds/*.yaml",)),
    "kai-binder": _kai("binder"),
    "kai-pod-grouper": _kai("podgrouper"),
    "kai-queue-controller": _kai("queuecontroller"),
    "kai-pod-group-controller": replace(
        _kai("podgroupcontroller"),
        # It passes over its flag for the metrics, and would serve them on every address.
        edits=(
            (
                "cmd/podgroupcontroller/app/app.go",
                "ctrl.NewManager(config, ctrl.Options{",
                "ctrl.NewManager(config, ctrl.Options{Metrics: func() (o ctrl.Options) "
                "{ o.Metrics.BindAddress = options.MetricsAddr; return }().Metrics,",
            ),
        ),
    ),
    "pulumi": GoProgram(
        module="main",
        package="github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
        upstream=_PULUMI_SDK,
        version=VERSIONS["pulumi"],
        go_cache_megabytes=2100,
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
        module="main",
        package="./provider",
        upstream=_PROVIDER,
        version=VERSIONS["provider"],
        go_cache_megabytes=600,
        ldflags=f"-X {_PROVIDER}/pkg/version.Version=v{VERSIONS['provider']}",
        # Two types have moved since the libraries that it was released with.
        edits=(
            ("pkg/await/await.go", "structured-merge-diff/v4/", "structured-merge-diff/v6/"),
            ("pkg/gen/schema.go", "Provider: pschema.ResourceSpec{", "Provider: &pschema.ResourceSpec{"),
        ),
        embeds=("cmd/pulumi-resource-kubernetes/schema.json",),
    ),
    "pulumi-language-yaml": GoProgram(
        module="languages",
        package=f"{_YAML}/cmd/pulumi-language-yaml",
        upstream=_YAML,
        version=VERSIONS["yaml"],
        go_cache_megabytes=100,
        ldflags=f"-X {_YAML}/pkg/version.Version=v{VERSIONS['yaml']}",
    ),
    "pulumi-language-nodejs": GoProgram(
        module="languages",
        package="./nodejs",
        upstream=_PULUMI_SDK,
        version=VERSIONS["pulumi"],
        go_cache_megabytes=100,
    ),
}


def program_for(operator: str, trainer: str) -> str:
    """The name of the program that runs as an operator, beside a minor version of Trainer."""
    return f"{operator}-for-{trainer}" if operator in OTHER_TRAINERS.get(trainer, {}) else operator


GO_PROGRAMS |= {
    program_for(name, minor): replace(GO_PROGRAMS[name], module=f"trainer-{minor}", version=version)
    for minor, versions in OTHER_TRAINERS.items()
    for name, version in versions.items()
}


@dataclass(frozen=True)
class GitHubRelease:
    """A program's official release on GitHub.

    Its files' names may hold `{version}`, `{os}` and `{arch}`.
    """

    repository: str
    archive: str
    #: The makers' own list of SHA-256 sums.
    checksums: str
    #: What the archives' names call x86-64.
    x86_64: str


RELEASES = {
    "pulumi": GitHubRelease(
        repository="pulumi/pulumi",
        archive="pulumi-v{version}-{os}-{arch}.tar.gz",
        checksums="pulumi-{version}-checksums.txt",
        x86_64="x64",
    ),
    "pulumi-resource-kubernetes": GitHubRelease(
        repository="pulumi/pulumi-kubernetes",
        archive="pulumi-resource-kubernetes-v{version}-{os}-{arch}.tar.gz",
        checksums="pulumi-kubernetes_{version}_checksums.txt",
        x86_64="amd64",
    ),
    "pulumi-language-yaml": GitHubRelease(
        repository="pulumi/pulumi-yaml",
        archive="pulumi-language-yaml-v{version}-{os}-{arch}.tar.gz",
        checksums="pulumi-yaml-{version}-checksums.txt",
        x86_64="amd64",
    ),
}
# Pulumi's archive has its own host for Node.js.
RELEASES["pulumi-language-nodejs"] = RELEASES["pulumi"]
