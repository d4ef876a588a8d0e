"""The rules about a job, by subject."""

from trainstack.core.cluster import Cluster
from trainstack.core.findings import Finding
from trainstack.core.rules import gangs, job_set, lifecycle, mpi, pod_specs, resources, wiring
from trainstack.core.rules.check import Check
from trainstack.core.trainer.build import Build

SUBJECTS = (job_set, pod_specs, resources, wiring, mpi, gangs, lifecycle)

CHECKS = [value for module in SUBJECTS for value in vars(module).values() if isinstance(value, Check)]


def apply(build: Build, cluster: Cluster, *, runtime_only: bool = False) -> tuple[list[Finding], bool]:
    """The findings, and whether one of them keeps the job from ever starting."""
    findings, blocked = [], False
    for check in CHECKS:
        if check.of_runtime or not runtime_only:
            for subject, path, message, remedy, severity in check.find(build, cluster):
                findings.append(check.rule.at(path, message, remedy, subject=subject, severity=severity))
                blocked |= check.blocks and findings[-1].severity == "error"
    return findings, blocked
