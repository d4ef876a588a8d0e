"""Which objects of finished jobs leave Pulumi's state, and stay on the cluster.

Pulumi spends time on every resource in every preview, and rewrites them all at each step of an `up`. A stack
is mostly history, so its finished jobs are archived: marked on the cluster, and no longer registered.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.runs import claims
from trainstack.runs.submission import Submission

#: Jobs are archived once there are so many to archive, so that most previews say nothing of it.
BATCH = 20


@dataclass(frozen=True)
class Archive:
    """The live objects that are out of Pulumi's state after this `up`, or were before it. Keys are references."""

    #: Those that only finished jobs use, and that are not registered as Pulumi's to manage.
    kept: dict[str, Manifest] = field(default_factory=dict)
    #: Those that an earlier `up` has archived.
    marked: dict[str, Manifest] = field(default_factory=dict)

    @property
    def arriving_jobs(self) -> int:
        """How many TrainJobs this `up` archives."""
        return sum(each["kind"] == "TrainJob" for name, each in self.kept.items() if name not in self.marked)


def is_archived(live: Manifest, owner: str) -> bool:
    """Whether the stack has archived the object, and no other has adopted it since."""
    annotations = live["metadata"].get("annotations", {})
    return bool(annotations.get(names.ARCHIVED) == owner == annotations.get(names.OWNER))


def decide(submissions: Sequence[Submission], live: Mapping[str, Manifest], owner: str) -> Archive:
    """Choose what to archive, given all the stack's jobs and, by reference, the objects that were read."""
    marked = {name: each for name, each in live.items() if is_archived(each, owner)}
    is_over = [each.cleaned_up or bool(each.job and each.job.finished) for each in submissions]
    parts = [_parts(each) for each in submissions]
    in_use = {name for over, of_job in zip(is_over, parts, strict=True) if not over for name in of_job}
    idle = [
        [name for name in of_job if name not in in_use and annotation(live.get(name), names.OWNER) == owner]
        for over, of_job in zip(is_over, parts, strict=True)
        if over
    ]
    is_due = sum(any(name not in marked for name in of_job) for of_job in idle) >= BATCH
    return Archive({n: live[n] for of_job in idle for n in of_job if is_due or n in marked}, marked)


def _parts(submission: Submission) -> list[str]:
    """The objects of a run that can be archived.

    A Secret follows its Output, and Pulumi deletes a disposable claim. So those stay in the state.
    """
    if not (run := submission.run):
        return []
    parts = (run.job, run.runtime, run.files, run.pod_group, *filter(claims.is_kept, run.claims))
    return [reference(each) for each in parts if each]
