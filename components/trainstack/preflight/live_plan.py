"""A plan against its cluster as it is now, without Pulumi or its state."""

from trainstack.findings import Finding, Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest
from trainstack.live import stack
from trainstack.live.api import Api, find_target, sandbox_kubeconfig
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Snapshot, Unreachable
from trainstack.live.stack import ClusterFile
from trainstack.plan import JobPlan, Plan
from trainstack.preflight import queues, uncertain
from trainstack.preflight.new_jobs import Preflight
from trainstack.runs.comparison import ComparedJob, Comparison
from trainstack.runs.dependents import is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.platform import PLATFORM_MISSING
from trainstack.runs.program import Program
from trainstack.runs.states import Finished, Held, Recorded, Refused, Unfinished
from trainstack.schedulers import SCHEDULERS
from trainstack.trainer import model


def revise(file: ClusterFile, base: Plan | None = None, api: Api | None = None) -> Plan:
    """Return the file's plan with the verdicts and findings that a preview would give.

    In the plan of an earlier file, `base`, the runs that have ended are marked too.
    """
    try:
        api = api or Api(find_target(file.plan.spec.cluster))
        reader = Reader(api)
        comparison = stack.compare(file, reader)
    except Unreachable as error:
        return _unchecked(file, uncertain.unreachable(str(error)))
    plan, jobs = comparison.plan, list(comparison.jobs.values())
    for each in jobs:
        _follow_state(plan, each, comparison.history)
    preflight = Preflight(plan, api, reader, Program(), provisions=sandbox_kubeconfig() is None)
    preflight.check(jobs)
    for each in jobs:
        if isinstance(each.state, Held):
            each.job.report.delay()
    _judge_absent_queues(comparison, preflight, reader)
    for job in base.planned if base else ():
        entry = comparison.history.entry(job.namespace, job.name, job.run.revision)
        if entry and comparison.history.has_ended(entry):
            job.report.seen = "ended"
    return plan.with_only(map(file.source.locate, comparison.findings))


def _unchecked(file: ClusterFile, why: Finding) -> Plan:
    for job in file.plan.jobs.values():
        if job.report.verdict != "never":
            job.findings += file.plan.unsilenced(job, [file.source.locate(why)])
            job.report.is_in_doubt, job.report.preempts = True, []
    return file.plan


def _follow_state(plan: Plan, compared: ComparedJob, history: History) -> None:
    """Put what a job's state implies into its report. The preflight judges the new ones."""
    job, report = compared.job, compared.job.report
    # The file's evictions make way for the cluster's.
    report.preempts = []
    match compared.state:
        case Finished() | Recorded():
            report.seen, report.admitted = "ended", None
        case Unfinished(live):
            report.seen = "started" if live.started else None
            report.delay()
            _note_pool(plan, job, live)
        case Refused():
            report.is_blocked = True
        case _ if job.namespace in history.unread:
            compared.findings.append(
                uncertain.lacks_right("read the jobs or the record of runs", job.namespace)
            )


def _note_pool(plan: Plan, job: JobPlan, live: LiveJob) -> None:
    """Of several pools, take the one that a queue has written into the submitted job."""
    if plan.platform and live.runtime and job.made_for.choices:
        build = model.predict(plan.platform.release, live.runtime, live.manifest)
        job.report.admitted_pods = {pod_set.name: pod_set.pod for pod_set in build.pod_sets}


def _judge_absent_queues(comparison: Comparison, preflight: Preflight, reader: Reader) -> None:
    """Refuse each absent queue that an earlier `up` must have made, so that no later one will."""
    plan, absent = comparison.plan, [queue for _, queue in preflight.absent_queues.values()]
    new = [each for each in comparison.jobs.values() if each.new]
    deleted = set()
    for each in new if absent else ():
        for queue in queues.of_job(plan, each.job):
            if queue in absent and _was_deleted(plan, each.job, queue, absent, reader):
                each.findings.append(queues.deleted(each.job, queue))
                deleted.add(each.job.report.queue)
    for each in new:
        if each.job.report.queue in deleted or any(found.kind is PLATFORM_MISSING for found in each.findings):
            each.job.report.is_blocked = True
        each.job.report.is_in_doubt |= each.job.namespace in comparison.history.unread


def _was_deleted(plan: Plan, job: JobPlan, queue: Manifest, absent: list[Manifest], reader: Reader) -> bool:
    # The queues of preemptible jobs come with reclaim, which this edit may be turning on.
    if plan.spec.manage == "jobs" or job.spec.preemptible or not annotation(queue, names.FOR_NAMESPACE):
        return False
    namespace, runtime = manifest("v1", "Namespace", job.namespace), plan.runtimes[job.spec.runtime]
    snapshot = reader.snapshot(map(Query.of, [namespace, runtime]))
    # A gang scheduler is named in the runtime. Any other shows by an object of its own.
    is_named = SCHEDULERS[plan.spec.scheduler.kind].gang_policy
    had_scheduler = is_named or any(each not in absent for each in queues.of_job(plan, job))
    return bool(had_scheduler) and _was_applied(namespace, runtime, snapshot)


def _was_applied(namespace: Manifest, runtime: Manifest, snapshot: Snapshot) -> bool:
    """Whether an `up` has made the team, and the runtime with its pool; and so the queue that joins them."""
    if not all(snapshot.may_read(Query.of(each)) for each in (namespace, runtime)):
        return False
    live = snapshot.get(runtime)
    return bool(annotation(snapshot.get(namespace), names.OWNER) and live and not is_outdated(runtime, live))
