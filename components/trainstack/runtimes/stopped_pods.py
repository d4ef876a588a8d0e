"""Have Kubernetes count a stopped pod as failed, even if its program exits 0.

The Job controller counts a pod that is being deleted as failed, unless the pod has succeeded by the time it
looks, which is a second after the deletion at the earliest. A preStop sleep keeps the pod running until then.
The kubelet does the sleeping, so it asks nothing of the image.

A Job with a podFailurePolicy waits for the exit status instead. That is why these restarts cannot be free.
"""

from collections.abc import Container, Iterator

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import pods
from trainstack.spec.cluster import ClusterSpec
from trainstack.trainer import initializers, templates
from trainstack.trainer.build import NODE
from trainstack.trainer.releases import numbers

MAY_COUNT_AS_FINISHED = Rule(
    "stop-may-count-as-finished",
    "warning",
    "A setting keeps Kubernetes from failing a stopped pod, so one that exits 0 would complete the job.",
    "remove that setting; or have the program exit non-zero when stopped, and say so with `interruptions: free`",
)

#: The first Kubernetes in which a preStop hook may sleep by default.
_SLEEPS_FROM = (1, 30)
_SHORTEST_SECONDS, _USUAL_SECONDS = 2, 5
#: The pause takes at most this share of a grace period, which may be a spot node's whole notice.
_SHARE_OF_GRACE = 1 / 5


def with_pause(spec: Manifest, cluster: ClusterSpec, guarded: Container[str]) -> Manifest:
    """The spec with a pause before SIGTERM, in each replicatedJob that needs one and can have it.

    `guarded` names those whose pods cannot exit 0 when they are stopped.
    """

    def add(job: Manifest) -> Manifest:
        if not _needs_pause(job, guarded) or _obstacle(job, cluster):
            return job
        pod = templates.pod(job)
        grace = pods.grace_seconds(pod)
        seconds = max(_SHORTEST_SECONDS, min(_USUAL_SECONDS, int(grace * _SHARE_OF_GRACE)))
        hook = {"name": _main(job)["name"], "lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}}
        # The pause counts toward the grace period. Unless one is stated, the program keeps its usual time.
        period = pod.get("terminationGracePeriodSeconds", grace + seconds)
        return templates.patched(
            job, {"spec": {"containers": [hook], "terminationGracePeriodSeconds": period}}
        )

    if not any(_needs_pause(job, guarded) for job in templates.jobs(spec)):
        return spec
    return templates.each(spec, add)


def findings(
    path: KeyPath, spec: Manifest, cluster: ClusterSpec, guarded: Container[str]
) -> Iterator[Finding]:
    """Warn of training pods that need the pause and cannot have it."""
    for job in templates.jobs(spec):
        if (
            templates.runs_code(spec, job)
            and job["name"] not in guarded
            and (cause := _obstacle(job, cluster))
        ):
            message = f"a pod of {job['name']} that is drained and exits 0 may count as finished, as {cause}"
            yield MAY_COUNT_AS_FINISHED.at(path, message)
            return


def _main(job: Manifest) -> Manifest:
    containers = templates.pod(job)["containers"]
    return pods.named(containers, NODE) or next(iter(containers), {})


def _pauses(job: Manifest) -> bool:
    seconds = pods.dig(_main(job), "lifecycle", "preStop", "sleep", "seconds")
    return isinstance(seconds, int) and seconds >= _SHORTEST_SECONDS


def _needs_pause(job: Manifest, guarded: Container[str]) -> bool:
    main = _main(job)
    return "name" in main and not (job["name"] in guarded or initializers.is_ours(main) or _pauses(job))


def _obstacle(job: Manifest, cluster: ClusterSpec) -> str | None:
    """Why a pause cannot be added, or would not help; None if nothing is in the way."""
    job_spec = job["template"]["spec"]
    if job_spec.get("podFailurePolicy"):
        return "its Job has a podFailurePolicy"
    if job_spec.get("podReplacementPolicy") == "Failed":
        return "its Job has podReplacementPolicy: Failed"
    if _pauses(job):
        return None
    if pods.dig(_main(job), "lifecycle", "preStop"):
        return "it has a preStop hook of its own"
    if pods.grace_seconds(templates.pod(job)) < _SHORTEST_SECONDS:
        return f"its terminationGracePeriodSeconds is below {_SHORTEST_SECONDS}"
    if cluster.kubernetes_version and numbers(cluster.kubernetes_version) < _SLEEPS_FROM:
        return f"Kubernetes {cluster.kubernetes_version} has no preStop sleep"
    return None
