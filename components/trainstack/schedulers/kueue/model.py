"""Kueue's objects as typed values, with the fields that are read of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from trainstack.findings import Manifest
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources, parse, parse_all, total
from trainstack.kube.schema import (
    ANY,
    BOOLEAN,
    LABELS,
    NOTHING_ELSE,
    OPEN,
    QUANTITIES,
    QUANTITY,
    TAINTS,
    TEXT,
    Fields,
    any_value,
    kind_shape,
)
from trainstack.schedulers.kueue import names

#: A flavor and a resource.
FlavorResource = tuple[str, str]

_QUOTA = {"name!": TEXT, "nominalQuota!": QUANTITY, "borrowingLimit": QUANTITY, "lendingLimit": QUANTITY}
_ACCOUNT = kind_shape(
    {
        "resourceGroups": [
            {"coveredResources!": [TEXT], "flavors!": [{"name!": TEXT, "resources!": [_QUOTA]}]}
        ],
        "namespaceSelector": "LabelSelector",
        **dict.fromkeys(("cohortName", "cohort", "parentName", "stopPolicy"), TEXT),
        "admissionChecks": [TEXT],
        "admissionChecksStrategy": {"admissionChecks": [{"name!": TEXT, "onFlavors": [TEXT]}]},
        "preemption": {
            "reclaimWithinCohort": TEXT,
            "withinClusterQueue": TEXT,
            "borrowWithinCohort": {"policy": TEXT, **OPEN},
            **OPEN,
        },
        "fairSharing": {"weight": QUANTITY, **OPEN},
        # These decide who goes first, and where, but not whether a job is admitted in the end.
        **any_value("queueingStrategy flavorFungibility admissionScope"),
        **NOTHING_ELSE,
    }
)
SHAPES = {
    (names.GROUP, "ResourceFlavor"): kind_shape(
        {"nodeLabels": LABELS, "nodeTaints": TAINTS, "tolerations": ["Toleration"], "topologyName": TEXT}
    ),
    (names.GROUP, "ClusterQueue"): _ACCOUNT,
    (names.GROUP, "Cohort"): _ACCOUNT,
    (names.GROUP, "LocalQueue"): kind_shape(
        {"clusterQueue": TEXT, "stopPolicy": TEXT, "fairSharing": ANY, **NOTHING_ELSE}
    ),
    (names.GROUP, "AdmissionCheck"): kind_shape({"controllerName": TEXT, **OPEN}),
    (names.GROUP, "Topology"): kind_shape({"levels": [{"nodeLabel!": TEXT}]}),
    (names.GROUP, "WorkloadPriorityClass"): kind_shape(OPEN),
    (names.CONFIG_GROUP, "Configuration"): Fields(
        {
            "resources": {
                "excludeResourcePrefixes": [TEXT],
                "quotaCheckStrategy": TEXT,
                "transformations": [
                    {"input!": TEXT, "strategy": TEXT, "outputs": QUANTITIES, **NOTHING_ELSE}
                ],
                # Only a job with claims depends on these, and that one is not modelled.
                "deviceClassMappings": ANY,
                **NOTHING_ELSE,
            },
            "integrations": {"frameworks": [TEXT], **OPEN},
            "manageJobsWithoutQueueName": BOOLEAN,
            "managedJobsNamespaceSelector": "LabelSelector",
            "featureGates": {"*": ANY},
            "waitForPodsReady": OPEN,
            **any_value(
                "apiVersion kind metadata namespace webhook leaderElection metrics health controller tls"
            ),
            **any_value(
                "pprofBindAddress internalCertManagement clientConnection visibilityServer multiKueue"
            ),
            **any_value("fairSharing admissionFairSharing objectRetentionPolicies queueVisibility"),
            **NOTHING_ELSE,
        }
    ),
}


def _is_stopped(spec: Manifest) -> bool:
    return bool(spec.get("stopPolicy", "None") != "None")


@dataclass(frozen=True, slots=True)
class Flavor:
    """A ResourceFlavor: the nodes that a share of quota stands for."""

    node_labels: Mapping[str, str]
    node_taints: list[Manifest]
    tolerations: list[Manifest]
    topology: str | None

    @classmethod
    def parse(cls, spec: Manifest) -> Self:
        """Read a ResourceFlavor's spec."""
        return cls(
            node_labels=spec.get("nodeLabels", {}),
            node_taints=spec.get("nodeTaints", []),
            tolerations=spec.get("tolerations", []),
            topology=spec.get("topologyName"),
        )


@dataclass(frozen=True, slots=True)
class LocalQueue:
    """A namespace's way into a ClusterQueue."""

    cluster_queue: str
    is_stopped: bool

    @classmethod
    def parse(cls, spec: Manifest) -> Self:
        """Read a LocalQueue's spec."""
        return cls(spec.get("clusterQueue", ""), _is_stopped(spec))


@dataclass(frozen=True, slots=True)
class ResourceGroup:
    """Resources that a pod set must get from one and the same flavor."""

    covered: tuple[str, ...]
    #: In the order in which Kueue tries them.
    flavors: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class QuotaSpec:
    """The spec of a ClusterQueue or a Cohort. Amounts are in nano-units."""

    groups: tuple[ResourceGroup, ...]
    nominal: Mapping[FlavorResource, int]
    borrowing_limit: Mapping[FlavorResource, int]
    lending_limit: Mapping[FlavorResource, int]
    #: Its cohort.
    parent: str | None
    #: Without one, a ClusterQueue admits no namespace.
    namespace_selector: Manifest | None
    is_stopped: bool
    #: By name, its AdmissionChecks, each with the flavors that it applies to; empty for all.
    checks: Mapping[str, tuple[str, ...]]
    #: It evicts any job that borrows from it, and none by priority. No other policy of preemption is modelled.
    reclaims: bool
    #: Under fair sharing, the more it has, the more it may borrow.
    weight: float

    @classmethod
    def parse(cls, spec: Manifest) -> Self:
        """Read the spec of a ClusterQueue or a Cohort."""
        groups = spec.get("resourceGroups", ())
        by_flavor = spec.get("admissionChecksStrategy", {}).get("admissionChecks", ())

        preemption = spec.get("preemption", {})
        by_priority = (preemption.get("withinClusterQueue"), dig(preemption, "borrowWithinCohort", "policy"))

        def amounts(field: str) -> dict[FlavorResource, int]:
            return {
                (flavor["name"], resource["name"]): parse(resource[field])
                for group in groups
                for flavor in group["flavors"]
                for resource in flavor["resources"]
                if field in resource
            }

        return cls(
            groups=tuple(
                ResourceGroup(
                    tuple(group["coveredResources"]), tuple(flavor["name"] for flavor in group["flavors"])
                )
                for group in groups
            ),
            nominal=amounts("nominalQuota"),
            borrowing_limit=amounts("borrowingLimit"),
            lending_limit=amounts("lendingLimit"),
            parent=spec.get("cohortName") or spec.get("cohort") or spec.get("parentName"),
            namespace_selector=spec.get("namespaceSelector"),
            is_stopped=_is_stopped(spec),
            checks=dict.fromkeys(spec.get("admissionChecks", ()), ())
            | {check["name"]: tuple(check.get("onFlavors", ())) for check in by_flavor},
            reclaims=preemption.get("reclaimWithinCohort") == "Any" and {*by_priority} <= {None, "Never"},
            weight=parse(spec.get("fairSharing", {}).get("weight", 1)) / UNIT,
        )

    @property
    def flavors(self) -> list[str]:
        """The names of the flavors of all its resource groups."""
        return [flavor for group in self.groups for flavor in group.flavors]


@dataclass(frozen=True, slots=True)
class Transformation:
    """What Kueue charges for one unit of a resource, beside it or in its place."""

    outputs: Resources
    replaces: bool


@dataclass(frozen=True, slots=True)
class Configuration:
    """The settings of Kueue's controller that bear on admission."""

    #: Resources with these prefixes are outside every quota.
    exempt_prefixes: tuple[str, ...]
    #: A resource that the queue does not cover is no reason to refuse a job.
    ignores_uncovered: bool
    #: Whether a job that is slow to become ready is evicted; None leaves it to the release's default.
    waits_for_pods: bool | None
    transformations: Mapping[str, Transformation]
    #: The kinds of job that Kueue looks at; None where the configuration does not list them.
    frameworks: list[str] | None
    #: The namespaces in which a job that names no queue is held back; None for none.
    holds_unqueued_in: Manifest | None

    @classmethod
    def parse(cls, manifest: Manifest) -> Self:
        """Read Kueue's Configuration. An empty one gives the defaults."""
        resources, waits = manifest.get("resources", {}), manifest.get("waitForPodsReady")
        waits_for_pods = None if waits is None else waits.get("enable") is not False
        if manifest.get("featureGates", {}).get("DisableWaitForPodsReady"):
            waits_for_pods = False
        holds_unqueued_in = None
        if manifest.get("manageJobsWithoutQueueName"):
            holds_unqueued_in = manifest.get("managedJobsNamespaceSelector", {})
        return cls(
            exempt_prefixes=tuple(resources.get("excludeResourcePrefixes", ())),
            ignores_uncovered=resources.get("quotaCheckStrategy") == "IgnoreUndeclared",
            waits_for_pods=waits_for_pods,
            transformations={
                each["input"]: Transformation(
                    parse_all(each.get("outputs")), each.get("strategy") == "Replace"
                )
                for each in resources.get("transformations", ())
            },
            frameworks=manifest.get("integrations", {}).get("frameworks"),
            holds_unqueued_in=holds_unqueued_in,
        )

    def charged(self, requests: Resources) -> Resources:
        """What Kueue counts against the quota for one pod."""
        counted = {
            name: nanos for name, nanos in requests.items() if not name.startswith(self.exempt_prefixes)
        }
        applied = {name: self.transformations[name] for name in counted if name in self.transformations}
        if not applied:
            return counted
        outputs = total((counted[name], each.outputs) for name, each in applied.items())
        kept = {
            name: nanos for name, nanos in counted.items() if not (name in applied and applied[name].replaces)
        }
        return total([(1, kept), (1, {name: max(nanos // UNIT, 0) for name, nanos in outputs.items()})])
