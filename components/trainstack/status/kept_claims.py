"""The claims that outlive their jobs, and which of them no job needs any more."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from trainstack.analysis.verdicts import finished
from trainstack.findings import Manifest, has_errors
from trainstack.kube import names
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import annotation, condition, identity
from trainstack.kube.pods import dig
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.plan.result import with_runs
from trainstack.runs.live_job import with_runtimes
from trainstack.status.reader_pod import is_reader

_KEPT = Query("v1", "PersistentVolumeClaim", labels=names.KEPT)
_SHARED_RUNTIMES = Query(names.TRAINER_API, "ClusterTrainingRuntime")
#: What can name a claim in its namespace. A Job or a JobSet that waits in a queue has no pods yet.
_USERS = {
    "TrainJob": names.TRAINER_API,
    "TrainingRuntime": names.TRAINER_API,
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "Job": "batch/v1",
    "Pod": "v1",
}

#: By the namespace and the name of a claim, who needs it, in words.
Needs = dict[tuple[str, str], str]


@dataclass(frozen=True)
class KeptClaim:
    """A claim that only its user deletes."""

    name: str
    namespace: str
    job: str
    size: str
    #: Whether a pod that has not ended mounts it.
    in_use: bool
    #: Who needs it, or why that cannot be told; None if nobody does.
    needed_by: str | None
    #: The pods that a killed `cp` has left. They have ended, and would hold up its deletion.
    left_readers: tuple[str, ...] = ()

    @property
    def delete(self) -> str | None:
        """The command that deletes it; None while it may be needed."""
        objects = " ".join([*(f"pod/{name}" for name in self.left_readers), f"pvc/{self.name}"])
        return None if self.needed_by else f"kubectl delete -n {self.namespace} {objects}"


def read(reader: Reader, plan: Plan, namespaces: Iterable[str]) -> list[KeptClaim]:
    """List the kept claims of these namespaces, and those of removed teams if the user may look."""
    listings = [_KEPT]
    if not reader.snapshot(listings).may_read(_KEPT):
        listings = [_KEPT._replace(namespace=each) for each in namespaces]
    claims = reader.snapshot(listings).list(*listings)
    if not claims:
        return []
    with_claims = dict.fromkeys(_key(claim)[0] for claim in claims)
    queries = [Query(api, kind, namespace) for namespace in with_claims for kind, api in _USERS.items()]
    return describe(plan, claims, reader.snapshot([_SHARED_RUNTIMES, *queries]))


def describe(plan: Plan, claims: list[Manifest], snapshot: Snapshot) -> list[KeptClaim]:
    """Say of each claim who needs it. The snapshot has the objects that can name one."""
    objects = snapshot.list(*snapshot.allowed(snapshot.answers))
    left = [each for each in objects if each["kind"] == "Pod" and is_reader(each) and _has_ended(each)]
    needs = needed(_declared(plan, claims), [each for each in objects if each not in left])
    ours = _own_stacks(plan, [*claims, *objects])
    unread = {query.namespace: query.kind for query in snapshot.answers if not snapshot.may_read(query)}
    is_incomplete = has_errors(plan.platform_findings) or len(with_runs(plan.checked)) < len(plan.checked)

    def doubt(claim: Manifest) -> str | None:
        if is_incomplete:
            return "not known: the cluster file has errors"
        if kind := unread.get(_key(claim)[0]) or unread.get(None):
            return f"not known: you may not list {kind} objects"
        # Its file may declare a job that is archived or held, of which the cluster has nothing.
        owner = annotation(claim, names.OWNER)
        is_foreign = owner and ours and owner not in {*ours, *plan.spec.adopt}
        return f"not known: it belongs to {owner}" if is_foreign else None

    active = (each for each in objects if each["kind"] == "Pod" and not _has_ended(each))
    mounted = {(_key(pod)[0], name) for pod in active for name in _named_in(pod["spec"])}
    return [
        KeptClaim(
            name=claim["metadata"]["name"],
            namespace=claim["metadata"]["namespace"],
            job=_job_of(claim),
            size=claim["spec"]["resources"]["requests"]["storage"],
            in_use=_key(claim) in mounted,
            needed_by=needs.get(_key(claim)) or doubt(claim),
            left_readers=tuple(_key(pod)[1] for pod in left if _mounts(pod, claim)),
        )
        for claim in claims
    ]


def needed(declared: Mapping[tuple[str, str], str], objects: list[Manifest]) -> Needs:
    """Add to the claims that the plan needs those that the cluster's jobs and pods do.

    A stack's TrainJob counts even when it has finished, since some cluster file still declares it.
    """
    needs = dict(declared)

    def add(user: Manifest, *specs: object) -> None:
        namespace, user_name = _key(user)
        for name in _named_in(specs):
            needs.setdefault((namespace, name), f"{user['kind']} {user_name}")

    def of_kind(*kinds: str) -> list[Manifest]:
        return [each for each in objects if each["kind"] in kinds]

    for job in with_runtimes(of_kind("TrainJob"), of_kind(*names.RUNTIME_KINDS)):
        if job.owner or not job.finished:
            add(job.manifest, job.manifest["spec"], job.runtime, _from_templates(job.name, job.runtime))
    for each in of_kind("JobSet", "Job"):
        if not _has_ended(each):
            add(each, each["spec"], _from_templates(_key(each)[1], each))
    for pod in of_kind("Pod"):
        add(pod, pod["spec"])
    return needs


def _declared(plan: Plan, claims: list[Manifest]) -> Needs:
    """The claims that the file's jobs and runtimes mount, whether or not a job is on the cluster."""
    by_age = sorted(claims, key=lambda claim: claim["metadata"].get("creationTimestamp", ""))
    newest = {_volume_of(claim): claim for claim in by_age}
    needs: Needs = {}
    for job in plan.planned:
        # A job's last run may have got its claim under another name than the plan's.
        latest = [_key(newest.get(_volume_of(claim), claim))[1] for claim in job.run.claims]
        for name in (*latest, *_named_in(job.run.runtime)):
            needs.setdefault((job.namespace, name), f"job {job.name}")
    for template in with_runs(plan.templates.values()):
        # Each copy gets claims of its own in place of the template's.
        own = {_key(claim)[1] for claim in template.run.claims}
        for name in set(_named_in(template.run.runtime)) - own:
            needs.setdefault((template.namespace, name), f"template {template.sweep or template.name}")
    for runtime_name, runtime in plan.runtimes.items():
        for name in _named_in(runtime):
            for team in plan.spec.teams:
                needs.setdefault((plan.spec.namespace(team), name), f"runtime {runtime_name}")
    return needs


def _own_stacks(plan: Plan, objects: list[Manifest]) -> set[str]:
    """The stacks that have applied the file, as the cluster's copies of its objects tell."""
    runs = [job.run for job in plan.planned]
    shared = plan.runtimes.values() if plan.spec.manage == "all" else ()
    planned = (*shared, *(each for run in runs for each in (run.job, *run.claims)))
    identities = set(map(identity, planned))
    owners = (annotation(each, names.OWNER) for each in objects if identity(each) in identities)
    return set(filter(None, owners))


def _named_in(value: object) -> Iterator[str]:
    """The claims that volumes name anywhere in the value: in a pod, a template or a patch."""
    if isinstance(value, dict):
        if name := dig(value, "persistentVolumeClaim", "claimName"):
            yield name
        value = list(value.values())
    for each in value if isinstance(value, list | tuple) else ():
        yield from _named_in(each)


def _from_templates(job: str, holder: Manifest | None) -> list[Manifest]:
    """The volumes that JobSet adds for the `volumeClaimPolicies` of a runtime or a JobSet."""
    job_set = dig(holder, "spec", "template", "spec") or dig(holder, "spec") or {}
    return [
        {"persistentVolumeClaim": {"claimName": f"{dig(template, 'metadata', 'name')}-{job}"}}
        for policy in job_set.get("volumeClaimPolicies", ())
        for template in policy.get("templates", ())
    ]


def _has_ended(user: Manifest) -> bool:
    """Whether a pod, a Job or a JobSet has."""
    has_stopped = dig(user, "status", "phase") in ("Succeeded", "Failed")
    return has_stopped or finished(user) or bool(condition(user, "Completed"))


def _mounts(pod: Manifest, claim: Manifest) -> bool:
    return _key(claim) in {(_key(pod)[0], name) for name in _named_in(pod["spec"])}


def _key(each: Manifest) -> tuple[str, str]:
    return each["metadata"].get("namespace", ""), each["metadata"]["name"]


def _job_of(claim: Manifest) -> str:
    return annotation(claim, names.FOR_JOB) or dig(claim, "metadata", "labels", JOB_SET_LABEL) or ""


def _volume_of(claim: Manifest) -> tuple[str, str, str | None]:
    """What the claims of one volume of a job have in common, from run to run."""
    return _key(claim)[0], _job_of(claim), annotation(claim, names.VOLUME)
