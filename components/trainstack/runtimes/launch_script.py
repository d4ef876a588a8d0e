"""The launch script, which stands in front of a training command. Its parts are files in `script/`."""

import shlex
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files

from trainstack.findings import Manifest
from trainstack.runtimes.storage import MOUNT_PATH
from trainstack.spec import patterns
from trainstack.spec.fields import seconds
from trainstack.spec.jobs import Progress
from trainstack.trainer.initializers import RUN_VARIABLE
from trainstack.trainer.wrappers import GUARD_NAME, WORKERS_NAME

# With any of these statuses, the first line of the container's termination message says what the script saw.
# No signal gives them, and no common tool.
#: The script's exit status for a job that has shown no `progress` within its limit.
HUNG_STATUS = 211
#: Its exit status for a pod that was stopped after its node had run out of disk or memory.
EXHAUSTED_STATUS = 212
#: Its exit status for a `setup` that has failed.
SETUP_STATUS = 213

#: Kubernetes' default for a container's terminationMessagePath.
MESSAGE_FILE = "/dev/termination-log"
_SCRIPT_VARIABLE = "TRAINSTACK_GUARD"
#: By variable, the field of the pod that it gets.
_POD_FIELDS = {
    "TRAINSTACK_POD": "metadata.name",
    "TRAINSTACK_JOB": "metadata.labels['jobset.sigs.k8s.io/jobset-name']",
    "TRAINSTACK_ATTEMPT": "metadata.labels['jobset.sigs.k8s.io/restart-attempt']",
}


@dataclass(frozen=True, slots=True)
class ScriptSettings:
    """What the script does, besides passing SIGTERM on and never exiting 0 after it."""

    #: The longest that a failure is held back, in case a peer was interrupted.
    hold_seconds: int = 0
    #: Whether an eviction costs no restart, so that one from an exhausted node must be told apart.
    restarts_free: bool = False
    #: Whether there is a volume that keeps each attempt's logs.
    has_workspace: bool = False
    #: How many pods answer a roll call there; 0 for none.
    pods: int = 0
    progress: Progress | None = None
    #: Shell text to run before the command.
    setup: str = ""
    message_file: str = MESSAGE_FILE
    #: Where that volume is mounted.
    workspace: str = MOUNT_PATH


def wrap(command: list[str], copies: int, settings: ScriptSettings, shell: str = "/bin/sh") -> list[str]:
    """The command behind the script. Several copies are XGBoost's workers."""
    names = [WORKERS_NAME, str(copies)] if copies > 1 else [GUARD_NAME]
    return [shell, "-c", _script(settings), *names, *command]


def variables(settings: ScriptSettings) -> list[Manifest]:
    """The entries of the container's `env` that tell the script which pod it is in, and its setup."""
    if not (settings.has_workspace or settings.progress or settings.setup):
        return []
    of_pod = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in _POD_FIELDS.items()
    ]
    # Doubled for the kubelet: in a shell's text, $(NAME) runs a command.
    setup = (
        [{"name": "TRAINSTACK_SETUP", "value": settings.setup.replace("$", "$$")}] if settings.setup else []
    )
    return [*of_pod, RUN_VARIABLE, *setup]


def through_variable(wrapped: list[str]) -> tuple[list[str], Manifest]:
    """Split a wrapped command into one that only names its script, and the variable that holds the script.

    The variable goes to the runtime. Each TrainJob then stays short, for readers and for Pulumi's state.
    """
    shell, option, script, *rest = wrapped
    variable = {"name": _SCRIPT_VARIABLE, "value": _unsetting_its_variable(script)}
    return [shell, option, f'eval "${{{_SCRIPT_VARIABLE}:?}}"', *rest], variable


# Cached, like the next, so that thousands of jobs hold one copy of the text.
@lru_cache
def _unsetting_its_variable(script: str) -> str:
    return f"unset {_SCRIPT_VARIABLE}\n{script}"


@lru_cache
def _script(settings: ScriptSettings) -> str:
    """The settings, and the parts that they need. Every runtime holds a copy, so the others are left out."""
    needed = {
        "processes": True,
        "stop": True,
        "output": settings.has_workspace or settings.progress,
        "workspace": settings.has_workspace,
        "progress": settings.progress,
        "setup": settings.setup,
        "main": True,
    }
    assignments = " ".join(f"_{name}={shlex.quote(str(value))}" for name, value in _values(settings).items())
    # Doubled for the kubelet, which must not put a variable's value between the quotes.
    return assignments.replace("$", "$$") + "\n" + "".join(text_of(name) for name in needed if needed[name])


def _values(settings: ScriptSettings) -> dict[str, object]:
    """The settings by the script's names for them. An empty one is off."""
    values: dict[str, object] = {
        "hold": settings.hold_seconds,
        "restarts_free": "yes" if settings.restarts_free else "",
        "exhausted_status": EXHAUSTED_STATUS,
        "message_file": settings.message_file,
        "workspace": f"{settings.workspace}/.trainstack" if settings.has_workspace else "",
        "pods": settings.pods,
        "every": "",
        "pattern": "",
    }
    if settings.setup:
        values["setup_status"] = SETUP_STATUS
    if progress := settings.progress:
        values |= {
            "every": seconds(progress.every),
            "first_within": seconds(progress.first_within) if progress.first_within else "",
            "pattern": patterns.for_grep(progress.log) if progress.log else "",
            "file": progress.file or "",
            "watching_pod": progress.pod,
            "hung_status": HUNG_STATUS,
        }
    return values


@cache
def text_of(name: str) -> str:
    """Read a file of `script/`, without its comments and indentation."""
    text = (files("trainstack.runtimes") / "script" / f"{name}.sh").read_text(encoding="utf-8")
    lines = (line.strip() for line in text.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
