"""Helm's records of a release, and what a killed `up` left among them.

Helm keeps a Secret for each revision, and reads a pending one as a lock that only its holder lifts.
"""

import gzip
import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trainstack.findings import Manifest

#: The post-renderer ends every manifest with this. Helm stores a description only after a success.
_RENDERED_BY_US = "# Rendered for trainstack"
_INTERRUPTED = "Interrupted by a killed pulumi up"
_SUCCEEDED = ("deployed", "superseded")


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
        """The description that Helm stored with it."""
        return str(self.release["info"].get("description", ""))

    @property
    def rendered_by_us(self) -> bool:
        """Whether its manifests went through our post-renderer."""
        return _RENDERED_BY_US in self.release.get("manifest", "")

    @property
    def holds_our_lock(self) -> bool:
        """Whether it is a pending revision of ours, which keeps Helm from any other operation."""
        return self.status.startswith("pending-") and self.rendered_by_us


def selector(release: str, *, unsuccessful: bool = False) -> str:
    """Write the label selector of a release's records, or of those that did not succeed."""
    return f"owner=helm,name={release}" + (f",status notin ({','.join(_SUCCEEDED)})" if unsuccessful else "")


def _signature(owner: str) -> str:
    return f"Managed by {owner}."


def description(owner: str, records: Iterable[Record]) -> str:
    """Describe the release for Helm, by its stack and by the last revision that was interrupted.

    A refresh takes a pending revision's values for applied. The changed description has Pulumi upgrade anyway.
    """
    interrupted = [r.release["version"] for r in records if r.holds_our_lock or r.description == _INTERRUPTED]
    # The first revision is an install, which starts over.
    last = max(interrupted, default=1)
    return _signature(owner) + (f" Revision {last} was interrupted." if last > 1 else "")


def made_by(owner: str, records: Sequence[Record]) -> bool:
    """Tell whether every record is the work of this stack, or of an `up` that never finished."""
    return all(
        record.description.startswith(_signature(owner))
        if record.status in _SUCCEEDED
        else record.rendered_by_us
        for record in records
    )


def as_failed(record: Record) -> Manifest:
    """Make the patch that lifts a pending record's lock, as Helm does when an operation fails."""
    release = record.release | {
        "info": record.release["info"] | {"status": "failed", "description": _INTERRUPTED}
    }
    data = b64encode(b64encode(gzip.compress(json.dumps(release).encode(), mtime=0))).decode()
    return {"metadata": {"labels": {"status": "failed"}}, "data": {"release": data}}
