"""The objects to register for a run: those that a new one will get, or those that a submitted one has."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, pods
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import manifest
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan, Plan
from trainstack.plan.rules import NO_DEFAULT_CLASS
from trainstack.plan.run import Run, compute_domain, files_stubs
from trainstack.runs import claims, earlier_releases, pinning, platform, reruns
from trainstack.runs.dependents import is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, files_hash
from trainstack.runs.program import Program
from trainstack.runs.record import Entry
from trainstack.runtimes.file_containers import UNPACK
from trainstack.schedulers import SCHEDULERS
from trainstack.spec import revision
from trainstack.trainer.templates import pod_specs

SUSPEND_DELETES_PODS = Rule(
    "suspend-deletes-pods",
    "warning",
    "Suspending a job deletes its pods, and what they have not saved to a volume is lost.",
    "suspend it just after a checkpoint",
)


@dataclass(frozen=True)
class NewRun:
    """A run that is yet to be submitted."""

    #: With the claims and the runtime that it will get.
    run: Run
    #: The run's pinned runtime, if the cluster has it. It stays as it is.
    runtime: Manifest | None
    #: What the record gets once it is submitted.
    entry: Entry
    #: The TrainJob of the job's earlier run, and those of its claims that cannot be deleted yet.
    replaces: LiveJob | None = None
    lent_claims: list[Manifest] = field(default_factory=list)
    #: An earlier run has had its name, and may have left pods.
    has_namesake: bool = False
    stop_serial: str | None = None
    expected_duration: str | None = None
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class KeptRun:
    """A run whose TrainJob stays on the cluster."""

    #: With the claims, files and PodGroup that it has, which may be earlier ones than the plan's.
    run: Run
    #: Its pinned runtime, if that exists. It stays as it is.
    runtime: Manifest | None
    job: LiveJob
    #: What the record gets once Pulumi has the job; None if the record's entry is complete.
    entry: Entry | None = None
    #: An `up` was killed after it had the scheduler stop the job, and before it updated the TrainJob.
    half_suspended: bool = False
    #: The pinned runtime was edited by hand, and gets the run's spec back.
    restores_runtime: bool = False
    findings: list[Finding] = field(default_factory=list)


def _group_stubs(job: JobPlan, runtime: Manifest | None) -> list[Manifest]:
    """The PodGroups that may be ours to keep for a job on this runtime."""
    schedulers = any(pod.get("schedulerName") for pod in pod_specs(runtime))
    if not runtime or "podGroupPolicy" in runtime["spec"] or not schedulers:
        return []
    apis = (scheduler.pod_group_api for scheduler in SCHEDULERS.values() if scheduler.pod_group_api)
    return [manifest(api, "PodGroup", job.name, namespace=job.namespace) for api in apis]


def _secret(job: JobPlan, program: Program) -> Manifest | None:
    """The Secret for the job's secret Outputs, without its data."""
    name = revision.secret_name(job.path)
    return manifest("v1", "Secret", name, namespace=job.namespace) if program.has_secret(job.path) else None


def queries(plan: Plan, job: JobPlan, history: History, program: Program) -> list[Query]:
    """The queries whose answers `new` and `kept` need for the job."""
    run, live = job.run, history.jobs.get((job.namespace, job.name))
    wanted: list[Query] = []
    objects: list[Manifest | None] = []
    if live and live.runtime:
        objects += [*_group_stubs(job, live.runtime), *pinning.files_of(live.runtime)]
    if live and not live.finished:
        wanted += (
            query
            for each in SCHEDULERS.values()
            for query in each.observer.half_suspension_queries(live.manifest)
        )
    if not (live and live.runtime and live.revision == run.revision):
        objects += [run.pod_group, run.compute_domain, _secret(job, program)]
        runtimes = pinning.candidates(job, history, is_private=program.shows_secrets(run.runtime))
        for name in runtimes if run.files else ():
            objects += files_stubs(name, job.namespace, len(run.files))
        wanted += platform.prerequisites(plan, job.namespace)
        wanted += claims.queries(job.namespace) if run.claims else []
    return [*wanted, *map(Query.of, filter(None, objects))]


def new(plan: Plan, job: JobPlan, history: History, snapshot: Snapshot, program: Program) -> NewRun:
    """Work out the objects of a run that is yet to be submitted, and what forbids them."""
    key, permissions = (job.namespace, job.name), history.permissions
    live, stored = history.jobs.get(key), claims.for_new_run(job, history, snapshot)
    run = replace(job.run, runtime=stored.runtime, claims=stored.manifests)
    run, runtime = pinning.for_new_run(job, run, history, is_private=program.shows_secrets(run.runtime))
    # Where the cluster can be seen, the preflight looks for its default class.
    findings = [each for each in job.findings if each.kind is not NO_DEFAULT_CLASS or not snapshot.visible]
    findings += stored.findings
    # A job that exists lets the runtime's faults pass as warnings. A new one does not.
    findings += (each for each in plan.runtime_findings.get(job.spec.runtime, ()) if each.severity == "error")
    parts = (run.pod_group, *run.files, run.compute_domain, _secret(job, program))
    findings += platform.not_ours(job.path, filter(None, parts), permissions, snapshot)
    claim_names = tuple(each["metadata"]["name"] for each in run.claims)
    return NewRun(
        run,
        runtime,
        replace(reruns.describe(plan, job), files=files_hash(run.runtime), claims=claim_names),
        replaces=live,
        lent_claims=claims.lent(live, run.claims, history) if live else [],
        has_namesake=bool(live or history.runs_of(key)),
        stop_serial=permissions.unused_serial(revision.token(*key, run.revision)),
        expected_duration=plan.spec.expected_duration_of(job.spec),
        findings=findings,
    )


def kept(
    plan: Plan, job: JobPlan, live: LiveJob, history: History, snapshot: Snapshot, program: Program
) -> KeptRun:
    """Work out the objects that a job's TrainJob has. It may be of another run than the plan's."""
    entry, declared = history.entry(*live.key, live.revision), job.run.revision
    if live.revision not in ("", declared):
        job, unrecorded = _as_other_run(job, live, history), entry if entry and entry.stray else None
    elif entry and entry.work and not entry.stray:
        unrecorded = None
    else:
        shown = entry or Entry(
            *live.key, declared, outcome=live.outcome, submitted=live.created, ended=live.ended
        )
        unrecorded = shown.filled_from(reruns.describe(plan, job))
    run, runtime = pinning.of_submitted_run(
        job, live, history, is_private=program.shows_secrets(job.run.runtime)
    )
    findings = []
    if not live.uses(run.runtime):
        # It was adopted. Its pods use nothing of ours, and a PodGroup would hold quota for nothing.
        run = replace(run, pod_group=None, claims=[], compute_domain=None)
    else:
        on_cluster = earlier_releases.mounted_claims(runtime, history.claims.get(live.key, []))
        stored = claims.for_submitted_run(
            job, run.runtime, on_cluster or (entry.claims if entry else ()), history
        )
        run, findings = replace(run, runtime=stored.runtime, claims=stored.manifests), stored.findings
    if runtime and live.uses(runtime):
        run = replace(
            run,
            files=_files(run, runtime, history, snapshot),
            compute_domain=compute_domain(runtime, job.name, run.revision),
            pod_group=_pod_group(job, run, runtime, history, snapshot),
        )
    found = KeptRun(run, runtime, live, unrecorded and replace(unrecorded, stray=False), findings=findings)
    return found if live.finished else _unfinished(plan, job, found, history, snapshot)


def _as_other_run(job: JobPlan, live: LiveJob, history: History) -> JobPlan:
    """Describe the job as the run that its TrainJob is of."""
    metadata = {**job.run.job["metadata"], "annotations": pinning.marks_of(live.manifest, history)}
    # A scheduler would treat the run differently if these labels changed.
    fixed = {key for each in SCHEDULERS.values() for key in each.job_labels if key != each.queue_label}
    labels = {key: value for key, value in metadata.get("labels", {}).items() if key not in fixed}
    labels |= {
        key: value for key, value in live.manifest["metadata"].get("labels", {}).items() if key in fixed
    }
    metadata = {key: value for key, value in {**metadata, "labels": labels}.items() if value}
    marks = nest(live.revision, "metadata", "annotations", names.REVISION)
    run = replace(
        job.run,
        revision=live.revision,
        job={**job.run.job, "metadata": metadata},
        pod_group=job.run.pod_group and merge(job.run.pod_group, marks),
        claims=[],
        compute_domain=None,
    )
    return replace(job, run=run, spec=job.spec.model_copy(update={"run": live.run}), findings=[])


def _files(run: Run, runtime: Manifest, history: History, snapshot: Snapshot) -> list[Manifest]:
    """The files that the job was submitted with; today's only in place of deleted ones of the same form."""
    stubs = pinning.files_of(runtime)
    found = [pinning.files_as_they_are(live, history) for live in map(snapshot.get, stubs) if live]
    travel_alike = len(run.files) == len(stubs) and _is_unpacked(run.runtime) == _is_unpacked(runtime)
    return run.files if len(found) < len(stubs) and travel_alike else found


def _is_unpacked(runtime: Manifest) -> bool:
    return any(pods.named(pod.get("initContainers"), UNPACK) for pod in pod_specs(runtime))


def _pod_group(
    job: JobPlan, run: Run, runtime: Manifest, history: History, snapshot: Snapshot
) -> Manifest | None:
    """The PodGroup that suits the runtime on the cluster."""
    if not is_outdated(run.runtime, runtime):
        return run.pod_group
    stubs = _group_stubs(job, runtime)
    for stub in stubs:
        if (live := snapshot.get(stub)) and history.permissions.made(live):
            marks = {names.FOR_JOB: job.name, names.REVISION: run.revision}
            return {**stub, "metadata": {**stub["metadata"], "annotations": marks}, "spec": live["spec"]}
    return run.pod_group if stubs else None


def _unfinished(plan: Plan, job: JobPlan, found: KeptRun, history: History, snapshot: Snapshot) -> KeptRun:
    """Add what only matters while the job may still need pods."""
    live, runtime, wanted = found.job, found.runtime, found.run.runtime
    findings = [*found.findings, *_errors_as_warnings(job, runtime, plan.pools)]
    if job.spec.suspend and live.has_pods and not live.manifest["spec"].get("suspend"):
        message = (
            f"{live.namespace}/{live.name} is running, and suspending it will delete its pods; "
            "it resumes from what it has saved to a volume"
        )
        findings.append(SUSPEND_DELETES_PODS.at((*job.path, "suspend"), message))
    restores = False
    if runtime and live.uses(runtime):
        findings += pinning.runtime_findings(
            job.path, live, job.spec, wanted, plan.pools, history.permissions
        )
        restores = pinning.can_be_restored(runtime, wanted)
    half_suspended = any(
        each.observer.is_half_suspended(live.manifest, snapshot) for each in SCHEDULERS.values()
    )
    return replace(found, findings=findings, half_suspended=half_suspended, restores_runtime=restores)


def _errors_as_warnings(
    job: JobPlan, runtime: Manifest | None, pools: Mapping[str, Pool]
) -> Iterator[Finding]:
    """A submitted job's errors as warnings: it cannot be edited, so they would block the stack until it ends."""
    is_misjudged = runtime and pinning.outgrew_estimate(runtime, pools, job.report.pods or 1)
    # Its claims exist already.
    for finding in (each for each in job.findings if each.kind is not NO_DEFAULT_CLASS):
        # A lack of room stays an error: undoing the edit mends it, so it traps no one.
        stays = finding.severity != "error" or (finding.kind.effect == "no-room" and not is_misjudged)
        yield finding if stays else replace(finding, severity="warning")
