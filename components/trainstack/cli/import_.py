"""trainstack import"""

import argparse
import copy
import sys
from collections.abc import Iterator

from trainstack.analysis.verdicts import Report
from trainstack.cli.check import add_input_arguments
from trainstack.findings import Finding, Invalid, Manifest, has_errors
from trainstack.kube import documents
from trainstack.manifests import join, reading
from trainstack.manifests.importing.cluster_file import Importer, differences
from trainstack.output import as_text
from trainstack.plan import plan_source
from trainstack.spec.source import Source

add_arguments = add_input_arguments


def run(args: argparse.Namespace) -> int:
    """Prints the cluster file.

    What to know of it goes to standard error and into its header.
    """
    given = reading.read(args.paths)
    if has_errors(given.findings):
        raise Invalid(given.findings)
    result = join.check(given, args.trainer, args.versions)
    for finding in result.findings:
        if finding.severity == "error":
            print(as_text.printable(str(finding)), file=sys.stderr)
    importer = Importer(result, args.trainer)
    cluster_file = importer.cluster_file()
    notes = [f"not carried over: {note}" for note in (*importer.left_out, *_unread_documents(given, result))]
    if cluster_file["runtimes"]:
        notes += _plan_result(cluster_file, importer.reports)
    # One line each, so that none can end its comment.
    notes = [as_text.printable(" ".join(note.split())) for note in dict.fromkeys(notes)]
    for note in notes:
        print(note, file=sys.stderr)
    if not cluster_file["runtimes"]:
        print("trainstack: found no runtime to import", file=sys.stderr)
        return 1
    header = "".join(f"# {note}\n" for note in notes)
    sys.stdout.buffer.write((header + documents.dump([cluster_file])).encode(errors="replace"))
    return 0


def _unread_documents(given: reading.Input, result: join.Result) -> Iterator[str]:
    known = {id(each.document) for each in result.objects}
    for document in given.documents:
        if id(document) not in known and "kind" in document.data:
            yield f"{document.data['kind']} in {document.file}: keep managing it yourself"
    for finding in given.findings:
        yield f"{finding.file}:{finding.line}: {finding.message}"


def _plan_result(cluster_file: Manifest, reports: dict[tuple[str, str], Report]) -> Iterator[str]:
    """Plan the result, so that nothing changes or breaks unannounced."""
    try:
        plan = plan_source(Source(copy.deepcopy(cluster_file)))
    except Invalid as error:
        yield from _to_fix(error.findings)
        return
    for job in plan.jobs.values():
        if job.report.pod_sets:
            changes = differences(reports[job.namespace, job.name], job.report)
            yield from (f"changed: {job.key}: {change}" for change in changes)
    yield from _to_fix(plan.findings)


def _to_fix(findings: list[Finding]) -> Iterator[str]:
    return (f"to fix: {f.dotted_path}: {f.message} [{f.rule}]" for f in findings if f.severity == "error")
