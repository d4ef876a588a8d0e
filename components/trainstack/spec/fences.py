"""A team's `jobsFrom` and `priorities`, which let CODEOWNERS decide who spends its quota.

A fence holds both ways. No other file says anything of the team's jobs, and the team's files hold nothing else.
A file has two names if a link leads to it. Either one puts it behind a fence, and it takes both to declare a job.
"""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from trainstack.findings import Finding, KeyPath, Rule, in_a_line, suggest
from trainstack.kube.documents import as_typed
from trainstack.spec import job_names
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec
from trainstack.spec.source import (
    INVALID_VALUE,
    JobPart,
    Origin,
    Source,
    fixed_start,
    is_for_anchors,
    placed,
    shortened,
)

OUTSIDE = Rule(
    "job-outside-fence",
    "error",
    "A file that is not in a team's `jobsFrom` declares or changes a job of that team.",
    "move it to one of the team's files",
)
OVERREACH = Rule(
    "fenced-file-overreaches",
    "error",
    "A file in a team's `jobsFrom` holds more than that team's jobs, or reaches outside the repository.",
    "move it to a file that the platform's owners review",
)
PRIORITY = Rule(
    "priority-not-allowed",
    "error",
    "A job takes a priority that its team's `priorities` do not list.",
    "take one that is listed, or have the platform's owners add this one",
)
NO_FOLDER = Rule(
    "fence-around-nothing",
    "warning",
    "A pattern of `jobsFrom` names a file or a folder that does not exist. If it is misspelt, the team's files are not fenced.",
    "correct the pattern, or add the team's first file",
)

#: The last part of a pattern that stands for all that a folder has of a kind, such as *.yaml.
_WHOLE_FOLDER = re.compile(r"\*+(\.[^/]*)?")
#: By a job's key, what sets a priority there. KAI reads the label; the other schedulers' labels are reserved.
_DIRECT_PRIORITIES = {"podSpec": ("priorityClassName", "priority"), "labels": ("priorityClassName",)}
_Parts = Sequence[str]


class _Pattern(NamedTuple):
    """One pattern of a `jobsFrom`."""

    team: str
    #: The folder that it starts from, as it was reached and without links.
    folders: tuple[Path, Path]
    #: What follows that folder.
    parts: _Parts

    @classmethod
    def of(cls, team: str, folder: Path, text: str) -> "_Pattern":
        """Read a pattern that was written in a file of that folder."""
        whole = Path(os.path.normpath(text))
        start = Path(whole.anchor, *(part for part in whole.parts if part == ".."))
        named = Path(os.path.abspath(shortened(folder / start)))
        return cls(team, (named, Path(os.path.realpath(named))), whole.parts[len(start.parts) :])

    def admits(self, names: tuple[Path, Path]) -> bool:
        """Whether a file matches, both as it was reached and without links."""
        return all(
            name.is_relative_to(folder) and _matches(self.parts, name.relative_to(folder).parts)
            for name, folder in zip(names, self.folders, strict=True)
        )

    def surroundings(self) -> Iterator[tuple[tuple[str, ...], _Parts]]:
        """Match what the team may be able to edit: in any case of letters, and all of a folder that is its own.

        Yields the fixed start of an absolute path, and a pattern for the rest. Both are in lower case.
        """
        parts = [part.lower() for part in self.parts]
        if parts[1:] and _WHOLE_FOLDER.fullmatch(parts[-1]):
            parts[-1] = "**"
        fixed = fixed_start("/".join(parts)).parts
        for folder in set(self.folders):
            yield (*_in_lower_case(folder), *fixed), parts[len(fixed) :]


def _in_lower_case(path: Path) -> tuple[str, ...]:
    return tuple(part.lower() for part in path.parts)


def _matches(pattern: _Parts, name: _Parts) -> bool:
    """Whether a path matches, part by part. `**` stands for any number of parts."""
    ends = {0}
    for part in pattern:
        if part == "**":
            ends = set(range(min(ends), len(name) + 1))
        else:
            ends = {end + 1 for end in ends if end < len(name) and fnmatchcase(name[end], part)}
        if not ends:
            return False
    return len(name) in ends


class Fences:
    """The teams' `jobsFrom`, to judge files by."""

    def __init__(self, spec: Spec, source: Source) -> None:
        self._spec, self._source = spec, source
        #: The patterns' surroundings by their fixed start, so that a file is tried only against those above it.
        self._below: dict[tuple[str, ...], list[tuple[_Pattern, _Parts]]] = {}
        self._teams_of_file: dict[str, dict[str, bool]] = {}
        self._unshippable: dict[Path, str | None] = {}
        for name, team in spec.teams.items():
            for text in team.jobs_from or ():
                pattern = _Pattern.of(name, source.folder_of(("teams", name, "jobsFrom")), text)
                for start, rest in pattern.surroundings():
                    self._below.setdefault(start, []).append((pattern, rest))

    def _teams_of(self, file: str) -> dict[str, bool]:
        """The teams whose fence a file is behind, each with whether the file may declare its jobs."""
        if file not in self._teams_of_file:
            names = Path(os.path.abspath(file)), Path(os.path.realpath(file))
            near = [
                pattern
                for name in dict.fromkeys(map(_in_lower_case, names))
                for length in range(len(name) + 1)
                for pattern, rest in self._below.get(name[:length], ())
                if _matches(rest, name[length:])
            ]
            admitted = {each.team: True for each in near if each.admits(names)}
            self._teams_of_file[file] = admitted or {each.team: False for each in near}
        return self._teams_of_file[file]

    def _team_of(self, file: str) -> str | None:
        """The one team whose jobs a file may declare."""
        teams = self._teams_of(file)
        return next(iter(teams)) if list(teams.values()) == [True] else None

    def faults(self) -> Iterator[Finding]:
        """Find all that crosses a fence in the source's files."""
        if all(team.jobs_from is None for team in self._spec.teams.values()):
            return
        for origin, keys in self._source.written:
            yield from (placed(each, origin) for each in self._of_document(origin, keys))
        for key, job in self._spec.jobs.items():
            for part in self._source.job_parts.get(key, ()):
                yield from self.of_job(part, job.team)
        if NO_FOLDER.name not in self._spec.ignore:
            yield from self._around_nothing()

    def _around_nothing(self) -> Iterator[Finding]:
        for name, team in self._spec.teams.items():
            for index, text in enumerate(team.jobs_from or ()):
                path = ("teams", name, "jobsFrom", index)
                if not os.path.exists(self._source.folder_of(path) / fixed_start(text)):
                    yield NO_FOLDER.at(path, f"there is no {fixed_start(text)} beside this file")

    def _of_document(self, origin: Origin, keys: dict[str, Any]) -> Iterator[Finding]:
        """Refuse a fenced document's keys, other than its jobs and their `allowStop`."""
        teams, team = self._teams_of(origin[0]), self._team_of(origin[0])
        if not teams:
            return
        if team is None:
            yield _misplaced(teams)
            return
        allowed = ["jobs", "allowStop"]
        # The cluster file of a team's own stack has to include the platform. Its rights are what fences that stack.
        if origin[0] == self._root and self._spec.manage == "jobs":
            allowed += ["include", "manage"]
        for key, value in keys.items():
            if key not in allowed and value is not None and not is_for_anchors(key):
                message = f"this file is in the jobsFrom of team {team}, so it may hold only that team's jobs"
                yield OVERREACH.at((key,), message)
        stops = keys.get("allowStop")
        for index, entry in enumerate(stops if isinstance(stops, list) else ()):
            if why := self._why_not_own_run(team, str(as_typed(entry))):
                yield OVERREACH.at(
                    ("allowStop", index), f"this file may stop only runs of team {team}, and {why}"
                )

    def _why_not_own_run(self, team: str, entry: str) -> str | None:
        spec = self._spec
        namespace, _, name = entry.partition("@")[0].partition("/")
        if namespace != spec.namespace(team):
            return f"those begin with {spec.namespace(team)}/"
        neighbours = {each for each in spec.teams if spec.namespace(each) == namespace}
        # Nothing on the cluster says which team of a shared namespace a job is of.
        if neighbours == {team} or self._declarers(name) & neighbours == {team}:
            return None
        return f"{name} is not declared as that team's, in a namespace that it shares"

    def _declarers(self, name: str) -> set[str]:
        """The teams that have a job of that name, or a sweep whose job it may be."""
        starts = (name[:end] for end, letter in enumerate(name) if letter == "-" and end < 64)
        sweeps = (job for start in starts for job in self._jobs_by_name.get(start, ()) if job.sweep)
        return {job.team for job in (*self._jobs_by_name.get(name, ()), *sweeps)}

    @cached_property
    def _jobs_by_name(self) -> dict[str, list[JobSpec]]:
        found: dict[str, list[JobSpec]] = {}
        for key, job in self._spec.jobs.items():
            found.setdefault(job_names.name_of(key), []).append(job)
        return found

    @property
    def _root(self) -> str:
        """The cluster file, or the program."""
        return self._source.origins[()][0]

    def of_job(self, part: JobPart, team: str) -> Iterator[Finding]:
        """Judge what one file says of a team's job."""
        (file, _), path = part.origin, ("jobs", part.key)
        declared = self._spec.teams.get(team)
        patterns = declared.jobs_from if declared else None
        own_team, stack_team = self._team_of(file), self._team_of(self._root)
        if own_team not in (None, team):
            message = f"this file is in the jobsFrom of team {own_team}, and the job is of team {team}"
            remedy = f"give the job team {own_team}, or move it to a file of team {team}"
            yield placed(OVERREACH.at((*path, "team") if part.team else path, message, remedy), part.origin)
        elif patterns is not None and own_team is None:
            fence = self._source.locate(OUTSIDE.at(("teams", team, "jobsFrom"), ""))
            message = f"the jobs of team {team} come only from {in_a_line(patterns, 5) or 'no file'}"
            yield placed(OUTSIDE.at(path, f"{message}, as {fence.file}:{fence.line} says"), part.origin)
        elif stack_team not in (None, team):
            message = f"the job is of team {team}, and {self._root} is the stack of team {stack_team}"
            yield placed(OVERREACH.at(path, message, "leave this file out of that stack"), part.origin)
        elif own_team:
            yield from (placed(each, part.origin) for each in self._of_files(part))

    def _of_files(self, part: JobPart) -> Iterator[Finding]:
        """Refuse `files` that would hand the team what only the deploying machine has, such as its credentials."""
        files = part.entry.get("files") if isinstance(part.entry, dict) else None
        for mount_path, value in files.items() if isinstance(files, dict) else ():
            local = as_typed(value.get("path") if isinstance(value, dict) else value)
            if not isinstance(local, str):
                continue
            named = Path(part.origin[0]).parent / local
            if named not in self._unshippable:
                self._unshippable[named] = self._why_unshippable(Path(os.path.realpath(named)))
            if why := self._unshippable[named]:
                message = f"a team's file may ship only what the repository holds, and {local} {why}"
                remedy = "commit it to the repository, or mount it from a Secret or a claim"
                yield OVERREACH.at(("jobs", part.key, "files", mount_path), message, remedy)

    def _why_unshippable(self, real: Path) -> str | None:
        from trainstack.spec import committed

        if not real.is_relative_to(self._top):
            return "leads out of it"
        if ".git" in (part.lower() for part in real.relative_to(self._top).parts):
            return "is git's own"
        return "is ignored by git" if committed.is_ignored(real) else None

    @cached_property
    def _top(self) -> Path:
        """The repository; without git, the Pulumi project; without that, the folder that has all the files."""
        folders = Path(os.path.realpath(self._root)).parents
        for marker in (".git", "Pulumi.yaml"):
            if found := next((each for each in folders if (each / marker).exists()), None):
                return found
        read = (os.path.realpath(file) for (file, _), _ in self._source.written)
        return Path(os.path.commonpath([folders[0], *map(os.path.dirname, read)]))


def _misplaced(teams: dict[str, bool]) -> Finding:
    """The refusal of a whole file, which is not plainly one team's."""
    if all(teams.values()):
        message = f"this file is in the jobsFrom of several teams: {in_a_line(teams, 5)}"
        return OVERREACH.at((), message, "give each team files of its own")
    message = (
        f"this file is among those of team {in_a_line(teams, 5)}, but is a link or does not match jobsFrom"
    )
    return OVERREACH.at((), message, "make it a plain file with a name that matches, or move it elsewhere")


def unknown_priorities(spec: Spec) -> Iterator[Finding]:
    """Refuse the names in teams' `priorities` that the scheduler lacks."""
    known = spec.scheduler.priorities
    for name, team in spec.teams.items():
        for index, priority in enumerate(team.priorities or ()):
            if priority not in known:
                remedy = suggest(priority, known) if known else "declare it in scheduler.priorities"
                path = ("teams", name, "priorities", index)
                yield INVALID_VALUE.at(path, f"there is no priority {priority!r}", remedy)


def priority_faults(spec: Spec, path: KeyPath, job: JobSpec) -> Iterator[Finding]:
    """Refuse a priority that the job's team may not take, in whichever way the job takes it."""
    allowed = spec.teams[job.team].priorities if job.team in spec.teams else None
    if allowed is None:
        return
    limit = f"team {job.team} may take {f'only {in_a_line(allowed, 10)}' if allowed else 'no priority'}"
    known = spec.scheduler.priorities
    if job.priority in known and job.priority not in allowed:
        yield PRIORITY.at((*path, "priority"), f"{limit}, and this is {job.priority}")
    elif not job.priority and max((known.get(name, 0) for name in allowed), default=0) < 0:
        yield PRIORITY.at(path, f"{limit}, and a job without a priority ranks higher", "add `priority`")
    for key, given in (("podSpec", job.pod_spec), ("labels", job.labels)):
        for name in _DIRECT_PRIORITIES[key]:
            if name in (given or ()):
                message = f"{limit}, and this would set the priority directly"
                yield PRIORITY.at((*path, key, name), message, "remove it, and use the job's `priority`")
