"""What the API server would refuse of the objects around the jobs, at the keys that cause it."""

from collections.abc import Iterator

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import names, pods
from trainstack.kube.validation import validate
from trainstack.kube.validation.formats import LABEL_KEY
from trainstack.spec.cluster import Spec
from trainstack.trainer.admission import SCHEMA

#: The limits of Kueue's CRDs.
_MOST_IN_RESOURCE_GROUP = 64
_MOST_LEVELS = 16


def of_platform(spec: Spec, queues: list[Manifest]) -> list[Finding]:
    """`queues` are the scheduler's objects. While one of them is refused, `up` submits no job."""
    findings = list(_pool_keys(spec))
    for manifest in queues:
        if judge := _JUDGES.get(manifest["kind"]):
            findings += judge(manifest)
    return list(dict.fromkeys(findings))


def any_claim(claims: list[Manifest]) -> bool:
    """Whether one of a job's claims would be refused."""
    return any(validate(claim["spec"], "PersistentVolumeClaimSpec") for claim in claims)


def _pool_keys(spec: Spec) -> Iterator[Finding]:
    for name, pool in spec.pools.items():
        keys: list[tuple[KeyPath, str]] = [(("taints", i), taint.key) for i, taint in enumerate(pool.taints)]
        for section in ("labels", "topology", "allocatable"):
            keys += [((section, key), key) for key in getattr(pool, section)]
        for path, key in keys:
            for fault in LABEL_KEY.faults(key, "pools", name, *path):
                yield SCHEMA.at(fault.path, fault.message, fault.remedy)


def _priority_class(manifest: Manifest) -> Iterator[Finding]:
    name = manifest["metadata"]["name"]
    if name.startswith("system-"):
        message = "Kubernetes keeps the PriorityClass names that start with system- for itself"
        yield SCHEMA.at(("scheduler", "priorities", name), message, "rename it")


def _topology(manifest: Manifest) -> Iterator[Finding]:
    path = ("pools", manifest["metadata"]["annotations"][names.FOR_POOL], "topology")
    levels = [level["nodeLabel"] for level in manifest["spec"]["levels"]]
    if names.HOSTNAME in levels[:-1]:
        message = f"Kueue takes {names.HOSTNAME} only as the narrowest level"
        yield SCHEMA.at((*path, names.HOSTNAME), message, "list it last, or remove it")
    if len(levels) > _MOST_LEVELS:
        message = f"there are {len(levels)} levels with the host's own; Kueue takes {_MOST_LEVELS}"
        yield SCHEMA.at(path, message, "remove some")


def _quotas(manifest: Manifest) -> Iterator[Finding]:
    for group in pods.dig(manifest, "spec", "resourceGroups") or ():
        for key, noun in (("flavors", "pools"), ("coveredResources", "kinds of resource in the pools")):
            if len(group[key]) > _MOST_IN_RESOURCE_GROUP:
                message = f"there are {len(group[key])} {noun}; a Kueue queue takes {_MOST_IN_RESOURCE_GROUP}"
                yield SCHEMA.at(("pools",), message, "join or remove some pools")


_JUDGES = {
    "PriorityClass": _priority_class,
    "Topology": _topology,
    "ClusterQueue": _quotas,
    "Cohort": _quotas,
}
