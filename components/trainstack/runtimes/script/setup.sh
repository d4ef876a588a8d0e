# shellcheck shell=sh
# Run the job's `setup`, and end the pod if it fails. This comes before main.sh, whose clocks begin after it.

_setup=$TRAINSTACK_SETUP
unset TRAINSTACK_SETUP
exec 5>&2 7>&2
# Until main.sh has helpers to end.
_exit() { exit $1; }
[ -z "$_restarts_free" ] || { _measure_node 2>/dev/null; _first_shortage=$_shortage; }
# A setup has nothing to save, and its processes end with the container.
trap '[ -z "$_restarts_free" ] || _exit_if_exhausted; exit 143' TERM

if _has bash; then _runner="bash -o pipefail"; else _runner=/bin/sh; fi
# In the background, or the trap would wait for it.
$_runner -ec "$_setup" setup 5>&- 7>&- &
wait $! 2>/dev/null
_status=$?
[ $_status = 0 ] || { _give_reason "the setup ended with exit status $_status"; exit $_setup_status; }
