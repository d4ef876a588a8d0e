"""What a stack owns, and what its author has allowed."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.runs.live_job import LiveJob, owner_of
from trainstack.spec.cluster import Spec

STOPS_RUN = Rule(
    "stops-unfinished-job",
    "error",
    "The change would stop or replace a job that has not finished.",
    "wait for it, undo the change, or name the run in allowStop",
)
NOT_OURS = Rule(
    "owned-by-another",
    "error",
    "An object of that name exists, and this stack did not make it.",
    "rename ours, or list it in adopt",
)


@dataclass(frozen=True)
class Permissions:
    """Which objects a stack may change, and which runs it may stop."""

    #: The stack, as the annotation on its objects names it.
    owner: str
    allow_stop: Collection[str]
    #: References of objects, and owners all of whose objects are taken over.
    adopt: Collection[str]
    #: Namespaces that teams use and the stack does not own. One that it owned before is let go, not deleted.
    unowned_namespaces: Collection[str] = ()

    @classmethod
    def of(cls, owner: str, spec: Spec) -> "Permissions":
        """Read `allowStop`, `adopt` and the teams' namespaces from a spec."""
        made = {spec.namespace(name) for name, team in spec.teams.items() if team.create_namespace}
        unowned = {spec.namespace(name) for name in spec.teams} - (made if spec.manage == "all" else set())
        return cls(owner, set(spec.allow_stop), set(spec.adopt), unowned)

    def made(self, manifest: Manifest) -> bool:
        """Whether this stack, or one that it adopts, made the object."""
        owner = owner_of(manifest)
        return owner == self.owner or owner in self.adopt

    def may_manage(self, manifest: Manifest) -> bool:
        """Whether this stack made the object, or `adopt` lists it."""
        is_placeholder = annotation(manifest, names.PLACEHOLDER) and not annotation(manifest, names.OWNER)
        return self.made(manifest) or bool(is_placeholder) or reference(manifest) in self.adopt

    def forbids_stopping(self, job: LiveJob) -> bool:
        """Whether the job must not be stopped."""
        return not job.finished and not (self.made(job.manifest) and job.token in self.allow_stop)

    def names_revision(self, token: str) -> bool:
        """Whether an entry names any run of a revision.

        For a run that is gone, whose serial is not known.
        """
        return any(entry == token or entry.startswith(f"{token}.") for entry in self.allow_stop)

    def unused_serial(self, token: str) -> str | None:
        """A serial number for a new run whose token `allowStop` already lists; else None.

        It keeps an entry that was left over from stopping the new run.
        """
        if token not in self.allow_stop:
            return None
        return next(str(serial) for serial in count(2) if f"{token}.{serial}" not in self.allow_stop)

    def stop_remedy(self, job: LiveJob, *, by: str = "allow this") -> str:
        """How to get past the refusal of a change that would stop the job."""
        if self.made(job.manifest):
            return f"wait for it to finish, or {by} with `allowStop: [{job.token}]`"
        return (
            f"wait for it to finish, or end it with `kubectl delete trainjob -n {job.namespace} {job.name}`"
        )


def owned_by_another(path: KeyPath, live: Manifest) -> Finding:
    """The refusal of an object whose name someone else has taken."""
    owner, name = owner_of(live), reference(live)
    instead = "choose another name"
    if live["kind"] == "Namespace":
        instead = "use it without owning it with `createNamespace: false`"
    remedy = f"{instead}, or take it over with `adopt: [{name}]`"
    if not owner:
        return NOT_OURS.at(path, f"{name} exists, and trainstack did not make it", remedy)
    renamed = f"if this is that stack under a new name, add `adopt: [{owner}]`"
    return NOT_OURS.at(path, f"{name} exists, and belongs to the stack {owner}", f"{renamed}; else {remedy}")
