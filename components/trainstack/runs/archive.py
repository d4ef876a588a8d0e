"""Which objects of finished jobs leave Pulumi's state, and stay on the cluster.

Pulumi spends time on every resource in every preview, and rewrites them all at each step of an `up`. A stack
is mostly history, so its finished jobs are archived: marked on the cluster, and no longer registered.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.kube.pods import dig
from trainstack.runs import claims, pinning
from trainstack.runs.comparison import ComparedJob
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, owner_of

#: Jobs are archived once there are so many to archive, so that most previews say nothing of it.
BATCH = 20
#: The mark of an object that Pulumi may or may not have let go of. Afterwards the mark is the stack's name.
BEGUN = "begun"


@dataclass(frozen=True)
class Archive:
    """The live objects that are out of Pulumi's state after this `up`, or were before it. Keys are references."""

    #: The objects of declared jobs that are not registered as Pulumi's to manage.
    kept: dict[str, Manifest] = field(default_factory=dict)
    #: The objects that an earlier `up` of this stack has archived, declared or not.
    marked: dict[str, Manifest] = field(default_factory=dict)
    #: Every object that Pulumi has let go of or is letting go of, whichever stack archived it.
    with_any_mark: Set[str] = frozenset()

    @property
    def arriving(self) -> list[Manifest]:
        """The objects that this `up` archives."""
        return [each for name, each in self.kept.items() if name not in self.marked]


def is_archived(live: Manifest, owner: str) -> bool:
    """Whether the stack has archived the object, and no other has adopted it since."""
    return annotation(live, names.ARCHIVED) == owner == owner_of(live)


def is_outside_state(job: LiveJob, history: History) -> bool:
    """Whether Pulumi might not delete a job of the stack's: it is archived, or a killed `up` has left it."""
    entry = history.entry(*job.key, job.revision)
    has_begun = annotation(job.manifest, names.ARCHIVED) == BEGUN
    return is_archived(job.manifest, history.permissions.owner) or has_begun or bool(entry and entry.stray)


def unwanted_runtimes(history: History, wanted: Collection[str]) -> list[Manifest]:
    """List the pinned runtimes that no declared job has, and that Pulumi's state may lack.

    The state lacks archived runtimes, and may lack any without a TrainJob, as `--target` or a killed `up` leaves them.
    """
    owner = history.permissions.owner
    used = {
        reference(job.runtime)
        for job in history.jobs.values()
        if job.runtime and not is_outside_state(job, history)
    }
    staying = {*wanted, *map(reference, pinning.still_used_by_others(history))}
    unwanted = (each for each in pinning.own(history) if reference(each) not in staying)
    return [each for each in unwanted if is_archived(each, owner) or reference(each) not in used]


def decide(
    jobs: Sequence[ComparedJob], live: Mapping[str, Manifest], owner: str, *, may_begin: bool = True
) -> Archive:
    """Choose what to archive, given all the stack's jobs and, by reference, the objects that were read.

    Without `may_begin`, that is only what an earlier `up` has begun to archive.
    """
    marked = {name: each for name, each in live.items() if is_archived(each, owner)}
    with_any_mark = {name for name, each in live.items() if annotation(each, names.ARCHIVED)}
    in_use = {name for each in jobs if not _can_leave(each) for name in _parts(each)}

    def is_idle(name: str) -> bool:
        return name not in in_use and owner_of(live.get(name)) == owner

    idle_by_job = [list(filter(is_idle, _parts(each))) for each in jobs if _can_leave(each)]
    jobs_to_archive = sum(any(name not in marked for name in idle) for idle in idle_by_job)
    is_due = may_begin and jobs_to_archive >= BATCH
    kept = [name for idle in idle_by_job for name in idle if is_due or name in with_any_mark]
    # Pulumi never deletes a kept claim. A rerun that took one back might show as replacing the volume.
    kept += (name for name in in_use & marked.keys() if marked[name]["kind"] == "PersistentVolumeClaim")
    return Archive({name: live[name] for name in kept}, marked, with_any_mark)


def _can_leave(compared: ComparedJob) -> bool:
    """Whether the job's run on the cluster is over, and Pulumi has nothing more to write to its objects.

    The first `up` after an upgrade from release 0.1 labels the runtimes.
    """
    if compared.due or not (kept := compared.kept):
        return not compared.due
    is_labelled = kept.runtime is None or bool(dig(kept.runtime, "metadata", "labels", names.FRAMEWORK))
    return kept.job.finished and is_labelled


def _parts(compared: ComparedJob) -> list[str]:
    """The references of a job's objects that can be archived.

    A Secret follows its Output, and Pulumi deletes a disposable claim. So both stay in the state.
    """
    parts: list[Manifest | None] = [each for each in compared.claims if claims.is_kept(each)]
    if registered := compared.due or compared.kept:
        run = registered.run
        parts += (run.job, run.runtime, *run.files, run.pod_group, *filter(claims.is_kept, run.claims))
    return [reference(each) for each in parts if each]
