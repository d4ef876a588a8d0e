"""How the training container starts: its image, command, arguments and variables."""

from dataclasses import dataclass, field

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import expansion, pods, quantity
from trainstack.runtimes import interruptions, launch_rules, options, stopped_pods
from trainstack.runtimes.sizing import Runtime
from trainstack.spec.cluster import ClusterSpec
from trainstack.spec.jobs import JobSpec, PodOptions
from trainstack.trainer import commands, policies, templates, torchtune, wrappers
from trainstack.trainer.build import NODE, TRAINER

_WORDS = ("command", "args")
#: The most items that a TrainJob's command may have. A runtime's has no limit.
_LONGEST_COMMAND = 128


@dataclass(frozen=True, slots=True)
class Launch:
    """A runtime's spec and a TrainJob's spec.trainer, with the final command in one of them."""

    #: The runtime's spec.
    spec: Manifest
    #: The TrainJob's spec.trainer; empty for a shared runtime.
    trainer: Manifest = field(default_factory=dict)
    #: Their paths are the cluster file's.
    findings: list[Finding] = field(default_factory=list)


def of_shared_runtime(runtime: Runtime, spec: Manifest, cluster: ClusterSpec) -> Launch:
    """Decide how jobs that are submitted by hand start. `spec` is the runtime, sized."""
    if runtime.base.recipe and "xgboost" in spec["mlPolicy"]:
        spec = _with_one_gpu(runtime, spec)
    spec, _, _ = _start(runtime, None, spec)
    # A job may bring any command.
    spec = stopped_pods.with_pause(spec, cluster, guarded=())
    return Launch(
        spec, {}, [*launch_rules.of_runtime(runtime, spec), *interruptions.of_runtime(runtime, spec)]
    )


def of_job(runtime: Runtime, path: KeyPath, job: JobSpec, spec: Manifest, cluster: ClusterSpec) -> Launch:
    """Decide how a declared job starts.

    `path` is its entry's, and `spec` is the runtime, sized for it.
    """
    spec, words, is_guarded = _start(runtime, job, spec)
    guarded = _guarded_stages(runtime, job, spec, is_guarded=is_guarded)
    spec = stopped_pods.with_pause(spec, cluster, guarded)
    fields = {
        # Always present: without numNodes Trainer injects nothing, or panics.
        "numNodes": job.num_nodes or runtime.num_nodes,
        "numProcPerNode": job.num_proc_per_node or _uncounted_accelerators(runtime, spec),
        "image": job.image,
        **words,
        "env": options.env(job.env, job.secret_env),
    }
    trainer = {key: value for key, value in fields.items() if value}
    findings = [
        *launch_rules.of_job(runtime, path, job, spec),
        *interruptions.of_job(runtime, path, job, spec),
        *stopped_pods.findings(path, spec, cluster, guarded),
    ]
    return Launch(spec, trainer, findings)


def _guarded_stages(runtime: Runtime, job: JobSpec, spec: Manifest, *, is_guarded: bool) -> list[str]:
    """The names of the replicatedJobs whose pods cannot exit 0 when they are stopped."""
    training = [stage for stage in templates.jobs(spec) if templates.runs_code(spec, stage)]
    if interruptions.wanted(runtime, job):
        # `interruptions: free` vouches for it.
        return [stage["name"] for stage in training]
    if not (is_guarded and interruptions.stops_by_sigterm(spec)):
        return []
    # A recipe's MPI workers have a script of their own.
    return [stage["name"] for stage in training if runtime.base.recipe or templates.step(stage) == TRAINER]


def _uncounted_accelerators(runtime: Runtime, spec: Manifest) -> int | None:
    """A pod's accelerators, where Trainer misses them: it counts only resources with "gpu" in their name."""
    uncounted = [
        name for name in runtime.pool.allocatable if quantity.is_accelerator(name) and "gpu" not in name
    ]
    if not uncounted or not spec["mlPolicy"].keys() & {"torch", "mpi"}:
        return None
    node = pods.named(templates.jobs(spec), NODE) or templates.jobs(spec)[-1]
    requests = pods.pod_requests(templates.pod(node))
    return quantity.gpus(requests) if any(map(requests.get, uncounted)) else None


def _start(runtime: Runtime, job: JobSpec | None, spec: Manifest) -> tuple[Manifest, Manifest, bool]:
    """The spec, the TrainJob's command and args, and whether that command cannot exit 0 after SIGTERM."""
    words = {key: _escaped(typed) for key in _WORDS if job and (typed := getattr(job, key))}
    sized = templates.trainer(spec)
    if sized is None:
        return spec, words, False
    container = _with_runtime_words(sized, runtime.declared, job)
    patched_command = any("command" in options.patched(given) for given in (runtime.declared, job) if given)
    args = words.get("args") or container.get("args", [])
    recipes_own = not (runtime.declared.command or patched_command or "command" in words)
    if runtime.base.recipe == "torchtune" and recipes_own and "command" in container:
        one_process = _processes(runtime, job, container) == 1
        container["command"] = torchtune.suited_to(container["command"], args, one_process=one_process)

    command = words.get("command") or container.get("command", [])
    protected = commands.fails_on_sigterm([*command, *args]) if command else False
    # A command in a podSpec is the way to run an image that has no shell.
    stated = "command" in words or (command and not patched_command)
    has_shell = bool(stated) and _shell_is_safe(runtime, job, container)
    # A command that is a shell shows that the image has one. Flux joins the words into a script of its own.
    own_shell = None if "flux" in spec["mlPolicy"] else wrappers.shell_of(command)
    shell = "/bin/sh" if has_shell else own_shell
    # An MPI worker's own command cannot exit 0 either, unless a podSpec has replaced it.
    is_guarded = (protected or bool(shell)) and not (patched_command and templates.mpi(spec) is not None)
    restarts_free = _restarts_free(runtime, job, spec, is_guarded=is_guarded)
    has_peers = job is None or (job.num_nodes or runtime.num_nodes) > 1
    hold = interruptions.hold_seconds(spec) if restarts_free and has_peers else 0
    if shell and (not protected or (hold and _takes_script(command))):
        copies = _copies(spec, container, [*command, *args]) if has_shell else 1
        wrapped = wrappers.wrap(command, copies, hold, shell)
        if "command" in words and not len(command) <= _LONGEST_COMMAND < len(wrapped):
            words["command"], script = wrappers.through_variable(wrapped)
            container["env"] = [*container.get("env", ()), script]
        else:
            words.pop("command", None)
            container["command"] = wrapped
    spec = spec if container == sized else _with_container(spec, sized, container)
    return (interruptions.with_rules(spec) if restarts_free else spec), words, is_guarded


def _takes_script(command: list[str]) -> bool:
    """Whether a script may go in front. Trainer completes a bare `tune run` only if it finds just that."""
    return command != policies.TORCHTUNE_COMMAND and wrappers.unwrap(command).copies is None


def _restarts_free(runtime: Runtime, job: JobSpec | None, spec: Manifest, *, is_guarded: bool) -> bool:
    """Whether interruptions are to cost no restart. `is_guarded`: the command cannot exit 0 after SIGTERM."""
    wanted = interruptions.wanted(runtime, job)
    if wanted is None:
        # A job that is submitted by hand may bring any command, and a user's own spec has its own policy.
        is_ours = job is not None and runtime.base.recipe is not None
        wanted = is_ours and is_guarded and interruptions.stops_by_sigterm(spec)
    return wanted and interruptions.can_have_rules(spec)


def _processes(runtime: Runtime, job: JobSpec | None, container: Manifest) -> int:
    """The processes of the whole job; 0 where they follow from the CPUs."""
    per_node = (job and job.num_proc_per_node) or policies.counted_gpus(container.get("resources", {}))
    return ((job and job.num_nodes) or runtime.num_nodes) * per_node


def _escaped(typed: list[str]) -> list[str]:
    return [expansion.escape(word) for word in typed]


def _with_runtime_words(container: Manifest, declared: PodOptions, job: JobSpec | None) -> Manifest:
    """A copy with the runtime's command and args escaped, and without those that an empty list clears."""
    container = dict(container)
    for key in _WORDS:
        typed = getattr(declared, key)
        if job and getattr(job, key) == []:
            container.pop(key, None)
        elif typed is None or any(key in options.patched(given) for given in (declared, job) if given):
            continue
        elif typed:
            container[key] = _escaped(typed)
        else:
            container.pop(key, None)
    return container


def _shell_is_safe(runtime: Runtime, job: JobSpec | None, container: Manifest) -> bool:
    """Whether the image is known to have a shell, and that shell would pass on every variable."""
    if runtime.base.recipe is None:
        return False
    if runtime.base.any_image:
        # A job that is submitted by hand may bring any image.
        stock = templates.trainer(runtime.base.spec) or {}
        if job is None or (job.image or container.get("image")) != stock.get("image"):
            return False
    own = (*(job.env or ()), *(job.secret_env or ())) if job else ()
    return wrappers.pass_on((*own, *(entry["name"] for entry in container.get("env", ()))))


def _copies(spec: Manifest, container: Manifest, words: list[str]) -> int:
    """How many times a pod must start the command. XGBoost waits for a worker per GPU, and starts none."""
    if "xgboost" not in spec["mlPolicy"] or commands.numbers_its_workers(words):
        return 1
    return max(1, policies.counted_gpus(container.get("resources", {})))


def _with_container(spec: Manifest, old: Manifest, new: Manifest) -> Manifest:
    def replace(job: Manifest) -> Manifest:
        if templates.step(job) != TRAINER:
            return job
        pod = templates.pod(job)
        return templates.with_pod(
            job, {**pod, "containers": [new if c is old else c for c in pod["containers"]]}
        )

    return templates.each(spec, replace)


def _with_one_gpu(runtime: Runtime, spec: Manifest) -> Manifest:
    """The spec with one GPU's share of a node in place of the default, a whole node.

    An XGBoost job that is submitted by hand brings its own command, which starts one worker in each pod.
    The spec stays as it is if the runtime chose its resources, or if its network cannot be divided.
    """
    pool, declared = runtime.pool, runtime.declared
    if pool.gpus_per_node < 2 or declared.resources_per_node or "resources" in options.patched(declared):
        return spec
    network = pool.network.attach(pool, 1) if pool.network else {}
    if isinstance(network, str):
        return spec
    adapters = pods.named(pods.dig(network, "spec", "containers"), NODE) or {}
    share = quantity.spell_all(pool.share(1, {}) | {str(pool.gpu_resource): quantity.UNIT})
    share |= pods.dig(adapters, "resources", "limits") or {}
    patch = {"spec": {"containers": [{"name": NODE, "resources": {"requests": share, "limits": share}}]}}
    return templates.each(
        spec, lambda job: templates.patched(job, patch) if templates.step(job) == TRAINER else job
    )
