"""Make the writes with which a scheduler has a job suspended or released."""

from trainstack.findings import Manifest
from trainstack.live.api import Api
from trainstack.live.jobs import poll
from trainstack.live.reader import Reader
from trainstack.schedulers.observer import Observer

_STOP_SECONDS = 600


def suspend(api: Api, observer: Observer, job: Manifest) -> bool:
    """Suspend a job, and return whether it stopped in time."""

    def has_stopped() -> bool:
        live = api.get(job)
        return live is None or observer.has_stopped(
            live, Reader(api).snapshot(observer.suspension_queries(live))
        )

    _write(api, observer, job, suspended=True)
    return poll(has_stopped, _STOP_SECONDS)


def release(api: Api, observer: Observer, job: Manifest) -> None:
    """Undo `suspend`."""
    _write(api, observer, job, suspended=False)


def _write(api: Api, observer: Observer, job: Manifest, *, suspended: bool) -> None:
    if live := api.get(job):
        snapshot = Reader(api).snapshot(observer.suspension_queries(live))
        for target, changes in observer.suspension_patches(live, snapshot, suspend=suspended):
            api.patch(target, changes)
