"""TrainJobs as they are on the cluster."""

import time
from collections.abc import Callable, Sequence

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.runs.live_job import LiveJob, with_runtimes

_POLL_SECONDS = 1.0


def stub(namespace: str, name: str) -> Manifest:
    """A manifest that only names a TrainJob."""
    return {
        "apiVersion": names.TRAINER_API,
        "kind": "TrainJob",
        "metadata": {"name": name, "namespace": namespace},
    }


def read(api: Api, namespaces: Sequence[str | None], *, runtimes: bool = False) -> list[LiveJob]:
    """List the TrainJobs of namespaces, where None stands for all. `runtimes` looks theirs up too."""
    jobs = [job for namespace in namespaces for job in api.list(names.TRAINER_API, "TrainJob", namespace)]
    scopes = [("ClusterTrainingRuntime", None), *(("TrainingRuntime", each) for each in namespaces)]
    found = (each for kind, scope in scopes for each in api.list(names.TRAINER_API, kind, scope))
    return with_runtimes(jobs, found if runtimes and jobs else ())


def poll(done: Callable[[], object], seconds: float) -> bool:
    """Wait for a condition, and return whether it came true in time.

    A passing outage does not end the wait.
    """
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
