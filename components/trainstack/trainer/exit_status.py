"""Whether a command exits 0 although its training has failed.

The script is run on paper, with one program failing and the others succeeding. Where we cannot tell which way
it goes, it goes both ways. The status is lost if every way that passes the failure ends in 0.
"""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from trainstack.trainer import shell, shell_grammar
from trainstack.trainer.shell import ASSIGNMENT, Call, Place, Script
from trainstack.trainer.shell_grammar import (
    Block,
    Branches,
    Chain,
    Function,
    Group,
    If,
    Node,
    Simple,
    UnreadableScript,
    While,
)

#: A status is one of these. FAILED is the training's own, and OTHER any other but 0.
_OK, _FAILED, _OTHER = "0", "\2", "1"
_UNKNOWN = shell.UNKNOWN
#: Begins the value of `$!`, which goes on with the status that waiting for it gives.
_JOB = "\3"
_MOST_WAYS, _MOST_STEPS, _DEEPEST_CALL, _ROUNDS = 64, 20_000, 3, 2
_NEVER_FAIL = {":", "true", "echo", "printf", "tee", "cat", "sleep", "date", "sync"}
_CHECKS = {"[", "[[", "test", "grep", "egrep", "cmp", "diff"}
#: Files that are sourced to prepare an environment, and are known to set no option of the shell.
_ENVIRONMENTS = re.compile(r"(/|\s)(activate|conda\.sh|\.bashrc|\.?profile|\.env)\b|conda shell|shell hook")
_REFERENCE = re.compile(r"\$(?:\{(\w+|[?!]|PIPESTATUS\[\d\])(?::?-\w*)?\}|(\w+|[?!]))")
_OPTION_NAMES = {"e": "errexit", "errexit": "errexit", "pipefail": "pipefail"}


class _CannotTell(Exception):
    """The script does something that may keep the status in a way that we do not follow."""


class _Way(NamedTuple):
    """The state of the shell on one way through the script."""

    status: str = _OK
    has_failed: bool = False
    #: `exit`, `return`, `break` or `continue`, while commands are being skipped for it.
    leaving: str = ""
    options: frozenset[str] = frozenset()
    #: Those variables that hold a status or a job, with `!` and the items of PIPESTATUS.
    variables: frozenset[tuple[str, str]] = frozenset()

    def value(self, word: str) -> str:
        """The status or the job that a word stands for."""
        word = word.replace('"', "")
        if reference := _REFERENCE.fullmatch(word):
            name = reference[1] or reference[2]
            name = "PIPESTATUS[0]" if name == "PIPESTATUS" else name
            return self.status if name == "?" else dict(self.variables).get(name, _UNKNOWN)
        return _UNKNOWN if not re.fullmatch("[0-9]{1,3}", word) else _OTHER if int(word) % 256 else _OK

    def assigning(self, values: dict[str, str]) -> "_Way":
        merged = dict(self.variables) | values
        return self._replace(variables=frozenset(item for item in merged.items() if item[1] != _UNKNOWN))

    def ending(self, status: str) -> "set[_Way]":
        """The ways on from a command with that status."""
        return {self._replace(status=each) for each in ((_OK, _OTHER) if status == _UNKNOWN else (status,))}


class _Context(NamedTuple):
    """Where a command stands."""

    place: Place = ()
    #: In a condition, or before `&&` or `||`, where `set -e` does not act.
    is_tested: bool = False
    #: The script has a branch for its failure.
    is_checked: bool = False
    #: It runs only under some condition.
    is_conditional: bool = False
    reads_pipe: bool = False
    calls_deep: int = 0


def is_lost(script: Script, failing: Call, trainers: Container[Place]) -> bool:
    """Whether the command is certain to exit 0 after this call fails. `trainers` are all calls that train."""
    if () not in script.shells or not failing.env.keys().isdisjoint(shell.OPTION_VARIABLES):
        return False
    try:
        run = _Run(script, {call.place: call for call in script.calls}, failing.words, trainers)
        statuses = {way.status for way in run.shell((), _Way(), _Context()) if way.has_failed}
    except (_CannotTell, UnreadableScript):
        return False
    return statuses == {_OK}


def _with_options(options: frozenset[str], words: Iterable[str]) -> frozenset[str]:
    """The options after these arguments of `set` or of a shell."""
    result, remaining = set(options), (word.strip("'\"") for word in words)
    for word in remaining:
        if "$" in word or shell.UNKNOWN in word:
            raise _CannotTell
        if word == "--" or word[:1] not in ("-", "+"):
            break
        letters = "" if word.startswith("--") else word[1:]
        names = {next(remaining, "") if letter in "oO" else letter for letter in letters}
        known = {_OPTION_NAMES[name] for name in names if name in _OPTION_NAMES}
        result = result | known if word[0] == "-" else result - known
    return frozenset(result)


def _outcome_of_test(way: _Way, words: tuple[str, ...]) -> str:
    """The status of a test; known only where it compares a status with 0."""
    match [word.strip("'\"") for word in words[1:] if word not in ("]", "]]")]:
        case [left, "-eq" | "=" | "==" | "-ne" | "!=" | "-gt" as operator, "0"] if "$" in left:
            if (value := way.value(left)) in (_OK, _FAILED, _OTHER):
                return _OK if (value == _OK) == (operator in ("-eq", "=", "==")) else _OTHER
    return _UNKNOWN


@dataclass
class _Run:
    script: Script
    calls: dict[Place, Call]
    failing: tuple[str, ...]
    trainers: Container[Place]
    functions: dict[tuple[Place, str], Node] = field(default_factory=dict)
    steps: int = 0

    def shell(self, place: Place, way: _Way, context: _Context) -> set[_Way]:
        """Run the shell that is started at this place."""
        started = self.script.shells[place]
        fresh = _Way(has_failed=way.has_failed, options=_with_options(frozenset(), started.invocation[1:]))
        inner = _Context(place, is_conditional=context.is_conditional)
        return _after_subshell(way, self.block(shell_grammar.parse(started.statements), {fresh}, inner))

    def block(self, block: Block, ways: set[_Way], context: _Context) -> set[_Way]:
        for chain in block:
            ways = {
                after for way in ways for after in ({way} if way.leaving else self.chain(chain, way, context))
            }
            if len(ways) > _MOST_WAYS:
                raise _CannotTell
        return ways

    def chain(self, chain: Chain, start: _Way, context: _Context) -> set[_Way]:
        ways = {start}
        operators = [pipeline.operator for pipeline in chain.pipelines]
        for number, pipeline in enumerate(chain.pipelines):
            following = operators[number + 1 :]
            # In bash, `!` holds off only a `set -e` that came before it.
            is_excused = pipeline.is_negated and any("errexit" in way.options for way in ways)
            inner = context._replace(
                is_tested=context.is_tested or bool(following) or is_excused,
                is_checked=context.is_checked or "||" in following,
                is_conditional=context.is_conditional or bool(pipeline.operator),
            )
            skipped = {
                way
                for way in ways
                if way.leaving or pipeline.operator == ("||" if way.status == _OK else "&&")
            }
            ran = {after for way in ways - skipped for after in self.pipeline(pipeline.commands, way, inner)}
            ways = skipped | ({_negated(way) for way in ran} if pipeline.is_negated else ran)
        if chain.in_background:
            jobs = _after_subshell(start, ways)
            return {way.assigning({"!": _JOB + way.status})._replace(status=_OK) for way in jobs}
        return ways

    def pipeline(self, commands: tuple[Node, ...], start: _Way, context: _Context) -> set[_Way]:
        if len(commands) == 1:
            return self.command(commands[0], start, context)
        outcomes: set[tuple[bool, tuple[str, ...]]] = {(start.has_failed, ())}
        for number, command in enumerate(commands):
            ends = self.command(command, start, context._replace(reads_pipe=number > 0))
            outcomes = {
                (failed or end.has_failed, (*earlier, end.status))
                for failed, earlier in outcomes
                for end in ends
            }
            if len(outcomes) > _MOST_WAYS:
                raise _CannotTell
        ways = set()
        for has_failed, statuses in outcomes:
            failures = [status for status in statuses if status != _OK]
            status = failures[-1] if failures and "pipefail" in start.options else statuses[-1]
            ways.add(self.finished(start._replace(status=status, has_failed=has_failed), statuses, context))
        return ways

    def finished(self, way: _Way, statuses: tuple[str, ...], context: _Context) -> _Way:
        """Set PIPESTATUS after a command, and apply `set -e`."""
        if shell.program(self.script.shells[context.place].invocation[0]) == "bash":
            items = {f"PIPESTATUS[{n}]": statuses[n] if n < len(statuses) else _UNKNOWN for n in range(10)}
            way = way.assigning(items)
        stops = way.status != _OK and "errexit" in way.options and not context.is_tested
        return way._replace(leaving="exit") if stops and not way.leaving else way

    def command(self, node: Node, way: _Way, context: _Context) -> set[_Way]:
        self.steps += 1
        if self.steps > _MOST_STEPS:
            raise _CannotTell
        tested = context._replace(is_tested=True, is_checked=True)
        branch = context._replace(is_conditional=True)
        match node:
            case Function(name, body):
                self.functions[context.place, name] = body
                return way.ending(_OK)
            case Group(body, is_subshell=False):
                return self.block(body, {way}, context)
            case Group(body):
                ends = _after_subshell(way, self.block(body, {way}, context))
            case Simple():
                ends = self.simple(node, way, context)
            case If(condition, then, otherwise):
                holds, fails, left = _split(self.block(condition, {way}, tested))
                fails = self.block(otherwise, fails, branch) if otherwise else _succeeding(fails)
                return self.block(then, holds, branch) | fails | left
            case While():
                return self.loop(node, way, tested, branch)
            case Branches(branches, None):
                return {end for body in branches for end in self.block(body, {way}, branch)}
            case Branches((body,), str(variable)):
                ways = self.block(body, {way.assigning({variable: _UNKNOWN})}, branch)
                return _resumed(ways, "break", "continue")
        return {self.finished(end, (end.status,), context) for end in ends}

    def loop(self, loop: While, start: _Way, tested: _Context, branch: _Context) -> set[_Way]:
        """The ways that leave a loop within a few rounds. Later rounds bring no other."""
        ways, done = {start._replace(status=_OK)}, set()
        for _ in range(_ROUNDS):
            entering = set()
            for way in ways:
                holds, fails, left = _split(self.block(loop.condition, {way}, tested))
                entering |= fails if loop.is_until else holds
                done |= left | {
                    end._replace(status=way.status) for end in (holds if loop.is_until else fails)
                }
            after = _resumed(self.block(loop.body, entering, branch), "continue")
            ways = {way for way in after if not way.leaving}
            done |= after - ways
        return _resumed(done, "break")

    def simple(self, node: Simple, way: _Way, context: _Context) -> set[_Way]:
        words = node.words[node.words[0] in ("export", "declare", "local", "readonly", "typeset") :]
        assignments = [found for word in words if (found := ASSIGNMENT.fullmatch(word))]
        if len(words) < len(node.words) or len(assignments) == len(words):
            return _assigned(way, assignments, context)
        while ASSIGNMENT.fullmatch(words[0]):
            words = words[1:]
        if body := self.functions.get((context.place, words[0])):
            if context.calls_deep == _DEEPEST_CALL:
                raise _CannotTell
            ends = self.command(body, way, context._replace(calls_deep=context.calls_deep + 1))
            return _resumed(ends, "return")
        if (built_in := self.built_in(words, way)) is not None:
            return built_in
        ends = self.program(node, words, way, context)
        replaces_shell = words[0] == "exec" and words[1:]
        return {end._replace(leaving="exit") for end in ends} if replaces_shell else ends

    def built_in(self, words: tuple[str, ...], way: _Way) -> set[_Way] | None:
        """Run a command that acts on the shell itself; None for any other."""
        match words:
            case ("exit" | "return" as leaving, *code):
                status = way.value(code[0]) if code else way.status
                return way._replace(leaving=leaving).ending(_UNKNOWN if status[0] == _JOB else status)
            case ("break" | "continue" as leaving,):
                return way._replace(leaving=leaving).ending(_OK)
            case ("set", *options):
                return way._replace(options=_with_options(way.options, options)).ending(_OK)
            case ("wait", *jobs):
                job = way.value(jobs[-1]) if jobs else _JOB + _OK
                return way.ending(job[1:] if job[0] == _JOB and "-n" not in jobs else _UNKNOWN)
            case ("trap", action, *events) if {"EXIT", "0", "ERR", "CHLD", "DEBUG"} & set(
                map(str.upper, events)
            ):
                names = re.findall(r"[\w.-]+", action)
                if {"exit", "kill", "exec"} & set(names) or not {"rm", "echo", "cp"} & set(names[:1]):
                    raise _CannotTell
                return way.ending(_OK)
            case ("." | "source" | "eval", *_) if not _ENVIRONMENTS.search(" ".join(words)):
                if way.has_failed:
                    raise _CannotTell
                strict = way._replace(options=frozenset(_OPTION_NAMES.values()))
                return way.ending(_OK) | strict.ending(_OK)
            case ("let" | "read" | "unset", *_) | ("printf", "-v", *_):
                return way._replace(variables=frozenset()).ending(_OK if words[0] == "unset" else _UNKNOWN)
            case ("break" | "continue" | "shopt" | "alias" | "builtin" | "setopt" | "coproc", *_):
                raise _CannotTell
        return None

    def program(self, node: Simple, words: tuple[str, ...], way: _Way, context: _Context) -> set[_Way]:
        """Run a program. It succeeds, unless it is the failing one or the script may use it to find out."""
        place = (*context.place, node.index)
        values = [way.value(found[0]) for word in node.words for found in _REFERENCE.finditer(word)]
        if place in self.script.shells:
            if _FAILED in values or _FAILED in dict(way.variables).values():
                raise _CannotTell
            return self.shell(place, way, context)
        call = self.calls.get(place)
        name = call.program if call else words[0]
        if call and call.words == self.failing and place in self.trainers:
            return way._replace(has_failed=True).ending(_FAILED)
        if call and call.words[:2] in (("sleep", "infinity"), ("sleep", "inf"), ("tail", "-f")):
            return way.ending(_UNKNOWN)
        if name in _NEVER_FAIL or name == "false":
            return way.ending(_OTHER if name == "false" else _OK)
        if name in ("[", "[[", "test"):
            return way.ending(_outcome_of_test(way, words))
        if not way.has_failed:
            return way.ending(_UNKNOWN if context.is_checked or name in _CHECKS else _OK)
        if name in ("kill", "pkill", "killall") and not any(value[0] == _JOB for value in values):
            # It may signal the shell itself.
            raise _CannotTell
        is_filter = context.reads_pipe and not any(re.fullmatch(r"-\w*q\w*", word) for word in words)
        checks = (name in _CHECKS or context.is_checked) and not is_filter
        is_retry = place in self.trainers and context.is_conditional
        is_told = _FAILED in values or shell.UNKNOWN in name or words[-1] == "]]"
        return way.ending(_UNKNOWN if checks or is_retry or is_told else _OK)


def _assigned(way: _Way, assignments: list[re.Match[str]], context: _Context) -> set[_Way]:
    values = {found[1]: _UNKNOWN if found[2] else way.value(found[3]) for found in assignments}
    # The status of `x=$(command)` is the command's.
    runs_command = any("$(" in found[3] or "`" in found[3] for found in assignments)
    return way.assigning(values).ending(_UNKNOWN if runs_command and context.is_checked else _OK)


def _after_subshell(before: _Way, ends: set[_Way]) -> set[_Way]:
    return {before._replace(status=end.status, has_failed=end.has_failed) for end in ends}


def _negated(way: _Way) -> _Way:
    return way if way.leaving else way._replace(status=_OTHER if way.status == _OK else _OK)


def _succeeding(ways: set[_Way]) -> set[_Way]:
    return {way._replace(status=_OK) for way in ways}


def _resumed(ways: set[_Way], *reasons: str) -> set[_Way]:
    """The ways, of which those that were leaving for one of these reasons go on."""
    return {way._replace(leaving="") if way.leaving in reasons else way for way in ways}


def _split(ways: set[_Way]) -> tuple[set[_Way], set[_Way], set[_Way]]:
    """The ways on which a condition holds, those on which it fails, and those that left within it."""
    left = {way for way in ways if way.leaving}
    holds = {way for way in ways - left if way.status == _OK}
    return holds, ways - left - holds, left
