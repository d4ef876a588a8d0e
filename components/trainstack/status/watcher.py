"""Read the cluster again and again in the background, through outages."""

import threading
import time
from collections.abc import Callable

from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.status.overview import Overview

#: A reading that takes longer than this is called late.
_PATIENCE_SECONDS = 10


class Watcher(threading.Thread):
    """Keeps the latest overview. A server that does not answer holds up only this thread."""

    def __init__(self, connect: Callable[[], Api], read: Callable[[Api], Overview], seconds: float) -> None:
        super().__init__(daemon=True)
        self._connect, self._read, self._seconds = connect, read, seconds
        self.overview: Overview | None = None
        #: What ended the thread, for the caller to raise once the terminal is its own again.
        self.crash: Exception | None = None
        self._failure: str | None = None
        self._reading_since: float | None = None

    @property
    def problem(self) -> str | None:
        """Why the overview is not current; None if it is."""
        since = self._reading_since
        if since is not None and (waited := time.monotonic() - since) > _PATIENCE_SECONDS:
            return f"No answer from the cluster for {waited:.0f} s"
        return self._failure and f"Cannot read the cluster; trying again: {self._failure}"

    def run(self) -> None:
        """Read until the program ends."""
        api = None
        while True:
            self._reading_since = began = time.monotonic()
            try:
                api = api or self._connect()
                self.overview, self._failure = self._read(api), None
                # A large cluster is read at most half of the time.
                pause = max(self._seconds, time.monotonic() - began)
            except Unreachable as error:
                # The kubeconfig is read anew, as its user may have logged in again.
                api, self._failure, pause = None, str(error), self._seconds
            except Exception as error:
                self.crash = error
                return
            self._reading_since = None
            time.sleep(pause)
