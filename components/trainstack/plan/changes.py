"""What an edit of the cluster file does to each job."""

from dataclasses import dataclass
from typing import Literal

from trainstack.plan.result import JobPlan, Plan
from trainstack.plan.rules import EARLIER_RUNTIME
from trainstack.spec import revision
from trainstack.spec.source import Source

Kind = Literal["create", "same", "update", "restart", "delete"]


@dataclass(frozen=True)
class Change:
    """What an edit of the cluster file does to one job."""

    kind: Kind
    before: JobPlan | None
    after: JobPlan | None
    #: The job's keys that differ.
    keys: tuple[str, ...] = ()
    #: It keeps a runtime that has since been edited.
    earlier_runtime: bool = False

    @property
    def job(self) -> JobPlan:
        """The job as it is, or last was, on the cluster."""
        job = self.before if self.earlier_runtime else self.after or self.before
        assert job
        return job

    @property
    def stops(self) -> str | None:
        """The `allowStop` entry that this change needs while the job is unfinished."""
        old = self.before
        if self.kind in ("restart", "delete") and old and old.run:
            return revision.token(old.namespace, old.name, old.run.revision)
        return None


def compare(base: Plan, plan: Plan, source: Source) -> dict[str, Change]:
    """Say what becomes of each job between two plans.

    Also notes in the plan which jobs remain on an earlier runtime.
    """
    changes = {name: _change(base.jobs.get(name), job) for name, job in plan.jobs.items()}
    for name, change in changes.items():
        if change.earlier_runtime and EARLIER_RUNTIME.name not in plan.ignored_by(plan.jobs[name]):
            finding = EARLIER_RUNTIME.at(("jobs", name), f"{name} remains on the earlier runtime")
            plan.jobs[name].findings.append(source.locate(finding))
    return changes | {
        name: Change("delete", job, None) for name, job in base.jobs.items() if name not in plan.jobs
    }


def _change(before: JobPlan | None, after: JobPlan) -> Change:
    if not (before and before.spec):
        return Change("create", None, after)
    if not after.spec:
        # A malformed entry fails the preview, and so changes nothing.
        return Change("same", before, after)
    old, new = revision.definition(before.spec), revision.definition(after.spec)
    keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    if keys or before.namespace != after.namespace:
        return Change("restart", before, after, tuple(keys or ["namespace"]))
    keys = [key for key in ("suspend", "labels") if getattr(before.spec, key) != getattr(after.spec, key)]
    earlier = bool(before.run and after.run and before.run.runtime["spec"] != after.run.runtime["spec"])
    return Change("update" if keys else "same", before, after, tuple(keys), earlier)
