"""In which order a plan's jobs get their GPUs, and what those of an earlier plan hold already."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from trainstack.plan import changes, pipeline
from trainstack.plan.result import DeclaredJob, JobPlan, Plan, Predecessor
from trainstack.plan.run import Run
from trainstack.spec import revision
from trainstack.trainer import templates

_RUNNING, _QUEUED, _RESTARTED, _NEW = range(4)


def of_jobs(plan: Plan, base: Plan | None = None) -> list[tuple[DeclaredJob, JobPlan | None]]:
    """List the declared jobs by priority, each with the job of `base` that is the same run.

    The jobs of `base` come first, since they are on the cluster: those that started, those that wait, and
    then those that the edit restarts. A job always comes after its predecessors.
    """
    by_priority = sorted(plan.jobs.values(), key=lambda job: -plan.spec.priority_of(job.spec))
    if base is None:
        return [(job, None) for job in _evictable_lent_last(pipeline.in_order(by_priority))]
    counterparts, _ = changes.counterparts(base, plan)
    same_runs = {
        key: earlier
        for key, earlier in counterparts.items()
        if isinstance(earlier, JobPlan) and _is_same_run(earlier, plan.jobs[key], plan)
    }
    # In the order in which they were placed, so that they are placed alike again.
    places = {job.key: place for place, (job, _) in enumerate(of_jobs(base))}
    # Where no room comes free, no job that waited can get ahead of one that runs. Then all arrive just as they
    # did, since a job that was evicted had a say in where the others went.
    on_cluster = ("starts",) if _may_free_room(base, plan, same_runs) else ("starts", "waits", "unknown")

    def rank(job: DeclaredJob) -> tuple[int, int]:
        if earlier := same_runs.get(job.key):
            return _RUNNING if earlier.report.verdict in on_cluster else _QUEUED, places[earlier.key]
        return _RESTARTED if job.key in counterparts else _NEW, 0

    ordered = pipeline.in_order(sorted(by_priority, key=rank), same_runs)
    return [(job, same_runs.get(job.key)) for job in _evictable_lent_last(ordered)]


def _evictable_lent_last(ordered: list[DeclaredJob]) -> list[DeclaredJob]:
    """Move the jobs that have a preemptible job before them, however far back, to the end.

    A job whose GPUs are lent to its successor can no longer be chosen as a victim.
    """
    late: set[str] = set()

    @cache
    def makes_late(predecessor: Predecessor) -> bool:
        return any(job.key in late or (job.spec and job.spec.preemptible) for job in predecessor.jobs)

    for job in ordered:
        if any(map(makes_late, job.after)):
            late.add(job.key)
    return sorted(ordered, key=lambda job: job.key in late)


def _may_free_room(base: Plan, plan: Plan, same_runs: Mapping[str, JobPlan]) -> bool:
    """Whether the edit changes the room that there is, or what the jobs of `base` hold of it."""

    def room(each: Plan) -> object:
        spec = each.spec
        sizes = {
            name: (pool.spec.nodes, pool.allocatable, pool.spec.topology) for name, pool in each.pools.items()
        }
        # By namespace, which a renamed team keeps.
        shares = [(spec.namespace(name), team.quota, team.borrow) for name, team in spec.teams.items()]
        return spec.scheduler, sizes, shares

    def demand(job: DeclaredJob) -> object:
        return job.spec and job.spec.suspend, [(each.jobs[0].namespace, each.name) for each in job.after]

    return (
        len(same_runs) < len(base.jobs)
        or room(base) != room(plan)
        or any(demand(earlier) != demand(plan.jobs[key]) for key, earlier in same_runs.items())
    )


def drop_past_evictions(placed: list[tuple[DeclaredJob, JobPlan | None]]) -> None:
    """Leave in `preempts` only what the edit causes, given the judged jobs as `of_jobs` lists them.

    An eviction that the earlier plan has too is over, and a job that waited there has nothing to lose.
    """
    waited = {
        f"{earlier.namespace}/{earlier.name}"
        for _, earlier in placed
        if earlier and earlier.report.verdict == "waits"
    }
    for job, earlier in placed:
        past = earlier.report.preempts if earlier else ()
        job.report.preempts = [
            each for each in job.report.preempts if each not in waited and each not in past
        ]


def _is_same_run(earlier: JobPlan, job: DeclaredJob, plan: Plan) -> bool:
    was = changes.spec_in(plan, earlier, job)
    if not (was and job.spec) or earlier.namespace != job.namespace:
        return False
    return job.spec == was or revision.revision(job.spec) == revision.revision(was)


def outlasting_run(earlier: JobPlan, job: JobPlan) -> Run | None:
    """Return the run as it is on the cluster, if that holds other GPUs than the one rendered now."""
    # A job that could never start was not submitted.
    if earlier.report.verdict == "never":
        return None
    submitted = _as_submitted(earlier, job)
    if not _keeps_later_pool(earlier, job):
        return submitted
    run, where = submitted or job.run, {"spec": {"nodeSelector": earlier.report.selector}}
    spec = templates.each(run.runtime["spec"], lambda each: templates.patched(each, where))
    return replace(run, runtime={**run.runtime, "spec": spec})


def _keeps_later_pool(earlier: JobPlan, job: JobPlan) -> bool:
    """Whether a job runs on another pool of its list than the first, and nothing can move it from there."""
    is_running = earlier.report.verdict == "starts" and not earlier.after
    may_move = job.spec.preemptible or job.spec.suspend
    return is_running and not may_move and any(each.name == earlier.pool for each in job.made_for.choices[1:])


def _as_submitted(earlier: JobPlan, job: JobPlan) -> Run | None:
    # After a team's rename, the plan has no queue of the name that the earlier run gives.
    if earlier.run.runtime["spec"] == job.run.runtime["spec"] or earlier.team != job.team:
        return None
    if earlier.spec.suspend == job.spec.suspend:
        return earlier.run
    fixed = {key: earlier.run.job["spec"][key] for key in ("runtimeRef", "trainer")}
    return replace(earlier.run, job={**job.run.job, "spec": job.run.job["spec"] | fixed})
