"""A submitted job's pinned runtime against today's: whether the job could still get its pods."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from trainstack import schedulers
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names, placement, pods
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.kube.quantity import Resources
from trainstack.plan.rules import EARLIER_RUNTIME
from trainstack.runs.dependents import is_outdated
from trainstack.runs.live_job import LiveJob, pools_of
from trainstack.runs.permissions import Permissions
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec
from trainstack.trainer.templates import pod_specs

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


def findings(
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

    The machines are the same then. No edit of the user's has caused it, so there is none to undo.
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
