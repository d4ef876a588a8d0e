"""Starts Trainer, JobSet and the batch schedulers, outside the cluster that they serve."""

import json
import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from lightkube import Client

from . import api, manifests
from .credentials import encoded
from .install import program
from .layout import Layout
from .processes import LOOPBACK, Daemon, free_port

SCHEDULERS = {
    "kueue": ("kueue",),
    "volcano": ("volcano-scheduler", "volcano-controllers"),
    "coscheduling": ("coscheduling",),
}

DEFAULT_VOLCANO_CONFIG = """\
actions: "allocate, backfill"
tiers:
  - plugins:
      - name: priority
      - name: gang
      - name: conformance
  - plugins:
      - name: drf
      - name: predicates
      - name: capacity
      - name: nodeorder
      - name: binpack
      - name: network-topology-aware
"""


def names(schedulers: Collection[str]) -> list[str]:
    """The programs to run. Kueue is the slowest to become ready, so schedulers go first."""
    return [*(name for kind in sorted(schedulers) for name in SCHEDULERS[kind]), "jobset", "trainer"]


@dataclass(frozen=True)
class Operator:
    name: str
    layout: Layout
    webhook_port: int = field(default_factory=free_port)
    health_port: int = field(default_factory=free_port)

    @property
    def daemon(self) -> Daemon:
        return self.layout.daemon(self.name)

    @property
    def webhook_url(self) -> str:
        return f"https://{LOOPBACK}:{self.webhook_port}"

    def run(self, *args: str, **env: str) -> None:
        self.daemon.start([program(self.name), *args], {"KUBECONFIG": str(self.layout.kubeconfig), **env})

    def run_manager(self, api_version: str, settings: api.Manifest) -> None:
        """Run a controller-runtime manager; all three take the same shape of file."""
        # The default place, under TMPDIR, and the only one that Trainer reads.
        certs = self.daemon.folder / "k8s-webhook-server" / "serving-certs"
        shutil.copytree(self.layout.certificate.parent, certs)
        webhook = {"host": LOOPBACK, "port": self.webhook_port}
        config = {
            "apiVersion": api_version,
            "kind": "Configuration",
            "webhook": webhook if self.name == "trainer" else {**webhook, "certDir": str(certs)},
            "health": {"healthProbeBindAddress": f"{LOOPBACK}:{self.health_port}"},
            "metrics": {"bindAddress": "0"},
            **settings,
        }
        self.run(f"--config={self.daemon.write('config.json', json.dumps(config))}")
        self.daemon.write("ready-url", f"http://{LOOPBACK}:{self.health_port}/readyz")


def _trainer(operator: Operator) -> None:
    operator.run_manager("config.trainer.kubeflow.org/v1alpha1", {"certManagement": {"enable": False}})


def _jobset(operator: Operator) -> None:
    settings = {"internalCertManagement": {"enable": False}, "leaderElection": {"leaderElect": False}}
    operator.run_manager("config.jobset.x-k8s.io/v1alpha1", settings)


def _kueue(operator: Operator) -> None:
    # With its own certificate management off, Kueue reads a fixed path under /etc. So it stays on, and
    # finds a certificate in its Secret that it has no reason to replace.
    certificate, key = encoded(operator.layout.certificate), encoded(operator.layout.key)
    secret = {
        "kind": "Secret",
        "metadata": {"name": "kueue-webhook-server-cert", "namespace": "kueue-system"},
        "data": {"ca.crt": certificate, "ca.key": key, "tls.crt": certificate, "tls.key": key},
    }
    with api.connect(operator.layout.kubeconfig) as client:
        api.create(client, {"kind": "Namespace", "metadata": {"name": "kueue-system"}})
        api.create(client, secret)
    frameworks = ["trainer.kubeflow.org/trainjob", "jobset.x-k8s.io/jobset", "batch/job"]
    settings = {
        "namespace": "kueue-system",
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": frameworks},
        "featureGates": {"VisibilityOnDemand": False},
    }
    operator.run_manager("config.kueue.x-k8s.io/v1beta2", settings)


# In a folder of its own, because Volcano reads it again on any change in the folder.
_VOLCANO_CONFIG = "config/scheduler.yaml"


def configure_volcano(layout: Layout, config: str | None) -> None:
    """Write the configuration. A scheduler that runs with another is stopped, to start with this one."""
    daemon, text = layout.daemon("volcano-scheduler"), config or DEFAULT_VOLCANO_CONFIG
    file = daemon.folder / _VOLCANO_CONFIG
    if not file.exists() or file.read_text() != text:
        daemon.stop()
        daemon.log.unlink(missing_ok=True)
        daemon.write(_VOLCANO_CONFIG, text)


def _volcano_is_ready(daemon: Daemon) -> bool:
    return b"completes Initialization" in daemon.log.read_bytes()


def _volcano_scheduler(operator: Operator) -> None:
    operator.run(
        f"--kubeconfig={operator.layout.kubeconfig}",
        f"--scheduler-conf={operator.daemon.folder / _VOLCANO_CONFIG}",
        "--leader-elect=false",
        # Otherwise a bad configuration is only logged, and a default that schedules differently is used.
        "--disable-default-scheduler-config",
        "--cache-dumper=false",
        "-v=2",  # logs when it is ready
        # Relative, because a socket's whole path may have only about 100 bytes.
        DEBUG_SOCKET_DIR="sockets",
    )


def _volcano_controllers(operator: Operator) -> None:
    operator.run(f"--kubeconfig={operator.layout.kubeconfig}", "--leader-elect=false")


def _coscheduling(operator: Operator) -> None:
    plugins = {
        "multiPoint": {"enabled": [{"name": "Coscheduling"}]},
        "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(operator.layout.kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "scheduler-plugins-scheduler", "plugins": plugins}],
    }
    operator.run(f"--config={operator.daemon.write('config.json', json.dumps(config))}", "--secure-port=0")


_START: dict[str, Callable[[Operator], None]] = {
    "trainer": _trainer,
    "jobset": _jobset,
    "kueue": _kueue,
    "volcano-scheduler": _volcano_scheduler,
    "volcano-controllers": _volcano_controllers,
    "coscheduling": _coscheduling,
}


def start(layout: Layout, schedulers: Collection[str]) -> None:
    operators = [Operator(name, layout) for name in names(schedulers)]
    with api.connect(layout.kubeconfig) as client:
        _register(layout, client, operators)
    for operator in operators:
        _START[operator.name](operator)


def _register(layout: Layout, client: Client, operators: Sequence[Operator]) -> None:
    """Every CRD goes in before any operator starts: Trainer looks for PodGroups only once."""
    ca_bundle = encoded(layout.certificate)
    crds = []
    for operator in operators:
        for crd in manifests.crds(operator.name, operator.webhook_url, ca_bundle):
            crds.append(api.create(client, crd)["metadata"]["name"])
        for configuration in manifests.webhook_configurations(operator.name, operator.webhook_url, ca_bundle):
            api.create(client, configuration)
    for name in crds:
        layout.daemon("kube-apiserver").wait_until(partial(_established, client, name))


def _established(client: Client, name: str) -> bool:
    conditions = client.get(api.KINDS["CustomResourceDefinition"], name)["status"].get("conditions") or []
    return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)


def wait(layout: Layout) -> None:
    """Wait until every webhook answers, and Volcano has read its configuration."""
    daemons = layout.daemons()
    for daemon in daemons:
        url = daemon.folder / "ready-url"
        if url.exists():
            daemon.wait_until(partial(api.answers, url.read_text(), layout.certificate), needs=daemons)
        elif daemon.name == "volcano-scheduler":
            daemon.wait_until(partial(_volcano_is_ready, daemon))
