# shellcheck shell=sh
# Bring SIGTERM to the trainer, through whatever stands before it.
#
# A shell does not pass the signal on. It dies, and the container ends before anything is saved; or it has a
# trap, which may or may not forward the signal. So the script looks the processes up in /proc, and sorts them:
#
#   A program that handles SIGTERM      gets it. Its children are its own business
#   A program that does not             gets it, and its children are sorted too
#   The reader of another's output      gets nothing, so that the trainer can go on writing to `tee`
#   `tini`, `timeout` and the like      get nothing: they end with their child
#   A shell, or `make`                  gets SIGSTOP, so that it starts no further command, and SIGTERM last
#   A shell with a trap for SIGTERM     gets it before the programs

_await() { while _any "$@"; do _nap; done; }

# _sent PID...: whether a HUP, INT, QUIT, USR1, USR2 or TERM waits for one of these stopped processes.
_sent() {
  for _p; do while read -r _key _mask; do
    [ "$_key" = ShdPnd: ] && [ $((0x${_mask#????????} & 0x4a07)) != 0 ] && return 0
  done <"/proc/$_p/status"; done; return 1
}

# _reads PID: whether its input is another process's output.
_reads() {
  [ -p /proc/$1/fd/0 ] && for _p in $_tree; do for _fd in 1 2 63; do
    [ /proc/$1/fd/0 -ef /proc/${_p#*:}/fd/$_fd ] && return 0
  done; done; return 1
}

# _sort PID: put its descendants into the lists.
# 0x4000 is SIGTERM. A bash with a trap for EXIT catches every fatal signal, SIGABRT (0x20) too, only to run
# that trap and die. It must not clean up while the trainer saves, so it counts as a shell without a trap.
_sort() {
  for _edge in $_tree; do
    _pid=${_edge#*:}
    [ ${_edge%:*} = $1 -a $_pid != $_own ] && _stat $_pid || continue
    _classify $_pid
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

# _work: set _done to a text that changes whenever a shell with a trap starts a program.
_work() {
  _scan; _done=
  for _p in $_traps; do _stat $_p && _done="$_done $_reaped"
    for _edge in $_tree; do [ ${_edge%:*} != $_p ] || _done="$_done $_edge"; done
  done
}

# _terminate: signal the command's processes, and return once they have ended. Without /proc, only signal _pids.
# Traps get a second while the programs are stopped, so that what they forward stays pending and can be seen.
# A trap that has started a program by then, as to touch a file that the trainer watches, has its own way of
# stopping the trainer, and is left to it. A program that would only die is spared while a trap may be at work.
_terminate() {
  trap '' TERM; _readers= _traps= _exits= _shells= _savers= _others= _spared=
  read -r _own _ </proc/self/stat || { kill -TERM $_pids; return 0; }
  _scan; _sort $_self
  if [ "$_savers" ]; then _shells="$_shells $_exits"; else _traps="$_traps $_exits"; fi
  kill -STOP $_shells
  _due="$_others $_savers"
  if [ "$_traps" ]; then
    kill -STOP $_due; sleep 0.1; _work; _before=$_done
    kill -TERM $_traps; sleep 1; _work
    _due=; for _pid in $_others; do _sent $_pid || _due="$_due $_pid"; done
    _unsent=; for _pid in $_savers; do _sent $_pid || _unsent="$_unsent $_pid"; done
    if _any $_traps && ! _sent $_shells; then
      _spared=$_due _due=
      [ "$_done" = "$_before" ] || _unsent=
    fi
    kill -TERM $_due $_unsent; kill -CONT $_others $_savers
  else kill -TERM $_due; fi
  while _any $_spared && _any $_traps; do sleep 1; done; kill -TERM $_spared
  _await $_savers $_others
  kill -TERM $_shells; kill -CONT $_shells; _await $_shells $_traps
  for _i in 0.1 0.4 0.5 1 2 3 3; do _any $_readers && sleep $_i; done
}

# _measure_node: set _shortage to what the node lacks by the kubelet's defaults for an eviction, if anything:
# a tenth of its disk, or 100 MiB of memory. The file of the termination message lies on that disk.
_measure_node() {
  _shortage=
  while read -r _key _kib _; do
    [ "$_key" = MemAvailable: ] && [ $_kib -lt 102400 ] && _shortage=memory
  done </proc/meminfo
  set -- $(stat -f -c '%a %b' "$_message_file")
  [ $# = 2 ] && [ $(($1 * 10)) -lt $2 ] && _shortage=disk
}

# The kubelet marks its eviction from an exhausted node as it does a drain, so a pod that fills each node in turn
# would restart for free for ever. Only the exit status can tell them apart, and SIGKILL follows in two seconds.
_exit_if_exhausted() {
  _measure_node 2>/dev/null
  [ "$_shortage" -a "$_shortage" != "$_first_shortage" ] || return 0
  # Past the recorders, which there is no time to wait for.
  exec 7>&5
  _give_reason "the pod was stopped after its node ran out of $_shortage"
  _exit $_exhausted_status
}

# The trap for SIGTERM. _stopper is then a process that ends once the command's have.
# The witnesses fall silent first: a peer that crashes of this must not hear that all is well here.
_on_term() {
  _woken=1
  [ $_stop = 0 ] || return 0
  _stop=143
  kill -STOP $_witnesses 2>/dev/null
  kill -KILL $_holder 2>/dev/null
  [ "$_pids" ] || return 0
  [ -z "$_restarts_free" ] || _exit_if_exhausted
  _terminate >/dev/null 2>&1 & _stopper=$!
}
