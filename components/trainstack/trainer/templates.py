"""Reading and editing a runtime spec. Edits return a new spec that shares the rest with the old."""

from collections.abc import Callable

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge
from trainstack.kube.pods import dig, named
from trainstack.trainer.build import NODE, TRAINER


def jobs(spec: Manifest) -> list[Manifest]:
    """The replicatedJobs of a runtime's spec."""
    return dig(spec, "template", "spec", "replicatedJobs") or []


def step(job: Manifest) -> str | None:
    """A replicatedJob's step, such as trainer, as its label names it."""
    return dig(job, "template", "metadata", "labels", names.ANCESTOR)  # type: ignore[no-any-return]


def pod(job: Manifest) -> Manifest:
    """A replicatedJob's pod spec."""
    return job["template"]["spec"]["template"]["spec"]  # type: ignore[no-any-return]


def trainer(spec: Manifest) -> Manifest | None:
    """The training container: the one that a TrainJob's image, command and args go to."""
    lead = next((job for job in jobs(spec) if step(job) == TRAINER), None)
    return named(pod(lead)["containers"], NODE) if lead else None


def mpi(spec: Manifest) -> Manifest | None:
    """The spec's MPI settings; None under any other policy."""
    return dig(spec, "mlPolicy", "mpi")  # type: ignore[no-any-return]


def runs_code(spec: Manifest, job: Manifest) -> bool:
    """Whether a replicatedJob's pods run the job's image."""
    return step(job) == TRAINER or (mpi(spec) is not None and job["name"] == NODE)


def is_node(spec: Manifest, job: Manifest) -> bool:
    """Whether a replicatedJob's pods count toward numNodes.

    An MPI launcher does only with runLauncherAsNode.
    """
    settings = mpi(spec)
    if settings is None or settings.get("runLauncherAsNode"):
        return runs_code(spec, job)
    return bool(job["name"] == NODE)


def with_jobs(spec: Manifest, replicated: list[Manifest]) -> Manifest:
    """The spec with these replicatedJobs in place of its own."""
    template = spec.get("template", {})
    return {
        **spec,
        "template": {**template, "spec": {**template.get("spec", {}), "replicatedJobs": replicated}},
    }


def with_pod_template(job: Manifest, template: Manifest) -> Manifest:
    """The replicatedJob with another pod template."""
    return {**job, "template": {**job["template"], "spec": {**job["template"]["spec"], "template": template}}}


def patched(job: Manifest, patch: Manifest) -> Manifest:
    """The replicatedJob with a patch merged into its pod template."""
    return with_pod_template(job, merge(job["template"]["spec"]["template"], patch))


def with_pod(job: Manifest, pod_spec: Manifest) -> Manifest:
    """The replicatedJob with another pod spec."""
    return with_pod_template(job, {**job["template"]["spec"]["template"], "spec": pod_spec})


def each(spec: Manifest, edit: Callable[[Manifest], Manifest]) -> Manifest:
    """The spec with `edit` applied to each of its replicatedJobs."""
    return with_jobs(spec, [edit(job) for job in jobs(spec)])


def pod_specs(runtime: Manifest | None) -> list[Manifest]:
    """The pod spec of each of a runtime's replicatedJobs."""
    stages = dig(runtime, "spec", "template", "spec", "replicatedJobs") or ()
    return [pod for stage in stages if (pod := dig(stage, "template", "spec", "template", "spec"))]
