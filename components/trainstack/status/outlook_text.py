"""A waiting job's outlook, as JSON and in words."""

from collections.abc import Sequence
from datetime import UTC, datetime

from trainstack.findings import Manifest, in_a_line
from trainstack.kube.quantity import counted
from trainstack.output.as_text import span
from trainstack.status.outlook import GpuHolder, Outlook

_MOST_NAMED = 3


def _timestamp(seconds: int | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def as_json(outlook: Outlook | None) -> Manifest:
    """The fields that a job's JSON gains."""
    holders = [
        {
            "namespace": each.key and each.key[0],
            "name": each.key and each.key[1],
            "pool": each.pool,
            "gpus": each.gpus,
            "since": _timestamp(each.since),
            "expectedEnd": _timestamp(each.until),
        }
        for each in (outlook.holders if outlook else ())
    ]
    return {"expectedStart": _timestamp(outlook.start if outlook else None), "heldBy": holders}


def start(outlooks: Sequence[Outlook], now: datetime) -> str:
    """The cell that says when the first of some waiting jobs should start; empty if none waits."""
    known = [each.start for each in outlooks if each.start is not None]
    return f"in {span(min(known) - now.timestamp())}" if known else "not known" if outlooks else ""


def detail(cause: str, outlook: Outlook | None, now: datetime) -> str:
    """Add to the words for a job's cause who holds the GPUs, and when it should start or why that is not known."""
    if outlook is None:
        return cause
    holders = in_a_line((_holder(each, now.timestamp()) for each in outlook.holders), _MOST_NAMED)
    when = f"Its start is not known: {outlook.doubt}"
    if outlook.start is not None:
        time = datetime.fromtimestamp(outlook.start, UTC)
        day = "" if time.date() == now.date() else f" on {time:%Y-%m-%d}"
        when = f"It should start{day} at {time:%H:%M} UTC"
    return ". ".join(filter(None, (cause.rstrip("."), holders and f"Held by {holders}", when)))


def _holder(holder: GpuHolder, now: float) -> str:
    so_far = "" if holder.since is None else f" for {span(now - holder.since)}"
    more = "" if holder.until is None else f", {span(holder.until - now)} more"
    return f"{holder.title} ({counted(holder.gpus, 'GPU')}{so_far}{more})"
