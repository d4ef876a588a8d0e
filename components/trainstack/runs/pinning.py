"""Which pinned runtime a run uses.

Jobs of one shape share a runtime that is named by its content and never changes. A submitted job keeps the
one that it has, whatever the file now says.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, count

from trainstack import schedulers
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names, placement, pods
from trainstack.kube.objects import annotation, manifest
from trainstack.kube.pods import dig
from trainstack.kube.quantity import Resources
from trainstack.plan import JobPlan
from trainstack.plan.rules import EARLIER_RUNTIME
from trainstack.plan.run import Run, files_stubs
from trainstack.runs import earlier_releases
from trainstack.runs.dependents import is_outdated
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, files_hash, owner_of, pools_of
from trainstack.runs.permissions import Permissions
from trainstack.runs.shared_runtimes import contents
from trainstack.runtimes.files import config_maps_of
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec
from trainstack.trainer.templates import pod_specs

#: A run, and its runtime as it is on the cluster if that exists.
Pinned = tuple[Run, Manifest | None]

#: The annotations that are written to a pinned runtime after it is made, and are no input of Pulumi's.
_WRITTEN_LATER = (names.GENERATION, earlier_releases.RUNS, names.ARCHIVED)
STRANDS = Rule(
    "strands-unfinished-job",
    "error",
    "An unfinished job is on an earlier runtime, whose pods could not start after the change.",
    "wait for it, undo the change, or submit it anew",
)
EDITED_BY_HAND = Rule(
    "runtime-edited-by-hand",
    "warning",
    "Someone edited a job's pinned runtime. Its queue may stop the job at its next update, and it could not resume.",
    "leave pinned runtimes alone; edit the cluster file, and raise the job's `run`",
)


def of_submitted_run(job: JobPlan, live: LiveJob, history: History, *, is_private: bool) -> Pinned:
    """Put a run on the runtime that it was submitted on."""
    named = live.manifest["spec"]["runtimeRef"]
    # A runtime that is missing is made again. An adopted job's runtime is not ours to keep.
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

    An archived runtime would have to come back into the state, which Pulumi may show as a replacement.
    """
    if annotation(live, names.ARCHIVED):
        return False
    is_ours = owner_of(live) == history.permissions.owner
    is_leaving = bool(live["metadata"].get("deletionTimestamp"))
    return is_ours and not (is_leaving or is_outdated(wanted, live) or was_edited(live))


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


def files_of(runtime: Manifest) -> list[Manifest]:
    """The stubs of the ConfigMaps with a live pinned runtime's `files`."""
    if not files_hash(runtime):
        return []
    metadata, mounted = runtime["metadata"], config_maps_of(runtime)
    stubs = files_stubs(metadata["name"], metadata["namespace"])
    return [stub for stub in stubs if stub["metadata"]["name"] in mounted]


def files_as_they_are(live: Manifest, history: History) -> Manifest:
    """A live ConfigMap of a pinned runtime, as it is to be registered."""
    name, namespace = live["metadata"]["name"], live["metadata"]["namespace"]
    stub = manifest("v1", "ConfigMap", name, namespace=namespace, annotations=marks_of(live, history))
    return stub | contents(live)


def marks_of(live: Manifest, history: History) -> dict[str, str]:
    """The annotations that a live runtime or its ConfigMap was registered with.

    Its owner is among them only if it is another stack, which jobs have moved to or from.
    """
    left_out = (*_WRITTEN_LATER, names.OWNER) if history.permissions.may_manage(live) else _WRITTEN_LATER
    annotations = live["metadata"].get("annotations", {})
    return {k: v for k, v in annotations.items() if k.startswith("trainstack.dev/") and k not in left_out}


def runtime_findings(
    path: KeyPath,
    live: LiveJob,
    job: JobSpec,
    wanted: Manifest,
    pools: Mapping[str, Pool],
    permissions: Permissions,
) -> Iterator[Finding]:
    """Check an unfinished job's live runtime against `wanted`, the one that the plan checked."""
    runtime = live.runtime
    assert runtime
    if was_edited(runtime):
        yield _edited(path, live, job, wanted)
    if not is_outdated(wanted, runtime):
        return
    secret = revision.secret_name(("runtimes", job.runtime))
    reason = _lost_place(runtime, pools) or _lost_secret(runtime, wanted, secret)
    if reason and permissions.forbids_stopping(live):
        is_certain = not outgrew_estimate(runtime, pools) or _lost_secret(runtime, wanted, secret)
        yield (
            _stranded(path, live, reason)
            if is_certain
            else replace(_stranded(path, live, reason), severity="warning")
        )
    else:
        message = f"{live.name} remains on the earlier runtime, with the files and settings that it was submitted with"
        yield EARLIER_RUNTIME.at(path, message)


def was_edited(runtime: Manifest) -> bool:
    """Whether someone changed a pinned runtime's spec.

    The API server counts the changes of a spec, and we make none.
    """
    accepted = annotation(runtime, names.GENERATION) or "1"
    return str(runtime["metadata"].get("generation", 1)) != accepted


def can_be_restored(runtime: Manifest, wanted: Manifest) -> bool:
    """Whether the runtime was edited by hand, and the plan still has the spec that it was made with."""
    return was_edited(runtime) and not is_outdated(wanted, runtime)


def _edited(path: KeyPath, live: LiveJob, job: JobSpec, wanted: Manifest) -> Finding:
    assert live.runtime
    metadata = live.runtime["metadata"]
    message = f"TrainingRuntime {metadata['name']}, which {live.name} runs on, was edited by hand"
    if can_be_restored(live.runtime, wanted):
        return EDITED_BY_HAND.at(path, f"{message}; `up` restores it before it touches the job")
    labels = live.manifest["metadata"].get("labels", {})
    is_updated = (
        job.suspend != schedulers.is_suspended(live.manifest)
        or not (job.labels or {}).items() <= labels.items()
    )
    confirm = (
        f"kubectl annotate --overwrite trainingruntime -n {live.namespace} {metadata['name']} "
        f"{names.GENERATION}=N"
    )
    return EDITED_BY_HAND.at(
        path,
        f"{message}, and the file no longer has its spec; an update of the job could stop it",
        f"undo the hand edit, and then say so with `{confirm}`, where N is its metadata.generation",
        severity="error" if is_updated else "warning",
    )


def _stranded(path: KeyPath, live: LiveJob, reason: str) -> Finding:
    """The finding for a job whose earlier runtime could no longer get pods.

    Only a warning for a job that runs, since it needs new pods only if one fails.
    """
    verb = "restart" if live.started else "start"
    message = (
        f"{live.namespace}/{live.name} remains on the earlier runtime, and could not {verb} there: {reason}"
    )
    anew = f"`run: {live.run + 1}` and `allowStop: [{live.token}]`"
    remedy = f"undo the edit until it has finished, or submit it anew with {anew}"
    finding = STRANDS.at(path, message, remedy)
    return replace(finding, severity="warning") if live.started else finding


def _lost_place(runtime: Manifest, pools: Mapping[str, Pool]) -> str | None:
    """Why the pool that a runtime was pinned to no longer takes its pods."""
    made_for = pools_of(runtime)
    if not made_for:
        return None
    for pod in pod_specs(runtime):
        requests = pods.pod_requests(pod)
        # Any pool will do: one may have been renamed, and initializers run elsewhere.
        reasons = {each: _refusal(pod, requests, pool) for each, pool in pools.items()}
        if all(reasons.values()):
            return ", and ".join(f"pool {name} {reasons.get(name, 'is gone')}" for name in made_for)
    return None


def outgrew_estimate(runtime: Manifest, pools: Mapping[str, Pool], gang: int = 1) -> bool:
    """Tell whether only our estimate of a node denies room to so many of a pinned runtime's pods.

    The machines are unchanged then. No edit of the user's has caused the lack, so there is none to undo.
    """
    return any(_outgrew(runtime, pools[name], gang) for name in pools_of(runtime) if name in pools)


def _outgrew(runtime: Manifest, pool: Pool, gang: int) -> bool:
    is_short = False
    for pod in pod_specs(runtime):
        requests = pods.pod_requests(pod)
        exact = {name: amount for name, amount in requests.items() if name not in pool.estimated}
        fit, _ = placement.per_node(requests, pool.allocatable)
        fit_exactly, _ = placement.per_node(exact, pool.allocatable)
        if fit * pool.spec.nodes < gang:
            if fit_exactly * pool.spec.nodes < gang or placement.exclusion(pod, exact, pool.node_group):
                return False
            is_short = True
    return is_short


def _refusal(pod: Manifest, requests: Resources, pool: Pool) -> str | None:
    fit, limit = placement.per_node(requests, pool.allocatable)
    return placement.exclusion(pod, requests, pool.node_group) or (None if fit else f"has too little {limit}")


def _lost_secret(runtime: Manifest, wanted: Manifest, secret: str) -> str | None:
    """Names a variable that the runtime reads from `secret`, under a key that `wanted` has given up."""
    kept = _secret_keys(wanted, secret)
    lost = (variable for key, variable in _secret_keys(runtime, secret).items() if key not in kept)
    return next((f"the runtime's secret {variable} is gone" for variable in lost), None)


def _secret_keys(runtime: Manifest, secret: str) -> dict[str, str]:
    return {
        source["key"]: variable["name"]
        for pod in pod_specs(runtime)
        for container in pod["containers"]
        for variable in container.get("env", ())
        if (source := dig(variable, "valueFrom", "secretKeyRef")) and source.get("name") == secret
    }
