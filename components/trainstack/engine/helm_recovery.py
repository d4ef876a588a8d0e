"""Bring what Helm has of a release to a state from which its next install, upgrade or uninstall works."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import pulumi

from trainstack.engine.connection import Connection
from trainstack.engine.writes import DELETION_SECONDS
from trainstack.findings import Manifest
from trainstack.kube.objects import annotation
from trainstack.live import jobs
from trainstack.live.api import Api
from trainstack.live.snapshot import Denied
from trainstack.operators import history, ownership
from trainstack.operators.charts import HelmRelease
from trainstack.operators.history import Record
from trainstack.runs.permissions import Permissions

#: Helm's command gives up after 5 minutes, unless it is told otherwise.
_LONGEST_HELM_RUN = timedelta(minutes=30)


@dataclass(frozen=True)
class HelmRecovery:
    """The work of the hooks that run before Helm does."""

    connection: Connection
    permissions: Permissions

    @property
    def _api(self) -> Api:
        return self.connection.require()

    def _secrets(self, name: str, namespace: str | None) -> list[Manifest]:
        """The metadata of a release's records, oldest first. Each whole record holds the whole chart."""
        found = self._api.list(
            "v1", "Secret", namespace, metadata_only=True, labelSelector=history.selector(name)
        )
        return sorted(found, key=history.revision)

    def _records(self, secrets: list[Manifest]) -> list[Record]:
        return [Record.of(whole) for each in secrets if (whole := self._api.get(each))]

    def description(self, release: HelmRelease) -> str:
        """Give the release's `description` input."""
        try:
            secrets = self._secrets(release.name, release.namespace) if self.connection.api else []
        except Denied:
            # A user who may not read Helm's records can preview, and cannot run Helm.
            secrets = []
        return history.description(self.permissions.owner, secrets)

    def before_install(self, release: HelmRelease) -> None:
        """Free the name of a release of ours that Pulumi does not know, and let the install adopt its objects."""
        name, namespace = release.name, release.namespace
        if records := self._records(self._secrets(name, namespace)):
            if not history.may_be_dropped([self.permissions.owner, *self.permissions.adopt], records):
                raise pulumi.RunError(
                    f"{namespace} has a Helm release {name}, and this stack did not install it "
                    f"[{ownership.OPERATOR_EXISTS.name}]\n  {ownership.remedy(release.operator)}"
                )
            for record in records:
                self._api.delete(record.secret)
            jobs.poll(lambda: not self._secrets(name, namespace), DELETION_SECONDS)
        if not self._is_installed_anywhere(name):
            self._clear_leftovers(release)

    def _is_installed_anywhere(self, name: str) -> bool:
        """Whether Helm has a release of that name. Its records need not be where its objects are, as under Flux."""
        statuses = {each["metadata"]["labels"]["status"] for each in self._secrets(name, None)}
        return bool(statuses - {"superseded", "uninstalled"})

    def _clear_leftovers(self, release: HelmRelease) -> None:
        """Hand the release what an uninstall has kept, perhaps in another namespace, or else delete it."""
        roles = list(self._api.list("rbac.authorization.k8s.io/v1", "ClusterRole"))
        crds = list(self._api.list(*ownership.CRDS, metadata_only=True))
        is_left = partial(ownership.is_left_by, release)
        for kept in filter(is_left, [*crds, *roles]):
            if annotation(kept, ownership.RELEASE_NAMESPACE) != release.namespace:
                self._api.patch(kept, ownership.as_part_of(release))
        rewritten = [role for role in roles if ownership.is_rewritten_role(release, role)]
        # Helm would adopt a custom resource with the old values, and not update it.
        operands = [live for live in map(self._api.get, release.operands) if live and is_left(live)]
        for each in (*rewritten, *operands):
            self._api.delete(each)
        jobs.poll(lambda: not any(map(self._api.get, operands)), DELETION_SECONDS)

    def refuse_if_lost(self, name: str, namespace: str) -> None:
        """Raise RunError if Helm has no record of a release that Pulumi's state has."""
        with suppress(Denied):
            if self.connection.api and not self._secrets(name, namespace):
                raise _lost(name)

    def before_upgrade(self, release: HelmRelease) -> None:
        """Mark a last revision that did not succeed as failed, and amend what Helm will compare with."""
        secrets = self._secrets(release.name, release.namespace)
        if not secrets:
            raise _lost(release.name)
        for last in self._records(secrets[-1:]):
            # This `up` holds Pulumi's lock, so an `up` that holds Helm's is no longer running.
            if last.holds_anothers_lock and _age(last) < _LONGEST_HELM_RUN:
                raise pulumi.RunError(
                    f"someone's Helm is at work on {release.name}, or was killed in the last half hour\n"
                    f"  wait, or undo it with `helm rollback {release.name} -n {release.namespace}`"
                )
            if last.status != "deployed":
                self._api.patch(last.secret, history.as_failed(last))
        self._amend(
            [each for each in secrets if each["metadata"]["labels"]["status"] == "deployed"] or secrets[-1:]
        )

    def before_uninstall(self, name: str, namespace: str) -> None:
        """Have Helm keep what it must, also if an earlier trainstack or a user's Helm wrote the last revision."""
        self._amend(self._secrets(name, namespace)[-1:])

    def _amend(self, secrets: list[Manifest]) -> None:
        for record in self._records(secrets):
            if patch := history.as_amended(record):
                self._api.patch(record.secret, patch)

    @contextmanager
    def unfinished(self, release: HelmRelease) -> Iterator[None]:
        """Count the last revision as interrupted until the block has ended well, so also if `up` is killed in it."""
        last = self._secrets(release.name, release.namespace)[-1]
        mark, unmark = history.as_interrupted(last)
        self._api.patch(last, mark)
        yield
        self._api.patch(last, unmark)

    def mark_failed(self, release: HelmRelease) -> None:
        """Have the next `up` upgrade a release that Helm and Pulumi take for deployed."""
        for last in self._records(self._secrets(release.name, release.namespace)[-1:]):
            self._api.patch(last.secret, history.as_failed(last))


def _lost(name: str) -> pulumi.RunError:
    return pulumi.RunError(f"Helm no longer has {name}\n  run `pulumi refresh`, and then `pulumi up`")


def _age(record: Record) -> timedelta:
    return datetime.now(UTC) - datetime.fromisoformat(record.release["info"]["last_deployed"])
