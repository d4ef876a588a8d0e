"""Create a one-off job's objects: all of them or none, and tied together so that they go with the job."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from trainstack.findings import BadValue, Manifest
from trainstack.kube import names
from trainstack.kube.objects import Identity, annotation, identity, owned_by, reference
from trainstack.live import jobs
from trainstack.live.api import Api
from trainstack.live.snapshot import Conflict, Unreachable
from trainstack.one_off.objects import labelled
from trainstack.plan.run import Run
from trainstack.preflight.admission import LACKS_RUNTIME
from trainstack.runs.claims import is_kept

#: Webhooks learn of a new runtime a moment after it is made, and refuse its jobs until then.
_WEBHOOK_SECONDS, _PAUSE_SECONDS = 20, 0.02
#: No submission takes so long, so a runtime that is older and still has no owner was left by a killed command.
_ABANDONED_SECONDS = 3600


def submit(api: Api, runs: Sequence[Run], name: str) -> list[Manifest]:
    """Create the runs of the one-off job or sweep `name`, in their order, and return their TrainJobs.

    Raises Unreachable, and BadValue if the name is taken. Then, as after Ctrl-C, what it has made is deleted.
    """
    made: dict[Identity, Manifest] = {}
    #: By object, the TrainJobs that it goes with: the last of them to be deleted takes it along.
    owners: dict[Identity, list[Manifest]] = defaultdict(list)
    under_way = None
    try:
        for run in runs:
            parts = [each for each in run.manifests if each is not run.runtime and each is not run.job]
            for wanted in (run.runtime, *parts, run.job):
                if identity(wanted) not in made:
                    # Trainer takes no job before its runtime, so at first the runtime owns the parts.
                    is_part = any(wanted is each for each in parts) and not is_kept(wanted)
                    under_way = owned_by(wanted, [made[identity(run.runtime)]]) if is_part else wanted
                    made[identity(wanted)] = _create(api, labelled(under_way, name))
            own = (each for each in parts if annotation(each, names.FOR_JOB) and not is_kept(each))
            for each in (run.runtime, *own):
                owners[identity(each)].append(made[identity(run.job)])
        for key, train_jobs in owners.items():
            api.patch(made[key], owned_by({}, train_jobs))
    except Conflict:
        assert under_way
        _take_back(api, list(made.values()), None)
        raise BadValue(
            f"{reference(under_way)} exists, from an earlier job of that name", "choose another name"
        ) from None
    except BaseException:
        _take_back(api, list(made.values()), under_way)
        raise
    return [made[identity(run.job)] for run in runs]


def _create(api: Api, wanted: Manifest) -> Manifest:
    deadline = time.monotonic() + _WEBHOOK_SECONDS
    while True:
        try:
            if created := api.create(wanted):
                return created
            raise Unreachable(f"the cluster lacks the namespace or the kind of {reference(wanted)}")
        except Unreachable as error:
            if (
                wanted["kind"] != "TrainJob"
                or not LACKS_RUNTIME.search(str(error))
                or time.monotonic() > deadline
            ):
                raise
        time.sleep(_PAUSE_SECONDS)


def _take_back(api: Api, made: list[Manifest], under_way: Manifest | None) -> None:
    """Delete what was made, the last first. The server may have made the object whose answer never came."""
    with suppress(Unreachable):
        live = api.get(under_way) if under_way else None
        # An object of an earlier job of the name is older than this one's runtime, or is a runtime that has owners.
        if live and (
            _created(live) >= _created(made[0]) if made else "ownerReferences" not in live["metadata"]
        ):
            made = [*made, live]
    for each in reversed(made):
        with suppress(Unreachable):
            api.delete(each)


def _created(live: Manifest) -> float:
    return datetime.fromisoformat(live["metadata"]["creationTimestamp"]).timestamp()


def clear_abandoned(api: Api, namespace: str) -> None:
    """Delete the runtimes, and so the files, of commands that were killed; or tie them to the jobs that they got."""
    listed = api.list(
        names.TRAINER_API, "TrainingRuntime", namespace, metadata_only=True, labelSelector=names.ONE_OFF
    )
    unowned = [each for each in listed if not each["metadata"].get("ownerReferences")]
    abandoned = [each for each in unowned if _created(each) < time.time() - _ABANDONED_SECONDS]
    of_namespace = jobs.read(api, [namespace]) if abandoned else []
    for runtime in abandoned:
        if users := [job.manifest for job in of_namespace if job.uses(runtime)]:
            api.patch(runtime, owned_by({}, users))
        else:
            api.delete(runtime)
