"""How much longer a change makes other teams' jobs wait: the simulation's clock, run on both files."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import astuple, dataclass
from functools import partial
from math import inf

from trainstack.analysis import clock
from trainstack.analysis.clock import TimedJob
from trainstack.analysis.simulation import Simulation
from trainstack.analysis.verdicts import Analysis
from trainstack.plan import DeclaredJob, JobPlan, Plan, order
from trainstack.plan.changes import Change
from trainstack.plan.result import with_runs
from trainstack.spec import fields

#: A namespace and a name, which are the same for one job in both files.
_Key = tuple[str, str]
#: A delay of less than this is no more than the time that jobs take to hand over.
_LEAST_SECONDS = 30


@dataclass(frozen=True)
class Delay:
    """What a change means for the jobs of one team that it leaves as they are."""

    team: str
    #: Each job that waits longer, with the seconds, the longest first.
    jobs: list[tuple[JobPlan, int]]
    #: The jobs that wait, and for which that cannot be told.
    unknown: list[JobPlan]


@dataclass(frozen=True)
class Delays:
    """The teams that a change delays, or may."""

    teams: list[Delay]
    #: The jobs of the pools concerned that have neither an `expectedDuration` nor a deadline.
    undated: list[JobPlan]


def of_change(base: Plan, plan: Plan, changes: Collection[Change]) -> Delays:
    """Compare how long each job waits, if the jobs of either file were all submitted now."""
    edited = with_runs(each.after for each in changes if each.after and each.kind != "same")
    is_room_edited = _room(base) != _room(plan)
    pools = set(plan.pools) if is_room_edited else {pool for job in edited for pool in _pools(job)}
    authors = {job.team for job in edited}
    own_team = authors if len(authors) == 1 and not is_room_edited else set()
    staying = with_runs(each.after for each in changes if each.after and each.kind in ("same", "update"))
    others = [job for job in staying if job.team not in own_team and _is_due(job) and pools & _pools(job)]
    rivals = [job for job in plan.planned if _is_due(job) and pools & _pools(job)]
    if not others or not any(job.report.verdict == "waits" for job in rivals):
        return Delays([], [])

    undated = [job for job in rivals if _times(plan, job) == (None, None)]
    before: Mapping[Hashable, clock.Start] = {}
    after: Mapping[Hashable, clock.Start] = {}
    if len(undated) < len(rivals) and max(len(base.jobs), len(plan.jobs)) <= clock.MOST_JOBS:
        # A corrected estimate delays nobody, so a run that stays has today's in both.
        today = {_key(job): _times(plan, job) for job in staying}
        ended = {_key(job) for job in staying if job.report.verdict == "finished"}
        earlier = [job for job, _ in order.of_jobs(base) if _key(job) not in ended]
        before = clock.starts(partial(_scene, base, earlier, today))
        after = clock.starts(partial(_scene, plan, [job for job, _ in order.of_jobs(plan, base)], today))
    by_team: dict[str, Delay] = {}
    for job in others:
        old, new = (each[_key(job)].waited if _key(job) in each else inf for each in (before, after))
        delay = by_team.setdefault(job.team, Delay(job.team, [], []))
        if inf not in (old, new):
            delay.jobs.extend([(job, round(new - old))] if new - old >= _LEAST_SECONDS else [])
        elif job.report.verdict == "waits":
            delay.unknown.append(job)
    for delay in by_team.values():
        delay.jobs.sort(key=lambda each: -each[1])
    return Delays([each for each in by_team.values() if each.jobs or each.unknown], undated)


def _key(job: DeclaredJob) -> _Key:
    return job.namespace, job.name


def _pools(job: JobPlan) -> set[str]:
    return {pool.name for pool in job.runtime.pools}


def _is_due(job: JobPlan) -> bool:
    return job.report.verdict in ("starts", "waits") and not job.spec.suspend


def _room(plan: Plan) -> object:
    return [astuple(pool.node_group) for pool in plan.pools.values()], plan.queues


def _times(plan: Plan, job: JobPlan) -> tuple[int | None, int | None]:
    """The job's expected seconds, and its deadline."""
    expected = plan.spec.expected_duration_of(job.spec)
    return fields.seconds(expected) if expected else None, job.spec.active_deadline_seconds


def _scene(
    plan: Plan, in_order: Iterable[DeclaredJob], times: Mapping[_Key, tuple[int | None, int | None]]
) -> tuple[Simulation, list[TimedJob]]:
    analysis = Analysis(plan.cluster_with([], [pool.node_group for pool in plan.pools.values()]))
    timed = []
    for job in filter(_is_due, with_runs(in_order)):
        if job.run.pod_group:
            analysis.cluster.add(job.run.pod_group)
        if job.run.compute_domain:
            analysis.cluster.devices.expect_channel(job.run.compute_domain)
        if build := job.report.checked and job.report.checked.build:
            left, limit = times.get(_key(job)) or _times(plan, job)
            predecessors = (each for named in job.after for each in named.jobs)
            after = [_key(each) for each in predecessors if each.report.verdict != "finished"]
            timed.append(TimedJob(_key(job), analysis.gang(build), left, limit, after=after))
    return analysis.simulation, timed
