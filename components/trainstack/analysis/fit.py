"""Whether a job fits at all: its queues and the nodes, with nothing else running."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainstack.analysis import capacity, runtime_classes
from trainstack.analysis.cluster import Cluster
from trainstack.findings import Finding, Manifest
from trainstack.kube.placement import Demand
from trainstack.schedulers.queues import Answer, Granted, NeverAdmitted, NotModelled, Undecided, Waits
from trainstack.trainer.build import Build, PodSet


@dataclass(frozen=True, slots=True)
class Fits:
    """The job could start on an empty cluster."""

    #: The pods that train together, and the nodes that each may use.
    training: list[Demand]


@dataclass(frozen=True, slots=True)
class NeverFits:
    """The job could not start even on an empty cluster."""

    findings: list[Finding]


@dataclass(frozen=True, slots=True)
class CannotTell:
    """Whether the job fits depends on something that was not given, or that we do not model."""

    #: What the input lacks.
    needs: list[str]
    #: The features that we do not model.
    findings: list[Finding] = field(default_factory=list)


Fit = Fits | NeverFits | CannotTell


def check_fit(
    build: Build, phases: Sequence[Sequence[PodSet]], answers: Sequence[Answer], cluster: Cluster
) -> Fit:
    """Combine the queues' answers with the packing of each phase on the empty nodes."""
    refusals: list[Finding] = []
    needs: list[str] = []
    features: list[Finding] = []
    pods = {pod_set.name: pod_set.pod for pod_set in build.pod_sets}
    for answer in answers:
        match answer:
            case Granted() | Waits():
                pods |= answer.pods
            case NeverAdmitted(finding):
                refusals.append(finding)
            case Undecided(missing):
                needs.append(missing)
            case NotModelled(finding):
                features.append(finding)
    if features:
        return NeverFits(refusals) if refusals else CannotTell(needs, features)

    if cluster.runtime_classes:
        pods, conflicts = runtime_classes.admit(build, pods, cluster.runtime_classes)
        refusals += conflicts

    on_nodes = _fit_on_nodes(build, phases, pods, cluster)
    if isinstance(on_nodes, NeverFits):
        refusals = [*on_nodes.findings, *refusals]
    elif isinstance(on_nodes, CannotTell):
        needs += on_nodes.needs
    if refusals:
        return NeverFits(refusals)
    return CannotTell(needs) if needs else on_nodes


def _fit_on_nodes(
    build: Build, phases: Sequence[Sequence[PodSet]], pods: Mapping[str, Manifest], cluster: Cluster
) -> Fit:
    """Pack each phase on the empty nodes. `pods` are the pod specs after admission."""
    if not cluster.node_groups:
        return CannotTell(["the Nodes"])
    demands = [
        [cluster.capacity.demand(build, pod_set, pods[pod_set.name]) for pod_set in phase] for phase in phases
    ]
    for phase in demands:
        if refusal := cluster.capacity.refusal(build, phase, pods):
            unseen = [each for queues in cluster.queues.values() if (each := queues.unseen_placement(build))]
            return CannotTell(unseen) if unseen and refusal.kind is capacity.NO_NODE else NeverFits([refusal])
    if refusal := cluster.capacity.overreserved(build):
        return NeverFits([refusal])
    return Fits(cluster.capacity.confined(build, demands[0]))
