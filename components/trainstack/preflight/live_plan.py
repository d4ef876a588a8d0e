"""A plan against its cluster as it is now, without Pulumi or its state."""

from contextlib import suppress
from typing import NamedTuple

from trainstack.findings import BadValue, Finding, Invalid, Manifest, has_errors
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


class Revised(NamedTuple):
    """A change of a cluster file, as the cluster sees it."""

    plan: Plan
    #: The plan of the earlier file.
    base: Plan | None
    #: None if the cluster's runs could not be read, and then why.
    history: History | None
    unread_because: str = ""


def revise(file: ClusterFile, api: Api | None = None) -> Plan:
    """Return the file's plan with the verdicts and findings that a preview would give."""
    return revise_change(file, None, api).plan


def revise_change(
    file: ClusterFile, base: ClusterFile | None, api: Api | None = None, *, only_reads: bool = False
) -> Revised:
    """Revise a file's plan and that of its earlier version, so that they differ only by the change.

    With `only_reads`, no dry run is made and no Secret is looked at, and the earlier plan stays as it is
    unless all the runs can be read.
    """
    earlier = base.plan if base else None
    try:
        api = api or Api(find_target(file.plan.spec.cluster))
        reader = Reader(api)
        plan, history = _revised(file, api, reader, only_reads=only_reads)
    except Unreachable as error:
        return Revised(_unchecked(file, uncertain.unreachable(str(error))), earlier, None, str(error))
    if base and not has_errors(base.plan.platform_findings) and not (only_reads and history.unread):
        # What is wrong with the earlier file must not keep a change from mending it.
        with suppress(Unreachable, BadValue, Invalid):
            earlier, _ = _revised(base, api, reader, only_reads=only_reads)
    if history.unread:
        why = f"you may not read the jobs or the record of runs in namespace {min(history.unread)}"
        return Revised(plan, earlier, None, why)
    return Revised(plan, earlier, history)


def _revised(file: ClusterFile, api: Api, reader: Reader, *, only_reads: bool) -> tuple[Plan, History]:
    comparison = stack.compare(file, reader)
    plan, jobs = comparison.plan, list(comparison.jobs.values())
    for each in jobs:
        _follow_state(plan, each, comparison.history)
    provisions = sandbox_kubeconfig() is None
    preflight = Preflight(plan, api, reader, Program(), provisions=provisions, only_reads=only_reads)
    preflight.check(jobs)
    for each in jobs:
        if isinstance(each.state, Held):
            each.job.report.delay()
    _judge_absent_queues(comparison, preflight, reader)
    return plan.with_only(map(file.source.locate, comparison.findings)), comparison.history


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
