"""TrainJobs as they are on the cluster."""

import time
from collections.abc import Callable, Sequence

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import condition
from trainstack.kube.pods import dig
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.runs.live_job import LiveJob, with_runtimes

_POLL_SECONDS = 1.0
_JOB_UID = "kueue.x-k8s.io/job-uid"


def stub(namespace: str, name: str) -> Manifest:
    return {
        "apiVersion": names.TRAINER_API,
        "kind": "TrainJob",
        "metadata": {"name": name, "namespace": namespace},
    }


def read(api: Api, namespaces: Sequence[str | None], *, runtimes: bool = False) -> list[LiveJob]:
    """None stands for every namespace. `runtimes` also looks up each job's runtime."""
    jobs = [job for namespace in namespaces for job in api.list(names.TRAINER_API, "TrainJob", namespace)]
    scopes = [("ClusterTrainingRuntime", None), *(("TrainingRuntime", each) for each in namespaces)]
    found = (each for kind, scope in scopes for each in api.list(names.TRAINER_API, kind, scope))
    return with_runtimes(jobs, found if runtimes and jobs else ())


def workloads(api: Api, job: Manifest) -> list[Manifest]:
    metadata = job["metadata"]
    selector = f"{_JOB_UID}={metadata['uid']}"
    return list(api.list(names.KUEUE_API, "Workload", metadata["namespace"], labelSelector=selector))


def poll(done: Callable[[], object], seconds: float) -> bool:
    """Whether it came true in time. An API server that drops out for a moment does not end the wait."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if done():
                return True
        except Unreachable:
            if time.monotonic() > deadline:
                raise
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)


def set_active(api: Api, job: Manifest, active: bool) -> bool:
    """Suspend or release a job the way Kueue allows: through its Workload. Returns whether it took effect."""
    live = api.get(job)
    if live is None:
        return True
    labels = {names.DEACTIVATED: None if active else "true"}
    for workload in workloads(api, live):
        api.patch(workload, {"metadata": {"labels": labels}, "spec": {"active": active}})

    def stopped() -> bool:
        # The queue label is frozen until the job is suspended and has given back its quota.
        suspended = dig(api.get(job), "spec", "suspend")
        return bool(suspended) and not any(condition(w, "QuotaReserved") for w in workloads(api, live))

    return active or poll(stopped, 600)
