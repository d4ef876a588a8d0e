"""What a stack has run: the cluster's jobs and the record of runs, joined and indexed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, references
from trainstack.kube.objects import annotation
from trainstack.live.snapshot import Query, Read, Snapshot
from trainstack.plan import Plan
from trainstack.runs import earlier_releases, record, unstarted
from trainstack.runs.live_job import LiveJob, files_hash, mounted_by, with_runtimes
from trainstack.runs.permissions import Permissions
from trainstack.runs.record import Entry, Key
from trainstack.trainer.templates import pod_specs

REBUILT = Rule(
    "record-rebuilt",
    "warning",
    "A namespace's record of runs was deleted, and is made again from its other copy and from the jobs.",
    "leave the ConfigMaps in place",
)

_SHARED_RUNTIMES = Query(names.TRAINER_API, "ClusterTrainingRuntime")


@dataclass(frozen=True)
class History:
    """The cluster's TrainJobs, runtimes and claims, and the runs of one stack."""

    permissions: Permissions
    jobs: dict[Key, LiveJob]
    #: By key, the runs of this stack and of those that it adopts, with what their TrainJobs show now.
    entries: dict[str, Entry]
    #: The namespaces that the stack submits to.
    namespaces: Collection[str] = ()
    #: By namespace, the stack's record as it is stored, and the namespace that has the whole of it.
    copies: dict[str, record.Copy] = field(default_factory=dict)
    home: str = record.PLATFORM_HOME
    #: Whether a stack that this one adopts has its record at the same home, as after `pulumi stack rename`.
    inherits_record: bool = False
    #: The pages of other stacks' records in the stack's namespaces, as far as the user may list them.
    others_pages: list[Manifest] = field(default_factory=list)
    #: The namespaced runtimes, and the cluster's.
    runtimes: dict[Key, Manifest] = field(default_factory=dict)
    shared_runtimes: list[Manifest] = field(default_factory=list)
    #: By job, the claims that its runs have left, oldest first.
    claims: dict[Key, list[Manifest]] = field(default_factory=dict)
    #: The references of the kept claims that Pulumi's state would still delete with their jobs.
    unretained: Collection[str] = ()
    #: Those of the stack's jobs that the plan does not have, and that have never started.
    unstarted: Collection[Key] = ()
    #: The namespaces in which the user may not read the jobs or the record. Only a lenient reading has any.
    unread: Collection[str] = ()
    findings: list[Finding] = field(default_factory=list)

    def entry(self, namespace: str, name: str, revision: str) -> Entry | None:
        """The entry of a run; None if it was never submitted."""
        return self.entries.get(f"{namespace}.{name}.{revision}")

    def runs_of(self, key: Key) -> list[Entry]:
        """The runs that were submitted under a job's name, the latest last."""
        return self._by_job.get(key, [])

    @cached_property
    def _by_job(self) -> dict[Key, list[Entry]]:
        found = defaultdict(list)
        for entry in sorted(self.entries.values(), key=lambda entry: (entry.submitted, entry.run)):
            found[entry.namespace, entry.name].append(entry)
        return found

    def live_job(self, entry: Entry) -> LiveJob | None:
        """The TrainJob of a run, if the cluster still has it."""
        live = self.jobs.get((entry.namespace, entry.name))
        return live if live and live.revision == entry.revision else None

    def has_ended(self, entry: Entry) -> bool:
        """Whether a run must never be submitted again. A run that was deleted unseen may have finished."""
        return entry.has_finished or not (entry.outcome == "stopped" or self.live_job(entry))

    def forbids_removing(self, job: LiveJob) -> bool:
        """Whether the job must not leave the stack."""
        return self.permissions.forbids_stopping(job) and job.key not in self.unstarted

    @cached_property
    def own_jobs(self) -> list[LiveJob]:
        """The TrainJobs that are this stack's to delete. An adopted stack keeps those that are not declared here."""
        return [job for job in self.jobs.values() if job.owner == self.permissions.owner]

    @cached_property
    def finished_users(self) -> dict[Key, set[str]]:
        """By namespace and claim, the finished jobs whose pods name it."""
        users = defaultdict(set)
        for job in (job for job in self.jobs.values() if job.finished):
            for claim in mounted_by(job.runtime):
                users[job.namespace, claim].add(job.name)
        return dict(users)

    @cached_property
    def needed(self) -> set[tuple[str, str, str]]:
        """The namespace, kind and name of each job's runtime, and of what an unfinished job's runtime names."""
        found = set()
        for job in self.jobs.values():
            # Trainer does not let a runtime go while even a finished job refers to it.
            runtime = job.manifest["spec"]["runtimeRef"]
            found.add((job.namespace, runtime.get("kind", ""), runtime["name"]))
            for pod in () if job.finished else pod_specs(job.runtime):
                found.update((job.namespace, each.kind, each.name) for each in references.of_pod(pod, ()))
        return found

    @cached_property
    def begun(self) -> str:
        """Since when the record has every run; empty if there is no record yet."""
        return min(filter(None, (copy.begun for copy in self.copies.values())), default="")


def as_seen(job: LiveJob, entry: Entry | None) -> Entry:
    """Return a run's entry as its TrainJob shows it now."""
    seen = Entry(
        job.namespace, job.name, job.revision, job.run, job.outcome, job.created, job.ended, stray=True
    )
    if entry is None:
        return seen
    is_leaving = "deletionTimestamp" in job.manifest["metadata"]
    if not job.finished and (entry.has_finished or is_leaving):
        # Trainer clears a job's end while the job is being deleted.
        return entry
    is_submitted_again = entry.outcome == "stopped" and entry.submitted != job.created
    return replace(seen, stray=entry.stray or is_submitted_again).filled_from(entry)


def namespaces(plan: Plan) -> list[str]:
    """The namespaces that the stack submits to. A team's stack may have no rights in the others."""
    spec = plan.spec
    used = {job.namespace for job in plan.planned} if spec.manage == "jobs" else ()
    return sorted(used or set(map(spec.namespace, spec.teams)))


def claim_listing(namespace: str) -> Query:
    """The query for a namespace's claims."""
    return Query("v1", "PersistentVolumeClaim", namespace)


def _listings(scopes: Iterable[str | None]) -> list[Query]:
    return [
        Query(names.TRAINER_API, kind, each) for each in scopes for kind in ("TrainJob", "TrainingRuntime")
    ]


def first_queries(plan: Plan, owner: str) -> list[Query]:
    """What `read` asks for first. A caller that asks for these along with its own saves a round trip."""
    spaces, is_platform = namespaces(plan), plan.spec.manage == "all"
    of_platform = (
        [_SHARED_RUNTIMES, *record.first_pages(owner, [record.PLATFORM_HOME])] if is_platform else []
    )
    return [
        *_listings([None] if is_platform else spaces),
        *of_platform,
        *map(claim_listing, spaces),
        *record.first_pages(owner, spaces),
        *map(record.all_pages, spaces),
        *earlier_releases.queries(owner, spaces),
    ]


def read(plan: Plan, owner: str, read: Read, home: str | None = None) -> History:
    """Read a stack's history. `home` is the namespace of its whole record, if Pulumi's state has told it."""
    permissions, spaces = Permissions.of(owner, plan.spec), namespaces(plan)
    first = read(first_queries(plan, owner))
    if plan.spec.manage == "jobs" and not plan.planned:
        # No job shows whose stack this is, so its rights do.
        spaces = [str(page.namespace) for page in first.allowed(record.first_pages(owner, spaces))] or spaces
    if home is None:
        home = spaces[0] if plan.spec.manage == "jobs" and spaces else record.PLATFORM_HOME
    copies = record.read_copies(owner, list(dict.fromkeys([home, *spaces])), read)
    earlier = list(earlier_releases.entries(owner, spaces, first))
    adopted = {
        each: record.read_copies(each, list(dict.fromkeys([record.PLATFORM_HOME, home, *spaces])), read)
        for each in sorted(permissions.adopt)
        if each.startswith("stack:")
    }
    stored = record.merged([*record.entries_of(copies.values()), *earlier, *_adopted(plan, adopted, read)])

    objects, unread = _read_jobs(plan, {entry.namespace for entry in stored.values()}, read)
    shared = first.list(_SHARED_RUNTIMES) if plan.spec.manage == "all" else []
    pinned = [each for each in objects if each["kind"] == "TrainingRuntime"]
    train_jobs = (each for each in objects if each["kind"] == "TrainJob")
    jobs = {job.key: job for job in with_runtimes(train_jobs, [*pinned, *shared])}
    listed_claims = first.list(*first.allowed(map(claim_listing, spaces)))
    claims = _claims_by_job(listed_claims, jobs, permissions)

    for runtime in filter(permissions.made, pinned):
        for traced in earlier_releases.traced_entries(runtime, claims):
            if traced.key in stored or not traced.stray:
                stored[traced.key] = stored.get(traced.key, traced).filled_from(traced)
    stored |= {entry.key: entry for entry in _of_live_jobs(jobs.values(), stored, claims, permissions)}

    declared = {(job.namespace, job.name) for job in plan.jobs.values()}
    leaving = [job for job in jobs.values() if job.owner == owner and job.key not in declared]
    pages = first.list(*first.allowed(map(record.all_pages, spaces)))
    history = History(
        permissions,
        jobs,
        stored,
        spaces,
        copies,
        home,
        inherits_record=any(each[home].is_whole for each in adopted.values()),
        others_pages=[each for each in pages if not permissions.made(each)],
        runtimes={(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in pinned},
        shared_runtimes=shared,
        claims=claims,
        unretained=earlier_releases.unretained(listed_claims, owner),
        unstarted=unstarted.among(leaving, read(unstarted.queries(leaving))),
        unread=unread | _unread_records(copies, home, owner, first),
    )
    return replace(history, findings=list(_rebuilt(history, {entry.namespace for entry in earlier})))


def _adopted(plan: Plan, records: dict[str, dict[str, record.Copy]], read: Read) -> Iterator[Entry]:
    """The runs of the adopted stacks. A team's stack takes only those of its namespaces."""
    spaces, takes_all = namespaces(plan), plan.spec.manage == "all"
    for owner, copies in records.items():
        earlier = earlier_releases.entries(owner, spaces, read(earlier_releases.queries(owner, spaces)))
        entries = (*record.entries_of(copies.values()), *earlier)
        yield from (entry for entry in entries if takes_all or entry.namespace in spaces)


def _read_jobs(plan: Plan, with_runs: set[str], read: Read) -> tuple[list[Manifest], set[str]]:
    """Read the TrainJobs and their runtimes. Also returns the plan's namespaces that the user may not see."""
    if plan.spec.manage == "all":
        everywhere = read(_listings([None]))
        if not everywhere.is_lenient or all(map(everywhere.may_read, _listings([None]))):
            return everywhere.list(*_listings([None])), set()
    spaces = namespaces(plan)
    left_behind = _listings(sorted(with_runs.difference(spaces)))
    snapshot = read([*_listings(spaces), *left_behind])
    unread = {str(query.namespace) for query in _listings(spaces) if not snapshot.may_read(query)}
    return snapshot.list(*_listings(spaces), *snapshot.allowed(left_behind)), unread


def _unread_records(copies: dict[str, record.Copy], home: str, owner: str, first: Snapshot) -> set[str]:
    """The namespaces of which no copy of the record may be read. Raises Denied unless the reading is lenient."""
    unread = {place for place, copy in copies.items() if not (copy.is_readable or copies[home].is_readable)}
    queries = [
        query
        for query in record.first_pages(owner, unread - {record.PLATFORM_HOME})
        if query in first.answers
    ]
    first.list(*queries)
    return {str(query.namespace) for query in queries}


def _claims_by_job(
    listed: list[Manifest], jobs: dict[Key, LiveJob], permissions: Permissions
) -> dict[Key, list[Manifest]]:
    found = defaultdict(list)
    for claim in sorted(listed, key=lambda claim: claim["metadata"].get("creationTimestamp", "")):
        namespace = claim["metadata"]["namespace"]
        job = annotation(claim, names.FOR_JOB) if permissions.may_manage(claim) else None
        maker = jobs.get((namespace, earlier_releases.job_set_of(claim)))
        if not job and maker and permissions.made(maker.manifest):
            job = maker.name
        if job:
            found[namespace, job].append(earlier_releases.with_todays_marks(claim, job))
    return dict(found)


def _of_live_jobs(
    jobs: Iterable[LiveJob],
    stored: dict[str, Entry],
    claims: dict[Key, list[Manifest]],
    permissions: Permissions,
) -> Iterator[Entry]:
    for job in (job for job in jobs if job.revision and permissions.made(job.manifest)):
        mounted = earlier_releases.mounted_claims(job.runtime, claims.get(job.key, []))
        team = annotation(job.manifest, names.SUBMITTED_AS) or ""
        shown = Entry(
            *job.key,
            job.revision,
            team=team,
            sweep=job.sweep or "",
            files=files_hash(job.runtime),
            claims=mounted,
        )
        yield as_seen(job, stored.get(shown.key)).filled_from(shown)


def _rebuilt(history: History, with_earlier_record: set[str]) -> Iterator[Finding]:
    """Warn of each namespace that has jobs of the stack's, and has lost its copy of the record."""
    # A first `up` that was killed leaves strays too, but it has made the record's home.
    counts_strays = not history.copies[history.home].is_whole
    entries = (history.entry(*job.key, job.revision) for job in history.own_jobs)
    in_use = {entry.namespace for entry in entries if entry and (counts_strays or not entry.stray)}
    for namespace in sorted(in_use - with_earlier_record):
        if (copy := history.copies.get(namespace)) and copy.is_readable and not copy.is_whole:
            yield REBUILT.at(
                ("teams",), f"the record of runs in namespace {namespace} was deleted, and is made again"
            )
