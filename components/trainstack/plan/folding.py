"""Report a fault once for a sweep, however many of its jobs have it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from trainstack.findings import Finding

if TYPE_CHECKING:
    from trainstack.plan.result import JobPlan


def once_per_sweep(
    found: Iterable[tuple["JobPlan", list[Finding]]],
    stop_token: Callable[["JobPlan"], str | None] = lambda _: None,
) -> list[list[Finding]]:
    """Return each job's findings, less those that an earlier job of its sweep has, which then says so.

    `stop_token` gives the `allowStop` entry of a job's run on the cluster. A remedy that names the first job's
    then names them all, so that it can be copied in one piece.
    """
    kept: list[list[Finding]] = []
    faults: dict[object, tuple[list[Finding], list[tuple[JobPlan, Finding]]]] = {}
    for job, findings in found:
        kept.append([] if job.sweep else findings)
        # One job can break a rule twice at one key.
        seen: Counter[object] = Counter()
        for finding in dict.fromkeys(findings) if job.sweep else ():
            fault = (job.path, finding.kind, finding.severity, finding.path)
            seen[fault] += 1
            _, cases = faults.setdefault((fault, seen[fault]), (kept[-1], []))
            cases.append((job, finding))
    for of_first_job, cases in faults.values():
        of_first_job.append(_merged(cases, stop_token))
    return kept


def _merged(cases: list[tuple["JobPlan", Finding]], stop_token: Callable[["JobPlan"], str | None]) -> Finding:
    (job, first), *others = cases
    if all(finding == first for _, finding in others):
        return first
    remedy = first.remedy
    if token := stop_token(job):
        remedy = remedy.replace(token, ", ".join(filter(None, (stop_token(each) for each, _ in cases))))
    return replace(
        first, message=f"{first.message} (likewise {len(others)} more of sweep {job.sweep})", remedy=remedy
    )
