"""The jobs on a cluster and the runs that a stack has recorded, indexed for the checks of each job."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from trainstack.findings import Finding, Manifest
from trainstack.kube import names, references
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs import record
from trainstack.runs.live_job import LiveJob, mounted_by, with_runtimes
from trainstack.runs.permissions import Permissions
from trainstack.trainer.templates import pod_specs

#: A namespace and a name.
Key = tuple[str, str]


@dataclass(frozen=True)
class History:
    """The cluster's TrainJobs and runtimes, and the runs that this stack has recorded."""

    permissions: Permissions
    jobs: dict[Key, LiveJob]
    #: The namespaced runtimes.
    runtimes: dict[Key, Manifest]
    #: By namespace and the key of a run's entry, the pinned runtime that this stack submitted the run on.
    runtimes_of_runs: dict[Key, Manifest]
    #: By namespace, the entries of this stack's own record.
    entries: dict[str, dict[str, str]]
    #: The namespaces whose record was deleted, so that its entries are rebuilt.
    rebuilt: frozenset[str]
    #: By namespace, the runs of this stack and of those that it adopts.
    runs: dict[str, record.Runs]
    #: By namespace, the entries that those runs are read from.
    recorded: dict[str, dict[str, str]]
    #: By entry, the namespace whose record has it.
    homes: dict[str, str]
    #: The resourceVersions of this stack's records.
    versions: list[str]
    #: The live records that `recorded` is read from.
    records: list[Manifest]
    #: Those of the stack's jobs that the plan does not have, and that have never started.
    unstarted: Collection[Key] = ()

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

    def forbids_removing(self, job: LiveJob) -> bool:
        """Whether the job must not leave the stack."""
        return self.permissions.forbids_stopping(job) and (job.namespace, job.name) not in self.unstarted

    def runs_of(self, namespace: str, name: str) -> dict[str, int]:
        """Each revision that was submitted under the name, with its `run`."""
        return self.runs.get(namespace, {}).get(name, {})

    @property
    def findings(self) -> Iterator[Finding]:
        """A warning for each namespace whose record of runs had to be rebuilt."""
        for namespace in sorted(self.rebuilt):
            listed = ", ".join(sorted(self.runs[namespace])[:10])
            yield record.REBUILT.at(
                ("teams",),
                f"the record of runs in namespace {namespace} was deleted, and is rebuilt from what is left of "
                f"{listed}; a job whose TrainJob and runtime are both gone would run again",
            )


def namespaces(plan: Plan) -> list[str]:
    """The namespaces that the stack submits to.

    A team's stack may have no rights in the others.
    """
    spec = plan.spec
    used = {job.namespace for job in plan.jobs.values() if job.run} if spec.manage == "jobs" else ()
    return sorted(used or set(map(spec.namespace, spec.teams)))


def _listings(plan: Plan, kind: str) -> list[Query]:
    scopes = namespaces(plan) if plan.spec.manage == "jobs" else [None]
    return [Query(names.TRAINER_API, kind, scope) for scope in scopes]


def _owners(permissions: Permissions) -> list[str]:
    return [*(entry for entry in permissions.adopt if entry.startswith("stack:")), permissions.owner]


def _shared_runtimes(plan: Plan) -> list[Query]:
    return [Query(names.TRAINER_API, "ClusterTrainingRuntime")] if plan.spec.manage == "all" else []


def queries(plan: Plan, permissions: Permissions) -> list[Query]:
    """The queries whose answers `read` needs."""
    records = [record.config_map(owner, each) for owner in _owners(permissions) for each in namespaces(plan)]
    return [
        *_listings(plan, "TrainJob"),
        *_listings(plan, "TrainingRuntime"),
        *_shared_runtimes(plan),
        *map(Query.of, [*records, record.config_map(permissions.owner, None)]),
    ]


def read(plan: Plan, permissions: Permissions, snapshot: Snapshot) -> History:
    """Build the history from a snapshot that answers `queries`."""
    train_jobs = snapshot.list(*_listings(plan, "TrainJob"))
    pinned = snapshot.list(*_listings(plan, "TrainingRuntime"))
    traces = defaultdict(list)
    for each in (*pinned, *train_jobs):
        traces[each["metadata"]["namespace"]].append(each)

    entries, rebuilt, recorded, versions = {}, set(), {}, []
    own_records: list[Manifest] = []
    for namespace in namespaces(plan):
        found = [snapshot.get(record.config_map(owner, namespace)) for owner in _owners(permissions)]
        *adopted, own = [(each or {}).get("data", {}) for each in found]
        # The record is made before any runtime or job, so with one of those it must have been deleted.
        if found[-1] is None and (own := record.rebuild(permissions.owner, traces[namespace])):
            rebuilt.add(namespace)
        entries[namespace] = own
        own_records += filter(None, found)
        versions.append(dig(found[-1], "metadata", "resourceVersion"))
        recorded[namespace] = {key: run for each in (*adopted, own) for key, run in each.items()}

    everywhere = [Query.of(record.config_map(permissions.owner, None))]
    records = snapshot.list(*(snapshot.allowed(everywhere) if plan.spec.manage == "jobs" else everywhere))
    jobs = with_runtimes(train_jobs, [*pinned, *snapshot.list(*_shared_runtimes(plan))])
    return History(
        permissions,
        jobs={(job.namespace, job.name): job for job in jobs},
        runtimes={(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in pinned},
        runtimes_of_runs={
            (each["metadata"]["namespace"], entry): each
            for each in filter(permissions.made, pinned)
            for entry in record.traced_by(each)
        },
        entries=entries,
        versions=versions,
        records=own_records,
        rebuilt=frozenset(rebuilt),
        runs={namespace: record.parse(each) for namespace, each in recorded.items()},
        recorded=recorded,
        homes={key: each["metadata"]["namespace"] for each in records for key in each.get("data", ())},
    )


def undeclared(plan: Plan, history: History) -> list[LiveJob]:
    """The stack's live jobs that the plan does not have, or not yet."""
    declared = {(job.namespace, job.name) for job in plan.jobs.values()}
    owner = history.permissions.owner
    return [job for key, job in history.jobs.items() if job.owner == owner and key not in declared]
