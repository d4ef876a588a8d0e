"""Tell which of a plan's jobs are held, without Pulumi or its state."""

from collections.abc import Mapping

from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query
from trainstack.plan import Plan
from trainstack.runs import holds, record
from trainstack.runs.holds import Hold
from trainstack.runs.live_job import LiveJob


def read(plan: Plan, jobs: Mapping[tuple[str, str], LiveJob], reader: Reader) -> dict[str, Hold]:
    """Return, by key, why each held job is held. `jobs` are the live TrainJobs, by namespace and name.

    For a user who may not read the record of runs, a job that was deleted looks as if it were yet to run.
    """
    successors = [job for job in plan.jobs.values() if job.after]
    named = {each for job in successors for each in job.after}
    involved = [*successors, *(job for each in named for job in each.jobs)]
    absent_from = {job.namespace for job in involved if (job.namespace, job.name) not in jobs}
    queries = [Query("v1", "ConfigMap", namespace) for namespace in sorted(absent_from)]
    snapshot = reader.snapshot(queries)
    return holds.of_plan(plan, jobs, record.entries_of(snapshot.list(*snapshot.allowed(queries))))
