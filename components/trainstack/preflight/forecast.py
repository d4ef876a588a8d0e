"""The plan's analysis once more, with the cluster's own objects and with what runs there now."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from trainstack.analysis.rules.named_objects import PRIORITY_CLASS_MISSING, RUNTIME_CLASS_MISSING
from trainstack.analysis.simulation import Admitted, Gang
from trainstack.analysis.verdicts import Analysis, Report
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import pods, quantity, references
from trainstack.kube.packing import Placement, Slot
from trainstack.kube.quantity import Resources
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan, Plan
from trainstack.preflight import nodes, uncertain
from trainstack.preflight.nodes import RealPool
from trainstack.runs import exposure, tenants
from trainstack.runs.history import claim_listing
from trainstack.runs.live_job import LiveJob
from trainstack.runs.tenants import Tenant
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.observer import Holder
from trainstack.schedulers.queues import Granted

WAITS = Rule(
    "job-waits",
    "note",
    "The job can start, but not now: others hold the nodes or the quota that it needs.",
    "none; it starts once they have finished",
)
PREEMPTS = Rule(
    "job-preempts",
    "note",
    "The job starts by evicting preemptible jobs, which lose what they have done since their last checkpoint.",
    "none; they are queued again",
)

PODS = tenants.PODS
_RUNTIME_CLASSES = Query(references.API_VERSIONS["RuntimeClass"], "RuntimeClass")
#: A class that the cluster lacks is an error of `named_objects`.
SUPERSEDED = (PRIORITY_CLASS_MISSING, RUNTIME_CLASS_MISSING)
_MOST_LISTED = 5
_OTHER_TEAMS: Holder = ("", "jobs whose pods you cannot see")


def of_namespace(namespace: str) -> list[Query]:
    """The queries for a namespace's ResourceQuotas and LimitRanges."""
    return [Query("v1", "ResourceQuota", namespace), Query("v1", "LimitRange", namespace)]


def _context_queries(namespaces: Iterable[str]) -> list[Query]:
    each_namespace = (query for name in namespaces for query in (*of_namespace(name), claim_listing(name)))
    return [_RUNTIME_CLASSES, *each_namespace]


def _queue_queries(plan: Plan, namespaces: list[str]) -> list[Query]:
    return [query for query in map(Query.of, plan.queues) if query.namespace in (None, *namespaces)]


def queries(plan: Plan, namespaces: list[str]) -> list[Query]:
    """The queries whose answers a Forecast needs."""
    of_queues = (*_queue_queries(plan, namespaces), *tenants.queries(plan))
    return [nodes.NODES, PODS, *_context_queries(namespaces), *of_queues]


def queries_without_pods(plan: Plan, namespaces: list[str]) -> list[Query]:
    """What a Forecast needs too, if the user may not read all pods: their own, and what the queues have counted."""
    of_queues = SCHEDULERS[plan.spec.scheduler.kind].observer.usage_queries()
    return [*(PODS._replace(namespace=each) for each in namespaces), *of_queues]


class Forecast:
    """Judges new jobs against the cluster's real objects, and beside what runs there now.

    Jobs are taken in turn, and each that starts holds its quota and nodes against the later ones.
    """

    def __init__(self, plan: Plan, namespaces: list[str], snapshot: Snapshot) -> None:
        def read(*wanted: Query) -> list[Manifest]:
            return snapshot.list(*snapshot.allowed(wanted))

        self._plan = plan
        self.pools = nodes.real_pools(plan.pools, read(nodes.NODES))
        groups = [pool.group for pool in self.pools.values()]
        self._analysis = Analysis(plan.cluster_with(read(*_context_queries(namespaces)), groups))
        self.runtime_classes = self._analysis.cluster.runtime_classes
        #: What each holder has of the pools' nodes.
        self._held: dict[Holder, list[Slot]] = defaultdict(list)
        self._gpus: dict[str, Counter[Holder]] = defaultdict(Counter)
        #: By pool, who keeps it busy, in words. Every job that waits is told the same.
        self._busy: dict[str, str | None] = {}
        kind, on_node = plan.spec.scheduler.kind, defaultdict(list)
        in_their_place = [] if snapshot.may_read(PODS) else queries_without_pods(plan, namespaces)
        observer = SCHEDULERS[kind].observer
        is_counted = (
            in_their_place and observer.usage_queries() and all(map(snapshot.may_read, in_their_place))
        )
        #: By pool, the GPUs that the queues have counted, if they stand in for pods that the user may not read.
        self._counted = observer.gpus_in_use(snapshot) if is_counted else None
        self._unseen_pods = uncertain.denied(snapshot, PODS)
        #: By pool, the nodes that are empty however those pods are spread; only where there are such pods.
        self._surely_empty: dict[str, int] = {}
        for pod in read(PODS, *(query for query in in_their_place if query.kind == "Pod")):
            # A pool's allocatable allows for the daemons already.
            if not any(
                owner["kind"] in ("DaemonSet", "Node") for owner in pod["metadata"].get("ownerReferences", ())
            ):
                on_node[pod["spec"].get("nodeName")].append(pod)
        for pool in self.pools.values():
            self._occupy(pool, on_node)
        self._queues = self._analysis.cluster.queues[kind]
        for queue in read(*_queue_queries(plan, namespaces)):
            self._queues.hold(Granted(observer.charges(queue)))
        #: Under reclaim, the cluster's jobs that wait, and what the others hold.
        self._waiting: dict[Holder, Gang] = {}
        self._admitted: dict[Holder, Admitted] = {}
        #: By NAMESPACE/NAME, the protected ones among those.
        self._protected: dict[str, Tenant] = {}
        for tenant in tenants.read(plan, self._analysis, snapshot):
            self._add(tenant)
        #: Without these rights, nobody knows whom a job could evict.
        self._unseen_victims = uncertain.denied(snapshot, *tenants.queries(plan))
        self._judged: list[tuple[JobPlan, Report]] = []

    def _add(self, tenant: Tenant) -> None:
        """Tell the simulation of a job that an eviction could stop or start."""
        gang, holder = tenant.gang, (tenant.job.namespace, tenant.job.name)
        if declared := self._plan.job_of_run(*holder, tenant.job.revision):
            gang.on_change = declared.report.follow
        if tenant.admitted_at is None:
            self._waiting[holder] = gang
            self._analysis.simulation.found_waiting(gang)
        elif self._queues in gang.queues and (self._queues.may_evict(gang.build) or tenant.unplaced):
            empty = self._on_empty_cluster.cluster.queues[self._plan.spec.scheduler.kind]
            answer = empty.admit(gang.build, gang.queues[self._queues], gang.training)
            grants = [(self._queues, answer if isinstance(answer, Granted) else Granted())]
            self._admitted[holder] = admitted = Admitted(grants, Placement(self._held[holder]))
            self._analysis.simulation.found_running(gang, admitted)
            if not self._queues.is_preemptible(gang.build):
                self._protected[gang.name] = tenant
            if tenant.unplaced and (demands := gang.demands(grants)):
                unplaced = [replace(each, count=tenant.unplaced.get(each.name, 0)) for each in demands]
                self._analysis.simulation.found_stranded(gang, admitted, unplaced)

    def _occupy(self, pool: RealPool, on_node: Mapping[str, list[Manifest]]) -> None:
        """Take from the pool's nodes what their pods request, and all of those that are out of service."""
        closed, group = pool.out_of_service, pool.group
        # Where there are more nodes than the file says, the emptiest count.
        members = sorted(
            pool.members, key=lambda node: (node.name in closed, len(on_node.get(node.name, ())))
        )
        loads = []
        for index, node in enumerate(members[: group.count]):
            parts = [group.allocatable] if node.name in closed else []
            for pod in on_node.get(node.name, ()):
                holder, requests = tenants.holder_of(pod), pods.pod_requests(pod["spec"])
                self._held[holder].append(Slot(group, (range(index, index + 1),), 1, requests))
                self._gpus[group.name][holder] += quantity.gpus(requests)
                parts.append(requests)
            loads.append(quantity.total((1, part) for part in parts))
        loads += [group.allocatable] * pool.lacking
        self._analysis.simulation.nodes.occupy(group, self._with_unseen_pods(pool.pool, loads))

    def _with_unseen_pods(self, pool: Pool, loads: list[Resources]) -> list[Resources]:
        """Add the GPUs that only the queues tell of, as close together as they can be: a job that waits then, waits."""
        unseen = (self._counted or {}).get(pool.name, 0) - self._gpus[pool.name].total()
        if unseen <= 0 or not pool.gpu_resource:
            return loads
        loads = sorted(loads + [{}] * (pool.spec.nodes - len(loads)), key=quantity.gpus, reverse=True)
        # At worst each GPU is of another pod, which fills another node.
        self._surely_empty[pool.name] = sum(not quantity.gpus(load) for load in loads) - unseen
        self._gpus[pool.name][_OTHER_TEAMS] = unseen
        for index, load in enumerate(loads):
            taken = max(min(unseen, pool.gpus_per_node - quantity.gpus(load)), 0)
            loads[index] = quantity.total([(1, load), (taken, {pool.gpu_resource: quantity.UNIT})])
            unseen -= taken
        return loads

    def _doubts(self, job: JobPlan, report: Report) -> list[Finding]:
        """The notes on what the user may not read, if that could change the verdict."""
        if self._counted is None or not report.gpus:
            return self._unseen_pods + (self._unseen_victims if report.verdict == "waits" else [])
        if report.verdict != "starts":
            return self._unseen_victims if report.verdict == "waits" else []
        if job.pool not in self._surely_empty:
            return []
        self._surely_empty[job.pool] -= report.pods
        message = (
            f"pool {job.pool} has enough free GPUs; whether they are on few enough nodes is unknown, "
            "as you may not read other teams' pods"
        )
        note = uncertain.NOT_READ.at(
            ("cluster",), message, "none; `trainstack status` tells once it is submitted"
        )
        return [note] if self._surely_empty[job.pool] < 0 else []

    @cached_property
    def _on_empty_cluster(self) -> Analysis:
        return Analysis(self._plan.cluster_with([], [pool.group for pool in self.pools.values()]))

    def replace(self, *earlier: LiveJob) -> None:
        """Give back what the runs hold that are about to make way for their next."""
        for each in earlier:
            self._release(each)
        if earlier:
            self._analysis.simulation.place_stranded()

    def _release(self, earlier: LiveJob) -> None:
        holder = (earlier.namespace, earlier.name)
        if waiting := self._waiting.pop(holder, None):
            self._analysis.simulation.withdraw(waiting)
        slots = self._forget(holder)
        if known := self._admitted.pop(holder, None):
            self._analysis.simulation.release(known)
        if known or not slots:
            return
        self._analysis.simulation.nodes.release(Placement(slots))
        admitted = self._on_empty_cluster.job(earlier.runtime, earlier.manifest, hold=False).admitted
        if admitted is None:
            return
        for queues, granted in admitted.grants:
            if type(queues) is type(self._queues):
                self._queues.release(granted)

    def _forget(self, holder: Holder) -> list[Slot] | None:
        """Strike a job from the holders of nodes and GPUs, and return what it held."""
        for gpus in self._gpus.values():
            del gpus[holder]
        self._busy.clear()
        return self._held.pop(holder, None)

    def judge(self, job: JobPlan, *, hold: bool) -> tuple[Report, list[Finding]]:
        """Analyse the job, and return its report with the findings that the plan did not have."""
        if job.run.pod_group:
            self._analysis.cluster.add(job.run.pod_group)
        if job.run.compute_domain:
            self._analysis.cluster.devices.expect_channel(job.run.compute_domain)
        report = self._analysis.job(job.run.runtime, job.run.job, hold=hold)
        new = [
            each
            for each in report.findings
            if each not in job.report.findings and each.kind not in SUPERSEDED
        ]
        findings = [*map(job.blame, new), *self._evictions(job, report)]
        return report, findings + self._doubts(job, report)

    def _evictions(self, job: JobPlan, report: Report) -> list[Finding]:
        """Name the job's victims, and revise what was said of the jobs before it."""
        job.report.preempts = report.preempts
        for earlier, its_report in self._judged if report.preempts else ():
            earlier.report.follow(its_report.admitted)
        self._judged.append((job, report))
        for victim in report.preempts:
            namespace, _, name = victim.partition("/")
            # It has given back what it held, should a later job replace it.
            self._admitted.pop((namespace, name), None)
            self._forget((namespace, name))
        message = f"{job.name} will evict {', '.join(report.preempts)}"
        protected = [self._protected[victim] for victim in report.preempts if victim in self._protected]
        refusals = exposure.refuse_evictions(self._plan, job, protected)
        return [PREEMPTS.at(job.path, message), *refusals] if report.preempts else []

    def why_waiting(self, job: JobPlan) -> Finding | None:
        """Name who holds the GPUs of the job's pools, if anyone does."""
        pools = [pool.name for pool in job.runtime.pools]
        self._busy |= {pool: self._why_busy(pool) for pool in pools if pool not in self._busy}
        reasons = [reason for pool in pools if (reason := self._busy[pool])]
        message = f"{job.name} will wait for nodes or quota of {'; or of '.join(reasons)}"
        remedy = None
        if any(self.pools[pool].out_of_service for pool in pools):
            remedy = "it starts once there is room, which may take nodes back in service; `trainstack status` lists them"
        return WAITS.at(job.path, message, remedy) if reasons else None

    def _why_busy(self, pool: str) -> str | None:
        holders, closed = +self._gpus[pool], self.pools[pool].out_of_service
        listed = ", ".join(
            f"{'/'.join(filter(None, holder))} ({gpus})" for holder, gpus in holders.most_common(_MOST_LISTED)
        )
        size = self._plan.pools[pool].gpus
        reasons = [f"{holders.total()} of its {size} GPUs are held by {listed}"] if holders else []
        reasons += [f"it has {quantity.counted(len(closed), 'node')} out of service"] if closed else []
        if lacking := self.pools[pool].lacking:
            reasons.append(f"it lacks {quantity.counted(lacking, 'node')}, which no job makes it add")
        return f"pool {pool}: {', and '.join(reasons)}" if reasons else None
