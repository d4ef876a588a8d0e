"""A shell script in front of Trainer's own initializers, so that a workspace is filled only once.

A JobSet that restarts or resumes runs its initializers again, and Trainer's fetch from S3 every file anew.
"""

from trainstack.findings import Manifest

#: The script's $0, by which it is known again.
_NAME = "trainstack-download"

# The record of what a folder holds is removed before a download, and written once all of it is on disk.
# It lies beside the folder, whose files are the user's. cache:// starts a service and downloads nothing.
# Like the scripts of `wrappers`, it holds nothing that the kubelet would rewrite.
_ONCE = """\
_folder=$1 _record=${1%/*}/.${1##*/}-source; shift
_source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
if [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ] && [ "$(cat "$_record" 2>/dev/null)" = "$_source" ]; then
  echo "$_folder holds this download already; delete $_record to repeat it"
  exit 0
fi
rm -f "$_record" || exit
trap 'exit 143' TERM
"$@" & wait $! || exit
case $STORAGE_URI in cache:*) exit 0;; esac
[ -d "$_folder" ] && sync -f "$_folder" && printf '%s\\n' "$_source" >"$_record"
exit 0
"""


def command(kind: str, workspace: str = "/workspace") -> list[str]:
    """The command of the `dataset` or the `model` initializer: its image's entrypoint, behind the script."""
    return ["/bin/sh", "-c", _ONCE, _NAME, f"{workspace}/{kind}", "python", "-m", f"pkg.initializers.{kind}"]


def is_ours(container: Manifest) -> bool:
    """Whether a container is a recipe's initializer."""
    return bool(container.get("command", [])[3:4] == [_NAME])


def runs_entrypoint(container: Manifest) -> bool:
    """Whether a container runs its image's entrypoint as it is, behind the script or not."""
    return not container.get("args") and (not container.get("command") or is_ours(container))
