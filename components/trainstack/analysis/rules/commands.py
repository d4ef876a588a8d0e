"""Commands that cannot run in the job's pods whichever launcher they use, or that exit 0 after a crash."""

import re
from functools import lru_cache

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Rule, Severity
from trainstack.kube.pods import dig
from trainstack.trainer import commands, exit_status, launchers, shell
from trainstack.trainer.build import Build, PodSet
from trainstack.trainer.checks import Findings, job_check
from trainstack.trainer.commands import OLD_VARIABLES, PER_JOB_VARIABLES
from trainstack.trainer.launchers import Command
from trainstack.trainer.shell import Call

COMMAND_NOT_A_PROGRAM = Rule(
    "command-not-a-program",
    "error",
    "A command's first item names a file to run. No shell splits it into words or reads its syntax.",
    "make each word an item of the list, or run the line with [sh, -c, LINE]",
    effect="never-starts",
)
COMMAND_MISSING = Rule(
    "command-missing",
    "warning",
    "Neither the job nor the runtime has a command, and the image is a stock one that trains nothing.",
    "give the job a command, or an image of your own",
)
VARIABLE_NOT_SET = Rule(
    "variable-not-set",
    "error",
    "The command reads a variable that nothing defines, such as the Training Operator's MASTER_ADDR or "
    "WORLD_SIZE. A warning where it may do without.",
    "read Trainer's variables, or define this one in env",
)
LAUNCHER_MISSING = Rule(
    "launcher-missing",
    "error",
    "Only torchrun turns Trainer's PET_ variables into the RANK and WORLD_SIZE that PyTorch reads. "
    "A warning for a script on several pods, which may read them itself.",
    "start the program with torchrun",
)

#: The images of the recipes and of Trainer's own runtimes. Their entrypoints are shells.
_STOCK_IMAGE = re.compile(
    r"(docker\.io/)?(library/)?(python|pytorch/pytorch|mpioperator/openmpi|nvcr\.io/nvidia/(jax|pytorch)"
    r"|ghcr\.io/kubeflow/trainer/\w+-runtime)([:@].*)?"
)
_SHELL_SYNTAX = re.compile(r"cd|export|source|exec|set|[A-Za-z_]\w*=.*")
STATUS_LOST = Rule(
    "exit-status-lost",
    "error",
    "The shell drops the training's exit status, as behind `| tee` or a later command, so a crash ends Complete.",
    "run the script with [bash, -eo, pipefail, -c, SCRIPT]; drop any `|| COMMAND` or `set +e` that hides the "
    "failure, and follow `&` with `wait $!`. To go on after a crash, save `rc=$?` and end with `exit $rc`",
    without_runtime="holds",
    waivable=True,
)

#: Programs that may follow a training script, and that train nothing themselves.
_CHORES = {
    *(
        ":",
        "true",
        "echo",
        "printf",
        "tee",
        "cat",
        "grep",
        "sed",
        "awk",
        "ts",
        "head",
        "tail",
        "wait",
        "exit",
    ),
    *("[", "[[", "test", "sleep", "date", "sync", "ls", "cp", "mv", "rm", "mkdir", "touch", "tar", "kill"),
    *("aws", "gsutil", "gcloud", "rclone", "rsync", "curl", "nvidia-smi", "df", "du", "cd", "chmod"),
}
_TRAINING_SCRIPT = re.compile(r"(^|[/.])(((pre)?train|fine_?tune)[\w-]*|[\w-]+_train)(\.py|\.sh)?$")
_TRAINING_TOOLS = {"llamafactory-cli", "axolotl", "spacy", "yolo"}
_TOOLS = {"pip", "venv", "ensurepip", "--version", "-V"}
_MOST_JUDGED = 8


@job_check
def command_cannot_run(build: Build, cluster: Cluster) -> Findings:
    if not (lead := build.lead) or not lead.node:
        return
    command = commands.read(build, lead)
    if not command.words:
        image = str(build.asked("image") or dig(lead.node, "image"))
        if _STOCK_IMAGE.fullmatch(image):
            message = f"there is no command, so {image} would run no training"
            yield COMMAND_MISSING.on(*commands.place(build, lead), message)
        return
    if commands.stated(build, lead, "command") and not cluster.is_unfilled(command.words[0]):
        yield from _not_a_program(build, lead, command.words[0])
    # Without spec.trainer nothing is injected, which has a rule of its own.
    if build.trainer is not None:
        yield from _unset_variables(build, lead, command)
        yield from _launcher_missing(build, lead, command)


def _not_a_program(build: Build, lead: PodSet, first: str) -> Findings:
    severity: Severity = "error"
    words = first.split()
    if words[1:]:
        # A path may have a space in it.
        name = shell.program(words[0])
        is_known = name in (*shell.SHELLS, *shell.LAUNCHERS) or shell.PYTHON.fullmatch(name)
        is_line = (
            is_known or "/" not in words[0] or any(word.startswith(("-", "/", "&")) for word in words[1:])
        )
        severity = "error" if is_line else "warning"
    elif not _SHELL_SYNTAX.fullmatch(first):
        return
    message = f"the container would look for a program named {first[:80]!r}"
    yield COMMAND_NOT_A_PROGRAM.on(*commands.place(build, lead), message, severity=severity)


@lru_cache(maxsize=1024)
def _unset_in(command: Command) -> dict[str, bool]:
    """The unset variables that it reads, each with whether it stops there.

    Those in a launcher's own options are left to the rules about that launcher.
    """
    is_fatal = dict.fromkeys(command.needs(PER_JOB_VARIABLES), True)
    for mpirun in command.launchers:
        if isinstance(mpirun, launchers.Mpirun) and mpirun.forwards is not None and not mpirun.call.open_env:
            absent = PER_JOB_VARIABLES.difference(mpirun.call.env, mpirun.forwards)
            is_fatal |= dict.fromkeys(commands.of_rank(mpirun.program, absent).needs(absent), mpirun.certain)
    judged = {each.word for launcher in command.launchers for each in launchers.unreadable(launcher)}
    defined = (
        {name for call in command.script.calls for name in call.env} if command.mentions("$(") else set()
    )
    for call in command.script.calls:
        if call.program in ("echo", "printf", "[", "[[", "test") or call.open_env:
            continue
        for word in call.words:
            if word not in judged and word.partition("=")[2] not in judged:
                left_over = [name for name in re.findall(r"\$\((\w+)\)", word) if name in PER_JOB_VARIABLES]
                for name in (*shell.unset_in(word), *(name for name in left_over if name not in defined)):
                    is_fatal.setdefault(name, False)
    return is_fatal


def _unset_variables(build: Build, lead: PodSet, command: Command) -> Findings:
    for name, fatal in _unset_in(command).items():
        message = f"the command {'needs' if fatal else 'reads'} {name}, which nothing sets"
        severity: Severity = "error" if fatal and commands.stated(build, lead, "command") else "warning"
        yield VARIABLE_NOT_SET.on(
            *commands.place(build, lead, name), message, instead_of(build, name), severity
        )


def instead_of(build: Build, name: str) -> str:
    """The remedy for a variable that is not set."""
    successor = OLD_VARIABLES.get(name)
    if successor and build.lead and successor in commands.variables(build, build.lead):
        return f"read {successor}, which Trainer sets in its place"
    return f"define {name} in env, or do without it"


def _launcher_missing(build: Build, lead: PodSet, command: Command) -> Findings:
    python = command.python
    if not python or python.call.open_env or build.policy not in ("torch", None):
        return
    missing = [name for name in launchers.GROUP_VARIABLES if name not in python.call.env]
    if missing and python.joins_group:
        message = f"init_process_group needs {', '.join(missing)}, which plain Python does not get"
        is_certain = python.call.certain and commands.stated(build, lead, "command")
        severity: Severity = "error" if is_certain else "warning"
        yield LAUNCHER_MISSING.on(*commands.place(build, lead, "init_process_group"), message, None, severity)
    elif "RANK" in missing and build.policy and lead.pods > 1 and not command.mentions("PET_"):
        message = f"plain Python gets no RANK or WORLD_SIZE, so the {lead.pods} pods may each train alone"
        remedy = "start the program with torchrun, unless it reads the PET_ variables itself"
        yield LAUNCHER_MISSING.on(*commands.place(build, lead), message, remedy, "warning")


@job_check
def status_lost(build: Build, cluster: Cluster) -> Findings:
    if (lead := build.lead) and lead.node and (call := _lost(commands.read(build, lead))):
        message = f"the shell exits 0 after {call.program} fails, so a crashed run would end Complete"
        yield STATUS_LOST.on(*commands.place(build, lead, call.program), message)


def status_lost_in_files(build: Build, files: shell.KnownFiles) -> Findings:
    """The same for a script among these files. A warning for a branch, which this job may not take."""
    lead = build.lead
    if lead and not _lost(commands.read(build, lead)) and (call := _lost(commands.read(build, lead, files))):
        file = call.env.get("BASH_SOURCE", "the script")
        message = f"the shell exits 0 after {call.program} fails in {file}, so a crash would end Complete"
        cure = f"run {file} with bash; begin each script with `set -eo pipefail`; drop any `|| true`; after `&`, `wait $!`"
        yield STATUS_LOST.on(*commands.place(build, lead), message, cure, None if call.certain else "warning")


@lru_cache(maxsize=1024)
def _lost(command: Command) -> Call | None:
    """The first training program whose failure is certain to be lost, in the pod or in one of mpirun's ranks."""
    trainers = _trainers(command) if command.script.shells else []
    places = {call.place for call in trainers}
    for call in trainers[-_MOST_JUDGED:]:
        if exit_status.is_lost(command.script, call, places):
            return call
    for mpirun in (each for each in command.launchers if isinstance(each, launchers.Mpirun)):
        rank = commands.of_rank(mpirun.program, frozenset(), command.script.files)
        if rank.script.shells and (in_rank := _lost(rank)):
            return in_rank
    return None


def _trainers(command: Command) -> list[Call]:
    """The calls that train: the launchers, or else those named for training, or else the main program."""
    calls = command.script.calls
    started = [launcher.call for launcher in command.launchers]
    started += [call for call in calls if call.program == "tune" and call.words[1:2] == ("run",)]
    if started:
        return started
    work = [call for call in calls if call.program not in _CHORES]
    if named := list(filter(_is_named_for_training, work)):
        return named
    is_only_a_script = len(work) == 1 and _script_of(work[0]).endswith(".sh")
    return work[-1:] if is_only_a_script or any(map(_runs_python_code, work[-1:])) else []


def _is_named_for_training(call: Call) -> bool:
    if call.program in _TRAINING_TOOLS:
        return call.words[1:2] == ("train",)
    script = _script_of(call)
    return (script.endswith(".sh") or _runs_python_code(call)) and bool(_TRAINING_SCRIPT.search(script))


def _runs_python_code(call: Call) -> bool:
    return bool(shell.PYTHON.fullmatch(call.program)) and _TOOLS.isdisjoint(call.words[1:3])


def _script_of(call: Call) -> str:
    """The file or the module that Python or a shell runs; for any other call, its program."""
    if call.program in shell.SHELLS or shell.PYTHON.fullmatch(call.program):
        return next((word for word in call.words[1:] if not word.startswith("-")), "")[-200:]
    return call.program[-200:]
