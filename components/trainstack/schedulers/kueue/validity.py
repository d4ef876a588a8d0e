"""Kueue's objects that its webhooks refuse, or that leave a ClusterQueue inactive."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trainstack.findings import Manifest, suggest
from trainstack.kube.names import HOSTNAME
from trainstack.kube.quantity import parse
from trainstack.schedulers.kueue import names
from trainstack.schedulers.kueue.model import QuotaSpec

#: By kind and name, the specs of Kueue's objects.
Specs = Mapping[str, Mapping[str, Manifest]]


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
