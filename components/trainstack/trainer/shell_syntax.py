"""Split a shell script into simple commands, each with its words still quoted and unexpanded."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_BLANK = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
_REDIRECTION = re.compile(r"(?:[0-9]?(?:<<<|<<-?|>>|[<>]&?)|&>>?)[ \t]*")
_SEPARATOR = re.compile(r"&&|\|\||;;|\|&|[;&|()\n]")
_PAIRS = {"$(": ")", "${": "}", "(": ")", '"': '"', "'": "'", "`": "`"}
_DEEPEST = 20


class UnreadableScript(ValueError):
    """The script has a quote that is never closed, or nests too deeply."""


class Statement(NamedTuple):
    """One simple command of a script."""

    words: list[str]
    #: The operator that ends it, such as `&&` or a newline.
    end: str
    #: Its here-document, if it has one.
    stdin: list[str]


def end_of_group(text: str, start: int, depth: int = 0) -> int:
    """Where the quotation, substitution or escape at `start` ends; for a plain character, after that."""
    if text[start] == "\\":
        return start + 2
    opener = next((each for each in _PAIRS if text.startswith(each, start)), None)
    if opener is None:
        return start + 1
    closer, position = _PAIRS[opener], start + len(opener)
    nested = {"'": "", "`": "\\", '"': "\\$`"}.get(opener, "\\$`\"'(")
    while position < len(text) and depth < _DEEPEST:
        if text[position] == closer:
            return position + 1
        position = end_of_group(text, position, depth + 1) if text[position] in nested else position + 1
    raise UnreadableScript(opener)


def _end_of_word(text: str, position: int) -> int:
    # A parenthesis after = opens a bash array.
    while position < len(text) and (
        text[position] not in " \t\n;&|()<>" or text.endswith("=(", 0, position + 1)
    ):
        position = end_of_group(text, position)
    return position


def statements(script: str) -> Iterator[Statement]:
    """The script's simple commands in order, without their redirections. Raises Unreadable."""
    script += "\n"
    position = 0
    words: list[str] = []
    stdin: list[str] = []
    line: list[Statement] = []
    here_documents: list[tuple[str, list[str]]] = []
    while position < len(script):
        if blank := _BLANK.match(script, position):
            position = blank.end()
        elif redirection := _REDIRECTION.match(script, position):
            position = _end_of_word(script, redirection.end())
            if redirection[0].count("<") == 2:
                here_documents.append((script[redirection.end() : position].strip("'\"\\"), stdin))
        elif separator := _SEPARATOR.match(script, position):
            position = separator.end()
            line.append(Statement(words, separator[0], stdin))
            words, stdin = [], []
            if separator[0] == "\n":
                for delimiter, lines in here_documents:
                    position = _read_here_document(script, position, delimiter, lines)
                yield from line
                line, here_documents = [], []
        else:
            start, position = position, _end_of_word(script, position)
            words.append(script[start:position])
    yield from (*line, Statement(words, "\n", stdin))


def _read_here_document(script: str, position: int, delimiter: str, lines: list[str]) -> int:
    while position < len(script):
        end = script.index("\n", position)
        text, position = script[position:end], end + 1
        if text.strip() == delimiter:
            break
        lines.append(text)
    return position
