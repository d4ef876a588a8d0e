"""Seeded scenarios of arrivals, finishes and reclaim, and what the analysis expects of each step.

Nothing here knows a scheduler. A scenario has a pool and three teams of its own, so that many run at once.
"""

import random
from functools import cache
from itertools import combinations_with_replacement, permutations
from typing import NamedTuple

import builders
from builders import GPU
from trainstack.kube.objects import manifest
from trainstack.preflight import forecast
from trainstack.preflight.forecast import Forecast
from trainstack.runs.live_job import LiveJob
from trainstack.runs.tenants import TRAIN_JOBS
from trainstack.schedulers import SCHEDULERS

RECLAIMING = sorted(kind for kind, scheduler in SCHEDULERS.items() if scheduler.reclaims)
STEPS = 10
#: With more, there would be too many orders in which a scheduler may take them.
MOST_WAITING = 3
#: The GPUs of a pod where sizes are mixed. They leave gaps on nodes of 8.
MIXED_SIZES = (2, 3, 4, 4, 6, 8)


class Outcome(NamedTuple):
    """What a step leaves, by the jobs' names."""

    running: frozenset
    #: Of those that ran before the step. One may be running again.
    evicted: frozenset

    def __str__(self):
        return f"running {sorted(self.running)}, evicted {sorted(self.evicted)}"


class Step(NamedTuple):
    #: "arrives" or "finishes".
    event: str
    job: str


class Scenario:
    def __init__(self, kind, seed, *, mixed=False):
        self.mixed = mixed
        self.kind, self.seed, self.pool = kind, seed, f"pool-{seed}"
        self._rng = rng = random.Random(seed)
        self._pod_gpus = gpus = 4 if mixed else rng.choice([8, 8, 4, 2])
        self._nodes = (
            rng.randint(4, 8) if gpus == 8 else rng.randint(2, 4) if gpus == 4 else rng.randint(1, 2)
        )
        slots = self._nodes * 8 // gpus
        # The fourth part belongs to no team.
        cuts = sorted(rng.randint(0, slots) for _ in range(2))
        owned = [cuts[0], cuts[1] - cuts[0], max(slots - cuts[1] - rng.choice([0, 0, 1]), 0)]
        self.teams = {
            f"s{seed}-{letter}": self._team(own, slots) for letter, own in zip("abc", owned, strict=True)
        }
        self.jobs = {f"s{seed}-j{index}": self._job(index) for index in range(STEPS)}
        self._unsent = list(self.jobs)
        self.plan = cache(self._plan)
        self.running, self.waiting, self.history = set(), set(), []

    def _team(self, own, slots):
        if not own and self._rng.random() < 0.5:
            return {}
        borrow = self._rng.choice([0, 2, slots, slots, slots])
        return {"quota": {self.pool: own * self._pod_gpus}, "borrow": {self.pool: borrow * self._pod_gpus}}

    def _job(self, index):
        """Borrowers tend to come first, and owners to ask for what they own."""
        rng, gpus = self._rng, self._pod_gpus
        is_preemptible = rng.random() < (0.9 if index < 4 else 0.4)
        owned = {name: team.get("quota", {}).get(self.pool, 0) // gpus for name, team in self.teams.items()}
        [team] = rng.choices(list(owned), None if is_preemptible else [own + 0.1 for own in owned.values()])
        sizes = [1, 1, 2, 2, 4] if is_preemptible else [size for size in (1, 2, 4) if size <= owned[team]]
        if self.mixed:
            most = 12 if is_preemptible else max(owned[team] * gpus, 2)
            gpus = rng.choice([size for size in MIXED_SIZES if size <= most])
            sizes = [size for size in (1, 1, 2) if size * gpus <= most]
        return builders.job(
            team=team,
            numNodes=rng.choice(sizes or [1]),
            resourcesPerNode={GPU: gpus, "cpu": 4 * gpus, "memory": f"{16 * gpus}Gi"},
            preemptible=is_preemptible,
            priority=rng.choice([None, None, "soon", "urgent"]),
        )

    def cluster(self, teams=None):
        size = {"cpu": 64, "memory": "256Gi", GPU: 8}
        return builders.cluster(
            pools={self.pool: {"allocatable": size, "nodes": self._nodes, "labels": {"pool": self.pool}}},
            teams={name: self.teams[name] for name in teams or self.teams},
            runtimes={"torch": {"recipe": "torch", "pool": self.pool}},
            jobs=self.jobs,
        ) | {"scheduler": {"kind": self.kind, "reclaim": True, "priorities": {"soon": 10, "urgent": 100}}}

    def _plan(self, teams=None):
        return builders.plan(self.cluster(teams))

    def is_protected(self, job):
        return not self.jobs[job]["preemptible"]

    def next_step(self):
        may_finish = self.running and len(self.history) > 3 and self._rng.random() < 0.3
        if may_finish or (self.running and len(self.waiting) >= MOST_WAITING):
            return Step("finishes", self._rng.choice(sorted(self.running)))
        return Step("arrives", self._unsent.pop(0))

    def record(self, step, outcome):
        self.history.append(f"{step.job} {self.describe(step.job)} {step.event}: {outcome}")
        present = {*self.running, *self.waiting, step.job}
        if step.event == "finishes" or self.plan().jobs[step.job].report.verdict == "never":
            present.remove(step.job)
        self.running, self.waiting = set(outcome.running), present - outcome.running

    def describe(self, job):
        keys = self.jobs[job]
        terms = "preemptible" if keys["preemptible"] else "protected"
        return f"({keys['team']}, {keys['numNodes']} x {keys['resourcesPerNode'][GPU]}, {terms}, {keys['priority']})"

    def __str__(self):
        return "\n  ".join(
            [f"{self.kind}, seed {self.seed}, {self._nodes} nodes: {self.teams}", *self.history]
        )

    def queries(self):
        return forecast.queries(self.plan(), list(self.teams))

    def choices(self, step, before):
        """Yield the outcomes that the scheduler may choose among, given a snapshot from before the step.

        The first is what `plan --live` says of an arrival. The others differ only in what the analysis takes
        to be arbitrary: which of two equally greedy teams gives way, and which waiting job is tried first.
        """
        arriving = [step.job] if step.event == "arrives" else []
        if arriving:
            yield self._expect(self.plan(), before, arriving, leaving=[])
        queued = self.waiting - self._stranded(before)
        leaving = [*queued, *([] if arriving else [step.job])]
        tied = set()
        for teams in permutations(self.teams):
            for order in permutations(sorted(queued)):
                outcome = self._expect(self.plan(teams), before, [*arriving, *order], leaving)
                tied.add(outcome.evicted)
                yield outcome
        # A scheduler that decides anew until the first victims have gone can settle a tie both ways.
        # And victims queue again as their pods go, so any of them may get what is left over.
        for both in {
            first | second for first, second in combinations_with_replacement(tied - {frozenset()}, 2)
        }:
            for order in permutations(sorted(queued | both)):
                outcome = self._expect(self.plan(), before, [*arriving, *order], [*leaving, *both])
                yield Outcome(outcome.running, outcome.evicted | both)

    def _stranded(self, snapshot):
        """The jobs that a queue has admitted, and whose pods do not all have nodes."""
        resumed = (job for job in snapshot.list(TRAIN_JOBS) if job["spec"].get("suspend") is not True)
        return self.waiting & {job["metadata"]["name"] for job in resumed} if self.may_strand else set()

    @property
    def may_strand(self):
        """Whether the scheduler admits by count alone, and leaves each pod to find a node."""
        return self.mixed and self.kind == "kueue"

    def _expect(self, plan, before, arriving, leaving):
        # The forecast revises the verdict of every job of the plan that an arrival stops or starts.
        had_room = {name: job.report.has_room for name, job in plan.jobs.items()}
        for name, job in plan.jobs.items():
            job.report.has_room = name in self.running and name not in leaving
        view = Forecast(plan, list(self.teams), before)
        view.replace(*(LiveJob(plan.jobs[name].run.job, plan.jobs[name].run.runtime) for name in leaving))
        evicted = set()
        for name in arriving:
            report, _ = view.judge(plan.jobs[name], hold=True)
            plan.jobs[name].report.has_room = report.has_room
            evicted.update(victim.partition("/")[2] for victim in report.preempts)
        running = {name for name, job in plan.jobs.items() if job.report.verdict == "starts"}
        for name, has_room in had_room.items():
            plan.jobs[name].report.has_room = has_room
        return Outcome(frozenset(running), frozenset(evicted & self.running))


def platform(scenarios):
    """One plan of all the scenarios' pools and teams, and the objects that their jobs need.

    Each scenario keeps its own queues, which know only its pool. Those that all share come from the one plan.
    """
    clusters = [each.cluster() for each in scenarios]
    sections = {key: {k: v for each in clusters for k, v in each[key].items()} for key in ("pools", "teams")}
    whole = builders.plan({**clusters[0], **sections, "jobs": {}})
    own = {}
    for scenario in scenarios:
        for each in scenario.plan().queues:
            own.setdefault(_key(each), []).append(each)
    queues = [
        found[0] if len(found) == 1 else each for each in whole.queues if (found := own.get(_key(each)))
    ]
    namespaces = [manifest("v1", "Namespace", team) for team in sections["teams"]]
    runs = (job.run for each in scenarios for job in each.plan().jobs.values())
    runtimes = {_key(run.runtime): run.runtime for run in runs}
    return whole, [*namespaces, *queues, *runtimes.values()]


def _key(each):
    return each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]
