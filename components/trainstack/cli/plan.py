"""trainstack plan"""

import argparse
from pathlib import Path

from trainstack.findings import Finding, Invalid, has_errors
from trainstack.output import as_json, as_markdown, as_text, job_table, usage
from trainstack.plan import JobPlan, Plan, changes, cost, plan_source
from trainstack.spec import source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `plan`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument(
        "--base", type=Path, metavar="OLD_FILE", help="show what changes against this version"
    )
    parser.add_argument(
        "--live", action="store_true", help="judge new jobs against the file's cluster as it is now"
    )
    parser.add_argument("--expand", action="store_true", help="show each job of a sweep in a row of its own")
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text")


def run(args: argparse.Namespace) -> int:
    """Plan a cluster file, and print its jobs, usage and findings. Exits 1 on an error."""
    try:
        read = source.read(args.file)
        plan = plan_source(read)
        base = _plan_base(args.base, plan) if args.base else None
    except Invalid as error:
        _print_failure(error.findings, args.format)
        return 1
    if args.live and not has_errors(plan.platform_findings):
        from trainstack.live import live_plan

        live_plan.revise(plan, read)
    changed = (
        changes.compare(base or Plan(plan.spec), plan, read) if base or args.format == "markdown" else {}
    )
    findings = plan.findings
    if args.format == "markdown":
        print(as_markdown.comment(plan, base, changed))
    elif args.format == "json":
        jobs = (
            as_json.job(job.report, pool=job.pool, costPerHour=cost.of_job(plan, job), **_sweep(job))
            for job in plan.jobs.values()
        )
        if base:
            jobs = (
                as_json.job(
                    c.job.report,
                    change=c.kind,
                    earlierRuntime=c.earlier_runtime,
                    pool=c.job.pool,
                    costPerHour=cost.of_job(plan if c.after else base, c.job),
                    **_sweep(c.job),
                )
                for c in changed.values()
            )
        print(as_json.document(jobs, findings))
    else:
        job_table.print_jobs(plan, changed, expand=args.expand)
        _print_use(plan)
        _print_findings(findings)
    return int(has_errors(findings))


def _sweep(job: JobPlan) -> dict[str, object]:
    """The JSON fields of a sweep's job."""
    return {"sweep": job.sweep, "values": job.values} if job.sweep else {}


def _plan_base(path: Path, plan: Plan) -> Plan:
    """Plan the earlier file. An empty one stands for a cluster that is new."""
    read = source.read(path)
    return plan_source(read) if read.data else Plan(plan.spec.model_copy(update={"teams": {}}))


def _print_failure(findings: list[Finding], form: str) -> None:
    if form == "json":
        print(as_json.document([], findings))
    elif form == "markdown":
        print("\n".join(["## trainstack plan", "", *as_markdown.findings(findings)]))
    else:
        _print_findings(findings)


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        print(as_text.printable(str(finding)), end="\n\n")
    print(as_text.summary(findings))


def _print_use(plan: Plan) -> None:
    as_text.print_table(
        ("pool", "machine", "nodes", "network", "gpus in use", "waiting"),
        (
            (
                name,
                pool.spec.machine or "-",
                pool.spec.nodes,
                pool.network.title if pool.network else "-",
                as_text.bar(use.starting, pool.gpus) if pool.gpus else "-",
                use.waiting,
            )
            for (name, use), pool in zip(usage.pools(plan).items(), plan.pools.values(), strict=True)
        ),
    )
    as_text.print_table(
        ("team", "pool", "quota", "borrow", "gpus in use", "waiting"),
        (
            (
                team,
                pool,
                "-" if use.size is None else use.size,
                use.borrow or "-",
                as_text.bar(
                    use.starting, plan.pools[pool].gpus if use.size is None else use.size + use.borrow
                ),
                use.waiting,
            )
            for (team, pool), use in usage.teams(plan).items()
        ),
    )
