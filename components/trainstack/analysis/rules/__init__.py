"""The rules about a job, by subject."""

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules import gangs, job_set, lifecycle, mpi, pod_specs, resources, validity, wiring
from trainstack.analysis.rules.check import Check
from trainstack.findings import Finding
from trainstack.trainer.build import Build

SUBJECTS = (job_set, validity, pod_specs, resources, wiring, mpi, gangs, lifecycle)

CHECKS = [value for module in SUBJECTS for value in vars(module).values() if isinstance(value, Check)]
_OF_RUNTIME = [check for check in CHECKS if check.of_runtime]


def apply(build: Build, cluster: Cluster, *, runtime_only: bool = False) -> tuple[list[Finding], bool]:
    """The findings, and whether one of them keeps the job from ever starting."""
    findings, blocked = [], False
    for check in _OF_RUNTIME if runtime_only else CHECKS:
        for problem in check.find(build, cluster):
            if runtime_only and problem.job_may_supply:
                continue
            finding = check.rule.at(
                problem.path,
                problem.message,
                problem.remedy,
                subject=problem.subject,
                severity=problem.severity,
            )
            findings.append(finding)
            blocked |= check.blocks and finding.severity == "error"
    return findings, blocked
