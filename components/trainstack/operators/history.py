"""Helm's records of a release, and what an operation that did not finish has left among them.

Helm keeps a Secret for each revision. It reads a pending one as a lock that only its holder lifts, and
upgrades no release whose last revision is being uninstalled, or has been.
"""

import gzip
import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.operators import post_render

#: A label with the last revision that we know did not succeed. Helm hands a record's labels on to the next.
_INTERRUPTED = "trainstack.dev/interrupted"
_SIGNATURE = "Managed by "


@dataclass(frozen=True)
class Record:
    """One revision of a release."""

    secret: Manifest
    #: What the Secret holds.
    release: Manifest

    @classmethod
    def of(cls, secret: Manifest) -> "Record":
        """Decode one of Helm's Secrets."""
        return cls(secret, json.loads(gzip.decompress(b64decode(b64decode(secret["data"]["release"])))))

    @property
    def status(self) -> str:
        """Helm's status of the revision, such as deployed or pending-upgrade."""
        return str(self.release["info"]["status"])

    @property
    def description(self) -> str:
        """The description that Helm stored with it. Ours is stored only after a success."""
        return str(self.release["info"].get("description", ""))

    @property
    def rendered_by_us(self) -> bool:
        """Whether its manifests went through our post-renderer."""
        return post_render.CLOSING_LINE in self.release.get("manifest", "")

    @property
    def holds_anothers_lock(self) -> bool:
        """Whether it is a pending revision that no `up` began."""
        return self.status.startswith("pending-") and not self.rendered_by_us


def selector(release: str) -> str:
    """Write the label selector of a release's records."""
    return f"owner=helm,name={release}"


def revision(secret: Manifest) -> int:
    """The number of the revision that a record's Secret holds."""
    return int(secret["metadata"]["labels"]["version"])


def _signature(owner: str) -> str:
    return f"{_SIGNATURE}{owner}."


def description(owner: str, secrets: Iterable[Manifest]) -> str:
    """Describe the release for Helm, by its stack and by the last revision that did not succeed.

    Pulumi does not see a revision's status, and a refresh takes its values for applied. The changed
    description has Pulumi upgrade anyway. Only the Secrets' labels are read.
    """
    labels = [each["metadata"]["labels"] for each in sorted(secrets, key=revision)]
    interrupted = [int(each[_INTERRUPTED]) for each in labels if _INTERRUPTED in each]
    # An install that was interrupted starts over.
    if labels and labels[-1]["status"] not in ("deployed", "pending-install"):
        interrupted.append(int(labels[-1]["version"]))
    return _signature(owner) + (f" Revision {max(interrupted)} was interrupted." if interrupted else "")


def may_be_dropped(owners: Collection[str], records: Sequence[Record]) -> bool:
    """Tell whether a stack may drop the records, oldest first, to install under the release's name.

    It may if the release is uninstalled, if one of the owners was the last stack to deploy it, or if it is
    the work of an `up` that never finished.
    """
    if records[-1].status == "uninstalled":
        return True
    if signed := [each.description for each in records if each.description.startswith(_SIGNATURE)]:
        return signed[-1].startswith(tuple(map(_signature, owners)))
    return all(each.rendered_by_us and each.status not in ("deployed", "superseded") for each in records)


def as_failed(record: Record) -> Manifest:
    """Make the patch that marks a revision as failed, which is a status that Helm can upgrade from."""
    info = record.release["info"] | {"status": "failed"}
    labels = {"status": "failed", _INTERRUPTED: str(revision(record.secret))}
    return {"metadata": {"labels": labels}, "data": _data(record.release | {"info": info})}


def as_interrupted(secret: Manifest) -> tuple[Manifest, Manifest]:
    """Make the patch that has `description` count a revision as interrupted, and the one that undoes it."""
    earlier = secret["metadata"]["labels"].get(_INTERRUPTED)
    return (
        {"metadata": {"labels": {_INTERRUPTED: str(revision(secret))}}},
        {"metadata": {"labels": {_INTERRUPTED: earlier}}},
    )


def as_amended(record: Record) -> Manifest | None:
    """Make the patch that gives a stored manifest the post-renderer's amendments; None if it has them.

    Helm goes by the stored manifest for what an uninstall keeps, and for which fields an upgrade removes.
    """
    stored = record.release.get("manifest", "")
    amended = post_render.amend(stored)
    return None if amended == stored else {"data": _data(record.release | {"manifest": amended})}


def _data(release: Manifest) -> Manifest:
    return {"release": b64encode(b64encode(gzip.compress(json.dumps(release).encode(), mtime=0))).decode()}
