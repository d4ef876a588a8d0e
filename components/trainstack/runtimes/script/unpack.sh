# shellcheck shell=sh
# Unpack an archive into a folder: FOLDER PARTS. In PARTS, each part is the one file of a numbered folder.
#
# Most images have tar and gzip, and most of the rest have Python.

trap 'exit 143' TERM
PATH=$PATH:/usr/bin:/bin
cd "$1" || exit
set -- "$2"/*/*

has() { for tool; do command -v "$tool" >/dev/null || return 1; done; }

if has cat gzip tar; then
  # A pipe would hide the failure of gzip, which is what finds a damaged archive.
  cat "$@" | gzip -t && cat "$@" | gzip -dc | tar -xof - || exit
elif python=$(command -v python3 || command -v python); then
  "$python" -I -W ignore -c 'import gzip, io, pathlib, sys, tarfile
packed = b"".join(pathlib.Path(part).read_bytes() for part in sys.argv[1:])
tarfile.open(fileobj=io.BytesIO(gzip.decompress(packed))).extractall()' "$@" || exit
else
  echo 'the image has neither tar and gzip, nor Python; name one that has in `filesImage`' >&2
  exit 1
fi
[ -z "$TRAINSTACK_FOR_ANY_USER" ] || chmod -R a+w ./*
