"""Delete a job that has never started, in a way that the API server refuses if it starts meanwhile."""

from trainstack.findings import Manifest
from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Conflict, Denied
from trainstack.runs import unstarted
from trainstack.runs.live_job import LiveJob

#: A scheduler keeps writing to a pod that waits, which is a conflict too.
_ATTEMPTS = 5


def waiting_pods(api: Api, job: LiveJob) -> list[Manifest] | None:
    """Return the pods of a job that has never started; None if it has."""
    snapshot = Reader(api).snapshot(unstarted.queries([job]))
    return unstarted.among([job], snapshot).get((job.namespace, job.name))


def withdraw(api: Api, job: LiveJob) -> bool:
    """Delete the job unless it has started, and return whether it is gone. Raises Unreachable.

    A queue starts a job by writing to its TrainJob, and a scheduler by writing to each of its pods. So the first
    deletion is of such an object, on condition that nothing has written to it since it was read. One pod is
    enough: without it the gang is not whole.
    """
    for _ in range(_ATTEMPTS):
        live = api.get(job.manifest)
        if live is None:
            return True
        is_same_job = live["metadata"]["uid"] == job.manifest["metadata"]["uid"]
        pods = waiting_pods(api, LiveJob(live)) if is_same_job else None
        if pods is None:
            return False
        try:
            if pods and not api.delete_unchanged(pods[0]):
                continue
            if pods:
                api.delete(live, "Background")
            else:
                api.delete_unchanged(live)
        except Conflict:
            continue
        except Denied:
            return False
        return True
    return False
