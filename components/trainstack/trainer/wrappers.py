"""Shell scripts that stand in front of a training command, and how to read a command through them.

They need only a POSIX shell. They hold no `$$` and no `$(NAME)`, which the kubelet would rewrite.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from trainstack.trainer import termination

# A shell runs traps only while its command is in the background. There the command would lose its stdin
# and ignore SIGINT and SIGQUIT. bash can give those signals back with `trap`; dash needs GNU env to.
_BACKGROUND = """\
exec 3<&0
_env="/usr/bin/env --default-signal=INT,QUIT"
case $1 in *=*) _env=;; *) $_env /bin/sh -c : 2>/dev/null || _env=;; esac
"""

# A pod that is evicted and exits 0 counts as finished, so after SIGTERM status 0 becomes 143.
# A signal ends `wait` early, hence the loop.
_GUARD = (
    _BACKGROUND
    + termination.FUNCTIONS
    + """\
_pids=
trap _on_term TERM
for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \\$_pids 2>/dev/null" $_sig; done
(trap - INT QUIT; exec $_env "$@") <&3 3<&- & _pids=$!
until _woken=; wait $_pids 2>/dev/null; _code=$?; [ -z "$_woken" ]; do :; done
"""
)

# The same for several XGBoost workers, whose number is the first argument. Trainer gives each pod its
# index as DMLC_TASK_ID. The peers of a failed worker would wait for ever, so the pod ends with it, unless
# it is being stopped and they may be saving. POSIX has no wait for any one child, hence the polling.
_WORKERS = (
    "_count=$1; shift\n"
    + _BACKGROUND
    + termination.FUNCTIONS
    + """\
_rank=0 _code=0 _pids= _devices=${CUDA_VISIBLE_DEVICES:+$CUDA_VISIBLE_DEVICES,}
trap _on_term TERM
for _sig in HUP INT QUIT USR1 USR2; do trap "kill -$_sig \\$_pids 2>/dev/null" $_sig; done
while [ $_rank -lt $_count ]; do
  _device=${_devices%%,*} _devices=${_devices#*,}
  (
    trap - INT QUIT
    export DMLC_TASK_ID=$((DMLC_TASK_ID * _count + _rank)) CUDA_VISIBLE_DEVICES="${_device:-$_rank}"
    exec $_env "$@"
  ) <&3 3<&- &
  _pids="$_pids $!" _rank=$((_rank + 1))
done
while [ -n "$_pids" ] && [ $_code = 0 -o $_stop != 0 ]; do
  command -p sleep 1 & wait $! 2>/dev/null
  _alive=
  for _pid in $_pids; do
    if kill -0 $_pid 2>/dev/null; then _alive="$_alive $_pid"; else wait $_pid || _code=$?; fi
  done
  _pids=$_alive
done
kill -TERM $_pids 2>/dev/null
"""
)
# The container ends with the script, which therefore outlasts a trainer whose shell has gone.
_EXIT = """\
while [ "$_stopper" ] && kill -0 $_stopper 2>/dev/null; do wait $_stopper; done
exit $((_code ? _code : _stop))
"""

# A rank that loses an evicted peer crashes, often before that peer's pod has ended, and a Job fails for the
# first failure that it sees. So a pod whose command fails unasked stays for a while: if a peer was evicted,
# the Job fails for that, and this pod gets SIGTERM. A command that fails at its start is held only briefly.
_CLOCK = "_began=0; read _began _ 2>/dev/null </proc/uptime\n"
_HOLD = """\
if [ $_code != 0 -a $_stop = 0 ]; then
  _now=$_hold; read _now _ 2>/dev/null </proc/uptime
  _limit=$((${_now%.*} - ${_began%.*} + 10))
  [ $_hold -le $_limit ] || _hold=$_limit
  echo "trainstack: exit status $_code; waiting $_hold s in case another pod was interrupted" >&2
  (PATH=$PATH:/usr/bin:/bin; exec sleep $_hold) <&- >&- 2>&- & _pids=$!
  [ $_stop != 0 ] || wait $_pids
  kill $_pids 2>/dev/null
fi
"""

#: Each script's $0, by which it is known again whichever release wrote it.
_GUARD_NAME, _WORKERS_NAME = "trainstack-guard", "trainstack-workers"
SCRIPT_VARIABLE = "TRAINSTACK_GUARD"
_COUNT = re.compile("[0-9]{1,9}")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Unwrapped(NamedTuple):
    """A command without the shell script that we put in front of it."""

    command: list[str]
    #: How many times a wrapper starts it; None without a wrapper.
    copies: int | None = None


def wrap(command: list[str], copies: int = 1, hold_seconds: int = 0, shell: str = "/bin/sh") -> list[str]:
    """The command behind a script that passes SIGTERM on, and never exits 0 after it.

    Several copies are XGBoost workers. A failure is held back for at most `hold_seconds`.
    """
    names = [_WORKERS_NAME, str(copies)] if copies > 1 else [_GUARD_NAME]
    return [shell, "-c", _script(_WORKERS if copies > 1 else _GUARD, hold_seconds), *names, *command]


# Cached, like the next, so that thousands of jobs hold one copy of the text.
@lru_cache
def _script(body: str, hold_seconds: int) -> str:
    return f"_hold={hold_seconds}\n{_CLOCK}{body}{_HOLD}{_EXIT}" if hold_seconds else body + _EXIT


@lru_cache
def _unsetting_its_variable(script: str) -> str:
    return f"unset {SCRIPT_VARIABLE}\n{script}"


def through_variable(wrapped: list[str]) -> tuple[list[str], dict[str, str]]:
    """Split a wrapped command into one that only names its script, and the variable that holds the script.

    The variable goes to the runtime. Each TrainJob then stays short, for readers and for Pulumi's state.
    """
    shell, option, script, *rest = wrapped
    variable = {"name": SCRIPT_VARIABLE, "value": _unsetting_its_variable(script)}
    return [shell, option, f'eval "${{{SCRIPT_VARIABLE}:?}}"', *rest], variable


def unwrap(words: list[str]) -> Unwrapped:
    """The command that `wrap` was given.

    Any other command is returned as it is.
    """
    match words:
        case [_, "-c", _, name, *command] if name == _GUARD_NAME:
            return Unwrapped(command, 1)
        case [_, "-c", _, name, copies, *command] if name == _WORKERS_NAME and _COUNT.fullmatch(copies):
            return Unwrapped(command, int(copies))
    return Unwrapped(words)


def shell_of(command: list[str]) -> str | None:
    """The command's program, if that is a shell which could run the script too."""
    return command[0] if command and command[0].rpartition("/")[2] in ("sh", "bash", "dash", "ash") else None


def pass_on(variables: Iterable[str]) -> bool:
    """Whether a command would still get all these variables. dash drops those with names like `log.level`."""
    return all(map(_SHELL_NAME.fullmatch, variables))
