"""Plan a whole cluster file."""

from dataclasses import astuple

from trainstack.findings import Invalid
from trainstack.plan import entries, order
from trainstack.plan.planner import Planner
from trainstack.plan.renames import Renames
from trainstack.plan.result import Plan
from trainstack.spec import job_names, validation
from trainstack.spec.source import Source


def plan_source(source: Source, base: Plan | None = None, renames: Renames | None = None) -> Plan:
    """Validate a cluster file, and plan its platform, its runtimes and its jobs, by priority.

    The jobs that `base` has too are taken to be on the cluster already.
    """
    planner = declare(source, renames)
    plan = planner.plan
    planner.pipeline.link(plan.jobs.values())
    if base and _surroundings(base) == _surroundings(plan):
        planner.analysis.reuse(job.report for job in base.jobs.values())
    placed = [(planner.add_job(job, earlier), earlier) for job, earlier in order.of_jobs(plan, base)]
    if base:
        order.drop_past_evictions(placed)
    return plan


def declare(source: Source, renames: Renames | None = None) -> Planner:
    """Validate a cluster file, plan its platform and its runtimes, and list its jobs without rendering any."""
    spec, findings, broken = validation.validate(source)
    findings = [*source.findings, *findings]
    try:
        planner = Planner(spec, source, broken, renames)
    except Invalid as error:
        raise Invalid(map(source.locate, [*findings, *error.findings])) from None
    plan = planner.plan
    plan.platform_findings += map(source.locate, findings)
    for name, runtime in spec.runtimes.items():
        planner.add_runtime(name, runtime)
    # All are declared before any is judged, so that the plan lists them in the order of the file.
    for key, entry in source.data.get("jobs", {}).items():
        if key in spec.jobs:
            planner.declare(key, spec.jobs[key])
        else:
            entries.declare_malformed(plan, key, job_names.team_of(key, entry))
    plan.qualify_namesakes()
    return planner


def _surroundings(plan: Plan) -> object:
    """All that `Plan.cluster_with` tells the analysis, and so all that a job's checks can depend on."""
    assert plan.platform
    pools = [astuple(pool.node_group) for pool in plan.pools.values()]
    return (
        plan.platform.release,
        plan.platform.scheduler_version,
        plan.spec.scheduler,
        plan.queues,
        pools,
    )
