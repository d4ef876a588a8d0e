"""Files, folders and standard input to Kubernetes objects."""

import json
import os
import re
import sys
from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trainstack import limits, secrets
from trainstack.analysis.verdicts import UNDECIDED
from trainstack.findings import Finding, Invalid, KeyPath
from trainstack.kube import documents
from trainstack.kube.documents import DUPLICATE_KEY, INPUT_LIMIT, Map, Tally
from trainstack.manifests import templates
from trainstack.schedulers import SCHEDULERS

STDIN = "<stdin>"
_ENDINGS = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_LINE_END = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_DOCUMENT_START = re.compile(r"^(?=---\s)", re.MULTILINE)
_GROUPS = {"trainer.kubeflow.org", *(group for each in SCHEDULERS.values() for group, _ in each.shapes)}
#: Tells text that is not YAML and bears on training from text that is none of our business.
_RELEVANT = re.compile(
    f"({'|'.join(map(re.escape, _GROUPS))})/v1"
    r"|kind\W{1,9}(TrainJob|TrainingRuntime|ClusterTrainingRuntime|Node)\b"
)
#: A key of a manifest, a kustomization or a cluster file. A file without any, such as a lock file, is not parsed.
_KNOWN_KEY = re.compile(r"""(kind|apiVersion|patches\w*|pools|jobs)["']?\s*:""", re.IGNORECASE)
#: JSON's escape for a character such as an emoji, which YAML lacks.
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_MOST_BROKEN_DOCUMENTS = 100
_LONGEST_LINE_SHOWN = 200


@dataclass(frozen=True, slots=True)
class Document:
    """One object of a file, as it is written."""

    file: str
    data: Map
    #: The file has text that a template engine may have yet to replace.
    templated: bool = False
    #: Why any part of it may be missing, as a predicate: "is a Kustomize patch".
    partial: str | None = None
    #: For a template inside another object, where it lies in that, and whether its faults there refuse it.
    nested_at: KeyPath = ()
    refused: bool = False


@dataclass
class Input:
    """The documents of all the files, with what was wrong in reading them."""

    documents: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: By file, where it is text.
    texts: dict[str, str] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    _lines: dict[str, list[str]] = field(default_factory=dict)

    def line(self, file: str, number: int) -> str:
        """The text of a line, to show beside a finding, with its credentials hidden."""
        if file not in self._lines:
            self._lines[file] = _LINE_END.split(self.texts.get(file, ""))
        lines = self._lines[file]
        if number > len(lines):
            return ""
        # The line before may name a variable whose value this one has. What is cut off is read first.
        nearby = "\n".join(line[: 10 * _LONGEST_LINE_SHOWN] for line in lines[max(number - 2, 0) : number])
        shown = secrets.concealed_settings(self.credentials.concealed(nearby)).rpartition("\n")[2]
        return shown.rstrip()[:_LONGEST_LINE_SHOWN]

    @cached_property
    def credentials(self) -> secrets.Known:
        """The credentials in the documents, which no output may quote."""
        return secrets.Known([each.data for each in self.documents])


def read(paths: Iterable[str]) -> Input:
    """Read files, folders, and `-` for standard input.

    Raises OSError for a path that cannot be read.
    """
    result = Input()
    seen = set()
    for file, named in _files(paths):
        # Volumes and overlays link to files, and a second copy would be a second job.
        if (real := os.path.realpath(file)) in seen:
            continue
        seen.add(real)
        if len(seen) > limits.FILES:
            raise _past_limit(file, f"more than {limits.FILES:,} files")
        data = (
            sys.stdin.buffer.read(limits.FILE_BYTES + 1)
            if file == STDIN
            else documents.read_bytes(Path(file))
        )
        _add(result, file, data, named)
    if patches := set(_kustomize_patches(result.documents)):
        result.documents = [
            replace(each, partial="is a Kustomize patch") if each.file in patches else each
            for each in result.documents
        ]
    return result


def _files(paths: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it was named or only found in a folder."""
    for path in paths:
        if path == "-":
            yield STDIN, True
        elif os.path.isdir(path):
            yield from ((file, False) for file in _walk(path))
        else:
            yield os.path.normpath(path), True


def _walk(top: str) -> Iterator[str]:
    for folder, folders, found in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        for name in sorted(found):
            file = os.path.normpath(os.path.join(folder, name))
            if name.lower().endswith(_ENDINGS) and os.path.isfile(file):
                yield file


def _add(result: Input, file: str, data: bytes, named: bool) -> None:
    try:
        if len(data) > limits.FILE_BYTES:
            raise _past_limit(file, f"the file is larger than {limits.FILE_BYTES >> 20} MiB")
        text = documents.decode(data, file)
        if not (named or _KNOWN_KEY.search(text) or _RELEVANT.search(text)):
            return
        result.texts[file] = text
        found = list(_documents(text, file, named, result))
    except Invalid as error:
        if named or _RELEVANT.search(result.texts.get(file) or data.decode(errors="ignore")):
            result.findings += error.findings
        else:
            result.findings.append(_passed_over(error.findings[0], "if it is a manifest, name it"))
        return
    result.documents += found
    # A command that fails before a pipe leaves this, and it must not look like a clean bill.
    if named and not text.strip():
        note = UNDECIDED.at((), "the input is empty", "check the command that made it")
        result.findings.append(replace(note, file=file, line=1))


def _past_limit(file: str, message: str) -> Invalid:
    return Invalid([replace(INPUT_LIMIT.at((), message), file=file, line=1)])


def _documents(text: str, file: str, named: bool, result: Input) -> Iterator[Document]:
    templated = any(mark in text for mark in ("$", "{{", "{%", "<"))
    starts, partial = [1], [False]
    try:
        found = documents.parse(text, file, result.tally)
    except Invalid as error:
        if error.findings[0].rule == INPUT_LIMIT.name:
            raise
        parts = list(_salvage(text, file, named, result.findings))
        starts, partial = [part.line for part in parts], [part.has_directives for part in parts]
        # Parsed as a whole, so that the lines and the limits are the file's.
        found = documents.parse("".join(part.text for part in parts), file, result.tally)
    for document in found:
        for data in _objects(document):
            has_directives = partial[bisect(starts, data.line) - 1]
            yield Document(file, data, templated, "has template directives" if has_directives else None)


@dataclass(frozen=True, slots=True)
class _Part:
    """One document of a file, as text that parses."""

    line: int
    text: str
    has_directives: bool = False


def _salvage(text: str, file: str, named: bool, findings: list[Finding]) -> Iterator[_Part]:
    """Split a file that does not parse into documents that do, by masking templates and blanking the rest."""
    line, broken = 1, 0
    for written in _DOCUMENT_START.split(_LINE_END.sub("\n", text)):
        part = _Part(line, written)
        if _faults(written, file):
            mended = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), written)
            part = _Part(line, *templates.mask(mended)) if _faults(mended, file) else _Part(line, mended)
            if _faults(part.text, file):
                broken += 1
                if broken <= _MOST_BROKEN_DOCUMENTS:
                    findings += _judge(part, file, named)
                part = _Part(line, "\n" * written.count("\n"))
        yield part
        line += written.count("\n")


def _faults(text: str, file: str) -> list[Finding]:
    try:
        documents.parse(text, file)
    except Invalid as error:
        return error.findings
    return []


def _judge(part: _Part, file: str, named: bool) -> list[Finding]:
    """What to say of a document that does not parse. Neither a template nor a stranger is a fault."""
    faults = _faults("\n" * (part.line - 1) + part.text, file)
    relevant = _RELEVANT.search(part.text)
    if part.has_directives:
        return [_passed_over(faults[0], "check the template's output")] if relevant else []
    # Charts write duplicate keys into other kinds, and kubectl takes them.
    harmless = faults[0].rule == DUPLICATE_KEY.name and "apiVersion" in part.text
    return faults if relevant or (named and not harmless) else []


def _passed_over(fault: Finding, remedy: str) -> Finding:
    note = UNDECIDED.at((), f"passed over: {fault.message}", remedy)
    return replace(note, file=fault.file, line=fault.line)


def _objects(document: Any) -> Iterator[Map]:
    """The objects in a document.

    A List holds objects, as does a bare array. The items of a typed list may leave out their kind.
    """
    if isinstance(document, list):
        for item in document:
            yield from _objects(item)
    elif isinstance(document, Map):
        kind, items = str(document.get("kind")), document.get("items")
        if not (isinstance(items, list) and "spec" not in document):
            yield document
            return
        for item in items:
            if isinstance(item, Map) and kind.removesuffix("List") not in ("", kind):
                item.setdefault("kind", kind.removesuffix("List"))
                item.setdefault("apiVersion", document.get("apiVersion"))
            yield from _objects(item)


def _kustomize_patches(found: list[Document]) -> Iterator[str]:
    """The files that a kustomization applies as patches. They look like manifests with most fields missing."""
    for document in found:
        folder, name = os.path.split(document.file)
        if name not in _KUSTOMIZATIONS:
            continue
        for key in ("patches", "patchesStrategicMerge"):
            entries = document.data.get(key)
            if not isinstance(entries, list):
                continue
            for entry in entries:
                path = entry.get("path") if isinstance(entry, dict) else entry
                if isinstance(path, str):
                    yield os.path.normpath(os.path.join(folder, path))
