"""Restarts that cost none of maxRestarts: the rules that tell a lost node or an eviction from a crash.

Kubernetes marks such a pod with the condition DisruptionTarget. A rule of the Job then fails it with a
reason of its own, and a rule of the JobSet restarts the gang for that reason without counting.

With a podFailurePolicy the Job waits for an evicted pod's exit status, and takes 0 for success. So the rules
are a default only where the command cannot exit 0 after SIGTERM. `stopped_pods` covers the rest.
"""

from collections.abc import Iterable, Iterator

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import pods
from trainstack.runtimes import storage
from trainstack.runtimes.launch_script import EXHAUSTED_STATUS
from trainstack.runtimes.sizing import Runtime
from trainstack.spec.jobs import JobSpec
from trainstack.trainer import templates

CANNOT_BE_FREE = Rule(
    "interruptions-cannot-be-free",
    "error",
    "`interruptions: free` needs pods that are never restarted in place.",
    "set the pods' restartPolicy to Never, or remove `interruptions`",
)
COUNTED = Rule(
    "interruptions-counted",
    "note",
    "A job that may be interrupted could exit 0 on SIGTERM, so each interruption uses up one of maxRestarts.",
    "have the program exit non-zero after SIGTERM, and say so with `interruptions: free`",
)
NO_DURABLE_VOLUME = Rule(
    "no-durable-volume",
    "warning",
    "A job that may be interrupted has no volume that outlives its pods, so it would begin again each time.",
    "give it a `workspace` and save checkpoints there; if it saves elsewhere, add `ignore: [no-durable-volume]`",
)
GRACE_EXCEEDS_NOTICE = Rule(
    "grace-exceeds-notice",
    "warning",
    "The pods' grace period is longer than the notice that the cloud gives of taking a spot node.",
    "remove terminationGracePeriodSeconds, and save within the notice",
)

_FAILURE_POLICY = ("template", "spec", "failurePolicy")
_DISRUPTED = "DisruptionTarget"
# The kubelet's eviction from a node that the pod has filled has that condition too. The launch script tells.
_EXHAUSTED_RULE = {"action": "Count", "onExitCodes": {"operator": "In", "values": [EXHAUSTED_STATUS]}}
_JOB_SET_RULE = {
    "name": "trainstackInterrupted",
    "action": "RestartJobSetAndIgnoreMaxRestarts",
    "onJobFailureReasons": ["PodFailurePolicy"],
}
#: For the kubelet to report an evicted pod's end, and the controllers to act on it.
_REPORTING_SECONDS = 10
#: The most that Kubernetes takes to fail the pods of a deleted node: 40 s of quarantine, checked every 20 s.
#: The quarantine begins at a check and so ends at one, which can just miss it.
_ORPHAN_SECONDS = 80
#: A node is tainted as unreachable after 50 s without a heartbeat, which is checked every 5 s.
_UNREACHABLE_SECONDS = 55
#: How long after its grace period a scheduler fails a pod of such a node.
_FORCING_SECONDS = 60
#: The kinds of volume that are gone with their pod or their node, or that cannot be written.
_TRANSIENT = {"emptyDir", "ephemeral", "hostPath", "configMap", "secret", "projected", "downwardAPI", "image"}


def wanted(runtime: Runtime, job: JobSpec | None) -> bool | None:
    """Whether the user has asked for free restarts, or against them; None if neither."""
    choice = (job and job.interruptions) or runtime.declared.interruptions
    return choice == "free" if choice else None


def _training_pods(spec: Manifest) -> list[Manifest]:
    return [templates.pod(job) for job in templates.jobs(spec) if templates.runs_code(spec, job)]


def can_have_rules(spec: Manifest) -> bool:
    """Whether the API server would take the rules, which it does only for pods that are never restarted."""
    policies = {pod.get("restartPolicy", "Never") for pod in _training_pods(spec)}
    return policies == {"Never"}


def stops_by_sigterm(spec: Manifest) -> bool:
    """Whether SIGTERM is the first that a container hears of an eviction. A hook could end it with status 0."""
    hooks = (c.get("lifecycle", {}) for pod in _training_pods(spec) for c in pod["containers"])
    return all(
        each.get("preStop", {}).keys() <= {"sleep"} and each.get("stopSignal", "SIGTERM") == "SIGTERM"
        for each in hooks
    )


def lost_node_seconds(runtime: Runtime, job: JobSpec | None) -> int | None:
    """How long a silent node is waited for; None for ever."""
    own = job.lost_node_seconds if job else None
    return runtime.declared.lost_node_seconds if own is None else own


def hold_seconds(spec: Manifest, lost_node: int | None = None) -> int:
    """How long a pod whose command has failed must stay, for an evicted or lost peer to be seen first.

    With `lost_node`, that covers a peer whose node is given up after so many seconds of silence.
    """
    grace = max(map(pods.grace_seconds, _training_pods(spec)))
    silent = 0 if lost_node is None else _UNREACHABLE_SECONDS + lost_node + grace + _FORCING_SECONDS
    return max(_ORPHAN_SECONDS, grace, silent) + _REPORTING_SECONDS


def with_rules(spec: Manifest, of_scheduler: Iterable[str]) -> Manifest:
    """The spec with the rules, ahead of any that it has.

    `of_scheduler` are the conditions with which the scheduler marks a pod that it interrupts.
    """
    has_own_rules, conditions = False, [_DISRUPTED, *of_scheduler]
    pod_rules = [_EXHAUSTED_RULE, _failing_on(conditions)]
    # An imported spec may have the rules already.
    known = [*pod_rules, _failing_on([_DISRUPTED])]

    def add(job: Manifest) -> Manifest:
        nonlocal has_own_rules
        job_spec = job["template"]["spec"]
        own = [rule for rule in pods.dig(job_spec, "podFailurePolicy", "rules") or () if rule not in known]
        has_own_rules |= bool(own)
        if not templates.runs_code(spec, job):
            return job
        job_spec = {**job_spec, "podFailurePolicy": {"rules": [*pod_rules, *own]}}
        job = {**job, "template": {**job["template"], "spec": job_spec}}
        return templates.with_pod(job, {**templates.pod(job), "restartPolicy": "Never"})

    result = templates.each(spec, add)
    # Every FailJob rule gives the same reason, and only the Job's message says which one matched.
    ours = _JOB_SET_RULE | ({"onJobFailureMessagePatterns": conditions} if has_own_rules else {})
    policy = pods.dig(spec, *_FAILURE_POLICY) or {}
    rules = [ours, *(rule for rule in policy.get("rules", ()) if rule["name"] != ours["name"])]
    job_set = {**result["template"]["spec"], "failurePolicy": {**policy, "rules": rules}}
    return {**result, "template": {**result["template"], "spec": job_set}}


def _failing_on(conditions: list[str]) -> Manifest:
    # Not Ignore, which would replace one rank while the others run on.
    return {"action": "FailJob", "onPodConditions": [{"type": each, "status": "True"} for each in conditions]}


def _are_free(spec: Manifest) -> bool:
    rules = pods.dig(spec, *_FAILURE_POLICY, "rules") or ()
    return any(rule["action"] == _JOB_SET_RULE["action"] for rule in rules)


def of_runtime(runtime: Runtime, spec: Manifest) -> Iterator[Finding]:
    """Check that a shared runtime can have what it asks for."""
    yield from _refused(("runtimes", runtime.name), wanted(runtime, None), spec)


def of_job(runtime: Runtime, path: KeyPath, job: JobSpec, spec: Manifest) -> Iterator[Finding]:
    """Find what an interruption would cost a job. `spec` is its pinned runtime's."""
    asked = wanted(runtime, job)
    yield from _refused(path, asked, spec)
    spot = next((pool for pool in runtime.pools if pool.spec.spot), None)
    if not (spot or job.preemptible):
        return
    cause = f"may run on the spot pool {spot.name}" if spot else "is preemptible"
    if not any(map(_has_durable_volume, _training_pods(spec))):
        message = (
            f"the job {cause} and has no volume to save to, so it would begin again after each interruption"
        )
        yield NO_DURABLE_VOLUME.at(path, message)
    if asked is None and not _are_free(spec):
        yield COUNTED.at(path, f"the job {cause}, and a drain or a lost node uses up one of its maxRestarts")
    grace = max(map(pods.grace_seconds, _training_pods(spec)), default=0)
    if spot and spot.spot_notice and grace > (runtime.grace_seconds or 0):
        message = (
            f"the pods ask for {grace} s to stop, and a node of {spot.name} gives {spot.spot_notice.seconds}"
        )
        yield GRACE_EXCEEDS_NOTICE.at(path, message)


def _refused(path: KeyPath, asked: bool | None, spec: Manifest) -> Iterator[Finding]:
    if not asked or can_have_rules(spec):
        return
    if _training_pods(spec):
        yield CANNOT_BE_FREE.at((*path, "interruptions"), "the training pods' restartPolicy is not Never")
    else:
        remedy = "label the replicatedJob that trains as the trainer step, or remove `interruptions`"
        yield CANNOT_BE_FREE.at((*path, "interruptions"), "the spec has no trainer step", remedy)


def has_workspace(spec: Manifest) -> bool:
    """Whether the training pods can write to a volume at /workspace that outlives them."""
    volume, _ = storage.at_workspace(spec)
    mount = storage.workspace_mount(templates.trainer(spec) or {})
    if not (volume and mount):
        return False
    is_made_by_job_set = volume.keys() == {"name"}
    return not mount.get("readOnly") if is_made_by_job_set else _writes_durably([mount], [volume])


def _has_durable_volume(pod: Manifest) -> bool:
    mounts = [mount for container in pod["containers"] for mount in container.get("volumeMounts", ())]
    return _writes_durably(mounts, pod.get("volumes", ()))


def _writes_durably(mounts: Iterable[Manifest], volumes: Iterable[Manifest]) -> bool:
    """Whether one of the mounts can write to a volume that another node would see again."""
    written = {mount["name"] for mount in mounts if not mount.get("readOnly")}
    for volume in volumes:
        sources = [source for kind, source in volume.items() if kind != "name" and kind not in _TRANSIENT]
        if volume["name"] in written and any(not pods.dig(source, "readOnly") for source in sources):
            return True
    return False
