"""Why Kueue never admits a job, or why we cannot say whether it does: an unmodelled feature, or a missing object."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trainstack.findings import Finding, KeyPath, Manifest, Rule, suggest
from trainstack.kube.names import HOSTNAME
from trainstack.kube.quantity import describe, parse, spell
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.accounts import Assignment, Failure, NoFlavor, OverQuota, Uncovered
from trainstack.schedulers.kueue.model import SHAPES, QuotaSpec
from trainstack.schedulers.queues import EXCEEDS_QUOTA, QUEUE_UNUSABLE, NotModelled, Undecided
from trainstack.trainer.build import TRAINER_PATH, Build
from trainstack.trainer.checks import NOT_MODELLED, report_unmodelled

UNCOVERED = Rule(
    "resource-not-covered",
    "error",
    "The pods request a resource that their ClusterQueue does not cover, so Kueue never admits them.",
    "add the resource to the ClusterQueue's coveredResources and to each flavor",
    effect="no-room",
    without_runtime="likely",
)
NO_FLAVOR = Rule(
    "no-flavor-matches",
    "error",
    "Every ResourceFlavor of the queue is ruled out by the pods' selector, tolerations or topology.",
    "tolerate the flavor's taints and select its labels",
    effect="no-room",
)

QUEUE_LABEL_PATH: KeyPath = ("metadata", "labels", names.QUEUE_LABEL)
#: By kind and name, the specs of Kueue's objects.
Specs = Mapping[str, Mapping[str, Manifest]]


def unusable(build: Build, message: str, remedy: str) -> Finding:
    """The finding for a job whose queue admits nothing of its."""
    return QUEUE_UNUSABLE.on(build.job, QUEUE_LABEL_PATH, message, remedy)


def of_assignment(build: Build, queue: str, failure: Failure) -> Finding:
    """The finding for a job that gets no flavors from its ClusterQueue, even when that is empty."""
    match failure:
        case Uncovered(pod_set, resources):
            message = f"ClusterQueue {queue} does not cover {', '.join(resources)}, which {pod_set} requests"
            return UNCOVERED.on(build.job, QUEUE_LABEL_PATH, message)
        case NoFlavor(pod_set, reasons):
            listed = "; ".join(f"flavor {flavor} {reason}" for flavor, reason in reasons.items())
            return NO_FLAVOR.on(
                build.job, QUEUE_LABEL_PATH, f"no flavor of ClusterQueue {queue} takes {pod_set}: {listed}"
            )
        case OverQuota(flavor, resource, wanted, limit):
            return EXCEEDS_QUOTA.on(
                build.job,
                (*TRAINER_PATH, "numNodes"),
                f"needs {describe(resource, wanted)}; ClusterQueue {queue} can grant {spell(limit)} "
                f"of flavor {flavor}, borrowing included",
                f"raise that quota to {spell(wanted)}, or shrink the job",
            )


def undecided(
    build: Build,
    name: str,
    queue: QuotaSpec,
    assignment: Assignment | Failure,
    specs: Specs,
    settings: Manifest,
) -> NotModelled | Undecided | None:
    """The first thing on the job's way through a ClusterQueue that leaves its admission open.

    `assignment` is what the job gets of the empty queue, and `settings` is Kueue's Configuration.
    """
    objects = (
        ("Kueue's configuration", settings, SHAPES[names.CONFIG_GROUP, "Configuration"]),
        (f"ClusterQueue {name}", {"spec": specs["ClusterQueue"][name]}, SHAPES[names.GROUP, "ClusterQueue"]),
    )
    for title, manifest, shape in objects:
        for finding in report_unmodelled(title, manifest, shape, build.job, QUEUE_LABEL_PATH):
            return NotModelled(finding)
    if not isinstance(assignment, Assignment):
        # Nothing below can give the queue more quota.
        return None
    flavors = {flavor for of_pod_set in assignment.flavors.values() for flavor in of_pod_set}
    if feature := _feature(build, queue, flavors, specs):
        message = f"the job's admission depends on {feature}, which trainstack does not model"
        return NotModelled(NOT_MODELLED.on(build.job, QUEUE_LABEL_PATH, message))
    for flavor in sorted(flavors):
        topology = specs["ResourceFlavor"].get(flavor, {}).get("topologyName")
        if topology and topology not in specs["Topology"]:
            return Undecided(f"Topology {topology}")
    return None


def _feature(build: Build, queue: QuotaSpec, flavors: set[str], specs: Specs) -> str | None:
    """Name what decides on the job's admission besides the quota of its flavors, if anything does."""
    for check, on_flavors in queue.checks.items():
        if not on_flavors or flavors.intersection(on_flavors):
            controller = specs["AdmissionCheck"].get(check, {}).get("controllerName")
            return f"the admission check {check}" + (f" ({controller})" if controller else "")
    if build.job["spec"].get("managedBy") == names.MULTI_KUEUE:
        return "MultiKueue"
    return "a prebuilt Workload" if names.PREBUILT_WORKLOAD in build.labels else None


class Defect(NamedTuple):
    """Why a ClusterQueue admits nothing, and the fix."""

    message: str
    remedy: str


def defects(name: str, queue: QuotaSpec, specs: Specs) -> Iterator[Defect]:
    """Why a ClusterQueue admits nothing.

    An object counts as missing only where others of its kind are given.
    """
    yield from _quota_defects(f"ClusterQueue {name}", specs["ClusterQueue"][name], bool(queue.parent))
    if any(limit > queue.nominal[key] for key, limit in queue.lending_limit.items()):
        message = f"Kueue refuses ClusterQueue {name}: it would lend more than its nominalQuota"
        yield Defect(message, "lower the lendingLimit")
    lineage, cohort = [], queue.parent
    while cohort and cohort in specs["Cohort"]:
        if cohort in lineage:
            yield Defect(
                f"Cohort {cohort} is its own ancestor, so its queues admit nothing", "break the cycle"
            )
            break
        lineage.append(cohort)
        spec = specs["Cohort"][cohort]
        parent = QuotaSpec.parse(spec).parent
        yield from _quota_defects(f"Cohort {cohort}", spec, bool(parent))
        cohort = parent
    for flavor in queue.flavors:
        yield from _missing(name, "ResourceFlavor", flavor, specs)
        yield from _flavor_defects(name, flavor, specs)
    yield from _check_defects(name, queue, specs)


def _missing(queue: str, kind: str, name: str, specs: Specs) -> Iterator[Defect]:
    if specs[kind] and name not in specs[kind]:
        yield Defect(
            f"ClusterQueue {queue} is inactive: {kind} {name!r} is missing", suggest(name, specs[kind])
        )


def _quota_defects(title: str, spec: Manifest, has_cohort: bool) -> Iterator[Defect]:
    refused = f"Kueue refuses {title}"
    groups = spec.get("resourceGroups", ())
    covered = Counter(resource for group in groups for resource in group["coveredResources"])
    offered = Counter(flavor["name"] for group in groups for flavor in group["flavors"])
    for repeated in (name for counts in (covered, offered) for name, count in counts.items() if count > 1):
        yield Defect(f"{refused}: it lists {repeated} twice", "keep it in one resource group")
    for group in groups:
        for flavor in group["flavors"]:
            if [each["name"] for each in flavor["resources"]] != group["coveredResources"]:
                message = f"{refused}: the resources of flavor {flavor['name']} are not its coveredResources"
                yield Defect(message, f"list {', '.join(group['coveredResources'])}, in this order")
            for quota in flavor["resources"]:
                amounts = {key: parse(value) for key, value in quota.items() if key != "name"}
                limits = sorted(amounts.keys() - {"nominalQuota"})
                if min(amounts.values()) < 0:
                    yield Defect(f"{refused}: a figure for {quota['name']} is negative", "use zero or more")
                elif limits and not has_cohort:
                    yield Defect(
                        f"{refused}: it has a {limits[0]} and is in no cohort", f"remove the {limits[0]}"
                    )


def _flavor_defects(queue: str, name: str, specs: Specs) -> Iterator[Defect]:
    flavor = specs["ResourceFlavor"].get(name, {})
    if not (topology := flavor.get("topologyName")):
        return
    if not flavor.get("nodeLabels"):
        yield Defect(
            f"Kueue refuses ResourceFlavor {name}: it has a topology and no nodeLabels", "add a label"
        )
    yield from _missing(queue, "Topology", topology, specs)
    levels = [level["nodeLabel"] for level in specs["Topology"].get(topology, {}).get("levels", ())]
    if HOSTNAME in levels[:-1] or len(set(levels)) < len(levels):
        message = f"Kueue refuses Topology {topology}: a level is repeated, or lies below {HOSTNAME}"
        yield Defect(message, "list each level once, from the widest to the narrowest")


def _check_defects(name: str, queue: QuotaSpec, specs: Specs) -> Iterator[Defect]:
    for check in queue.checks:
        yield from _missing(name, "AdmissionCheck", check, specs)
    controllers = {
        check: specs["AdmissionCheck"].get(check, {}).get("controllerName") for check in queue.checks
    }
    dispatching = [check for check, controller in controllers.items() if controller == names.MULTI_KUEUE]
    inactive = f"ClusterQueue {name} is inactive"
    if len(dispatching) > 1:
        yield Defect(f"{inactive}: it has several MultiKueue admission checks", "keep one")
    if dispatching and names.PROVISIONING_CONTROLLER in controllers.values():
        message = f"{inactive}: it has both a MultiKueue and a ProvisioningRequest admission check"
        yield Defect(message, "move the ProvisioningRequest check to the worker clusters")
    if any(queue.checks[check] and set(queue.flavors) - set(queue.checks[check]) for check in dispatching):
        yield Defect(f"{inactive}: its MultiKueue admission check leaves out a flavor", "remove onFlavors")
