"""In which order a plan's jobs get their GPUs, and what those of an earlier plan hold already."""

from dataclasses import replace

from trainstack.plan import changes, pipeline
from trainstack.plan.result import JobPlan, Plan
from trainstack.plan.run import Run
from trainstack.spec import revision

_RUNNING, _QUEUED, _RESTARTED, _NEW = range(4)


def of_jobs(plan: Plan, base: Plan | None = None) -> list[tuple[JobPlan, JobPlan | None]]:
    """List the declared jobs by priority, each with the job of `base` that is the same run.

    The jobs of `base` come first, since they are on the cluster: those that started, those that wait, and
    then those that the edit restarts. A job always comes after its predecessors.
    """
    by_priority = sorted(plan.jobs.values(), key=lambda job: -plan.spec.priority_of(job.spec))
    if base is None:
        return [(job, None) for job in pipeline.in_order(by_priority)]
    counterparts, _ = changes.counterparts(base, plan)
    same_runs = {
        key: earlier for key, earlier in counterparts.items() if _is_same_run(earlier, plan.jobs[key], plan)
    }
    # In the order in which they were placed, so that they are placed alike again.
    places = {job.key: place for place, (job, _) in enumerate(of_jobs(base))}

    def rank(job: JobPlan) -> tuple[int, int]:
        if earlier := same_runs.get(job.key):
            return _RUNNING if earlier.report.verdict == "starts" else _QUEUED, places[earlier.key]
        return _RESTARTED if job.key in counterparts else _NEW, 0

    return [
        (job, same_runs.get(job.key)) for job in pipeline.in_order(sorted(by_priority, key=rank), same_runs)
    ]


def _is_same_run(earlier: JobPlan, job: JobPlan, plan: Plan) -> bool:
    was = changes.spec_in(plan, earlier, job)
    if not (earlier.run and was and job.spec) or earlier.namespace != job.namespace:
        return False
    return job.spec == was or revision.revision(job.spec) == revision.revision(was)


def outlasting_run(earlier: JobPlan | None, job: JobPlan, rendered: Run) -> Run | None:
    """Return the run that a job was submitted as, if that holds the GPUs and not the one rendered now."""
    # A job that could never start was not submitted.
    if not (earlier and earlier.run and earlier.spec and job.spec) or earlier.report.verdict == "never":
        return None
    # After a team's rename, the plan has no queue of the name that the earlier run gives.
    if earlier.run.runtime["spec"] == rendered.runtime["spec"] or earlier.team != job.team:
        return None
    if earlier.spec.suspend == job.spec.suspend:
        return earlier.run
    fixed = {key: earlier.run.job["spec"][key] for key in ("runtimeRef", "trainer")}
    return replace(earlier.run, job={**rendered.job, "spec": rendered.job["spec"] | fixed})
