"""Which objects of finished jobs leave Pulumi's state, and stay on the cluster.

Pulumi spends time on every resource in every preview, and rewrites them all at each step of an `up`. A stack
is mostly history, so its finished jobs are archived: marked on the cluster, and no longer registered.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.kube.pods import dig
from trainstack.runs import claims
from trainstack.runs.submission import Submission

#: Jobs are archived once there are so many to archive, so that most previews say nothing of it.
BATCH = 20
#: The mark of an object that Pulumi may or may not have let go of. Once it has, the mark is the stack's name.
BEGUN = "begun"


@dataclass(frozen=True)
class Archive:
    """The live objects that are out of Pulumi's state after this `up`, or were before it. Keys are references."""

    #: Those that declared jobs use, and that are not registered as Pulumi's to manage.
    kept: dict[str, Manifest] = field(default_factory=dict)
    #: Those that an earlier `up` has archived.
    marked: dict[str, Manifest] = field(default_factory=dict)
    #: Those, and the ones with another stack's mark or with BEGUN. Pulumi's state may have them as read.
    with_any_mark: Set[str] = frozenset()

    @property
    def arriving(self) -> list[Manifest]:
        """The objects that this `up` archives."""
        return [each for name, each in self.kept.items() if name not in self.marked]


def is_archived(live: Manifest, owner: str) -> bool:
    """Whether the stack has archived the object, and no other has adopted it since."""
    annotations = live["metadata"].get("annotations", {})
    return bool(annotations.get(names.ARCHIVED) == owner == annotations.get(names.OWNER))


def decide(submissions: Sequence[Submission], live: Mapping[str, Manifest], owner: str) -> Archive:
    """Choose what to archive, given all the stack's jobs and, by reference, the objects that were read."""
    marked = {name: each for name, each in live.items() if is_archived(each, owner)}
    with_any_mark = {name for name, each in live.items() if annotation(each, names.ARCHIVED)}
    in_use = {name for each in submissions if not _can_leave(each) for name in _parts(each)}

    def is_idle(name: str) -> bool:
        return name not in in_use and annotation(live.get(name), names.OWNER) == owner

    idle_by_job = [list(filter(is_idle, _parts(each))) for each in submissions if _can_leave(each)]
    jobs_to_archive = sum(any(name not in marked for name in idle) for idle in idle_by_job)
    is_due = jobs_to_archive >= BATCH
    kept = [name for idle in idle_by_job for name in idle if is_due or name in with_any_mark]
    # Pulumi never deletes a kept claim. A rerun that took one back might show as replacing the volume.
    kept += (name for name in in_use & marked.keys() if marked[name]["kind"] == "PersistentVolumeClaim")
    return Archive({name: live[name] for name in kept}, marked, with_any_mark)


def _can_leave(submission: Submission) -> bool:
    """Whether the run is over, and Pulumi has nothing more to write to its objects.

    The first `up` after an upgrade labels runtimes and claims, and makes the resource that clears the archive.
    """
    is_over = submission.cleaned_up or bool(submission.job and submission.job.finished)
    runtime = submission.runtime
    return is_over and (runtime is None or bool(dig(runtime, "metadata", "labels", names.FRAMEWORK)))


def _parts(submission: Submission) -> list[str]:
    """The objects of a run that can be archived.

    A Secret follows its Output, and Pulumi deletes a disposable claim. So those stay in the state.
    """
    if not (run := submission.run):
        return []
    parts = (run.job, run.runtime, run.files, run.pod_group, *filter(claims.is_kept, run.claims))
    return [reference(each) for each in parts if each]
