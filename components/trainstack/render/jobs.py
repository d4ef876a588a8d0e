"""One run of a job: a bare TrainJob, the runtime pinned for it, and what else exists for it alone."""

from dataclasses import dataclass

from trainstack.core import names, pods, revision
from trainstack.core.findings import Manifest
from trainstack.core.job_spec import JobSpec, Source, Workspace
from trainstack.render import options, runtimes, templates
from trainstack.render.launch import Launch
from trainstack.render.platform import Platform, Seat, manifest
from trainstack.render.runtimes import Runtime
from trainstack.render.schedulers.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class Run:
    revision: str
    runtime: Manifest
    job: Manifest
    pod_group: Manifest | None
    claim: Manifest | None

    @property
    def manifests(self) -> list[Manifest]:
        return [each for each in (self.claim, self.runtime, self.job, self.pod_group) if each]


def shared_runtime(runtime: Runtime, spec: Manifest) -> Manifest:
    policy = next((name for name in spec["mlPolicy"] if name != "numNodes"), "plain")
    return manifest(
        names.TRAINER_API,
        "ClusterTrainingRuntime",
        runtime.name,
        labels={"trainer.kubeflow.org/framework": runtime.base.recipe or policy},
        annotations={names.FOR_POOL: runtime.pool.name},
        spec=spec,
    )


def claim_name(name: str, job_revision: str) -> str:
    return f"{name}-{job_revision}"


def run(
    platform: Platform,
    scheduler: Scheduler,
    runtime: Runtime,
    seat: Seat,
    job: JobSpec,
    job_revision: str,
    launch: Launch,
) -> Run:
    """The objects of one run of the job."""
    name, namespace = str(seat.job), seat.namespace
    spec, pod_group = scheduler.enlist(platform, seat, launch.spec)
    marks = {names.FOR_JOB: name, names.REVISION: job_revision}
    if pod_group:
        pod_group["metadata"]["annotations"] = marks
    runtime_name = revision.runtime_name(name, job, job_revision)
    pinned = manifest(
        names.TRAINER_API,
        "TrainingRuntime",
        runtime_name,
        namespace=namespace,
        annotations={**marks, names.FOR_POOL: seat.pool.name},
        spec=spec,
    )
    labels, fields = scheduler.submit(seat, job.suspend)
    if job.initializer:
        sources = {"dataset": job.initializer.dataset, "model": job.initializer.model}
        fields["initializer"] = {kind: _source(source) for kind, source in sources.items() if source}
    if job.active_deadline_seconds:
        fields["activeDeadlineSeconds"] = job.active_deadline_seconds
    annotations = {names.REVISION: job_revision, names.RUN: str(job.run)}
    if job.priority:
        annotations[names.PRIORITY] = job.priority
    train_job = manifest(
        names.TRAINER_API,
        "TrainJob",
        name,
        namespace=namespace,
        labels=(job.labels or {}) | labels,
        annotations=annotations,
        spec={
            "runtimeRef": {"kind": "TrainingRuntime", "name": runtime_name},
            "trainer": launch.trainer,
            **fields,
        },
    )
    return Run(job_revision, pinned, train_job, pod_group, _claim(platform, runtime, seat, job, marks, spec))


def _source(source: Source) -> Manifest:
    fields = {
        "storageUri": source.storage_uri,
        "env": options.env(source.env, source.secret_env),
        "secretRef": source.secret_ref,
    }
    return {key: value for key, value in fields.items() if value}


def _claim(
    platform: Platform, runtime: Runtime, seat: Seat, job: JobSpec, marks: dict[str, str], spec: Manifest
) -> Manifest | None:
    """The workspace, for a Trainer whose JobSet cannot make claims."""
    if platform.release.claim_templates or not runtime.base.recipe:
        return None
    name = claim_name(str(seat.job), marks[names.REVISION])
    volume = pods.named(templates.pod(templates.jobs(spec)[0]).get("volumes"), runtimes.WORKSPACE)
    if pods.dig(volume, "persistentVolumeClaim", "claimName") != name:
        return None
    claim = runtimes.claim_spec(
        job.workspace or runtime.declared.workspace or Workspace(), shared=seat.nodes > 1
    )
    return manifest(
        "v1", "PersistentVolumeClaim", name, namespace=seat.namespace, annotations=marks, spec=claim
    )
