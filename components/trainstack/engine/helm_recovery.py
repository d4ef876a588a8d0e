"""Bring Helm's records of a release to a state from which the next install or upgrade works."""

from dataclasses import dataclass

import pulumi

from trainstack.engine.connection import Connection
from trainstack.live import jobs
from trainstack.live.snapshot import Denied
from trainstack.operators import history
from trainstack.operators.charts import HelmRelease
from trainstack.operators.history import Record


@dataclass(frozen=True)
class HelmRecovery:
    """The hooks that clear what a killed `up` left in Helm's records of a release."""

    connection: Connection
    #: The stack, as the annotation on its objects names it.
    owner: str

    def _records(self, name: str, namespace: str, *, unsuccessful: bool = False) -> list[Record]:
        selector = history.selector(name, unsuccessful=unsuccessful)
        return list(
            map(Record.of, self.connection.require().list("v1", "Secret", namespace, labelSelector=selector))
        )

    def description(self, release: HelmRelease) -> str:
        """Give the release's `description` input."""
        try:
            records = (
                self._records(release.name, release.namespace, unsuccessful=True)
                if self.connection.api
                else []
            )
        except Denied:
            # A user who may not read Helm's records can preview, and cannot run Helm.
            records = []
        return history.description(self.owner, records)

    def before_install(self, args: pulumi.ResourceHookArgs) -> None:
        """Free the name of a release of ours that Pulumi does not know. The install adopts its objects."""
        inputs, api = args.new_inputs or {}, self.connection.require()
        records = self._records(inputs["name"], inputs["namespace"])
        if records and history.made_by(self.owner, records):
            for record in records:
                api.delete(record.secret)
            jobs.poll(lambda: not self._records(inputs["name"], inputs["namespace"]), 120)

    def before_upgrade(self, args: pulumi.ResourceHookArgs) -> None:
        """Lift the lock that a killed upgrade holds.

        This `up` holds Pulumi's lock, so the killed one is no longer running.
        """
        inputs = args.new_inputs or {}
        for record in self._records(inputs["name"], inputs["namespace"], unsuccessful=True):
            if record.holds_our_lock:
                self.connection.require().patch(record.secret, history.as_failed(record))
