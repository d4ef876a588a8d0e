# shellcheck shell=sh
# What every part uses: the process table, the clock, messages, and the script's own background helpers.
#
# In a trap, bash's bare `return` gives the status from before the trap, so each one states its own.

# _stat PID: set _name, _parent, _reaped and _caught. It fails for a process that has ended.
# The numbers are fields of proc(5), less the first two.
_stat() {
  read -r _line <"/proc/$1/stat" || return 1
  _name=${_line#*\(}; _name=${_name%\)*}; set -- ${_line##*\) }
  _parent=$2 _reaped=$9 _caught=${32}; [ $1 != Z ]
}

# _any PID...: whether one of them still runs.
_any() { for _p; do _stat $_p && return 0; done; return 1; }

# _scan: set _tree to a PARENT:PID for each process but the helpers, so that no walk down it finds theirs.
_scan() {
  _tree=
  for _p in /proc/[0-9]*; do
    _p=${_p#/proc/}
    case "$_helpers " in *" $_p "*) ;; *) _stat $_p && _tree="$_tree $_parent:$_p";; esac
  done
}

# _classify PID: after _stat, set _kind to shell, prefix or program.
# make counts as a shell without a trap: it would pass a signal to its recipe's shell, and end with that.
_classify() {
  _exe=; read -r _ _ _ _ _ _exe <"/proc/$1/maps"
  case ${_exe##*/} in sh|bash|dash|ash|zsh|ksh|busybox) _kind=shell;; *) _kind=program;; esac
  case $_name in tini|dumb-init|catatonit|docker-init|time|timeout|uv|conda) _kind=prefix;; make) _kind=shell _caught=0;; esac
  case $_exe in */busybox) case $_tree in *" $1:"*) ;; *) _kind=program;; esac;; esac
}

# _clock: set _now to whole seconds, or to nothing without /proc.
_clock() { _now=; read -r _now _ 2>/dev/null </proc/uptime; _now=${_now%.*}; }

# POSIX's sleep takes no fractions.
_nap() { sleep 0.1 || sleep 1; }

# _has TOOL...: whether the image has them all.
_has() { for _tool; do command -v $_tool >/dev/null || return 1; done; }

# _say TEXT: add a line to the command's standard error.
_say() { printf 'trainstack: %s\n' "$1" >&7; }

# _give_reason TEXT: say why the script ends the pod, in the pod's status too.
_give_reason() {
  [ ! -f "$_message_file" ] || printf 'trainstack: %s\n' "$1" 2>/dev/null >"$_message_file"
  _say "$1"
}

# A command's `kill 0` reaches the script's helpers too, and must not end them.
_ignore_signals() { trap '' HUP INT QUIT TERM USR1 USR2 PIPE; }

# _helper COMMAND...: run it in the background, apart from the training command and its output.
_helper() {
  (_ignore_signals; export LC_ALL=C; exec </dev/null >/dev/null 2>&1 3<&- 5>&- 6>&- 7>&-; "$@") &
  _helpers="$_helpers $!"
}

# _is_lost PID: whether bash takes a child that is gone for a running one, and would wait for ever.
# It loses a child that ends just as a signal interrupts `wait`.
_is_lost() {
  kill -0 $1 && return 1
  for _p in $(jobs -pr); do [ $_p = $1 ] && return 0; done; return 1
} 2>/dev/null

# _join PID [TEST]: wait for a child, or until the test holds, and set _status.
# A signal ends `wait` early, hence the loop.
_join() {
  _status=143
  until _woken=; ${2:-false} || _is_lost $1 || { wait $1 2>/dev/null; _status=$?; [ -z "$_woken" ]; }; do :; done
}
