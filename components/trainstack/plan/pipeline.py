"""A job's `after`: whom it names, the order in which jobs are judged, and whose GPUs each may have."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from trainstack.analysis.simulation import Handover, Share, Simulation
from trainstack.analysis.verdicts import Verdict
from trainstack.findings import BadValue, Finding, KeyPath, Rule
from trainstack.plan.result import DeclaredJob, Plan, Predecessor
from trainstack.plan.rules import UNKNOWN_NAME
from trainstack.spec.job_names import name_of, qualified

CIRCLE = Rule(
    "after-circle",
    "error",
    "Jobs come after each other in a circle, so none of them would ever be submitted.",
    "remove one of them from an `after`",
    effect="never-starts",
)
NOT_RENDERED = Rule(
    "after-not-rendered",
    "warning",
    "`render` prints the jobs with `after` too, and kubectl would submit them all at once.",
    "submit them with `pulumi up`",
)

_MOST_LISTED = 10
#: A job starts no sooner, and no more surely, than the worst of its predecessors.
_BEST_TO_WORST: tuple[Verdict, ...] = ("starts", "waits", "unknown", "never")


def predecessor(plan: Plan, reference: str, own_team: str) -> Predecessor:
    """Look up the job or the sweep that a reference names. Raises BadValue."""
    jobs = plan.find(reference, own_team)
    return Predecessor(jobs[0].team, name_of(reference), jobs)


def references(plan: Plan, jobs: Collection[DeclaredJob]) -> list[str]:
    """Name jobs as `after` would: a sweep by its own name, if all its jobs are among them."""
    counts = Counter(qualified(job.team, job.sweep) for job in jobs if job.sweep)
    whole = {sweep for sweep, count in counts.items() if count == len(plan.find(sweep))}
    others = (job for job in jobs if not job.sweep or qualified(job.team, job.sweep) not in whole)
    return sorted([*whole, *(qualified(job.team, job.name) for job in others)])


def in_order(jobs: Iterable[DeclaredJob], first: Collection[str] = ()) -> list[DeclaredJob]:
    """Sort jobs by how many come before each, and otherwise as they are.

    Those whose keys are in `first` precede all others, unless they come after one of those.
    """
    by_depth = sorted(jobs, key=lambda job: job.depth)
    early: set[str] = set()
    is_early = cache(lambda predecessor: all(job.key in early for job in predecessor.jobs))
    for job in by_depth:
        if job.key in first and all(map(is_early, job.after)):
            early.add(job.key)
    return sorted(by_depth, key=lambda job: job.key not in early)


def not_kept_by_kubectl(plan: Plan) -> Iterator[Finding]:
    """Warn that no manifest says what `after` does."""
    if job := next((job for job in plan.jobs.values() if job.after), None):
        message = f"manifests cannot say `after`: applied as they are, {job.sweep or job.name} starts at once"
        yield NOT_RENDERED.at((*job.path, "after"), message)


@dataclass(eq=False)
class _Share(Share):
    team: str
    pool: str | None
    #: The GPUs that are not yet counted as a successor's: in the pool's total, and in the team's.
    gpus: int
    quota: int


class Succession:
    """Links a plan's jobs to their predecessors, and lends them those jobs' room in the simulation."""

    def __init__(self, plan: Plan, simulation: Simulation) -> None:
        self._plan, self._handover = plan, Handover(simulation)
        #: By entry, what is wrong with its `after`.
        self.faults: dict[KeyPath, list[Finding]] = defaultdict(list)
        #: The team and the name of whatever an `after` names.
        self._named: set[tuple[str, str]] = set()
        #: By key of a job, the share that it is in, and how many jobs that is of.
        self._own: dict[str, tuple[_Share, int]] = {}
        #: By key of a job, the shares that were open to it. Its successors come after those jobs too.
        self._inherited: dict[str, list[_Share]] = {}
        self._shares: dict[Predecessor, list[_Share]] = {}
        self._verdicts: dict[Predecessor, Verdict] = {}
        #: The predecessors of the job that was judged last, and their shares.
        self._current: tuple[Predecessor, ...] = ()
        self._open: list[_Share] = []

    def link(self, jobs: Iterable[DeclaredJob]) -> None:
        """Set `after` and `depth` of whole entries, whose predecessors are among them or are linked already."""
        entries: dict[KeyPath, list[DeclaredJob]] = defaultdict(list)
        named: dict[KeyPath, dict[int, Predecessor]] = {}
        for job in jobs:
            if job.spec and job.spec.after:
                entries[job.path].append(job)
                if job.path not in named:
                    named[job.path] = dict(self._look_up(job, job.spec.after))
        for path in self._sorted(named):
            after = tuple(dict.fromkeys(named[path].values()))
            self._named.update((each.team, each.name) for each in after)
            depth = 1 + max((each.jobs[0].depth for each in after), default=0)
            for job in entries[path]:
                job.after, job.depth = after, depth

    def _look_up(self, job: DeclaredJob, after: list[str]) -> Iterator[tuple[int, Predecessor]]:
        for index, reference in enumerate(after):
            try:
                yield index, predecessor(self._plan, reference, job.team)
            except BadValue as error:
                remedy = f"{error.remedy.rstrip('?')}; or, if it has run and was removed, remove it here too"
                if any(
                    name_of(reference) in (each.name, each.sweep) for each in self._plan.templates.values()
                ):
                    remedy = (
                        f"no `up` submits a template: remove `template` from {reference}, or remove it here"
                    )
                self.faults[job.path].append(
                    UNKNOWN_NAME.at((*job.path, "after", index), error.message, remedy)
                )

    def _sorted(self, named: dict[KeyPath, dict[int, Predecessor]]) -> Iterator[KeyPath]:
        """Yield each entry after those that it names. A name that closes a circle is refused and dropped.

        It is a depth-first search with a stack of its own, as a chain may be longer than Python's.
        """
        seen = set()
        for start in named:
            if start in seen:
                continue
            seen.add(start)
            trail, places = [(start, iter(list(named[start].items())))], {start: 0}
            while trail:
                path, remaining = trail[-1]
                index, each = next(remaining, (0, None))
                if each is None:
                    trail.pop()
                    del places[path]
                    yield path
                elif (earlier := each.jobs[0].path) in places:
                    circle = [entry for entry, _ in trail[places[earlier] :][:_MOST_LISTED]]
                    self.faults[path].append(_circle(path, index, circle, len(trail) - places[earlier]))
                    del named[path][index]
                elif earlier in named and earlier not in seen:
                    seen.add(earlier)
                    places[earlier] = len(trail)
                    trail.append((earlier, iter(list(named[earlier].items()))))

    def begin(self, job: DeclaredJob) -> bool:
        """Make the simulation ready for a job, and return whether all its predecessors start."""
        if job.after is not self._current and job.after != self._current:
            self._handover.close()
            shares = dict.fromkeys(share for each in job.after for share in self._shares_of(each))
            self._current, self._open = job.after, [share for share in shares if share.held]
            self._handover.open(self._open)
        return self._worst(job.after) == "starts"

    def end(self, job: DeclaredJob) -> None:
        """Take note of what a job holds now that it is judged, and bound its verdict by its predecessors'."""
        if not job.after:
            return
        report, worst = job.report, self._worst(job.after)
        report.is_blocked |= worst == "never"
        report.is_in_doubt |= worst == "unknown"
        if worst == "waits":
            report.delay()
        self._inherited[job.key] = self._open
        if report.verdict != "starts":
            report.admitted = None
        elif report.admitted:
            self._handover.note(report.admitted)
            self._count_reuse(job)

    def _count_reuse(self, job: DeclaredJob) -> None:
        """Note how many of a job's GPUs are counted for an earlier job of its pool already."""
        for share in (share for share in self._open if share.pool == job.pool):
            gpus = min(job.report.gpus - job.reused_gpus, share.gpus)
            share.gpus, job.reused_gpus = share.gpus - gpus, job.reused_gpus + gpus
            if share.team == job.team:
                quota = min(job.report.gpus - job.reused_quota, share.quota)
                share.quota, job.reused_quota = share.quota - quota, job.reused_quota + quota

    def _shares_of(self, predecessor: Predecessor) -> list[_Share]:
        """The shares of a predecessor's jobs, and of all the jobs before those.

        A sweep's jobs have one share in each pool, so that a chain behind it does not go through them all.
        """
        if predecessor not in self._shares:
            together = defaultdict(list)
            for job in predecessor.jobs:
                if job.key not in self._own and job.report.verdict == "starts" and job.report.admitted:
                    is_named_alone = (job.team, job.name) in self._named
                    together[job.key if is_named_alone else None, job.pool].append(job)
            for (_, pool), jobs in together.items():
                held = [job.report.admitted for job in jobs if job.report.admitted]
                gpus = sum(job.report.gpus for job in jobs)
                share = _Share(held, predecessor.team, pool, gpus, quota=gpus)
                self._own |= dict.fromkeys((job.key for job in jobs), (share, len(jobs)))
            # A program may name one job after its whole sweep. That job cannot lend the share of them all.
            found = (self._own[job.key] for job in predecessor.jobs if job.key in self._own)
            own = dict.fromkeys(share for share, size in found if size <= len(predecessor.jobs))
            self._shares[predecessor] = [*own, *self._inherited.get(predecessor.jobs[0].key, ())]
        return self._shares[predecessor]

    def _worst(self, after: Sequence[Predecessor]) -> Verdict:
        for each in after:
            if each not in self._verdicts:
                self._verdicts[each] = max(
                    (job.report.verdict for job in each.jobs), key=_BEST_TO_WORST.index
                )
        return max(map(self._verdicts.__getitem__, after), key=_BEST_TO_WORST.index, default="starts")


def _circle(path: KeyPath, index: int, start: list[KeyPath], length: int) -> Finding:
    """Refuse the entry of `after` that leads back to the first of the entries in `start`."""
    names = [str(entry[1]) for entry in (path, *start)] + ["..."] * (length > len(start))
    return CIRCLE.at((*path, "after", index), f"the jobs are in a circle: {' after '.join(names)}")
