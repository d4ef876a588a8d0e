"""Derive a runtime spec: the declared runtime with its pool's placement, then one job's own needs."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

from trainstack.core import pods, quantity
from trainstack.core.findings import Manifest
from trainstack.core.job_spec import JobSpec, PodOptions, RuntimeSpec, Workspace
from trainstack.core.merge import merge, nest
from trainstack.core.pools import Pool
from trainstack.core.quantity import UNIT
from trainstack.core.revision import IN_PLACE
from trainstack.core.trainer.build import NODE, TRAINER
from trainstack.render import options, recipes, templates
from trainstack.render.platform import Platform
from trainstack.render.recipes import Base

WORKSPACE = "initializer"
#: The fields of a job that `sizing_key` covers, or that `size` never reads.
_COMMON_FIELDS = {
    *("runtime", "num_nodes", "image", "resources_per_node"),
    *("team", "command", "args", "env", "secret_env", "num_proc_per_node", "priority", "topology"),
    *("active_deadline_seconds", "run", *IN_PLACE),
}


@dataclass(frozen=True)
class Runtime:
    """A declared runtime, placed on its pool and not yet sized."""

    name: str
    declared: RuntimeSpec
    base: Base
    pool: Pool
    spec: Manifest

    @property
    def num_nodes(self) -> int:
        return self.declared.num_nodes or self.base.num_nodes


@dataclass(frozen=True)
class Sized:
    spec: Manifest
    #: Why the pods go without the pool's fast network, as a remedy.
    slow_network: str | None


def declare(name: str, declared: RuntimeSpec, base: Base, pool: Pool) -> Runtime:
    def apply(job: Manifest) -> Manifest:
        if not templates.runs_code(base.spec, job):
            return job
        own: Manifest = {"env": options.env(declared.env, declared.secret_env)}
        if templates.step(job) == TRAINER:
            own |= {"command": declared.command, "args": declared.args}
        container = {key: value for key, value in own.items() if value}
        return _patch_node(job, container) if container else job

    spec = _with_options(templates.each(base.spec, apply), declared, declared.image)
    return Runtime(name, declared, base, pool, spec)


def _patch_node(job: Manifest, container: Manifest) -> Manifest:
    if not pods.named(templates.pod(job)["containers"], NODE):
        return job
    return templates.patched(job, {"spec": {"containers": [{"name": NODE, **container}]}})


def _with_options(spec: Manifest, given: PodOptions, image: str | None) -> Manifest:
    def apply(job: Manifest) -> Manifest:
        if not templates.runs_code(spec, job):
            return job
        if image:
            # An init container on the trainer's own image follows it.
            pod = templates.pod(job)
            old = pods.dig(pods.named(pod["containers"], NODE), "image")
            helpers = [
                {"name": c["name"], "image": image}
                for c in pod.get("initContainers", ())
                if c.get("image") == old
            ]
            job = _patch_node(job, {"image": image})
            job = templates.patched(job, {"spec": {"initContainers": helpers}}) if helpers else job
        return templates.patched(job, {"spec": options.mounts(given)}) if given.volumes else job

    result = templates.each(spec, apply)
    if given.max_restarts is not None:
        result = merge(result, nest(given.max_restarts, "template", "spec", "failurePolicy", "maxRestarts"))
    return result


def sizing_key(runtime: Runtime, job: JobSpec) -> Hashable | None:
    """Equal for jobs that `size` gives the same spec, as it does most; None if the job needs its own."""
    if not job.model_fields_set <= _COMMON_FIELDS or runtime.base.always or runtime.declared.workspace:
        return None
    image = job.image if templates.mpi(runtime.spec) is not None else None
    return (runtime.name, job.num_nodes, image, *(job.resources_per_node or {}).items())


def size(
    platform: Platform, runtime: Runtime, job: JobSpec | None, patches: list[Manifest], claim: str
) -> Sized:
    """The final spec but for the scheduler's part; without a job, the shared runtime's.

    `patches` are the conformed podSpecs of the runtime and the job. `claim` names the workspace on Trainer 2.1.
    """
    spec, pool, declared = runtime.spec, runtime.pool, runtime.declared
    nodes = (job and job.num_nodes) or runtime.num_nodes
    mpi = templates.mpi(spec)
    if job:
        # The TrainJob carries the image, but Trainer gives it to no MPI worker.
        spec = _with_options(spec, job, job.image if mpi is not None else None)
        if nodes == 1 and mpi and mpi.get("runLauncherAsNode"):
            spec = recipes.without_workers(spec)
    sources = {
        *runtime.base.always,
        *(job.initializer.model_dump(exclude_none=True) if job and job.initializer else ()),
    }
    workspace = (job and job.workspace) or declared.workspace
    if runtime.base.recipe and (sources or workspace):
        spec = _with_initializers(spec, runtime.base, sources)
        spec = _with_workspace(platform, spec, workspace or Workspace(), claim, shared=nodes > 1)
    asked = (declared.resources_per_node or {}) | ((job and job.resources_per_node) or {})
    identity = options.identity(declared) | (options.identity(job) if job else {})
    slow_network = None

    def finish(replicated: Manifest) -> Manifest:
        nonlocal slow_network
        trains = templates.runs_code(spec, replicated)
        replicated = _placed(replicated, pool, identity, trains)
        for patch in patches if trains else ():
            replicated = templates.with_pod(
                replicated, recipes.with_complete_resources(merge(templates.pod(replicated), patch))
            )
        if templates.is_node(spec, replicated) and pods.named(templates.pod(replicated)["containers"], NODE):
            replicated = _with_resources(replicated, pool, asked, fill=bool(runtime.base.recipe))
            if nodes > 1 or not job:
                replicated, slow_network = _with_network(replicated, pool)
        if mpi is not None and not job and replicated["name"] == NODE:
            workers = max(1, nodes - bool(mpi.get("runLauncherAsNode")))
            replicated = merge(replicated, nest(workers, "template", "spec", "parallelism"))
        return replicated

    spec = templates.each(spec, finish)
    # Under MPI, mlPolicy.numNodes counts launchers.
    policy = {**spec.get("mlPolicy", {}), "numNodes": nodes if mpi is None else 1}
    return Sized({**spec, "mlPolicy": policy}, slow_network)


def _placed(job: Manifest, pool: Pool, identity: Manifest, trains: bool) -> Manifest:
    pod = {**templates.pod(job), **identity}
    # A helper that selects its own nodes keeps them.
    if trains or not pod.get("nodeSelector"):
        own = [toleration for toleration in pod.get("tolerations", ()) if toleration not in pool.tolerations]
        placement = {
            "nodeSelector": pool.selector | pod.get("nodeSelector", {}),
            "tolerations": pool.tolerations + own,
        }
        pod |= {key: value for key, value in placement.items() if value}
    return templates.with_pod(job, pod)


def _with_resources(job: Manifest, pool: Pool, asked: dict[str, str], *, fill: bool) -> Manifest:
    """What was asked, over the template's. For a recipe, the rest is the GPUs' share of a node."""
    if fill:
        pod = templates.pod(job)
        written = pods.real_requests(pods.named(pod["containers"], NODE) or {})
        wanted = written | quantity.parse_all(asked)
        if not wanted and pool.gpu_resource:
            wanted[pool.gpu_resource] = pool.gpus_per_node * UNIT
        if quantity.gpus(wanted) or not wanted:
            others = pods.pod_requests(
                {**pod, "containers": [c for c in pod["containers"] if c["name"] != NODE]}
            )
            wanted = pool.share(quantity.gpus(wanted), others) | wanted
        asked = quantity.spell_all({name: n for name, n in wanted.items() if name not in written}) | asked
    return _patch_node(job, {"resources": {"requests": asked, "limits": asked}}) if asked else job


def _with_network(job: Manifest, pool: Pool) -> tuple[Manifest, str | None]:
    template = job["template"]["spec"]["template"]
    gpus = quantity.gpus(pods.pod_requests(template["spec"]))
    if not pool.network or not 0 < gpus <= pool.gpus_per_node:
        return job, None
    attachment = pool.network.attach(pool, gpus)
    if isinstance(attachment, str):
        return job, attachment
    # Merged twice: what the user wrote wins, and keeps its place in each list.
    job = templates.with_pod_template(job, merge(merge(template, attachment), template))
    requests = pods.real_requests(pods.named(templates.pod(job)["containers"], NODE) or {})
    if any(name.startswith("hugepages-") for name in requests) and requests.keys().isdisjoint(
        {"cpu", "memory"}
    ):
        # Kubernetes takes hugepages only beside one of them.
        job = _patch_node(job, {"resources": {"requests": {"cpu": "100m"}}})
    return job, None


def _with_initializers(spec: Manifest, base: Base, sources: Collection[str]) -> Manifest:
    added = [job for kind, job in base.initializers.items() if kind in sources]
    waits = {"dependsOn": [{"name": job["name"], "status": "Complete"} for job in added]} if added else {}
    return templates.with_jobs(spec, [*added, *({**job, **waits} for job in templates.jobs(spec))])


def claim_spec(workspace: Workspace, *, shared: bool) -> Manifest:
    return {
        "accessModes": ["ReadWriteMany" if shared else "ReadWriteOnce"],
        "resources": {"requests": {"storage": workspace.size}},
        **({"storageClassName": workspace.storage_class} if workspace.storage_class else {}),
    }


def _with_workspace(
    platform: Platform, spec: Manifest, workspace: Workspace, claim: str, *, shared: bool
) -> Manifest:
    volumes = {}
    if workspace.claim_name or not platform.release.claim_templates:
        volumes = {
            "volumes": [
                {"name": WORKSPACE, "persistentVolumeClaim": {"claimName": workspace.claim_name or claim}}
            ]
        }
    else:
        template = {"metadata": {"name": WORKSPACE}, "spec": claim_spec(workspace, shared=shared)}
        spec = recipes.with_claim_policies(spec, [{"templates": [template]}])

    def mount(job: Manifest) -> Manifest:
        name = templates.pod(job)["containers"][0]["name"]
        container = {"name": name, "volumeMounts": [{"name": WORKSPACE, "mountPath": "/workspace"}]}
        return templates.patched(job, {"spec": {"containers": [container], **volumes}})

    return templates.each(spec, mount)
