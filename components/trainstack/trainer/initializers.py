"""A shell script in front of Trainer's own initializers, so that a folder holds its source and nothing else.

Trainer's write over the folder and delete nothing. A JobSet that restarts or resumes runs them again, and
from S3 they then fetch every file anew. The script keeps these notes beside the folder, here `model`:

| File | Holds |
|---|---|
| `.model-source` | The source, once all of it is on disk |
| `.model-begun` | The source, while its download is unfinished |
| `.model-version` | The source's commit or a hash of its listing, and the runs that have begun with it |
| `.model-files` | The size, time and name of each file that a download wrote. No other file is ever deleted |
| `.model-lock` | Nothing. Initializers that share a claim take turns by it |

Like the scripts of `wrappers`, it holds nothing that the kubelet would rewrite. It needs GNU's tools, which
Trainer's images have.
"""

import shlex

from trainstack.findings import Manifest

#: The script's $0, by which it is known again.
_NAME = "trainstack-download"
#: Tells a new run from a restart, which keeps its JobSet.
RUN_VARIABLE = {
    "name": "TRAINSTACK_RUN",
    "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['jobset.sigs.k8s.io/jobset-uid']"}},
}
#: For a workspace that other jobs may be using. Any file may be theirs, so none is deleted.
SHARED_VARIABLE = {"name": "TRAINSTACK_SHARED_WORKSPACE", "value": "1"}

# Asks the source through the image's own libraries, and with the initializer's own settings.
# `version` prints what changes whenever the data does. `rest` fetches the objects of a bucket that the folder
# lacks or has in part; the Hub's client does that by itself.
_SOURCE = """\
import hashlib, importlib, os, sys, types, urllib.parse
from pkg.initializers.utils import utils
action, folder = sys.argv[1:]
kind, uri = os.path.basename(folder), urllib.parse.urlparse(os.environ["STORAGE_URI"])
module, name = {"hf": ("huggingface", "HuggingFace"), "s3": ("s3", "S3")}[uri.scheme]
provider = getattr(importlib.import_module(f"pkg.initializers.{kind}.{module}"), name)()
provider.load_config()
config, prefix = provider.config, uri.path.lstrip("/")
if uri.scheme == "hf":
    from huggingface_hub import repo_info
    repository = "/".join((uri.netloc + uri.path).split("/")[:2])
    print(repo_info(repository, repo_type=kind, token=config.access_token).sha)
    sys.exit()
from pkg.initializers.utils.opendal import S3Storage
keys = "endpoint", "access_key_id", "secret_access_key", "region", "role_arn"
storage = S3Storage(uri.netloc, **{key: getattr(config, key) for key in keys})
objects = (each for each in storage.op.list(prefix, recursive=True) if not each.metadata.is_dir)
def digest(each):
    return hashlib.sha256(repr((each.path, each.metadata.content_length, each.metadata.etag)).encode()).digest()
def is_missing(each):
    path = os.path.join(folder, each.path[len(prefix):].lstrip("/") or os.path.basename(each.path))
    return not os.path.isfile(path) or os.path.getsize(path) != each.metadata.content_length
if action == "version":
    print(hex(sum(int.from_bytes(digest(each), "big") for each in objects)))
else:
    storage.op = types.SimpleNamespace(list=lambda *_, **__: filter(is_missing, objects), read=storage.op.read)
    storage.download(prefix, folder, config.ignore_patterns)
"""

# Names are separated by NUL, which none can hold. cache:// starts a service and downloads nothing.
# `_clear` deletes the files that are as a download left them, and moves whatever else there is aside.
# `_fetch` notes which files its command wrote, even if that fails or is stopped.
_STEPS = """\
_folder=$1 _notes=${1%/*}/.${1##*/}; shift
_source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
_says() { [ "$(cat "$_notes-$1" 2>/dev/null)" = "$_source" ]; }
_is_filled() { [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ]; }
_sorted() { LC_ALL=C sort -z "$@"; }
_compared() { LC_ALL=C comm -z "$@"; }
_listing() { [ ! -d "$_folder" ] || find "$_folder" ! -type d -printf '%s %T@ %P\\0' | _sorted; }
_clear() {
  if [ -f "$_notes-files" -a -d "$_folder" -a ! -L "$_folder" -a -z "$TRAINSTACK_SHARED_WORKSPACE" ]; then
    _listing | _compared -12 - "$_notes-files" | cut -z -d ' ' -f 3- | (cd "$_folder" && xargs -0r rm -f --)
    [ "$(find "$_folder" ! -type d -print -quit)" ] || find "$_folder" -mindepth 1 -type d -delete
  fi
  if _is_filled; then
    _n=1; while [ -e "$_folder.kept-$_n" -o -L "$_folder.kept-$_n" ]; do _n=$((_n + 1)); done
    mv -T "$_folder" "$_folder.kept-$_n" || return
    echo "trainstack: what $_folder held is now in $_folder.kept-$_n"
  fi
  : >"$_notes-files"
}
_fetch() {
  _listing >"$_notes-before" || exit
  "$@" 9>&- & _pid=$!
  trap 'kill $_pid; wait $_pid; _stopped=143' TERM
  wait $_pid; _code=$?
  _listing | _compared -23 - "$_notes-before" | _sorted -o "$_notes-files" - "$_notes-files"
  rm -f "$_notes-before"
  [ -z "$_stopped" ] || exit $_stopped
  trap 'exit 143' TERM; return $_code
}
"""

# A run keeps the data that it began with, so only a new one asks whether the source has changed.
_DOWNLOAD = """\
_stopped=; trap 'exit 143' TERM
case $STORAGE_URI in cache:*) "$@" & wait $!; exit;; esac
command exec 9>>"$_notes-lock"; flock 9 2>/dev/null & wait $!
_held="$_folder holds this download already; delete $_notes-source to repeat it"
_had=$(head -n 1 "$_notes-version" 2>/dev/null)
if _is_filled && _says source && grep -qsxF "run $TRAINSTACK_RUN" "$_notes-version"; then echo "$_held"; exit 0; fi
_has=$(python -c "$_ask" version "$_folder" 2>/dev/null) || _has=
_changed=; [ -z "$_had" -o -z "$_has" -o "$_had" = "$_has" ] || _changed=1
if _is_filled && _says source; then
  if [ -z "$_changed" ]; then
    [ "$_had" -a "$_has" ] || echo "trainstack: cannot tell whether the source has changed since the download"
    [ -f "$_notes-version" ] || echo >"$_notes-version"
    echo "run $TRAINSTACK_RUN" >>"$_notes-version"; echo "$_held"; exit 0
  elif [ "$TRAINSTACK_SHARED_WORKSPACE" ]; then
    echo "trainstack: the source has changed, and other jobs may be reading $_folder." \\
      "Once none is, change SOURCE_VERSION or delete $_notes-source" >&2
    exit 1
  fi
fi
_resumes=; if _says begun && [ -z "$_changed" ] && _is_filled; then _resumes=1; fi
rm -f "$_notes-source" || exit
if [ -z "$_resumes" ]; then
  rm -f "$_notes-begun" && _clear && echo "$_has" >"$_notes-version" || exit
  printf '%s\\n' "$_source" >"$_notes-begun" || exit
fi
case $_resumes:${_had:+known}:${_has:+known}:$STORAGE_URI in
  1:known:known:s3:*) _fetch python -c "$_ask" rest "$_folder" || _fetch "$@" || exit;;
  *) _fetch "$@" || exit;;
esac
echo "run $TRAINSTACK_RUN" >>"$_notes-version"
[ -d "$_folder" ] && sync -f "$_folder" && mv "$_notes-begun" "$_notes-source"
exit 0
"""
_SCRIPT = f"_ask={shlex.quote(_SOURCE)}\n{_STEPS}{_DOWNLOAD}"


def command(kind: str, workspace: str = "/workspace") -> list[str]:
    """The command of the `dataset` or the `model` initializer: its image's entrypoint, behind the script."""
    return [
        "/bin/sh",
        "-c",
        _SCRIPT,
        _NAME,
        f"{workspace}/{kind}",
        "python",
        "-m",
        f"pkg.initializers.{kind}",
    ]


def is_ours(container: Manifest) -> bool:
    """Whether a container is a recipe's initializer."""
    return bool(container.get("command", [])[3:4] == [_NAME])


def runs_entrypoint(container: Manifest) -> bool:
    """Whether a container runs its image's entrypoint as it is, behind the script or not."""
    return not container.get("args") and (not container.get("command") or is_ours(container))
