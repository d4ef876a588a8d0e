"""Parse a shell script: into simple commands, whose words stay quoted and unexpanded, and into a tree of those."""

import re
from collections import deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_BLANK = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
_REDIRECTION = re.compile(r"(?:[0-9]?(?:<<<|<<-?|>>|[<>]&?)|&>>?)[ \t]*")
_SEPARATOR = re.compile(r"&&|\|\||;;|\|&|[;&|()\n]")
_PAIRS = {"$(": ")", "${": "}", "(": ")", '"': '"', "'": "'", "`": "`"}
_DEEPEST_QUOTING = 20
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "{", "}", "!", "esac"}
_DEEPEST = 30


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
    while position < len(text) and depth < _DEEPEST_QUOTING:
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


@dataclass(frozen=True)
class Simple:
    """A simple command."""

    #: Its place among the script's statements.
    index: int
    #: Still quoted. Arithmetic, as in `((n += 1))`, is given as a bare `let`.
    words: tuple[str, ...]


@dataclass(frozen=True)
class Group:
    """Commands in braces, or in the parentheses of a subshell."""

    body: "Block"
    is_subshell: bool


@dataclass(frozen=True)
class If:
    """A condition. An `elif` is another one, in `otherwise`."""

    condition: "Block"
    then: "Block"
    otherwise: "Block"


@dataclass(frozen=True)
class While:
    """A loop with `while` or `until`."""

    condition: "Block"
    body: "Block"
    is_until: bool


@dataclass(frozen=True)
class Branches:
    """The branches of a `case`, or the body of a `for`: any one of them may run."""

    branches: tuple["Block", ...]
    #: That of a `for`; None for a `case`.
    variable: str | None = None


@dataclass(frozen=True)
class Function:
    """The definition of a function."""

    name: str
    body: "Node"


Node = Simple | Group | If | While | Branches | Function


class Pipe(NamedTuple):
    """One command, or several joined by `|`."""

    #: `&&` or `||`; empty for the first of a chain.
    operator: str
    commands: tuple[Node, ...]
    is_negated: bool


class Chain(NamedTuple):
    """Pipelines joined by `&&` and `||`."""

    pipelines: tuple[Pipe, ...]
    in_background: bool


Block = tuple[Chain, ...]


def parse(statements: Sequence[Statement]) -> Block:
    """The script's structure. Raises Unreadable."""
    return _Parser(deque(_tokens(statements))).block(until=("",))


def _tokens(statements: Sequence[Statement]) -> Iterator[str | Simple]:
    """Keywords and operators as text, and simple commands."""
    for index, (words, end, _) in enumerate(statements):
        start = 0
        while start < len(words):
            if words[start] in _KEYWORDS:
                yield words[start]
                start += 1
            elif words[start] == "function" and words[start + 2 : start + 3] == ["{"]:
                yield from (Simple(index, (words[start + 1],)), "(", ")")
                start += 2
            else:
                yield Simple(index, tuple(words[start:]))
                break
        yield {"\n": ";", "|&": "|"}.get(end, end)


@dataclass
class _Parser:
    tokens: deque[str | Simple]
    depth: int = 0

    def peek(self) -> str | Simple:
        return self.tokens[0] if self.tokens else ""

    def take(self, *wanted: str) -> str:
        """Remove and return the next token if it is one of these; else return nothing."""
        return str(self.tokens.popleft()) if self.peek() in wanted else ""

    def expect(self, wanted: str) -> None:
        if not self.take(wanted):
            raise UnreadableScript(wanted)

    def skip_newlines(self) -> None:
        while self.take(";"):
            pass

    def skip_parentheses(self) -> None:
        """Pass over all up to the `)` that closes a `(` which has been taken."""
        unclosed = 1
        while unclosed and self.tokens:
            token = self.tokens.popleft()
            unclosed += (token == "(") - (token == ")")

    def block(self, until: Container[object]) -> Block:
        chains = []
        self.skip_newlines()
        while self.peek() not in until:
            pipelines = [self.pipeline("")]
            while operator := self.take("&&", "||"):
                pipelines.append(self.pipeline(operator))
            chains.append(Chain(tuple(pipelines), bool(self.take("&"))))
            self.skip_newlines()
        return tuple(chains)

    def closed_block(self, closer: str) -> Block:
        body = self.block(until=(closer,))
        self.expect(closer)
        return body

    def pipeline(self, operator: str) -> Pipe:
        self.skip_newlines()
        is_negated = bool(self.take("!"))
        commands = [self.command()]
        while self.take("|"):
            commands.append(self.command())
        return Pipe(operator, tuple(commands), is_negated)

    def command(self) -> Node:
        self.skip_newlines()
        self.depth += 1
        if self.depth > _DEEPEST or not self.tokens:
            raise UnreadableScript("a command")
        node = self._command(self.tokens.popleft())
        # What is left of a redirection such as `> >(tee log)`.
        while self.take("("):
            self.skip_parentheses()
        self.depth -= 1
        return node

    def _command(self, first: str | Simple) -> Node:
        match first:
            case "(" if self._is_arithmetic():
                self.skip_parentheses()
                return Simple(-1, ("let",))
            case "(" | "{":
                return Group(self.closed_block(")" if first == "(" else "}"), is_subshell=first == "(")
            case "if":
                return self._if()
            case "while" | "until":
                return While(self.closed_block("do"), self.closed_block("done"), is_until=first == "until")
            case Simple(words=("for", *names)):
                if self.take("("):
                    self.skip_parentheses()
                self.skip_newlines()
                self.expect("do")
                return Branches((self.closed_block("done"),), names[0] if names else "")
            case Simple(words=("case", *_)):
                return self._case()
            case Simple(words=words) if self.peek() == "(" and self.tokens[1] == ")":
                self.tokens.popleft()
                self.tokens.popleft()
                return Function(words[-1], self.command())
            case Simple():
                return first
        raise UnreadableScript(first)

    def _is_arithmetic(self) -> bool:
        """Whether the `(` that was just taken opens `((…))`, and not a subshell within a subshell."""
        ahead, unclosed = iter(self.tokens), 0
        for token in ahead:
            unclosed += (token == "(") - (token == ")")
            if unclosed <= 0:
                return self.peek() == "(" and next(ahead, "") == ")"
        return False

    def _if(self) -> If:
        condition, then = self.closed_block("then"), self.block(until=("elif", "else", "fi"))
        if self.take("elif"):
            self.tokens.appendleft("if")
            return If(condition, then, (Chain((Pipe("", (self.command(),), False),), False),))
        self.take("else")
        return If(condition, then, self.closed_block("fi"))

    def _case(self) -> Branches:
        # Perhaps no pattern matches.
        branches: list[Block] = [()]
        while not self.take("esac"):
            while not self.take(")"):
                if not self.tokens:
                    raise UnreadableScript("case")
                self.tokens.popleft()
            branches.append(self.block(until=(";;", "esac")))
            self.take(";;")
            self.skip_newlines()
        return Branches(tuple(branches))
