"""Which changes would lose a run or repeat one, given the jobs that exist."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from trainstack.core import names, revision
from trainstack.core.analysis import finished
from trainstack.core.findings import Finding, KeyPath, Manifest, Rule
from trainstack.core.pods import dig

STOPS_RUN = Rule(
    "stops-unfinished-job",
    "error",
    "The change would stop or replace a job that has not finished.",
    "wait for it, undo the change, or name the run in allowStop",
)
RERUNS = Rule(
    "reruns-finished-job",
    "error",
    "The change would run a finished job again without saying so.",
    "raise the job's `run`",
)
NOT_OURS = Rule(
    "owned-by-another",
    "error",
    "An object of that name exists, and this stack did not make it.",
    "rename ours, or list it in adopt",
)
CLEANED_UP = Rule(
    "job-cleaned-up",
    "note",
    "The job ran and has been deleted from the cluster; it is not submitted again.",
    "remove it, or raise its `run`",
)
PLATFORM_MISSING = Rule(
    "platform-missing",
    "error",
    "A namespace or queue that the stack uses and does not make is not on the cluster.",
    "bring up the platform's stack first",
)
RULES = [STOPS_RUN, RERUNS, NOT_OURS, CLEANED_UP, PLATFORM_MISSING]

#: By kind, the field of a scheduler's object that we set and that cannot change.
FIXED_FIELD = {"PriorityClass": ("value",), "LocalQueue": ("spec", "clusterQueue")}

#: For one job name, the revisions that were submitted, each with its `run`.
Records = Mapping[str, int]


def annotation(manifest: Mapping[str, object] | None, key: str) -> str | None:
    return dig(manifest, "metadata", "annotations", key)  # type: ignore[no-any-return]


def reference(manifest: Manifest) -> str:
    """How `adopt` and messages name an object."""
    metadata = manifest["metadata"]
    return "/".join(filter(None, (manifest["kind"], metadata.get("namespace"), metadata["name"])))


@dataclass(frozen=True)
class LiveJob:
    manifest: Manifest
    #: None if it was not looked up, or does not exist.
    runtime: Manifest | None = None

    @property
    def pool(self) -> str | None:
        """As its runtime says; None if that does not."""
        return annotation(self.runtime, names.FOR_POOL)

    @property
    def queue(self) -> str | None:
        """Its LocalQueue, under Kueue."""
        return dig(self.manifest, "metadata", "labels", names.KUEUE_QUEUE)  # type: ignore[no-any-return]

    def may_use(self, api_version: str) -> bool:
        """False where it is known to bypass that scheduler, having been submitted before a switch."""
        if api_version == names.KUEUE_API:
            return bool(self.queue)
        if api_version == names.VOLCANO_API and self.runtime:
            return any(pod.get("schedulerName") == "volcano" for pod in pod_specs(self.runtime))
        return True

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])

    @property
    def owner(self) -> str | None:
        return annotation(self.manifest, names.OWNER)

    @property
    def revision(self) -> str:
        return annotation(self.manifest, names.REVISION) or ""

    @property
    def run(self) -> int:
        text = annotation(self.manifest, names.RUN) or ""
        return int(text) if text.isdecimal() else 1

    @property
    def finished(self) -> bool:
        return finished(self.manifest)

    @property
    def started(self) -> bool:
        """Whether every stage has had its pods placed."""
        stages = dig(self.manifest, "status", "jobsStatus")
        placed = bool(stages) and all(stage.get("ready") or stage.get("succeeded") for stage in stages)
        return placed and not self.manifest["spec"].get("suspend")

    @property
    def token(self) -> str:
        return revision.token(self.namespace, self.name, self.revision)


@dataclass(frozen=True)
class Consent:
    """What the stack's author has allowed."""

    owner: str
    allow_stop: Collection[str]
    #: References of objects, and owners all of whose objects are taken over.
    adopt: Collection[str]
    #: Namespaces that teams use and the stack does not own. One that it owned before is let go, not deleted.
    borrowed: Collection[str] = ()

    def made(self, manifest: Manifest) -> bool:
        owner = annotation(manifest, names.OWNER)
        return owner == self.owner or owner in self.adopt

    def may_manage(self, manifest: Manifest) -> bool:
        return self.made(manifest) or reference(manifest) in self.adopt

    def protects(self, job: LiveJob) -> bool:
        return not job.finished and not (self.made(job.manifest) and job.token in self.allow_stop)

    def way_out(self, job: LiveJob) -> str:
        if self.made(job.manifest):
            return f"wait for it to finish, or allow this with `allowStop: [{job.token}]`"
        return (
            f"wait for it to finish, or end it with `kubectl delete trainjob -n {job.namespace} {job.name}`"
        )


def is_outdated(wanted: Manifest, live: Manifest) -> bool:
    """Whether the live object may have to be made anew, as it differs where the API server allows no change."""
    match wanted["kind"]:
        case "TrainJob":
            return LiveJob(live).revision != LiveJob(wanted).revision
        case "TrainingRuntime" | "ClusterTrainingRuntime":
            return annotation(live, names.SPEC_HASH) != revision.digest(wanted["spec"])
        case kind if kind in FIXED_FIELD:
            return bool(dig(live, *FIXED_FIELD[kind]) != dig(wanted, *FIXED_FIELD[kind]))
    return False


def foreign(path: KeyPath, live: Manifest) -> Finding:
    owner, name = annotation(live, names.OWNER), reference(live)
    message = f"{name} exists, and " + (
        f"belongs to the stack {owner}" if owner else "trainstack did not make it"
    )
    remedy = f"choose another name, or take it over with `adopt: [{name}]`"
    if live["kind"] == "Namespace":
        remedy = (
            f"use it without owning it with `createNamespace: false`, or take it over with `adopt: [{name}]`"
        )
    return NOT_OURS.at(path, message, remedy)


def refuse_submission(
    wanted: LiveJob, live: LiveJob | None, records: Records, consent: Consent
) -> Finding | None:
    """Why the declared job may not be applied over what exists, or existed, under its name."""
    path = ("jobs", wanted.name)
    if live and not consent.made(live.manifest):
        return None if consent.may_manage(live.manifest) else foreign(path, live.manifest)
    earlier = {live.revision: live.run} if live else records
    if not earlier or wanted.revision in earlier:
        return None
    if live and consent.protects(live):
        message = f"{live.namespace}/{live.name} has not finished, and this edit would replace it: a TrainJob cannot change"
        return STOPS_RUN.at(path, message, f"undo the edit, {consent.way_out(live)}")
    allowed = any(
        revision.token(wanted.namespace, wanted.name, each) in consent.allow_stop for each in earlier
    )
    if allowed or wanted.run > max(earlier.values()):
        return None
    message = f"{wanted.namespace}/{wanted.name} has run already, and this edit would run it again"
    return RERUNS.at(
        path, message, f"undo the edit, or set `run: {max(earlier.values()) + 1}` to run it again"
    )


def refuse_removal(live: LiveJob, consent: Consent) -> Finding | None:
    # An adopted stack's job that is not declared here stays with that stack.
    if live.owner == consent.owner and consent.protects(live):
        message = f"{live.namespace}/{live.name} has not finished, and it was removed, renamed or moved, which would stop it"
        return STOPS_RUN.at(("jobs",), message, f"restore it, {consent.way_out(live)}")
    return None


def pod_specs(runtime: Manifest) -> list[Manifest]:
    stages = dig(runtime, "spec", "template", "spec", "replicatedJobs") or ()
    return [pod for stage in stages if (pod := dig(stage, "template", "spec", "template", "spec"))]


def secret_name(owner: KeyPath) -> str:
    """The Secret for the secret Outputs of ("jobs" | "runtimes", name)."""
    return f"{owner[1]}-{str(owner[0]).removesuffix('s')}-secrets"


def refuse_rename(wanted: LiveJob, old_name: str) -> Finding:
    message = f"{wanted.name} is {old_name} under a new name, and would run again"
    return RERUNS.at(
        ("jobs", wanted.name), message, f"keep the name, or set `run: {wanted.run + 1}` to run it again"
    )


def refuse_move(wanted: LiveJob, old_namespace: str) -> Finding:
    message = f"{wanted.name} has run in namespace {old_namespace}, and would run again in {wanted.namespace}"
    remedy = f"remove the job, or set `run: {wanted.run + 1}` to run it again"
    return RERUNS.at(("jobs", wanted.name), message, remedy)


def dependents(manifest: Manifest, jobs: Iterable[LiveJob]) -> list[LiveJob]:
    """The jobs that need the object, going by its kind and by what it is marked as serving."""
    kind, metadata = manifest["kind"], manifest["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace")
    if kind in ("TrainingRuntime", "ClusterTrainingRuntime"):
        references = (
            (job, job.manifest["spec"]["runtimeRef"]) for job in jobs if namespace in (None, job.namespace)
        )
        return [
            job
            for job, ref in references
            if (ref.get("kind", "ClusterTrainingRuntime"), ref["name"]) == (kind, name)
        ]
    if kind == "TrainJob":
        return [job for job in jobs if (job.namespace, job.name) == (namespace, name)]
    if served := annotation(manifest, names.FOR_JOB):
        run = (namespace, served, annotation(manifest, names.REVISION))
        return [job for job in jobs if (job.namespace, job.name, job.revision) == run]
    jobs = [job for job in jobs if job.may_use(manifest["apiVersion"])]
    if kind == "LocalQueue":
        # A suspended job does not say which queue it will return to.
        jobs = [job for job in jobs if job.queue in (name, names.KUEUE_SUSPENDED)]
    if priority := annotation(manifest, names.PRIORITY):
        return [job for job in jobs if annotation(job.manifest, names.PRIORITY) == priority]
    team, pool = annotation(manifest, names.FOR_NAMESPACE), annotation(manifest, names.FOR_POOL)
    if not team and not pool:
        return []
    return [job for job in jobs if team in (None, job.namespace) and (not pool or job.pool in (None, pool))]
