"""Workspaces that jobs share: `workspaceOf` volumes, and downloads into one folder."""

import json
import posixpath
from collections.abc import Iterator
from contextlib import suppress

from trainstack import limits
from trainstack.analysis.rules.named_objects import CLAIM_NOT_SHAREABLE
from trainstack.findings import BadValue, Finding, KeyPath, Manifest, Rule
from trainstack.kube.documents import INPUT_LIMIT
from trainstack.kube.pods import dig
from trainstack.plan import pipeline
from trainstack.plan.result import DeclaredJob, JobPlan, Plan, Predecessor
from trainstack.runtimes import storage
from trainstack.spec.jobs import Csi, JobSpec, Nfs, Volume

UNMOUNTABLE = Rule(
    "workspace-not-mountable",
    "error",
    "`workspaceOf` names a job that is not in `after`, is in another namespace, or has no workspace that outlasts it.",
    "name a job of `after` that has a `workspace`",
    effect="never-starts",
)
FOLDER_SHARED = Rule(
    "download-folder-shared",
    "warning",
    "Two jobs download different URIs into one folder. If they overlap, one trains on the other's data.",
    "give each job its own workspace, or its own `subPath` of the volume; or run one `after` the other",
)


def mounted(plan: Plan, job: JobPlan) -> Iterator[tuple[str, Predecessor]]:
    """List the job's `workspaceOf` volumes, each with whom it names, less those that `resolve` refuses."""
    for name, volume in (job.spec.volumes or {}).items():
        if volume.workspace_of:
            with suppress(BadValue):
                yield name, _owners(job, pipeline.predecessor(plan, volume.workspace_of, job.team))


def resolve(plan: Plan, job: DeclaredJob, spec: JobSpec, nodes: int) -> tuple[JobSpec, list[Finding]]:
    """Return the job's spec as it is to be rendered, and what is wrong with its `workspaceOf` volumes."""
    declared = spec.volumes or {}
    if not any(volume.workspace_of for volume in declared.values()):
        return spec, []
    volumes, findings = {name: each for name, each in declared.items() if not each.workspace_of}, []
    for name, volume in declared.items():
        if not volume.workspace_of:
            continue
        path = (*job.path, "volumes", name, "workspaceOf")
        try:
            owners = _owners(job, pipeline.predecessor(plan, volume.workspace_of, job.team))
            if len(volumes) + len(owners.jobs) > limits.VOLUMES:
                message = (
                    f"with these {len(owners.jobs):,} workspaces the pods have over {limits.VOLUMES} volumes"
                )
                remedy = "have the sweep write to one claim, with `workspace.claimName`, and mount that"
                findings.append(INPUT_LIMIT.at(path, message, remedy))
                continue
            volumes |= dict(_volumes(name, volume, owners))
        except BadValue as error:
            findings.append(UNMOUNTABLE.at(path, error.message, error.remedy))
        else:
            findings += _one_node_only(path, job, owners.jobs[0], nodes)
    return spec.model_copy(update={"volumes": volumes}), findings


def _owners(job: DeclaredJob, named: Predecessor) -> Predecessor:
    """The jobs whose workspaces are asked for. Raises BadValue if the job may not have them."""
    first = named.jobs[0]
    if not any(each == named or (each.team, each.name) == (first.team, first.sweep) for each in job.after):
        raise BadValue(f"{named.name} may still be writing its workspace", f"add {named.name} to `after`")
    if first.namespace != job.namespace:
        message = f"{named.name} is in namespace {first.namespace}, and a pod in {job.namespace} cannot mount its claim"
        raise BadValue(message, "run both in one namespace, or give both an `nfs` or `csi` volume")
    return named


def _volumes(name: str, volume: Volume, owners: Predecessor) -> Iterator[tuple[str, Volume]]:
    """One volume for a job; for a sweep, one for each job, in a folder of that job's name."""
    for index, owner in enumerate(owners.jobs):
        # A job that could not be rendered has its own errors.
        if not isinstance(owner, JobPlan):
            continue
        source, folder = storage.at_workspace(owner.run.runtime["spec"])
        keys = {
            "workspace_of": None,
            "sub_path": "/".join(filter(None, (folder, volume.sub_path))) or None,
            **_source(owners.name, source or {}),
        }
        if owners.name == owner.sweep:
            keys["mount_path"] = posixpath.join(volume.mount_path, owner.name)
            yield storage.numbered_volume(name, index), volume.model_copy(update=keys)
        else:
            yield name, volume.model_copy(update=keys)


def _source(owner: str, volume: Manifest) -> Manifest:
    """A pod's volume as the key of a Volume. Raises BadValue for a kind that another pod cannot have."""
    if claim := dig(volume, "persistentVolumeClaim", "claimName"):
        return {"claim_name": claim}
    # The owner's own checks find what is wrong with its volume.
    if "nfs" in volume:
        return {"nfs": Nfs.model_construct(**volume["nfs"])}
    if "csi" in volume:
        return {"csi": Csi.model_construct(**volume["csi"])}
    raise BadValue(f"{owner} has no workspace that outlasts its pods", f"give {owner} a `workspace`")


def _one_node_only(path: KeyPath, job: DeclaredJob, owner: DeclaredJob, nodes: int) -> Iterator[Finding]:
    """Find a claim that is made for one node, and that several would mount."""
    if not isinstance(owner, JobPlan):
        return
    claim = storage.workspace_claim(owner.run.runtime["spec"])
    made = next((each for each in owner.run.claims if each["metadata"]["name"] == claim), None)
    if not made or {"ReadWriteMany", "ReadOnlyMany"} & set(made["spec"].get("accessModes", ())):
        return
    title = owner.sweep or owner.name
    start = f"the workspace of {title} is made for one node"
    shared = f"give {title} a ReadWriteMany claim in `workspace.claimName`"
    if nodes > 1:
        yield CLAIM_NOT_SHAREABLE.at(
            path, f"{start}, and {nodes} would mount it", f"run on one node, or {shared}"
        )
    elif job.sweep:
        message = f"{start}, so jobs of {job.sweep} on other nodes wait for it while they hold their GPUs"
        yield CLAIM_NOT_SHAREABLE.at(path, message, shared, severity="warning")


class SharedDownloads:
    """Remembers which job last downloads into each folder."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[JobPlan, str]] = {}

    def add(self, job: JobPlan) -> Iterator[Finding]:
        """Note a job's downloads, and find those that replace an earlier job's."""
        if not job.spec.initializer:
            return
        volume, sub_path = storage.at_workspace(job.run.runtime["spec"])
        for kind, source in job.spec.initializer:
            if not (volume and source) or source.storage_uri.startswith("cache:"):
                continue
            folder = json.dumps([job.namespace, {**volume, "name": ""}, sub_path, kind], sort_keys=True)
            other, uri = self._last.get(folder, (job, source.storage_uri))
            self._last[folder] = job, source.storage_uri
            is_ordered = _follows(job, other) or _follows(other, job)
            if uri != source.storage_uri and not is_ordered:
                message = f"{other.name} downloads another URI into the same {storage.MOUNT_PATH}/{kind}"
                yield FOLDER_SHARED.at((*job.path, "initializer", kind, "storageUri"), message)


def _follows(job: JobPlan, other: JobPlan) -> bool:
    return any(each is other for predecessor in job.after for each in predecessor.jobs)
