"""The writes that Pulumi cannot make: to the record of runs, kept claims, pinned runtimes and namespaces."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import manifest, reference
from trainstack.kube.pods import dig
from trainstack.live import jobs
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable
from trainstack.runs import record
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.permissions import Permissions

#: What Kubernetes itself keeps in every namespace.
_BUILT_IN = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


def _owned(wanted: Manifest, owner: str) -> Manifest:
    owned: Manifest = merge(wanted, nest(owner, "metadata", "annotations", names.OWNER))
    return owned


def record_runs(api: Api, history: History, submitted: Sequence[LiveJob]) -> None:
    """Enter runs of one namespace in its record, in place of their jobs' earlier revisions."""
    owner, namespace = history.permissions.owner, submitted[0].namespace
    config_map = record.config_map(owner, namespace)
    superseded = [
        record.key(job.name, each) for job in submitted for each in history.runs_of(namespace, job.name)
    ]
    entered = {record.key(job.name, job.revision): str(job.run) for job in submitted}
    entry = {"data": dict.fromkeys(superseded) | entered}
    if api.patch(config_map, entry) is None:
        # It was deleted while it was empty, and Pulumi's state does not know.
        with suppress(Unreachable):  # Another job's hook may be first.
            api.create(_owned(config_map, owner))
        api.patch(config_map, entry)


def forget_runs(api: Api, owner: str, namespace: str, entries: Iterable[str]) -> None:
    """Take runs out of their namespace's record."""
    api.patch(record.config_map(owner, namespace), {"data": dict.fromkeys(entries)})


def trace_runs(api: Api, owner: str, namespace: str, users: Mapping[str, Mapping[str, str]]) -> None:
    """Note on pinned runtimes which of their runs the record has. `users` holds each runtime's entries."""
    recorded = (api.get(record.config_map(owner, namespace)) or {}).get("data", {})
    for name, entries in users.items():
        text = record.as_annotation({entry: run for entry, run in entries.items() if entry in recorded})
        runtime = manifest(names.TRAINER_API, "TrainingRuntime", name, namespace=namespace)
        api.patch(runtime, {"metadata": {"annotations": {names.RUNS: text or None}}})


def make_if_missing(api: Api, owner: str, wanted: Manifest) -> None:
    """Make an object of the stack's, unless it exists."""
    if api.get(wanted) is None:
        api.create(_owned(wanted, owner))


def owned_by_job(wanted: Manifest, name: str, uid: object) -> Manifest:
    """The manifest, as an object that Kubernetes deletes with that TrainJob."""
    owner = {"apiVersion": names.TRAINER_API, "kind": "TrainJob", "name": name, "uid": uid}
    owned: Manifest = merge(wanted, nest([owner], "metadata", "ownerReferences"))
    return owned


def rebuild_record(api: Api, owner: str, namespace: str, entries: object) -> None:
    """Make a namespace's record again with its entries, if it has been deleted."""
    config_map = record.config_map(owner, namespace)
    if entries and api.get(config_map) is None:
        api.create({**_owned(config_map, owner), "data": entries})


def restore_runtime(api: Api, live: Manifest, spec: Manifest) -> None:
    """Undo a hand edit of a pinned runtime."""
    if restored := api.replace({**(api.get(live) or live), "spec": spec}):
        generation = {names.GENERATION: str(restored["metadata"]["generation"])}
        api.patch(restored, {"metadata": {"annotations": generation}})


def prepare_claims(api: Api, owner: str, claims: Iterable[Manifest]) -> None:
    """Grow each kept claim for a run, or make it again if it was deleted and Pulumi's state does not know."""
    for wanted in claims:
        live = api.get(wanted)
        if live is None:
            api.create(_owned(wanted, owner))
        elif _size(wanted) > _size(live):
            api.patch(live, {"spec": {"resources": wanted["spec"]["resources"]}})


def _size(claim: Manifest) -> int:
    return quantity.parse(dig(claim, "spec", "resources", "requests", "storage") or 0)


def delete_and_wait(api: Api, live: Manifest, seconds: int) -> None:
    """Delete an object, and wait so long for it to go."""
    api.delete(live)
    jobs.poll(lambda: api.get(live) is None, seconds)


def delete_empty_namespace(api: Api, permissions: Permissions, namespace: Manifest) -> None:
    """Delete a namespace of ours that Pulumi has retained, unless it may hold something of someone else's."""
    live, name = api.get(namespace), namespace["metadata"]["name"]
    if live is None or not permissions.may_manage(live) or name in permissions.unowned_namespaces:
        return
    if reason := _reason_to_keep(api, name):
        print(f"namespace {name} is kept: {reason}", flush=True)
    else:
        delete_and_wait(api, live, 300)


def _reason_to_keep(api: Api, namespace: str) -> str | None:
    try:
        for item in api.contents(namespace):
            kind, metadata = item["kind"], item["metadata"]
            is_leaving = (
                metadata.get("ownerReferences") or metadata.get("deletionTimestamp") or kind == "Event"
            )
            if not is_leaving and (kind, metadata["name"]) not in _BUILT_IN:
                return f"it still holds {reference(item)}"
    except Unreachable as error:
        # One aggregated API that is down must not fail a whole destroy.
        return f"cannot tell whether it is empty: {error}"
    return None
