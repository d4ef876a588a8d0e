"""One run of `deploy`: decide whether Pulumi is needed, run it, and see how the jobs are doing."""

import io
import os
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Literal

from trainstack.deploy import markdown, troubles, work
from trainstack.deploy.note import DeployNote
from trainstack.deploy.project import ProjectStack
from trainstack.deploy.troubles import Trouble
from trainstack.deploy.updater import PulumiFailed, Updater
from trainstack.findings import BadValue, Invalid, first_few, has_errors
from trainstack.live import stack as live_stack
from trainstack.live.api import Api, find_target
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.live.stack import ClusterFile
from trainstack.plan import plan_source
from trainstack.runs.comparison import Comparison
from trainstack.spec import source
from trainstack.status import overview, tables, usage
from trainstack.status.overview import Overview

_HEADLINES = {
    "idle": "Nothing to do",
    "succeeded": "Deployed",
    "locked": "Not deployed: the stack is locked, and the next run tries again",
    "failed": "The deploy has failed",
}
#: A step's summary holds 1 MiB, and a character takes up to four bytes.
_STATUS_CHARACTERS, _OTHER_CHARACTERS = 150_000, 20_000
_MOST_SUBMITTED = 200


@dataclass
class Cycle:
    """What one run has found and done."""

    stack: ProjectStack
    #: Hides secrets in whatever is shown.
    conceal: Callable[[str], str]
    state: Literal["idle", "succeeded", "locked", "failed"] = "idle"
    #: Why Pulumi was run.
    reasons: list[str] = field(default_factory=list)
    #: Why the stack is not deployed, in Pulumi's or the cluster's words.
    problem: str = ""
    #: What else was done, in our own words.
    remarks: list[str] = field(default_factory=list)
    submitted: list[str] = field(default_factory=list)
    #: None if the jobs could not be read.
    status: Overview | None = None
    #: All that is wrong now, and the part of it that has lasted long enough to be reported.
    troubles: list[Trouble] = field(default_factory=list)
    to_report: list[Trouble] = field(default_factory=list)


def run(stack: ProjectStack, *, force: bool, show: Callable[[str], None]) -> Cycle:
    """Bring the stack in line with the checkout. `show` is called with each line of Pulumi's."""
    cycle, commit = Cycle(stack, markdown.concealer(os.environ)), stack.commit()
    try:
        read = source.read(stack.file)
        file = ClusterFile(stack.file, read, plan_source(read))
        cycle.conceal = markdown.concealer(os.environ, file.plan)
        api = Api(find_target(file.plan.spec.cluster))
        note = DeployNote(api, stack)
        file, comparison = _compare(file, stack, api, cycle)
        updater = Updater(stack, note, lambda line: show(cycle.conceal(line)))
        _update(cycle, updater, comparison, force=force)
        _observe(cycle, api, file, comparison)
        if cycle.state == "locked":
            cycle.troubles.insert(0, troubles.locked(stack.name, cycle.problem))
        now = int(time.time())
        since = note.first_seen((each.key for each in cycle.troubles if each.patience), now)
        cycle.to_report = [each for each in cycle.troubles if now - since.get(each.key, now) >= each.patience]
    except (Invalid, BadValue, Unreachable, OSError) as error:
        cycle.state, cycle.problem = "failed", "\n".join(filter(None, (cycle.problem, str(error))))
    if cycle.state == "failed":
        failure = troubles.failed_deploy(commit, cycle.problem)
        cycle.troubles.insert(0, failure)
        cycle.to_report.insert(0, failure)
    return cycle


def _compare(
    file: ClusterFile, stack: ProjectStack, api: Api, cycle: Cycle
) -> tuple[ClusterFile, Comparison | None]:
    """Compare the file with the cluster, and save what jobs have used. A platform with errors has no comparison."""
    if has_errors(file.plan.platform_findings):
        return file, None
    reader = Reader(api)
    try:
        comparison = live_stack.compare(file, reader)
    except BadValue:
        # Several stacks have this file. A stack can be named only once it has something on the cluster.
        file = replace(file, stack=f"{stack.project}/{stack.name}")
        comparison = live_stack.compare(file, reader)
    # Usage has several writers, so it needs neither Pulumi nor its lock.
    reading = usage.read(comparison.plan, reader.snapshot, only=comparison.history.namespaces)
    news = list(usage.worth_saving(reading.ledger, reading.fresh, to_the_second=False))
    try:
        reading.ledger.save(api, news, restore=True)
    except Unreachable:
        cycle.remarks.append("What jobs have used could not be saved. `trainstack usage` says why.")
    return file, comparison


def _update(cycle: Cycle, updater: Updater, comparison: Comparison | None, *, force: bool) -> None:
    try:
        behind = updater.why_behind() or ("it was asked for" if force else None)
        of_jobs = work.reasons(comparison) if comparison else ["the platform has errors"]
        cycle.reasons = [*filter(None, [behind]), *of_jobs]
        if cycle.reasons:
            # A preview refuses what only Pulumi can foresee. Files that are deployed already have passed one.
            result = updater.up(previews=bool(behind))
            cycle.state = result.state
            cycle.problem = "" if result.state == "succeeded" else _from_first_error(result.output)
    except PulumiFailed as error:
        cycle.state, cycle.problem = "failed", str(error)
    cycle.remarks += updater.repairs


def _from_first_error(output: str) -> str:
    """Leave out Pulumi's progress, which comes before its diagnostics."""
    _, heading, diagnostics = output.rpartition("\nDiagnostics:\n")
    return diagnostics if heading else output


def _observe(cycle: Cycle, api: Api, file: ClusterFile, before: Comparison | None) -> None:
    cycle.status = status = troubles.without_output(overview.read(api, file))
    cycle.troubles = list(troubles.of_jobs(status, before, str(cycle.stack.file)))
    if before and cycle.state in ("succeeded", "failed"):
        known = {(each.namespace, each.name, each.submitted) for each in before.history.entries.values()}
        cycle.submitted = [
            f"{job.namespace}/{job.name}"
            for job in status.jobs
            if job.source == "file"
            and job.submitted
            and (job.namespace, job.name, job.submitted) not in known
        ]


def summary(cycle: Cycle) -> str:
    """The run's summary, in Markdown: what was done and why, what was submitted, and `status`."""

    def block(text: str, most: int = _OTHER_CHARACTERS) -> str:
        return markdown.block(cycle.conceal(text), most)

    parts = [f"## trainstack deploy: `{cycle.stack.name}`", f"**{_HEADLINES[cycle.state]}.**"]
    if cycle.problem:
        parts.append(block(cycle.problem))
    if cycle.remarks:
        parts.append(cycle.conceal("\n".join(f"- {remark}" for remark in cycle.remarks)))
    if cycle.reasons:
        parts += ["### Why Pulumi ran", block("\n".join(cycle.reasons))]
    submitted = "\n".join(first_few(cycle.submitted, _MOST_SUBMITTED))
    parts += ["### Submitted", block(submitted) if submitted else "No job."]
    if cycle.status:
        with redirect_stdout(io.StringIO()) as printed:
            tables.print_text(cycle.status, expand=False)
        parts += ["### Status", block(printed.getvalue(), _STATUS_CHARACTERS)]
    return "\n\n".join(parts)
