"""A check is a function that looks at a job as Trainer builds it, and yields findings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Generic, TypeVar

from trainstack.findings import Finding, KeyPath, Manifest, Rule, dotted
from trainstack.kube.schema import Fields, unmodelled
from trainstack.trainer.build import Build

NOT_MODELLED = Rule(
    "not-modelled",
    "note",
    "The job depends on a feature that bears on its starting and that trainstack does not model.",
    "see for yourself that the job starts",
    effect="unknown",
)

#: What a check knows beside the job: the cluster, or one scheduler's queues.
Context = TypeVar("Context")
Findings = Iterator[Finding]


@dataclass(frozen=True)
class Check(Generic[Context]):
    """A function that finds problems in a job, as `job_check` or `runtime_check` marks it."""

    find: Callable[[Build, Context], Findings]
    #: It also applies to a runtime that no job uses yet.
    of_runtime: bool


def report_unmodelled(
    title: str, manifest: Manifest, model: Fields, subject: Manifest, path: KeyPath
) -> Findings:
    """Report each field of an object that bears on starting and that we do not model.

    The findings go to `path` of `subject`, which is the key that leads to the object.
    """
    for field in unmodelled(manifest, model):
        value: Any = manifest
        for key in field:
            value = value[key]
        setting = f"{dotted(field)}: {value}" if isinstance(value, str) else dotted(field)
        yield NOT_MODELLED.on(subject, path, f"{title} has {setting}, which trainstack does not model")


def job_check(find: Callable[[Build, Context], Findings]) -> Check[Context]:
    """Mark a function to be run on every job."""
    return Check(find, of_runtime=False)


def runtime_check(find: Callable[[Build, Context], Findings]) -> Check[Context]:
    """Mark a function to be run on every job, and on every runtime alone."""
    return Check(find, of_runtime=True)


def checks_in(*modules: ModuleType) -> list[Check[Any]]:
    """The checks of the modules, in the order in which they are written."""
    return [value for module in modules for value in vars(module).values() if isinstance(value, Check)]


def run(
    checks: Iterable[Check[Context]], build: Build, context: Context, *, runtime_only: bool
) -> list[Finding]:
    """Run the checks on a job, and return their findings.

    With `runtime_only`, keep those that hold whatever job uses the runtime.
    """
    return [
        finding
        for check in checks
        if check.of_runtime or not runtime_only
        for finding in check.find(build, context)
        if not (runtime_only and finding.job_may_supply)
    ]
