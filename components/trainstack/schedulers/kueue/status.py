"""Why Kueue holds a job back and what its live queues hold; and how to suspend and release a job by its Workload."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from trainstack.findings import Manifest, dotted
from trainstack.kube import pods, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.names import FOR_POOL
from trainstack.kube.objects import annotation, condition
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.schedulers.kueue import by_hand, lost_nodes, names, rules
from trainstack.schedulers.kueue.accounts import open_accounts
from trainstack.schedulers.kueue.model import FlavorResource, QuotaSpec
from trainstack.schedulers.observer import (
    Holder,
    Observer,
    OtherJob,
    Patch,
    Reservation,
    ReservedPods,
    Standing,
    Stoppage,
    shortage,
)

_JOB_UID_LABEL = f"{names.GROUP}/job-uid"
#: The evictions after which a Workload queues as if it were new.
_TO_THE_BACK = ("PodsReadyTimeout", "AdmissionCheck")
_QUOTA_QUERIES = tuple(Query(names.API, kind) for kind in ("ClusterQueue", "Cohort", "ResourceFlavor"))


def job_uid(workload: Manifest) -> str:
    """The UID of the job that a Workload stands for."""
    return str(workload["metadata"].get("labels", {}).get(_JOB_UID_LABEL, ""))


def named_queue(job: Manifest) -> str | None:
    """The LocalQueue that a TrainJob names in its label."""
    queue: str | None = job["metadata"].get("labels", {}).get(names.QUEUE_LABEL)
    return queue


def local_queue(job: Manifest) -> str | None:
    """The LocalQueue that a TrainJob is in; None if it names none, or is parked."""
    queue = named_queue(job)
    return None if queue == names.SUSPENDED_QUEUE else queue


class WorkloadSuspension(Observer):
    """The part of Kueue's observer that suspends and releases jobs."""

    def is_parked(self, job: Manifest) -> bool:
        return named_queue(job) == names.SUSPENDED_QUEUE

    def suspension_queries(self, job: Manifest) -> list[Query]:
        metadata = job["metadata"]
        selector = f"{_JOB_UID_LABEL}={metadata['uid']}"
        return [Query(names.API, "Workload", metadata["namespace"], labels=selector)]

    def suspension_patches(self, job: Manifest, snapshot: Snapshot, *, suspend: bool) -> list[Patch]:
        # The label tells our deactivation from an administrator's, which must not be undone.
        labels = {names.DEACTIVATED_LABEL: "true" if suspend else None}
        changes = {"metadata": {"labels": labels}, "spec": {"active": not suspend}}
        return [Patch(workload, changes) for workload in snapshot.list(*self.suspension_queries(job))]

    def has_stopped(self, job: Manifest, snapshot: Snapshot) -> bool:
        # The queue label is frozen until the job is suspended and has given back its quota.
        workloads = snapshot.list(*self.suspension_queries(job))
        holds_quota = any(condition(workload, "QuotaReserved") for workload in workloads)
        return bool(job["spec"].get("suspend")) and not holds_quota

    def half_suspension_queries(self, job: Manifest) -> list[Query]:
        is_held = local_queue(job) and job["spec"].get("suspend")
        if not is_held:
            return []
        return [Query(names.API, "Workload", job["metadata"]["namespace"], labels=names.DEACTIVATED_LABEL)]

    def is_half_suspended(self, job: Manifest, snapshot: Snapshot) -> bool:
        deactivated = snapshot.list(*self.half_suspension_queries(job))
        return any(job_uid(workload) == job["metadata"]["uid"] for workload in deactivated)


class Shortage(NamedTuple):
    """Why there are not enough GPUs for a Workload."""

    reason: str
    #: There would not be even with nothing else running.
    is_for_good: bool


class LiveQuota:
    """The queues' GPU figures, from whichever of Kueue's objects the user could read."""

    def __init__(self, objects: Iterable[Manifest]) -> None:
        by_kind: dict[str, dict[str, Manifest]] = {}
        for each in objects:
            by_kind.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
        self._local_queues, self._flavors = by_kind.get("LocalQueue", {}), by_kind.get("ResourceFlavor", {})
        queues = by_kind.get("ClusterQueue", {})
        self._queues = open_accounts(_specs(queues), _specs(by_kind.get("Cohort", {})))
        for name, account in self._queues.items():
            for (flavor, resource), nanos in _reserved(queues[name]):
                if quantity.is_accelerator(resource):
                    account.charge((flavor, resource), nanos)

    def cluster_queue_of(self, local_queue: str) -> str | None:
        """The ClusterQueue behind a LocalQueue of the namespace."""
        name: str | None = dig(self._local_queues.get(local_queue), "spec", "clusterQueue")
        return name

    def gpus_by_pool(self) -> Counter[str]:
        """The GPUs that all queues hold of each of our pools."""
        held: Counter[str] = Counter()
        for queue in self._queues.values():
            for (flavor, _), nanos in queue.used.items():
                if pool := annotation(self._flavors.get(flavor), FOR_POOL):
                    held[pool] += nanos // quantity.UNIT
        return held

    def gpu_shortage(self, cluster_queue: str, pod_sets: Iterable[Manifest]) -> Shortage | None:
        """Why no flavor has the GPUs for these pod sets; None if one may, so that something else is short."""
        queue = self._queues.get(cluster_queue)
        specs = [(each.get("count", 1), dig(each, "template", "spec") or {}) for each in pod_sets]
        with_gpus = [
            (count, spec, asked) for count, spec in specs if quantity.gpus(asked := pods.pod_requests(spec))
        ]
        if not (queue and with_gpus):
            return None
        needs = quantity.total((count, asked) for count, _, asked in with_gpus)
        found = [
            self._shortage(cluster_queue, (flavor, resource), needs[resource])
            for flavor, resource in queue.quota
            if quantity.is_accelerator(resource)
            and needs.get(resource)
            and all(self._suits(flavor, spec) for _, spec, _ in with_gpus)
        ]
        shortages = [each for each in found if each]
        if not shortages or len(shortages) < len(found):
            return None
        reasons = dict.fromkeys(each.reason for each in shortages)
        return Shortage(". Or it ".join(reasons), all(each.is_for_good for each in shortages))

    def _suits(self, flavor: str, pod: Manifest) -> bool:
        spec = dig(self._flavors.get(flavor), "spec") or {}
        tolerations = [*pod.get("tolerations", ()), *spec.get("tolerations", ())]
        is_selected = not pods.unselected(pod, spec.get("nodeLabels", {}), known_keys_only=True)
        return is_selected and not pods.untolerated(spec.get("nodeTaints", ()), tolerations)

    def _shortage(self, cluster_queue: str, key: FlavorResource, needed: int) -> Shortage | None:
        """The limit that the GPUs would pass: one that they never fit, or else the nearest to the queue."""
        flavor, resource = key
        pool = annotation(self._flavors.get(flavor), FOR_POOL)
        of_flavor = f"pool {pool}" if pool else f"flavor {flavor}"
        queue, title, passed = self._queues[cluster_queue], f"ClusterQueue {cluster_queue}", []
        for account in (queue, *queue.ancestors()):
            # The top has nobody to borrow from.
            may_borrow = account.spec.borrowing_limit.get(key) if account.parent else 0
            used = account.used.get(key, 0)
            if may_borrow is not None and used + needed > (limit := account.quota.get(key, 0) + may_borrow):
                is_whole_pool = account is not queue and not account.parent
                holder = of_flavor if is_whole_pool else f"{title} on {of_flavor}"
                passed.append(Shortage(shortage(holder, resource, needed, used, limit), needed > limit))
            title = f"Cohort {account.spec.parent}"
        return max(passed, key=lambda each: each.is_for_good, default=None)


def _specs(by_name: Mapping[str, Manifest]) -> dict[str, QuotaSpec]:
    """The specs without their lending limits, so that a cohort's figures include all that is below it."""
    parsed = {name: QuotaSpec.parse(each.get("spec", {})) for name, each in by_name.items()}
    return {name: replace(spec, lending_limit={}) for name, spec in parsed.items()}


def _reserved(queue: Manifest) -> Iterator[tuple[FlavorResource, int]]:
    """What admitted jobs hold of a live ClusterQueue."""
    for flavor in dig(queue, "status", "flavorsReservation") or ():
        for resource in flavor.get("resources", ()):
            yield (flavor["name"], resource["name"]), quantity.parse(resource.get("total", 0))


class KueueObserver(WorkloadSuspension):
    """Reads Workloads and, while one waits, the queues."""

    cluster_resources = MappingProxyType({names.GROUP: ("clusterqueues", "cohorts", "resourceflavors")})
    removes_if_lost = staticmethod(lost_nodes.is_removable)

    def queries(self, namespace: str) -> list[Query]:
        return [_workloads(namespace)]

    def further_queries(self, namespace: str, snapshot: Snapshot) -> list[Query]:
        if not any(map(_is_pending, snapshot.list(_workloads(namespace)))):
            return []
        return [Query(names.API, "LocalQueue", namespace), *_QUOTA_QUERIES]

    def standings(self, namespace: str, jobs: Sequence[Manifest], snapshot: Snapshot) -> dict[str, Standing]:
        workloads = {job_uid(each): each for each in snapshot.list(_workloads(namespace))}
        quota = LiveQuota(snapshot.list(*snapshot.allowed(self.further_queries(namespace, snapshot))))
        return {
            job["metadata"]["name"]: _standing(job, workloads.get(job["metadata"]["uid"]), queue, quota)
            for job in jobs
            if (queue := local_queue(job))
        }

    def usage_queries(self) -> list[Query]:
        return list(_QUOTA_QUERIES)

    def gpus_in_use(self, snapshot: Snapshot) -> Mapping[str, int]:
        return LiveQuota(snapshot.list(*snapshot.allowed(_QUOTA_QUERIES))).gpus_by_pool()

    def gpus_of_team(self, team: str, pool: str, snapshot: Snapshot) -> int:
        if not all(map(snapshot.may_read, _QUOTA_QUERIES)):
            return 0
        queues, _, flavors = _QUOTA_QUERIES
        own = filter(None, [snapshot.named(queues).get(team)])
        return LiveQuota([*own, *snapshot.list(flavors)]).gpus_by_pool()[pool]

    def reservation_queries(self, jobs: Sequence[Manifest]) -> list[Query]:
        # An `up` counts each job that it deletes by itself, and must not list the namespace each time.
        return (
            [_workloads(jobs[0]["metadata"]["namespace"])] if jobs[1:] else self.suspension_queries(jobs[0])
        )

    def reservations(
        self, objects: Sequence[Manifest], queues: Sequence[Manifest]
    ) -> Iterator[tuple[str, Reservation]]:
        flavors = (each for each in queues if each["kind"] == "ResourceFlavor")
        pools = {each["metadata"]["name"]: annotation(each, FOR_POOL) for each in flavors}
        for workload in (each for each in objects if each["kind"] == "Workload"):
            yield job_uid(workload), _reservation(workload, pools)

    def other_job_queries(self) -> list[Query]:
        return [_workloads(None)]

    def other_jobs(
        self, pods: Mapping[Holder, Sequence[Manifest]], queues: Sequence[Manifest], snapshot: Snapshot
    ) -> Iterator[OtherJob]:
        flavors = {each["metadata"]["name"]: each for each in queues if each["kind"] == "ResourceFlavor"}
        for workload in snapshot.list(_workloads(None)):
            [owner, *_] = workload["metadata"].get("ownerReferences") or [workload["metadata"]]
            if (
                owner.get("kind") != "TrainJob"
                and _is_active(workload)
                and not condition(workload, "Finished")
            ):
                yield _other_job(owner["name"], workload, flavors)

    def stoppage(self, queue: Manifest) -> Stoppage | None:
        if (policy := dig(queue, "spec", "stopPolicy")) not in (None, "None"):
            return Stoppage(f"is on hold: its stopPolicy is {policy}", "set its stopPolicy to None")
        # A LocalQueue's condition only repeats its ClusterQueue's.
        if queue["kind"] == "ClusterQueue" and (inactive := condition(queue, "Active", "False")):
            reason = f"is inactive: {inactive.get('message')}"
            return Stoppage(
                reason, "restore what it lacks; `pulumi up --refresh` does for ours", is_deliberate=False
            )
        return None

    def charges(self, queue: Manifest) -> Mapping[Hashable, int]:
        reserved = _reserved(queue) if queue["kind"] == "ClusterQueue" else ()
        return {(queue["metadata"]["name"], key): nanos for key, nanos in reserved}


def _other_job(name: str, workload: Manifest, flavors: Mapping[str, Manifest]) -> OtherJob:
    """A Workload, with its pods bound to the nodes of the flavors that they were given."""
    metadata, spec = workload["metadata"], workload["spec"]
    assigned = {
        each["name"]: each for each in dig(workload, "status", "admission", "podSetAssignments") or ()
    }
    returned = {each["name"]: each["count"] for each in dig(workload, "status", "reclaimablePods") or ()}
    pod_sets = []
    for pod_set in spec["podSets"]:
        given, template = assigned.get(pod_set["name"], {}), pod_set["template"]
        for flavor in given.get("flavors", {}).values():
            node_labels = dig(flavors.get(flavor), "spec", "nodeLabels") or {}
            template = merge(template, nest(node_labels, "spec", "nodeSelector"))
        if count := given.get("count", pod_set.get("count", 1)) - returned.get(pod_set["name"], 0):
            pod_sets.append((count, template))
    labels = {names.QUEUE_LABEL: spec.get("queueName", "")}
    if dig(spec, "priorityClassRef", "kind") == "WorkloadPriorityClass":
        labels[names.PRIORITY_LABEL] = spec["priorityClassRef"]["name"]
    return OtherJob(
        (metadata["namespace"], name),
        pod_sets,
        created=metadata.get("creationTimestamp", "unknown"),
        admitted_at=dig(condition(workload, "QuotaReserved"), "lastTransitionTime"),
        has_started=bool(condition(workload, "PodsReady")),
        labels=labels,
    )


def _reservation(workload: Manifest, pool_of_flavor: Mapping[str, str | None]) -> Reservation:
    """Read a Workload. Kueue adds an admission to its sum when `Admitted` turns false, which finishing does not do."""
    assignments = dig(workload, "status", "admission", "podSetAssignments") or ()
    flavors = {each["name"]: next(iter(each.get("flavors", {}).values()), "") for each in assignments}
    pod_sets = []
    for pod_set in workload["spec"]["podSets"]:
        name, spec = pod_set.get("name", ""), pod_set["template"]["spec"]
        # An initializer is soon over, and the training's own GPUs are reserved meanwhile.
        if not name.endswith("initializer") or quantity.gpus(pods.pod_requests(spec)):
            pool = pool_of_flavor.get(flavors.get(name, ""))
            pod_sets.append(ReservedPods(pod_set.get("count", 1), spec, pool))
    return Reservation(
        name=workload["metadata"]["uid"][:8],
        pod_sets=pod_sets,
        past_seconds=dig(workload, "status", "accumulatedPastExecutionTimeSeconds") or 0,
        released=dig(condition(workload, "Admitted", "False"), "lastTransitionTime"),
        admitted=dig(condition(workload, "Admitted"), "lastTransitionTime"),
        ended=dig(condition(workload, "Finished"), "lastTransitionTime"),
    )


def _workloads(namespace: str | None) -> Query:
    return Query(names.API, "Workload", namespace)


def _is_active(workload: Manifest) -> bool:
    return dig(workload, "spec", "active") is not False


def _is_pending(workload: Manifest) -> bool:
    return _is_active(workload) and not (
        condition(workload, "QuotaReserved") or condition(workload, "Finished")
    )


def _standing(job: Manifest, workload: Manifest | None, local: str, quota: LiveQuota) -> Standing:
    cluster_queue = dig(workload, "status", "admission", "clusterQueue") or quota.cluster_queue_of(local)
    standing = Standing(queue=cluster_queue or local)
    if workload is None:
        return replace(standing, awaits_admission=f"waiting for LocalQueue {local}")
    evictions = dig(workload, "status", "schedulingStats", "evictions") or ()
    standing = replace(standing, evictions=sum(each.get("count", 0) for each in evictions))
    if not _is_active(workload):
        return standing
    if condition(workload, "QuotaReserved"):
        for check in dig(workload, "status", "admissionChecks") or ():
            if check.get("state") != "Ready":
                reason = (
                    f"has its quota, and waits for AdmissionCheck {check['name']}. {check.get('message', '')}"
                )
                return replace(standing, awaits_admission=reason.strip())
        return replace(standing, is_admitted=True, hang=_hang(job))
    standing = replace(standing, rank=_rank(workload))
    # Kueue names the first resource that it finds short, which on a full pool is seldom the GPUs.
    if cluster_queue and (short := quota.gpu_shortage(cluster_queue, dig(workload, "spec", "podSets") or ())):
        return replace(standing, awaits_admission=short.reason, is_too_large=short.is_for_good)
    words = (condition(workload, "QuotaReserved", "False") or {}).get("message")
    return replace(standing, awaits_admission=words or f"waiting for LocalQueue {local}")


def _rank(workload: Manifest) -> tuple[int, str, str]:
    """Kueue's order within a ClusterQueue."""
    metadata, evicted = workload["metadata"], condition(workload, "Evicted") or {}
    was_requeued = evicted.get("reason") in _TO_THE_BACK
    since = evicted["lastTransitionTime"] if was_requeued else metadata.get("creationTimestamp", "")
    return -(dig(workload, "spec", "priority") or 0), since, metadata["uid"]


def _hang(job: Manifest) -> str:
    """Why Kueue cannot start a job that it has admitted; empty if it can."""
    zero = next(rules.zero_values_of(job["spec"]), None) if job["spec"].get("suspend") else None
    if zero is None:
        return ""
    return (
        f"it holds its quota and cannot start: Kueue drops its empty {dotted(zero)}, which Trainer will not let "
        f"change. Delete the job and submit it again: {by_hand.cure_of_zero_value(dotted(zero))}"
    )
