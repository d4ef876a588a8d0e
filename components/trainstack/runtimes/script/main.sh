# shellcheck shell=sh
# Run the command in "$@", and end with its status; but never with 0 after SIGTERM, which would count as finished.
#
# launch_script.py puts the settings and the other parts in front of this one, and drops the comments.
# The script needs only a POSIX shell: what takes a tool is left out where the image lacks it.
# The kubelet rewrites a doubled dollar sign, so there is none. Names begin with an underscore, to leave the
# command's variables alone. Descriptors 3, 6 and 7 are the command's input, output and error; 5 is the pod's error.

# A shell runs traps only while its command is in the background. There the command would lose its input
# and ignore SIGINT and SIGQUIT. bash can give those signals back with `trap`; dash needs GNU env to.
_become_command() {
  trap - INT QUIT
  _env="/usr/bin/env --default-signal=INT,QUIT"
  case $1 in *=*) _env=;; *) $_env /bin/sh -c : 2>/dev/null || _env=;; esac
  if [ "$_every" ]; then
    export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}" PYTHONFAULTHANDLER="${PYTHONFAULTHANDLER-1}"
    # Taking the stacks would leave a core file of each rank.
    ulimit -S -c 0
  fi
  PATH=$_path
  exec $_env "$@" <&3 >&6 2>&7 3<&- 5>&- 6>&- 7>&-
}

# Several copies are XGBoost's workers. Trainer gives each pod its index as DMLC_TASK_ID.
_start_command() {
  _rank=0 _devices=${CUDA_VISIBLE_DEVICES:+$CUDA_VISIBLE_DEVICES,}
  while [ $_rank -lt $_copies -a $_stop = 0 ]; do
    _device=${_devices%%,*} _devices=${_devices#*,}
    (
      [ $_copies = 1 ] || export DMLC_TASK_ID=$((DMLC_TASK_ID * _copies + _rank)) CUDA_VISIBLE_DEVICES="${_device:-$_rank}"
      _become_command "$@"
    ) &
    _pids="$_pids $!" _rank=$((_rank + 1))
  done
}

# A hang that is declared after SIGTERM has come is none.
_is_hung() { [ "$_alarm" -a $_stop = 0 ]; }
_is_over() { [ "$_alarm" -o $_stop != 0 ]; }

# The peers of a failed worker would wait for ever, so the pod ends with it, unless it is being stopped and they
# may be saving. POSIX has no wait for any one child, hence the polling.
_await_copies() {
  while [ "$_pids" ] && [ $_code = 0 -o $_stop != 0 ]; do
    _is_hung && return 0
    sleep 1 & wait $! 2>/dev/null
    _alive=
    for _pid in $_pids; do
      if kill -0 $_pid 2>/dev/null; then _alive="$_alive $_pid"; else _join $_pid; _code=$((_status ? _status : _code)); fi
    done
    _pids=$_alive
  done
  kill -TERM $_pids 2>/dev/null
}

# A rank that loses an evicted peer crashes, often before that peer's pod has ended, and a Job fails for the
# first failure that it sees. So a pod whose command fails unasked stays for a while: if a peer was evicted,
# the Job fails for that, and this pod gets SIGTERM.
# Where no roll call can cut that short, a command that fails at its start is held only briefly.
_hold_failure() {
  _clock; _blind=$((${_now:-$_hold} - ${_began:-0} + 10))
  [ $_blind -le $_hold ] || _blind=$_hold
  if [ "$_attendant" ]; then
    _length="at most $_hold"; _helper _await_peers $_blind
  else
    _length=$_blind; _helper exec sleep $_blind
  fi
  _holder=$!
  _say "exit status $_code; waiting $_length s in case another pod was interrupted"
  _join $_holder _is_over
}

# _exit STATUS
_exit() {
  exec 2>/dev/null
  kill -KILL $_helpers
  [ -z "$_local" ] || rm -rf "$_local"
  exit $1
}

_path=$PATH PATH=$PATH:/usr/bin:/bin
_code=0 _stop=0 _copies=1 _self= _pids= _helpers= _witnesses= _alarm= _local=
_stopper= _holder= _watcher= _attendant= _saver= _tees= _recorders=
[ "$0" != trainstack-workers ] || { _copies=$1; shift; }
exec 3<&0 5>&2 6>&1 7>&2
trap _on_term TERM
for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \$_pids 2>/dev/null" $_sig; done
read -r _self _ 2>/dev/null </proc/self/stat
_clock; _began=$_now
[ -z "$_restarts_free" ] || { _measure_node 2>/dev/null; _first_shortage=$_shortage; }

[ -z "$_every$_workspace" ] || _make_local_folder
# A pipe in place of a terminal would change what the command prints, which logs alone are not worth.
if [ "$_every" -a -z "$_file" ] || { [ "$_workspace" ] && [ ! -t 1 ]; }; then _record_output; fi
if [ "$_workspace" -a "$_tees" ]; then _helper _keep_saving_logs; _saver=$!; fi
[ -z "$_every" ] || trap '_woken=1 _alarm=1' ALRM
if [ "$_workspace" -a $_pods -gt 1 ] && _has sleep mkdir; then _helper _attend; _attendant=$! _witnesses=$!; fi
[ -z "$_every" ] || _start_watch

_start_command "$@"
if [ $_copies = 1 -a "$_pids" ]; then _join $_pids _is_hung; _code=$_status; else _await_copies; fi
_pids=
# bash would report each process that the script kills.
exec 2>/dev/null
kill -STOP $_watcher
if [ $_code != 0 -a $_stop = 0 -a $_hold != 0 ] && ! _is_hung; then _hold_failure; fi
if _is_hung; then _end_hang; fi

# The container ends with the script, which therefore outlasts a trainer whose shell has gone.
[ -z "$_stopper" ] || _join $_stopper
if [ "$_attendant" -a $_code$_stop = 00 ]; then kill -STOP $_attendant; _helper _within 3 _answer $_attempt; _join $!; fi
[ -z "$_tees" ] || _flush_output
if [ "$_saver" ]; then
  kill -STOP $_saver; _helper _within 5 _save_logs; _join $!
  [ $_status = 0 ] || _say "this attempt's logs could not be saved in $_logs"
fi
_exit $((_code ? _code : _stop))
