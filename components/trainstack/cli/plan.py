"""trainstack plan"""

import argparse
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from trainstack.cli import reviewing
from trainstack.cli.reviewing import PlannedFile
from trainstack.findings import BadValue, Finding, Invalid, has_errors
from trainstack.output import as_json, as_text, job_table, usage
from trainstack.output.as_text import refuse
from trainstack.plan import Plan
from trainstack.review import baseline, grouping
from trainstack.review.baseline import Baseline
from trainstack.spec import source

#: By file, its plan, or why there is none.
_Results = dict[str, PlannedFile | Invalid]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `plan`."""
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="a cluster file")
    base = parser.add_mutually_exclusive_group()
    base.add_argument(
        "--base",
        type=Path,
        action="append",
        metavar="OLD_FILE",
        help="show what changes against this version; give it once for each file, in their order",
    )
    base.add_argument(
        "--base-ref", metavar="BRANCH", help="show what a pull request into this git branch would change"
    )
    parser.add_argument(
        "--live",
        action="store_true",
        help="judge each file against its cluster as it is now, as a preview does",
    )
    parser.add_argument("--stack", help="with --live: the stack that deploys the file, if that is not clear")
    parser.add_argument("--expand", action="store_true", help="show each job of a sweep in a row of its own")
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text")


def run(args: argparse.Namespace) -> int:
    """Plan cluster files, and print their jobs, usage and findings. Exits 1 on an error."""
    if args.format == "markdown" and isinstance(sys.stdout, io.TextIOWrapper):
        # It is for GitHub, whatever the encoding of this terminal.
        sys.stdout.reconfigure(encoding="utf-8")
    files = reviewing.each_once(args.files)
    if args.stack and not args.live:
        return refuse("--stack has no effect without --live")
    if args.stack and files[1:]:
        return refuse("--stack names the stack of one file; plan that file alone")
    if args.base and len(args.base) != len(files):
        return refuse("give --base once for each file, in their order; or use --base-ref")
    pairs = zip(files, args.base or [None] * len(files), strict=True)
    try:
        results = {os.path.normpath(file): _plan(file, base, args) for file, base in pairs}
    except BadValue as error:
        return refuse(str(error))
    mask, printed = reviewing.masker(results.values()), io.StringIO()
    with redirect_stdout(printed if mask else sys.stdout):
        if args.format == "text":
            _print_text(results, expand=args.expand)
        else:
            print(_json(results) if args.format == "json" else _markdown(results))
    print(mask(printed.getvalue()) if mask else "", end="")
    return int(any(has_errors(_findings(each)) for each in results.values()))


def _plan(file: Path, base: Path | None, args: argparse.Namespace) -> PlannedFile | Invalid:
    try:
        read = source.read(file)
        with _baseline(file, base, args.base_ref) as earlier:
            live = reviewing.live(file, read, earlier, stack=args.stack) if args.live else None
            planned = live or reviewing.offline(read, earlier)
    except Invalid as error:
        return error
    if earlier.is_comparable or args.format == "markdown":
        planned.compare(expand=args.expand)
    return planned


@contextmanager
def _baseline(file: Path, base: Path | None, ref: str | None) -> Iterator[Baseline]:
    if ref is None:
        yield baseline.read(base) if base else Baseline()
        return
    from trainstack.spec import committed

    try:
        with baseline.of_commit(file, committed.fork_point(file.parent, ref)) as earlier:
            yield earlier
    except committed.GitError as error:
        raise SystemExit(refuse(f"--base-ref {ref}: {error}")) from None


def _findings(result: PlannedFile | Invalid) -> list[Finding]:
    if isinstance(result, Invalid):
        return result.findings
    return [*filter(None, [result.earlier.note]), *result.plan.findings]


def _cluster(result: PlannedFile | Invalid) -> str | None:
    return None if isinstance(result, Invalid) else result.plan.spec.cluster.name


def _markdown(results: _Results) -> str:
    from trainstack.review import as_markdown

    return as_markdown.comment(*reviewing.reviews(results))


def _json(results: _Results) -> str:
    """A file's document; for several, a list of theirs under `clusters`."""
    from trainstack.review import plan_json

    def document(result: PlannedFile | Invalid) -> str:
        if isinstance(result, Invalid):
            return as_json.document([], result.findings)
        if result.review:
            return plan_json.of_review(result.review, _findings(result))
        return plan_json.of_plan(result.plan, _findings(result))

    if len(results) == 1:
        return document(*results.values())
    return plan_json.of_clusters((file, _cluster(each), document(each)) for file, each in results.items())


def _print_text(results: _Results, *, expand: bool) -> None:
    """Print each cluster's tables, and then the changes and the findings of all, each once."""
    are_several = len(results) > 1
    for file, result in results.items():
        if are_several:
            title = (
                f"{file} cannot be planned" if isinstance(result, Invalid) else f"{_cluster(result)} ({file})"
            )
            print(as_text.visible(f"== {title}"), end="\n\n")
        if isinstance(result, PlannedFile):
            job_table.print_jobs(result.plan, result.review.jobs if result.review else {}, expand=expand)
            _print_use(result.plan)
    if are_several:
        print("== All clusters", end="\n\n")
    if any(isinstance(each, PlannedFile) and each.review for each in results.values()):
        from trainstack.review import joint

        print("\n".join(joint.text(list(reviewing.reviews(results)), as_text.visible)))
    names = grouping.names_of([(file, _cluster(result)) for file, result in results.items()])
    findings = grouping.once(dict(zip(names, map(_findings, results.values()), strict=True)))
    for finding, where in findings.items():
        some = grouping.among(where, len(names), as_text.visible)
        print(as_text.printable(str(finding)) + (f"\n  on: {some}" if some else ""), end="\n\n")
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
