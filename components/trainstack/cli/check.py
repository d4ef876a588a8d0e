"""trainstack check"""

import argparse

from trainstack.checking import join, reading
from trainstack.core.findings import has_errors, suggest
from trainstack.core.quantity import counted
from trainstack.core.trainer import releases
from trainstack.output import as_json, as_text, for_ci


def _release(version: str) -> releases.Release:
    if release := releases.find(version):
        return release
    raise argparse.ArgumentTypeError(f"use one of {', '.join(releases.RELEASES)}")


def _rules(listed: str) -> list[str]:
    from trainstack.rulebook import RULES

    for name in set(listed.split(",")) - RULES.keys():
        raise argparse.ArgumentTypeError(f"no rule {name!r}; {suggest(name, RULES)}")
    return listed.split(",")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, folders, or - for standard input")
    parser.add_argument("--trainer", type=_release, default="2.3", metavar="VERSION", help="default: 2.3")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "--kueue", type=releases.numbers, metavar="VERSION", help="default: 0.19.2; with Trainer 2.1, 0.16"
    )
    parser.add_argument("--ignore", type=_rules, action="extend", default=[], metavar="RULE[,RULE]")
    parser.add_argument("--format", choices=("text", "json", "sarif", "github"), default="text")


def run(args: argparse.Namespace) -> int:
    given = reading.read(args.paths)
    result = join.check(given, args.trainer, args.kueue, args.ignore)
    findings, reports = result.findings, [checked.report for checked in result.jobs]
    if args.format == "json":
        print(as_json.document(map(as_json.job, reports), findings))
    elif args.format != "text":
        print(for_ci.sarif(findings) if args.format == "sarif" else for_ci.github(findings))
    else:
        rows = (
            (r.name, r.namespace, r.pods, r.pod_group.min_member if r.pod_group else "-", r.gpus, r.verdict)
            for r in reports
        )
        as_text.print_table(("job", "namespace", "pods", "gang", "gpus", "verdict"), rows)
        for finding in findings:
            heading, _, fix = str(finding).rpartition("\n  fix: ")
            source = f"{finding.line:>6} | {given.line(finding.file or '', finding.line or 1)}"
            print(as_text.printable(f"{heading}\n{source}\n  fix: {fix}\n"))
        print(
            f"{counted(len(reports), 'TrainJob')} checked against Trainer {args.trainer.minor}: {as_text.summary(findings)}"
        )
    return int(has_errors(findings))
