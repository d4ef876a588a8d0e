"""Edits, renames, moves and removals that would stop a job or run one again."""

from collections.abc import Iterator
from itertools import chain

from trainstack.findings import Finding, KeyPath, Rule
from trainstack.plan import Plan, folding
from trainstack.runs import record
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.permissions import STOPS_RUN, Permissions, owned_by_another
from trainstack.spec import revision

RERUNS = Rule(
    "reruns-finished-job",
    "error",
    "The change would run a finished job again without saying so.",
    "raise the job's `run`",
)


def refuse_edit(path: KeyPath, wanted: LiveJob, history: History) -> Finding | None:
    """Why the declared job may not be applied over what exists, or existed, under its name."""
    permissions, title = history.permissions, f"{wanted.namespace}/{wanted.name}"
    live = history.jobs.get((wanted.namespace, wanted.name))
    if live and not permissions.made(live.manifest):
        return None if permissions.may_manage(live.manifest) else owned_by_another(path, live.manifest)
    earlier = {live.revision: live.run} if live else history.runs_of(wanted.namespace, wanted.name)
    if not earlier or wanted.revision in earlier:
        return None
    if live and permissions.forbids_stopping(live):
        message = f"{title} has not finished, and this edit would replace it: a TrainJob cannot change"
        return STOPS_RUN.at(path, message, f"undo the edit, {permissions.stop_remedy(live)}")
    last_run = max(earlier.values())
    if wanted.run > last_run or any(_is_allowed(history, wanted.namespace, wanted.name, r) for r in earlier):
        return None
    message = f"{title} has run already, and this edit would run it again"
    return RERUNS.at(path, message, f"undo the edit, or set `run: {last_run + 1}` to run it again")


def _is_allowed(history: History, namespace: str, name: str, job_revision: str) -> bool:
    """Whether `allowStop` names that run. An `up` may have stopped it, and then been killed."""
    if live := history.jobs.get((namespace, name)):
        return live.token in history.permissions.allow_stop
    return history.permissions.names_revision(revision.token(namespace, name, job_revision))


def _is_unfinished(history: History, namespace: str, name: str) -> bool:
    live = history.jobs.get((namespace, name))
    return live is not None and not live.finished


def refuse_move(path: KeyPath, wanted: LiveJob, history: History) -> Finding | None:
    """Refuse a finished job in its team's new namespace, which is no part of its revision."""
    home = history.homes.get(record.key(wanted.name, wanted.revision))
    # The removal of an unfinished job is refused as that.
    if (
        not home
        or _is_allowed(history, home, wanted.name, wanted.revision)
        or _is_unfinished(history, home, wanted.name)
    ):
        return None
    message = f"{wanted.name} has run in namespace {home}, and would run again in {wanted.namespace}"
    remedy = f"remove the job, or set `run: {wanted.run + 1}` to run it again"
    return RERUNS.at(path, message, remedy)


def refuse_removals(plan: Plan, history: History) -> Iterator[Finding]:
    """Refuse to drop a job that has started and not finished, or to rename a finished one.

    The plan must hold all the stack's jobs.
    """
    permissions = history.permissions
    declared = {(job.namespace, job.name) for job in plan.jobs.values()}
    malformed = {job.name for job in plan.jobs.values() if job.run is None}
    stopped: dict[tuple[str, str], list[LiveJob]] = {}
    for key, live in history.jobs.items():
        # An adopted stack's job that is not declared here stays with that stack.
        if (
            key not in declared
            and malformed.isdisjoint((live.name, live.sweep))
            and live.owner == permissions.owner
            and history.forbids_removing(live)
        ):
            stopped.setdefault((live.namespace, live.sweep or live.name), []).append(live)
    yield from (_refuse_stops(plan, jobs, permissions) for jobs in stopped.values())

    old_names = {
        (namespace, job_revision): name
        for namespace, runs in history.runs.items()
        for name, revisions in runs.items()
        if (namespace, name) not in declared and not _is_unfinished(history, namespace, name)
        for job_revision in revisions
        if not _is_allowed(history, namespace, name, job_revision)
    }
    renamed = []
    for job in plan.jobs.values():
        has_run = (job.namespace, job.name) in history.jobs or history.runs_of(job.namespace, job.name)
        if has_run or not (job.run and job.spec):
            continue
        if old_name := old_names.get((job.namespace, job.run.revision)):
            message = f"{job.name} is {old_name} under a new name, and would run again"
            keep = "undo the edit" if job.sweep else "keep the name"
            remedy = f"{keep}, or set `run: {job.spec.run + 1}` to run it again"
            renamed.append((job, [RERUNS.at(job.path, message, remedy)]))
    yield from chain.from_iterable(folding.once_per_sweep(renamed))


def _refuse_stops(plan: Plan, jobs: list[LiveJob], permissions: Permissions) -> Finding:
    """Refuse the removal of one unfinished job, or of those of one sweep."""
    first = jobs[0]
    message = f"{first.namespace}/{first.name} has not finished, and it was removed, renamed or moved, which would stop it"
    if len(jobs) > 1:
        message += f" (likewise {len(jobs) - 1} more of sweep {first.sweep})"
    remedy = permissions.stop_remedy(first).replace(first.token, ", ".join(job.token for job in jobs))
    narrowed = plan.job_named(first.namespace, first.sweep) if first.sweep else None
    return STOPS_RUN.at(
        (*narrowed.path, "sweep") if narrowed else ("jobs",), message, f"restore it, {remedy}"
    )
