"""What a container's command starts, read once for all rules. A script in the image hides the rest."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.kube import expansion, names
from trainstack.kube.pods import dig
from trainstack.trainer import launchers, policies, shell, wrappers
from trainstack.trainer.build import TRAINER, TRAINER_PATH, Build, PodSet
from trainstack.trainer.launchers import Command, Launcher, Python, Torchrun
from trainstack.trainer.shell import UNKNOWN

XGBOOST_WORKERS_MISSING = Rule(
    "xgboost-workers-missing",
    "error",
    "XGBoost waits for a worker per GPU, and nothing starts that many in a pod, so the job hangs. "
    "A warning for an entrypoint, which may start them.",
    "ask for one GPU per pod; or state the command in a cluster file, under the xgboost recipe",
)

#: The variables of the Training Operator's jobs, which Trainer does not set, each with its successor.
OLD_VARIABLES = {
    "MASTER_ADDR": "PET_MASTER_ADDR",
    "MASTER_PORT": "PET_MASTER_PORT",
    "WORLD_SIZE": "PET_NNODES",
    "RANK": "PET_NODE_RANK",
    "NODE_RANK": "PET_NODE_RANK",
    "LOCAL_RANK": None,
    "TF_CONFIG": None,
    "COORDINATOR_ADDRESS": "JAX_COORDINATOR_ADDRESS",
    "PROCESS_ID": "JAX_PROCESS_ID",
}
#: These differ from job to job, so no image has them: they are unset unless the pod defines them.
PER_JOB_VARIABLES = frozenset((*OLD_VARIABLES, *policies.POLICIES["torch"].reserved_env))
#: Stands for Trainer's rendezvous address, so that jobs which differ only in name share one reading.
FIRST_POD = "JOB-node-0-0.JOB"

_LAUNCHER_PREFIXES = ("PET_", "OMPI_MCA_", "PRTE_MCA_")
_OWN_FIELDS = ("status.podIP", "metadata.name")
_RENDEZVOUS_OPTIONS = {"rdzv_endpoint", "master_addr", "main_process_ip", "standalone"}
_COUNT_OPTIONS = {"nproc_per_node", "num_processes", "num_gpus"}


def _main_container(pod_set: PodSet) -> Manifest:
    return pod_set.node or next(iter(pod_set.pod["containers"]), {})


def written(pod_set: PodSet) -> str:
    """The command and args of the main container, as the runtime has them."""
    node = _main_container(pod_set)
    return " ".join(wrappers.unwrap([*node.get("command", ()), *node.get("args", ())]).command)


def stated(build: Build, pod_set: PodSet, key: str) -> list[str]:
    """The main container's `command` or `args`: the job's, or else the runtime's."""
    given = (build.trainer or {}) if pod_set.step == TRAINER else {}
    return given.get(key) or _main_container(pod_set).get(key, [])  # type: ignore[no-any-return]


def started(build: Build, pod_set: PodSet) -> wrappers.Unwrapped:
    """The words that the main container runs, after the job's, and without our wrapper."""
    return wrappers.unwrap([*stated(build, pod_set, "command"), *stated(build, pod_set, "args")])


def variables(build: Build, pod_set: PodSet) -> dict[str, str]:
    """The main container's variables, with marks for the values that only the pod knows."""
    entries = [*_main_container(pod_set).get("env", ())]
    if pod_set.overridden and build.trainer:
        entries += build.trainer.get("env", ())
    found = {"JOB_COMPLETION_INDEX": UNKNOWN}
    for entry in entries:
        is_own = "valueFrom" in entry and dig(entry, "valueFrom", "fieldRef", "fieldPath") in _OWN_FIELDS
        found[entry["name"]] = shell.OWN_HOST if is_own else UNKNOWN
    if build.policy and pod_set is build.lead and build.trainer is not None:
        found |= dict.fromkeys(policies.plugin(build.release, build.policy).reserved_env, UNKNOWN)
    address = policies.address(build)
    return found | {
        name: UNKNOWN if "$(" in value else value.replace(address, FIRST_POD)
        for name, value in pod_set.env.items()
    }


def read(build: Build, pod_set: PodSet, files: shell.KnownFiles = shell.NO_FILES) -> Command:
    """Parse the main container's command, and those of its `files` that it runs as shell scripts.

    Jobs with the same words and the same relevant variables share the result.
    """
    if pod_set.command and not files.by_path:
        return pod_set.command
    words = tuple(started(build, pod_set).command)
    mentioned = _names_in(words)
    relevant = tuple(
        (name, value)
        for name, value in (variables(build, pod_set) if words else {}).items()
        if name in PER_JOB_VARIABLES
        or name.startswith((*_LAUNCHER_PREFIXES, *shell.OPTION_VARIABLES))
        or name in mentioned
    )
    if files.by_path:
        folder = ("PWD", _main_container(pod_set).get("workingDir") or UNKNOWN)
        return _parse(words, (*relevant, folder), "envFrom" in _main_container(pod_set), files)
    pod_set.command = _parse(words, relevant, "envFrom" in _main_container(pod_set), shell.NO_FILES)
    return pod_set.command


@lru_cache(maxsize=1024)
def _names_in(words: tuple[str, ...]) -> frozenset[str]:
    """Whatever in the words could be a variable's name, to a shell or to the kubelet."""
    text = " ".join(words)
    return frozenset((*re.findall(r"\w+", text), *re.findall(r"\$\(([\w.-]+)\)", text)))


def _with_unknowns(text: str) -> str:
    """The text, with what a template or an Output has yet to fill in marked as unknown."""
    return text.replace(names.NOT_KNOWN, UNKNOWN).replace(names.UNEXPANDED, UNKNOWN)


@lru_cache(maxsize=1024)
def _parse(
    words: tuple[str, ...], variables: tuple[tuple[str, str], ...], open_env: bool, files: shell.KnownFiles
) -> Command:
    env = {name: _with_unknowns(value) for name, value in variables}

    def value_of(name: str) -> str | None:
        # The kubelet also defines variables for the namespace's Services.
        may_be_defined = (open_env and name.isupper()) or "_SERVICE_" in name
        return env.get(name, UNKNOWN if may_be_defined else None)

    expanded = [expansion.expand(_with_unknowns(word), value_of) for word in words]
    return _recognise(words, shell.read(expanded, env, PER_JOB_VARIABLES, files, open_env=open_env))


@lru_cache(maxsize=1024)
def of_rank(
    words: tuple[str, ...], absent: frozenset[str], files: shell.KnownFiles = shell.NO_FILES
) -> Command:
    """The command that mpirun gives a rank which lacks these variables."""
    return _recognise(words, shell.read(words, {}, absent, files, open_env=False))


def _recognise(words: tuple[str, ...], script: shell.Script) -> Command:
    programs = [launchers.recognise(call) for call in script.calls]
    found = tuple(each for each in programs if isinstance(each, Launcher))
    last = next(
        (
            program
            for call, program in zip(reversed(script.calls), reversed(programs), strict=True)
            if call.program not in ("echo", "tee", "wait", "exit", "true")
        ),
        None,
    )
    return Command(words, script, found, last if isinstance(last, Python) and not found else None)


def _places(build: Build, pod_set: PodSet, key: str) -> Iterator[tuple[Manifest, KeyPath, list[Any]]]:
    """The job and the runtime, the one that wins first, where they set this key of the main container."""
    container = _main_container(pod_set)
    applies = pod_set.overridden if key == "env" else pod_set.step == TRAINER
    if applies and build.trainer and build.trainer.get(key):
        yield build.job, (*TRAINER_PATH, key), build.trainer[key]
    if container.get(key):
        yield build.runtime, (*pod_set.container_path(container), key), container[key]


def place(build: Build, pod_set: PodSet, text: str = "") -> tuple[Manifest, KeyPath]:
    """Where a flag or a variable was written: in the args, the command or the env. Else the command."""
    lists = [first for key in ("command", "args") if (first := next(_places(build, pod_set, key), None))]
    for subject, path, words in reversed(lists):
        if text and any(text in word for word in wrappers.unwrap(words).command):
            return subject, path
    for subject, path, entries in _places(build, pod_set, "env"):
        for index, entry in enumerate(entries):
            if entry["name"] == text:
                return subject, (*path, index)
    return lists[0][:2] if lists else (build.job, TRAINER_PATH)


def finds_its_peers(build: Build, pod_set: PodSet) -> bool:
    """Whether it names its own rendezvous, and so has no use for Trainer's."""
    command = read(build, pod_set)
    if command.mentions("PET_MASTER_ADDR"):
        return False
    has_address = "MASTER_ADDR" in pod_set.env or command.mentions("MASTER_ADDR=")
    return has_address or command.has_option(_RENDEZVOUS_OPTIONS)


def lists_its_hosts(build: Build) -> bool:
    """Whether mpirun is given other hosts than those in Trainer's hostfile."""
    found = (read(build, pod_set) for pod_set in build.pod_sets)
    return any(
        command.has_option(launchers.HOST_OPTIONS)
        and not (command.mentions("/etc/mpi/") or command.mentions("OMPI_MCA_orte_default_hostfile"))
        for command in found
    )


def counts_its_processes(build: Build, pod_set: PodSet) -> bool:
    """Whether it gives torchrun a process count other than Trainer's, or runs without torchrun."""
    command = read(build, pod_set)
    if not command.launchers:
        return bool(command.python) or command.has_option(_COUNT_OPTIONS)
    return not any(
        isinstance(launcher, Torchrun) and launcher.processes.text == str(build.processes)
        for launcher in command.launchers
    )


def numbers_its_workers(words: list[str]) -> bool:
    """Whether it sets DMLC_TASK_ID, and so starts XGBoost's workers itself."""
    return any("DMLC_TASK_ID=" in word for word in words)


def fails_on_sigterm(words: list[str]) -> bool:
    """Whether it is known never to exit 0 on SIGTERM.

    torchrun raises, whatever its workers do. `tune run` is torchrun, or else runs a recipe in its own
    process, and the built-in recipes do not handle the signal.
    """
    program = words[0].rpartition("/")[2]
    if program == "tune" and words[1:2] == ["run"]:
        return not any(word.endswith(".py") for word in words)
    return program == "torchrun" or wrappers.unwrap(words).copies is not None
