"""The programs that a command starts, read through shells, `env` and the like, with variables expanded.

Words are text, with marks for what only the running pod knows.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainstack.trainer import shell_grammar

#: Stands for any text.
UNKNOWN = "\0"
#: Stands for a text that each pod has to itself, such as its name or address.
OWN_HOST = UNKNOWN + "host"
#: Encloses the name of an unset variable, which the shell replaces by nothing.
_UNSET = "\1"
_UNSET_NAME = re.compile("\1(\\w+)\1")

SHELLS = {"sh", "bash", "dash", "ash", "zsh"}
#: Through these, bash may get options that the command does not show.
OPTION_VARIABLES = ("SHELLOPTS", "BASH_ENV")
PYTHON = re.compile(r"python[0-9.]*")
LAUNCHERS = {"torchrun", "accelerate", "deepspeed", "mpirun", "mpiexec", "orterun"}
#: Programs that take options of their own, and then a command to run.
_PREFIXES = {"exec", "time", "nohup", "nice", "stdbuf", "timeout", "tini", "dumb-init", "numactl"}
#: The same, after the word `run`.
_RUNNERS = {"uv", "poetry", "conda", "mamba", "micromamba", "pixi"}
_OPENERS, _CLOSERS = {"if", "case", "for", "while", "until", "{"}, {"fi", "esac", "done", "}"}
_KEYWORDS = _OPENERS | _CLOSERS | {"then", "elif", "else", "do", "!"}
_TESTS = {"[", "[[", "test", "grep", "false"}
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_PLAIN_REFERENCE = re.compile(r"\$([A-Za-z_]\w*|[0-9@*#?$!-])")
_BRACED_REFERENCE = re.compile(r"\$\{(\w+|[@*])(?:(:?)([-=?])(.*))?\}", re.DOTALL)
#: Longer scripts and values, and shells within more shells, are taken for unknown.
_LONGEST, _DEEPEST, _MOST_SHELLS = 65536, 4, 64
_SHEBANG = re.compile(r"#! *(?:\S*/env +(?:-S +)?)?(.*)")

#: Where a command stands: the index of its statement in each shell around it, from the outermost.
Place = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class KnownFiles:
    """Files that the container has. They are a part of a cache's key, and too many to hash for each job."""

    #: By path, the content and whether it is executable.
    by_path: Mapping[str, tuple[bytes, bool]]


NO_FILES = KnownFiles({})


@dataclass(frozen=True)
class Call:
    """One program that is started."""

    words: tuple[str, ...]
    #: Its variables, as far as they are known.
    env: Mapping[str, str]
    #: No condition stands before it.
    certain: bool
    #: It may have any other variable, as from envFrom or a script that was sourced.
    open_env: bool
    stdin: str = ""
    place: Place = ()

    @property
    def program(self) -> str:
        """The program's name, without its folder."""
        return program(self.words[0])


@dataclass(frozen=True)
class StartedShell:
    """A shell that is given its script with -c, or in a file that we know."""

    #: The shell and its options.
    invocation: tuple[str, ...]
    statements: list[shell_grammar.Statement]


@dataclass
class Script:
    """The programs that a command starts, and the unset variables that would stop it."""

    files: KnownFiles
    calls: list[Call] = field(default_factory=list)
    #: Unset variables at which the shell is sure to stop, as with `${NAME:?}` or `set -u`.
    stops_at: list[str] = field(default_factory=list)
    shells: dict[Place, StartedShell] = field(default_factory=dict)


def program(word: str) -> str:
    """The name of the program that a word runs, without its folder."""
    return word.rpartition("/")[2]


def unset_in(word: str) -> list[str]:
    """The unset variables that the word was made from."""
    return _UNSET_NAME.findall(word)


def received(word: str) -> str:
    """The word as the program gets it."""
    return _UNSET_NAME.sub("", word)


def read(
    words: Sequence[str],
    env: Mapping[str, str],
    absent: frozenset[str],
    files: KnownFiles = NO_FILES,
    *,
    open_env: bool,
) -> Script:
    """Follow a command, also into those of the files that it runs as shell scripts.

    Variables that `env` lacks are unset if in `absent`; the image may have any other.
    """
    script = Script(files)
    _Shell(script, dict(env), absent, open_env).start(list(words), {}, "")
    return script


@dataclass
class _Shell:
    script: Script
    exported: dict[str, str]
    absent: frozenset[str]
    open_env: bool
    certain: bool = True
    #: Of the statement that is being followed.
    place: Place = ()
    arguments: Sequence[str] = ()
    unexported: dict[str, str] = field(default_factory=dict)
    options: set[str] = field(default_factory=set)

    def _file(self, word: str) -> tuple[str, str, bool]:
        path = "" if ".." in word else posixpath.normpath(posixpath.join(self.exported.get("PWD", ""), word))
        known = self.script.files.by_path
        if path not in known or len(self.script.shells) >= _MOST_SHELLS:
            return "", "", False
        content, is_executable = known[path]
        return path, content.decode(errors="replace"), is_executable

    def start(self, words: list[str], assigned: dict[str, str], stdin: str) -> None:
        """Record a program, or follow it if it only starts others."""
        self.exported |= {"PWD": UNKNOWN} if {"--directory", "--cwd"} & set(words) else {}
        words = _without_prefixes(words, assigned)
        if not words:
            return
        env = self.exported | assigned
        _, text, is_executable = self._file(words[0])
        shebang = _SHEBANG.match(text) if is_executable and "/" in words[0] else None
        run = [*shebang[1].split(), *words] if shebang else words
        options, rest = _shell_options(run[1:]) if program(run[0]) in SHELLS else (set(), [])
        file, text, _ = self._file(rest[0] if rest and options.isdisjoint("cns") else "")
        text, arguments = (rest[0], rest[1:]) if rest and "c" in options else (text, rest)
        if rest and (file or "c" in options) and len(text) <= _LONGEST and len(self.place) < _DEEPEST:
            inner = replace(self, exported=env, unexported={}, options=options, arguments=arguments)
            inner.exported |= {"BASH_SOURCE": file} if file else {}
            try:
                statements = list(shell_grammar.statements(text))
                inner.run(statements)
                self.script.shells[self.place] = StartedShell(tuple(run[: -len(rest)]), statements)
                return
            except shell_grammar.UnreadableScript:
                pass
        self.script.calls.append(Call(tuple(words), env, self.certain, self.open_env, stdin, self.place))

    def run(self, statements: list[shell_grammar.Statement]) -> None:
        reached, blocks, is_guarded = self.certain, 0, False
        #: For each open parenthesis, whether a condition stands before it.
        subshells: list[bool] = []
        around = self.place
        # In a function, a subshell or the background, a `cd` does not act on just the statements after it.
        is_straight = not any(end in ("(", "&") or "function" in words for words, end, _ in statements)
        for index, (words, end, stdin) in enumerate(statements):
            self.place = (*around, index)
            is_conditional = is_guarded or any(subshells)
            if end == "(":
                subshells.append(is_guarded)
            elif end == ")" and subshells:
                subshells.pop()
            words = words[2:] if words[:1] == ["function"] else words
            while words and words[0] in _KEYWORDS:
                blocks += (words[0] in _OPENERS) - (words[0] in _CLOSERS)
                if words[0] == "for" and words[1:]:
                    self.unexported[words[1]] = UNKNOWN
                words = [] if words[0] in ("for", "case") else words[1:]
            if not words:
                # A list goes on after a newline that follows its operator.
                is_guarded = is_guarded or end in ("&&", "||")
                continue
            self.certain = reached and not blocks and not is_conditional
            self._execute(words, "\n".join(stdin))
            if {"cd", "pushd", "popd", ".", "source", "eval"} & set(words[:2]):
                is_sure = is_straight and self.certain and words[0] == "cd" and words[-1].startswith("/")
                self.exported["PWD"] = " ".join(self._expand(words[-1])) if is_sure else UNKNOWN
            # `exit 1` only gives up. After another exit, or an exec, some pods may never get further.
            leaves = words[0] in ("exit", "exec") and words[1:] != ["1"] and words != ["exec"]
            reached = reached and not leaves
            is_guarded = end == "||" or (end == "&&" and (is_guarded or words[0] in _TESTS))

    def _execute(self, quoted: list[str], stdin: str) -> None:
        declares = quoted[0] in ("export", "declare", "readonly", "local", "typeset")
        if declares or all(map(ASSIGNMENT.fullmatch, quoted)):
            for word in quoted[declares:]:
                self._assign(word, exports=quoted[0] == "export" or "-x" in quoted or "a" in self.options)
            return
        assigned = {}
        while assignment := ASSIGNMENT.fullmatch(quoted[0]):
            assigned[assignment[1]] = " ".join(self._expand(assignment[3], splits=False))
            quoted = quoted[1:]
        words = [each for word in quoted for each in self._expand(word)]
        match words:
            case ["set", *options]:
                self.options |= _shell_options(options)[0]
                self.options -= {letter for word in options if word[:1] == "+" for letter in word}
                self.arguments = () if _shell_options(options)[1] else self.arguments
            case ["shift", *_]:
                self.arguments = ()
            case ["." | "source" | "eval", *_]:
                self.open_env = True
                call = Call(tuple(words), dict(self.exported), self.certain, True, place=self.place)
                self.script.calls.append(call)
            case ["unset" | "read", *names]:
                for name in names:
                    self.unexported.pop(name, None)
                    self.exported[name] = UNKNOWN
            case _:
                self.start(words, assigned, stdin)

    def _assign(self, word: str, *, exports: bool) -> None:
        if assignment := ASSIGNMENT.fullmatch(word):
            name, appends, text = assignment.groups()
            value = " ".join(self._expand(text, splits=False))
            is_known = self.certain and not appends and not text.startswith("(") and len(value) <= _LONGEST
            value = value if is_known else UNKNOWN
        elif word in self.unexported or word in OPTION_VARIABLES:
            name, value = word, self.unexported.get(word, UNKNOWN)
        else:
            # As in `export $(cat .env)`.
            self.open_env = self.open_env or "$" in word or "`" in word
            return
        self.unexported.pop(name, None)
        (self.exported if exports or name in self.exported else self.unexported)[name] = value

    def _lookup(self, name: str) -> str | None:
        """A variable's value; None if it is sure to be unset."""
        if name in ("@", "*"):
            return " ".join(self.arguments[1:]) or UNKNOWN
        if name.isdigit():
            return {str(index): word for index, word in enumerate(self.arguments)}.get(name, UNKNOWN)
        if (value := self.unexported.get(name, self.exported.get(name))) is not None:
            return value
        if name in ("HOSTNAME", "RANDOM"):
            return OWN_HOST
        return None if name in self.absent and not self.open_env else UNKNOWN

    def _variable(self, name: str, colon: str = "", operator: str = "", default: str = "") -> str:
        value = self._lookup(name)
        if operator in ("-", "=") and (value is None or (colon and not received(value))):
            value = " ".join(self._expand(default, splits=False))
            if operator == "=":
                self.unexported[name] = value if self.certain else UNKNOWN
        if value is None and self.certain and (operator == "?" or "u" in self.options):
            self.script.stops_at.append(name)
        return f"{_UNSET}{name}{_UNSET}" if value is None else value

    def _substitute(self, text: str) -> str:
        """The value of one `$…` or of a command in backticks."""
        if reference := _PLAIN_REFERENCE.fullmatch(text) or _BRACED_REFERENCE.fullmatch(text):
            return self._variable(*reference.groups(""))
        if text.startswith("${"):
            return UNKNOWN
        command = text.strip("$()`")
        if command in ("hostname", "hostname -i", "hostname -I", "hostname -f", "hostname -s"):
            return OWN_HOST
        # What the kubelet left of `$(NAME)` is run as a command, which is not found and prints nothing.
        is_left_over = command in self.absent and not self.open_env and not text.startswith("$((")
        return f"{_UNSET}{command}{_UNSET}" if is_left_over else UNKNOWN

    def _expand(self, word: str, *, splits: bool = True) -> list[str]:
        """The fields that a word becomes."""
        if word == '"$@"' and self.arguments[1:]:
            return list(self.arguments[1:])
        fields, position, in_quotes = [""], 0, False
        while position < len(word) and len(fields[-1]) <= _LONGEST:
            character, start = word[position], position
            position += 1
            if character == '"':
                in_quotes = not in_quotes
            elif character == "'" and not in_quotes:
                position = shell_grammar.end_of_group(word, start)
                fields[-1] += word[start + 1 : position - 1]
            elif character == "\\":
                escaped, position = word[position : position + 1], position + 1
                keeps_backslash = in_quotes and escaped not in '$`"\\\n'
                fields[-1] += "\\" * keeps_backslash + escaped.strip("\n")
            elif (plain := _PLAIN_REFERENCE.match(word, start)) or word.startswith(("$(", "${", "`"), start):
                position = plain.end() if plain else shell_grammar.end_of_group(word, start)
                value = self._substitute(word[start:position])
                first, *others = re.split(r"\s+", value) if splits and not in_quotes else [value]
                fields[-1] += first
                fields += others
            else:
                fields[-1] += character
        if position < len(word):
            return [UNKNOWN]
        return [each for each in fields if each or word in ('""', "''")]


def _shell_options(words: Sequence[str]) -> tuple[set[str], Sequence[str]]:
    """The letters of the leading options of `sh` or `set`, and the words after them."""
    letters: set[str] = set()
    while words and words[0][:1] in ("-", "+"):
        option, words = words[0], words[1:]
        named = option[1:] if option[0] == "-" and option[:2] != "--" else ""
        if option.endswith("o") and words:
            named += {"nounset": "u", "allexport": "a"}.get(words[0], "") if named else ""
            words = words[1:]
        letters.update(named)
    return letters, words


def _without_prefixes(words: list[str], assigned: dict[str, str]) -> list[str]:
    """The command behind `exec`, `env`, `timeout` and the like. What `env` sets is added to `assigned`."""

    def is_known(word: str) -> bool:
        return program(word) in (*SHELLS, *LAUNCHERS, "env", "sshd") or bool(PYTHON.fullmatch(program(word)))

    while words[1:]:
        name = program(words[0])
        if name == "env" and not words[1].startswith("-"):
            words = words[1:]
            while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
                assigned[assignment[1]], words = assignment[3], words[1:]
        elif name == "exec" and not words[1].startswith("-"):
            words = words[1:]
        elif name in _PREFIXES or (name in _RUNNERS and words[1] == "run"):
            # Of `uv run --with deepspeed python`, the option's value is not the program.
            start = next(
                (i for i in range(1, len(words)) if is_known(words[i]) and words[i - 1] != "--with"), 0
            )
            if not start:
                break
            words = words[start:]
        else:
            break
    return words
