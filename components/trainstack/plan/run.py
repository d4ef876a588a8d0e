"""One run of a job: a bare TrainJob, the runtime pinned for it, and what else exists for it alone."""

from dataclasses import dataclass

from trainstack.clouds import nvlink
from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.objects import annotation, manifest
from trainstack.runtimes import channels, options
from trainstack.runtimes.files import Bundle
from trainstack.runtimes.launch import Launch
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import Scheduler
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec, Source
from trainstack.trainer import templates


@dataclass(frozen=True, slots=True)
class Run:
    """The objects of one run of a job.

    `runtime` is pinned: a copy that only this run uses.
    """

    revision: str
    runtime: Manifest
    job: Manifest
    pod_group: Manifest | None
    claims: list[Manifest]
    #: The ConfigMap of its `files`.
    files: Manifest | None
    #: What joins its nodes by NVLink.
    compute_domain: Manifest | None = None

    @property
    def manifests(self) -> list[Manifest]:
        """Its objects, in an order that kubectl can apply."""
        return [
            each
            for each in (
                *self.claims,
                self.files,
                self.compute_domain,
                self.runtime,
                self.job,
                self.pod_group,
            )
            if each
        ]


def _framework(runtime: Runtime, spec: Manifest) -> dict[str, str]:
    """The label without which the Kubeflow SDK can list no job of the runtime's namespace."""
    policy = next((name for name in spec["mlPolicy"] if name != "numNodes"), "plain")
    return {names.FRAMEWORK: runtime.declared.framework or runtime.base.recipe or policy}


def shared_runtime(runtime: Runtime, spec: Manifest) -> Manifest:
    """Make the ClusterTrainingRuntime that is published for kubectl and the Kubeflow SDK."""
    # The SDK passes over a runtime without the label, and fails on a labelled one without an image.
    has_image = pods.dig(templates.trainer(spec), "image")
    return manifest(
        names.TRAINER_API,
        "ClusterTrainingRuntime",
        runtime.name,
        labels=_framework(runtime, spec) if has_image else None,
        annotations={names.FOR_POOL: runtime.pool.name},
        spec=spec,
    )


def render_run(
    platform: Platform,
    scheduler: Scheduler,
    runtime: Runtime,
    destination: Destination,
    job: JobSpec,
    job_revision: str,
    launch: Launch,
    claims: list[Manifest],
    bundle: Bundle | None,
) -> Run:
    """Make the TrainJob, its pinned runtime, and the PodGroup and ConfigMap that it needs."""
    name, namespace = str(destination.job), destination.namespace
    prepared = scheduler.prepare_runtime(platform, destination, launch.spec)
    spec, pod_group = prepared.spec, prepared.pod_group
    marks = {names.FOR_JOB: name, names.REVISION: job_revision}
    if pod_group:
        pod_group["metadata"]["annotations"] = marks
    runtime_name, files = revision.runtime_name(name, job, job_revision), None
    if bundle:
        config_map = revision.files_name(runtime_name)
        spec = bundle.mounted(spec, config_map)
        files = manifest("v1", "ConfigMap", config_map, namespace=namespace, annotations=marks, **bundle.body)
    if destination.pool.nvlink_level and destination.nodes > 1:
        spec = channels.with_channel(spec, destination.pool, revision.domain_name(name, job_revision))
    pinned = manifest(
        names.TRAINER_API,
        "TrainingRuntime",
        runtime_name,
        namespace=namespace,
        labels=_framework(runtime, spec),
        annotations={**marks, names.FOR_POOL: destination.pool.name},
        spec=spec,
    )
    for_scheduler = scheduler.job_fields(destination, suspend=job.suspend)
    fields = dict(for_scheduler.spec)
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
        labels={**(job.labels or {}), **for_scheduler.labels},
        annotations=annotations,
        spec={
            "runtimeRef": {"kind": "TrainingRuntime", "name": runtime_name},
            "trainer": launch.trainer,
            **fields,
        },
    )
    return Run(job_revision, pinned, train_job, pod_group, claims, files, compute_domain(pinned))


def compute_domain(pinned: Manifest) -> Manifest | None:
    """Render the ComputeDomain whose channel the pods of a pinned runtime claim, if they do."""
    marks = {key: annotation(pinned, key) or "" for key in (names.FOR_JOB, names.REVISION)}
    name = revision.domain_name(marks[names.FOR_JOB], marks[names.REVISION])
    if not channels.claims_channel(pinned["spec"], name):
        return None
    return nvlink.compute_domain(name, pinned["metadata"]["namespace"], marks)


def _source(source: Source) -> Manifest:
    fields = {
        "storageUri": source.storage_uri,
        "env": options.env(source.env, source.secret_env),
        "secretRef": source.secret_ref,
    }
    return {key: value for key, value in fields.items() if value}
