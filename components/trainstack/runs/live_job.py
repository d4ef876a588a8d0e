"""A TrainJob as it is on the cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from trainstack import schedulers
from trainstack.analysis.verdicts import finished
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, condition
from trainstack.kube.pods import dig
from trainstack.spec import revision
from trainstack.trainer.templates import pod_specs

#: The field managers under which Pulumi and our own client write.
_OUR_MANAGERS = {"trainstack", "trainstack-hooks"}


def owner_of(live: Manifest | None) -> str | None:
    """The stack that made an object; None if none did, or if someone has copied the stack's annotations."""
    owner = annotation(live, names.OWNER)
    if not (live and owner):
        return None
    metadata = live["metadata"]
    if identity := annotation(live, names.IDENTITY):
        return owner if identity == f"{metadata['namespace']}/{metadata['name']}" else None
    # kubectl leaves the managers out of what it prints, so a copy has only its author's.
    managers = {each.get("manager") for each in metadata.get("managedFields", ())}
    return owner if not managers or managers & _OUR_MANAGERS else None


def run_number(text: str | None) -> int:
    """A job's `run`, as an annotation holds it."""
    return int(text) if text and text.isdecimal() else 1


def files_hash(runtime: Manifest | None) -> str:
    """The hash of the `files` that a runtime's pods have; empty if they have none."""
    stages = dig(runtime, "spec", "template", "spec", "replicatedJobs") or ()
    hashes = (annotation(dig(stage, "template", "spec", "template"), names.FILES) for stage in stages)
    return next(filter(None, hashes), "")


def mounted_by(runtime: Manifest | None) -> set[str]:
    """The names of the claims that a runtime's pods mount."""
    volumes = (volume for pod in pod_specs(runtime) for volume in pod.get("volumes", ()))
    return {name for volume in volumes if (name := dig(volume, "persistentVolumeClaim", "claimName"))}


def pools_of(runtime: Manifest | None) -> list[str]:
    """The pools that a runtime was made for, in order of preference; none if it does not say."""
    listed = annotation(runtime, names.FOR_POOL)
    return listed.split(",") if listed else []


@dataclass(frozen=True)
class LiveJob:
    """A TrainJob's manifest, with its runtime and our annotations read from it."""

    manifest: Manifest
    #: None if it was not looked up, or does not exist.
    runtime: Manifest | None = None

    @property
    def name(self) -> str:
        """The TrainJob's name."""
        return str(self.manifest["metadata"]["name"])

    @property
    def namespace(self) -> str:
        """The TrainJob's namespace."""
        return str(self.manifest["metadata"]["namespace"])

    @property
    def key(self) -> tuple[str, str]:
        """Its namespace and name."""
        return self.namespace, self.name

    @cached_property
    def owner(self) -> str | None:
        """The stack that made it; None if it was submitted by hand."""
        return owner_of(self.manifest)

    @property
    def revision(self) -> str:
        """The hash of its definition; empty if it was written by hand, or is a copy of a stack's job."""
        is_copy = annotation(self.manifest, names.OWNER) and not self.owner
        return "" if is_copy else annotation(self.manifest, names.REVISION) or ""

    @property
    def user(self) -> str:
        """Who ran it, if it is a one-off job; else empty."""
        return "" if self.owner else annotation(self.manifest, names.RUN_BY) or ""

    @property
    def run(self) -> int:
        """The `run` that it was submitted with."""
        return run_number(annotation(self.manifest, names.RUN))

    @property
    def sweep(self) -> str | None:
        """The name of the sweep that it is of."""
        name: str | None = dig(self.manifest, "metadata", "labels", names.SWEEP)
        return name

    @property
    def token(self) -> str:
        """The `allowStop` entry that names this run."""
        serial = annotation(self.manifest, names.STOP_SERIAL)
        return revision.token(self.namespace, self.name, self.revision, serial)

    def may_be_on(self, pool: str) -> bool:
        """Whether it runs on the pool or could resume there. True if its runtime does not say."""
        return pool in (pools_of(self.runtime) or [pool])

    @property
    def queue(self) -> str | None:
        """The queue that it names in a label."""
        return schedulers.queue_label(self.manifest)

    @property
    def finished(self) -> bool:
        """Whether it has completed or failed."""
        return finished(self.manifest)

    @property
    def outcome(self) -> Literal["complete", "failed"] | None:
        """How it has ended; None if it has not."""
        if condition(self.manifest, "Failed"):
            return "failed"
        return "complete" if self.finished else None

    @property
    def ended(self) -> str:
        """When it completed or failed; empty if it has not."""
        end = condition(self.manifest, "Failed") or condition(self.manifest, "Complete") or {}
        return str(end.get("lastTransitionTime", ""))

    @property
    def created(self) -> str:
        """When it was submitted, in a form that sorts by time."""
        return str(self.manifest["metadata"].get("creationTimestamp", ""))

    @property
    def has_pods(self) -> bool:
        """Whether any of its stages is active."""
        return any(stage.get("active") for stage in dig(self.manifest, "status", "jobsStatus") or ())

    @property
    def started(self) -> bool:
        """Whether every stage has had its pods placed."""
        stages = dig(self.manifest, "status", "jobsStatus")
        placed = bool(stages) and all(stage.get("ready") or stage.get("succeeded") for stage in stages)
        return placed and not self.manifest["spec"].get("suspend")

    def uses(self, runtime: Manifest) -> bool:
        """Whether its runtimeRef names that runtime."""
        return _runtime_key(self.manifest) == (
            runtime["metadata"].get("namespace"),
            runtime["metadata"]["name"],
        )


def _runtime_key(job: Manifest) -> tuple[str | None, str]:
    ref = job["spec"]["runtimeRef"]
    return job["metadata"]["namespace"] if ref.get("kind") == "TrainingRuntime" else None, ref["name"]


def with_runtimes(jobs: Iterable[Manifest], runtimes: Iterable[Manifest]) -> list[LiveJob]:
    """Join each TrainJob with its runtime."""
    by_key = {(each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in runtimes}
    return [LiveJob(job, by_key.get(_runtime_key(job))) for job in jobs]
