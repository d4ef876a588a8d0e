"""What every part of rendering starts from."""

from dataclasses import dataclass
from typing import Any

from trainstack.core.findings import Manifest
from trainstack.core.job_spec import Topology
from trainstack.core.pools import Pool
from trainstack.core.spec import Spec, TeamSpec
from trainstack.core.trainer.releases import Release


@dataclass(frozen=True)
class Platform:
    spec: Spec
    release: Release
    pools: dict[str, Pool]


@dataclass(frozen=True, slots=True)
class Seat:
    """Where a runtime's pods queue and run. A shared runtime has no job, team or namespace."""

    pool: Pool
    nodes: int
    topology: Topology | None = None
    job: str | None = None
    team: str | None = None
    namespace: str | None = None
    priority: str | None = None


def gpu_limits(team: TeamSpec, pool: str) -> tuple[int, int | None]:
    """The team's own GPUs of the pool, and how many more it may borrow; None for any number."""
    if team.quota is None and not team.borrow:
        return 0, None
    return (team.quota or {}).get(pool, 0), team.borrow.get(pool, 0)


def manifest(
    api_version: str,
    kind: str,
    name: str,
    *,
    namespace: str | None = None,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
    **body: Any,
) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {k: v for k, v in metadata.items() if v},
        **body,
    }
