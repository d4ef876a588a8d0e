"""A rule about a job as Trainer builds it is one function under the `check` decorator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from trainstack.analysis.cluster import Cluster
from trainstack.findings import KeyPath, Manifest, Rule, Severity
from trainstack.trainer.build import Build


class Problem(NamedTuple):
    subject: Manifest
    path: KeyPath
    message: str
    #: Where the rule's own remedy or severity is not the best one.
    remedy: str | None = None
    severity: Severity | None = None
    #: Runtimes often leave this to their jobs, so it is no fault of a runtime alone.
    job_may_supply: bool = False


Problems = Iterator[Problem]
Finder = Callable[[Build, Cluster], Problems]


@dataclass(frozen=True)
class Check:
    rule: Rule
    find: Finder
    #: An error means that the job never starts.
    blocks: bool
    #: It also applies to a runtime alone.
    of_runtime: bool


def check(
    name: str, severity: Severity, remedy: str, *, blocks: bool = False, of_runtime: bool = False
) -> Callable[[Finder], Check]:
    """The function's docstring is the rule's summary."""

    def decorate(find: Finder) -> Check:
        summary = " ".join((find.__doc__ or "").split())
        return Check(Rule(name, severity, summary, remedy), find, blocks, of_runtime)

    return decorate
