"""Which pinned runtime a run uses.

Jobs of one shape share a runtime that is named by its content and never changes. A submitted job keeps the
one that it has, whatever the file now says.
"""

from collections.abc import Iterator
from itertools import chain, count

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, manifest
from trainstack.plan import JobPlan
from trainstack.plan.run import Run, files_stub
from trainstack.runs import earlier_releases, earlier_runtime
from trainstack.runs.dependents import is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, files_hash, owner_of
from trainstack.runs.shared_runtimes import contents
from trainstack.spec import revision

#: A run, and its runtime as it is on the cluster if that exists.
Pinned = tuple[Run, Manifest | None]

#: The annotations that are written to a pinned runtime after it is made, and are no input of Pulumi's.
_WRITTEN_LATER = (names.GENERATION, earlier_releases.RUNS, names.ARCHIVED)


def of_submitted_run(job: JobPlan, live: LiveJob, history: History, *, is_private: bool) -> Pinned:
    """Put a run on the runtime that it was submitted on."""
    named = live.manifest["spec"]["runtimeRef"]
    # One that is missing is made again. An adopted job's is not ours to keep.
    if named.get("kind") == "TrainingRuntime" and (not live.runtime or is_pinned(live.runtime)):
        return job.run.on_runtime(named["name"]), live.runtime
    return for_new_run(job, job.run, history, is_private=is_private)


def for_new_run(job: JobPlan, run: Run, history: History, *, is_private: bool) -> Pinned:
    """Put a run on a live runtime that it can share, or else on one whose name is free.

    `is_private` says that the runtime holds a secret, whose value is no part of its name.
    """
    for name in candidates(job, history, is_private=is_private):
        pinned, live = run.on_runtime(name), history.runtimes.get((job.namespace, name))
        if live and _can_be_shared(live, pinned.runtime, history):
            return pinned, live
    return pinned, None


def candidates(job: JobPlan, history: History, *, is_private: bool) -> Iterator[str]:
    """The names that a new run's runtime may take, best first, up to one that is free."""
    planned = job.run.runtime["metadata"]["name"]
    salt = [planned, history.permissions.owner, *([job.name, job.run.revision] if is_private else [])]
    others = (revision.runtime_name(job.spec.runtime, [*salt, attempt]) for attempt in count())
    for name in others if is_private else chain([planned], others):
        yield name
        if (job.namespace, name) not in history.runtimes:
            return


def _can_be_shared(live: Manifest, wanted: Manifest, history: History) -> bool:
    """Each stack has runtimes of its own, so that each can delete one after its last job.

    An archived one would have to come back into the state, which Pulumi may show as a replacement.
    """
    if annotation(live, names.ARCHIVED):
        return False
    is_ours = owner_of(live) == history.permissions.owner
    is_leaving = bool(live["metadata"].get("deletionTimestamp"))
    return is_ours and not (is_leaving or is_outdated(wanted, live) or earlier_runtime.was_edited(live))


def still_used_by_others(history: History) -> list[Manifest]:
    """List the stack's pinned runtimes that jobs use which are not its own.

    Someone submitted such a job by hand, or it has moved to another stack.
    """
    owner = history.permissions.owner
    used = {
        (job.namespace, job.runtime["metadata"]["name"]): job.runtime
        for job in history.jobs.values()
        if job.owner != owner and job.runtime and job.runtime["kind"] == "TrainingRuntime"
    }
    return [each for each in used.values() if owner_of(each) == owner and is_for_any_job(each)]


def own(history: History) -> list[Manifest]:
    """List the stack's pinned runtimes."""
    owner = history.permissions.owner
    return [each for each in history.runtimes.values() if owner_of(each) == owner and is_for_any_job(each)]


def is_pinned(live: Manifest) -> bool:
    """Whether the object is a pinned runtime, or holds the files of one."""
    return is_for_any_job(live) or earlier_releases.is_for_one_job(live)


def is_for_any_job(live: Manifest) -> bool:
    """Whether the object is a pinned runtime for any job of its shape, or holds the files of one."""
    name = annotation(live, names.FOR_RUNTIME)
    return bool(name) and (live["kind"] != "TrainingRuntime" or name == live["metadata"]["name"])


def files_of(runtime: Manifest) -> Manifest | None:
    """The stub of the ConfigMap that a live pinned runtime mounts, if it has `files`."""
    metadata = runtime["metadata"]
    return files_stub(metadata["name"], metadata["namespace"]) if files_hash(runtime) else None


def files_as_they_are(live: Manifest, history: History) -> Manifest:
    """The live ConfigMap of a pinned runtime, as it is to be registered."""
    name, namespace = live["metadata"]["name"], live["metadata"]["namespace"]
    stub = manifest("v1", "ConfigMap", name, namespace=namespace, annotations=marks_of(live, history))
    return stub | contents(live)


def marks_of(live: Manifest, history: History) -> dict[str, str]:
    """The annotations that a live runtime or its ConfigMap was registered with.

    Its owner is among them only if that is another stack, which jobs have moved to or from.
    """
    left_out = (*_WRITTEN_LATER, names.OWNER) if history.permissions.may_manage(live) else _WRITTEN_LATER
    annotations = live["metadata"].get("annotations", {})
    return {k: v for k, v in annotations.items() if k.startswith("trainstack.dev/") and k not in left_out}
