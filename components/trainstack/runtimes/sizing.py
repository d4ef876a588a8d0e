"""Derive a runtime spec: the declared runtime with its pool's placement, then one job's own needs."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from functools import cached_property

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.kubectl_patch import apply as apply_patch
from trainstack.kube.merge import merge, nest
from trainstack.kube.quantity import UNIT
from trainstack.runtimes import options, recipes
from trainstack.runtimes.recipes import Base
from trainstack.spec.jobs import JobSpec, PodOptions, RuntimeSpec, Volume
from trainstack.spec.revision import IN_PLACE
from trainstack.trainer import templates
from trainstack.trainer.build import NODE, TRAINER

#: The fields of a job that `Sizer` tells jobs apart by, or that `size` never reads.
_COMMON_FIELDS = {
    *("runtime", "num_nodes", "image", "resources_per_node"),
    *("team", "command", "args", "env", "secret_env", "num_proc_per_node", "priority", "topology"),
    *("active_deadline_seconds", "run", "workspace", "files", "interruptions", "sweep", *IN_PLACE),
    *("progress", "lost_node_seconds", "setup", "files_image"),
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
        """The nodes of a job that gives no numNodes."""
        return self.declared.num_nodes or self.base.num_nodes

    @property
    def pools(self) -> tuple[Pool, ...]:
        """The pools that its jobs may run on, in order of preference."""
        return self.pool.choices or (self.pool,)

    @cached_property
    def grace_seconds(self) -> int | None:
        """The most time to stop that any of its pools gives a pod; None if no cloud sets that."""
        notices = [pool.spot_notice for pool in self.pools]
        if not any(notices):
            return None
        return max(notice.seconds if notice else pods.DEFAULT_GRACE_SECONDS for notice in notices)

    @cached_property
    def needs_the_jobs_image(self) -> bool:
        """Whether a pinned copy must name the image that the TrainJob carries too.

        Trainer gives that to no MPI worker, and the Kubeflow SDK cannot read a runtime without an image.
        """
        return templates.mpi(self.spec) is not None or not pods.dig(templates.trainer(self.spec), "image")


@dataclass(frozen=True)
class Sized:
    """A runtime's spec with its pods' final placement and resources."""

    spec: Manifest
    #: Why the pods go without the pool's fast network, as a remedy.
    slow_network: str | None


def declare(name: str, declared: RuntimeSpec, base: Base, pool: Pool) -> Runtime:
    """Apply a runtime's own image, command, variables and options to its base."""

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
    env_from = options.env_from(given)

    def apply(job: Manifest) -> Manifest:
        if not templates.runs_code(spec, job):
            return job
        if env_from:
            # A merge would replace the list.
            earlier = pods.dig(pods.named(templates.pod(job)["containers"], NODE), "envFrom") or ()
            job = _patch_node(job, {"envFrom": [*earlier, *env_from]})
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
        return _patch_node(job, {"workingDir": given.working_dir}) if given.working_dir else job

    result = templates.each(spec, apply)
    if given.max_restarts is not None:
        result = merge(result, nest(given.max_restarts, "template", "spec", "failurePolicy", "maxRestarts"))
    return result


class Sizer:
    """Sizes runtimes for jobs, and does it once for those that are alike."""

    def __init__(self) -> None:
        self._sized: dict[Hashable, Sized] = {}

    def size(self, runtime: Runtime, job: JobSpec, patches: list[Manifest]) -> Sized:
        """Return what the function `size` does."""
        if not job.model_fields_set <= _COMMON_FIELDS:
            return size(runtime, job, patches)
        nodes = job.num_nodes or runtime.num_nodes
        image = job.image if runtime.needs_the_jobs_image else None
        # A pod is the same whether it has one peer or many.
        key = (runtime.name, nodes > 1, image, *(job.resources_per_node or {}).items())
        if key not in self._sized:
            self._sized[key] = size(runtime, job, patches)
        alike = self._sized[key]
        return Sized(_with_num_nodes(alike.spec, nodes), alike.slow_network)


def _sources(runtime: Runtime, job: JobSpec | None) -> set[str]:
    """The initializers that a recipe gets. A user's own spec has its own."""
    asked = job.initializer.model_dump(exclude_none=True) if job and job.initializer else ()
    return {*runtime.base.always, *asked} if runtime.base.recipe else set()


def downloads(runtime: Runtime, job: JobSpec | None) -> bool:
    """Whether a recipe's initializers fill the workspace before training."""
    return bool(_sources(runtime, job))


def _volumes(declared: RuntimeSpec, job: JobSpec | None) -> dict[str, Volume]:
    """The job's volumes, and those of the runtime whose names and mount paths the job leaves free."""
    own = (job and job.volumes) or {}
    taken = {volume.mount_path for volume in own.values()}
    inherited = {name: v for name, v in (declared.volumes or {}).items() if v.mount_path not in taken}
    return inherited | own


def size(runtime: Runtime, job: JobSpec | None, patches: list[Manifest]) -> Sized:
    """Give the runtime's pods their placement and resources, for a job or else for the shared runtime.

    `patches` are the conformed podSpecs of the runtime and the job.
    """
    spec, pool, declared = runtime.spec, runtime.pool, runtime.declared
    nodes = (job and job.num_nodes) or runtime.num_nodes
    mpi = templates.mpi(spec)
    if job:
        spec = _with_options(spec, job, job.image if runtime.needs_the_jobs_image else None)
        if nodes == 1 and mpi and mpi.get("runLauncherAsNode"):
            spec = recipes.without_workers(spec)
    sources = _sources(runtime, job)
    if sources:
        spec = _with_initializers(spec, runtime.base, sources)
    volumes = _volumes(declared, job)
    asked = (declared.resources_per_node or {}) | ((job and job.resources_per_node) or {})
    identity = options.identity(declared) | (options.identity(job) if job else {})
    if job and job.image_pull_secrets == []:
        identity.pop("imagePullSecrets", None)
    metadata = merge(options.pod_metadata(declared), options.pod_metadata(job) if job else {})
    slow_network = None

    def finish(replicated: Manifest) -> Manifest:
        nonlocal slow_network
        trains = templates.runs_code(spec, replicated)
        if metadata:
            replicated = templates.patched(replicated, {"metadata": metadata})
        if trains and volumes:
            mounts = options.mounts(declared.model_copy(update={"volumes": volumes}))
            replicated = templates.patched(replicated, {"spec": mounts})
        pod = {**templates.pod(replicated), **identity}
        if trains:
            if runtime.grace_seconds:
                pod.setdefault("terminationGracePeriodSeconds", runtime.grace_seconds)
            for patch in patches:
                pod = recipes.with_complete_resources(apply_patch(pod, patch))
            if pod.get("hostNetwork"):
                # Kubernetes' default would ask the node's resolver, which does not know the pod's peers.
                pod = {"dnsPolicy": "ClusterFirstWithHostNet", **pod}
        replicated = templates.with_pod(replicated, _placed(pod, pool, trains))
        if trains and runtime.grace_seconds and "torch" in spec.get("mlPolicy", ()):
            replicated = _with_time_to_save(replicated)
        if templates.is_node(spec, replicated) and pods.named(templates.pod(replicated)["containers"], NODE):
            replicated = _with_resources(replicated, pool, asked, fill=bool(runtime.base.recipe))
            if nodes > 1 or not job:
                replicated, slow_network = _with_network(replicated, pool)
        if mpi is not None and runtime.base.recipe and replicated["name"] == NODE:
            replicated = _with_sshd_capability(replicated)
        if mpi is not None and not job and replicated["name"] == NODE:
            workers = max(1, nodes - bool(mpi.get("runLauncherAsNode")))
            replicated = merge(replicated, nest(workers, "template", "spec", "parallelism"))
        return replicated

    spec = templates.each(spec, finish)
    return Sized(_with_num_nodes(spec, nodes), slow_network)


def _with_num_nodes(spec: Manifest, nodes: int) -> Manifest:
    # Under MPI, mlPolicy.numNodes counts launchers.
    count = nodes if templates.mpi(spec) is None else 1
    return {**spec, "mlPolicy": {**spec.get("mlPolicy", {}), "numNodes": count}}


def _with_time_to_save(job: Manifest) -> Manifest:
    """Let torchrun's workers use a long grace period. Unless told, it kills them 30 s after SIGTERM."""
    pod, variable = templates.pod(job), "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
    seconds = pods.grace_seconds(pod)
    if seconds <= 30 or pods.named(pods.dig(pods.named(pod["containers"], NODE), "env"), variable):
        return job
    return _patch_node(job, {"env": [{"name": variable, "value": str(seconds)}]})


def _with_sshd_capability(workers: Manifest) -> Manifest:
    """Keep NET_BIND_SERVICE for MPI's workers if they drop all capabilities, as the restricted level allows.

    The stock image's sshd has it as a file capability, and Linux refuses to start it without.
    """
    container = pods.named(templates.pod(workers)["containers"], NODE)
    capabilities = pods.dig(container, "securityContext", "capabilities") or {}
    # containerd reads the word in any case.
    if "ALL" not in map(str.upper, capabilities.get("drop", ())):
        return workers
    added = list(dict.fromkeys([*capabilities.get("add", ()), "NET_BIND_SERVICE"]))
    return _patch_node(workers, nest(added, "securityContext", "capabilities", "add"))


def _placed(pod: Manifest, pool: Pool, trains: bool) -> Manifest:
    """The pod spec with the pool's selector and tolerations. They come after patches, which cannot lose them."""
    # A helper that selects its own nodes keeps them.
    if trains or not pod.get("nodeSelector"):
        own = [toleration for toleration in pod.get("tolerations", ()) if toleration not in pool.tolerations]
        placement = {
            "nodeSelector": pool.selector | pod.get("nodeSelector", {}),
            "tolerations": pool.tolerations + own,
        }
        return pod | {key: value for key, value in placement.items() if value}
    return pod


def _with_resources(job: Manifest, pool: Pool, asked: dict[str, str], *, fill: bool) -> Manifest:
    """Set the resources that were asked for. With `fill`, the rest is the GPUs' share of a node."""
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
    has_hugepages = any(name.startswith("hugepages-") for name in requests)
    if has_hugepages and "cpu" not in requests and "memory" not in requests:
        # Kubernetes takes hugepages only beside one of them.
        job = _patch_node(job, {"resources": {"requests": {"cpu": "100m"}}})
    return job, None


def _with_initializers(spec: Manifest, base: Base, sources: Collection[str]) -> Manifest:
    added = [job for kind, job in base.initializers.items() if kind in sources]
    waits = {"dependsOn": [{"name": job["name"], "status": "Complete"} for job in added]} if added else {}
    return templates.with_jobs(spec, [*added, *({**job, **waits} for job in templates.jobs(spec))])
