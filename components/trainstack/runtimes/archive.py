"""Files as a tar archive in gzip, which is the same bytes on every machine.

Releases of zlib, and zlib-ng, each compress in their own way. So libdeflate does it, whose package has a copy
built in. Headers hold no time, user or order of the machine's.
"""

from collections.abc import Iterable, Iterator

_BLOCK = 512
_NAME_BYTES = 100
#: 2000-01-01. A wheel cannot be built from files that are older than 1980.
_MODIFIED = 946_684_800
#: Level 6 takes half as long again, and saves 5%.
_LEVEL = 4
_FILE, _LONG_NAME = b"0", b"L"


def segment(files: Iterable[tuple[str, bytes, bool]]) -> bytes:
    """Pack files, each given as its path, its content and whether it is executable.

    Segments that follow each other, with `end` after the last, are one archive.
    """
    return _compressed(b"".join(block for file in files for block in _blocks(*file)))


def end() -> bytes:
    """What closes an archive."""
    return _compressed(bytes(2 * _BLOCK))


def _compressed(data: bytes) -> bytes:
    import deflate

    return bytes(deflate.gzip_compress(data, _LEVEL))


def _blocks(path: str, content: bytes, executable: bool) -> Iterator[bytes]:
    """One file in GNU's format. With `tarfile`, the headers would take as long as the compression."""
    name = path.encode()
    if len(name) > _NAME_BYTES:
        yield from _member(b"././@LongLink", name + b"\0", 0, _LONG_NAME)
    yield from _member(name[:_NAME_BYTES], content, 0o755 if executable else 0o644, _FILE)


def _member(name: bytes, content: bytes, mode: int, kind: bytes) -> tuple[bytes, bytes, bytes]:
    """A header, the content, and what fills the last block."""
    # The mode, user, group, size and time; then the checksum, which counts itself as eight spaces.
    numbers = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (mode, 0, 0, len(content), _MODIFIED)
    start = name.ljust(_NAME_BYTES, b"\0") + numbers
    no_link = bytes(_NAME_BYTES)
    magic = b"ustar  \0"
    checksum = b"%06o\0 " % sum(start + b" " * 8 + kind + magic)
    header = start + checksum + kind + no_link + magic
    return header.ljust(_BLOCK, b"\0"), content, bytes(-len(content) % _BLOCK)
