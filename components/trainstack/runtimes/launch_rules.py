"""What is wrong with the image, command, arguments and variables of a runtime or a job.

None of these keeps a job from being rendered, as it may be running already.
"""

from collections.abc import Iterator

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import pods
from trainstack.runtimes import options
from trainstack.runtimes.sizing import Runtime
from trainstack.spec.jobs import JobSpec, PodOptions, Progress, SourceSpec
from trainstack.trainer import commands, policies, templates, torchtune
from trainstack.trainer.build import NODE

IGNORED_SETTING = Rule(
    "launch-setting-ignored",
    "error",
    "An image, command, argument, variable or process count would not reach the training container.",
    "remove it",
)
OTHER_MODEL = Rule(
    "torchtune-model-mismatch",
    "error",
    "A torchtune runtime would tune another model than its name, its arguments or the job's download says.",
    f"name the runtime torchtune-MODEL, with one of {', '.join(torchtune.MODELS)}; "
    "for any other, give the runtime a command and its jobs an initializer.model",
)
NOT_WATCHED = Rule(
    "progress-not-watched",
    "error",
    "`progress` needs the launch script in the pod that it names, so a hang would go unnoticed.",
    "state `command`, outside any podSpec, and name variables as a shell does; or remove `progress`",
)
NOT_SET_UP = Rule(
    "setup-not-run",
    "error",
    "`setup` needs the launch script in each training pod, so the command would start without it.",
    "state `command`, outside any podSpec, and name variables as a shell does; or remove `setup`",
)

#: The ML policies that read a TrainJob's numProcPerNode.
COUNT_PROCESSES = {"torch", "mpi", "flux"}


def of_runtime(runtime: Runtime, spec: Manifest) -> Iterator[Finding]:
    """Check how a runtime starts its training container. `spec` is its shared form."""
    path, declared = ("runtimes", runtime.name), runtime.declared
    yield from _contradictions(path, declared)
    yield from _without_container(path, declared, spec)
    if runtime.base.recipe == "torchtune" and not _has_command(declared):
        yield from _misnamed(path, runtime)
        yield from _other_model_in_args(path, runtime, declared)
    container = templates.trainer(spec)
    if container and "xgboost" in spec["mlPolicy"]:
        gpus = policies.counted_gpus(container.get("resources", {}))
        if gpus > 1:
            message = (
                f"a job that is submitted by hand with its own command starts one worker for {gpus} GPUs, "
                "and hangs"
            )
            remedy = f"give the runtime resourcesPerNode: {{{runtime.pool.gpu_resource}: 1}}; declared jobs may ask for more"
            yield commands.XGBOOST_WORKERS_MISSING.at(
                (*path, "resourcesPerNode"), message, remedy, severity="warning"
            )


def of_job(runtime: Runtime, path: KeyPath, job: JobSpec, spec: Manifest) -> Iterator[Finding]:
    """Check how a declared job starts its training container. `spec` is its pinned runtime's."""
    yield from _contradictions(path, job)
    for kind, source in job.initializer or ():
        if source:
            yield from _given_twice((*path, "initializer", kind), source)
    if job.num_proc_per_node and COUNT_PROCESSES.isdisjoint(spec["mlPolicy"]):
        policy = next(iter(policies.declared(spec)), "plain")
        count = "a worker per GPU" if policy == "xgboost" else "one process per pod"
        yield IGNORED_SETTING.at(
            (*path, "numProcPerNode"), f"{policy} runs {count}, whatever numProcPerNode says"
        )
    if runtime.base.recipe == "torchtune":
        yield from _other_model_in_job(path, runtime, job)


def progress_of(runtime: Runtime, job: JobSpec | None) -> Progress | None:
    """The job's `progress`, or else its runtime's."""
    return (job and job.progress) or runtime.declared.progress


def unwatched(
    runtime: Runtime, path: KeyPath, job: JobSpec, spec: Manifest, *, has_script: bool
) -> Iterator[Finding]:
    """Refuse a `progress` that no pod of the job would apply."""
    if not (progress := progress_of(runtime, job)):
        return
    place = (*path, "progress" if job.progress else "runtime")
    # Under MPI only the launcher has the script.
    watching = (job.num_nodes or runtime.num_nodes) if templates.mpi(spec) is None else 1
    if not has_script:
        yield NOT_WATCHED.at(
            place, "the job's pods get no launch script, which is what watches its `progress`"
        )
    elif progress.pod >= watching:
        message = f"`progress` names pod {progress.pod}, and the last that can watch is {watching - 1}"
        yield NOT_WATCHED.at(place, message, f"set progress.pod to at most {watching - 1}")


def setup_of(runtime: Runtime, job: JobSpec | None) -> str:
    """The job's `setup`, or else its runtime's; empty if there is none."""
    text = runtime.declared.setup if job is None or job.setup is None else job.setup
    return text if text and text.strip() else ""


def mpi_worker(spec: Manifest) -> Manifest:
    """The container of MPI's workers; empty if the spec has none."""
    workers = pods.named(templates.jobs(spec), NODE) if templates.mpi(spec) is not None else None
    return (workers and pods.named(templates.pod(workers)["containers"], NODE)) or {}


def not_set_up(
    runtime: Runtime, path: KeyPath, job: JobSpec, spec: Manifest, *, has_script: bool
) -> Iterator[Finding]:
    """Refuse a `setup` that some training pod of the job would not run."""
    if not setup_of(runtime, job):
        return
    place = (*path, "setup" if job.setup else "runtime")
    if not has_script:
        yield NOT_SET_UP.at(place, "the job's pods get no launch script, which is what runs its `setup`")
    elif (worker := mpi_worker(spec)) and not worker.get("command"):
        message = "MPI's workers run their image's entrypoint, in front of which no `setup` can stand"
        yield NOT_SET_UP.at(place, message, "state the workers' command in the runtime's spec")


def _given_twice(path: KeyPath, given: PodOptions | SourceSpec) -> Iterator[Finding]:
    for name in given.secret_env or ():
        if name in (given.env or ()):
            yield IGNORED_SETTING.at((*path, "env", name), f"{name} is in both env and secretEnv", "keep one")


def _contradictions(path: KeyPath, given: PodOptions) -> Iterator[Finding]:
    """Keys of one runtime or one job that say nothing, or of which only one can hold."""
    if given.image is not None and not given.image.strip():
        remedy = "name an image, or remove the key to run the runtime's"
        yield IGNORED_SETTING.at((*path, "image"), "the image is empty", remedy)
    yield from _given_twice(path, given)
    patch = options.patched(given)
    for key in ("image", "command", "args"):
        if key in patch and getattr(given, key) is not None:
            yield IGNORED_SETTING.at((*path, key), f"{key} is set both here and in podSpec", "keep one")
    for entry in patch.get("env", ()):
        for key, variables in (("env", given.env), ("secretEnv", given.secret_env)):
            if (name := entry["name"]) in (variables or ()):
                yield IGNORED_SETTING.at(
                    (*path, key, name), f"{name} is set both here and in podSpec", "keep one"
                )


def _without_container(path: KeyPath, declared: PodOptions, spec: Manifest) -> Iterator[Finding]:
    """Keys for the training container, on a spec that has none."""
    if templates.trainer(spec):
        return
    keys = {"command": declared.command, "args": declared.args}
    workers = (job for job in templates.jobs(spec) if templates.runs_code(spec, job))
    if not any(pods.named(templates.pod(job)["containers"], NODE) for job in workers):
        keys |= {"image": declared.image, "env": declared.env, "secretEnv": declared.secret_env}  # type: ignore[dict-item]
    for key in filter(keys.get, keys):
        message = f"the spec has no trainer step with a container named node, so {key} would be ignored"
        yield IGNORED_SETTING.at((*path, key), message, "write it into the spec's own container")


def _has_command(given: PodOptions) -> bool:
    """Whether it replaces the recipe's command. A bare `tune run` leaves the choice to Trainer."""
    return given.command not in (None, policies.TORCHTUNE_COMMAND) or "command" in options.patched(given)


def _misnamed(path: KeyPath, runtime: Runtime) -> Iterator[Finding]:
    model = torchtune.tuned_by(runtime.name)
    if torchtune.names_another(runtime.name, model):
        yield OTHER_MODEL.at(
            path, f"runtime {runtime.name} would tune {model}; the recipe knows {', '.join(torchtune.MODELS)}"
        )


def _other_model_in_args(path: KeyPath, runtime: Runtime, given: PodOptions) -> Iterator[Finding]:
    """Arguments may choose the model only where the runtime's name does not."""
    model = torchtune.model_of(runtime.name)
    for choice in torchtune.model_choices(given.args or []):
        if model and torchtune.names_another(choice, model):
            yield OTHER_MODEL.at(
                (*path, "args"), f"{choice} is not {model}, which runtime {runtime.name} tunes"
            )


def _other_model_in_job(path: KeyPath, runtime: Runtime, job: JobSpec) -> Iterator[Finding]:
    download = job.initializer and job.initializer.model
    if _has_command(runtime.declared) and not download:
        # The command may be right, but the model that is downloaded is still the recipe's.
        yield from _misnamed((*path, "runtime"), runtime)
    if _has_command(runtime.declared) or _has_command(job):
        return
    yield from _other_model_in_args(path, runtime, job)
    model, args = torchtune.tuned_by(runtime.name), runtime.declared.args if job.args is None else job.args
    chosen_by_args = torchtune.model_choices(args or []) and not torchtune.model_of(runtime.name)
    # Only a hub's repository is named after its model. A bucket's folders may be called anything.
    if download and download.storage_uri.startswith("hf://") and not chosen_by_args:
        repository = download.storage_uri.rstrip("/").rpartition("/")[2]
        if torchtune.names_another(repository, model):
            message = f"{repository} is not {model}, which runtime {runtime.name} tunes"
            yield OTHER_MODEL.at((*path, "initializer", "model", "storageUri"), message)
