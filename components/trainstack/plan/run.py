"""One run of a job: a bare TrainJob, its pinned runtime, and what else it needs."""

from dataclasses import dataclass, replace

from trainstack import limits
from trainstack.clouds import nvlink
from trainstack.findings import Manifest
from trainstack.kube import names, pods
from trainstack.kube.objects import manifest
from trainstack.runtimes import files, options
from trainstack.runtimes.files import Bundle
from trainstack.runtimes.launch import Launch
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec, SourceSpec
from trainstack.trainer import templates


@dataclass(frozen=True, slots=True)
class Run:
    """The objects of one run of a job.

    `runtime` is pinned: a copy that never changes. It and `files` are shared by the jobs of one shape.
    """

    revision: str
    runtime: Manifest
    job: Manifest
    pod_group: Manifest | None
    claims: list[Manifest]
    #: The ConfigMaps of its `files`.
    files: list[Manifest]
    #: What joins its nodes by NVLink.
    compute_domain: Manifest | None = None

    @property
    def manifests(self) -> list[Manifest]:
        """Its objects, in an order that kubectl can apply."""
        return [
            each
            for each in (
                *self.claims,
                *self.files,
                self.compute_domain,
                self.runtime,
                self.job,
                self.pod_group,
            )
            if each
        ]

    def on_runtime(self, name: str) -> "Run":
        """The same run, with its pinned runtime under another name."""
        metadata, spec = self.runtime["metadata"], self.runtime["spec"]
        if name == metadata["name"]:
            return self
        stubs = files_stubs(name, metadata["namespace"], len(self.files))
        pairs = list(zip(self.files, stubs, strict=True))
        if pairs:
            spec = files.remounted(
                spec, {old["metadata"]["name"]: new["metadata"]["name"] for old, new in pairs}
            )
        marks = {**metadata["annotations"], names.FOR_RUNTIME: name}
        runtime = {**self.runtime, "metadata": {**metadata, "name": name, "annotations": marks}, "spec": spec}
        job = {**self.job, "spec": {**self.job["spec"], "runtimeRef": _reference_to(name)}}
        return replace(self, runtime=runtime, job=job, files=[old | new for old, new in pairs])


def files_stubs(runtime: str, namespace: str | None, count: int = limits.CONFIG_MAPS) -> list[Manifest]:
    """The ConfigMaps for a pinned runtime's `files`, without their contents; by default, all that it may have."""
    return [
        manifest("v1", "ConfigMap", name, namespace=namespace, annotations={names.FOR_RUNTIME: runtime})
        for name in revision.files_names(runtime, count)
    ]


def _reference_to(runtime: str) -> Manifest:
    return {"kind": "TrainingRuntime", "name": runtime}


def _with_image(spec: Manifest, image: str | None) -> Manifest:
    """The spec with the job's image, which Trainer would put there anyway, so that no reader is misled."""
    container = templates.trainer(spec)
    if not image or not container or container.get("image") == image:
        return spec

    def edit(job: Manifest) -> Manifest:
        pod = templates.pod(job)
        containers = [{**each, "image": image} if each is container else each for each in pod["containers"]]
        return templates.with_pod(job, {**pod, "containers": containers})

    return templates.each(spec, edit)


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
        annotations={names.FOR_POOL: runtime.pool.all_names},
        spec=spec,
    )


def render_run(
    platform: Platform,
    scheduler: BatchScheduler,
    runtime: Runtime,
    destination: Destination,
    job: JobSpec,
    job_revision: str,
    launch: Launch,
    claims: list[Manifest],
    bundle: Bundle | None,
) -> Run:
    """Make the TrainJob, its pinned runtime, and the PodGroup and ConfigMaps that it needs."""
    name, namespace = str(destination.job), destination.namespace
    prepared = scheduler.prepare_runtime(platform, destination, launch.spec)
    spec, pod_group = _with_image(prepared.spec, job.image), prepared.pod_group
    if pod_group:
        pod_group["metadata"]["annotations"] = {names.FOR_JOB: name, names.REVISION: job_revision}
    if destination.pool.nvlink_level and destination.nodes > 1:
        spec = nvlink.with_channel(spec, destination.pool, revision.domain_name(name, job_revision))
    labels, marks = _framework(runtime, spec), {names.FOR_POOL: destination.pool.all_names}
    runtime_name = revision.runtime_name(runtime.name, [spec, labels, marks, bundle and bundle.identity])
    config_maps = []
    if bundle:
        stubs = files_stubs(runtime_name, namespace, len(bundle.bodies))
        config_maps = [stub | body for stub, body in zip(stubs, bundle.bodies, strict=True)]
        spec = bundle.mounted(spec, [stub["metadata"]["name"] for stub in stubs])
    pinned = manifest(
        names.TRAINER_API,
        "TrainingRuntime",
        runtime_name,
        namespace=namespace,
        labels=labels,
        annotations={**marks, names.FOR_RUNTIME: runtime_name},
        spec=spec,
    )
    for_scheduler = scheduler.job_fields(destination, suspend=job.suspend)
    fields = dict(for_scheduler.spec)
    if job.initializer:
        sources = {"dataset": job.initializer.dataset, "model": job.initializer.model}
        fields["initializer"] = {kind: _source(source) for kind, source in sources.items() if source}
    if job.active_deadline_seconds:
        fields["activeDeadlineSeconds"] = job.active_deadline_seconds
    annotations = {names.REVISION: job_revision}
    if job.run > 1:
        annotations[names.RUN] = str(job.run)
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
            "runtimeRef": _reference_to(runtime_name),
            "trainer": launch.trainer,
            **fields,
        },
    )
    domain = compute_domain(pinned, name, job_revision)
    return Run(job_revision, pinned, train_job, pod_group, claims, config_maps, domain)


def compute_domain(pinned: Manifest, job: str, job_revision: str) -> Manifest | None:
    """Render the run's ComputeDomain, if the pods of its pinned runtime claim a channel of that."""
    name = revision.domain_name(job, job_revision)
    if not nvlink.claims_channel(pinned["spec"], name):
        return None
    marks = {names.FOR_JOB: job, names.REVISION: job_revision}
    return nvlink.compute_domain(name, pinned["metadata"]["namespace"], marks)


def _source(source: SourceSpec) -> Manifest:
    fields = {
        "storageUri": source.storage_uri,
        "env": options.env(source.env, source.secret_env),
        "secretRef": source.secret_ref,
    }
    return {key: value for key, value in fields.items() if value}
