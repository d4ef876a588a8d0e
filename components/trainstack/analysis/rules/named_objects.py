"""The claims and classes that a job's pods name, where those objects are known."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from trainstack.analysis.cluster import Cluster
from trainstack.findings import KeyPath, Manifest, Rule, suggest
from trainstack.kube import references
from trainstack.kube.packing import Nodes
from trainstack.kube.pods import dig
from trainstack.trainer import stages
from trainstack.trainer.build import Build, PodSet
from trainstack.trainer.checks import Findings, job_check

PRIORITY_CLASS_MISSING = Rule(
    "priority-class-missing",
    "warning",
    "The pods name a PriorityClass that is not among those given. Pods are refused without it.",
    "create the PriorityClass",
)
RUNTIME_CLASS_MISSING = Rule(
    "runtime-class-missing",
    "warning",
    "The pods name a RuntimeClass that is not among those given. Pods are refused without it.",
    "create the RuntimeClass",
)
CLASSES_MISSING = (PRIORITY_CLASS_MISSING, RUNTIME_CLASS_MISSING)


@job_check
def class_missing(build: Build, cluster: Cluster) -> Findings:
    """Other tools make classes too, so an input that lacks one proves nothing."""
    known = {"PriorityClass": cluster.priority_classes, "RuntimeClass": list(cluster.runtime_classes)}
    rules = {"PriorityClass": PRIORITY_CLASS_MISSING, "RuntimeClass": RUNTIME_CLASS_MISSING}
    for pod_set in build.pod_sets:
        named = {field: pod_set.pod.get(field) for field in ("priorityClassName", "runtimeClassName")}
        if not any(named.values()):
            continue
        for kind, name, path, _ in references.of_pod(named, pod_set.pod_path):
            if name in known[kind] or cluster.is_unfilled(name):
                continue
            if kind == "PriorityClass" and cluster.is_declared:
                message = (
                    f"PriorityClass {name!r} is not one that the stack makes, so the cluster must have it"
                )
                remedy = "create it; or declare it in scheduler.priorities, and give the job `priority`"
                yield PRIORITY_CLASS_MISSING.on(build.runtime, path, message, remedy)
            elif known[kind]:
                yield rules[kind].on(build.runtime, path, f"no {kind} {name!r}", suggest(name, known[kind]))
            elif not cluster.is_declared:
                message = f"{kind} {name!r} was not given, and the pods are refused unless the cluster has it"
                yield rules[kind].on(build.runtime, path, message, f"pass the {kind} too", "note")


NEGATIVE_PRIORITY = Rule(
    "negative-priority",
    "error",
    "Before Trainer 2.4, JobSet copies a pod's priority into a label, where Kubernetes refuses a minus sign.",
    "use priorities of 0 and above, or Trainer 2.4",
    effect="never-starts",
)


@job_check
def negative_priority(build: Build, cluster: Cluster) -> Findings:
    for pod_set in () if build.release.negative_priorities else build.pod_sets:
        name = pod_set.pod.get("priorityClassName")
        if (value := cluster.priorities.get(name, 0)) < 0:
            message = (
                f"priority {name} is {value}, and this Trainer's JobSet can make no pod with a negative one"
            )
            yield NEGATIVE_PRIORITY.on(build.runtime, (*pod_set.pod_path, "priorityClassName"), message)
            return


CLAIM_NOT_SHAREABLE = Rule(
    "claim-not-shareable",
    "error",
    "Pods that run together mount a claim whose access modes allow one node, or one pod.",
    "use a ReadWriteMany claim, or a ReadOnlyMany one for data that is only read",
    effect="never-starts",
    reads=("counts", "resources", "placement"),
)


@job_check
def claim_not_shareable(build: Build, cluster: Cluster) -> Findings:
    if not cluster.claims:
        return
    for phase in stages.phases(build):
        users: dict[str, dict[PodSet, KeyPath]] = defaultdict(dict)
        for pod_set in phase:
            for each in references.of_pod(pod_set.pod, pod_set.pod_path):
                if each.kind == references.CLAIM:
                    users[each.name][pod_set] = each.path
        for name, paths in users.items():
            # A manifest without a namespace goes wherever it is applied.
            claim = cluster.claims.get((build.namespace, name)) or cluster.claims.get((None, name))
            modes, count = _access_modes(claim), sum(pod_set.pods for pod_set in paths)
            if count < 2 or not modes or modes & {"ReadWriteMany", "ReadOnlyMany"}:
                continue
            path = next(iter(paths.values()))
            start = f"claim {name} is {' and '.join(sorted(modes))}, and {count} pods mount it at once"
            if "ReadWriteOncePod" in modes:
                yield CLAIM_NOT_SHAREABLE.on(build.runtime, path, start)
            elif _may_share_a_node(build, list(paths), cluster):
                message = f"{start}; they start only if all land on one node"
                yield CLAIM_NOT_SHAREABLE.on(build.runtime, path, message, severity="warning")
            else:
                yield CLAIM_NOT_SHAREABLE.on(build.runtime, path, f"{start}; no one node holds them all")


def _access_modes(claim: Manifest | None) -> set[str]:
    """A bound claim's status has its volume's modes, which may be more than it asked for."""
    return {mode for part in ("spec", "status") for mode in dig(claim, part, "accessModes") or ()}


def _may_share_a_node(build: Build, pod_sets: Sequence[PodSet], cluster: Cluster) -> bool:
    """Whether the pods fit one node, or the nodes are not known. A queue may yet change which they may use."""
    demands = [cluster.capacity.demand(build, pod_set, pod_set.pod) for pod_set in pod_sets]
    for group in demands[0].groups or cluster.node_groups:
        node = replace(group, count=1)
        if Nodes().place([replace(demand, groups=(node,)) for demand in demands]):
            return True
    return not cluster.node_groups
