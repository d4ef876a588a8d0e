"""How the training container starts: its image, command, arguments and variables."""

from dataclasses import dataclass, field

from trainstack.core import pods, quantity
from trainstack.core.findings import Finding, Manifest
from trainstack.core.job_spec import JobSpec
from trainstack.core.trainer.build import NODE
from trainstack.render import options, templates
from trainstack.render.runtimes import Runtime


@dataclass(frozen=True, slots=True)
class Launch:
    #: The runtime's spec.
    spec: Manifest
    #: The TrainJob's spec.trainer; empty for a shared runtime.
    trainer: Manifest = field(default_factory=dict)
    #: Their paths are the cluster file's.
    findings: list[Finding] = field(default_factory=list)


def of_shared_runtime(runtime: Runtime, spec: Manifest) -> Launch:
    """The launch of jobs that are submitted by hand. `spec` is the runtime, sized."""
    return Launch(spec)


def of_job(runtime: Runtime, name: str, job: JobSpec, spec: Manifest) -> Launch:
    """The launch of a declared job. `spec` is the runtime, sized for it."""
    return Launch(spec, _trainer(runtime, job, spec))


def _trainer(runtime: Runtime, job: JobSpec, spec: Manifest) -> Manifest:
    """Always present and always with numNodes: without them Trainer injects nothing, or panics."""
    processes = job.num_proc_per_node
    if (
        not processes
        and "gpu" not in (runtime.pool.gpu_resource or "gpu")
        and spec["mlPolicy"].keys() & {"torch", "mpi"}
    ):
        # Trainer takes only resources with "gpu" in their name for accelerators.
        node = pods.named(templates.jobs(spec), NODE) or templates.jobs(spec)[-1]
        processes = quantity.gpus(pods.pod_requests(templates.pod(node)))
    fields = {
        "numNodes": job.num_nodes or runtime.num_nodes,
        "numProcPerNode": processes,
        "image": job.image,
        "command": job.command,
        "args": job.args,
        "env": options.env(job.env, job.secret_env),
    }
    return {key: value for key, value in fields.items() if value}
