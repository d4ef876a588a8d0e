"""How the training container starts: its image, command, arguments and variables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import expansion, pods, quantity
from trainstack.runtimes import interruptions, launch_rules, launch_script, options, stopped_pods
from trainstack.runtimes.launch_script import ScriptSettings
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


@dataclass(frozen=True, slots=True)
class _Start:
    """A runtime's spec with its training container's final command."""

    spec: Manifest
    #: The TrainJob's command and args.
    words: Manifest
    #: Whether that command cannot exit 0 after SIGTERM.
    is_guarded: bool = False
    has_script: bool = False


def of_shared_runtime(
    runtime: Runtime, spec: Manifest, cluster: ClusterSpec, conditions: Sequence[str]
) -> Launch:
    """Decide how jobs that are submitted by hand start. The arguments are those of `of_job`."""
    if runtime.base.recipe and "xgboost" in spec["mlPolicy"]:
        spec = _with_one_gpu(runtime, spec)
    spec = _start(runtime, None, spec, conditions).spec
    # A job may bring any command.
    spec = stopped_pods.with_pause(spec, cluster, guarded=())
    return Launch(
        spec, {}, [*launch_rules.of_runtime(runtime, spec), *interruptions.of_runtime(runtime, spec)]
    )


def of_job(
    runtime: Runtime,
    path: KeyPath,
    job: JobSpec,
    spec: Manifest,
    cluster: ClusterSpec,
    conditions: Sequence[str],
) -> Launch:
    """Decide how a declared job starts.

    `path` is its entry's, and `spec` is the runtime, sized for it. `conditions` are those with which the
    scheduler marks a pod that it interrupts.
    """
    start = _start(runtime, job, spec, conditions)
    guarded = _guarded_stages(runtime, job, start.spec, is_guarded=start.is_guarded)
    spec = stopped_pods.with_pause(start.spec, cluster, guarded)
    fields = {
        # Always present: without numNodes Trainer injects nothing, or panics.
        "numNodes": job.num_nodes or runtime.num_nodes,
        "numProcPerNode": job.num_proc_per_node or _uncounted_accelerators(runtime, spec),
        "image": job.image,
        **start.words,
        "env": options.env(job.env, job.secret_env),
    }
    trainer = {key: value for key, value in fields.items() if value}
    findings = [
        *launch_rules.of_job(runtime, path, job, spec),
        *launch_rules.unwatched(runtime, path, job, spec, has_script=start.has_script),
        *launch_rules.not_set_up(runtime, path, job, spec, has_script=start.has_script),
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


def _start(runtime: Runtime, job: JobSpec | None, spec: Manifest, conditions: Sequence[str]) -> _Start:
    """Put the launch script in front of the command where it can stand, and add the failure rules."""
    words = {key: _escaped(typed) for key in _WORDS if job and (typed := getattr(job, key))}
    sized = templates.trainer(spec)
    if sized is None:
        return _Start(spec, words)
    container = _with_runtime_words(sized, runtime.declared, job)
    patched_command = any("command" in options.patched(given) for given in (runtime.declared, job) if given)
    args = words.get("args") or container.get("args", [])
    recipes_own = not (runtime.declared.command or patched_command or "command" in words)
    if runtime.base.recipe == "torchtune" and recipes_own and "command" in container:
        one_process = _processes(runtime, job, container) == 1
        container["command"] = torchtune.suited_to(container["command"], args, one_process=one_process)

    command = words.get("command") or container.get("command", [])
    protected = commands.fails_on_sigterm([*command, *args]) if command else False
    asks_for_script = bool(launch_rules.progress_of(runtime, job) or launch_rules.setup_of(runtime, job))
    # A command in a podSpec is the way to run an image that has no shell.
    stated = "command" in words or (command and not patched_command)
    is_flux = "flux" in spec["mlPolicy"]
    # Whoever asks for a watch or a setup vouches for the shell that it takes.
    has_shell = (asks_for_script and not is_flux) or _has_shell(runtime, job, container)
    shell_is_safe = bool(stated) and has_shell and _keeps_variables(job, container)
    # A command that is a shell shows that the image has one. Flux joins the words into a script of its own.
    own_shell = None if is_flux else wrappers.shell_of(command)
    shell = "/bin/sh" if shell_is_safe else own_shell
    # An MPI worker's own command cannot exit 0 either, unless a podSpec has replaced it.
    is_guarded = (protected or bool(shell)) and not (patched_command and templates.mpi(spec) is not None)
    restarts_free = _restarts_free(runtime, job, spec, is_guarded=is_guarded)
    settings = _settings(runtime, job, spec, restarts_free=restarts_free)
    # torchrun gets the script only where that is of use, as an image of the user's own may have no shell.
    is_of_use = (
        settings.hold_seconds
        or asks_for_script
        or (settings.has_workspace and _is_stock(runtime, job, container))
    )
    is_wrapped = bool(shell and (not protected or (is_of_use and _takes_script(command))))
    if shell and is_wrapped:
        copies = _copies(spec, container, [*command, *args]) if shell_is_safe else 1
        wrapped = launch_script.wrap(command, copies, settings, shell)
        variables = launch_script.variables(settings)
        if "command" in words and not len(command) <= _LONGEST_COMMAND < len(wrapped):
            words["command"], script = launch_script.through_variable(wrapped)
            variables.append(script)
        else:
            words.pop("command", None)
            container["command"] = wrapped
        if variables:
            container["env"] = [*container.get("env", ()), *variables]
    spec = spec if container == sized else _with_container(spec, sized, container)
    if is_wrapped and (settings.pods or settings.setup) and templates.mpi(spec) is not None:
        spec = _with_scripted_workers(spec, settings, job)
    spec = interruptions.with_rules(spec, conditions) if restarts_free else spec
    return _Start(spec, words, is_guarded, is_wrapped)


def _settings(
    runtime: Runtime, job: JobSpec | None, spec: Manifest, *, restarts_free: bool
) -> ScriptSettings:
    """What the launch script is to do for this job, or for any that is submitted to this runtime by hand."""
    nodes = (job.num_nodes or runtime.num_nodes) if job else None
    has_workspace, progress = interruptions.has_workspace(spec), launch_rules.progress_of(runtime, job)
    holds = restarts_free and nodes != 1
    # Every pod must have the script to answer, which an MPI worker gets only with the recipe's own command.
    all_can_answer = templates.mpi(spec) is None or _has_stock_workers(runtime, spec)
    can_call_roll = has_workspace and nodes not in (None, 1) and all_can_answer
    # Without a roll call, every true crash would wait as long as a silent node takes.
    lost_node = interruptions.lost_node_seconds(runtime, job) if can_call_roll else None
    return ScriptSettings(
        hold_seconds=interruptions.hold_seconds(spec, lost_node) if holds else 0,
        restarts_free=restarts_free,
        has_workspace=has_workspace,
        pods=nodes if nodes and can_call_roll and (holds or progress) else 0,
        progress=progress,
        setup=launch_rules.setup_of(runtime, job),
        message_file=pods.dig(templates.trainer(spec), "terminationMessagePath")
        or launch_script.MESSAGE_FILE,
    )


def _has_stock_workers(runtime: Runtime, spec: Manifest) -> bool:
    """Whether MPI's workers run the recipe's command, which is a shell."""
    stock = launch_rules.mpi_worker(runtime.base.spec).get("command")
    return runtime.base.recipe is not None and launch_rules.mpi_worker(spec).get("command") == stock


def _with_scripted_workers(spec: Manifest, of_launcher: ScriptSettings, declared: JobSpec | None) -> Manifest:
    """Put the script in front of MPI's workers too. Their ranks' output and status go to the launcher."""
    worker = launch_rules.mpi_worker(spec)
    if not worker.get("command"):
        return spec
    settings = replace(of_launcher, hold_seconds=0, progress=None)
    command = launch_script.wrap(worker["command"], 1, settings)
    variables = launch_script.variables(settings)
    if declared and settings.setup and not pods.dig(templates.mpi(spec), "runLauncherAsNode"):
        # Trainer then gives the TrainJob's variables to the launcher alone.
        variables += options.env(declared.env, declared.secret_env)
    patch = {"spec": {"containers": [{"name": NODE, "command": command, "env": variables}]}}
    return templates.each(spec, lambda job: templates.patched(job, patch) if job["name"] == NODE else job)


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


def _is_stock(runtime: Runtime, job: JobSpec | None, container: Manifest) -> bool:
    """Whether the image is the recipe's. A job that is submitted by hand may bring any."""
    stock = templates.trainer(runtime.base.spec) or {}
    return bool(job and runtime.base.recipe and (job.image or container.get("image")) == stock.get("image"))


def _has_shell(runtime: Runtime, job: JobSpec | None, container: Manifest) -> bool:
    """Whether the image is known to have a shell, or its recipe asks for one."""
    return _is_stock(runtime, job, container) if runtime.base.any_image else runtime.base.recipe is not None


def _keeps_variables(job: JobSpec | None, container: Manifest) -> bool:
    """Whether a shell would pass on every variable."""
    own = (*(job.env or ()), *(job.secret_env or ())) if job else ()
    return wrappers.pass_on((*own, *(entry["name"] for entry in container.get("env", ()))))


def _copies(spec: Manifest, container: Manifest, words: list[str]) -> int:
    """How many times a pod must start the command. XGBoost waits for a worker per GPU, and starts none."""
    if "xgboost" not in spec["mlPolicy"] or commands.numbers_its_workers(words):
        return 1
    return max(1, policies.counted_gpus(container.get("resources", {})))


def _with_container(spec: Manifest, old: Manifest, new: Manifest) -> Manifest:
    def swap(job: Manifest) -> Manifest:
        if templates.step(job) != TRAINER:
            return job
        pod = templates.pod(job)
        return templates.with_pod(
            job, {**pod, "containers": [new if c is old else c for c in pod["containers"]]}
        )

    return templates.each(spec, swap)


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
