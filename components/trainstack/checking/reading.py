"""Files, folders and standard input to Kubernetes objects."""

import os
import re
import sys
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainstack import files
from trainstack.core import documents, limits, names
from trainstack.core.analysis import UNDECIDED
from trainstack.core.documents import INPUT_LIMIT, Map
from trainstack.core.findings import Finding, Invalid

STDIN = "<stdin>"
_ENDINGS = (".yaml", ".yml", ".json")
_EXPRESSION = rb"\{\{[^\n]{0,500}?\}\}|\{%[^\n]{0,500}?%\}|\$\{[^}\n]{0,500}\}"
_DIRECTIVE = re.compile(rb"[ \t]*(?:\{\{.*\}\}|\{%.*%\}|\$\{[^}]*\}|\$[A-Za-z_]\w*)\s*")


@dataclass(frozen=True, slots=True)
class Document:
    file: str
    data: Map
    #: The file has text that a template engine may have yet to replace.
    templated: bool = False
    #: Whole lines of it are template directives, so any part may be missing.
    partial: bool = False


@dataclass
class Input:
    documents: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)

    def line(self, file: str, number: int) -> str:
        """The text of a line, to show beside a finding."""
        lines = self._lines.get(file) or self._lines.setdefault(
            file, self.contents.get(file, b"").split(b"\n")
        )
        return (
            lines[number - 1].replace(b"\0", b"").decode(errors="ignore").rstrip()[:200]
            if number <= len(lines)
            else ""
        )

    _lines: dict[str, list[bytes]] = field(default_factory=dict)


def read(paths: Iterable[str]) -> Input:
    """Raises OSError for a path that cannot be read."""
    result = Input()
    for file, named in _files(paths):
        if len(result.contents) >= limits.FILES:
            raise Invalid(
                [replace(INPUT_LIMIT.at((), f"more than {limits.FILES:,} files"), file=file, line=1)]
            )
        if file not in result.contents:
            data = (
                sys.stdin.buffer.read(limits.FILE_BYTES + 1)
                if file == STDIN
                else files.read_bytes(Path(file))
            )
            result.contents[file] = data
            _parse(result, file, data, named)
    return result


def _files(paths: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it was named or only found in a folder."""
    for path in paths:
        if path == "-" or not os.path.isdir(path):
            yield STDIN if path == "-" else os.path.normpath(path), True
            continue
        for folder, folders, found in os.walk(path):
            folders[:] = sorted(
                name for name in folders if not name.startswith(".") and name != "node_modules"
            )
            for name in sorted(found):
                if name.lower().endswith(_ENDINGS) and os.path.isfile(file := os.path.join(folder, name)):
                    yield os.path.normpath(file), False


def _parse(result: Input, file: str, data: bytes, named: bool) -> None:
    templated = any(mark in data for mark in (b"$", b"{{", b"{%", b"<"))
    directives: list[int] = []
    found: list[Any] | None
    try:
        found = documents.parse(data, file)
    except Invalid as error:
        masked, directives = (
            _mask(data) if templated and error.findings[0].rule != INPUT_LIMIT.name else (data, [])
        )
        try:
            found = documents.parse(masked, file) if masked != data else None
        except Invalid as again:
            found, error = None, again
        if found is None:
            # Neither a template nor an unrelated file in the same folder is a fault.
            if directives or not (named or b"Train" in data.replace(b"\0", b"")):
                first = error.findings[0]
                note = UNDECIDED.at(
                    (), f"passed over: {first.message}", "if it is a template, check its output"
                )
                result.findings.append(replace(note, file=file, line=first.line))
            else:
                result.findings += error.findings
            return
    starts = [getattr(document, "line", 0) for document in found]
    for document, start, end in zip(found, starts, [*starts[1:], sys.maxsize], strict=False):
        partial = bisect(directives, start) < bisect(directives, end)
        result.documents += (Document(file, each, templated, partial) for each in _objects(document))


def _mask(data: bytes) -> tuple[bytes, list[int]]:
    """The template as YAML with the same line numbers, and the lines that were only directives."""
    lines = data.split(b"\n")
    directives = [number for number, line in enumerate(lines, 1) if _DIRECTIVE.fullmatch(line[:2000])]
    for number in directives:
        lines[number - 1] = b""
    return re.sub(_EXPRESSION, names.UNEXPANDED.encode(), b"\n".join(lines)), directives


def _objects(document: Any) -> Iterator[Map]:
    """A List holds objects, as does a bare array. The items of a typed list may leave out their kind."""
    if isinstance(document, list):
        for item in document:
            yield from _objects(item)
    elif isinstance(document, Map):
        kind, items = str(document.get("kind")), document.get("items")
        if not (kind.endswith("List") and isinstance(items, list)):
            yield document
            return
        for item in items:
            if isinstance(item, Map) and kind != "List":
                item.setdefault("kind", kind.removesuffix("List"))
                item.setdefault("apiVersion", document.get("apiVersion"))
            yield from _objects(item)
