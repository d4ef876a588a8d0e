"""Which claim a run mounts: the one that an earlier run left, if it can use that."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names, quantity
from trainstack.kube.merge import merge
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, mounted_by
from trainstack.runs.permissions import owned_by_another
from trainstack.runtimes import storage

MOUNTS_KEPT = Rule(
    "mounts-kept-claim",
    "note",
    "The run will mount the claim of an earlier run, with what that one wrote.",
    "for an empty one, raise workspace.generation; the earlier claim stays",
)
KEPT_UNUSABLE = Rule(
    "kept-claim-unusable",
    "error",
    "The claim of an earlier run has another class or access mode, or cannot get the size.",
    "ask for the claim as it is, or raise workspace.generation for a fresh one",
)
TURNS_DISPOSABLE = Rule(
    "claim-turns-disposable",
    "warning",
    "A claim that has been kept so far will be deleted with its job.",
    "to keep it, set workspace.disposable: false on the job",
)

STORAGE_CLASSES = Query("storage.k8s.io/v1", "StorageClass")
_SIZE = ("spec", "resources", "requests", "storage")


@dataclass(frozen=True)
class Claims:
    """A run's claims, as they are to be registered."""

    manifests: list[Manifest] = field(default_factory=list)
    #: The run's runtime, mounting those.
    runtime: Manifest = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def listing(namespace: str, labels: str | None = None) -> Query:
    """The query for a namespace's claims."""
    return Query("v1", "PersistentVolumeClaim", namespace, labels=labels)


def queries(namespace: str) -> list[Query]:
    """The queries whose answers `for_new_run` needs."""
    return [listing(namespace), STORAGE_CLASSES]


def is_kept(claim: Manifest) -> bool:
    """Whether the claim is marked to outlive its job."""
    return bool(dig(claim, "metadata", "labels", names.KEPT))


def is_disposable(claim: Manifest) -> bool:
    """Whether the claim is marked as a job's, and goes with it."""
    return bool(annotation(claim, names.VOLUME)) and not is_kept(claim)


def is_unmarked(claim: Manifest) -> bool:
    """Whether release 0.1 made the claim, which would go with its job or its JobSet."""
    return not annotation(claim, names.VOLUME) and not is_kept(claim)


def as_kept(claim: Manifest, job: str) -> Manifest:
    """The metadata that marks a claim of release 0.1 as the job's, and as kept."""
    # JobSet names a claim TEMPLATE-JOB. Under Trainer 2.1 we made the workspace's, and no other.
    by_job_set = dig(claim, "metadata", "labels", JOB_SET_LABEL)
    volume = claim["metadata"]["name"].removesuffix(f"-{job}") if by_job_set else storage.VOLUME
    return {"labels": {names.KEPT: "true"}, "annotations": {names.FOR_JOB: job, names.VOLUME: volume}}


def by_job(history: History, snapshot: Snapshot, namespace: str) -> dict[str, list[Manifest]]:
    """The claims that the stack's runs have left in a namespace, oldest first, each with today's marks."""
    found: dict[str, list[Manifest]] = {}
    listed = snapshot.list(*snapshot.allowed([listing(namespace)]))
    for claim in sorted(listed, key=lambda claim: claim["metadata"].get("creationTimestamp", "")):
        job = annotation(claim, names.FOR_JOB) if history.permissions.may_manage(claim) else None
        maker = history.jobs.get((namespace, dig(claim, "metadata", "labels", JOB_SET_LABEL)))
        if not job and maker and history.permissions.made(maker.manifest):
            job = maker.name
        if job:
            marked = merge(claim, {"metadata": as_kept(claim, job)}) if is_unmarked(claim) else claim
            found.setdefault(job, []).append(marked)
    return found


def for_new_run(
    path: KeyPath,
    wanted: list[Manifest],
    runtime: Manifest,
    left: list[Manifest],
    history: History,
    snapshot: Snapshot,
) -> Claims:
    """The claims of a run that is yet to be submitted.

    `left` are those of the job's earlier runs.
    """
    manifests, findings = [], []
    mounted = mounted_by(runtime) - {claim["metadata"]["name"] for claim in wanted}
    for name in (claim["metadata"]["name"] for claim in left if is_disposable(claim)):
        if name in mounted:
            message = f"claim {name} is disposable, and would be deleted with the earlier run"
            remedy = "first set workspace.disposable: false on that run, and run `pulumi up`"
            findings.append(KEPT_UNUSABLE.at((*path, "workspace"), message, remedy))
    for claim in wanted:
        same_volume = [
            each for each in left if annotation(each, names.VOLUME) == annotation(claim, names.VOLUME)
        ]
        live = same_volume[-1] if same_volume and is_kept(claim) else snapshot.get(claim)
        if live is None:
            manifests.append(claim)
        elif not same_volume and not history.permissions.may_manage(live):
            findings.append(owned_by_another(path, live))
        else:
            findings.append(_verdict(path, claim, live, snapshot))
            manifests.append(
                merge(_as_it_is(live, claim), {"spec": {"resources": claim["spec"].get("resources", {})}})
            )
            runtime = _mounting(runtime, claim, live)
    return Claims(manifests, runtime, findings)


def for_submitted_run(
    path: KeyPath, wanted: list[Manifest], runtime: Manifest, live_runtime: Manifest, left: list[Manifest]
) -> Claims:
    """The claims that a submitted run mounts.

    Only whether they are disposable follows today's file.
    """
    mounted = mounted_by(live_runtime)
    from_templates = bool(dig(live_runtime, "spec", "template", "spec", "volumeClaimPolicies"))
    manifests, findings = [], []
    for live in left:
        if live["metadata"]["name"] in mounted or (
            from_templates and dig(live, "metadata", "labels", JOB_SET_LABEL)
        ):
            claim = next((each for each in wanted if _volume(each) == _volume(live)), None)
            runtime = _mounting(runtime, claim, live) if claim else runtime
            if claim and annotation(claim, names.VOLUME) != annotation(live, names.VOLUME):
                # What the file says of a later generation does not hold for this one.
                claim = None
            if claim and is_kept(live) and not is_kept(claim):
                message = f"claim {live['metadata']['name']} was kept so far, and will now go with its job"
                findings.append(TURNS_DISPOSABLE.at(path, message))
            manifests.append(_as_it_is(live, claim))
    return Claims(manifests, runtime, findings)


def lent(job: LiveJob, left: list[Manifest], wanted: list[Manifest], history: History) -> list[Manifest]:
    """The disposable claims of a run that the next does not want, and that other jobs' finished pods name."""
    found, unwanted = [], mounted_by(job.runtime) - {claim["metadata"]["name"] for claim in wanted}
    for claim in filter(is_disposable, left):
        metadata = claim["metadata"]
        others = history.finished_users.get((metadata["namespace"], metadata["name"]), set()) - {job.name}
        if others and metadata["name"] in unwanted and "deletionTimestamp" not in metadata:
            found.append(kept_as_it_is(claim))
    return found


def _volume(claim: Manifest) -> str:
    """The name of the claim's volume, without its generation."""
    return (annotation(claim, names.VOLUME) or "").partition("/")[0]


def _as_it_is(live: Manifest, wanted: Manifest | None) -> Manifest:
    """The live claim, kept or disposable as the wanted one is."""
    model = wanted or live
    ours = {key: value for key, value in model["metadata"]["annotations"].items() if wanted or key in _MARKS}
    if is_kept(model):
        ours.pop(names.REVISION, None)
    metadata = {
        "name": live["metadata"]["name"],
        "namespace": live["metadata"]["namespace"],
        **({"labels": model["metadata"]["labels"]} if model["metadata"].get("labels") else {}),
        "annotations": ours
        | {names.VOLUME: annotation(live, names.VOLUME) or annotation(model, names.VOLUME)},
    }
    spec = {
        key: live["spec"][key]
        for key in ("accessModes", "resources", "storageClassName")
        if key in live["spec"]
    }
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


_MARKS = (names.FOR_JOB, names.REVISION)


def kept_as_it_is(marked: Manifest) -> Manifest:
    """A claim from `by_job`, as it is to be registered."""
    return _as_it_is(marked, None)


def _mounting(runtime: Manifest, wanted: Manifest, live: Manifest) -> Manifest:
    """The runtime with the live claim in place of the wanted one."""
    spec = storage.with_volume(runtime["spec"], _volume(wanted), live["metadata"]["name"])
    return {**runtime, "spec": spec}


def _verdict(path: KeyPath, wanted: Manifest, live: Manifest, snapshot: Snapshot) -> Finding:
    name, is_workspace = live["metadata"]["name"], _volume(wanted) == storage.VOLUME
    generation = int((annotation(wanted, names.VOLUME) or "").partition("/")[2] or 1)
    fresh = f"set `workspace.generation: {generation + 1}`" if is_workspace else "rename the claim template"
    fresh += f" for a fresh claim, and {name} stays"
    path = (*path, "workspace") if is_workspace else path
    for reason, mend in _obstacles(wanted, live, snapshot):
        return KEPT_UNUSABLE.at(
            path, f"claim {name} is kept from an earlier run, and {reason}", f"{mend}; or {fresh}"
        )
    return MOUNTS_KEPT.at(
        path, f"the run will mount claim {name}, with what an earlier run wrote", f"none; or {fresh}"
    )


def _obstacles(wanted: Manifest, live: Manifest, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Why the live claim cannot serve as the wanted one, each reason with what would mend it."""
    if live["metadata"].get("deletionTimestamp"):
        yield "is being deleted", "wait until it has gone; it waits for the earlier run's pods to be deleted"
    asked_class, has_class = wanted["spec"].get("storageClassName"), live["spec"].get("storageClassName")
    if asked_class not in (None, has_class):
        has = f"storage class {has_class}" if has_class else "no storage class"
        yield f"has {has}, not {asked_class}", "ask for it as it is"
    modes = set(live["spec"].get("accessModes", ()))
    offered = modes | ({"ReadWriteOnce"} if "ReadWriteMany" in modes else set())
    if lacking := set(wanted["spec"].get("accessModes", ())) - offered:
        yield f"is {' and '.join(sorted(modes))}, where the run needs {min(lacking)}", "run on one node"
    asked_size, has_size = (dig(claim, *_SIZE) or 0 for claim in (wanted, live))
    if quantity.parse(asked_size) < quantity.parse(has_size):
        yield f"has {has_size}, and cannot shrink to {asked_size}", f"ask for {has_size}"
    if quantity.parse(asked_size) > quantity.parse(has_size) and not _can_grow(live, snapshot):
        yield f"has {has_size}, and cannot grow to {asked_size} in its storage class", f"ask for {has_size}"


def _can_grow(claim: Manifest, snapshot: Snapshot) -> bool:
    """Kubernetes expands only a bound claim, in a class that allows it."""
    classes = snapshot.list(*snapshot.allowed([STORAGE_CLASSES]))
    expandable = [each["metadata"]["name"] for each in classes if each.get("allowVolumeExpansion")]
    return claim["spec"].get("storageClassName") in expandable and dig(claim, "status", "phase") == "Bound"
