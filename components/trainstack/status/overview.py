"""Everything that `status` shows: each job of the teams' namespaces, and what teams and pools have in use."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from trainstack.findings import Finding, has_errors
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.live import stack
from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.live.stack import ClusterFile
from trainstack.plan import DeclaredJob, Plan, teams
from trainstack.preflight.nodes import NODES
from trainstack.runs.live_job import LiveJob
from trainstack.runs.states import Held, New, Recorded, State
from trainstack.schedulers import SCHEDULERS
from trainstack.status import consumption, failure, kept_claims, nodes, observation, outlook, tails, usage
from trainstack.status.consumption import Consumption, GpuDemand, PoolRoom
from trainstack.status.diagnosis import Status, status_of
from trainstack.status.kept_claims import KeptClaim
from trainstack.status.nodes import AilingNode
from trainstack.status.observation import Observation, ObservedJob
from trainstack.status.outlook import Contender, Outlook, Situation
from trainstack.status.shrunken_pools import ShrunkenPool
from trainstack.status.usage import UsageReading

#: A reading that takes longer than this is called late.
_PATIENCE_SECONDS = 10
#: The most logs that one reading asks for the time of their last line.
MOST_SILENCES = 200


@dataclass(frozen=True)
class Job:
    """A job that is in the cluster file, on the cluster, or both."""

    name: str
    namespace: str
    team: str
    #: It is declared in this file, was submitted by a stack that this file does not show, by `run`, or by hand.
    source: Literal["file", "stack", "run", "hand"]
    status: Status
    sweep: str | None = None
    #: Those that it may run on.
    pools: tuple[str, ...] = ()
    #: What all its pods need.
    gpus: int = 0
    queue: str = ""
    #: While it waits in that queue: its place, from 1, and how many wait there.
    place: tuple[int, int] | None = None
    used: Consumption = field(default_factory=Consumption)
    #: In RFC 3339.
    submitted: str | None = None
    #: While it runs: since any of its pods last wrote a line. None if their logs were not read.
    silent_seconds: int | None = None
    #: The GPUs that its queue has granted it, and that no pod of its holds on a node.
    reserved: int = 0
    #: The nodes on which it has pods now.
    nodes: frozenset[str] = frozenset()
    #: While it waits: who holds its GPUs, and when it should start.
    outlook: Outlook | None = None
    #: Who ran it, if it is a one-off job.
    user: str | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether it starts once there is room."""
        return self.status.state == "queued" or self.status.cause == "capacity"


@dataclass(frozen=True)
class Overview:
    """The cluster at one moment, as far as the user may see it."""

    plan: Plan
    time: datetime
    #: The file's jobs in its order, then the others by age.
    jobs: list[Job]
    #: The teams whose jobs are listed, and those whose namespace the user may not read.
    teams: list[str]
    hidden_teams: list[str]
    #: By pool, for all teams. Those that the user's teams have only reserved are left out.
    gpus_in_use: Mapping[str, int]
    #: The nodes of the pools and the jobs that need a look; None if the user may not read Nodes.
    nodes: list[AilingNode] | None = None
    kept_claims: list[KeptClaim] = field(default_factory=list)
    #: What all the runs of each team have used, also those that are gone.
    used_by_team: Mapping[str, Consumption] = field(default_factory=dict)
    #: What a preview of the file would find, but for its checks of whether new jobs can start.
    findings: list[Finding] = field(default_factory=list)


def read(api: Api, file: ClusterFile, team: str | None = None, *, claims: bool = False) -> Overview:
    """Read the cluster, and on request its kept claims, in a few requests for each namespace.

    Raises Unreachable, and BadValue if it is not clear which stack the file is of.
    """
    reader, plan, spec = Reader(api), file.plan, file.plan.spec
    observed = observation.read_allowed(reader, map(spec.namespace, spec.teams))
    observers = [scheduler.observer for scheduler in SCHEDULERS.values()]
    snapshot = reader.snapshot([NODES, *(query for each in observers for query in each.usage_queries())])
    in_queues: Counter[str] = Counter()
    for observer in observers:
        in_queues |= Counter(observer.gpus_in_use(snapshot))
    # A platform with errors has too little rendered to compare.
    comparison = None if has_errors(plan.platform_findings) else stack.compare(file, reader)
    plan = comparison.plan if comparison else plan
    states = {key: each.state for key, each in comparison.jobs.items()} if comparison else {}
    ailing = nodes.ailing(snapshot.list(NODES), plan.pools.values()) if snapshot.may_read(NODES) else None
    observed = {
        name: observation.with_recorded_failures(reader, name, each) for name, each in observed.items()
    }
    observed = _with_failed_pods_logs(api, observed, spec.namespace(team) if team else None)
    overview = describe(plan, observed, in_queues, states, datetime.now(UTC), ailing)
    reading = usage.read(plan, reader.snapshot, only=observed)
    overview = _with_outlooks(_with_usage(overview, reading), observed, reading, in_queues, reader)
    findings = list(map(file.source.locate, comparison.findings)) if comparison else plan.findings
    kept = kept_claims.read(reader, plan, observed) if claims else []
    overview = replace(overview, findings=findings, kept_claims=kept)
    return _with_silences(api, _of_team(overview, team) if team else overview, observed)


def _with_failed_pods_logs(
    api: Api, observed: Mapping[str, Observation], only_namespace: str | None
) -> dict[str, Observation]:
    shown = [each for each in observed if only_namespace in (None, each)]
    jobs = {(namespace, name): job for namespace in shown for name, job in observed[namespace].items()}
    found = {namespace: dict(each) for namespace, each in observed.items()}
    for (namespace, name), job in tails.explained(api, jobs).items():
        found[namespace][name] = job
    return found


def _with_silences(api: Api, overview: Overview, observed: Mapping[str, Observation]) -> Overview:
    """Add how long the running jobs have been silent. Those with most GPUs are asked first."""
    running = [job for job in overview.jobs if job.status.state == "running"]
    pods = {
        (job.namespace, job.name): [
            pod.manifest for pod in observed[job.namespace][job.name].pods if pod.is_active
        ]
        for job in sorted(running, key=lambda job: -job.gpus)
    }
    silences = tails.Tails(api, MOST_SILENCES).silences(pods, overview.time)
    jobs = [replace(job, silent_seconds=silences.get((job.namespace, job.name))) for job in overview.jobs]
    return replace(overview, jobs=jobs)


def _with_usage(overview: Overview, reading: UsageReading) -> Overview:
    """Give each job the hours of all its runs, and each team those of all its jobs."""
    by_job, jobs = reading.by_job(overview.plan), []
    for job in overview.jobs:
        used = consumption.total([job.used, by_job.get((job.namespace, job.name), Consumption())])
        is_unread = job.source in ("file", "stack") and job.namespace in reading.ledger.unread
        jobs.append(replace(job, used=used.lacking("record-unread") if is_unread else used))
    return replace(overview, jobs=jobs, used_by_team=reading.by_team(overview.plan))


def _with_outlooks(
    overview: Overview,
    observed: Mapping[str, Observation],
    reading: UsageReading,
    in_queues: Mapping[str, int],
    reader: Reader,
) -> Overview:
    contenders = [
        Contender(live, job.pools, job.gpus, job.is_waiting, is_stuck=job.status.state == "stuck")
        for job in overview.jobs
        if job.status.state not in ("complete", "failed") and (live := observed[job.namespace].get(job.name))
    ]
    closed = [(node.pool, node.name) for node in overview.nodes or () if node.pool and not node.takes_pods]
    counted = {run.key: run for run in reading.fresh}
    situation = Situation(
        overview.plan, reading.time, contenders, counted, in_queues, closed, bool(overview.hidden_teams)
    )
    found = outlook.of_waiting_jobs(situation, reader.snapshot)
    return replace(
        overview, jobs=[replace(job, outlook=found.get((job.namespace, job.name))) for job in overview.jobs]
    )


def _of_team(overview: Overview, team: str) -> Overview:
    namespace = overview.plan.spec.namespace(team)
    return replace(
        overview,
        jobs=[job for job in overview.jobs if job.team == team],
        teams=[each for each in overview.teams if each == team],
        hidden_teams=[each for each in overview.hidden_teams if each == team],
        kept_claims=[claim for claim in overview.kept_claims if claim.namespace == namespace],
    )


def describe(
    plan: Plan,
    observed: Mapping[str, Observation],
    in_queues: Mapping[str, int],
    states: Mapping[str, State],
    now: datetime,
    ailing: Mapping[str, AilingNode] | None = None,
) -> Overview:
    """Join the file's jobs with the cluster's.

    `in_queues` has the GPUs that the scheduler counts, by pool, and `states` the declared jobs' states, by key.
    `ailing` is None if the Nodes could not be read.
    """
    live = {(namespace, name): job for namespace, each in observed.items() for name, job in each.items()}
    every_node = list((ailing or {}).values())
    jobs = list(_jobs(plan, observed, states, {node.name for node in every_node if node.is_down}))
    used = consumption.total(job.used for job in jobs)
    rooms = {name: PoolRoom(pool, used, in_queues.get(name, 0)) for name, pool in plan.pools.items()}
    reserved = reserved_by_pool(jobs)
    in_use = {name: max(used.held[name], in_queues.get(name, 0) - reserved[name]) for name in plan.pools}
    jobs = [_with_gpu_shortage(job, live.get((job.namespace, job.name)), rooms) for job in jobs]
    shrunken = {
        name: ShrunkenPool(pool, closed, used, in_queues.get(name, 0))
        for name, pool in plan.pools.items()
        if (closed := [node for node in every_node if node.pool == name and not node.takes_pods])
    }
    jobs = [_with_closed_nodes(job, live.get((job.namespace, job.name)), shrunken) for job in jobs]
    in_jobs = {name for job in jobs for name in job.nodes}
    listed = None if ailing is None else [node for node in every_node if node.pool or node.name in in_jobs]
    visible = [team for team in plan.spec.teams if plan.spec.namespace(team) in observed]
    hidden = [team for team in plan.spec.teams if team not in visible]
    return Overview(plan, now, _with_places(jobs, live), visible, hidden, in_use, listed)


def reserved_by_pool(jobs: Iterable[Job]) -> Counter[str]:
    """The GPUs that queues have granted to the jobs, and that none of their pods holds."""
    reserved: Counter[str] = Counter()
    for job in (job for job in jobs if job.reserved):
        reserved[job.pools[0]] += job.reserved
    return reserved


def _jobs(
    plan: Plan,
    observed: Mapping[str, Observation],
    states: Mapping[str, State],
    down_nodes: Collection[str],
) -> Iterator[Job]:
    declared = {
        (job.namespace, job.name): job
        for job in plan.jobs.values()
        if job.spec and job.team in plan.spec.teams and job.namespace in observed
    }
    for (namespace, name), planned in declared.items():
        state = states.get(planned.key)
        status = _with_state(status_of(observed[namespace], name, down_nodes), planned, state, observed)
        submitted = state.entry.submitted or None if isinstance(state, Recorded) else None
        job = Job(name, namespace, planned.team, "file", status, planned.sweep, submitted=submitted)
        live = observed[namespace].get(name)
        job = replace(job, pools=(planned.pool,) if planned.pool else (), gpus=planned.report.gpus)
        yield _with_live(job, live, plan) if live else job
    others = [
        (live.manifest["metadata"].get("creationTimestamp", ""), namespace, name, live)
        for namespace, each in observed.items()
        for name, live in each.items()
        if (namespace, name) not in declared
    ]
    hosts = teams.hosts(plan.spec)
    for _, namespace, name, live in sorted(others, key=lambda other: other[:3]):
        user, stated = LiveJob(live.manifest).user, annotation(live.manifest, names.SUBMITTED_AS)
        is_known = user and stated in plan.spec.teams and plan.spec.namespace(stated) == namespace
        team = (
            str(stated) if is_known else teams.of_queue(plan.spec, namespace, live.queue) or hosts[namespace]
        )
        sweep = live.manifest["metadata"].get("labels", {}).get(names.SWEEP)
        status = status_of(observed[namespace], name, down_nodes)
        job = Job(name, namespace, team, "hand" if live.is_by_hand else "stack", status, sweep)
        yield _with_live(replace(job, source="run", user=user) if user else job, live, plan)


def _with_state(
    status: Status, planned: DeclaredJob, state: State | None, visible: Collection[str]
) -> Status:
    """The status of a declared job, given that of the TrainJob of its name, which may be of another run."""
    is_absent = status.state == "absent"
    match state:
        case Recorded(entry):
            story = f"run {entry.run} {entry.story}"
            if not is_absent:
                return replace(
                    status, detail=status.detail or f"this is another run than the file's, whose {story}"
                )
            ended: Literal["complete", "failed", "absent"] = (
                entry.outcome if entry.outcome in ("complete", "failed") else "absent"
            )
            first = failure.from_record(entry.failure)
            cause = f". {first.summary}" if first else ""
            return Status(ended, detail=f"{story}; only the record of runs has it{cause}", failure=first)
        case Held(blocker) if blocker.namespace not in visible:
            unseen = f"it comes after {blocker.key}, whose namespace you may not read"
            return replace(status, detail=unseen) if is_absent else status
        case Held() if is_absent:
            return Status("held", "after", state.reason)
        case Held():
            return replace(status, detail=status.detail or f"its next run is held: {state.reason}")
        case New() if not is_absent:
            return replace(status, detail=status.detail or "the next `pulumi up` replaces it with a new run")
        case New() if planned.after:
            return replace(status, detail="its `after` does not hold it: the next `pulumi up` submits it")
    return status


def _with_live(job: Job, live: ObservedJob, plan: Plan) -> Job:
    """The job with the size and pool that it has on the cluster, whatever the file says by now."""
    job = replace(job, queue=live.queue, used=consumption.held_by(live, plan.pools.values()))
    hosts = frozenset(pod.node for pod in live.pods if pod.is_active and pod.node)
    job = replace(job, submitted=live.submitted, nodes=hosts)
    if not (live.job_set and live.job_set.stages):
        return job
    sizes = [(each.pods * each.gpus_per_pod, each) for each in live.job_set.stages.values()]
    # Without GPUs, the last stage: initializers come first.
    _, training = max(reversed(sizes), key=lambda size: size[0])
    pools = consumption.pools_for(training.pod_spec, plan.pools.values())
    gpus = sum(each for each, _ in sizes)
    has_grant = live.standing.is_admitted and not live.is_complete and live.failure is None
    reserved = max(gpus - job.used.held.total(), 0) if has_grant and pools else 0
    return replace(job, gpus=gpus, pools=tuple(pool.name for pool in pools), reserved=reserved)


def _with_gpu_shortage(job: Job, live: ObservedJob | None, rooms: Mapping[str, PoolRoom]) -> Job:
    """Say so if a job's pods are unplaced because other jobs hold the GPUs."""
    if not (live and live.job_set and job.is_waiting and job.gpus and job.pools):
        return job
    if live.is_suspended or live.standing.over_quota:
        return job
    demand = GpuDemand.of(live, job.used)
    reasons = [rooms[pool].lack(demand) for pool in job.pools]
    if all(reasons):
        status = replace(job.status, state="queued", cause="capacity", detail=". Or it ".join(reasons))
    else:
        doubts = filter(None, (rooms[pool].doubt(demand) for pool in job.pools))
        status = replace(job.status, detail=". ".join([*doubts, job.status.detail]))
    return replace(job, status=status)


def _with_closed_nodes(job: Job, live: ObservedJob | None, shrunken: Mapping[str, ShrunkenPool]) -> Job:
    """Tell whether a job waits for nodes that are out of service, or for the jobs on the others."""
    lacks_nodes = job.is_waiting or job.status.cause in ("cordoned", "taint", "selector")
    if not (live and live.job_set and lacks_nodes and job.gpus and len(job.pools) == 1):
        return job
    pool = shrunken.get(job.pools[0])
    return replace(job, status=pool.explain(job.status, live, job.used)) if pool else job


def _with_places(jobs: list[Job], live: Mapping[tuple[str, str], ObservedJob]) -> list[Job]:
    """Number the jobs that wait in each queue, in the order in which their scheduler tries them."""
    queues = defaultdict(list)
    for job in jobs:
        key = job.namespace, job.name
        if job.is_waiting and job.queue and (rank := _rank(live[key])):
            queues[job.queue].append((rank, key))
    places = {
        key: (place, len(waiting))
        for waiting in queues.values()
        for place, (_, key) in enumerate(sorted(waiting), start=1)
    }
    return [replace(job, place=places.get((job.namespace, job.name))) for job in jobs]


def _rank(job: ObservedJob) -> tuple[int, str, str] | None:
    """The job's key in the order of its queue; None if it waits for something else."""
    if job.standing.rank or job.is_suspended or job.standing.is_admitted:
        return job.standing.rank
    metadata = job.manifest["metadata"]
    priority = max((pod.spec.get("priority", 0) for pod in job.pods), default=0)
    return -priority, metadata.get("creationTimestamp", ""), metadata["name"]


class Watcher(threading.Thread):
    """Keeps the latest overview. A server that does not answer holds up only this thread."""

    def __init__(self, connect: Callable[[], Api], read: Callable[[Api], Overview], seconds: float) -> None:
        super().__init__(daemon=True)
        self._connect, self._read, self._seconds = connect, read, seconds
        self.overview: Overview | None = None
        #: What ended the thread, for the caller to raise once the terminal is its own again.
        self.crash: Exception | None = None
        self._failure: str | None = None
        self._reading_since: float | None = None

    @property
    def problem(self) -> str | None:
        """Why the overview is not current; None if it is."""
        since = self._reading_since
        if since is not None and (waited := time.monotonic() - since) > _PATIENCE_SECONDS:
            return f"No answer from the cluster for {waited:.0f} s"
        return self._failure and f"Cannot read the cluster; trying again: {self._failure}"

    def run(self) -> None:
        """Read until the program ends."""
        api = None
        while True:
            self._reading_since = began = time.monotonic()
            try:
                api = api or self._connect()
                self.overview, self._failure = self._read(api), None
                # A large cluster is read at most half of the time.
                pause = max(self._seconds, time.monotonic() - began)
            except Unreachable as error:
                # The kubeconfig is read anew, as its user may have logged in again.
                api, self._failure, pause = None, str(error), self._seconds
            except Exception as error:
                self.crash = error
                return
            self._reading_since = None
            time.sleep(pause)
