"""Starts Trainer, JobSet and the batch schedulers, outside the cluster that they serve.

Each gets the settings of its Helm chart, but for addresses, certificates, logs and leader election.
"""

import json
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from lightkube import ApiError, Client

from . import api, chart_values, cloud
from .api import Manifest
from .credentials import encoded
from .go_build import MANIFESTS
from .install import program
from .layout import Layout
from .pins import program_for
from .processes import LOOPBACK, Daemon, free_port

SCHEDULERS = {
    "kueue": ("kueue",),
    "volcano": ("volcano-scheduler", "volcano-controllers"),
    "coscheduling": ("coscheduling",),
    "kai": ("kai-scheduler", *chart_values.KAI_CONTROLLERS),
}

# What a scheduler without a health endpoint logs once it has accepted its configuration.
_READY_LINES = {
    "volcano-scheduler": b"completes Initialization",
    "coscheduling": b"Starting Kubernetes Scheduler",
    "kai-scheduler": b"Start scheduling",
    **dict.fromkeys(chart_values.KAI_CONTROLLERS, b"Starting workers"),
}

# Kueue also ships webhooks for frameworks that it is not told to manage here.
_KUEUE_GROUPS = {"kueue.x-k8s.io", "trainer.kubeflow.org", "jobset.x-k8s.io", "batch"}
# The kinds whose v1beta1 and v1beta2 differ; Kueue waits until exactly these have a conversion webhook.
_KUEUE_CONVERTED = {"clusterqueues", "cohorts", "localqueues", "multikueueclusters", "workloads"}


def names(schedulers: Collection[str]) -> list[str]:
    """The programs to run.

    Kueue is the slowest to become ready, so schedulers go first.
    """
    return [*(name for kind in sorted(schedulers) for name in SCHEDULERS[kind]), "jobset", "trainer"]


@dataclass(frozen=True)
class Operator:
    """One operator's program, with its settings and its ports."""

    name: str
    #: The program that runs under that name.
    program: str
    layout: Layout
    #: Those of its Helm chart.
    values: Manifest
    webhook_port: int
    health_port: int

    @staticmethod
    def of(name: str, program: str, layout: Layout, values: Manifest) -> "Operator":
        """Describe an operator, and choose its ports.

        One that has run keeps them, as its webhooks are registered.
        """
        file = layout.daemon(name).folder / "config.json"
        config = json.loads(file.read_text()) if file.exists() else {}
        if "webhook" not in config:
            return Operator(name, program, layout, values, free_port(), free_port())
        health_port = int(config["health"]["healthProbeBindAddress"].rpartition(":")[2])
        return Operator(name, program, layout, values, config["webhook"]["port"], health_port)

    @property
    def daemon(self) -> Daemon:
        """Its process."""
        return self.layout.daemon(self.name)

    @property
    def webhook_url(self) -> str:
        """The address at which it serves its webhooks."""
        return f"https://{LOOPBACK}:{self.webhook_port}"

    def run(self, args: Sequence[str], files: Mapping[str, str], **env: str) -> None:
        """Start the program.

        One that runs with other arguments or files is restarted.
        """
        daemon = self.daemon
        for name, text in {**files, "arguments": json.dumps(args)}.items():
            file = daemon.folder / name
            if not file.exists() or file.read_text() != text:
                daemon.stop()
                daemon.log.unlink(missing_ok=True)
                daemon.write(name, text)
        daemon.start([program(self.program), *args], {"KUBECONFIG": str(self.layout.kubeconfig), **env})

    def run_manager(self, api_version: str, settings: Manifest) -> None:
        """Run a controller-runtime manager; all three take the same shape of file."""
        # The default place, under TMPDIR, and the only one that Trainer reads.
        certs = self.daemon.folder / "k8s-webhook-server" / "serving-certs"
        if not certs.exists():
            shutil.copytree(self.layout.certificate.parent, certs)
        webhook = {"host": LOOPBACK, "port": self.webhook_port}
        config = {
            "apiVersion": api_version,
            "kind": "Configuration",
            **settings,
            "webhook": webhook if self.name == "trainer" else {**webhook, "certDir": str(certs)},
            "health": {"healthProbeBindAddress": f"{LOOPBACK}:{self.health_port}"},
            "metrics": {"bindAddress": "0"},
        }
        self.run(["--config=config.json"], {"config.json": json.dumps(config)})
        self.daemon.write("ready-url", f"http://{LOOPBACK}:{self.health_port}/readyz")


def _trainer(operator: Operator) -> None:
    settings = {
        "certManagement": {"enable": False},
        # The chart's. The program's own default is one job at a time.
        "controller": {"groupKindConcurrency": {"TrainJob.trainer.kubeflow.org": 5}},
    }
    operator.run_manager("config.trainer.kubeflow.org/v1alpha1", settings)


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
    _put(operator.layout, secret)
    settings = chart_values.kueue(operator.values)
    # The rest is the chart's. These concern running as a pod, and listening on every address.
    settings |= {
        "namespace": "kueue-system",
        "leaderElection": {"leaderElect": False},
        "featureGates": {**settings["featureGates"], "VisibilityOnDemand": False},
    }
    for key in ("internalCertManagement", "pprofBindAddress"):
        settings.pop(key, None)
    operator.run_manager("config.kueue.x-k8s.io/v1beta2", settings)


def _volcano_scheduler(operator: Operator) -> None:
    # In a folder of its own, because Volcano reads it again on any change in the folder.
    config = "config/scheduler.yaml"
    args = [
        f"--kubeconfig={operator.layout.kubeconfig}",
        f"--scheduler-conf={operator.daemon.folder / config}",
        "--leader-elect=false",
        # Otherwise a bad configuration is only logged, and a default that schedules differently is used.
        "--disable-default-scheduler-config",
        "--cache-dumper=false",
        "-v=2",  # logs when it is ready
        *chart_values.volcano_feature_gates(operator.values),
    ]
    # Relative, because a socket's whole path may have only about 100 bytes.
    operator.run(args, {config: chart_values.volcano_scheduler(operator.values)}, DEBUG_SOCKET_DIR="sockets")


def _volcano_controllers(operator: Operator) -> None:
    # They watch this ConfigMap, so a change needs no restart.
    config = {
        "kind": "ConfigMap",
        "metadata": {"name": "volcano-controller-configmap", "namespace": "volcano-system"},
        "data": {"volcano-controller.conf": chart_values.volcano_controllers(operator.values)},
    }
    _put(operator.layout, config)
    args = [
        f"--kubeconfig={operator.layout.kubeconfig}",
        "--leader-elect=false",
        "--worker-threads-for-gc=5",  # the chart's only figure that is not the program's default
    ]
    operator.run(args, {})


def _coscheduling(operator: Operator) -> None:
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(operator.layout.kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "profiles": [chart_values.coscheduling_profile(operator.values)],
    }
    operator.run(["--config=config.json", "--secure-port=0"], {"config.json": json.dumps(config)})


def _kai_scheduler(operator: Operator) -> None:
    flags, config = chart_values.kai_scheduler(operator.values)
    operator.run([*flags, "--scheduler-conf=config.json"], {"config.json": config})


def _kai_controller(operator: Operator) -> None:
    operator.run(chart_values.KAI_CONTROLLERS[operator.name], {})


def _put(layout: Layout, manifest: Manifest) -> None:
    """Create or replace an object that a chart would have installed, and its namespace."""
    namespace: Manifest = {"kind": "Namespace", "metadata": {"name": manifest["metadata"]["namespace"]}}
    with api.connect(layout.kubeconfig) as client:
        for each in (namespace, manifest):
            try:
                api.create(client, each)
            except ApiError as error:
                if error.status.code != 409:
                    raise
                if each is manifest:
                    client.replace(api.KINDS[each["kind"]](each))


_START: dict[str, Callable[[Operator], None]] = {
    "trainer": _trainer,
    "jobset": _jobset,
    "kueue": _kueue,
    "volcano-scheduler": _volcano_scheduler,
    "volcano-controllers": _volcano_controllers,
    "coscheduling": _coscheduling,
    "kai-scheduler": _kai_scheduler,
    **dict.fromkeys(chart_values.KAI_CONTROLLERS, _kai_controller),
}


def start(layout: Layout, values: Mapping[str, Manifest], trainer: str, *, first_time: bool) -> None:
    """Start the operators, or give running ones new settings.

    `values` has each scheduler's chart values.
    """
    of_program = {name: values[kind] for kind in values for name in SCHEDULERS[kind]}
    operators = [
        Operator.of(name, program_for(name, trainer), layout, of_program.get(name, {}))
        for name in names(values)
    ]
    if first_time:
        with api.connect(layout.kubeconfig) as client:
            _register(layout, client, operators)
    for operator in operators:
        _START[operator.name](operator)


def _register(layout: Layout, client: Client, operators: Sequence[Operator]) -> None:
    """Every CRD goes in before any operator starts: Trainer looks for PodGroups only once."""
    ca_bundle = encoded(layout.certificate)
    crds = [api.create(client, crd)["metadata"]["name"] for crd in cloud.crds()]
    for operator in operators:
        for crd in crds_of(operator.program, operator.webhook_url, ca_bundle):
            # So that a preview does not take it for the CRD of an operator that someone has installed.
            crd["metadata"].setdefault("annotations", {})["sandbox.trainstack.dev/placeholder"] = "true"
            crds.append(api.create(client, crd)["metadata"]["name"])
        for configuration in webhook_configurations(operator.program, operator.webhook_url, ca_bundle):
            api.create(client, configuration)
    for name in crds:
        layout.daemon("kube-apiserver").wait_until(partial(_established, client, name))


def _established(client: Client, name: str) -> bool:
    conditions = client.get(api.KINDS["CustomResourceDefinition"], name)["status"].get("conditions") or []
    return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)


def wait(layout: Layout) -> None:
    """Wait until every webhook answers, and each scheduler has read its configuration."""
    daemons = layout.daemons()
    for daemon in daemons:
        url = daemon.folder / "ready-url"
        if url.exists():
            daemon.wait_until(partial(api.answers, url.read_text(), layout.certificate), needs=daemons)
        elif daemon.name in _READY_LINES:
            daemon.wait_until(partial(_has_logged, daemon, _READY_LINES[daemon.name]))


def _has_logged(daemon: Daemon, line: bytes) -> bool:
    return line in daemon.log.read_bytes()


def _shipped(name: str) -> list[Manifest]:
    documents: list[Manifest] = json.loads(program(name).with_name(MANIFESTS).read_text())
    return documents


def crds_of(name: str, url: str, ca_bundle: str) -> Iterator[Manifest]:
    """An operator's CRDs, with any conversion webhook pointed at `url`."""
    for crd in _shipped(name):
        if crd["kind"] != "CustomResourceDefinition":
            continue
        if name == "kueue" and crd["spec"]["names"]["plural"] in _KUEUE_CONVERTED:
            target = {"url": f"{url}/convert", "caBundle": ca_bundle}
            webhook = {"clientConfig": target, "conversionReviewVersions": ["v1"]}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        yield crd


def webhook_configurations(name: str, url: str, ca_bundle: str) -> Iterator[Manifest]:
    """An operator's webhook configurations, pointed at `url`."""
    for configuration in _shipped(name):
        if not configuration["kind"].endswith("WebhookConfiguration"):
            continue
        hooks = configuration["webhooks"]
        if name == "kueue":
            hooks = [hook for hook in hooks if _KUEUE_GROUPS.issuperset(hook["rules"][0]["apiGroups"])]
        for hook in hooks:
            path = hook["clientConfig"]["service"]["path"]
            hook["clientConfig"] = {"url": url + path, "caBundle": ca_bundle}
            if name.startswith("jobset") and hook["rules"][0]["resources"] == ["pods"]:
                # As JobSet's release does; the generated file would send it every pod.
                own = {"key": "jobset.sigs.k8s.io/jobset-name", "operator": "Exists"}
                hook["objectSelector"] = {"matchExpressions": [own]}
            if name.startswith("trainer") and hook["rules"][0]["resources"] != ["trainjobs"]:
                # As Trainer's chart does: a runtime can opt out of validation.
                label = "trainer.kubeflow.org/webhook-validation"
                checked = {"key": label, "operator": "NotIn", "values": ["disabled"]}
                hook["objectSelector"] = {"matchExpressions": [checked]}
        metadata = {"name": f"{name}-{configuration['metadata']['name']}"}
        yield {**configuration, "metadata": metadata, "webhooks": hooks}
