"""What one run of `deploy` leaves on the cluster for the next. Deleting it loses no run and repeats none."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal

from trainstack.deploy.project import ProjectStack
from trainstack.findings import Manifest
from trainstack.kube.objects import manifest
from trainstack.live.api import Api
from trainstack.runs.record import PLATFORM_HOME

_ATTEMPT, _SINCE = "attempt.", "since"


@dataclass(frozen=True)
class Attempt:
    """A Pulumi process that `deploy` has started, and that may hold the stack's lock."""

    #: The message of its update has this too.
    id: str
    host: str
    pid: int
    #: When the process began, in seconds since 1970.
    started: float
    #: `running` until `deploy` has seen it end, or a later run has found it dead.
    state: Literal["running", "killed", "failed"] = "running"
    #: It grows for as long as `deploy` waits for the process.
    heartbeats: int = 0


def stub(stack: ProjectStack) -> Manifest:
    """The ConfigMap of a stack's note. Its place does not depend on the file, so no edit loses it."""
    return manifest("v1", "ConfigMap", f"trainstack-deploy-{stack.label}", namespace=PLATFORM_HOME)


class DeployNote:
    """Reads and writes a stack's note. Its methods raise Unreachable."""

    def __init__(self, api: Api, stack: ProjectStack) -> None:
        self._api, self._stub = api, stub(stack)

    def attempts(self) -> list[Attempt]:
        """The attempts since the last that succeeded, oldest first."""
        found = []
        for key, text in self._read().items():
            # What someone has garbled proves nothing, so no lock is taken for that attempt's.
            with suppress(ValueError, TypeError):
                found += [Attempt(**json.loads(text))] if key.startswith(_ATTEMPT) else []
        return sorted(found, key=lambda attempt: attempt.started)

    def save(self, attempt: Attempt) -> None:
        """Add an attempt, or bring it up to date."""
        self._write({_ATTEMPT + attempt.id: json.dumps(asdict(attempt))})

    def forget(self, attempts: Iterable[Attempt]) -> None:
        """Remove attempts that hold no lock, and have left nothing to mend."""
        self._write({_ATTEMPT + attempt.id: None for attempt in attempts})

    def first_seen(self, keys: Iterable[str], now: int) -> dict[str, int]:
        """By key, since when every run has named it. Keys that this run does not name are dropped."""
        stored: dict[str, int] = {}
        with suppress(ValueError, TypeError, AttributeError):
            stored = {key: int(time) for key, time in json.loads(self._read().get(_SINCE, "{}")).items()}
        since = {key: stored.get(key, now) for key in keys}
        if since != stored:
            self._write({_SINCE: json.dumps(since)})
        return since

    def _read(self) -> dict[str, str]:
        return dict((self._api.get(self._stub) or {}).get("data") or {})

    def _write(self, data: Mapping[str, str | None]) -> None:
        if data and not self._api.patch(self._stub, {"data": data}):
            # Unlike a POST, an apply can be allowed for one name only.
            self._api.apply(self._stub, "trainstack-deploy")
            self._api.patch(self._stub, {"data": data})
