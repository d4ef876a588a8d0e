"""trainstack plan"""

import argparse
import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

from trainstack.findings import BadValue, Finding, Invalid, has_errors
from trainstack.output import as_json, as_text, job_table, usage
from trainstack.output.as_text import refuse
from trainstack.plan import Plan, plan_source
from trainstack.review import baseline
from trainstack.review.baseline import Baseline
from trainstack.spec import source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `plan`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    base = parser.add_mutually_exclusive_group()
    base.add_argument("--base", type=Path, metavar="OLD_FILE", help="show what changes against this version")
    base.add_argument(
        "--base-ref", metavar="BRANCH", help="show what a pull request into this git branch would change"
    )
    parser.add_argument(
        "--live",
        action="store_true",
        help="judge the file against its cluster as it is now, as a preview does",
    )
    parser.add_argument("--stack", help="with --live: the stack that deploys the file, if that is not clear")
    parser.add_argument("--expand", action="store_true", help="show each job of a sweep in a row of its own")
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text")


def run(args: argparse.Namespace) -> int:
    """Plan a cluster file, and print its jobs, usage and findings. Exits 1 on an error."""
    if args.format == "markdown" and isinstance(sys.stdout, io.TextIOWrapper):
        # It is for GitHub, whatever the encoding of this terminal.
        sys.stdout.reconfigure(encoding="utf-8")
    if args.stack and not args.live:
        return refuse("--stack has no effect without --live")
    try:
        read = source.read(args.file)
        earlier = _baseline(args)
        # With --live, the cluster tells which jobs hold GPUs.
        plan = plan_source(read, None if args.live else earlier.plan)
    except Invalid as error:
        _print_failure(error.findings, args.format)
        return 1
    if args.live and not has_errors(plan.platform_findings):
        from trainstack.live.stack import ClusterFile
        from trainstack.preflight import live_plan

        try:
            plan = live_plan.revise(ClusterFile(args.file, read, plan, args.stack), earlier.plan)
        except BadValue as error:
            return refuse(str(error))
    mask, printed = job_table.name_masker(plan, earlier.plan), io.StringIO()
    with redirect_stdout(printed if mask else sys.stdout):
        status = _report(earlier, plan, read, args)
    print(mask(printed.getvalue()) if mask else "", end="")
    return status


def _report(earlier: Baseline, plan: Plan, read: source.Source, args: argparse.Namespace) -> int:
    """Print the plan, with what it changes if there is a base, and return the exit status."""
    review = None
    if earlier.is_comparable or args.format == "markdown":
        from trainstack.review import as_markdown, change_list, summary

        review = summary.Review(earlier, plan, read, expand=args.expand)
        if not args.live:
            review.add_foreseen_findings()
    findings = [*filter(None, [earlier.note]), *plan.findings]
    if review and args.format == "markdown":
        print(as_markdown.comment(review))
    elif args.format == "json":
        from trainstack.review import plan_json

        print(plan_json.of_review(review, findings) if review else plan_json.of_plan(plan, findings))
    else:
        job_table.print_jobs(plan, review.jobs if review else {}, expand=args.expand)
        _print_use(plan)
        if review:
            print("\n".join(change_list.text(review, as_text.visible)))
        _print_findings(findings)
    return int(has_errors(findings))


def _baseline(args: argparse.Namespace) -> Baseline:
    if args.base_ref is None:
        return baseline.read(args.base) if args.base else Baseline()
    from trainstack.spec import committed

    try:
        return baseline.read_commit(args.file, committed.fork_point(args.file.parent, args.base_ref))
    except committed.GitError as error:
        raise SystemExit(refuse(f"--base-ref {args.base_ref}: {error}")) from None


def _print_failure(findings: list[Finding], form: str) -> None:
    if form == "json":
        print(as_json.document([], findings))
    elif form == "markdown":
        from trainstack.review import as_markdown

        print(as_markdown.failure(findings))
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
