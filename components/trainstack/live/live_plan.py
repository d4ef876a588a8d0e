"""A plan against its cluster as it is now, without Pulumi or its state."""

from trainstack.analysis.verdicts import Verdict
from trainstack.findings import Finding, Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.live import exposure, held_jobs
from trainstack.live.api import Api, find_target, sandbox_kubeconfig
from trainstack.live.preflight import NewRun, Outcome, Preflight, Program, set_verdict
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Snapshot, Unreachable
from trainstack.plan import JobPlan, Plan
from trainstack.runs import history, record
from trainstack.runs.comparison import PLATFORM_MISSING
from trainstack.runs.dependents import is_outdated
from trainstack.runs.live_job import LiveJob, with_runtimes
from trainstack.runs.preflight import queues, uncertain
from trainstack.runs.submission import errors_as_warnings
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.source import Source
from trainstack.trainer import model


def revise(plan: Plan, source: Source, api: Api | None = None) -> None:
    """Bring the verdicts and findings of the plan's jobs in line with the cluster."""
    jobs = [job for job in plan.jobs.values() if job.run]
    for job in jobs:
        # Those were the file's. The cluster's take their place.
        job.report.preempts = []
    try:
        api = api or Api(find_target(plan.spec.cluster))
        reader = Reader(api)
        plan.platform_findings += map(source.locate, exposure.refusals(plan, reader))
        outcomes = _ask(plan, jobs, api, reader)
    except Unreachable as error:
        outcomes = {
            job.key: Outcome([uncertain.unreachable(str(error))])
            for job in jobs
            if job.report.verdict != "never"
        }
        for name, outcome in outcomes.items():
            set_verdict(plan, plan.jobs[name], outcome.findings)
    for name, outcome in outcomes.items():
        plan.jobs[name].findings += map(source.locate, outcome.findings)


def _ask(plan: Plan, jobs: list[JobPlan], api: Api, reader: Reader) -> dict[str, Outcome]:
    namespaces = history.namespaces(plan)
    listings = [
        [Query(names.TRAINER_API, kind, each) for each in namespaces]
        for kind in ("TrainJob", "TrainingRuntime")
    ]
    snapshot = reader.snapshot([*listings[0], *listings[1]])
    train_jobs, pinned = (snapshot.list(*each) for each in listings)
    on_cluster = {(job.namespace, job.name): job for job in with_runtimes(train_jobs, pinned)}
    traced = {(each["metadata"]["namespace"], entry) for each in pinned for entry in record.traced_by(each)}

    held = held_jobs.read(plan, on_cluster, reader)

    new_runs = []
    for job in jobs:
        assert job.run
        live = on_cluster.get((job.namespace, job.name))
        if live and live.revision in ("", job.run.revision):
            job.findings = [] if live.finished else errors_as_warnings(job, live.runtime, plan.pools)
            job.report.verdict = "starts" if live.started or live.finished else _while_pending(job)
            _note_pool(plan, job, live)
        # A job that ran and was deleted leaves a trace on its runtime, and is not submitted again.
        elif live or (job.namespace, record.key(job.name, job.run.revision)) not in traced:
            new_runs.append(NewRun(job, live, job.key in held))
    preflight = Preflight(plan, api, reader, namespaces, Program(), provisions=sandbox_kubeconfig() is None)
    outcomes = preflight.judge(new_runs)
    deleted = {
        reference(queue)
        for name, outcome in outcomes.items()
        for queue in _deleted(plan, plan.jobs[name], outcome.absent_queues, reader)
    }
    for name, outcome in outcomes.items():
        job, absent = plan.jobs[name], outcome.absent_queues
        outcome.findings += (queues.deleted(job, each) for each in absent if reference(each) in deleted)
        outcome.findings += [held[name].finding(job)] if name in held else []
        set_verdict(plan, job, outcome.findings)
        if plan.spec.manage == "jobs" and (lacking := _lacking_platform(job, absent, reader)):
            outcome.findings += lacking
            job.report.verdict = "never"
    return outcomes


def _note_pool(plan: Plan, job: JobPlan, live: LiveJob) -> None:
    """Of several pools, take the one that a queue has written into the submitted job."""
    if plan.platform and live.runtime and job.made_for and job.made_for.choices:
        build = model.predict(plan.platform.release, live.runtime, live.manifest)
        job.report.admitted_pods = {pod_set.name: pod_set.pod for pod_set in build.pod_sets}


def _while_pending(job: JobPlan) -> Verdict:
    return "waits" if job.report.verdict == "starts" else job.report.verdict


def _lacking_platform(job: JobPlan, absent: list[Manifest], reader: Reader) -> list[Finding]:
    """Refuse what a team's stack needs of the platform's, and the cluster lacks."""
    namespace = manifest("v1", "Namespace", job.namespace)
    lacking = [*queues.absent([namespace], reader.snapshot([Query.of(namespace)])), *absent]
    return [PLATFORM_MISSING.at(("manage",), f"{reference(each)} does not exist") for each in lacking]


def _deleted(plan: Plan, job: JobPlan, absent: list[Manifest], reader: Reader) -> list[Manifest]:
    """Those of a job's absent queues that an earlier `up` must have made, so that no later one will."""
    assert job.spec
    # The queues of preemptible jobs come with reclaim, which this edit may be turning on.
    if not absent or plan.spec.manage == "jobs" or job.spec.preemptible:
        return []
    namespace, runtime = manifest("v1", "Namespace", job.namespace), plan.runtimes[job.spec.runtime]
    snapshot = reader.snapshot(map(Query.of, [namespace, runtime]))
    # A gang scheduler is named in the runtime. Any other shows by an object of its own.
    is_named = SCHEDULERS[plan.spec.scheduler.kind].gang_policy
    had_scheduler = is_named or len(absent) < len(queues.of_job(plan, job))
    if not (had_scheduler and _was_applied(namespace, runtime, snapshot)):
        return []
    return [each for each in absent if annotation(each, names.FOR_NAMESPACE)]


def _was_applied(namespace: Manifest, runtime: Manifest, snapshot: Snapshot) -> bool:
    """Whether an `up` has made the team, and the runtime with its pool; and so the queue that joins them."""
    if not all(snapshot.may_read(Query.of(each)) for each in (namespace, runtime)):
        return False
    live = snapshot.get(runtime)
    return bool(annotation(snapshot.get(namespace), names.OWNER) and live and not is_outdated(runtime, live))
