"""The checks of a job that hold under any scheduler, by subject. A scheduler's own lie in its folder."""

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules import (
    commands,
    devices,
    downloads,
    job_set,
    mpi,
    named_objects,
    namespaces,
    resources,
    torchrun,
    understood,
    validity,
    wiring,
)
from trainstack.findings import Finding
from trainstack.schedulers import SCHEDULERS
from trainstack.trainer import checks
from trainstack.trainer.build import Build

CHECKS = checks.checks_in(job_set, validity, named_objects, resources, wiring, mpi, understood)
CHECKS += checks.checks_in(namespaces, devices, commands, torchrun, downloads)


def apply(build: Build, cluster: Cluster, *, runtime_only: bool = False) -> list[Finding]:
    """Run these checks, and each scheduler's."""
    findings = checks.run(CHECKS, build, cluster, runtime_only=runtime_only)
    for kind, queues in cluster.queues.items():
        findings += checks.run(SCHEDULERS[kind].checks, build, queues, runtime_only=runtime_only)
    return findings
