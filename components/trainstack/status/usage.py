"""Bring the stored usage up to date with the cluster. `usage`, `status` and `up` all count through here."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TypeVar

from trainstack.kube import names
from trainstack.live.snapshot import Query, Read
from trainstack.plan import Plan, teams
from trainstack.runs import record
from trainstack.runs.live_job import LiveJob
from trainstack.status import consumption, metering, run_usage
from trainstack.status.consumption import Consumption, Period
from trainstack.status.ledger import Ledger
from trainstack.status.run_usage import RunUsage, seconds

#: An `up` that finds a job still running, and nothing else, saves that only so often.
_QUIET_SECONDS = 600

Key = TypeVar("Key")


def news(
    plan: Plan, ledger: Ledger, jobs: Collection[LiveJob], listed: Collection[str], read: Read, now: int
) -> Iterator[RunUsage]:
    """Count the jobs, and close the runs that have gone. `jobs` are all those of the `listed` namespaces."""
    first_counts = list(map(metering.uncounted, jobs))
    stored = (ledger.get(usage.key) or usage for usage in first_counts)
    yield from metering.count(plan, zip(jobs, stored, strict=True), read, now)
    present = {usage.key for usage in first_counts}
    for usage in ledger.runs(only_open=True):
        if usage.namespace in listed and usage.key not in present:
            yield replace(usage, closed=now, gaps=usage.gaps | {"deleted"})


def last_counts(plan: Plan, ledger: Ledger, jobs: Sequence[LiveJob], read: Read, now: int) -> list[RunUsage]:
    """Count jobs that are about to be deleted."""
    stored = (ledger.get(usage.key) or usage for usage in map(metering.uncounted, jobs))
    counted = metering.count(plan, zip(jobs, stored, strict=True), read, now)
    return [replace(usage, closed=usage.closed or now) for usage in counted]


def worth_saving(ledger: Ledger, runs: Iterable[RunUsage], *, to_the_second: bool) -> Iterator[RunUsage]:
    """Leave out the runs of which there is nothing new. Unless `to_the_second`, a few more minutes are not."""

    def state(usage: RunUsage) -> object:
        return usage.team, usage.closed, usage.gaps, usage.restarts, usage.generation, len(usage.holding)

    for usage in runs:
        stored = ledger.get(usage.key)
        if (
            not stored
            or state(stored) != state(usage)
            or len(stored.spans) != len(usage.spans)
            or (
                stored.spans != usage.spans
                and (to_the_second or usage.until - stored.until >= _QUIET_SECONDS)
            )
        ):
            yield usage


@dataclass(frozen=True)
class UsageReading:
    """The usage of every run that the user may see, up to the moment of reading."""

    #: In seconds since 1970.
    time: int
    runs: list[RunUsage]
    #: Those that were counted just now.
    fresh: list[RunUsage]
    ledger: Ledger
    #: The namespaces whose jobs the user may not read.
    hidden: Collection[str]

    def by_job(self, plan: Plan) -> dict[tuple[str, str], Consumption]:
        """By namespace and name, what all the runs of each job have used."""
        return self._added_up(plan, attrgetter("namespace", "name"))

    def by_team(self, plan: Plan) -> dict[str, Consumption]:
        """What all the runs of each team of the file have used."""
        added = self._added_up(plan, attrgetter("team"))
        every = {team: added.get(team, Consumption()) for team in plan.spec.teams}
        return every | {team: every[team].lacking("record-unread") for team in self.unread_teams(plan)}

    def unread_teams(self, plan: Plan) -> list[str]:
        """The teams whose jobs the user may read, and whose stored usage not."""
        return [team for team in plan.spec.teams if plan.spec.namespace(team) in self.ledger.unread]

    def _added_up(self, plan: Plan, key: Callable[[RunUsage], Key]) -> dict[Key, Consumption]:
        groups = defaultdict(list)
        for run in self.runs:
            groups[key(run)].append(run)
        return {name: consumption.of_runs(runs, plan.pools, Period()) for name, runs in groups.items()}


def read(plan: Plan, read: Read, only: Collection[str] | None = None) -> UsageReading:
    """Read the stored usage and the jobs of the teams' namespaces, or `only` of some, and count what is new.

    Raises Unreachable.
    """
    now, spec = int(time.time()), plan.spec
    namespaces = sorted(set(map(spec.namespace, spec.teams)))
    listings = [Query(names.TRAINER_API, "TrainJob", each) for each in (namespaces if only is None else only)]
    snapshot = read(listings)
    listed = [str(query.namespace) for query in snapshot.allowed(listings)]
    jobs = list(map(LiveJob, snapshot.list(*snapshot.allowed(listings))))
    ledger = Ledger(listed, read, with_home=spec.manage == "all")
    fresh = list(news(plan, ledger, jobs, listed, read, now))
    hidden = set(namespaces).difference(listed)
    runs = {usage.key: usage for usage in (*ledger.runs(), *fresh)}
    shown = [*runs.values(), *_unseen(plan, listed, runs, read)]
    former_names = {team.formerly: name for name, team in spec.teams.items() if team.formerly}
    for index, usage in enumerate(shown):
        if usage.team in former_names and usage.team not in spec.teams:
            shown[index] = usage = replace(usage, team=former_names[usage.team])
        if usage.until and not usage.closed and usage.namespace not in namespaces:
            # Its namespace has left the file, so nobody counts it any more.
            shown[index] = replace(usage, closed=usage.until, gaps=usage.gaps | {"deleted"})
    return UsageReading(
        now, [usage for usage in shown if usage.namespace not in hidden], fresh, ledger, hidden
    )


def _unseen(
    plan: Plan, namespaces: Sequence[str], counted: Collection[str], read: Read
) -> Iterator[RunUsage]:
    """The runs that a stack has submitted, and whose TrainJobs were gone before any count."""
    places = [*namespaces, *([record.PLATFORM_HOME] if plan.spec.manage == "all" else [])]
    snapshot = read(map(record.all_pages, places))
    pages = snapshot.list(*snapshot.allowed(snapshot.answers))
    hosts, found = teams.hosts(plan.spec), {}
    entries = {item for page in pages for item in (page.get("data") or {}).items()}
    for key, text in entries:
        # Parsing whole entries would take most of the time.
        with suppress(ValueError, TypeError, AttributeError):
            namespace, _, rest = key.partition(".")
            name, submitted = rest.rpartition(".")[0], seconds(json.loads(text).get("submitted"))
            if (usage_key := run_usage.key_of(namespace, name, submitted)) not in counted:
                entry = record.parse(key, text)
                team = entry.team if entry.team in plan.spec.teams else hosts.get(namespace, entry.team)
                closed = seconds(entry.ended) or submitted
                found[usage_key] = RunUsage(
                    namespace, name, submitted, team or namespace, closed=closed, gaps=frozenset({"unseen"})
                )
    return iter(found.values())
