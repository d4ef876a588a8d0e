"""The part of the launch script that brings SIGTERM to the trainer, through whatever stands before it.

A shell does not pass the signal on. It dies, and the container ends before anything is saved; or it has a
trap, which may or may not forward the signal. So the script looks the processes up in /proc, and sorts them:

| Process | Is sent |
|---|---|
| A program that handles SIGTERM | SIGTERM. Its children are its own business |
| A program that does not | SIGTERM, and its children are sorted too |
| The reader of another's output, such as `tee` | Nothing, so that the trainer can go on writing |
| `tini`, `timeout` and the like | Nothing: they end with their child |
| A shell, or `make` | SIGSTOP, so that it starts no further command; SIGTERM once the programs have ended |
| A shell with a trap for SIGTERM | SIGTERM, before the programs |

Reasons are given here and not in the shell text, as every runtime holds a copy of that.
"""

# In a trap, bash's bare `return` gives the status from before the trap, so each one here states its own.
# `_stat PID` fails for a process that has ended. The numbers are fields of proc(5), less the first two.
# `_sent PID...` tells whether a HUP, INT, QUIT, USR1, USR2 or TERM waits for one of these stopped processes.
_PROCESSES = """\
_stat() {
  read -r _line <"/proc/$1/stat" || return 1
  _name=${_line#*\\(}; _name=${_name%\\)*}; set -- ${_line##*\\) }
  _parent=$2 _reaped=$9 _caught=${32}; [ $1 != Z ]
}
_any() { for _p; do _stat $_p && return 0; done; return 1; }
_nap() { PATH=$PATH:/usr/bin:/bin sleep $1; }
_await() { while _any "$@"; do _nap 0.1 || _nap 1; done; }
_scan() { _tree=; for _p in /proc/[0-9]*; do _stat ${_p#/proc/} && _tree="$_tree $_parent:${_p#/proc/}"; done; }
_sent() {
  for _p; do while read -r _key _mask; do
    [ "$_key" = ShdPnd: ] && [ $((0x${_mask#????????} & 0x4a07)) != 0 ] && return 0
  done <"/proc/$_p/status"; done; return 1
}
_reads() {
  [ -p /proc/$1/fd/0 ] && for _p in $_tree; do for _fd in 1 2 63; do
    [ /proc/$1/fd/0 -ef /proc/${_p#*:}/fd/$_fd ] && return 0
  done; done; return 1
}
"""

# 0x4000 is SIGTERM. A bash with a trap for EXIT catches every fatal signal, SIGABRT (0x20) too, only to run
# that trap and die. It must not clean up while the trainer saves, so it counts as a shell without a trap.
# So does make, which would pass the signal to its recipe's shell and end with that.
_SORT = """\
_sort() {
  for _edge in $_tree; do
    _pid=${_edge#*:}
    [ ${_edge%:*} = $1 -a $_pid != $_own ] && _stat $_pid || continue
    _exe=; read -r _ _ _ _ _ _exe <"/proc/$_pid/maps"
    case ${_exe##*/} in sh|bash|dash|ash|zsh|ksh|busybox) _kind=shell;; *) _kind=program;; esac
    case $_name in tini|dumb-init|catatonit|docker-init|time|timeout|uv|conda) _kind=prefix;; make) _kind=shell _caught=0;; esac
    case $_exe in */busybox) case $_tree in *" $_pid:"*) ;; *) _kind=program;; esac;; esac
    if [ $((_caught & 0x4000)) = 0 ] && _reads $_pid; then _kind=reader; fi
    case $_kind:$((_caught & 0x4020)) in
      reader:*) _readers="$_readers $_pid";;
      shell:16384) _traps="$_traps $_pid";;
      shell:16416) _exits="$_exits $_pid";;
      shell:*) _shells="$_shells $_pid";;
      program:16384|program:16416) _savers="$_savers $_pid"; continue;;
      program:*) _others="$_others $_pid";;
    esac
    _sort $_pid
  done
}
"""

# Traps get a second while the programs are stopped, so that what they forward stays pending and can be seen.
# A trap that has started a program by then, as to touch a file that the trainer watches, has its own way of
# stopping the trainer, and is left to it. A program that would only die is spared while a trap may be at work.
_TERMINATE = """\
_work() {
  _scan; _done=
  for _p in $_traps; do _stat $_p && _done="$_done $_reaped"
    for _edge in $_tree; do [ ${_edge%:*} != $_p ] || _done="$_done $_edge"; done
  done
}
_terminate() {
  trap '' TERM; _readers= _traps= _exits= _shells= _savers= _others= _spared=
  read -r _own _ </proc/self/stat && _stat $_own || { kill -TERM $_pids; return; }
  _root=$_parent; _scan; _sort $_root
  if [ "$_savers" ]; then _shells="$_shells $_exits"; else _traps="$_traps $_exits"; fi
  kill -STOP $_shells
  _due="$_others $_savers"
  if [ "$_traps" ]; then
    kill -STOP $_due; _nap 0.1; _work; _before=$_done
    kill -TERM $_traps; _nap 1; _work
    _due=; for _pid in $_others; do _sent $_pid || _due="$_due $_pid"; done
    _unsent=; for _pid in $_savers; do _sent $_pid || _unsent="$_unsent $_pid"; done
    if _any $_traps && ! _sent $_shells; then
      _spared=$_due _due=
      [ "$_done" = "$_before" ] || _unsent=
    fi
    kill -TERM $_due $_unsent; kill -CONT $_others $_savers
  else kill -TERM $_due; fi
  while _any $_spared && _any $_traps; do _nap 1; done; kill -TERM $_spared
  _await $_savers $_others
  kill -TERM $_shells; kill -CONT $_shells; _await $_shells $_traps
  for _i in 0.1 0.4 0.5 1 2 3 3; do _any $_readers && _nap $_i; done
}
"""

#: Defines `_on_term`, for the trap. `$_stopper` is then a process that ends once the command's have.
#: Without /proc, only the processes in `$_pids` get the signal.
FUNCTIONS = (
    _PROCESSES
    + _SORT
    + _TERMINATE
    + """\
_stop=0 _stopper=
_on_term() { _woken=1; [ $_stop = 0 ] || return 0; _stop=143; _terminate >/dev/null 2>&1 & _stopper=$!; }
"""
)
