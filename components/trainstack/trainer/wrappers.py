"""How to read a command through the launch script that stands in front of it, and where one can stand."""

import re
from collections.abc import Iterable
from typing import NamedTuple

#: The script's $0, by which it is known again whichever release wrote it. A count follows the second.
GUARD_NAME, WORKERS_NAME = "trainstack-guard", "trainstack-workers"
#: That of the variables which only the script reads.
VARIABLE_PREFIX = "TRAINSTACK_"
_COUNT = re.compile("[0-9]{1,9}")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Unwrapped(NamedTuple):
    """A command without the shell script that we put in front of it."""

    command: list[str]
    #: How many times a wrapper starts it; None without a wrapper.
    copies: int | None = None


def unwrap(words: list[str]) -> Unwrapped:
    """The command behind the launch script.

    Any other command is returned as it is.
    """
    match words:
        case [_, "-c", _, name, *command] if name == GUARD_NAME:
            return Unwrapped(command, 1)
        case [_, "-c", _, name, copies, *command] if name == WORKERS_NAME and _COUNT.fullmatch(copies):
            return Unwrapped(command, int(copies))
    return Unwrapped(words)


def shell_of(command: list[str]) -> str | None:
    """The command's program, if that is a shell which could run the script too."""
    return command[0] if command and command[0].rpartition("/")[2] in ("sh", "bash", "dash", "ash") else None


def pass_on(variables: Iterable[str]) -> bool:
    """Whether a command would still get all these variables. dash drops those with names like `log.level`."""
    return all(map(_SHELL_NAME.fullmatch, variables))
