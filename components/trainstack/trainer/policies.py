"""Trainer's ML policies: the variables that each reserves, and the values that it gives them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

from trainstack.findings import Manifest
from trainstack.kube.quantity import UNIT, parse
from trainstack.trainer.build import LAUNCHER, NODE, TRAINER, Build, PodSet
from trainstack.trainer.releases import Release

PORT = 29500
TORCHTUNE_COMMAND = ["tune", "run"]

#: None stands for a variable whose value is not a literal.
Env = dict[str, str | None]


@dataclass(frozen=True)
class Plugin:
    """A plugin of Trainer that sets variables in the training container."""

    title: str
    reserved_env: tuple[str, ...]
    #: The values of the reserved variables, in order, and the pod set that gets them.
    inject: Callable[[Build], tuple[PodSet | None, Iterable[object]]] = lambda build: (None, ())
    #: Its ranks meet at <job>-node-0-0.<job>.
    rendezvous: bool = False


def consulted_resources(build: Build) -> Manifest:
    """The resources by which Trainer counts a pod's processes.

    resourcesPerNode is read unmerged, even where pods get it merged.
    """
    if build.trainer and "resourcesPerNode" in build.trainer:
        return dict(build.trainer["resourcesPerNode"])
    for pod_set in build.pod_sets:
        if pod_set.node is not None and (pod_set.name == NODE or pod_set.step == TRAINER):
            # Decoding a runtime gives every container a resources struct, so the first one wins.
            return dict(pod_set.node.get("resources", {}))
    return {}


def counted_gpus(resources: Manifest) -> int:
    """How many GPUs Trainer counts in the resources.

    It takes any resource with "gpu" in its name for one, and so misses MIG, Neuron and TPU.
    """
    for side in ("requests", "limits"):
        for name, value in resources.get(side, {}).items():
            if "gpu" in name.lower() and (nanos := parse(value)):
                return -(-nanos // UNIT)
    return 0


def _cpus(resources: Manifest) -> int:
    request, limit = (parse(resources.get(side, {}).get("cpu", 0)) for side in ("requests", "limits"))
    return max(1, -(-(request or limit) // UNIT))


def address(build: Build) -> str:
    """Where the ranks meet."""
    return f"{build.name}-node-0-0.{build.name}"


def _torch(build: Build) -> tuple[PodSet | None, Iterable[object]]:
    resources = consulted_resources(build)
    processes = (build.trainer or {}).get("numProcPerNode", build.settings.get("numProcPerNode", "auto"))
    if processes == "cpu" or (processes == "auto" and not counted_gpus(resources)):
        processes = _cpus(resources)
    build.processes = processes
    if build.trainer is None or not build.lead:
        return None, ()
    # torchtune gets the address as an argument.
    meeting = () if build.trainer.get("command") == TORCHTUNE_COMMAND else (address(build), PORT)
    return build.lead, (build.lead.count, processes, None, *meeting)


def _mpi(build: Build) -> tuple[PodSet | None, Iterable[object]]:
    slots = build.settings.get("numProcPerNode", 1)
    if slots == 1:
        slots = max(1, counted_gpus(consulted_resources(build)))
    build.processes = (build.trainer or {}).get("numProcPerNode", slots)
    hostfile, ssh_arguments = "/etc/mpi/hostfile", "-o ConnectionAttempts=10"
    version_4 = (hostfile, "true", build.processes, ssh_arguments)
    version_5 = (hostfile, "false", build.processes, ssh_arguments)
    return build.pod_set(LAUNCHER), (*version_4, *version_5)


def _jax(build: Build) -> tuple[PodSet | None, Iterable[object]]:
    if build.trainer is None or not build.lead or build.lead.replicas > 1:
        return None, ()
    return build.lead, (build.lead.count, None, f"{address(build)}:{PORT}")


def _xgboost(build: Build) -> tuple[PodSet | None, Iterable[object]]:
    build.processes = max(1, counted_gpus(consulted_resources(build)))
    if build.trainer is None or not build.lead:
        return None, ()
    return build.lead, (address(build), PORT, None, build.lead.count * build.processes)


POLICIES = {
    "torch": Plugin(
        "Torch",
        ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
        _torch,
        rendezvous=True,
    ),
    "mpi": Plugin(
        "MPI",
        (
            "OMPI_MCA_orte_default_hostfile",
            "OMPI_MCA_orte_keep_fqdn_hostnames",
            "OMPI_MCA_orte_set_default_slots",
            "OMPI_MCA_plm_rsh_args",
        ),
        _mpi,
    ),
    "jax": Plugin(
        "JAX", ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_COORDINATOR_ADDRESS"), _jax, rendezvous=True
    ),
    "xgboost": Plugin(
        "XGBoost",
        ("DMLC_TRACKER_URI", "DMLC_TRACKER_PORT", "DMLC_TASK_ID", "DMLC_NUM_WORKER"),
        _xgboost,
        rendezvous=True,
    ),
    "flux": Plugin("Flux", ()),
}

_PRTE_ENV = (
    "PRTE_MCA_prte_default_hostfile",
    "PRTE_MCA_prte_keep_fqdn_hostnames",
    "PRTE_MCA_prte_set_default_slots",
    "PRTE_MCA_plm_ssh_args",
)
_MPI_WITH_PRTE = replace(POLICIES["mpi"], reserved_env=POLICIES["mpi"].reserved_env + _PRTE_ENV)

#: Runs beside the ML policy wherever its feature gate is on, which manifests do not show.
STATUS_SERVER = Plugin(
    "status server",
    ("KUBEFLOW_TRAINER_SERVER_URL", "KUBEFLOW_TRAINER_SERVER_CA_CERT", "KUBEFLOW_TRAINER_SERVER_TOKEN"),
)


def plugin(release: Release, policy: str) -> Plugin:
    """An ML policy as the release implements it."""
    return _MPI_WITH_PRTE if policy == "mpi" and release.prte_env else POLICIES[policy]


def overwritten_port(build: Build) -> int | None:
    """The training container's port that Trainer replaces with its rendezvous port."""
    if build.release.keeps_ports or not (build.policy and POLICIES[build.policy].rendezvous):
        return None
    ports = build.lead.node.get("ports", ()) if build.lead and build.lead.node else ()
    unnamed = next((port["containerPort"] for port in ports if not port.get("name")), None)
    return None if unnamed == PORT else unnamed


def declared(runtime_spec: Manifest) -> list[str]:
    """The runtime's ML policies.

    More than one is invalid; none makes it plain.
    """
    return [name for name in runtime_spec.get("mlPolicy", ()) if name in POLICIES]


@cache
def clashes(*plugins: Plugin) -> dict[str, list[str]]:
    """The variables that more than one of the plugins reserves, each with its claimants."""
    owners: dict[str, list[str]] = {}
    for plugin in plugins:
        for name in plugin.reserved_env:
            owners.setdefault(name, []).append(plugin.title)
    return {name: titles for name, titles in owners.items() if len(titles) > 1}
