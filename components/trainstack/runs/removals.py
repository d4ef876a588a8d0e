"""Refuse to delete what an unfinished job needs, or the job itself."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from trainstack import schedulers
from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import JobPlan, Plan
from trainstack.runs import claims, pinning
from trainstack.runs.dependents import dependents
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, owner_of
from trainstack.runs.permissions import STOPS_RUN
from trainstack.runs.record import Key


@dataclass(frozen=True)
class Removal:
    """Something of the stack's that the plan no longer has."""

    #: As messages name it.
    title: str
    #: Where the file had it.
    path: KeyPath
    #: The jobs that need it.
    users: list[LiveJob]
    #: Trainer does not let a runtime go while even a finished job refers to it.
    outlasts_finished: bool = False


def queries(plan: Plan) -> list[Query]:
    """The queries whose answers `of_platform` needs: every scheduler's kinds, as the stack may have had another."""
    return [Query(kind.api_version, kind.name) for kind in schedulers.kinds() if plan.spec.manage == "all"]


def unlisted_parts(plan: Plan, *, provisions: bool = True) -> list[str]:
    """Name what the stack makes, where the cluster does not show whether Pulumi's state has it.

    The record of runs keeps the list from one `up` to the next. A rehearsal makes no node pool, and installs
    only local charts.
    """
    spec = plan.spec
    if spec.manage == "jobs":
        return []
    return [
        *(f"namespace/{spec.namespace(name)}" for name, team in spec.teams.items() if team.create_namespace),
        *(f"operator/{each.operator}" for each in plan.releases if provisions or each.local),
        *(f"pool/{each.name}" for each in plan.cloud_pools if provisions),
    ]


def users_of_part(part: str, jobs: Iterable[LiveJob]) -> list[LiveJob]:
    """The jobs that need one of the `unlisted_parts`."""
    kind, _, name = part.partition("/")
    if kind == "namespace":
        return [job for job in jobs if job.namespace == name]
    return [job for job in jobs if kind == "operator" or job.may_be_on(name)]


def of_platform(plan: Plan, history: History, snapshot: Snapshot) -> Iterator[Removal]:
    """List the queues, namespaces, operators and node pools that the `up` would delete."""
    spec, jobs, declared = plan.spec, history.jobs.values(), set(map(reference, plan.queues))
    for query in snapshot.allowed(queries(plan)):
        ours = [each for each in snapshot.list(query) if owner_of(each) == history.permissions.owner]
        staying = [each for each in ours if reference(each) in declared]
        for each in (each for each in ours if reference(each) not in declared):
            pool = None if annotation(each, names.FOR_NAMESPACE) else annotation(each, names.FOR_POOL)
            path = ("pools", pool) if pool else ("scheduler",)
            yield Removal(f"its {reference(each)}", path, dependents(each, jobs, staying))
    # What the file still names may have been handed over with `pulumi state delete`. Then only a guard can tell.
    named = {
        *unlisted_parts(plan),
        *(f"namespace/{spec.namespace(name)}" for name in spec.teams),
        *(f"operator/{name}" for name, operator in spec.operators.items() if operator.installed),
        *(f"pool/{name}" for name in spec.pools),
    }
    for part in history.copies[history.home].platform if spec.manage == "all" else ():
        if part not in named:
            kind, _, name = part.partition("/")
            section = "teams" if kind == "namespace" else f"{kind}s"
            yield Removal(f"the {kind} {name}", (section,), users_of_part(part, jobs))


def of_workloads(plan: Plan, history: History, staying_claims: Collection[str]) -> Iterator[Removal]:
    """List the published runtimes and the disposable claims that the `up` would delete.

    The plan must hold all the stack's runtimes and jobs. `staying_claims` are the references of its claims.
    """
    owner, jobs = history.permissions.owner, history.jobs.values()
    for runtime in (*history.shared_runtimes, *history.runtimes.values()):
        name = runtime["metadata"]["name"]
        if owner_of(runtime) == owner and not pinning.is_pinned(runtime) and name not in plan.runtimes:
            is_held = bool(runtime["metadata"].get("finalizers"))
            yield Removal(f"its {reference(runtime)}", ("runtimes",), dependents(runtime, jobs), is_held)
    unfinished = [job for job in jobs if not job.finished]
    for (namespace, job), left in history.claims.items():
        for claim in filter(claims.is_disposable, left):
            if owner_of(claim) == owner and reference(claim) not in staying_claims:
                declared = plan.job_named(namespace, job)
                path = declared.path if declared else ("jobs",)
                yield Removal(f"its {reference(claim)}", path, dependents(claim, unfinished))


def refusals(removals: Iterable[Removal], going: Collection[Key], history: History) -> Iterator[Finding]:
    """Refuse the first removal from under each job. `going` has the keys of those that leave with it.

    `allowStop` alone stops nothing, so a job that stays counts even if `allowStop` names it.
    """
    refused = set(going)
    for removal in removals:
        for job in removal.users:
            if job.key in refused or (job.finished and not removal.outlasts_finished):
                continue
            refused.add(job.key)
            if job.finished:
                message = f"{job.namespace}/{job.name} has finished, but Trainer keeps {removal.title} while it exists"
                remedy = (
                    f"or delete the job first with `kubectl delete trainjob -n {job.namespace} {job.name}`"
                )
            else:
                message = (
                    f"{job.namespace}/{job.name} has not finished, and this edit would delete {removal.title}"
                )
                remedy = history.permissions.stop_remedy(job, by="remove the job or raise its `run`,")
            yield STOPS_RUN.at(removal.path, message, f"undo the edit, {remedy}")


def undeclared(plan: Plan, history: History) -> list[LiveJob]:
    """List the stack's jobs that the plan does not have. A malformed entry stands for its job or its sweep."""
    declared = {(job.namespace, job.name) for job in plan.jobs.values()}
    malformed = {job.name for job in plan.jobs.values() if not isinstance(job, JobPlan)}
    return [
        job
        for job in history.own_jobs
        if job.key not in declared and malformed.isdisjoint((job.name, job.sweep))
    ]


def stopped_jobs(plan: Plan, history: History) -> Iterator[Finding]:
    """Refuse to drop a job that has started and not finished, once for each job or sweep."""
    by_entry = defaultdict(list)
    for job in filter(history.forbids_removing, undeclared(plan, history)):
        by_entry[job.namespace, job.sweep or job.name].append(job)
    for first, *others in by_entry.values():
        message = f"{first.namespace}/{first.name} has not finished, and it was removed, renamed or moved, which would stop it"
        if others:
            message += f" (likewise {len(others)} more of sweep {first.sweep})"
        tokens = ", ".join(job.token for job in (first, *others))
        remedy = history.permissions.stop_remedy(first).replace(first.token, tokens)
        narrowed = plan.job_named(first.namespace, first.sweep) if first.sweep else None
        yield STOPS_RUN.at(
            (*narrowed.path, "sweep") if narrowed else ("jobs",), message, f"restore it, {remedy}"
        )


def in_way_of_destroy(
    owner: str, objects: Sequence[Manifest], parts: list[str], jobs: list[LiveJob]
) -> list[LiveJob]:
    """List the jobs that a `destroy` takes something from: the stack's, and others that need its objects or parts."""
    others = [job for job in jobs if job.owner != owner and not job.finished]
    found = [job for job in jobs if job.owner == owner]
    found += (job for part in parts for job in users_of_part(part, others))
    found += (job for each in (objects if others else ()) for job in dependents(each, others))
    return list({job.key: job for job in found}.values())
