"""Resources, and the process counts that follow from them."""

from collections.abc import Iterator

from trainstack.core import pods
from trainstack.core.cluster import Cluster
from trainstack.core.findings import KeyPath, Manifest, Severity
from trainstack.core.pods import dig
from trainstack.core.quantity import (
    MI,
    UNIT,
    counted,
    gpus,
    is_accelerator,
    is_extended,
    parse,
    parse_all,
    spell,
)
from trainstack.core.rules.check import Problem, Problems, check
from trainstack.core.trainer import policies
from trainstack.core.trainer.build import INITIALIZERS, NODE, TRAINER_PATH, Build, PodSet

_PER_NODE = (*TRAINER_PATH, "resourcesPerNode")


def _written(pod_set: PodSet) -> Manifest:
    """The resources of container `node` before resourcesPerNode."""
    return dig(pods.named(pod_set.template["spec"]["containers"], NODE), "resources") or {}


def _overridden(build: Build) -> list[PodSet]:
    if build.asked("resourcesPerNode") is None:
        return []
    return [pod_set for pod_set in build.pod_sets if pod_set.overridden and pod_set.node is not None]


def _place(build: Build, pod_set: PodSet, container: Manifest) -> tuple[Manifest, KeyPath]:
    if container is pod_set.node and pod_set in _overridden(build):
        return build.job, _PER_NODE
    return build.runtime, (*pod_set.container_path(container), "resources")


def _faults(requests: Manifest, limits: Manifest) -> Iterator[tuple[str, str, str]]:
    for name, value in (limits | requests).items():
        nanos, limit = parse(value), parse(limits[name]) if name in limits else None
        exact = is_extended(name) or name.startswith("hugepages-")
        if nanos < 0:
            yield name, f"{name} is negative", "use zero or more"
        elif exact and limit is None:
            yield name, f"{name} has a request and no limit", f"add the limit {name}: {value}"
        elif limit is not None and (nanos > limit or (exact and nanos != limit)):
            yield name, f"{name} has request {value} and limit {limits[name]}", "set both to the same value"
        elif exact and nanos % UNIT:
            yield name, f"{name} is {value}, and devices are not divisible", "use a whole number"
        elif "/" not in name and not exact and name not in ("cpu", "memory", "ephemeral-storage"):
            yield (
                name,
                f"{name!r} is not a resource",
                "use cpu, memory, ephemeral-storage or a name like nvidia.com/gpu",
            )
        elif name.startswith("hugepages-") and not {"cpu", "memory"} & (limits.keys() | requests.keys()):
            yield name, "hugepages come without cpu or memory", "request memory too"


@check(
    "invalid-resources",
    "error",
    "give GPUs and other devices a whole limit equal to the request",
    blocks=True,
)
def invalid_resources(build: Build, cluster: Cluster) -> Problems:
    """A device has a request without an equal limit, or a request is above its limit. No pod appears."""
    for pod_set in build.pod_sets:
        for container in pods.containers(pod_set.pod):
            if resources := container.get("resources"):
                requests = resources.get("requests", {})
                for name, message, remedy in _faults(requests, resources.get("limits", {})):
                    subject, path = _place(build, pod_set, container)
                    side = "requests" if name in requests else "limits"
                    yield Problem(subject, (*path, side, name), f"in {pod_set.name}, {message}", remedy)


@check("limit-range-exceeded", "error", "request less, or change the LimitRange", blocks=True)
def limit_range_exceeded(build: Build, cluster: Cluster) -> Problems:
    """A container asks for more than the namespace's LimitRange allows or sets as its default limit."""
    for item in cluster.container_limits.get(build.namespace, ()):
        for pod_set in build.pod_sets:
            for container in pods.containers(pod_set.pod):
                limits = parse_all(dig(container, "resources", "limits"))
                defaults = {
                    name: n for name, n in parse_all(item.get("default")).items() if name not in limits
                }
                asked = pods.real_requests(container) | limits
                for name, most in (parse_all(item.get("max")) | defaults).items():
                    if asked.get(name, 0) > most:
                        message = f"{pod_set.name} asks for {spell(asked[name])} {name}; the LimitRange allows {spell(most)}"
                        yield Problem(*_place(build, pod_set, container), message)


@check("memory-without-unit", "error", "add a unit, as in 512Mi or 64Gi")
def memory_without_unit(build: Build, cluster: Cluster) -> Problems:
    """Memory is below 1 MiB: a bare number is bytes, and the suffix m is thousandths of one."""
    for pod_set in build.pod_sets:
        if pod_set.node and 0 < (nanos := pod_set.requests.get("memory", 0)) < MI:
            subject, path = _place(build, pod_set, pod_set.node)
            yield Problem(
                subject,
                (*path, "requests", "memory"),
                f"{pod_set.name} asks for {spell(nanos)} bytes of memory",
            )


@check("dra-claim-erased", "error", "remove resourcesPerNode, and set the resources in the runtime")
def dra_claim_erased(build: Build, cluster: Cluster) -> Problems:
    """resourcesPerNode drops the container's DRA claims, its own included, so the trainer sees no device."""
    for pod_set in _overridden(build):
        wanted = _written(pod_set).get("claims") or dig(build.trainer, "resourcesPerNode", "claims")
        if wanted and not dig(pod_set.node, "resources", "claims"):
            yield Problem(
                build.job,
                _PER_NODE,
                f"resourcesPerNode removes the claim {wanted[0]['name']!r} from {pod_set.name}",
            )


@check("devices-dropped", "error", "repeat the devices in resourcesPerNode")
def devices_dropped(build: Build, cluster: Cluster) -> Problems:
    """Before Trainer 2.3, resourcesPerNode replaces all of the runtime's resources, GPUs and EFA included."""
    for pod_set in _overridden(build):
        written = pods.real_requests({"resources": _written(pod_set)})
        lost = [
            name for name, n in written.items() if n and is_extended(name) and name not in pod_set.requests
        ]
        # Another kind of GPU in its place is a choice.
        lost = [name for name in lost if not (is_accelerator(name) and gpus(pod_set.requests))]
        if lost:
            message = f"on Trainer {build.release.minor}, resourcesPerNode removes {', '.join(lost)} from {pod_set.name}"
            harmless = not any(map(is_accelerator, lost)) and sum(p.pods for p in _overridden(build)) == 1
            yield Problem(build.job, _PER_NODE, message, severity="warning" if harmless else None)


@check("resources-ignored", "error", "add mlPolicy: {numNodes: 1} to the runtime")
def resources_ignored(build: Build, cluster: Cluster) -> Problems:
    """Trainer 2.3 ignores resourcesPerNode when the runtime has no mlPolicy."""
    if build.release.merges_resources and "mlPolicy" not in build.runtime["spec"]:
        asked = pods.real_requests({"resources": build.asked("resourcesPerNode")})
        if (
            build.lead
            and build.lead.node
            and not asked.items() <= pods.real_requests(build.lead.node).items()
        ):
            yield Problem(build.job, _PER_NODE, "the runtime has no mlPolicy, so the pods keep its resources")


@check("process-count-mismatch", "error", "name the GPUs in resourcesPerNode, or set numProcPerNode")
def process_count_mismatch(build: Build, cluster: Cluster) -> Problems:
    """The processes per node differ from the pod's GPUs. A warning where the number was written out."""
    main = build.main
    if not (main and main.node and isinstance(build.processes, int) and build.trainer is not None):
        return
    devices = gpus(pods.real_requests(main.node))
    if not devices or devices == build.processes:
        return
    message = f"each pod has {counted(devices, 'GPU')} and would run {build.processes} process(es)"
    if build.asked("numProcPerNode") is not None or build.settings.get("numProcPerNode", "auto") not in (
        "auto",
        1,
    ):
        path = (*TRAINER_PATH, "numProcPerNode")
        severity: Severity | None = "warning" if build.processes > devices else "note"
        yield Problem(
            build.job, path, message, f"set numProcPerNode to {devices}, unless that is meant", severity
        )
    elif not policies.counted_gpus(policies.consulted_resources(build)):
        message += (
            ": Trainer counts only resources with gpu in their name, in resourcesPerNode if that is set"
        )
        yield Problem(build.job, _PER_NODE, message, severity=None if build.policy == "torch" else "warning")


@check("no-gpu-requested", "warning", "request GPUs, or use nodes without them")
def no_gpu_requested(build: Build, cluster: Cluster) -> Problems:
    """The training pods select GPU nodes and request no GPU."""
    main = build.main
    if not main or gpus(main.requests) or main.pod.get("resourceClaims") or not main.pod.get("nodeSelector"):
        return
    selected = [group for group in cluster.node_groups if not pods.unselected(main.pod, group.labels)]
    hinted = any(
        "gpu" in text or "accelerator" in text for pair in main.pod["nodeSelector"].items() for text in pair
    )
    if all(gpus(group.allocatable) for group in selected) if selected else hinted:
        yield Problem(build.job, _PER_NODE, f"{main.name} runs on GPU nodes and asks for no GPU")


@check("fast-network-unused", "warning", "request vpc.amazonaws.com/efa in the runtime")
def fast_network_unused(build: Build, cluster: Cluster) -> Problems:
    """A job of several GPU nodes would talk over TCP although its machines have a fast network."""
    main, efa = build.main, "vpc.amazonaws.com/efa"
    if (
        main
        and efa not in main.requests
        and gpus(main.requests)
        and sum(p.pods for p in build.pod_sets if gpus(p.requests)) > 1
    ):
        # Declared pools are covered when their runtimes are derived.
        nodes = [
            g
            for g in cluster.node_groups
            if not g.pool and gpus(g.allocatable) and not pods.unselected(main.pod, g.labels)
        ]
        if nodes and all(
            g.allocatable.get(efa) and gpus(g.allocatable) == gpus(main.requests) for g in nodes
        ):
            yield Problem(build.runtime, main.pod_path, f"the nodes have EFA and {main.name} requests none")


@check("initializer-holds-gpu", "warning", "remove the GPUs from the initializer", of_runtime=True)
def initializer_holds_gpu(build: Build, cluster: Cluster) -> Problems:
    """An initializer keeps GPUs idle while it downloads."""
    for pod_set in build.pod_sets:
        if pod_set.step in INITIALIZERS.values() and gpus(pod_set.requests):
            yield Problem(
                build.runtime,
                pod_set.pod_path,
                f"{pod_set.name} requests {counted(gpus(pod_set.requests), 'GPU')}",
            )
