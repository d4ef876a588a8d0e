"""Read the ends of logs: the last lines of pods that have failed, and when running jobs last wrote.

Each log takes a request, so there is a limit on how many are read, and on the time that it takes. What is
not read is not known.
"""

import re
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import TypeVar

from trainstack.findings import Manifest
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.pods import dig, named
from trainstack.live import jobs as live_jobs
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.runs.live_job import LiveJob
from trainstack.runs.record import Key
from trainstack.status import failure
from trainstack.status.failure import FailedPod, LogLine
from trainstack.status.observation import ObservedJob
from trainstack.trainer.build import NODE

#: A kubelet's stamp has a fixed width, so stamps compare as text.
STAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\.\d+(Z|[+-]\d\d:\d\d) ")
#: No request begins after the first of these, and none waits longer than the second for an answer.
_SECONDS, _PATIENCE_SECONDS = 4, 3
_PARALLEL_REQUESTS = _JOBS_AT_ONCE = 16
#: Enough for a traceback from each of a pod's eight workers, and torchrun's report.
_FAILURE_LINES = 300
#: The most logs of failed pods that are read to be shown, and for the record, which asks once for each run.
_MOST_TO_SHOW, _MOST_TO_RECORD = 64, 1000
_MOST_PODS_OF_A_JOB = 16
#: A job whose first pod has written so lately is not silent, whatever its other pods do.
_RECENT_SECONDS = 5

K = TypeVar("K", bound=Hashable)
#: A pod, one of its containers, and the options of the request.
_Request = tuple[Manifest, str, Mapping[str, str]]


class Tails:
    """Reads the ends of a limited number of logs, for a few seconds."""

    def __init__(self, api: Api, most_logs: int) -> None:
        self._api, self._left = api, most_logs
        self._deadline = time.monotonic() + _SECONDS

    def of_failed(self, jobs: Mapping[K, Sequence[FailedPod]]) -> dict[K, list[FailedPod]]:
        """Give each job's failed pods their logs. The first jobs come first, and in each the likeliest pods."""
        found = {key: list(pods) for key, pods in jobs.items()}
        wanted: list[tuple[K, int]] = []
        for key in islice((key for key, pods in jobs.items() if pods), self._left):
            found[key] = failure.likeliest_first(jobs[key])
            wanted += (
                (key, index) for index, pod in enumerate(found[key][:_MOST_PODS_OF_A_JOB]) if pod.has_log
            )
        options = {"tailLines": str(_FAILURE_LINES)}
        pods = (found[key][index] for key, index in wanted)
        logs = self._read([(pod.manifest, pod.container, options) for pod in pods])
        for (key, index), log in zip(wanted, logs, strict=True):
            found[key][index] = replace(found[key][index], log=log or ())
        return found

    def silences(self, jobs: Mapping[K, Sequence[Manifest]], now: datetime) -> dict[K, int]:
        """By job, the seconds since any of its running pods wrote a line. The first jobs come first."""
        keys = list(jobs)
        found: dict[K, int] = {}
        # In batches, so that the limit leaves some jobs known, and not all of them half read.
        for start in range(0, len(keys), _JOBS_AT_ONCE):
            found |= self._of_batch({key: jobs[key] for key in keys[start : start + _JOBS_AT_ONCE]}, now)
        return found

    def _of_batch(self, jobs: Mapping[K, Sequence[Manifest]], now: datetime) -> dict[K, int]:
        of_first = self._silences([pods[0] for pods in jobs.values()], now)
        least = {key: seconds for key, seconds in zip(jobs, of_first, strict=True) if seconds is not None}
        # Often only one rank writes, and it need not be the first.
        quiet = [key for key, seconds in least.items() if seconds > _RECENT_SECONDS]
        of_others = iter(self._silences([pod for key in quiet for pod in jobs[key][1:]], now))
        for key in quiet:
            answers = [least[key], *(next(of_others) for _ in jobs[key][1:])]
            least[key] = min(seconds for seconds in answers if seconds is not None)
            if None in answers and least[key] > _RECENT_SECONDS:
                del least[key]
        return least

    def _silences(self, pods: Sequence[Manifest], now: datetime) -> list[int | None]:
        containers = list(map(_main_container, pods))
        # The stamp is all that is needed of the line.
        options = {"tailLines": "1", "limitBytes": "64"}
        logs = self._read([(pod, each["name"], options) for pod, each in zip(pods, containers, strict=True)])
        found: list[int | None] = []
        for log, container in zip(logs, containers, strict=True):
            since = log[0].time if log else dig(container, "state", "running", "startedAt")
            is_known = log is not None and since
            found.append(
                max(int((now - datetime.fromisoformat(since)).total_seconds()), 0) if is_known else None
            )
        return found

    def _read(self, requests: Sequence[_Request]) -> list[list[LogLine] | None]:
        """The answer to each request; None where it was not made, or has failed."""
        made = requests[: self._left]
        self._left -= len(made)
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            answers = list(pool.map(self._request, made))
        return answers + [None] * (len(requests) - len(made))

    def _request(self, request: _Request) -> list[LogLine] | None:
        if time.monotonic() > self._deadline:
            return None
        pod, container, options = request
        try:
            lines = list(
                self._api.log(pod, _PATIENCE_SECONDS, container=container, timestamps="true", **options)
            )
        except Unreachable:
            return None
        stamped = [
            LogLine(stamp[0].strip(), line[stamp.end() :]) for line in lines if (stamp := STAMP.match(line))
        ]
        # A line without a stamp is the kubelet's remark that it has no such log.
        return stamped if stamped or not lines else None


def explained(api: Api, jobs: Mapping[K, ObservedJob]) -> dict[K, ObservedJob]:
    """The jobs, with the logs of their failed pods. The newest come first; the others have their pods' statuses."""
    failed = [key for key, job in jobs.items() if job.failed_pods]
    failed.sort(key=lambda key: jobs[key].submitted or "", reverse=True)
    with_logs = Tails(api, _MOST_TO_SHOW).of_failed({key: jobs[key].failed_pods for key in failed})
    return {**jobs, **{key: replace(jobs[key], failed_pods=pods) for key, pods in with_logs.items()}}


def for_record(api: Api, jobs: Sequence[LiveJob]) -> dict[Key, Manifest]:
    """By job, why it has failed, as the record of runs keeps that. A job whose pods do not tell is left out."""
    pods = defaultdict(list)
    # A failure's cause is not worth failing an `up` for. The next one tries again.
    with suppress(Unreachable):
        for namespace in {job.namespace for job in jobs}:
            for pod in live_jobs.pods(
                api, namespace, [job.name for job in jobs if job.namespace == namespace]
            ):
                pods[namespace, dig(pod, "metadata", "labels", JOB_SET_LABEL)].append(pod)
    failed = {job.key: failure.failed_pods(job.manifest, pods[job.key]) for job in jobs}
    causes = {}
    for key, of_job in Tails(api, _MOST_TO_RECORD).of_failed(failed).items():
        if first := failure.first_of(of_job):
            # The record is kept for good, so a secret that got into it could not be taken back.
            has_secrets = any(pod.has_secrets for pod in of_job)
            causes[key] = (first.without_output() if has_secrets else first).for_record()
    return causes


def _main_container(pod: Manifest) -> Manifest:
    """The status of the container that trains. A sidecar's chatter says nothing of that."""
    statuses = dig(pod, "status", "containerStatuses") or [{"name": NODE}]
    return named(statuses, NODE) or statuses[0]
