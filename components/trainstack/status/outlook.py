"""Who holds the GPUs that a job waits for, and when it should start: the simulation's clock, set from the cluster."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import inf
from typing import NamedTuple

from trainstack.analysis import clock
from trainstack.analysis.clock import TimedJob
from trainstack.analysis.simulation import Admitted, Gang, Simulation
from trainstack.analysis.verdicts import Analysis
from trainstack.findings import Manifest, in_a_line
from trainstack.kube import names, pods, quantity
from trainstack.kube.objects import annotation, condition, identity
from trainstack.kube.packing import Placement, Slot
from trainstack.kube.placement import Demand
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources
from trainstack.live.snapshot import Query, Read
from trainstack.plan import Plan
from trainstack.runs import tenants
from trainstack.runs.live_job import LiveJob, with_runtimes
from trainstack.runs.record import Key
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.queues import Granted
from trainstack.spec import fields
from trainstack.status import metering
from trainstack.status.consumption import pools_for
from trainstack.status.observation import ObservedJob
from trainstack.status.run_usage import RunUsage, seconds
from trainstack.trainer.build import Build

#: A job that has run so much longer than expected is no longer taken to end any moment.
_GRACE_SECONDS = 60
#: A longer deadline or duration is a way to write "none". Added up, such times would run past the calendar.
_LONGEST_SECONDS = 365 * 86400
_MOST_HOLDERS, _MOST_NAMED = 10, 3
_UNSEEN = "workloads that you cannot see"


@dataclass(frozen=True)
class Contender:
    """An unfinished TrainJob, with what `status` has made of it."""

    live: ObservedJob
    pools: Sequence[str]
    gpus: int
    is_waiting: bool
    #: A job that is stuck makes no headway, so its `expectedDuration` says nothing.
    is_stuck: bool

    @cached_property
    def key(self) -> Key:
        """Its namespace and name."""
        return LiveJob(self.live.manifest).key

    @cached_property
    def placed(self) -> list[Manifest]:
        """Its pods that have a place on a node."""
        return [pod.manifest for pod in self.live.pods if pod.is_active and pod.node]

    @property
    def holds(self) -> bool:
        """Whether it has quota or nodes."""
        return self.live.standing.is_admitted or bool(self.placed)


class GpuHolder(NamedTuple):
    """Something that holds GPUs of a pool. Times are in seconds since 1970, and None where they are not known."""

    #: None for all that the user cannot see.
    key: Key | None
    pool: str
    gpus: int
    since: int | None = None
    until: int | None = None

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return "/".join(self.key) if self.key else _UNSEEN


@dataclass(frozen=True)
class Outlook:
    """What a waiting job can expect."""

    #: The first few that hold GPUs of its pools: those of its own namespace, then the largest.
    holders: Sequence[GpuHolder]
    #: In seconds since 1970; or else why that is not known.
    start: int | None
    doubt: str = ""


@dataclass(frozen=True)
class Situation:
    """What `status` knows of the cluster at one moment."""

    plan: Plan
    now: int
    jobs: Sequence[Contender]
    #: By `RunUsage.key`.
    usage: Mapping[str, RunUsage]
    #: By pool, the GPUs that the scheduler counts for all teams.
    in_queues: Mapping[str, int]
    #: The pool and the name of each node that takes no pods.
    closed_nodes: Sequence[tuple[str, str]]
    #: Whether there are teams whose jobs the user may not read.
    has_hidden_teams: bool


def of_waiting_jobs(situation: Situation, read: Read) -> dict[Key, Outlook]:
    """Forecast each waiting job. With none, nothing is read. Raises Unreachable."""
    waiting = [job for job in situation.jobs if job.is_waiting]
    if not waiting:
        return {}
    stage = _Stage(situation, read)
    starts = stage.starts()
    # The simulation has room for these now, so it lacks something that the cluster has.
    misjudged = {pool for job in waiting if starts.get(job.key) == 0 for pool in job.pools}
    views: dict[Hashable, tuple[list[GpuHolder], str]] = {}
    outlooks = {}
    for job in waiting:
        namespace = job.key[0]
        if (view := (namespace, *job.pools)) not in views:
            views[view] = stage.holders_of(job.pools, namespace), stage.doubt(job.pools)
        (holders, doubt), start = views[view], starts.get(job.key)
        if misjudged.intersection(job.pools):
            outlooks[job.key] = Outlook(holders, None, "a job of its pool waits for more than free GPUs")
        elif start is None or start == inf:
            outlooks[job.key] = Outlook(holders, None, doubt or "the forecast finds no turn for it")
        else:
            outlooks[job.key] = Outlook(holders, situation.now + round(start))
    return outlooks


class _Times(NamedTuple):
    """As a TimedJob has them."""

    left: float | None = None
    limit: float | None = None
    ends_by: float | None = None


class _Stage:
    """The cluster's jobs and other holders, from which scenes for the clock are made."""

    def __init__(self, situation: Situation, read: Read) -> None:
        self._situation, self._plan = situation, situation.plan
        self._scheduler = SCHEDULERS[self._plan.spec.scheduler.kind]
        # In the order of their queues, where ties of age are settled.
        self._jobs = sorted(
            (job for job in situation.jobs if job.holds or job.is_waiting),
            key=lambda job: (job.live.standing.rank or (0, job.live.submitted or "", ""))[1:],
        )
        namespaces = sorted({job.key[0] for job in self._jobs})
        runtimes = [Query(names.TRAINER_API, "TrainingRuntime", each) for each in namespaces]
        runtimes.append(Query(names.TRAINER_API, "ClusterTrainingRuntime"))
        api = self._scheduler.pod_group_api
        pod_groups = [Query(api, "PodGroup", each) for each in namespaces] if api else []
        queues = self._scheduler.observer.usage_queries()
        snapshot = read([*runtimes, *pod_groups, *queues, tenants.PODS])
        found_runtimes, self._pod_groups, found_queues, every_pod = (
            snapshot.list(*snapshot.allowed(each)) for each in (runtimes, pod_groups, queues, [tenants.PODS])
        )
        #: Neither pods nor queues tell what the hidden teams hold.
        self._is_blind = situation.has_hidden_teams and not (found_queues or snapshot.may_read(tenants.PODS))
        planned = set(map(identity, self._plan.queues))
        self._queues = [each for each in found_queues if identity(each) in planned]
        joined = with_runtimes((job.live.manifest for job in self._jobs), found_runtimes)
        self._runtimes = {job.key: job.runtime for job in joined}
        #: By workload that is none of the jobs, its pods with GPUs.
        self._foreign: dict[Key, list[Manifest]] = defaultdict(list)
        for pod in every_pod:
            holder = tenants.holder_of(pod)
            if holder not in self._runtimes and _gpus(pod) and self._pool_of(pod):
                self._foreign[holder].append(pod)
        self._times = {job.key: self._times_of(job) for job in self._jobs}
        self._holders = list(self._find_holders())
        self._builds: dict[Key, Build] = {}

    def _pool_of(self, pod: Manifest) -> str | None:
        possible = pools_for(pod["spec"], self._plan.pools.values())
        return possible[0].name if len(possible) == 1 else None

    def _usage_of(self, job: Contender) -> RunUsage:
        uncounted = metering.uncounted(LiveJob(job.live.manifest))
        return self._situation.usage.get(uncounted.key, uncounted)

    def _expected_seconds(self, job: Contender) -> int | None:
        """From the file, else from the TrainJob, else from the runtime of the file that it names."""
        manifest, spec = job.live.manifest, self._plan.spec
        if (declared := self._plan.job_named(*job.key)) and declared.spec:
            stated = spec.expected_duration_of(declared.spec)
        elif not fields.DURATION.fullmatch(stated := annotation(manifest, names.EXPECTED_DURATION) or ""):
            runtime = spec.runtimes.get(manifest["spec"]["runtimeRef"]["name"])
            stated = runtime.expected_duration if runtime else None
        return fields.seconds(stated) if stated and fields.seconds(stated) <= _LONGEST_SECONDS else None

    def _times_of(self, job: Contender) -> _Times:
        manifest, left = job.live.manifest, None
        if (expected := self._expected_seconds(job)) and not (job.is_stuck and not job.is_waiting):
            left = expected - self._usage_of(job).held_seconds
            left = max(left, 0) if left > -_GRACE_SECONDS else None
        deadline = manifest["spec"].get("activeDeadlineSeconds")
        if not deadline or deadline > _LONGEST_SECONDS:
            return _Times(left)
        if job.live.is_suspended:
            return _Times(left, deadline)
        # Trainer counts a deadline from the job's creation, or from its last resumption.
        resumed = dig(condition(manifest, "Suspended", "False"), "lastTransitionTime")
        ends_by = seconds(resumed or job.live.submitted) + deadline - self._situation.now
        return _Times(left, deadline if job.live.standing.is_admitted else None, ends_by)

    def _find_holders(self) -> Iterator[GpuHolder]:
        seen: Counter[str] = Counter()
        for job in (job for job in self._jobs if job.holds and job.gpus and job.pools):
            gpus = job.gpus if job.live.standing.is_admitted else sum(map(_gpus, job.placed))
            since = min((span.start for span in self._usage_of(job).holding), default=None)
            left, _, ends_by = self._times[job.key]
            end = min((each for each in (left, ends_by) if each is not None), default=None)
            until = None if end is None or job.is_waiting else self._situation.now + max(round(end), 0)
            seen[job.pools[0]] += gpus
            yield GpuHolder(job.key, job.pools[0], gpus, since, until)
        for key, own in self._foreign.items():
            pool, gpus = str(self._pool_of(own[0])), sum(map(_gpus, own))
            seen[pool] += gpus
            yield GpuHolder(key, pool, gpus, seconds(dig(own[0], "status", "startTime")) or None)
        for pool, gpus in (Counter(self._situation.in_queues) - seen).items():
            yield GpuHolder(None, pool, gpus)

    def holders_of(self, pools: Collection[str], namespace: str) -> list[GpuHolder]:
        """The holders that a job of the namespace is told of."""
        found = [each for each in self._holders if each.pool in pools and each.gpus]
        found.sort(key=lambda each: (not each.key or each.key[0] != namespace, -each.gpus))
        return found[:_MOST_HOLDERS]

    def doubt(self, pools: Collection[str]) -> str:
        """Say what keeps a start on these pools from being known; empty if nothing does."""
        if len(self._jobs) > clock.MOST_JOBS:
            return f"there are more than {clock.MOST_JOBS:,} jobs"
        if self._is_blind:
            return f"no queue tells of {_UNSEEN}"
        rivals = (job for job in self._jobs if set(job.pools).intersection(pools))
        others = [each.title for each in self._holders if each.pool in pools and each.key not in self._times]
        undated = [job for job in rivals if self._times[job.key] == _Times()]
        # A job that waits bears only on those behind it, so it is named only if no holder explains the doubt.
        if others or any(job.holds for job in undated):
            undated = [job for job in undated if job.holds]
        overdue = ["/".join(job.key) for job in undated if self._expected_seconds(job)]
        lacking = ["/".join(job.key) for job in undated if not self._expected_seconds(job)]
        groups = {
            "no `expectedDuration` for": lacking,
            "overdue or stuck:": overdue,
            "no end is known of": others,
        }
        return "; ".join(f"{words} {in_a_line(each, _MOST_NAMED)}" for words, each in groups.items() if each)

    def starts(self) -> dict[Hashable, float]:
        """By key, in how many seconds each job starts, where that is known."""
        if self._is_blind or len(self._jobs) > clock.MOST_JOBS or set(self._times.values()) == {_Times()}:
            return {}
        return {key: start.time for key, start in clock.starts(self._scene).items()}

    def _scene(self) -> tuple[Simulation, list[TimedJob]]:
        plan = self._plan
        analysis = Analysis(plan.cluster_with([], [pool.node_group for pool in plan.pools.values()]))
        for pod_group in self._pod_groups:
            analysis.cluster.add(pod_group)
        seats = _Seats(plan, self._situation.closed_nodes)
        timed = []
        for job in self._jobs:
            gang = None
            if runtime := self._runtimes[job.key]:
                build = self._builds.get(job.key) or analysis.predict(runtime, job.live.manifest)
                gang = analysis.gang(self._builds.setdefault(job.key, build))
            admitted, unplaced = None, []
            if job.holds:
                # Nothing is counted in the queues yet, so they say what the job alone takes of them.
                answers = gang.ask() if gang else ()
                grants = [(queues, each) for queues, each in answers if isinstance(each, Granted)]
                admitted = Admitted(grants, Placement(self._slots(job.placed, seats)))
                unplaced = _unplaced(job, gang) if gang else []
            if gang or admitted:
                timed.append(TimedJob(job.key, gang, *self._times[job.key], admitted, unplaced))
        others = [slot for own in self._foreign.values() for slot in self._slots(own, seats)]
        others += (
            slot for each in self._holders if each.key is None for slot in seats.fill(each.pool, each.gpus)
        )
        queues = analysis.cluster.queues[plan.spec.scheduler.kind]
        charges: Counter[Hashable] = Counter()
        for queue in self._queues:
            charges.update(self._scheduler.observer.charges(queue))
        for held_in, granted in (grant for job in timed if job.admitted for grant in job.admitted.grants):
            charges.subtract(granted.charges if held_in is queues else {})
        if others or +charges:
            timed.append(
                TimedJob(_UNSEEN, None, admitted=Admitted([(queues, Granted(+charges))], Placement(others)))
            )
        analysis.simulation.nodes.restore(Placement(seats.closed))
        return analysis.simulation, timed

    def _slots(self, placed: Sequence[Manifest], seats: "_Seats") -> list[Slot]:
        on_pools = ((self._pool_of(pod), pod["spec"]) for pod in placed)
        return [
            slot
            for pool, spec in on_pools
            if pool and (slot := seats.take(pool, spec.get("nodeName", ""), pods.pod_requests(spec)))
        ]


def _gpus(pod: Manifest) -> int:
    return quantity.gpus(pods.pod_requests(pod["spec"]))


def _unplaced(job: Contender, gang: Gang) -> list[Demand]:
    """The training pods that a job has yet to place, as while it downloads, or if its queue is blind to nodes."""
    placed = Counter(pod.stage for pod in job.live.pods if pod.node)
    rest = (replace(each, count=each.count - placed[each.name]) for each in gang.demands(gang.ask()) or ())
    return [each for each in rest if each.count > 0]


class _Seats:
    """Gives the cluster's nodes the numbers that the simulation knows a pool's nodes by."""

    def __init__(self, plan: Plan, closed_nodes: Sequence[tuple[str, str]]) -> None:
        self._pools = plan.pools
        self._numbers: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(count().__next__))
        self._gpus: Counter[tuple[str, int]] = Counter()
        whole = (self.take(pool, node, self._pools[pool].allocatable) for pool, node in closed_nodes)
        #: All of the nodes that are out of service. They are taken to stay so.
        self.closed = list(filter(None, whole))

    def take(self, pool: str, node: str, requests: Resources) -> Slot | None:
        """Put a pod on a node; None if the pool has more nodes than the file says, and this is one too many."""
        return self._slot(pool, self._numbers[pool][node], requests)

    def fill(self, pool: str, gpus: int) -> Iterator[Slot]:
        """Place GPUs whose nodes are not known, on the nodes without known pods first."""
        known = self._pools.get(pool)
        for number in reversed(range(known.node_group.count)) if known else ():
            assert known
            taken = min(gpus, known.gpus_per_node - self._gpus[pool, number])
            if taken > 0 and (slot := self._slot(pool, number, {str(known.gpu_resource): taken * UNIT})):
                gpus -= taken
                yield slot

    def _slot(self, pool: str, number: int, requests: Resources) -> Slot | None:
        group = self._pools[pool].node_group
        self._gpus[pool, number] += quantity.gpus(requests)
        return Slot(group, (range(number, number + 1),), 1, requests) if number < group.count else None
