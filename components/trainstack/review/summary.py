"""All that differs between two cluster files, the gravest first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from trainstack.findings import KeyPath
from trainstack.plan import DeclaredJob, JobPlan, Plan, changes, cost
from trainstack.plan.changes import Change, Kind
from trainstack.plan.result import by_entry
from trainstack.review import baseline, delays, edits
from trainstack.review.baseline import Baseline
from trainstack.review.delays import Delays
from trainstack.review.edits import Consequence, Edit
from trainstack.runs.history import History
from trainstack.spec.jobs import JobSpec
from trainstack.spec.source import Source

#: What adding or removing an entry of these sections means, whatever its keys.
_WHOLE_ENTRIES: dict[tuple[Kind, str | int], Consequence] = {
    ("create", "pools"): "money",
    ("create", "teams"): "access",
    ("delete", "pools"): "stops",
    ("delete", "teams"): "stops",
    ("delete", "runtimes"): "stops",
}


@dataclass(slots=True)
class Item:
    """Those changes of one entry that have one consequence."""

    consequence: Consequence
    #: Such as ("pools", "h100"), or ("scheduler",) for a section without entries.
    entry: KeyPath
    kind: Kind
    #: Each with what it means, where that needs saying.
    edits: list[tuple[Edit, str]] = field(default_factory=list)
    #: Whether it is the item that tells what becomes of the entry, and not a further one for some of its keys.
    is_main: bool = False
    #: What becomes of the entry's job, or of each job of its sweep.
    jobs: list[Change] = field(default_factory=list)
    is_sweep: bool = False
    is_template: bool = False


class Review:
    """A plan beside an earlier one."""

    def __init__(
        self,
        earlier: Baseline,
        plan: Plan,
        source: Source,
        history: History | None = None,
        *,
        expand: bool = False,
    ) -> None:
        """Compare the jobs. With `expand`, each job of a sweep is an entry of its own.

        `history` is what the cluster has shown, if it was read.
        """
        self.file, self.is_live = (source.origin_of(()) or ("",))[0], history is not None
        self.earlier, self.plan, self._source, self._expand = earlier, plan, source, expand
        #: The earlier plan, or an empty one. A price that only one of the two has counts for both.
        self.base = (
            cost.with_prices_of(plan, earlier.plan)
            if earlier.plan
            else Plan(plan.spec.model_copy(update={"teams": {}, "jobs": {}}))
        )
        self.jobs = changes.compare(self.base, plan, source)
        for change in self.jobs.values():
            if history and change.stops:
                change.stops = _live_entry(change, history)
        #: By earlier name, the new name of each team that keeps its namespace.
        self.renamed = edits.renamed_teams(self.base.spec, plan.spec)

    def add_foreseen_findings(self) -> None:
        """Add to the plan's findings what `up` will make of the edit. This is for when the cluster is not read."""
        if any(change.kind != "same" or change.earlier_runtime for change in self.jobs.values()):
            from trainstack.review import foreseen

            found = foreseen.findings(self.base, self.plan, self.jobs.values())
            self.plan.platform_findings += map(self._source.locate, found)

    @cached_property
    def delays(self) -> Delays:
        """How much longer the change makes other teams wait."""
        return delays.of_change(self.base, self.plan, self.jobs.values())

    @cached_property
    def items(self) -> list[Item]:
        """Every change, by consequence. Within one, the platform's come before the jobs'."""
        found = [*self._platform_items(), *self._job_items()]
        return sorted(found, key=lambda item: edits.ORDER.index(item.consequence))

    def _platform_items(self) -> Iterator[Item]:
        by_path: dict[KeyPath, list[Edit]] = defaultdict(list)
        for edit in edits.of_platform(self.earlier, self.plan, self._source):
            has_entries = isinstance(getattr(self.plan.spec, str(edit.path[0]), None), dict)
            by_path[edit.path[: 1 + has_entries]].append(edit)
        # A malformed entry fails the preview, and so changes nothing.
        malformed = baseline.malformed(self._source, self.plan)
        renamed = {("teams", name) for name in self.renamed.values()}
        for entry, found in by_path.items():
            if entry not in malformed:
                kind = "update" if entry in renamed else self._kind_of(entry)
                consequence = _WHOLE_ENTRIES.get((kind, entry[0]), "other")
                is_main = kind != "update" and len(entry) == 2
                item = Item(consequence, entry, kind, is_main=is_main, is_template=entry[0] == "jobs")
                yield from _split(item, found)

    def _kind_of(self, entry: KeyPath) -> Kind:
        if not self.earlier.plan:
            return "create"
        # An operator without an entry has the default settings.
        if len(entry) == 1 or entry[0] == "operators":
            return "update"
        section = "templates" if entry[0] == "jobs" else str(entry[0])
        was, stays = (entry[1] in getattr(plan.spec, section) for plan in (self.base, self.plan))
        return "update" if was and stays else "create" if stays else "delete"

    def _job_items(self) -> Iterator[Item]:
        change_of = {id(change.job): change for change in self.jobs.values()}
        jobs = [change.job for change in self.jobs.values()]
        for group in ([job] for job in jobs) if self._expand else by_entry(jobs):
            changed = [change_of[id(job)] for job in group]
            before = next((change.before for change in changed if change.before), None)
            after = next((change.after for change in changed if change.after), None)
            job = after or group[0]
            is_sweep = bool(job.sweep) and not self._expand
            entry = ("jobs", job.path[1] if is_sweep else job.key)
            found: list[Edit] = []
            if after and after.spec:
                old, new = before and self._written(self.base, before), self._written(self.plan, after)
                if old and self.renamed.get(old.team) == after.team:
                    # That is told once, for the team.
                    old = old.model_copy(update={"team": after.team})
                # Equal workspaces can differ in which keys they inherit.
                if old != new or after.spec.workspace:
                    found += edits.between(old, new, entry)
                if isinstance(before, JobPlan) and isinstance(after, JobPlan) and after.spec.files:
                    runtimes = (before.run.runtime, after.run.runtime)
                    found += edits.of_files(entry, *runtimes) if after.run.files else ()
            consequence = min(map(_consequence, changed), key=edits.ORDER.index)
            kind: Kind = "delete" if not after else "create" if not before else changes.gravest(changed)
            if found or consequence != "other":
                yield from _split(Item(consequence, entry, kind, [], True, changed, is_sweep), found)

    def _written(self, plan: Plan, job: DeclaredJob) -> JobSpec | None:
        """The job's entry, which for a sweep's job is the whole sweep unless that is expanded."""
        return job.spec if self._expand else plan.spec.jobs.get(job.path[1])


def _live_entry(change: Change, history: History) -> str | None:
    """The `allowStop` entry of the run that a change would stop, if the cluster has one that needs it."""
    assert change.before
    live = history.jobs.get((change.before.namespace, change.before.name))
    if (
        not live
        or live.finished
        or live.key in history.unstarted
        or not history.permissions.made(live.manifest)
    ):
        return None
    # The change may take back an edit that was never applied.
    stays = isinstance(change.after, JobPlan) and change.after.run.revision == live.revision
    return None if stays else live.token


def _consequence(change: Change) -> Consequence:
    if change.kind == "restart" and change.before and change.before.report.verdict == "finished":
        return "money"
    if change.kind in ("restart", "delete") or change.evicted_for:
        return "stops"
    if not (change.before and change.after):
        return "money"
    started, starts = (job.report.verdict == "starts" for job in (change.before, change.after))
    if started == starts or not change.after.spec:
        return "other"
    return "stops" if started and change.after.report.verdict != "unknown" else "money"


def _split(main: Item, found: Iterable[Edit]) -> Iterator[Item]:
    """Give each edit to the entry's item of its consequence, which is `main` where the edit has none of its own."""
    items = {main.consequence: main}
    can_stop = main.kind not in ("create", "delete") and not main.is_template
    for edit in found:
        meaning = edits.meaning_of(edit, len(main.entry), can_stop=can_stop)
        consequence = meaning.consequence if meaning else main.consequence
        # Of what goes as a whole, only a loss of access needs spelling out.
        if main.kind == "delete" and (consequence != "access" or main.entry[0] != "teams"):
            continue
        if edit.path == main.entry and len(main.entry) == 2:
            continue
        if consequence not in items:
            items[consequence] = replace(main, consequence=consequence, edits=[], is_main=False, jobs=[])
        items[consequence].edits.append((edit, meaning.words if meaning else ""))
    if not main.edits and (not main.is_main or (main.jobs and main.consequence == "other")):
        del items[main.consequence]
    yield from items.values()
