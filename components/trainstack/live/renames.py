"""Plan a cluster file as `pulumi up` would, where the cluster shows that a team was renamed."""

from contextlib import suppress

from trainstack.kube import names
from trainstack.live.api import Api, find_target
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Unreachable
from trainstack.plan import Plan, plan_source
from trainstack.runs import history, record, renamed_teams
from trainstack.runs.live_job import with_runtimes
from trainstack.spec.source import Source


def replanned(plan: Plan, source: Source, api: Api | None = None) -> Plan:
    """Return the plan, made again if a team had another name. What cannot be read counts as no rename."""
    with suppress(Unreachable):
        reader = Reader(api or Api(find_target(plan.spec.cluster)))
        of_jobs, of_runtimes = (
            [Query(names.TRAINER_API, kind, namespace) for namespace in history.namespaces(plan)]
            for kind in ("TrainJob", "TrainingRuntime")
        )
        snapshot = reader.snapshot([*of_jobs, *of_runtimes, *renamed_teams.queries(plan)])
        jobs = with_runtimes(*(snapshot.list(*snapshot.allowed(each)) for each in (of_jobs, of_runtimes)))
        owners = {(job.owner, job.namespace) for job in jobs if job.owner}
        records = reader.snapshot(Query.of(record.config_map(*each)) for each in owners)
        renames = renamed_teams.find(plan, jobs, records.list(*records.allowed(records.answers)), snapshot)
        if plan.jobs and renamed_teams.changes(renames, plan):
            return plan_source(source, renames=renames)
    return plan
