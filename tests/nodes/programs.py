"""The programs and charts of the operators, and the Debian packages that nodes and images are made of."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from trainstack.sandbox import go_build, install
from trainstack.sandbox.cache import cached
from trainstack.sandbox.images import Packages
from trainstack.sandbox.pins import GO_MODULES, GO_PROGRAMS, VERSIONS


def _beside(sibling, command):
    """Another command of the module that the sandbox builds `sibling` from."""
    pin = GO_PROGRAMS[sibling]
    return replace(pin, package=f"{pin.upstream}/cmd/{command}", manifests=())


#: What the charts run and the sandbox does not.
_MORE_PROGRAMS = {
    "volcano-webhooks": _beside("volcano-scheduler", "webhook-manager"),
    "coscheduling-controller": _beside("coscheduling", "controller"),
    "kai-operator": _beside("kai-scheduler", "operator"),
    "kai-admission": _beside("kai-scheduler", "admission"),
    "kai-helm-hooks": _beside("kai-scheduler", "helm-hooks"),
}


def _go():
    return go_build.go_on_path() or install.program("go")


def program(name):
    """The path of a program, installed if need be."""
    if name in ("kubelet", "kube-proxy", "kubeadm"):
        return install.program("kube-apiserver").with_name(name)
    if name == "coredns":
        return install.environment_prefix(Packages("coredns", ("coredns=1.8.4",))) / "bin/coredns"
    if not (pin := _MORE_PROGRAMS.get(name)):
        return install.program(name)
    key = f"{name}-{pin.version}-{go_build.digest(pin)}"
    return cached(key, f"Building {name}", lambda folder: go_build.build(_go(), pin, folder / name)) / name


def source(name, upstream=None):
    """The folder of a program's Go module, or of a module that it is built with."""
    pin = GO_PROGRAMS[name]
    command = [_go(), "-C", GO_MODULES / pin.module, "mod", "download", "-json", upstream or pin.upstream]
    return Path(json.loads(subprocess.check_output(command, env=go_build.environment()))["Dir"])


def _key(name, *inputs):
    return f"nodes-{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Chart:
    """A chart as it lies in a program's module, and what its makers add when they publish it."""

    program: str
    folder: str
    #: Charts by name. Helm wants each one that is declared, even if it is disabled.
    subcharts: dict = field(default_factory=dict)
    #: The folder that `crds` links to. A Go module holds no links.
    crds: str | None = None
    values: dict = field(default_factory=dict)
    version_prefix: str = ""
    upstream: str | None = None


CHARTS = {
    "jobset": (_JOB_SET := Chart("jobset", "charts/jobset")),
    "trainer": Chart(
        "trainer",
        "charts/kubeflow-trainer",
        # The LeaderWorkerSet that Kueue is built with stands in for the one that the chart names.
        subcharts={"jobset": _JOB_SET, "lws": Chart("kueue", "charts/lws", upstream="sigs.k8s.io/lws")},
    ),
    "kueue": Chart("kueue", "charts/kueue"),
    "volcano": Chart("volcano-scheduler", "installer/helm/chart/volcano"),
    "coscheduling": Chart(
        "coscheduling", "manifests/install/charts/as-a-second-scheduler", crds="config/crd/bases"
    ),
    "kai": Chart(
        "kai-scheduler",
        "deployments/kai-scheduler",
        values={"global": {"registry": "ghcr.io/kai-scheduler/kai-scheduler"}},
        version_prefix="v",
    ),
}


def _assemble(chart, target, version):
    """Copy a chart out of its module, as the given version, with the subcharts that we have."""
    module = source(chart.program, chart.upstream)
    shutil.copytree(module / chart.folder, target)
    if chart.crds:
        shutil.copytree(module / chart.crds, target / "crds")
    about = yaml.safe_load((target / "Chart.yaml").read_text())
    about["dependencies"] = [
        each for each in about.get("dependencies", ()) if each["name"] in chart.subcharts
    ]
    for each in about["dependencies"]:
        _assemble(chart.subcharts[each["name"]], target / "charts" / each["name"], each["version"])
    (target / "Chart.yaml").write_text(yaml.safe_dump(about | {"version": version, "appVersion": version}))
    if chart.values:
        values = yaml.safe_load((target / "values.yaml").read_text())
        values |= {key: values[key] | more for key, more in chart.values.items()}
        (target / "values.yaml").write_text(yaml.safe_dump(values))


def chart_repository(operator):
    """A folder that is a Helm repository of one operator's chart."""
    chart = CHARTS[operator]
    version = chart.version_prefix + VERSIONS[operator]

    def fill(folder):
        helm = program("helm")
        with tempfile.TemporaryDirectory() as work:
            _assemble(chart, Path(work, "chart"), version)
            subprocess.run([helm, "package", f"{work}/chart", "--destination", folder], check=True)
        subprocess.run([helm, "repo", "index", folder], check=True)

    return cached(_key(f"chart-{operator}", chart, VERSIONS), f"Packaging the chart of {operator}", fill)


_SHELL_TOOLS = (
    "base-files",
    "bash",
    "coreutils",
    "findutils",
    "grep",
    "sed",
    "mawk",
    "util-linux",
    "libc-bin",
)
#: By the name of a root file system, its packages and the links that their install scripts would make.
_ROOTS = {
    "node": (
        (
            *_SHELL_TOOLS,
            "mount",
            "containerd",
            "runc",
            "containernetworking-plugins",
            "iptables",
            "conntrack",
        ),
        {
            "bin/sh": "bash",
            **{f"usr/sbin/iptables{end}": "xtables-nft-multi" for end in ("", "-save", "-restore")},
        },
    ),
    "image": ((*_SHELL_TOOLS, "dash", "openssl", "netbase"), {"usr/bin/awk": "mawk"}),
}


def root_file_system(name):
    """Debian packages, unpacked with all that they need. None is installed, so no service starts."""
    packages, links = _ROOTS[name]

    def fill(folder):
        with tempfile.TemporaryDirectory() as work:
            for part in ("lists/partial", "archives/partial"):
                Path(work, part).mkdir(parents=True)
            Path(work, "status").touch()
            private = [f"-oDir::State={work}", f"-oDir::State::status={work}/status", f"-oDir::Cache={work}"]
            apt = ["apt-get", "-qq", "--yes", "-oAPT::Sandbox::User=root", *private]
            subprocess.run([*apt, "update"], check=True)
            subprocess.run(
                [*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True
            )
            for package in sorted(Path(work, "archives").glob("*.deb")):
                subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
        for unused in ("doc", "info", "locale", "man"):
            shutil.rmtree(folder / "root/usr/share" / unused, ignore_errors=True)
        for path, target in links.items():
            (folder / "root" / path).unlink(missing_ok=True)
            (folder / "root" / path).symlink_to(target)

    return cached(_key(name, packages, links), f"Unpacking the packages of each {name}", fill) / "root"
