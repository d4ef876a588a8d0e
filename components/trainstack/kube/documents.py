"""YAML to plain data that keeps each scalar as typed and remembers its lines.

The data is built from parser events, so that the limits apply before any work is done, and no
recursion depends on the input.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Any

import yaml

from trainstack import limits
from trainstack.findings import Finding, Invalid, KeyPath, Rule

YAML_SYNTAX = Rule("yaml-syntax", "error", "The file is not valid YAML.", "correct the YAML at this line")
DUPLICATE_KEY = Rule(
    "duplicate-key", "error", "A key is given twice, so one value would be lost.", "remove or rename one"
)
INPUT_LIMIT = Rule("input-limit", "error", "The input is past a stated limit.", "split or simplify it")

_TOO_DEEP = f"nesting is deeper than {limits.NESTING} levels"
#: Causes of a syntax error that are hard to see, with their remedies.
_MISTAKES = (
    (r"^[ -]*\t", "the line is indented with a tab", "indent with spaces"),
    (r"(^[ -]*|:)\xa0", "the line has a no-break space", "type a plain space in its place"),
    (r"^```", "the line is a Markdown fence", "remove it"),
)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_WORDS = {"": None, "~": None, "null": None, "Null": None, "NULL": None, "true": True, "false": False}
BOOLEANS = {
    spelling: truth
    for truth, words in ((True, "true yes y on"), (False, "false no n off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"[-+]?(0[xX][0-9a-fA-F_]+|0[oO][0-7_]+|0[bB][01_]+|(\.[0-9]+|[0-9][0-9_]*(\.[0-9_]*)?)([eE][-+]?[0-9]+)?"
    r"|\.(inf|Inf|INF|nan|NaN|NAN))"
)


class Unquoted(str):
    """Unquoted text that Kubernetes' YAML library takes for a number or boolean: 3e-4, 010, on."""

    __slots__ = ()


class Map(dict[str, Any]):
    """A YAML mapping that remembers its own line, and that of each key."""

    __slots__ = ("line", "lines")
    line: int
    lines: dict[str, int]


class Seq(list[Any]):
    """A YAML list that remembers its own line, and that of each item."""

    __slots__ = ("line", "lines")
    line: int
    lines: list[int]


@dataclass(slots=True)
class _Open:
    """A collection that is still being read."""

    value: Map | Seq
    anchor: str | None
    first_value: int
    key: str | None = None
    height: int = 1
    merges: bool = False


@dataclass(slots=True)
class Tally:
    """The values of the files that were read so far, which count together against the limit."""

    values: int = 0


def as_typed(value: Any) -> Any:
    """The text of a scalar.

    Only integers and booleans whose spelling round-trips were converted.
    """
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float | Unquoted) else value


def line_of(document: Any, path: KeyPath) -> int | None:
    """The line of the deepest part of `path` that the document has."""
    line = getattr(document, "line", None)
    for key in path:
        try:
            line, document = document.lines[key], document[key]
        except (AttributeError, LookupError, TypeError):
            break
    return line


def parse(data: bytes | str, file: str, tally: Tally | None = None) -> list[Any]:
    """Parse YAML, and return its non-empty documents. Raises Invalid."""
    if len(data) > limits.FILE_BYTES:
        raise _refusal(INPUT_LIMIT, file, 1, f"the file is larger than {limits.FILE_BYTES >> 20} MiB")
    try:
        return _build(yaml.CBaseLoader(data), file, tally or Tally())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, decode(data, file), file) from None
    except yaml.reader.ReaderError as error:
        raise _not_text(error, data, file) from None


def decode(data: bytes | str, file: str) -> str:
    """The text as the parser sees it. Raises Invalid."""
    try:
        return str(yaml.reader.Reader(data).buffer).removeprefix("\ufeff").removesuffix("\0")
    except yaml.reader.ReaderError as error:
        raise _not_text(error, data, file) from None


def _not_text(error: yaml.reader.ReaderError, data: bytes | str, file: str) -> Invalid:
    line = data[: error.position].count(b"\n") + 1 if isinstance(data, bytes) else 1
    message = f"the file is not UTF-8 or UTF-16 text: {error.reason}"
    return _refusal(YAML_SYNTAX, file, line, message, "save it as UTF-8")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> Invalid:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = " ".join(filter(None, (error.problem, error.context)))
    if "nesting" in message:
        # The scanner looks ahead, and may reach its own limit before the parser reaches ours.
        return _refusal(INPUT_LIMIT, file, line, _TOO_DEEP)
    # The parser may notice a mistake only on the next line, or where its block ends.
    lines = ["", *text.splitlines(), ""]
    for number in (line, line - 1, error.context_mark.line + 1 if error.context_mark else line):
        for pattern, cause, remedy in _MISTAKES:
            if number < len(lines) and re.search(pattern, lines[number][:1000]):
                return _refusal(YAML_SYNTAX, file, number, f"{cause}: {message}", remedy)
    remedy = "check the indentation, and quote a value that holds ': ' or starts with a symbol"
    return _refusal(YAML_SYNTAX, file, line, message, remedy)


def _refusal(rule: Rule, file: str, line: int, message: str, remedy: str | None = None) -> Invalid:
    return Invalid([replace(rule.at((), message, remedy), file=file, line=line)])


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "0123456789+-.":
        if _INTEGER.fullmatch(text):
            return int(text)
        return Unquoted(text) if len(text) < 100 and _NUMBER.fullmatch(text) else text
    return Unquoted(text) if text in BOOLEANS else text


def _build(parser: Any, file: str, tally: Tally) -> list[Any]:
    documents: list[Any] = []
    duplicates: list[Finding] = []
    anchors: dict[str, tuple[Any, int, int]] = {}
    stack: list[_Open] = []
    top: Any = None
    values = tally.values
    value: Any
    while (event := parser.get_event()) is not None:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            value = event.value
            if top is not None and top.key is None and type(top.value) is Map:
                if value in top.value.lines:
                    message = f"duplicate key {value!r}, first given on line {top.value.lines[value]}"
                    path = (
                        *(len(each.value) if each.key is None else each.key for each in stack[:-1]),
                        value,
                    )
                    duplicates.append(replace(DUPLICATE_KEY.at(path, message), file=file, line=line))
                top.key, top.value.lines[value] = value, line
                top.merges |= value == "<<" and event.implicit[0]
                if event.anchor:
                    anchors[event.anchor] = (value, 1, 0)
                continue
            # Long text weighs more, or aliases of it would expand without bound.
            values += (size := 1 + len(value) // 64)
            if event.implicit[0]:
                value = _plain(value)
            if event.anchor:
                anchors[event.anchor] = (value, size, 0)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            value = Map() if kind is yaml.MappingStartEvent else Seq()
            value.line, value.lines = line, {} if kind is yaml.MappingStartEvent else []
            stack.append(top := _Open(value, event.anchor, values))
            values += 1
            if len(stack) > limits.NESTING:
                raise _refusal(INPUT_LIMIT, file, line, _TOO_DEEP)
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = stack.pop()
            value, line, top = done.value, done.value.line, stack[-1] if stack else None
            if done.merges:
                _merge(value, file)
            if done.anchor:
                anchors[done.anchor] = (value, values - done.first_value, done.height)
            if top is not None and top.height <= done.height:
                top.height = done.height + 1
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                message = f"alias *{event.anchor} names no finished anchor"
                raise _refusal(YAML_SYNTAX, file, line, message, "define it earlier, or quote the text")
            value, size, height = anchors[event.anchor]
            values += size
            if len(stack) + height > limits.NESTING:
                raise _refusal(INPUT_LIMIT, file, line, _TOO_DEEP)
            if top is not None:
                top.height = max(top.height, height + 1)
        else:
            anchors.clear()
            continue

        if values > limits.VALUES:
            counted = "aliases expanded" + (" and earlier files included" if tally.values else "")
            raise _refusal(INPUT_LIMIT, file, line, f"more than {limits.VALUES:,} values, {counted}")
        if top is None:
            if value is not None:
                documents.append(value)
        elif top.key is not None:
            top.value[top.key], top.key = value, None
        elif type(top.value) is Seq:
            top.value.append(value)
            top.value.lines.append(line)
        elif isinstance(value, str):
            top.key, top.value.lines[value] = value, line
        else:
            raise _refusal(YAML_SYNTAX, file, line, "a key must be text", "quote a value that starts with {{")
    if duplicates:
        raise Invalid(duplicates)
    tally.values = values
    return documents


def _merge(target: Map, file: str) -> None:
    """Apply the merge key: the mapping's own keys win, then earlier sources."""
    given, line = target.pop("<<"), target.lines.pop("<<")
    sources = given if isinstance(given, list) else [given]
    for source in sources:
        if not isinstance(source, Map):
            raise _refusal(YAML_SYNTAX, file, line, "<< takes a mapping or a list of mappings")
        for key, value in source.items():
            if key not in target:
                target[key], target.lines[key] = value, source.lines[key]


_RESOLVER: Any = yaml.resolver.Resolver()
_MAPPING = yaml.MappingStartEvent(None, None, True, flow_style=False), yaml.MappingEndEvent()
_LIST = yaml.SequenceStartEvent(None, None, True, flow_style=False), yaml.SequenceEndEvent()


@lru_cache(maxsize=4096, typed=True)
def _scalar(value: Any) -> yaml.ScalarEvent:
    if not isinstance(value, str):
        return yaml.ScalarEvent(
            None, None, (True, False), yaml.representer.SafeRepresenter().represent_data(value).value
        )
    style = "|" if "\n" in value else None
    # PyYAML leaves y, 1e3 and 08 unquoted, which kubectl then reads as a boolean or a number.
    if value in BOOLEANS or _NUMBER.fullmatch(value[:100].replace("_", "")):
        style = '"'
    reads_as_text = _RESOLVER.resolve(yaml.ScalarNode, value, (True, False)) == _RESOLVER.DEFAULT_SCALAR_TAG
    return yaml.ScalarEvent(None, None, (reads_as_text, True), str(value), style=style)


def _add_events(value: Any, events: list[yaml.Event]) -> None:
    if isinstance(value, dict):
        events.append(_MAPPING[0])
        for key, item in value.items():
            events.append(_scalar(key))
            _add_events(item, events)
        events.append(_MAPPING[1])
    elif isinstance(value, list | tuple):
        events.append(_LIST[0])
        for item in value:
            _add_events(item, events)
        events.append(_LIST[1])
    else:
        events.append(_scalar(value))


def _events(documents: Iterable[Any]) -> Iterator[yaml.Event]:
    yield yaml.StreamStartEvent()
    for document in documents:
        events: list[yaml.Event] = [yaml.DocumentStartEvent()]
        _add_events(document, events)
        yield from events
        yield yaml.DocumentEndEvent()
    yield yaml.StreamEndEvent()


_emit = partial(yaml.emit, Dumper=yaml.CSafeDumper, allow_unicode=True, width=1000)


def write(documents: Iterable[Any], stream: IO[str]) -> None:
    """Write YAML that kubectl reads back as the same data, one document at a time.

    The emitter is given events, as PyYAML's own way to those takes several times as long as the rest.
    """
    _emit(_events(documents), stream)


def dump(documents: Iterable[Any]) -> str:
    """YAML that kubectl reads back as the same data."""
    return str(_emit(_events(documents)))


def read_bytes(path: Path) -> bytes:
    """Read a file, up to one byte past the size limit, which the parser then refuses."""
    with path.open("rb") as stream:
        return stream.read(limits.FILE_BYTES + 1)
