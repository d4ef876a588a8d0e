# shellcheck shell=sh
# What the script keeps in the workspace: each attempt's logs, and the roll call of the job's pods.
# Only helpers touch it, and the script waits for none of them without a limit, as the mount may hang.

# The pod's name without its random end, which is the same in every attempt.
_member=${TRAINSTACK_POD%-*}
_logs=$_workspace/logs/$_member
_roll=$_workspace/roll-call/$TRAINSTACK_JOB
_attempt=$TRAINSTACK_RUN/$TRAINSTACK_ATTEMPT

# _save_logs: copy the end of both streams, and leave ten files, which are this pod's last five attempts.
_save_logs() {
  mkdir -p "$_logs" && cd "$_logs" || return 1
  for _stream in out err; do
    [ -e "$_local/$_stream" ] || continue
    tail -c $_kept "$_local/$_stream" >"attempt-$TRAINSTACK_ATTEMPT-${TRAINSTACK_POD##*-}.$_stream" || return 1
  done
  ls -t attempt-* | tail -n +11 | while read -r _old; do rm -f "$_old"; done
}

# A pod that runs out of memory or loses its node has no last moment, so its logs are saved as it goes.
_keep_saving_logs() {
  _saved=
  while sleep 15; do
    _sizes=$(wc -c "$_local/out" "$_local/err")
    [ "$_sizes" = "$_saved" ] || { _save_logs && _saved=$_sizes; }
  done
}

# The roll call tells a pod's own failure from the loss of a peer. The first pod to fail writes its name into
# `call`, and every pod that runs and has had no SIGTERM copies that into its answer. If all answer, none was
# interrupted. A call that goes astray only leaves the pod to wait for its whole hold.

# _answer NAME: a pod that has finished leaves the attempt's name, which answers every call.
_answer() { echo "$1" >"$_roll/answers/$_member"; }

# _attend: answer this attempt's calls. A call that goes on after the pod's name announces a hang.
# The file is made beforehand, since NFS would remember for a while that it is missing.
_attend() {
  mkdir -p "$_roll/answers"; true >>"$_roll/call"
  # A job that is resumed, or a container that restarts in place, keeps its attempt. So a hang that was announced
  # before this start is over, and so is a call by the pod that this one replaces.
  read -r _of _caller _past_hang <"$_roll/call"
  if [ "$_of ${_caller%-*}" = "$_attempt $_member" -a "$_caller" != "$TRAINSTACK_POD" ]; then true >"$_roll/call"; fi
  _answered=
  while sleep 1; do
    read -r _of _caller _hang <"$_roll/call" && [ "$_of" = "$_attempt" ] || continue
    [ "$_hang" ] || _past_hang=
    [ "$_hang" = "$_past_hang" ] || [ -z "$_every" ] || _declare_hang "$_hang"
    [ "$_caller" = "$_answered" ] || { _answer "$_caller" && _answered=$_caller; }
  done
}

# _call [HANG]
_call() { mkdir -p "$_roll/answers" && echo "$_attempt $TRAINSTACK_POD $1" >"$_roll/call"; }

# _call_first: call the roll. The status is 3 if another pod has: that one failed first, and is to end first.
_call_first() {
  read -r _of _caller _ <"$_roll/call" && [ "$_of" = "$_attempt" -a "$_caller" != "$TRAINSTACK_POD" ] && return 3
  _call
}

_await_answers() {
  while _present=0; do
    for _answer_file in "$_roll"/answers/*; do
      read -r _name <"$_answer_file" && case $_name in "$TRAINSTACK_POD"|"$_attempt") _present=$((_present + 1));; esac
    done
    [ $_present -lt $_pods ] || return 0
    sleep 0.5 || sleep 1
  done
}

# _await_peers SECONDS: return once all pods have answered, or after the hold.
# If the workspace cannot be written, return after SECONDS.
_await_peers() {
  _within 3 _call_first
  case $? in
    0) _within $_hold _await_answers;;
    3) sleep $_hold;;
    *) sleep $1;;
  esac
}
