"""Resources, and the process counts that follow from them."""

from trainstack.analysis.cluster import Cluster
from trainstack.findings import KeyPath, Manifest, Rule, Severity
from trainstack.kube import device_classes, pods, resource_quota
from trainstack.kube.pods import dig
from trainstack.kube.quantity import (
    MI,
    counted,
    gpus,
    is_accelerator,
    is_extended,
    spell,
)
from trainstack.kube.validation.containers import amount_faults
from trainstack.trainer import commands, policies
from trainstack.trainer.build import INITIALIZERS, NODE, TRAINER_PATH, Build, PodSet
from trainstack.trainer.checks import Findings, job_check, runtime_check
from trainstack.trainer.commands import XGBOOST_WORKERS_MISSING

_PER_NODE = (*TRAINER_PATH, "resourcesPerNode")
_EFA = "vpc.amazonaws.com/efa"


def _written(pod_set: PodSet) -> Manifest:
    """The resources of container `node` before resourcesPerNode."""
    return dig(pods.named(pod_set.template["spec"]["containers"], NODE), "resources") or {}


def _overridden(build: Build) -> list[PodSet]:
    if build.asked("resourcesPerNode") is None:
        return []
    return [pod_set for pod_set in build.pod_sets if pod_set.resized and pod_set.node is not None]


def _place(build: Build, pod_set: PodSet, container: Manifest, name: str) -> tuple[Manifest, KeyPath]:
    """Where a resource of the final container was written."""
    subject, path = build.runtime, (*pod_set.container_path(container), "resources")
    written = container.get("resources", {})
    asked = dig(build.trainer, "resourcesPerNode") or {}
    in_job = name in asked.get("requests", ()) or name in asked.get("limits", ())
    if in_job and container is pod_set.node and pod_set.resized:
        subject, path, written = build.job, _PER_NODE, asked
    return subject, (*path, "requests" if name in written.get("requests", ()) else "limits", name)


INVALID_RESOURCES = Rule(
    "invalid-resources",
    "error",
    "A device has a request without an equal limit, or a request is above its limit. No pod appears.",
    "give GPUs and other devices a whole limit equal to the request",
    effect="never-starts",
    reads=("resources",),
    without_runtime="holds",
)


@runtime_check
def invalid_resources(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        for container in pods.containers(pod_set.pod):
            if "resources" not in container:
                continue
            for fault in amount_faults(container["resources"]):
                place = _place(build, pod_set, container, str(fault.path[-1]))
                yield INVALID_RESOURCES.on(*place, f"in {pod_set.name}, {fault.message}", fault.remedy)


LIMIT_RANGE_EXCEEDED = Rule(
    "limit-range-exceeded",
    "error",
    "A container or a pod is outside the bounds of the namespace's LimitRange, or above its default limit.",
    "change the resources, or the LimitRange",
    effect="never-starts",
    reads=("resources", "placement"),
)


@job_check
def limit_range_exceeded(build: Build, cluster: Cluster) -> Findings:
    if not (cluster.container_limits.get(build.namespace) or cluster.pod_limits.get(build.namespace)):
        return
    defaults = cluster.quotas.defaults(build)
    for pod_set in build.pod_sets:
        for container in pods.containers(pod_set.pod):
            requests, limits = defaults.requests_of(container), defaults.limits_of(container)
            written = dig(container, "resources", "limits") or ()
            wanted = {
                name: f"a {name} limit, or a request within its default limit of {spell(most)}"
                for name, most in defaults.limits.items()
                if name not in written and requests[name] > most
            }
            for item in cluster.container_limits[build.namespace]:
                wanted.update(resource_quota.breaches(item, requests, limits))
            for name, bound in wanted.items():
                message = f"the LimitRange refuses container {container['name']} of {pod_set.name}: it wants {bound}"
                yield LIMIT_RANGE_EXCEEDED.on(*_place(build, pod_set, container, name), message)
        for item in cluster.pod_limits[build.namespace]:
            for name, bound in resource_quota.breaches(
                item, pod_set.requests, defaults.pod_limits(pod_set.pod)
            ):
                message = (
                    f"the LimitRange refuses the pods of {pod_set.name}: for a whole pod, it wants {bound}"
                )
                place = _place(build, pod_set, pod_set.node or pod_set.pod["containers"][0], name)
                yield LIMIT_RANGE_EXCEEDED.on(*place, message)


MEMORY_WITHOUT_UNIT = Rule(
    "memory-without-unit",
    "error",
    "Memory is below 1 MiB: a bare number is bytes, and the suffix m is thousandths of one.",
    "add a unit, as in 512Mi or 64Gi",
    without_runtime="holds",
)


@runtime_check
def memory_without_unit(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        if pod_set.node and 0 < (nanos := pod_set.requests.get("memory", 0)) < MI:
            message = f"{pod_set.name} asks for {spell(nanos)} bytes of memory"
            yield MEMORY_WITHOUT_UNIT.on(*_place(build, pod_set, pod_set.node, "memory"), message)


DRA_CLAIM_ERASED = Rule(
    "dra-claim-erased",
    "error",
    "Before Trainer 2.4, resourcesPerNode drops the container's DRA claims, so the trainer sees no device.",
    "remove resourcesPerNode, and set the resources in the runtime",
    without_runtime="holds",
)


@job_check
def dra_claim_erased(build: Build, cluster: Cluster) -> Findings:
    for pod_set in _overridden(build):
        wanted = _written(pod_set).get("claims") or dig(build.trainer, "resourcesPerNode", "claims")
        if wanted and not dig(pod_set.node, "resources", "claims"):
            message = f"resourcesPerNode removes the claim {wanted[0]['name']!r} from {pod_set.name}"
            yield DRA_CLAIM_ERASED.on(build.job, _PER_NODE, message)


DEVICES_DROPPED = Rule(
    "devices-dropped",
    "error",
    "Before Trainer 2.3, resourcesPerNode replaces all of the runtime's resources, GPUs and EFA included.",
    "repeat the devices in resourcesPerNode",
    reads=("resources",),
)


@job_check
def devices_dropped(build: Build, cluster: Cluster) -> Findings:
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
            yield DEVICES_DROPPED.on(build.job, _PER_NODE, message, severity="warning" if harmless else None)


RESOURCES_IGNORED = Rule(
    "resources-ignored",
    "error",
    "From 2.3 Trainer ignores resourcesPerNode when the runtime has no mlPolicy.",
    "add mlPolicy: {numNodes: 1} to the runtime",
)


@job_check
def resources_ignored(build: Build, cluster: Cluster) -> Findings:
    lead = build.lead
    if "mlPolicy" in build.runtime["spec"] or not (build.release.merges_resources and lead and lead.node):
        return
    asked = pods.real_requests({"resources": build.asked("resourcesPerNode")})
    if not asked.items() <= pods.real_requests(lead.node).items():
        yield RESOURCES_IGNORED.on(
            build.job, _PER_NODE, "the runtime has no mlPolicy, so the pods keep its resources"
        )


PROCESS_COUNT_MISMATCH = Rule(
    "process-count-mismatch",
    "error",
    "The processes per node differ from the pod's GPUs. A warning where the number was written out.",
    "name the GPUs in resourcesPerNode, or set numProcPerNode",
    reads=("counts", "resources"),
)


@job_check
def process_count_mismatch(build: Build, cluster: Cluster) -> Findings:
    main, processes = build.main, build.processes
    if not (main and main.node and isinstance(processes, int) and build.trainer is not None):
        return
    devices = gpus(pods.real_requests(main.node))
    if devices == processes or (main is build.lead and _states_another_count(build, main)):
        return
    chosen = "numProcPerNode" in build.trainer or build.settings.get("numProcPerNode", 1) not in (1, "auto")
    if not devices:
        if dig(main.node, "resources", "claims") and build.policy == "torch" and not chosen:
            yield from _claimed_devices_uncounted(build, main, processes, cluster)
        return
    message = (
        f"each pod has {counted(devices, 'GPU')} and would run {processes} process{'es' * (processes != 1)}"
    )
    if chosen:
        remedy = f"set numProcPerNode to {devices}, unless that is meant"
        severity: Severity = "warning" if processes > devices else "note"
        yield PROCESS_COUNT_MISMATCH.on(
            build.job, (*TRAINER_PATH, "numProcPerNode"), message, remedy, severity
        )
    elif policies.counted_gpus(policies.consulted_resources(build)):
        message += ": Trainer counts any one resource with gpu in its name"
        yield PROCESS_COUNT_MISMATCH.on(
            build.job, _PER_NODE, message, f"set numProcPerNode to {devices}", "warning"
        )
    else:
        message += (
            ": Trainer counts only resources with gpu in their name, in resourcesPerNode if that is set"
        )
        obeyed = build.policy == "torch" and not commands.counts_its_processes(build, main)
        yield PROCESS_COUNT_MISMATCH.on(
            build.job, _PER_NODE, message, severity="error" if obeyed else "warning"
        )


def _states_another_count(build: Build, main: PodSet) -> bool:
    """Whether a launcher's flag replaces Trainer's count by another number."""
    return any(
        each.number not in (None, build.processes) for each in commands.read(build, main).process_counts
    )


def _claimed_devices_uncounted(build: Build, main: PodSet, processes: int, cluster: Cluster) -> Findings:
    """Trainer sees no GPU in a DRA claim, and starts a process for each CPU."""
    claimed = _claimed_gpus(build, main, cluster)
    if processes == (claimed or 1):
        return
    message = f"Trainer does not count claimed devices, so each pod would run {processes} process{'es' * (processes != 1)}"
    message += f" on {counted(claimed, 'GPU')}" if claimed else ""
    fails = 0 < claimed < processes and not commands.counts_its_processes(build, main)
    remedy = f"set numProcPerNode to {claimed or 'the number of claimed GPUs'}"
    yield PROCESS_COUNT_MISMATCH.on(build.job, TRAINER_PATH, message, remedy, "error" if fails else "warning")


def _claimed_gpus(build: Build, pod_set: PodSet, cluster: Cluster) -> int:
    """The GPUs in container `node`'s claims; 0 unless their templates are given and state exact counts."""
    total = 0
    for used in dig(pod_set.node, "resources", "claims"):
        entry = pods.named(pod_set.pod.get("resourceClaims"), used["name"]) or {}
        claim = cluster.devices.claim(build.namespace, entry)
        if claim.uncertainty:
            return 0
        total += sum(n for kind, n in claim.devices.items() if "gpu" in kind or kind.startswith("mig."))
    return total


@job_check
def stated_process_count_mismatch(build: Build, cluster: Cluster) -> Findings:
    if not (build.lead and build.lead.node and (devices := gpus(pods.real_requests(build.lead.node)))):
        return
    for setting in commands.read(build, build.lead).process_counts:
        # A flag that repeats Trainer's count is judged with that.
        if setting.number and setting.number not in (devices, build.processes):
            processes = f"{setting.number} process{'es' * (setting.number != 1)}"
            message = f"each pod has {counted(devices, 'GPU')}, and {setting.source} starts {processes} in it"
            remedy = f"start {devices} in each pod, unless that is meant"
            severity: Severity = "warning" if setting.number > devices else "note"
            place = commands.place(build, build.lead, setting.source)
            yield PROCESS_COUNT_MISMATCH.on(*place, message, remedy, severity)


@job_check
def xgboost_workers_missing(build: Build, cluster: Cluster) -> Findings:
    if build.policy != "xgboost" or not build.lead or build.trainer is None:
        return
    command, copies = commands.started(build, build.lead)
    if (copies or 1) != build.processes and not commands.numbers_its_workers(command):
        message = (
            f"XGBoost would wait for {counted(build.lead.count * int(build.processes or 1), 'worker')}, "
            f"{build.processes} in each pod, and each pod starts {copies or 1}"
        )
        severity: Severity = "error"
        if not (build.asked("command") or dig(build.lead.node, "command")):
            message, severity = f"{message}, unless the image's entrypoint starts more", "warning"
        yield XGBOOST_WORKERS_MISSING.on(build.job, (*TRAINER_PATH, "command"), message, severity=severity)


NO_GPU_REQUESTED = Rule(
    "no-gpu-requested",
    "warning",
    "The training pods select GPU nodes and request no GPU.",
    "request GPUs, or use nodes without them",
    reads=("resources", "placement"),
)


@job_check
def no_gpu_requested(build: Build, cluster: Cluster) -> Findings:
    main = build.main
    if not (main and main.pod.get("nodeSelector")) or gpus(main.requests) or main.pod.get("resourceClaims"):
        return
    if any(map(device_classes.shared_by_resource, main.requests)):
        return
    if selected := [group for group in cluster.node_groups if not pods.unselected(main.pod, group.labels)]:
        on_gpu_nodes = all(gpus(group.allocatable) for group in selected)
    else:
        selector = str(main.pod["nodeSelector"])
        on_gpu_nodes = "gpu" in selector or "accelerator" in selector
    if on_gpu_nodes:
        yield NO_GPU_REQUESTED.on(build.job, _PER_NODE, f"{main.name} runs on GPU nodes and asks for no GPU")


FAST_NETWORK_UNUSED = Rule(
    "fast-network-unused",
    "warning",
    "A job of several GPU nodes would talk over TCP although its machines have a fast network.",
    f"request {_EFA} in the runtime",
    reads=("resources",),
)


@job_check
def fast_network_unused(build: Build, cluster: Cluster) -> Findings:
    main = build.main
    # Declared pools are covered when their runtimes are derived.
    if not main or _EFA in main.requests or not cluster.node_groups or cluster.node_groups[0].pool:
        return
    if sum(pod_set.pods for pod_set in build.pod_sets if gpus(pod_set.requests)) < 2:
        return
    selected = (node for node in cluster.node_groups if not pods.unselected(main.pod, node.labels))
    sizes = (node.allocatable for node in selected if gpus(node.allocatable))
    have_efa = (size.get(_EFA) and gpus(size) == gpus(main.requests) for size in sizes)
    if next(have_efa, False) and all(have_efa):
        yield FAST_NETWORK_UNUSED.on(
            build.runtime, main.pod_path, f"the nodes have EFA and {main.name} requests none"
        )


INITIALIZER_HOLDS_GPU = Rule(
    "initializer-holds-gpu",
    "warning",
    "An initializer keeps GPUs idle while it downloads.",
    "remove the GPUs from the initializer",
)


@runtime_check
def initializer_holds_gpu(build: Build, cluster: Cluster) -> Findings:
    for pod_set in build.pod_sets:
        if pod_set.step in INITIALIZERS.values() and (count := gpus(pod_set.requests)):
            yield INITIALIZER_HOLDS_GPU.on(
                build.runtime, pod_set.pod_path, f"{pod_set.name} requests {counted(count, 'GPU')}"
            )
