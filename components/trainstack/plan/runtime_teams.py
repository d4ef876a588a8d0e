"""Which teams a runtime serves. Only their namespaces get its Secret, its files and their copy of it."""

from collections.abc import Iterator

from trainstack.findings import Finding, KeyPath, Rule
from trainstack.spec import revision
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec, RuntimeSpec

NOT_SERVED = Rule(
    "runtime-not-for-team",
    "error",
    "The job's team is not among the `teams` of its runtime.",
    "add the team to the runtime's `teams`, or use another runtime",
    effect="never-starts",
)


def served_without_jobs(spec: Spec, name: str, runtime: RuntimeSpec) -> set[str]:
    """The namespaces that a runtime serves before any job is declared on it."""
    if runtime.teams is not None:
        return {spec.namespace(team) for team in runtime.teams if team in spec.teams}
    # Any other Secret is one that each team provides for itself, so nothing of it is handed out.
    own_secret = revision.secret_name(("runtimes", name))
    has_secret = any(source.name == own_secret for source in (runtime.secret_env or {}).values())
    return set() if has_secret else set(map(spec.namespace, spec.teams))


def refusals(path: KeyPath, job: JobSpec, runtime: RuntimeSpec) -> Iterator[Finding]:
    """Refuse a job whose runtime is for other teams."""
    if runtime.teams is not None and job.team not in runtime.teams:
        message = f"runtime {job.runtime} does not have {job.team} among its `teams`"
        remedy = f"add {job.team} to runtimes.{job.runtime}.teams, or use another runtime"
        yield NOT_SERVED.at((*path, "runtime"), message, remedy)
