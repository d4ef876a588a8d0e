"""Compare a declared job with the cluster: what to refuse, and what to leave as it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan, Plan
from trainstack.plan.rules import NO_DEFAULT_CLASS
from trainstack.plan.run import Run, compute_domain, files_stub
from trainstack.runs import claims, comparison, earlier_runtime, pinning, record, reruns
from trainstack.runs.dependents import is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, run_number
from trainstack.schedulers import SCHEDULERS
from trainstack.trainer.templates import pod_specs

CLEANED_UP = Rule(
    "job-cleaned-up",
    "note",
    "The job ran and has been deleted from the cluster; it is not submitted again.",
    "remove it, or raise its `run`",
)
SUSPEND_DELETES_PODS = Rule(
    "suspend-deletes-pods",
    "warning",
    "Suspending a job deletes its pods, and what they have not saved to a volume is lost.",
    "suspend it just after a checkpoint",
)


@dataclass(frozen=True)
class Submission:
    """What to register for a declared job, given what the cluster has of it."""

    #: With the claims, files and PodGroup that the run has or will get. None if the job is refused.
    run: Run | None = None
    #: The TrainJob of this very run.
    job: LiveJob | None = None
    #: Its pinned runtime, if that exists. It stays as it is.
    runtime: Manifest | None = None
    #: The run was submitted, and someone has deleted its TrainJob.
    cleaned_up: bool = False
    #: Whether this stack's own record has the run.
    recorded: bool = False
    #: An `up` was killed after it had the scheduler stop the job, and before it updated the TrainJob.
    half_suspended: bool = False
    #: The pinned runtime was edited by hand, and gets the run's spec back.
    restores_runtime: bool = False
    #: The cluster was seen not to have this run.
    is_new: bool = False
    stop_serial: str | None = None
    #: The live objects that must make way for the run's.
    outdated: list[Manifest] = field(default_factory=list)
    #: The claims of the run that it replaces, which cannot be deleted yet.
    lent_claims: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_submitted(self) -> bool:
        """Whether this run is on the cluster, or was and has been deleted."""
        return self.cleaned_up or self.job is not None


def _group_stubs(job: JobPlan, runtime: Manifest | None) -> list[Manifest]:
    """The PodGroups that may be ours to keep for a job on this runtime."""
    schedulers = any(pod.get("schedulerName") for pod in pod_specs(runtime))
    if not runtime or "podGroupPolicy" in runtime["spec"] or not schedulers:
        return []
    apis = (scheduler.pod_group_api for scheduler in SCHEDULERS.values() if scheduler.pod_group_api)
    return [manifest(api, "PodGroup", job.name, namespace=job.namespace) for api in apis]


def queries(
    plan: Plan, job: JobPlan, history: History, secret: Manifest | None, *, is_private: bool = False
) -> list[Query]:
    """The queries whose answers `compare` needs."""
    run = job.run
    if run is None:
        return []
    _, runtime = pinning.of_submitted_run(job, history, is_private=is_private)
    live = history.jobs.get((job.namespace, job.name))
    objects = [run.pod_group, run.compute_domain, secret, *run.claims, *_group_stubs(job, runtime)]
    objects += [pinning.files_of(runtime)] if runtime else []
    for name in pinning.candidates(job, history, is_private=is_private) if run.files else ():
        objects.append(files_stub(name, job.namespace))
    wanted = [Query.of(each) for each in objects if each] + comparison.prerequisites(plan, job.namespace)
    wanted += claims.queries(job.namespace) if run.claims else []
    for scheduler in SCHEDULERS.values():
        wanted += scheduler.observer.half_suspension_queries(live.manifest) if live else []
    return wanted


def compare(
    plan: Plan,
    job: JobPlan,
    history: History,
    stack: comparison.Comparison,
    snapshot: Snapshot,
    secret: Manifest | None,
    *,
    is_private: bool = False,
) -> Submission:
    """Decide what becomes of a declared job.

    `secret` is the Secret for its secret Outputs, if it has any. `is_private` says that its runtime holds one.
    """
    run = job.run
    if run is None or job.spec is None:
        return Submission(findings=job.findings)
    wanted, path, permissions = LiveJob(run.job), job.path, history.permissions
    live = history.jobs.get((job.namespace, job.name))
    if refusal := reruns.refuse_edit(path, wanted, history):
        return Submission(findings=[refusal, *job.findings])

    left = stack.claims.get(job.namespace, {}).get(job.name, [])
    is_this_run = live and (live.revision == wanted.revision or not permissions.made(live.manifest))
    if is_this_run or (not live and wanted.revision in history.runs_of(job.namespace, job.name)):
        run, runtime = pinning.of_submitted_run(job, history, is_private=is_private)
        submitted = _as_submitted(job, run, runtime, history, snapshot, left)
        if live is None:
            note = f"{job.name} was submitted before and has been deleted; it will not run again"
            return replace(
                submitted, cleaned_up=True, findings=[*submitted.findings, CLEANED_UP.at(path, note)]
            )
        return submitted if live.finished else _unfinished(plan, job, submitted, history, stack, snapshot)

    stored = claims.for_new_run(path, run.claims, run.runtime, left, history, snapshot)
    run = replace(run, runtime=stored.runtime, claims=stored.manifests)
    run, runtime = pinning.for_new_run(job, run, history, is_private=is_private)
    # Where the cluster can be seen, the preflight looks for its default class.
    findings = [f for f in job.findings if f.kind is not NO_DEFAULT_CLASS or not snapshot.visible]
    findings += [*stored.findings, *comparison.missing(plan, job.namespace, stack, snapshot)]
    # A job that exists lets the runtime's faults pass as warnings. A new one does not.
    findings += (f for f in plan.runtime_findings.get(job.spec.runtime, ()) if f.severity == "error")
    findings += comparison.not_ours(
        path, filter(None, (run.pod_group, run.files, run.compute_domain, secret)), permissions, snapshot
    )
    if not live and (moved := reruns.refuse_move(path, wanted, history)):
        findings.append(moved)
    return Submission(
        run,
        is_new=snapshot.visible,
        stop_serial=permissions.unused_serial(wanted.token),
        runtime=runtime,
        outdated=[live.manifest] if live else [],
        lent_claims=claims.lent(live, left, run.claims, history) if live else [],
        findings=findings,
    )


def _as_submitted(
    job: JobPlan,
    run: Run,
    runtime: Manifest | None,
    history: History,
    snapshot: Snapshot,
    left: list[Manifest],
) -> Submission:
    """The run with the objects that it has on the cluster, which may be earlier ones than the plan's."""
    live, wanted = history.jobs.get((job.namespace, job.name)), LiveJob(run.job)
    findings = []
    if live and not live.uses(run.runtime):
        # It was adopted. Its pods use nothing of ours, and a PodGroup would hold quota for nothing.
        run = replace(run, pod_group=None, claims=[], compute_domain=None)
    elif runtime:
        stored = claims.for_submitted_run(job.path, run.claims, run.runtime, runtime, left)
        run, findings = replace(run, runtime=stored.runtime, claims=stored.manifests), stored.findings
        run = replace(
            run,
            files=_files(run, runtime, history, snapshot),
            compute_domain=compute_domain(runtime, job.name, run.revision),
            pod_group=_pod_group(job, run, runtime, history, snapshot),
        )
    else:
        run = replace(run, claims=[])
    entry = history.entries[job.namespace].get(record.key(job.name, run.revision))
    recorded = entry is not None and run_number(entry) == wanted.run
    serial = annotation(live.manifest, names.STOP_SERIAL) if live else None
    return Submission(run, live, runtime, recorded=recorded, stop_serial=serial, findings=findings)


def _marked(stub: Manifest, run: Run) -> Manifest:
    marks = {names.FOR_JOB: run.job["metadata"]["name"], names.REVISION: run.revision}
    return {**stub, "metadata": {**stub["metadata"], "annotations": marks}}


def _files(run: Run, runtime: Manifest, history: History, snapshot: Snapshot) -> Manifest | None:
    """The files that the job was submitted with; today's only if those have been deleted."""
    if not (stub := pinning.files_of(runtime)):
        return None
    live = snapshot.get(stub)
    return pinning.files_as_they_are(live, history) if live else run.files


def _pod_group(
    job: JobPlan, run: Run, runtime: Manifest, history: History, snapshot: Snapshot
) -> Manifest | None:
    """The PodGroup that suits the runtime on the cluster."""
    if not is_outdated(run.runtime, runtime):
        return run.pod_group
    stubs = _group_stubs(job, runtime)
    for stub in stubs:
        if (live := snapshot.get(stub)) and history.permissions.made(live):
            return _marked(stub, run) | {"spec": live["spec"]}
    return run.pod_group if stubs else None


def _unfinished(
    plan: Plan,
    job: JobPlan,
    submitted: Submission,
    history: History,
    stack: comparison.Comparison,
    snapshot: Snapshot,
) -> Submission:
    live, runtime, run, spec = submitted.job, submitted.runtime, submitted.run, job.spec
    assert live
    assert run
    assert spec
    findings = [
        *submitted.findings,
        *errors_as_warnings(job, runtime, plan.pools),
        *comparison.refuse_while_declared(stack, live, history),
    ]
    if spec.suspend and live.has_pods and not live.manifest["spec"].get("suspend"):
        message = (
            f"{live.namespace}/{live.name} is running, and suspending it will delete its pods; "
            "it resumes from what it has saved to a volume"
        )
        findings.append(SUSPEND_DELETES_PODS.at((*job.path, "suspend"), message))
    # Its claims exist already.
    findings = [finding for finding in findings if finding.rule != NO_DEFAULT_CLASS.name]
    restores = False
    if runtime and live.uses(runtime):
        findings += earlier_runtime.findings(
            job.path, live, spec, run.runtime, plan.pools, history.permissions
        )
        restores = earlier_runtime.can_be_restored(runtime, run.runtime)
    half_suspended = any(
        each.observer.is_half_suspended(live.manifest, snapshot) for each in SCHEDULERS.values()
    )
    return replace(submitted, findings=findings, half_suspended=half_suspended, restores_runtime=restores)


def errors_as_warnings(job: JobPlan, runtime: Manifest | None, pools: Mapping[str, Pool]) -> list[Finding]:
    """A submitted job's errors as warnings: it cannot be edited, so they would block the stack until it ends."""
    is_misjudged = runtime and earlier_runtime.outgrew_estimate(runtime, pools, job.report.pods or 1)
    return [
        finding
        # Undoing the edit that left no room mends that, so such an error traps no one.
        if finding.severity != "error" or (finding.kind.effect == "no-room" and not is_misjudged)
        else replace(finding, severity="warning")
        for finding in job.findings
    ]
