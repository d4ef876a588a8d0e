"""What `plan` and `comment` share: each cluster file, planned beside its earlier version."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trainstack.findings import Invalid, has_errors
from trainstack.output import job_table
from trainstack.plan import Plan, plan_source
from trainstack.review.baseline import Baseline
from trainstack.spec.source import Source

if TYPE_CHECKING:
    from trainstack.live.api import Api
    from trainstack.review.joint import Unreviewed
    from trainstack.review.summary import Review
    from trainstack.runs.history import History


@dataclass
class PlannedFile:
    """A cluster file's plan, with what it is compared with."""

    source: Source
    plan: Plan
    earlier: Baseline
    #: What the cluster has shown of its runs. None if it was not read.
    history: "History | None" = None
    #: Why the cluster was not read, if that was tried.
    unread_because: str = ""
    #: What the file changes, once `compare` has said.
    review: "Review | None" = None

    def compare(self, *, expand: bool = False) -> None:
        """Make the review, which adds findings to the plan."""
        from trainstack.review.summary import Review

        self.review = Review(self.earlier, self.plan, self.source, self.history, expand=expand)
        if not (self.history or self.unread_because):
            self.review.add_foreseen_findings()


def offline(source: Source, earlier: Baseline) -> PlannedFile:
    """Plan a file, taking its earlier version to be on the cluster. Raises Invalid."""
    return PlannedFile(source, plan_source(source, earlier.plan), earlier)


def live(
    file: Path, source: Source, earlier: Baseline, *, stack: str | None = None, reader: "Api | None" = None
) -> PlannedFile:
    """Plan both versions of a file against the cluster. `reader` is a client that only has the reading rights.

    Raises Invalid, and BadValue if it is not clear which stack the file is of.
    """
    from trainstack.live.stack import ClusterFile
    from trainstack.preflight import live_plan

    # The cluster tells which jobs hold GPUs.
    plan = plan_source(source)
    if has_errors(plan.platform_findings):
        return PlannedFile(source, plan, earlier, unread_because="the file has errors")
    base = ClusterFile(file, earlier.source, earlier.plan, stack) if earlier.source and earlier.plan else None
    revised = live_plan.revise_change(
        ClusterFile(file, source, plan, stack), base, reader, only_reads=reader is not None
    )
    return PlannedFile(
        source, revised.plan, earlier._replace(plan=revised.base), revised.history, revised.unread_because
    )


def each_once(files: Iterable[Path]) -> list[Path]:
    """Leave out the files that were named before."""
    by_name: dict[str, Path] = {}
    for file in files:
        by_name.setdefault(os.path.abspath(file), file)
    return list(by_name.values())


def reviews(results: Mapping[str, PlannedFile | Invalid]) -> Iterator["Review | Unreviewed"]:
    """Yield each file's review, or what stands for it."""
    from trainstack.review.joint import Unreviewed

    for file, result in results.items():
        if isinstance(result, Invalid):
            yield Unreviewed(file, result.findings)
        else:
            yield result.review or Unreviewed(file, result.plan.findings, result.plan.spec.cluster.name)


def masker(results: Iterable[PlannedFile | Invalid]) -> Callable[[str], str] | None:
    """A function that crosses out the credentials in the names of the files' jobs, if any has one."""
    planned = (each for each in results if isinstance(each, PlannedFile))
    return job_table.name_masker(*(plan for each in planned for plan in (each.plan, each.earlier.plan)))
