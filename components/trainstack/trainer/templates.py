"""Reading and editing a runtime spec. Edits return a new spec that shares the rest with the old."""

from collections.abc import Callable

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge
from trainstack.kube.pods import dig, named
from trainstack.trainer.build import NODE, TRAINER


def jobs(spec: Manifest) -> list[Manifest]:
    return dig(spec, "template", "spec", "replicatedJobs") or []


def step(job: Manifest) -> str | None:
    return dig(job, "template", "metadata", "labels", names.ANCESTOR)  # type: ignore[no-any-return]


def pod(job: Manifest) -> Manifest:
    return job["template"]["spec"]["template"]["spec"]  # type: ignore[no-any-return]


def trainer(spec: Manifest) -> Manifest | None:
    """The training container of the trainer step."""
    lead = next((job for job in jobs(spec) if step(job) == TRAINER), None)
    return named(pod(lead)["containers"], NODE) if lead else None


def mpi(spec: Manifest) -> Manifest | None:
    return dig(spec, "mlPolicy", "mpi")  # type: ignore[no-any-return]


def runs_code(spec: Manifest, job: Manifest) -> bool:
    """Whether its pods run the job's image."""
    return step(job) == TRAINER or (mpi(spec) is not None and job["name"] == NODE)


def is_node(spec: Manifest, job: Manifest) -> bool:
    """Whether its pods are among the job's nodes. An MPI launcher is only if it says so."""
    settings = mpi(spec)
    if settings is None or settings.get("runLauncherAsNode"):
        return runs_code(spec, job)
    return bool(job["name"] == NODE)


def with_jobs(spec: Manifest, replicated: list[Manifest]) -> Manifest:
    template = spec.get("template", {})
    return {
        **spec,
        "template": {**template, "spec": {**template.get("spec", {}), "replicatedJobs": replicated}},
    }


def with_pod_template(job: Manifest, template: Manifest) -> Manifest:
    return {**job, "template": {**job["template"], "spec": {**job["template"]["spec"], "template": template}}}


def patched(job: Manifest, patch: Manifest) -> Manifest:
    """The replicatedJob with a patch merged into its pod template."""
    return with_pod_template(job, merge(job["template"]["spec"]["template"], patch))


def with_pod(job: Manifest, pod_spec: Manifest) -> Manifest:
    return with_pod_template(job, {**job["template"]["spec"]["template"], "spec": pod_spec})


def each(spec: Manifest, edit: Callable[[Manifest], Manifest]) -> Manifest:
    return with_jobs(spec, [edit(job) for job in jobs(spec)])


def pod_specs(runtime: Manifest | None) -> list[Manifest]:
    """The pod spec of each of a runtime's replicatedJobs."""
    stages = dig(runtime, "spec", "template", "spec", "replicatedJobs") or ()
    return [pod for stage in stages if (pod := dig(stage, "template", "spec", "template", "spec"))]
