"""What an edit of the cluster file does to each job."""

from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from trainstack.plan.result import DeclaredJob, JobPlan, Plan, with_runs
from trainstack.plan.rules import EARLIER_RUNTIME
from trainstack.spec import revision
from trainstack.spec.job_names import qualified
from trainstack.spec.jobs import JobSpec
from trainstack.spec.source import Source

Kind = Literal["create", "same", "update", "restart", "delete"]
GRAVEST_FIRST: tuple[Kind, ...] = ("restart", "delete", "update", "create", "same")


@dataclass(slots=True)
class Change:
    """What an edit of the cluster file does to one job."""

    kind: Kind
    before: DeclaredJob | None
    after: DeclaredJob | None
    #: The job's keys that differ.
    keys: tuple[str, ...] = ()
    #: It keeps a runtime that has since been edited.
    earlier_runtime: bool = False
    #: The jobs that it is evicted for, each as NAMESPACE/NAME.
    evicted_for: tuple[str, ...] = ()
    #: The `allowStop` entry that it needs while the job is unfinished.
    stops: str | None = None

    @property
    def job(self) -> DeclaredJob:
        """The job as it is, or last was, on the cluster."""
        job = self.after or self.before
        assert job
        return job


def compare(base: Plan, plan: Plan, source: Source) -> dict[str, Change]:
    """Say what becomes of each job between two plans.

    Also notes in the plan which jobs remain on an earlier runtime.
    """
    earlier, removed = counterparts(base, plan)
    changes = {key: _change(earlier.get(key), job, plan) for key, job in plan.jobs.items()}
    for key, job in plan.jobs.items():
        if changes[key].earlier_runtime and EARLIER_RUNTIME.name not in plan.ignored_by(job):
            finding = EARLIER_RUNTIME.at(job.path, f"{job.name} remains on the earlier runtime")
            job.findings.append(source.locate(finding))
    evictors = _evictors(plan)
    for change in changes.values() if evictors else ():
        change.evicted_for = tuple(evictors.get(f"{change.job.namespace}/{change.job.name}", ()))
    for job in removed:
        # Another team's job may have the key now.
        key = qualified(job.team, job.name) if job.key in changes else job.key
        changes[key] = Change("delete", job, None)
    for change in changes.values():
        if change.kind in ("restart", "delete") and isinstance(old := change.before, JobPlan):
            change.stops = revision.token(old.namespace, old.name, old.run.revision)
    return changes


def _evictors(plan: Plan) -> dict[str, list[str]]:
    """By victim, the jobs that evict it; all as NAMESPACE/NAME."""
    evictors = defaultdict(list)
    for job in plan.jobs.values():
        for victim in job.report.preempts:
            evictors[victim].append(f"{job.namespace}/{job.name}")
    return evictors


def gravest(changes: list[Change]) -> Kind:
    """Say what becomes of an entry that stays, given its jobs. One that gains or loses some is updated."""
    kinds = {change.kind for change in changes}
    return "restart" if "restart" in kinds else "same" if kinds == {"same"} else "update"


def counterparts(base: Plan, plan: Plan) -> tuple[dict[str, DeclaredJob], list[DeclaredJob]]:
    """Return, by key in `plan`, the same job in `base`; and the jobs of `base` that are gone.

    A job is known by its namespace and name. Of those left over, one of the same name has moved.
    """
    earlier: dict[str, DeclaredJob] = {}
    left = dict(base.jobs)
    for identify in (attrgetter("namespace", "name"), attrgetter("team", "name"), attrgetter("name")):
        keys = {identify(job): key for key, job in left.items()}
        for key, job in plan.jobs.items():
            if key not in earlier and identify(job) in keys:
                earlier[key] = left.pop(keys.pop(identify(job)))
    # A malformed sweep is one job in the plan. It stands for all that the sweep had.
    malformed = {(job.team, job.name): key for key, job in plan.jobs.items() if job.spec is None}
    removed = []
    for job in left.values():
        if (job.team, job.sweep) in malformed:
            earlier.setdefault(malformed[job.team, str(job.sweep)], job)
        else:
            removed.append(job)
    return earlier, removed


def spec_in(plan: Plan, before: DeclaredJob, after: DeclaredJob) -> JobSpec | None:
    """Return a job's earlier spec, under its team's new name if the plan has renamed that within its namespace."""
    is_renamed = before.team not in plan.spec.teams and before.namespace == after.namespace
    return before.spec.model_copy(update={"team": after.team}) if before.spec and is_renamed else before.spec


def _change(before: DeclaredJob | None, after: DeclaredJob, plan: Plan) -> Change:
    if before and not after.spec:
        # A malformed entry fails the preview, and so changes nothing.
        return Change("same", before, after)
    was = spec_in(plan, before, after) if before else None
    if not (before and was and after.spec):
        return Change("create", None, after)
    # Most jobs are as they were, and dumping a model is slow.
    runs = [job.run for job in with_runs((before, after))]
    is_edited = len(runs) < 2 or runs[0].revision != runs[1].revision
    old, new = (revision.definition(spec) if is_edited else {} for spec in (was, after.spec))
    keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    if keys or before.namespace != after.namespace:
        return Change("restart", before, after, tuple(keys or ["namespace"]))
    keys = [key for key in ("suspend", "labels") if getattr(before.spec, key) != getattr(after.spec, key)]
    earlier = len(runs) == 2 and runs[0].runtime["spec"] != runs[1].runtime["spec"]
    # A renamed team's jobs stay in their queues, so the queue's name in a runtime is no edit.
    return Change("update" if keys else "same", before, after, tuple(keys), earlier and was is before.spec)
