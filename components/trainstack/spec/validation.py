"""Raw data to a spec, with pydantic's errors as findings."""

import re
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from trainstack import limits
from trainstack.findings import BadValue, Finding, Invalid, KeyPath, Rule, suggest
from trainstack.kube.documents import INPUT_LIMIT, as_typed
from trainstack.spec import fences, job_names, sweeps
from trainstack.spec.cluster import Spec
from trainstack.spec.source import INVALID_VALUE, Source

UNKNOWN_KEY = Rule(
    "unknown-key", "error", "The cluster file has a key that means nothing there.", "use a known key"
)

_SECTIONS = {
    "machines": limits.DECLARATIONS,
    "pools": limits.DECLARATIONS,
    "teams": limits.DECLARATIONS,
    "runtimes": limits.DECLARATIONS,
    "jobs": limits.JOBS,
}
_EXPECTED = {
    "dict_type": ("a mapping", "write key: value pairs"),
    "model_type": ("a mapping", "write key: value pairs"),
    "list_type": ("a list", "write it like [a, b]"),
    "string_type": ("text", 'write one value, in quotes if it is empty ("") or holds a colon or a bracket'),
    "int_type": ("a whole number", "write it in plain digits, such as 8"),
    "bool_type": ("true or false", "write one of those"),
}

#: For some keys, what other tools call them, in lower case and without separators.
_ALSO_CALLED = {
    "activeDeadlineSeconds": "timeout timeoutseconds timelimit time deadline walltime maxruntime maxduration",
    "maxRestarts": "retries retry maxretries backofflimit",
    "numNodes": "nodes replicas workers",
    "resourcesPerNode": "gpu gpus cpu cpus memory accelerators",
    "env": "environment envs",
    "after": "dependson needs dependencies",
    "command": "cmd entrypoint script",
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def validate(source: Source) -> tuple[Spec, list[Finding], set[KeyPath]]:
    """Validate a cluster file, and return the spec less its broken entries, the findings, and their paths.

    The rest is planned all the same, so that every finding comes at once. Raises Invalid if nothing can be.
    """
    data = source.data
    for section, most in _SECTIONS.items():
        if isinstance(data.get(section), dict) and len(data[section]) > most:
            raise Invalid([source.locate(INPUT_LIMIT.at((section,), f"more than {most:,} {section}"))])
    spec, findings, broken = _without_broken_entries(source)
    # A sweep that is too large is refused by itself, and makes no job.
    sizes = (size if size <= limits.SWEEP_JOBS else 1 for size in map(sweeps.size, spec.jobs.values()))
    if (total := sum(sizes)) > limits.JOBS:
        message = f"with their sweeps there are {total:,} jobs; a cluster may have {limits.JOBS:,}"
        raise Invalid([source.locate(INPUT_LIMIT.at(("jobs",), message))])
    findings += (*fences.Fences(spec, source).faults(), *fences.unknown_priorities(spec))
    return spec, findings, broken


def _with_teams(data: dict[str, Any]) -> tuple[dict[str, Any], list[Finding]]:
    """The data with the team of each TEAM/NAME key written into its job, and the jobs that name another."""
    if not isinstance(data.get("jobs"), dict):
        return data, []
    jobs, findings = dict(data["jobs"]), []
    for key, entry in data["jobs"].items():
        if (team := job_names.team_of(key)) and isinstance(entry, dict):
            jobs[key] = {"team": team, **entry}
            if (
                (written := as_typed(jobs[key]["team"])) != team
                and isinstance(written, str)
                and "/" not in team
            ):
                message = f"the job's key says team {team}, and `team` says {written}"
                findings.append(
                    INVALID_VALUE.at(("jobs", key, "team"), message, "remove `team`, or correct one")
                )
    return data | {"jobs": jobs}, findings


def _without_broken_entries(source: Source) -> tuple[Spec, list[Finding], set[KeyPath]]:
    data, findings = _with_teams(source.data)
    try:
        spec = Spec.model_validate(data, by_name=source.from_python)
        if not findings:
            return spec, [], set()
    except ValidationError as error:
        findings += findings_of(error, Spec, (), by_name=source.from_python)
    broken = {finding.path[:2] for finding in findings}
    if not all(len(path) == 2 and path[0] in _SECTIONS for path in broken):
        raise Invalid(map(source.locate, [*source.findings, *findings]))
    kept = {
        key: {n: v for n, v in data[key].items() if (key, n) not in broken}
        for key in data.keys() & _SECTIONS.keys()
    }
    return Spec.model_validate(data | kept, by_name=source.from_python), findings, broken


def findings_of(
    error: ValidationError, model: type[BaseModel], prefix: KeyPath, *, by_name: bool
) -> list[Finding]:
    """Turn the errors of a model that stands at `prefix` into findings. `by_name` allowed snake_case keys."""
    return [_finding(details, model, prefix, by_name=by_name) for details in error.errors(include_url=False)]


def _finding(error: ErrorDetails, model: type[BaseModel], prefix: KeyPath, *, by_name: bool) -> Finding:
    inner = tuple(key for key in error["loc"] if key != "[key]")
    path, kind, value = (*prefix, *inner), error["type"], error["input"]
    if kind == "extra_forbidden":
        key, known = str(path[-1]), _keys(model, inner[:-1])
        if by_name and to_camel(key) in known:
            return INVALID_VALUE.at(path, f"{to_camel(key)} is given twice, also as {key}", "keep one")
        return UNKNOWN_KEY.at(path, f"unknown key {path[-1]!r}", _other_key(key, value, known))
    if kind == "missing":
        return INVALID_VALUE.at(path, f"{path[-1]} is required", f"add {path[-1]}")
    if kind == "value_error":
        cause = error["ctx"]["error"]
        if isinstance(cause, BadValue):
            return INVALID_VALUE.at(path, cause.message, cause.remedy)
        return INVALID_VALUE.at(path, str(cause))
    found = _describe(value)
    if kind in _EXPECTED:
        return INVALID_VALUE.at(path, f"expected {_EXPECTED[kind][0]}, found {found}", _EXPECTED[kind][1])
    return INVALID_VALUE.at(
        path, f"{found} is not allowed here", error["msg"].replace("Input should be", "make it")
    )


def _other_key(key: str, value: Any, known: list[str]) -> str:
    """The remedy for an unknown key: the one that does its work here, else the nearest, else all."""
    bare = re.sub("[-_]", "", key).lower()
    meant = next((each for each in known if bare in _ALSO_CALLED.get(each, "").split()), None)
    if meant == "activeDeadlineSeconds" and re.fullmatch(r"(\d{1,9}[smhd]){1,4}", str(value)):
        seconds = sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(.)", value))
        return f"write `{meant}: {seconds}`"
    return f"did you mean {meant!r}?" if meant else suggest(key, known, most=len(known))


def _describe(value: Any) -> str:
    """A value as a message names it."""
    if value is None:
        return "nothing"
    if isinstance(value, dict):
        return "a mapping"
    return "a list" if isinstance(value, list) else repr(str(as_typed(value))[:80])


def _keys(model: type[BaseModel], path: KeyPath) -> list[str]:
    """The keys of the model that the path leads to."""
    annotation: Any = model
    for key in path:
        annotation = _inner(annotation)
        if get_origin(annotation) in (dict, list):
            annotation = get_args(annotation)[-1]
        else:
            annotation = next(
                f.annotation for name, f in annotation.model_fields.items() if key in (name, f.alias)
            )
    return [field.alias or name for name, field in _inner(annotation).model_fields.items()]


def _inner(annotation: Any) -> Any:
    """The type without Annotated and `| None`."""
    while get_args(annotation) and get_origin(annotation) not in (dict, list):
        annotation = get_args(annotation)[0]
    return annotation
