"""From a cluster file and a command line to a smaller file, which has only the one-off job and what it needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from trainstack.findings import BadValue, Finding, Invalid, Rule
from trainstack.kube import documents, names
from trainstack.kube.pods import value_at
from trainstack.spec import job_names
from trainstack.spec.files import FileSource
from trainstack.spec.job_names import JobNames
from trainstack.spec.source import INVALID_VALUE, Source
from trainstack.spec.sweeps import LONGEST_NAME
from trainstack.spec.validation import UNKNOWN_KEY

OWN_WORKSPACE = Rule(
    "one-off-gets-own-workspace",
    "note",
    "The job's workspace is an existing claim. A one-off copy gets a fresh one, so that it overwrites nothing there.",
    "none; to mount that claim all the same, name it with `--set workspace.claimName=CLAIM`",
)

#: The keys that say when a stack submits a job, and so nothing of a one-off copy.
_OF_THE_STACK = ("template", "suspend", "run", "waitFor", "waitSeconds")
_CLAIM = ("workspace", "claimName")
#: The mappings whose own keys may hold dots, so that in `--set` all that follows is one key.
_FREELY_KEYED = {
    *("env", "sweep", "resourcesPerNode", "files", "labels", "podLabels", "podAnnotations"),
    *("annotations", "nodeSelector", "volumeAttributes"),
}
#: After a mount path, these are keys of its entry in `files`, and no part of the path.
_OF_FILES = {field.alias for field in FileSource.model_fields.values()}
#: A value that is one word, or begins like a list, a mapping or a quotation. Any other is text as it stands.
_YAML = re.compile(r"""([.+-]?\w[\w.+-]*)?\Z|[\[{"']""")


class Override(NamedTuple):
    """One `--env` or `--set`."""

    #: The option and its key, as findings name their place.
    place: str
    path: tuple[str, ...]
    #: None removes the key.
    value: Any


def variable(text: str) -> Override:
    """Read an `--env NAME=VALUE`. Raises BadValue."""
    name, value = _halves("--env", text)
    return Override(f"--env {name}", ("env", name), value)


def setting(text: str) -> Override:
    """Read a `--set KEY=VALUE`. Raises BadValue."""
    key, value = _halves("--set", text)
    parts = key.split(".")
    free = next((index + 1 for index, part in enumerate(parts[:-1]) if part in _FREELY_KEYED), len(parts) - 1)
    inner = (index for index in range(2, len(parts)) if parts[0] == "files" and parts[index] in _OF_FILES)
    end = next(inner, len(parts))
    path = (*parts[:free], ".".join(parts[free:end]), *parts[end:])
    if path[0] in _OF_THE_STACK:
        raise BadValue(f"--set {key}: `{path[0]}` has no effect on a one-off job", "leave it out")
    if path == ("workspace", "resume"):
        raise BadValue(
            f"--set {key}: a one-off job has no earlier run",
            f"to go on from another's workspace, write --set workspace.claimName={names.ONE_OFF_PREFIX}NAME-workspace",
        )
    try:
        parsed = next(iter(documents.parse(value, key)), None) if _YAML.match(value) else value
    except Invalid as error:
        raise BadValue(
            f"--set {key}: {error.findings[0].message}", "write a list like [a, b], and quote text"
        ) from None
    return Override(f"--set {key}", path, parsed)


def _halves(option: str, text: str) -> tuple[str, str]:
    key, is_given, value = text.partition("=")
    if not (key and is_given):
        # The text is not repeated: it may be a credential without its name.
        raise BadValue(
            f"{option} takes a key, `=` and a value", f"write it like {option} {_EXAMPLES[option]}"
        )
    return key, value


_EXAMPLES = {"--env": "LR=1e-4", "--set": "numNodes=2"}


@dataclass(frozen=True)
class Request:
    """A one-off job or sweep, as a cluster file that declares it."""

    #: It manages only jobs: the one to copy, with its changes, and those that it comes after.
    source: Source
    #: The copied entry's, under `jobs`.
    key: str
    name: str
    settings: Sequence[Override]
    findings: list[Finding]

    def locate(self, finding: Finding) -> Finding:
        """Give a finding its file and line, or the option that has set its key."""
        finding = self.source.locate(finding)
        entry, inner = finding.path[:2], finding.path[2:]
        if not (inner and entry[0] == "jobs" and job_names.name_of(entry[1]) == job_names.name_of(self.key)):
            return finding
        for each in reversed(self.settings):
            # On its way to its key, an option makes a mapping of each key before it.
            is_on_the_way = finding.kind in (UNKNOWN_KEY, INVALID_VALUE) and each.path[: len(inner)] == inner
            if is_on_the_way or inner[: len(each.path)] == each.path:
                return replace(finding, file=each.place, line=None)
        return finding


def of_job(
    source: Source, reference: str, settings: Sequence[Override], name: str | None, suffix: str
) -> Request:
    """Copy the job or sweep that NAME or TEAM/NAME stands for. Without a `name`, it gets its own with the suffix.

    Raises BadValue.
    """
    entries = _section(source, "jobs")
    index: JobNames[str] = JobNames()
    for key, entry in entries.items():
        index.add(job_names.team_of(key, entry), job_names.name_of(key), key)
    key = index.find(reference)[0]
    if name is None:
        name = f"{job_names.name_of(key)[: LONGEST_NAME - len(suffix) - 1].rstrip('-')}-{suffix}"
    if not names.RFC_1035_LABEL.fullmatch(name):
        raise BadValue(
            f"{name!r} cannot be a job's name",
            "use lower-case letters, digits and dashes, and begin with a letter",
        )
    if index.teams_with(name):
        raise BadValue(f"the file has a job {name}", "choose another name")

    entry = entries[key]
    findings: list[Finding] = []
    if isinstance(entry, dict):
        entry = _changed(
            {field: value for field, value in entry.items() if field not in _OF_THE_STACK}, settings
        )
        runtime = _section(source, "runtimes").get(str(entry.get("runtime")))
        entry, findings = _with_own_workspace(key, entry, runtime, settings)
    jobs = _with_predecessors(key, entries | {key: entry}, index)
    used = {str(value_at(each, ["runtime"])) for each in jobs.values()}
    runtimes = _section(source, "runtimes")
    # Where a runtime is misspelt, the others are there to be suggested.
    runtimes = {each: runtimes[each] for each in runtimes if each in used or not used <= runtimes.keys()}
    data = source.data | {"jobs": jobs, "runtimes": runtimes, "manage": "jobs"}
    return Request(replace(source, data=data), key, name, settings, findings)


def _section(source: Source, name: str) -> dict[str, Any]:
    section = source.data.get(name)
    return section if isinstance(section, dict) else {}


def _changed(entry: dict[str, Any], settings: Sequence[Override]) -> dict[str, Any]:
    for each in settings:
        if each.value is None and value_at(entry, each.path) is None:
            raise BadValue(
                f"{each.place}: the job has no such key to remove",
                "give a value; for empty text, write '\"\"'",
            )
        match each.path:
            case "env", name if value_at(entry, ("sweep", name)) is not None:
                # One value for a variable of the sweep narrows the sweep.
                entry = _with_value(entry, ("sweep", name), None)
            case "sweep", name if value_at(entry, ("env", name)) is not None:
                entry = _with_value(entry, ("env", name), None)
            case "files", mount, _, *_ if isinstance(short := value_at(entry, ("files", mount)), str):
                entry = _with_value(entry, ("files", mount), {"path": short})
            case "workspace", "claimName" if each.value:
                # It excludes the other keys.
                entry = _with_value(entry, ("workspace",), None)
        entry = _with_value(entry, each.path, each.value)
        if each.path[1:] and entry.get("sweep") == {}:
            del entry["sweep"]
    return entry


def _with_value(mapping: Any, path: tuple[str, ...], value: Any) -> dict[str, Any]:
    """A copy of the mapping with the value at the path. Anchors may have given the mapping to other jobs too."""
    key, *rest = path
    copy = dict(mapping) if isinstance(mapping, dict) else {}
    copy[key] = _with_value(copy.get(key), tuple(rest), value) if rest else value
    return {name: each for name, each in copy.items() if name != key or each is not None}


def _with_own_workspace(
    key: str, entry: dict[str, Any], runtime: Any, settings: Sequence[Override]
) -> tuple[dict[str, Any], list[Finding]]:
    """Replace an existing claim, which holds the declared job's checkpoints, unless the command line names it."""
    claim = value_at(entry, _CLAIM) or value_at(runtime, _CLAIM)
    is_asked_for = any(value_at(_with_value({}, each.path, each.value), _CLAIM) for each in settings)
    own = entry.get("workspace") or {}
    if not claim or is_asked_for or not isinstance(own, dict):
        return entry, []
    message = f"the one-off job gets a fresh workspace, and not claim {claim}"
    remedy = OWN_WORKSPACE.remedy.replace("CLAIM", str(claim))
    workspace = own | {"claimName": None}
    return entry | {"workspace": workspace}, [OWN_WORKSPACE.at(("jobs", key, "workspace"), message, remedy)]


def _with_predecessors(key: str, entries: dict[str, Any], index: JobNames[str]) -> dict[str, Any]:
    """The entry and all that it comes after, in the file's order. Where a name is unclear, every entry."""
    wanted, unvisited = {key}, [key]
    while unvisited:
        current = unvisited.pop()
        after = value_at(entries[current], ["after"])
        for reference in after if isinstance(after, list) else ():
            try:
                earlier = index.find(str(reference), job_names.team_of(current, entries[current]))[0]
            except BadValue:
                # It may name one job of a sweep. If not, the plan says what is wrong.
                return entries
            unvisited += [earlier] if earlier not in wanted else []
            wanted.add(earlier)
    return {each: entry for each, entry in entries.items() if each in wanted}
