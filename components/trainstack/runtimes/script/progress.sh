# shellcheck shell=sh
# Watch for progress, and end a command that hangs, with its stacks.
#
# A false alarm stops a healthy run, so a watch that cannot see gives up, and says so.

_give_up_watch() { echo "trainstack: progress is not watched: $1" >>/proc/$_self/fd/7; }

# Each sense has the status 0 for progress since its last look, 1 for none, and 2 if it cannot tell.

# The recorder cuts a file before it updates the count of what it dropped, so a total is never too high.
_sense_output() {
  _total=0
  for _stream in "$_local/out" "$_local/err"; do
    _dropped=; read -r _dropped <"$_stream.dropped"
    _found=$(_count "$_stream"); [ "$_found" -a -e "$_stream" ] || return 2
    _total=$((_total + ${_dropped:-0} + _found))
  done
  [ $_total -gt ${_seen:-0} ] && _seen=$_total
}

# Opening the file makes NFS ask its server, and not its cache.
_look_at_file() { true <"$_file"; echo "$(stat -L -c '%Y %s %i' "$_file")" >"$_local/file"; }

# A file that is missing, or on a mount that hangs, has not changed. Nor has one that is there at the first look.
_sense_file() {
  _within 3 _look_at_file
  case $? in 0) ;; 124) return 1;; *) return 2;; esac
  read -r _state <"$_local/file"
  : "${_seen=$_state}"
  [ "$_state" -a "$_state" != "$_seen" ] && _seen=$_state
}

# _declare_hang REASON: have the script end the command. It could miss one signal just before its `wait`.
_declare_hang() {
  echo "$1" >"$_local/hang"
  while kill -ALRM $_self; do sleep 1; done
}

# _watch SENSE: apply _first_within until there is progress, and _every from then on.
_watch() {
  _limit=$_first_within _last=$_began _reason="no progress within $_first_within s of the start"
  while :; do
    _clock; $1
    case $? in
      0) _clock; _limit=$_every _last=$_now _reason="no progress for $_every s";;
      1) [ "$_limit" ] && [ $((_now - _last)) -gt $_limit ] && break;;
      *) _give_up_watch "its notes in $_local cannot be written or searched"; return 0;;
    esac
    sleep 1
  done
  _reason="the job hung: $_reason in $TRAINSTACK_POD"
  if [ "$_attendant" ]; then
    # The silence may be that of a peer that is being drained. If not, the stuck rank may be in any pod, so all
    # are told to take their stacks.
    _await_peers 0
    _within 3 _call "$_reason"
  fi
  _declare_hang "$_reason"
}

# Any pod may be the one that logs, so each looks for the pattern. But all print something as they start, and all
# see a shared file, so those are left to one pod, as is the first progress.
_start_watch() {
  if [ "${JOB_COMPLETION_INDEX:-0}" != $_watching_pod ]; then
    [ "$_pattern" ] || return 0
    _first_within=
  fi
  if [ "$_file" ]; then set -- _sense_file "$_local" stat; else set -- _sense_output "$_tees" ${_pattern:+tr grep}; fi
  if [ "$2" -a "$_began" ] && _has sleep $3 $4; then
    _helper _watch $1; _watcher=$! _witnesses="$_witnesses $!"
  else
    _say "progress is not watched: that takes /proc, a writable /dev/shm or /tmp, and tools that the image lacks"
  fi
}

# _list_command: set _family to the command's processes, parents first, so that ranks precede their data loaders.
_list_command() {
  _scan; _family= _parents=" $_self"
  while [ "$_parents" ]; do
    _children=
    for _edge in $_tree; do
      case "$_parents " in *" ${_edge%:*} "*) _children="$_children ${_edge#*:}";; esac
    done
    _family=$_family$_children _parents=$_children
  done
}

# _abort_command: print the stacks, and kill what is left.
# Under PYTHONFAULTHANDLER, Python catches SIGABRT (0x20) to print them. All such processes are stopped first, or
# the end of one would move the others on; the other pods get a moment to do the same. The processes then take
# turns, so that their lines do not mix.
_abort_command() {
  _list_command; _shells= _printers= _turns=32
  for _pid in $_family; do
    _stat $_pid && _classify $_pid || continue
    case $_kind:$((_caught & 0x20)) in
      shell:*) _shells="$_shells $_pid";;
      program:32) _printers="$_printers $_pid";;
    esac
  done
  kill -STOP $_shells $_printers
  [ -z "$_attendant" ] || sleep 2
  for _pid in $_printers; do
    [ $((_turns -= 1)) -ge 0 ] && _stat $_pid || continue
    _say "stacks of process $_pid ($_name):"
    kill -ABRT $_pid; kill -CONT $_pid; _nap; _nap
  done
  sleep 1; kill -KILL $_family
}

_end_hang() {
  # From here SIGTERM changes nothing.
  _stop=$_hung_status _code=$_hung_status
  kill -STOP $_witnesses
  _reason=; read -r _reason <"$_local/hang"
  _give_reason "${_reason:-the job hung}"
  _abort_command
}
