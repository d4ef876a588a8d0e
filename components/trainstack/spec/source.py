"""A cluster file with its includes joined, remembering where each key was written."""

import glob
import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from trainstack import limits, secrets
from trainstack.findings import Finding, Invalid, KeyPath, Rule
from trainstack.kube import documents
from trainstack.kube.documents import DUPLICATE_KEY, INPUT_LIMIT, Map
from trainstack.spec import job_names

BAD_INCLUDE = Rule(
    "bad-include",
    "error",
    "An include names a missing file, or files include each other.",
    "correct the pattern",
)
INVALID_VALUE = Rule(
    "invalid-value", "error", "A value has the wrong type or form, or is missing.", "correct the value"
)

#: A file, and a document of it. A program's call stands in for a document.
Origin = tuple[str, Any]


class JobPart(NamedTuple):
    """What one document says of a job."""

    origin: Origin
    #: As the document spells it: NAME or TEAM/NAME.
    key: str
    entry: Any

    @property
    def team(self) -> str:
        """The team that it names. Empty if it leaves that to another part."""
        return job_names.team_of(self.key, self.entry)

    @property
    def is_whole(self) -> bool:
        """Whether it would be a job by itself."""
        return bool(self.team) and isinstance(self.entry, dict) and "runtime" in self.entry

    @property
    def rank(self) -> int:
        """The lower, the more it says of which job it is."""
        return 0 if self.is_whole else 1 if self.team else 2


@dataclass
class Source:
    """The data of a cluster file and its includes, before it is validated."""

    data: dict[str, Any] = field(default_factory=dict)
    #: Where a key was written. One that is not listed was written with the nearest key above it that is.
    origins: dict[KeyPath, Origin] = field(default_factory=dict)
    #: The data came from Python, whose keys may be snake_case.
    from_python: bool = False
    findings: list[Finding] = field(default_factory=list)
    #: Every document, with the keys that it has, in the order of reading.
    written: list[tuple[Origin, dict[str, Any]]] = field(default_factory=list)
    #: By key under `jobs`, the parts that the job was joined from.
    job_parts: dict[str, list[JobPart]] = field(default_factory=dict)
    #: For an item of a top-level list, its index in its own document.
    _own_index: dict[KeyPath, int] = field(default_factory=dict)
    #: By the entry that has them, the credentials that its findings must not quote.
    _credentials: dict[KeyPath, secrets.Known] = field(default_factory=dict)

    def origin_of(self, path: KeyPath) -> Origin | None:
        """Return the file and the document in which a key was written."""
        lengths = range(len(path), -1, -1)
        return next((self.origins[path[:n]] for n in lengths if path[:n] in self.origins), None)

    def folder_of(self, path: KeyPath) -> Path:
        """Return the folder of the file in which a key was written."""
        origin = self.origin_of(path)
        return Path(origin[0]).parent if origin else Path()

    def locate(self, finding: Finding) -> Finding:
        """Give a finding the file and line of its path."""
        origin = self.origin_of(finding.path)
        if finding.file or not origin:
            return finding
        path = self._as_written(finding.path, origin)
        return placed(replace(finding.concealed(self._credentials_of(finding.path[:2])), path=path), origin)

    def _credentials_of(self, entry: KeyPath) -> secrets.Known:
        if entry not in self._credentials:
            section = self.data.get(str(entry[0])) if entry[1:] else None
            self._credentials[entry] = secrets.Known(
                section.get(entry[1]) if isinstance(section, dict) else None
            )
        return self._credentials[entry]

    def _as_written(self, path: KeyPath, origin: Origin) -> KeyPath:
        """A path of the joined data, as one document spells it."""
        if path[:2] in self._own_index:
            return (path[0], self._own_index[path[:2]], *path[2:])
        parts = self.job_parts.get(str(path[1]), ()) if path[1:] and path[0] == "jobs" else ()
        return next((("jobs", part.key, *path[2:]) for part in parts if part.origin is origin), path)


def placed(finding: Finding, origin: Origin) -> Finding:
    """Give a finding the line that its path has in a document."""
    file, document = origin
    return replace(finding, file=file, line=documents.line_of(document, finding.path) or 1, subject=None)


def is_for_anchors(key: object) -> bool:
    """Whether a top-level key, such as x-defaults, is only there to hold anchors."""
    return str(key).startswith(("x-", "."))


def fixed_start(pattern: str) -> Path:
    """Return the part of a pattern before its first wildcard."""
    return Path(*takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts))


def shortened(path: Path) -> Path:
    """Return a path without inner `..`. After a link, that is not the same as dropping the part before it."""
    short = Path(os.path.normpath(path))
    if ".." not in path.parts or os.path.realpath(short) == os.path.realpath(path):
        return short
    return Path(os.path.relpath(os.path.realpath(path)))


def read(path: Path) -> Source:
    """Read a cluster file and its includes."""
    joiner = _Joiner(Source())
    joiner.read(shortened(path), ())
    return joiner.finish()


def of_mapping(data: dict[str, Any], origin: Origin) -> Source:
    """Join a program's mapping with the files that it includes, which are relative to the program's file."""
    joiner, program = _Joiner(Source(origins={(): origin}, from_python=True)), Path(origin[0])
    joiner.source.written.append((origin, data))
    for key, value in data.items():
        if key != "include":
            joiner.add(origin, key, value)
    joiner.include_all(origin, data.get("include"), (program.resolve(),))
    return joiner.finish()


class _Joiner:
    """Reads files into a Source. Mappings are merged key by key, and no value may be set twice."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._tally = documents.Tally()
        self._seen: set[Path] = set()
        #: Jobs are joined last, since a later file may be the one that names a job's team.
        self._job_parts: list[JobPart] = []

    def read(self, path: Path, chain: tuple[Path, ...]) -> None:
        """Add a file, and then those that it includes. `chain` are the files that led to it."""
        file = str(path)
        self._seen.add(resolved := path.resolve())
        try:
            found = documents.parse(documents.read_bytes(path), file, self._tally)
        except Invalid as error:
            raise Invalid(map(_with_namesake_remedy, error.findings)) from None
        if not chain:
            self.source.origins[()] = (file, found[0] if found else None)
        for document in found:
            origin = (file, document)
            if not isinstance(document, Map):
                message = "a cluster file is a mapping with keys such as cluster, pools and jobs"
                raise Invalid([placed(INVALID_VALUE.at((), message, "start from `trainstack init`"), origin)])
            self.source.written.append((origin, document))
            _make_chart_paths_absolute(document.get("operators"), path.parent)
            for key, value in document.items():
                if key != "include" and value is not None and not is_for_anchors(key):
                    self.add(origin, self._as_program_spells(key), value)
            self.include_all(origin, document.get("include"), (*chain, resolved))

    def _as_program_spells(self, key: str) -> str:
        """A file's `allowStop` adds to a program's `allow_stop`. No other top-level key has two spellings."""
        has_other = key == "allowStop" and self.source.from_python and "allow_stop" in self.source.data
        return "allow_stop" if has_other else key

    def include_all(self, origin: Origin, patterns: Any, chain: tuple[Path, ...]) -> None:
        """Add the files of a document's `include`."""
        listed = patterns if isinstance(patterns, list) else [patterns]
        for index, pattern in enumerate(listed if patterns else ()):
            if problem := self._include(Path(origin[0]).parent, str(pattern), chain):
                rule, message = problem
                self.source.findings.append(placed(rule.at(("include", index), message), origin))

    def _include(self, folder: Path, pattern: str, chain: tuple[Path, ...]) -> tuple[Rule, str] | None:
        if "\0" in pattern or len(chain) > limits.NESTING:
            return INPUT_LIMIT, f"includes are nested deeper than {limits.NESTING}, or this is no path"
        wild = glob.has_magic(pattern)
        matches = [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]
        # A folder may be empty of jobs. A misspelt one must not look as if they had all been removed.
        if not matches and not (wild and (folder / fixed_start(pattern)).is_dir()):
            return BAD_INCLUDE, f"{pattern} matches no file"
        for match in matches:
            resolved = match.resolve()
            if resolved in chain and not (wild and resolved == chain[-1]):
                return BAD_INCLUDE, f"include cycle: {os.path.normpath(match)} leads back to itself"
            if len(self._seen) >= limits.FILES:
                return INPUT_LIMIT, f"more than {limits.FILES:,} files are included"
            if resolved not in self._seen and not (wild and match.is_dir()):
                try:
                    self.read(shortened(match), chain)
                except OSError as error:
                    return BAD_INCLUDE, f"cannot read {match}: {error.strerror}"
        return None

    def add(self, origin: Origin, key: str, value: Any) -> None:
        """Add a document's top-level key. At this level, lists add up."""
        source, joined = self.source, self.source.data.get(key)
        if isinstance(value, dict) and isinstance(joined, dict | None):
            source.origins.setdefault((key,), origin)
            source.data[key] = joined = joined or {}
            if key == "jobs":
                self._job_parts += (JobPart(origin, name, entry) for name, entry in value.items())
            else:
                for name, entry in value.items():
                    self._set(joined, (key, name), entry, origin)
        elif isinstance(value, list) and isinstance(joined, list):
            for index in range(len(value)):
                path = (key, len(joined) + index)
                source.origins[path], source._own_index[path] = origin, index
            source.data[key] = [*joined, *value]
        elif joined is None:
            source.data[key] = value
            source.origins[(key,)] = origin
        else:
            self._refuse_twice((key,), origin)

    def _set(self, joined: dict[Any, Any], path: KeyPath, value: Any, origin: Origin) -> None:
        """Set the last key of the path in its mapping, or merge the value with what is there."""
        key = path[-1]
        if key not in joined:
            joined[key], self.source.origins[path] = value, origin
            return
        # An entry that is only named, as in `research:`, is an empty one.
        unset: dict[str, Any] | None = {} if len(path) == 2 else None
        earlier, later = (unset if each is None else each for each in (joined[key], value))
        if isinstance(earlier, dict) and isinstance(later, dict):
            # A copy, since through an anchor other entries may have the same mapping.
            joined[key] = merged = dict(earlier)
            for inner, item in later.items():
                self._set(merged, (*path, inner), item, origin)
        else:
            self._refuse_twice(path, origin)

    def _refuse_twice(self, path: KeyPath, origin: Origin) -> None:
        first = self.source.locate(DUPLICATE_KEY.at(path, ""))
        message = f"duplicate key {path[-1]!r}, first given at {first.file}:{first.line}"
        remedy = "set it in one file only" + "; if these are two jobs, rename one" * (path[0] == "jobs")
        finding = DUPLICATE_KEY.at(self.source._as_written(path, origin), message, remedy)
        self.source.findings.append(placed(finding, origin))

    def finish(self) -> Source:
        """Join the jobs' parts, and return the source."""
        source = self.source
        keys: dict[str, dict[str, str]] = defaultdict(dict)
        places: dict[str, int] = {}
        # A job's key, and its place among the others, come from the part that says most.
        for place, part in sorted(enumerate(self._job_parts), key=lambda each: each[1].rank):
            key = self._key_of(part, keys[job_names.name_of(part.key)])
            if key is None:
                continue
            places.setdefault(key, place)
            source.job_parts.setdefault(key, []).append(part)
            if part.is_whole and key in source.data["jobs"]:
                self._refuse_twice(("jobs", key), part.origin)
            else:
                self._set(source.data["jobs"], ("jobs", key), part.entry, part.origin)
        if places:
            jobs = source.data["jobs"]
            source.data["jobs"] = {key: jobs[key] for key in sorted(jobs, key=places.__getitem__)}
        return source

    def _key_of(self, part: JobPart, by_team: dict[str, str]) -> str | None:
        """Return the key of the job that a part belongs to, given those of its name so far. None if unclear."""
        name = job_names.name_of(part.key)
        if not part.team and len(by_team) > 1:
            choices = " or ".join(job_names.qualified(team, name) for team in list(by_team)[:30])
            message = f"{len(by_team)} teams have a job {name!r}, and this names none of them"
            finding = INVALID_VALUE.at(("jobs", part.key), message, f"write the key as {choices}")
            self.source.findings.append(placed(finding, part.origin))
            return None
        key = by_team.get(part.team) if part.team else next(iter(by_team.values()), None)
        # In one document, NAME and TEAM/NAME are two jobs, whose names collide.
        if key and not any(each.origin is part.origin for each in self.source.job_parts[key]):
            return key
        is_taken = part.key in self.source.job_parts and part.team and not job_names.team_of(part.key)
        key = job_names.qualified(part.team, name) if is_taken else part.key
        by_team.setdefault(part.team, key)
        return key


def _with_namesake_remedy(finding: Finding) -> Finding:
    """Tell one who gives a job's key twice in a file how two teams can share the name."""
    if finding.kind is DUPLICATE_KEY and finding.path[:-1] == ("jobs",):
        return replace(finding, remedy=f"{finding.remedy}; for two teams' jobs, write each key as TEAM/NAME")
    return finding


def _make_chart_paths_absolute(operators: Any, folder: Path) -> None:
    for operator in operators.values() if isinstance(operators, dict) else ():
        if isinstance(operator, dict) and isinstance(operator.get("chart"), str):
            operator["chart"] = os.path.abspath(folder / operator["chart"])


def is_kubeconfig_text(kubeconfig: str) -> bool:
    """Whether this is a kubeconfig itself, rather than a list of paths."""
    return "\n" in kubeconfig or kubeconfig.lstrip().startswith("{")
