"""Reading users' files."""

from pathlib import Path

from trainstack import limits


def read_bytes(path: Path) -> bytes:
    """Read a file, up to one byte past the size limit, which the parser then refuses."""
    with path.open("rb") as stream:
        return stream.read(limits.FILE_BYTES + 1)
