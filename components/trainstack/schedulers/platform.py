"""What every part of rendering starts from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trainstack.kube.admission_policy import MUTATES_FROM
from trainstack.trainer.releases import Release, numbers

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool
    from trainstack.spec.cluster import Spec, TeamSpec
    from trainstack.spec.jobs import Topology


@dataclass(frozen=True)
class Platform:
    """A cluster file with its Trainer release, pools and scheduler version resolved."""

    spec: Spec
    release: Release
    pools: dict[str, Pool]
    #: None if there is no scheduler, or its version is not made of numbers.
    scheduler_version: tuple[int, ...] | None = None

    @property
    def mutates(self) -> bool:
        """Whether the cluster is known to serve MutatingAdmissionPolicy."""
        version = self.spec.cluster.kubernetes_version
        return version is not None and numbers(version) >= MUTATES_FROM


@dataclass(frozen=True, slots=True)
class Destination:
    """Where a runtime's pods queue and run.

    A shared runtime has no job, team or namespace.
    """

    pool: Pool
    nodes: int
    topology: Topology | None = None
    job: str | None = None
    team: str | None = None
    namespace: str | None = None
    priority: str | None = None
    #: It may borrow, and be evicted. Only under `scheduler.reclaim`.
    preemptible: bool = False
    #: How long its pods stay on a node that has stopped answering; None for ever.
    lost_node_seconds: int | None = None


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why a scheduler cannot do what a key asks, and the fix."""

    message: str
    remedy: str


def gpu_limits(team: TeamSpec, pool: str) -> tuple[int, int | None]:
    """The team's own GPUs of the pool, and how many more it may borrow; None for any number."""
    if team.quota is None and not team.borrow:
        return 0, None
    return (team.quota or {}).get(pool, 0), team.borrow.get(pool, 0)


def is_rationed(platform: Platform, team: str, pool: Pool) -> bool:
    """Whether a job of the team would take GPUs of the pool that are not its due, were it outside its queue."""
    has_limit = gpu_limits(platform.spec.teams[team], pool.name)[1] is not None
    return bool(pool.gpu_resource) and (has_limit or platform.spec.scheduler.reclaim)
