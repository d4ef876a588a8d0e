"""How much of each pool and each quota a plan's jobs use."""

from collections import Counter
from typing import NamedTuple

from trainstack.plan import Plan
from trainstack.schedulers.platform import gpu_limits


class Use(NamedTuple):
    """The GPUs of the jobs that start and of those that wait, and the GPUs that there are."""

    starting: int
    waiting: int
    #: The pool's size; for a team its quota, None without one.
    size: int | None
    borrow: int = 0


def _tally(plan: Plan) -> Counter[tuple[str | None, str | None, str]]:
    tally: Counter[tuple[str | None, str | None, str]] = Counter()
    for job in plan.jobs.values():
        if job.spec:
            # Under None for the whole pool, and again for the team.
            for team, reused in ((None, job.reused_gpus), (job.spec.team, job.reused_quota)):
                tally[team, job.pool, job.report.verdict] += job.report.gpus - (
                    reused if job.report.admitted else 0
                )
    return tally


def pools(plan: Plan) -> dict[str, Use]:
    """The use of each pool, by name."""
    tally = _tally(plan)
    return {
        name: Use(tally[None, name, "starts"], tally[None, name, "waits"], pool.gpus)
        for name, pool in plan.pools.items()
    }


def teams(plan: Plan) -> dict[tuple[str, str], Use]:
    """The use of each team's quota, by team and GPU pool that the team may use."""
    tally, uses = _tally(plan), {}
    for name, team in plan.spec.teams.items():
        for pool in plan.pools.values():
            own, borrow = gpu_limits(team, pool.name)
            if pool.gpu_resource and (own or borrow != 0):
                starting, waiting = tally[name, pool.name, "starts"], tally[name, pool.name, "waits"]
                uses[name, pool.name] = Use(starting, waiting, None if borrow is None else own, borrow or 0)
    return uses
