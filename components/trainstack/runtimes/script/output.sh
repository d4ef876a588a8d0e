# shellcheck shell=sh
# Keep the end of the command's output on the node, for the watch and for the workspace's logs.
#
# For each stream, `tee` passes the bytes on as they come, and copies them to a recorder. Neither touches the
# workspace, so a mount that hangs blocks no output. The streams stay apart: a progress bar's unfinished line
# would otherwise run into the next line of the other.

# What is kept of a stream, in bytes. Its file is cut back to that whenever it has doubled.
_kept=524288

# _within SECONDS COMMAND...: its status, or 124 if it took longer. For helpers only.
_within() {
  sleep $1 & _timer=$!
  shift; "$@" & _task=$!
  while kill -0 $_task && kill -0 $_timer; do _nap; done
  kill -KILL $_timer
  if kill -0 $_task; then kill -KILL $_task; return 124; fi
  wait $_task
}

# _count FILE: print how many lines match _pattern, or without one how many bytes there are.
_count() {
  if [ "$_pattern" ]; then tr '\r\0' '\n\n' <"$1" | grep -Ec -e "$_pattern"; else wc -c <"$1"; fi
}

# _record FILE: append the input to it. FILE.dropped has the _count of what was cut off.
# Of the standard tools only dd both writes at once and stops after a bounded amount without losing any.
# If the file cannot be written it is removed, which tells the watch that it is blind.
_record() {
  exec <"$1.copy"
  _size=0 _dropped=0
  while dd bs=16384 count=64 >>"$1"; do
    _before=$_size; _size=$(wc -c <"$1")
    [ $_size != $_before ] || return 0
    [ $_size -gt $((2 * _kept)) ] || continue
    tail -c $_kept "$1" >"$1.new" || break
    _size=$_kept _dropped=$((_dropped + $(_count "$1") - $(_count "$1.new")))
    mv -f "$1.new" "$1" && echo $_dropped >"$1.dropped" || break
  done
  rm -f "$1" "$1.new"
  cat
}

# _make_local_folder: set _local to a new folder, if the image has one to write to.
# /dev/shm is there under a read-only root too. The dot hides the folder from a command's `rm /dev/shm/*`.
_make_local_folder() {
  for _local in /dev/shm /tmp; do
    _local=$_local/.trainstack-$TRAINSTACK_POD-$_self-$_began
    mkdir -m 700 "$_local" 2>/dev/null && return 0
  done
  _local=; return 1
}

# _record_stream NAME DESCRIPTOR
_record_stream() {
  : >"$_local/$1"
  _helper _record "$_local/$1"; _recorders="$_recorders $!"
  (_ignore_signals; exec tee "$_local/$1.copy" <"$_local/$1.pipe" >&$2 2>/dev/null 3<&- 5>&- 6>&- 7>&-) &
  _helpers="$_helpers $!" _tees="$_tees $!"
}

# _record_output: send descriptors 6 and 7 through the recorders. Without the tools they stay as they are.
_record_output() {
  [ "$_local" ] && _has sleep tee dd wc tail mv rm cat || return 1
  mkfifo "$_local/out.pipe" "$_local/out.copy" "$_local/err.pipe" "$_local/err.copy" 2>/dev/null || return 1
  _record_stream out 1; _record_stream err 2
  exec 6>"$_local/out.pipe" 7>"$_local/err.pipe"
}

# _is_written_to: whether the output of some process still goes to the recorders.
_is_written_to() {
  for _fd in /proc/[0-9]*/fd/[12]; do
    [ $_fd -ef "$_local/out.pipe" -o $_fd -ef "$_local/err.pipe" ] && return 0
  done; return 1
}

# A process that the command left behind may keep the pipes open for ever. Without one, the delay is the node's,
# which is slow to take the last lines, and those are the ones that explain a failure.
_cut_off_output() { sleep 3; _is_written_to || sleep 12; kill -KILL $_tees; }

# _flush_output: wait for the last bytes.
_flush_output() {
  exec 6>&1 7>&5
  _helper _cut_off_output
  for _pid in $_tees $_recorders; do _join $_pid; done
}
