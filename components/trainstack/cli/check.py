"""trainstack check"""

import argparse

from trainstack import rulebook
from trainstack.findings import has_errors, one_line, suggest
from trainstack.kube.quantity import counted
from trainstack.manifests import join, reading
from trainstack.output import as_json, as_text, for_ci
from trainstack.trainer import releases


def _release(version: str) -> releases.Release:
    if release := releases.find(version):
        return release
    raise argparse.ArgumentTypeError(f"use one of {', '.join(releases.RELEASES)}")


def _kueue_version(version: str) -> dict[str, tuple[int, ...]]:
    try:
        return {"kueue": releases.numbers(version)}
    except ValueError:
        raise argparse.ArgumentTypeError("write a version such as 0.19.2") from None


def _rules(listed: str) -> list[str]:
    wanted = listed.replace(",", " ").split()
    for name in wanted:
        if name not in rulebook.rules():
            raise argparse.ArgumentTypeError(f"no rule {name!r}; {suggest(name, rulebook.rules())}")
    return wanted


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments that `check` and `import` share."""
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, folders, or - for standard input")
    parser.add_argument("--trainer", type=_release, default="2.3", metavar="VERSION", help="default: 2.3")
    parser.add_argument(
        "--kueue",
        dest="versions",
        type=_kueue_version,
        default={},
        metavar="VERSION",
        help="default: 0.19.2; with Trainer 2.1, 0.16",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `check`."""
    add_input_arguments(parser)
    parser.add_argument(
        "--ignore", type=_rules, action="extend", default=[], metavar="RULE[,RULE]", help="rules to silence"
    )
    parser.add_argument("--format", choices=("text", "json", "sarif", "github"), default="text")


def run(args: argparse.Namespace) -> int:
    """Check the manifests, and print the jobs and findings. Exits 1 on an error."""
    given = reading.read(args.paths)
    result = join.check(given, args.trainer, args.versions, args.ignore)
    if args.format == "json":
        print(as_json.document((as_json.job(checked.report) for checked in result.jobs), result.findings))
    elif args.format == "sarif":
        print(for_ci.sarif(result.findings))
    elif args.format == "github":
        print(for_ci.github(result.findings), end="")
    else:
        _print_text(given, result, args.trainer)
    return int(has_errors(result.findings))


def _row(checked: join.JoinedJob) -> tuple[object, ...]:
    report = checked.report
    # Without the runtime, zero would be a guess. So would any number in place of a placeholder.
    is_counted = report.pod_sets and not join.hides_counts([checked.job, *filter(None, [checked.runtime])])
    size = as_text.size_of(report) if is_counted else ("-", "-", "-")
    return report.name, report.namespace, *size, report.verdict


def _print_text(given: reading.Input, result: join.Result, release: releases.Release) -> None:
    header = ("job", "namespace", *as_text.SIZE_COLUMNS, "verdict")
    as_text.print_table(header, (_row(checked) for checked in result.jobs))
    as_text.print_evictions(checked.report for checked in result.jobs)
    for finding in result.findings:
        source = f"{finding.line:>6} | {given.line(finding.file or '', finding.line or 1)}"
        print(as_text.printable(f"{finding.heading}\n{source}\n  fix: {one_line(finding.remedy)}\n"))
    checked = f"{counted(len(result.jobs), 'TrainJob')} and {counted(len(result.runtimes), 'runtime')}"
    print(f"{checked} checked against Trainer {release.minor}: {as_text.summary(result.findings)}")
    if not result.objects and any("pools" in each.data or "jobs" in each.data for each in given.documents):
        print("For a cluster file, run `trainstack plan`.")
