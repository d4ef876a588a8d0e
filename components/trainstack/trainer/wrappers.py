"""Shell scripts that stand in front of a training command, and how to read a command through them.

They need only a POSIX shell. They hold no `$$` and no `$(NAME)`, which the kubelet would rewrite.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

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
    + """\
_stop=0
trap '_stop=143 _woken=1; kill -TERM $! 2>/dev/null' TERM
for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \\$! 2>/dev/null" $_sig; done
(trap - INT QUIT; exec $_env "$@") <&3 3<&- &
until _woken=; wait $!; _code=$?; [ -z "$_woken" ]; do :; done
exit $((_code ? _code : _stop))
"""
)

# The same for several XGBoost workers, whose number is the first argument. Trainer gives each pod its
# index as DMLC_TASK_ID. The peers of a failed worker would wait for ever, so the pod ends with it, unless
# it is being stopped and they may be saving. POSIX has no wait for any one child, hence the polling.
_WORKERS = (
    "_count=$1; shift\n"
    + _BACKGROUND
    + """\
_rank=0 _stop=0 _code=0 _pids= _devices=${CUDA_VISIBLE_DEVICES:+$CUDA_VISIBLE_DEVICES,}
trap '_stop=143; kill -TERM $_pids 2>/dev/null' TERM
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
  command -p sleep 1 & wait $!
  _alive=
  for _pid in $_pids; do
    if kill -0 $_pid 2>/dev/null; then _alive="$_alive $_pid"; else wait $_pid || _code=$?; fi
  done
  _pids=$_alive
done
kill -TERM $_pids 2>/dev/null
exit $((_code ? _code : _stop))
"""
)

#: Each script's $0, by which it is known again whichever release wrote it.
_GUARD_NAME, _WORKERS_NAME = "trainstack-guard", "trainstack-workers"
_COUNT = re.compile("[0-9]{1,9}")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Unwrapped(NamedTuple):
    """A command without the shell script that we put in front of it."""

    command: list[str]
    #: How many times a wrapper starts it; None without a wrapper.
    copies: int | None = None


def wrap(command: list[str], copies: int = 1) -> list[str]:
    """The command behind a script that never exits 0 after SIGTERM. Several copies are XGBoost workers."""
    if copies > 1:
        return ["/bin/sh", "-c", _WORKERS, _WORKERS_NAME, str(copies), *command]
    return ["/bin/sh", "-c", _GUARD, _GUARD_NAME, *command]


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


def pass_on(variables: Iterable[str]) -> bool:
    """Whether a command would still get all these variables. dash drops those with names like `log.level`."""
    return all(map(_SHELL_NAME.fullmatch, variables))
