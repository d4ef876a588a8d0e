"""Which nodes a pod may use, and how many such pods they hold."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.quantity import UNIT, Resources, is_extended

#: The kubelet's default.
DEFAULT_POD_SLOTS = 110 * UNIT
#: Starts the name of the resource that stands for a port of a node. Every node has one of each.
HOST_PORT = "host port "

#: The kubelet gives these to every node.
_KUBELET_LABELS = frozenset(
    (names.HOSTNAME, *(f"{prefix}kubernetes.io/{key}" for prefix in ("", "beta.") for key in ("os", "arch")))
)
#: A cloud gives these to every node. A Node's manifest shows them, and a pool's declaration need not.
_CLOUD_LABELS = frozenset(
    (
        *(
            f"{prefix}.kubernetes.io/{key}"
            for prefix in ("topology", "failure-domain.beta")
            for key in ("zone", "region")
        ),
        *(names.INSTANCE_TYPE, "beta.kubernetes.io/instance-type"),
        *("topology.k8s.aws/zone-id", "topology.ebs.csi.aws.com/zone", "topology.gke.io/zone"),
    )
)


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes that are alike: a declared pool, or Node objects."""

    name: str
    count: int
    labels: dict[str, str]
    taints: list[Manifest]
    allocatable: Resources
    #: For a topology label, how many nodes share one value.
    domains: dict[str, int] = field(default_factory=dict)
    pool: bool = False

    @property
    def title(self) -> str:
        """The group as messages name it: "pool NAME" or "node NAME"."""
        return f"pool {self.name}" if self.pool else f"node {self.name}"

    @cached_property
    def unstated_labels(self) -> frozenset[str]:
        """The labels that these nodes have, with values that we do not know."""
        return _KUBELET_LABELS.union(_CLOUD_LABELS if self.pool else (), self.domains).difference(self.labels)


#: The nodes that share one value of a topology label, by their numbers in their groups.
Domain = tuple[tuple[NodeGroup, range], ...]


@dataclass(frozen=True, slots=True)
class Exclusive:
    """The pods come in Jobs, each of which needs one domain to itself."""

    pods_per_job: int
    domains: Sequence[Domain]


@dataclass(frozen=True, slots=True)
class Demand:
    """Like pods, and the node groups that they may use."""

    name: str
    count: int
    requests: Resources
    groups: tuple[NodeGroup, ...]
    one_per_node: bool = False
    exclusive: Exclusive | None = None
    #: A topology label of one of whose values all the nodes must be, those of the gang's other such pods too.
    within: str | None = None


def eligible(pod: Manifest, requests: Resources, groups: Iterable[NodeGroup]) -> tuple[NodeGroup, ...]:
    """The nodes that a pod may use.

    Where that turns on unstated labels, those with the fewest of them.
    """
    compared = {key for key, _ in pods.compared_labels(pod)}
    open_questions = {
        group: len(compared & group.unstated_labels)
        for group in groups
        if not exclusion(pod, requests, group, unknown=group.unstated_labels)
    }
    fewest = min(open_questions.values(), default=0)
    return tuple(group for group, count in open_questions.items() if count == fewest)


def exclusion(
    pod: Manifest, requests: Resources, group: NodeGroup, unknown: Container[str] = ()
) -> str | None:
    """Why the pod may not run on these nodes, however empty they are. An `unknown` label is no reason."""
    reason = pods.unselected(pod, group.labels, unknown=unknown)
    if reason or not group.taints:
        return reason
    # EKS and GKE run the ExtendedResourceToleration admission plugin.
    implied = [{"key": n, "operator": "Exists", "effect": "NoSchedule"} for n in requests if is_extended(n)]
    taint = pods.untolerated(group.taints, [*pod.get("tolerations", ()), *implied])
    return f"has the taint {pods.spell_taint(taint)}, which the pod does not tolerate" if taint else None


def repels_itself(template: Manifest) -> bool:
    """Whether required anti-affinity keeps the template's pods one to a node."""
    affinity = pods.dig(template, "spec", "affinity", "podAntiAffinity")
    labels = pods.dig(template, "metadata", "labels") or {}
    return bool(affinity) and any(
        term.get("topologyKey") == names.HOSTNAME
        and "labelSelector" in term
        and pods.selects(term["labelSelector"], labels)
        for term in affinity.get("requiredDuringSchedulingIgnoredDuringExecution", ())
    )


def per_node(requests: Resources, free: Resources) -> tuple[int, str]:
    """How many such pods fit in the free room of one node, and the resource that limits them."""
    fit, limit = free.get("pods", DEFAULT_POD_SLOTS) // UNIT, "pods"
    for name, nanos in requests.items():
        room = free[name] if name in free else UNIT * name.startswith(HOST_PORT)
        if nanos > 0 and (count := room // nanos) < fit:
            fit, limit = count, name
    return fit, limit


def capacity(demand: Demand, groups: Iterable[NodeGroup]) -> int:
    """How many of the demand's pods the empty groups hold."""
    return sum(on_empty_node(demand, group) * group.count for group in groups)


def on_empty_node(demand: Demand, group: NodeGroup) -> int:
    """How many of the demand's pods one empty node of the group holds."""
    fit = per_node(demand.requests, group.allocatable)[0]
    return min(fit, 1) if demand.one_per_node else fit


def domain_capacity(demand: Demand, domain: Domain) -> int:
    """How many of the demand's pods the empty domain holds."""
    return sum(on_empty_node(demand, group) * len(nodes) for group, nodes in domain)


def domains(groups: Sequence[NodeGroup], level: str) -> list[Domain] | None:
    """Divide nodes by their values of a label; None if those are not known. Nodes without it are in none."""
    if any(level in g.unstated_labels and level != names.HOSTNAME and level not in g.domains for g in groups):
        return None
    by_value: dict[str, list[tuple[NodeGroup, range]]] = {}
    within_groups: list[Domain] = []
    for group in groups:
        if level in group.labels:
            by_value.setdefault(group.labels[level], []).append((group, range(group.count)))
        elif level in group.unstated_labels:
            within_groups += _divided(group, group.domains.get(level, 1))
    return [*map(tuple, by_value.values()), *within_groups]


def _divided(group: NodeGroup, size: int) -> Iterator[Domain]:
    for first in range(0, group.count, size):
        yield ((group, range(first, min(first + size, group.count))),)
