"""trainstack import"""

import argparse
import sys

from trainstack.checking import join, reading
from trainstack.cli.check import add_input_arguments
from trainstack.core import documents
from trainstack.core.findings import Invalid, has_errors
from trainstack.importing.cluster_file import Importer
from trainstack.output import as_text

add_arguments = add_input_arguments


def run(args: argparse.Namespace) -> int:
    """Prints the cluster file; what it could not carry over goes to standard error and into its header."""
    given = reading.read(args.paths)
    if has_errors(given.findings):
        raise Invalid(given.findings)
    result = join.check(given, args.trainer)
    importer = Importer(result)
    cluster_file = importer.cluster_file()
    known = {id(each.document) for each in result.objects}
    others = (
        f"{d.data['kind']} in {d.file}: keep managing it yourself"
        for d in given.documents
        if id(d) not in known and "kind" in d.data
    )
    notes = [
        as_text.printable(" ".join(note.split())) for note in dict.fromkeys([*importer.left_out, *others])
    ]
    for note in notes:
        print(f"not carried over: {note}", file=sys.stderr)
    if not cluster_file["runtimes"]:
        print("trainstack: found no runtime to import", file=sys.stderr)
        return 1
    header = "".join(f"# Not carried over: {note}\n" for note in notes)
    sys.stdout.buffer.write((header + documents.dump([cluster_file])).encode())
    return 0
