"""What the API server would refuse of the objects around the jobs, at the keys that cause it."""

from collections.abc import Iterator

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube.validation import validate
from trainstack.kube.validation.formats import LABEL_KEY
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.protocol import Scheduler
from trainstack.spec.cluster import Spec
from trainstack.trainer.admission import SCHEMA


def of_platform(platform: Platform, scheduler: Scheduler, queues: list[Manifest]) -> list[Finding]:
    """Refuse the pools' keys and the scheduler's objects.

    While one is refused, `up` submits no job.
    """
    findings = [*_pool_keys(platform.spec), *scheduler.refuse_platform(platform, queues)]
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
