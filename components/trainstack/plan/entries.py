"""From an entry under `jobs` to the jobs of the plan, each under a name that is free in its namespace."""

from collections.abc import Iterator

from trainstack import limits
from trainstack.analysis.verdicts import Report
from trainstack.findings import Finding, KeyPath, Rule
from trainstack.kube.documents import INPUT_LIMIT
from trainstack.plan.result import DeclaredJob, JobPlan, Plan
from trainstack.plan.rules import NAME_COLLISION
from trainstack.runtimes.sizing import Runtime
from trainstack.runtimes.storage import workspace_of
from trainstack.spec import job_names, sweeps
from trainstack.spec.jobs import JobSpec

SHARED_WORKSPACE = Rule(
    "sweep-shares-workspace",
    "warning",
    "All jobs of a sweep mount one existing claim as their workspace, and may overwrite each other's files.",
    "remove `claimName`, so that each job gets a claim; or write under a path with the sweep's variables, and ignore this",
)
KEY_AS_VARIABLE = Rule(
    "sweep-of-job-key",
    "warning",
    "A sweep's variable has the name of a job's key. It sets an environment variable, and leaves the key as it is.",
    "write an entry for each value of the key; if the variable is meant, rename it or ignore this",
)

_JOB_KEYS = {field.alias for field in JobSpec.model_fields.values()}


def declare(plan: Plan, key: str, job: JobSpec, name: str) -> tuple[list[DeclaredJob], list[Finding]]:
    """Add an entry's jobs to the plan under a name, yet to be rendered, and return them.

    An entry with a fault of its own is added as one job without a spec, and returned with those faults.
    """
    path, namespace = ("jobs", key), _namespace(plan, job.team)
    faults = [*sweeps.faults(path, job), *_too_many(plan, path, job)]
    members = [] if faults else sweeps.members(name, job)
    faults = faults or _collisions(plan, path, namespace, [name, *(member.name for member in members)])
    if faults:
        return [declare_malformed(plan, key, job.team)], faults
    sweep = name if job.sweep else None
    jobs = []
    for place, member in enumerate(members):
        own_key = job_names.qualified(job.team, member.name) if job_names.team_of(key) else member.name
        report = _unplanned(member.name, namespace)
        jobs.append(
            DeclaredJob(
                own_key, path, job.team, member.name, report, member.spec, sweep, place, member.values
            )
        )
        plan.add(jobs[-1])
    return jobs, []


def declare_malformed(plan: Plan, key: str, team: str) -> DeclaredJob:
    """Add a job that stands for an entry which cannot be planned, so that it does not look removed."""
    name = job_names.name_of(key)
    job = DeclaredJob(key, ("jobs", key), team, name, _unplanned(name, _namespace(plan, team)), None)
    plan.add(job)
    return job


def sweep_warnings(job: JobPlan, runtime: Runtime) -> Iterator[Finding]:
    """Warn of a sweep that seems meant to vary a key, and of one whose jobs do not get a workspace each."""
    for variable in job.values:
        # Such as resourcesPerNode.cpu, too.
        if variable.partition(".")[0] in _JOB_KEYS:
            message = f"this sets the environment variable {variable}, and not the job's key"
            yield KEY_AS_VARIABLE.at((*job.path, "sweep", variable), message)
    workspace = workspace_of(runtime.declared, job.spec) if job.sweep else None
    if workspace and workspace.claim_name:
        key = ("workspace", "claimName") if job.spec.workspace else ("sweep",)
        message = f"every job of sweep {job.sweep} has the claim {workspace.claim_name} as its /workspace"
        yield SHARED_WORKSPACE.at((*job.path, *key), message)


def _unplanned(name: str, namespace: str) -> Report:
    return Report(name, namespace, accepted=False)


def _namespace(plan: Plan, team: str) -> str:
    return plan.spec.namespace(team) if team in plan.spec.teams else team


def _too_many(plan: Plan, path: KeyPath, job: JobSpec) -> Iterator[Finding]:
    """A program adds its jobs one call at a time. A cluster file's are counted when it is validated."""
    if len(plan.jobs) + sweeps.size(job) > limits.JOBS:
        yield INPUT_LIMIT.at(path, f"more than {limits.JOBS:,} jobs")


def _collisions(plan: Plan, path: KeyPath, namespace: str, wanted: list[str]) -> list[Finding]:
    """Refuse the first of the names that is in use in the namespace, which teams may share."""
    for name in wanted:
        if other := plan.job_named(namespace, name):
            message = f"namespace {namespace} has a job {name} already, from jobs.{other.path[1]}"
            return [NAME_COLLISION.at(path, message)]
    return []
