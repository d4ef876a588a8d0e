"""A cluster file with its includes joined, remembering where each part was written."""

import glob
import os
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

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


@dataclass
class Source:
    """The data of a cluster file and its includes, before it is validated."""

    data: dict[str, Any] = field(default_factory=dict)
    #: For a top-level key, and for each entry under it, the file and its document.
    origins: dict[KeyPath, tuple[str, Any]] = field(default_factory=dict)
    #: The data came from Python, whose keys may be snake_case.
    from_python: bool = False
    findings: list[Finding] = field(default_factory=list)
    #: The jobs that `data` has as TEAM/NAME, and their files as NAME, since another team has that name too.
    qualified: set[KeyPath] = field(default_factory=set)
    tally: documents.Tally = field(default_factory=documents.Tally)
    #: By the entry that has them, the credentials that its findings must not quote.
    _credentials: dict[KeyPath, secrets.Known] = field(default_factory=dict)

    def _origin(self, path: KeyPath) -> tuple[str, Any] | None:
        return next((self.origins[path[:n]] for n in (2, 1, 0) if path[:n] in self.origins), None)

    def folder_of(self, path: KeyPath) -> Path:
        """Return the folder of the file in which a key was written."""
        origin = self._origin(path)
        return Path(origin[0]).parent if origin else Path()

    def locate(self, finding: Finding) -> Finding:
        """Give a finding the file and line of its path."""
        origin = self._origin(finding.path)
        if finding.file or not origin:
            return finding
        path = self._as_written(finding.path)
        line = documents.line_of(origin[1], path) or 1
        finding = finding.concealed(self._credentials_of(finding.path[:2]))
        return replace(finding, path=path, file=origin[0], line=line, subject=None)

    def _credentials_of(self, entry: KeyPath) -> secrets.Known:
        if entry not in self._credentials:
            section = self.data.get(str(entry[0])) if entry[1:] else None
            self._credentials[entry] = secrets.Known(
                section.get(entry[1]) if isinstance(section, dict) else None
            )
        return self._credentials[entry]

    def _as_written(self, path: KeyPath) -> KeyPath:
        return (path[0], job_names.name_of(path[1]), *path[2:]) if path[:2] in self.qualified else path


def read(path: Path) -> Source:
    """Read a cluster file and its includes."""
    source = Source()
    _read(source, path, (), set())
    return source


def of_mapping(data: dict[str, Any], origin: tuple[str, Any]) -> Source:
    """Join a program's mapping with the files that it includes, which are relative to the program's file."""
    source = Source({key: value for key, value in data.items() if key != "include"}, {(): origin}, True)
    for key, value in source.data.items():
        entries = value if isinstance(value, dict) else ()
        source.origins |= dict.fromkeys([(key,), *((key, name) for name in entries)], origin)
    program = Path(origin[0])
    _include_all(source, origin, data.get("include"), (program.resolve(),), set(), program.parent)
    return source


def _found(
    rule: Rule, file: str, document: Any, path: KeyPath, message: str, remedy: str | None = None
) -> Finding:
    return replace(rule.at(path, message, remedy), file=file, line=documents.line_of(document, path) or 1)


def _read(source: Source, path: Path, chain: tuple[Path, ...], seen: set[Path]) -> None:
    file = os.path.normpath(path)
    seen.add(resolved := path.resolve())
    try:
        found = documents.parse(documents.read_bytes(path), file, source.tally)
    except Invalid as error:
        raise Invalid(map(_with_namesake_remedy, error.findings)) from None
    if not chain:
        source.origins[()] = (file, found[0] if found else None)
    for document in found:
        if not isinstance(document, Map):
            message = "a cluster file is a mapping with keys such as cluster, pools and jobs"
            raise Invalid(
                [_found(INVALID_VALUE, file, document, (), message, "start from `trainstack init`")]
            )
        _join(source, file, document, path.parent)
        _include_all(source, (file, document), document.get("include"), (*chain, resolved), seen, path.parent)


def _with_namesake_remedy(finding: Finding) -> Finding:
    """Tell one who gives a job's key twice in a file how two teams can share the name."""
    if finding.kind is DUPLICATE_KEY and finding.path[:-1] == ("jobs",):
        return replace(finding, remedy=f"{finding.remedy}; for two teams' jobs, write each key as TEAM/NAME")
    return finding


def _include_all(
    source: Source,
    origin: tuple[str, Any],
    patterns: Any,
    chain: tuple[Path, ...],
    seen: set[Path],
    folder: Path,
) -> None:
    if not patterns:
        return
    listed = patterns if isinstance(patterns, list) else [patterns]
    for index, pattern in enumerate(listed):
        if problem := _include(source, folder, str(pattern), chain, seen):
            rule, message = problem
            source.findings.append(_found(rule, *origin, ("include", index), message))


def _include(
    source: Source, folder: Path, pattern: str, chain: tuple[Path, ...], seen: set[Path]
) -> tuple[Rule, str] | None:
    if "\0" in pattern or len(chain) > limits.NESTING:
        return INPUT_LIMIT, f"includes are nested deeper than {limits.NESTING}, or this is no path"
    wild = glob.has_magic(pattern)
    matches = [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]
    # A folder may be empty of jobs. A misspelt one must not look as if they had all been removed.
    fixed = Path(*takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts))
    if not matches and not (wild and (folder / fixed).is_dir()):
        return BAD_INCLUDE, f"{pattern} matches no file"
    for match in matches:
        resolved = match.resolve()
        if resolved in chain and not (wild and resolved == chain[-1]):
            return BAD_INCLUDE, f"include cycle: {os.path.normpath(match)} leads back to itself"
        if len(seen) >= limits.FILES:
            return INPUT_LIMIT, f"more than {limits.FILES:,} files are included"
        if resolved not in seen and not (wild and match.is_dir()):
            try:
                _read(source, match, chain, seen)
            except OSError as error:
                return BAD_INCLUDE, f"cannot read {match}: {error.strerror}"
    return None


def _join(source: Source, file: str, document: Map, folder: Path) -> None:
    """Add a document's keys to the source. Entries add up across files, and none may be given twice."""
    for key, value in document.items():
        # Keys such as x-defaults only hold anchors.
        if key == "include" or key.startswith(("x-", ".")) or value is None:
            continue
        if key == "operators" and isinstance(value, dict):
            _make_chart_paths_absolute(value, folder)
        source.origins.setdefault((key,), (file, document))
        joined = source.data.get(key)
        if isinstance(value, dict) and isinstance(joined, dict | None):
            joined = source.data.setdefault(key, {})
            for name, entry in value.items():
                own_key = _job_key(joined, name, entry) if key == "jobs" else name
                if own_key in joined:
                    source.findings.append(_twice(source, file, document, (key, name), (key, own_key)))
                    continue
                joined[own_key], source.origins[key, own_key] = entry, (file, document)
                if own_key != name:
                    source.qualified.add((key, own_key))
        elif isinstance(value, list) and isinstance(joined, list):
            source.data[key] = [*joined, *value]
        elif joined is None:
            source.data[key] = value
        else:
            source.findings.append(_twice(source, file, document, (key,), (key,)))


def _job_key(jobs: dict[str, Any], name: str, entry: Any) -> str:
    """The key for a job: as written, or TEAM/NAME where a job of another team has that key."""
    team = job_names.team_of(name, entry)
    is_namesake = name in jobs and team and team != job_names.team_of(name, jobs[name])
    return job_names.qualified(team, name) if is_namesake else name


def _twice(source: Source, file: str, document: Map, path: KeyPath, earlier: KeyPath) -> Finding:
    first = source.locate(DUPLICATE_KEY.at(earlier, ""))
    message = f"duplicate key {path[-1]!r}, first given at {first.file}:{first.line}"
    return _found(DUPLICATE_KEY, file, document, path, message)


def _make_chart_paths_absolute(operators: dict[str, Any], folder: Path) -> None:
    for operator in operators.values():
        if isinstance(operator, dict) and isinstance(operator.get("chart"), str):
            operator["chart"] = os.path.abspath(folder / operator["chart"])
