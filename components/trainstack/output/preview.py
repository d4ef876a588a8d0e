"""What an `up` does to jobs, in a few lines of words that lead Pulumi's own diff."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from textwrap import shorten

from trainstack import schedulers, secrets
from trainstack.findings import first_few, one_line
from trainstack.kube.quantity import counted
from trainstack.output.as_text import printable
from trainstack.plan import JobPlan, Plan, cost
from trainstack.plan.result import by_entry
from trainstack.runs import claims
from trainstack.runs.comparison import ComparedJob
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runtimes.storage import workspace_of
from trainstack.trainer import templates

_MOST_DESCRIBED = 30
_MOST_NAMED = 5
_LONGEST_COMMAND = 100
_OUTLOOK = {"starts": "can start now", "waits": "will wait", "unknown": "may or may not start"}
_WORKSPACE = {
    claims.MOUNTS_KEPT: "resumes from the workspace of the run before",
    claims.GETS_FRESH: "gets a fresh workspace; the earlier one stays",
}


def changed_jobs(plan: Plan, jobs: Sequence[ComparedJob]) -> str:
    """Describe the jobs that are submitted, replaced or updated. A sweep's new jobs are described together."""
    due = {each.job.key: each for each in jobs if each.due}
    parts = [
        _submitted(plan, [due[job.key] for job in group])
        for group in by_entry(each.job for each in due.values())
    ]
    for each in jobs:
        if each.kept and not each.due and (edits := list(_edits(each.job, each.kept.job))):
            parts.append(f"~ {each.job.namespace}/{each.job.name}: {'; '.join(edits)}")
    return _joined(parts)


def removed_jobs(history: History, jobs: Iterable[LiveJob]) -> str:
    """Describe the jobs that are deleted."""

    def lost(job: LiveJob) -> str:
        is_disposable = any(map(claims.is_disposable, history.claims.get(job.key, ())))
        return (
            "its pods, their logs and its disposable workspace"
            if is_disposable
            else "its pods and their logs"
        )

    return _joined([f"- {job.namespace}/{job.name}: {_fate(job)}, with {lost(job)}" for job in jobs])


def _submitted(plan: Plan, compared: list[ComparedJob]) -> str:
    jobs, runs = [each.job for each in compared], [each.new for each in compared if each.new]
    first = jobs[0]
    is_folded = len(jobs) > 1
    title = f"{first.namespace}/{first.sweep if is_folded else first.name}"
    size = f"{counted(first.report.pods, 'pod')} and {counted(first.report.gpus, 'GPU')}"
    place = f"pool {first.pool}" + (f", in queue {first.report.queue}" if first.report.queue else "")
    price = cost.of_job(plan, first)
    lines = [
        f"+ {title}: submits {f'{len(jobs)} jobs, each of' if is_folded else 'a job of'} {size} on {place}"
        + ("" if price is None else f", at {cost.spell(price)} an hour")
    ]
    replaced = (run.replaces for run in runs if run.replaces)
    lines += first_few((f"replaces {job.name}: {_fate(job)}" for job in replaced), _MOST_NAMED)
    for rule, told in _WORKSPACE.items():
        if count := sum(any(each.kind is rule for each in run.findings) for run in runs):
            lines.append(f"{told} ({count} of {len(jobs)})" if count < len(jobs) else told)
    declared = first.runtime.declared
    workspace = workspace_of(declared, first.spec)
    if workspace and workspace.claim_name and (first.spec.run > 1 or any(run.replaces for run in runs)):
        lines.append(f"mounts claim {workspace.claim_name} as it is, with any checkpoint of the run before")
    image = (templates.trainer(first.run.runtime["spec"]) or {}).get("image")
    words = [*(first.spec.command or declared.command or ()), *(first.spec.args or declared.args or ())]
    words = secrets.concealed_words(words)
    command = shorten(shlex.join(words), _LONGEST_COMMAND) if first.spec.command or declared.command else None
    lines.append(
        f"runs {f'`{command}`' if command else 'the default command'} in image {secrets.concealed(str(image))}"
    )
    lines.append(_outlook(jobs))
    if victims := [victim for job in jobs for victim in job.report.preempts]:
        lines.append(f"evicts {', '.join(first_few(victims, _MOST_NAMED))}")
    return "\n    ".join(map(one_line, lines))


def _outlook(jobs: list[JobPlan]) -> str:
    if jobs[0].spec.suspend:
        return "stays suspended"
    verdicts = [job.report.verdict for job in jobs]
    return ", ".join(
        f"{verdicts.count(verdict)} {words}" if len(jobs) > 1 else words
        for verdict, words in _OUTLOOK.items()
        if verdict in verdicts
    )


def _fate(live: LiveJob) -> str:
    return "deletes the finished run" if live.finished else "STOPS and deletes the unfinished run"


def _edits(job: JobPlan, live: LiveJob) -> Iterator[str]:
    """What changes in place. Nothing does for a finished job."""
    if live.finished:
        return
    if job.spec.suspend != schedulers.is_suspended(live.manifest):
        yield "suspends it, which deletes its pods" if job.spec.suspend else "resumes it"
    if not (job.spec.labels or {}).items() <= live.manifest["metadata"].get("labels", {}).items():
        yield "sets its labels"


def _joined(parts: list[str]) -> str:
    return printable("\n".join(first_few(parts, _MOST_DESCRIBED)))
