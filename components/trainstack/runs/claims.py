"""Which claim a run mounts: a fresh one, or that of the run before if it is to resume."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, count

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan
from trainstack.runs.history import History, claim_listing
from trainstack.runs.live_job import LiveJob, mounted_by
from trainstack.runs.permissions import owned_by_another
from trainstack.runs.record import Entry
from trainstack.runtimes import storage

MISSING = Rule(
    "object-missing",
    "error",
    "The job names a Secret, ConfigMap, key, ServiceAccount, claim, class or CSI driver that the cluster does not have.",
    "create it; or, if something else will, waive this with `ignore: [object-missing]`",
    effect="never-starts",
    waivable=True,
)
MOUNTS_KEPT = Rule(
    "mounts-kept-claim",
    "note",
    "The run resumes: it mounts the claim of the run before, with what that one wrote.",
    "none; for an empty one, set `workspace.resume: false`, and the earlier claim stays",
)
GETS_FRESH = Rule(
    "gets-fresh-claim",
    "note",
    "The run starts from nothing, in a claim of its own. That of the run before stays.",
    "none; to go on from what that run wrote, set `workspace.resume: true`",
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
class RunClaims:
    """A run's claims, as they are to be registered."""

    manifests: list[Manifest] = field(default_factory=list)
    #: The run's runtime, which mounts these claims.
    runtime: Manifest = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def queries(namespace: str) -> list[Query]:
    """The queries whose answers `for_new_run` needs."""
    return [claim_listing(namespace), STORAGE_CLASSES]


def is_kept(claim: Manifest) -> bool:
    """Whether the claim is marked to outlive its job."""
    return bool(dig(claim, "metadata", "labels", names.KEPT))


def is_disposable(claim: Manifest) -> bool:
    """Whether the claim is marked as a job's, and goes with it."""
    return bool(annotation(claim, names.VOLUME)) and not is_kept(claim)


def for_new_run(job: JobPlan, history: History, snapshot: Snapshot) -> RunClaims:
    """Choose the claims of a run that is yet to be submitted."""
    left, runtime = history.claims.get((job.namespace, job.name), []), job.run.runtime
    manifests, findings = [], []
    mounted = mounted_by(runtime) - set(map(_name, job.run.claims))
    for name in mounted.intersection(map(_name, filter(is_disposable, left))):
        message = f"claim {name} is disposable, and would be deleted with the earlier run"
        remedy = "first set workspace.disposable: false on that run, and run `pulumi up`"
        findings.append(KEPT_UNUSABLE.at((*job.path, "workspace"), message, remedy))
    for wanted in job.run.claims:
        claim, finding = _choose(job, wanted, left, history, snapshot)
        manifests.append(claim)
        findings += [finding] if finding else []
        runtime = runtime if _name(claim) == _name(wanted) else _mounting(runtime, wanted, claim)
    return RunClaims(manifests, runtime, findings)


def _choose(
    job: JobPlan, wanted: Manifest, left: list[Manifest], history: History, snapshot: Snapshot
) -> tuple[Manifest, Finding | None]:
    """Choose the claim of one volume, and say why if an earlier run has left one."""
    path = (*job.path, "workspace") if volume_of(wanted) == storage.VOLUME else job.path
    runs = history.runs_of((job.namespace, job.name))
    of_volume = [each for each in left if annotation(each, names.VOLUME) == annotation(wanted, names.VOLUME)]
    used = [each for each in of_volume if _was_used(each, runs, history.begun)] if is_kept(wanted) else []
    existing, note = snapshot.named(claim_listing(job.namespace)), None
    for name in runs[-1].claims if runs else ():
        # The claim of a job that was not declared while its stack was adopted.
        if (
            name in existing
            and name not in map(_name, left)
            and not history.permissions.may_manage(existing[name])
        ):
            return wanted, owned_by_another(path, existing[name])
    if used:
        earlier, resumes, reason = _earlier_claim(job, used, history)
        if resumes:
            message = f"the run resumes: it will mount claim {_name(earlier)}, as {reason}"
            return _taken_over(earlier, wanted), _unusable(path, wanted, earlier, snapshot) or MOUNTS_KEPT.at(
                path, message
            )
        note = GETS_FRESH.at(path, f"the run gets a fresh claim, as {reason}; claim {_name(earlier)} stays")

    unused = {_name(each): each for each in of_volume if each not in used}
    with_revision = f"{_name(wanted)}-{job.run.revision}"
    for name in chain([_name(wanted), with_revision], (f"{with_revision}-{number}" for number in count(2))):
        live = existing.get(name)
        if live is None:
            return merge(wanted, nest(name, "metadata", "name")), note
        if not (history.permissions.may_manage(live) or name in map(_name, left)):
            return wanted, owned_by_another(path, live)
        # A killed `up` has made it for this run, or `adopt` names it.
        if name in unused or not (annotation(live, names.FOR_JOB) or name in map(_name, left)):
            return _taken_over(live, wanted), _unusable(path, wanted, live, snapshot) or note
    raise AssertionError("the names have no end")


def _was_used(claim: Manifest, runs: list[Entry], record_begun: str) -> bool:
    """Whether a run may have written to the claim. A claim that is older than the record may have had any run."""
    is_older = not record_begun or claim["metadata"].get("creationTimestamp", "") < record_begun
    return is_older or any(_name(claim) in each.claims for each in runs)


def _earlier_claim(job: JobPlan, used: list[Manifest], history: History) -> tuple[Manifest, bool, str]:
    """Return the claim that the run would resume from, whether it does, and the reason."""
    own = history.entry(job.namespace, job.name, job.run.revision)
    before = own or next(reversed(history.runs_of((job.namespace, job.name))), None)
    its_claim = next((each for each in used if before and _name(each) in before.claims), None)
    workspace = storage.workspace_of(job.runtime.declared, job.spec)
    if own and its_claim:
        return its_claim, True, f"this run {own.story}"
    if workspace and workspace.resume is not None:
        return its_claim or used[-1], workspace.resume, f"`resume` is {str(workspace.resume).lower()}"
    if not (before and its_claim):
        return used[-1], False, "it is not known how the last run on the earlier one ended"
    if history.live_job(before) and not before.outcome:
        return its_claim, True, f"run {before.run} is being stopped"
    # A run that was deleted unseen may have completed. Resuming it would train nothing, and call it done.
    return its_claim, before.outcome in ("failed", "stopped"), f"run {before.run} {before.story}"


def _taken_over(live: Manifest, wanted: Manifest) -> Manifest:
    """The live claim with the size that a new run asks for."""
    resized: Manifest = merge(
        _as_it_is(live, wanted), nest(wanted["spec"].get("resources", {}), "spec", "resources")
    )
    return resized


def for_submitted_run(
    job: JobPlan, runtime: Manifest, mounted: Collection[str], history: History
) -> RunClaims:
    """Return the claims that a submitted run mounts. Only whether they are disposable follows today's file."""
    manifests, findings = [], []
    for live in history.claims.get((job.namespace, job.name), ()):
        if _name(live) in mounted:
            claim = next((each for each in job.run.claims if volume_of(each) == volume_of(live)), None)
            runtime = _mounting(runtime, claim, live) if claim else runtime
            if claim and annotation(claim, names.VOLUME) != annotation(live, names.VOLUME):
                # What the file says of a later generation does not hold for this one.
                claim = None
            if claim and is_kept(live) and not is_kept(claim):
                message = f"claim {_name(live)} was kept so far, and will now go with its job"
                findings.append(TURNS_DISPOSABLE.at(job.path, message))
            manifests.append(_as_it_is(live, claim))
    return RunClaims(manifests, runtime, findings)


def lent(job: LiveJob, wanted: list[Manifest], history: History) -> list[Manifest]:
    """The disposable claims of a run that the next does not want, and that other jobs' finished pods name."""
    found, unwanted = [], mounted_by(job.runtime) - {claim["metadata"]["name"] for claim in wanted}
    for claim in filter(is_disposable, history.claims.get(job.key, ())):
        metadata = claim["metadata"]
        others = history.finished_users.get((metadata["namespace"], metadata["name"]), set()) - {job.name}
        if others and metadata["name"] in unwanted and "deletionTimestamp" not in metadata:
            found.append(kept_as_it_is(claim))
    return found


def _name(claim: Manifest) -> str:
    return str(claim["metadata"]["name"])


def volume_of(claim: Manifest) -> str:
    """The name of the claim's volume, without its generation."""
    return (annotation(claim, names.VOLUME) or "").partition("/")[0]


def _as_it_is(live: Manifest, wanted: Manifest | None) -> Manifest:
    """Return the live claim, marked as kept or disposable like the wanted claim."""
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
    """A claim of `History.claims`, as it is to be registered."""
    return _as_it_is(marked, None)


def _mounting(runtime: Manifest, wanted: Manifest, live: Manifest) -> Manifest:
    """The runtime with the live claim in place of the wanted one."""
    spec = storage.with_volume(runtime["spec"], volume_of(wanted), live["metadata"]["name"])
    return {**runtime, "spec": spec}


def _unusable(path: KeyPath, wanted: Manifest, live: Manifest, snapshot: Snapshot) -> Finding | None:
    for reason, mend in _obstacles(wanted, live, snapshot):
        generation = int((annotation(wanted, names.VOLUME) or "").partition("/")[2] or 1)
        is_workspace = volume_of(wanted) == storage.VOLUME
        fresh = (
            f"set `workspace.generation: {generation + 1}`" if is_workspace else "rename the claim template"
        )
        message = f"claim {_name(live)} is kept from an earlier run, and {reason}"
        return KEPT_UNUSABLE.at(
            path, message, f"{mend}; or {fresh} for a fresh claim, and {_name(live)} stays"
        )
    return None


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
