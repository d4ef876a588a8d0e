"""Commands that exit 0 after their training has crashed."""

import re
from functools import lru_cache

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Rule
from trainstack.trainer import commands, exit_status, launchers, shell
from trainstack.trainer.build import Build
from trainstack.trainer.checks import Findings, job_check
from trainstack.trainer.launchers import Command
from trainstack.trainer.shell import Call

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
_TRAINING_SCRIPT = re.compile(r"(^|[/.])(((pre)?train|fine_?tune)[\w-]*|[\w-]+_train)(\.py)?$")
_TOOLS = {"pip", "venv", "ensurepip", "--version", "-V"}
_MOST_JUDGED = 8


@job_check
def status_lost(build: Build, cluster: Cluster) -> Findings:
    if (lead := build.lead) and lead.node and (call := _lost(commands.read(build, lead))):
        message = f"the shell exits 0 after {call.program} fails, so a crashed run would end Complete"
        yield STATUS_LOST.on(*commands.place(build, lead, call.program), message)


@lru_cache(maxsize=1024)
def _lost(command: Command) -> Call | None:
    """The first training program whose failure is certain to be lost, in the pod or in one of mpirun's ranks."""
    trainers = _trainers(command) if command.script.shells else []
    places = {call.place for call in trainers}
    for call in trainers[-_MOST_JUDGED:]:
        if exit_status.is_lost(command.script, call, places):
            return call
    for mpirun in command.launchers:
        rank = commands.of_rank(mpirun.program, frozenset()) if isinstance(mpirun, launchers.Mpirun) else None
        if rank and rank.script.shells and (in_rank := _lost(rank)):
            return in_rank
    return None


def _trainers(command: Command) -> list[Call]:
    """The calls that train: the launchers, or else Python that comes last or is named for training."""
    calls = command.script.calls
    started = [launcher.call for launcher in command.launchers]
    started += [call for call in calls if call.program == "tune" and call.words[1:2] == ("run",)]
    if started:
        return started
    work = [call for call in calls if call.program not in _CHORES]
    return [
        call
        for call in work
        if shell.PYTHON.fullmatch(call.program)
        and _TOOLS.isdisjoint(call.words[1:3])
        and (call is work[-1] or _TRAINING_SCRIPT.search(_script_of(call)))
    ]


def _script_of(python: Call) -> str:
    """The file or the module that Python runs."""
    return next((word for word in python.words[1:] if not word.startswith("-")), "")[-200:]
