"""Every difference between Kueue's releases that we know."""

from collections.abc import Iterator

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.trainer.releases import Release

VERSION_MISMATCH = Rule(
    "kueue-version-mismatch",
    "error",
    "Kueue 0.15 and 0.16 work only with Trainer 2.1, and later ones only with 2.2 and later.",
    "use a Kueue release that suits this Trainer",
    effect="never-starts",
    without_runtime="holds",
)

Version = tuple[int, ...]

#: The last release that drops zero values from a TrainJob, and lets a flavor's tolerations replace the pod's.
LAST_LOSSY: Version = (0, 19, 2)
#: From this release waitForPodsReady is on unless it is turned off.
FIRST_WAITING_BY_DEFAULT: Version = (0, 19)
#: From this release a job that has lost its room to another tries only the later flavors in the next cycle.
FIRST_RESUMING_SCAN: Version = (0, 19, 1)
#: The release that counts one training pod, whatever numNodes says.
COUNTS_ONE_POD: Version = (0, 15, 0)
#: From each of these releases, the most pod sets in a Workload.
_MOST_POD_SETS: dict[Version, int] = {(0,): 8, (0, 18): 10, (0, 19): 18}
#: By the field in which a TrainJob takes patches, the first release that writes it and the first that does not.
_WRITES: dict[str, tuple[Version, Version | None]] = {
    "podTemplateOverrides": ((0, 15), (0, 17)),
    "runtimePatches": ((0, 17), None),
}


def assumed(trainer: Release) -> Version:
    """The newest known release that works with this Trainer."""
    return (0, 16) if _WRITES[trainer.patch_field][1] else LAST_LOSSY


def shares_fairly(trainer: Release) -> bool:
    """Whether the Kueue that suits this Trainer can share fairly and still guarantee quotas.

    Before 0.17, fair sharing kept a team that borrows on one pool from taking back its quota on another.
    """
    return assumed(trainer) >= (0, 17)


def most_pod_sets(kueue: Version) -> int:
    """How many replicatedJobs a job may have under this release."""
    return max(most for first, most in _MOST_POD_SETS.items() if kueue >= first)


def mismatch(trainer: Release, kueue: Version, subject: Manifest | None, path: KeyPath) -> Iterator[Finding]:
    """Refuse a Kueue that cannot start this Trainer's jobs."""
    first, end = _WRITES[trainer.patch_field]
    if kueue < first or (end and kueue >= end):
        message = (
            f"Kueue {spell(kueue)} does not write Trainer {trainer.minor}'s {trainer.patch_field}, "
            "so an admitted job stays suspended"
        )
        remedy = f"use Kueue {spell(first)} or newer" + (f", but older than {spell(end)}" if end else "")
        yield VERSION_MISMATCH.on(subject, path, message, remedy)


def spell(version: Version) -> str:
    """A version as people write it."""
    return ".".join(map(str, version))
