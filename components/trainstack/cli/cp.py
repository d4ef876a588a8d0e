"""trainstack cp"""

import argparse
import os
import posixpath
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from rich import filesize, progress
from rich.console import Console

from trainstack.cli import lookup
from trainstack.findings import BadValue, first_few, in_a_line
from trainstack.kube.names import DNS_SUBDOMAIN
from trainstack.kube.quantity import counted
from trainstack.live.api import Api, find_target
from trainstack.live.pod_command import CommandFailed
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import refuse, visible
from trainstack.plan import JobPlan, Plan, plan_source, planner
from trainstack.runs.history import claim_listing
from trainstack.runtimes.storage import MOUNT_PATH
from trainstack.spec import job_names, source
from trainstack.spec.source import Source
from trainstack.status import workspace_location
from trainstack.status.destination import CopyDestination
from trainstack.status.download import CopyReport, Download
from trainstack.status.workspace_access import WorkspaceAccess
from trainstack.status.workspace_location import WorkspaceLocation
from trainstack.trainer import templates

_MOST_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `cp`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument(
        "source",
        metavar="JOB:PATH",
        help="a job, as NAME or TEAM/NAME, and a file or a folder in its workspace",
    )
    parser.add_argument("destination", metavar="DEST", help="the copy's name, or a folder to put it in")
    parser.add_argument(
        "--claim", help="read this claim, such as an earlier run's, in place of the job's present one"
    )
    parser.add_argument("--image", help="the image of the pod that reads the claim, if one is needed")


def run(args: argparse.Namespace) -> int:
    """Copy a file or a folder from a job's workspace.

    Exits 1 if some files are missing from the copy, and 2 if it could not be made.
    """
    read = source.read(args.file)
    plan = planner.declare_source(read).plan
    # So that `kill` removes the unfinished file and the reader too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _check_options(args.claim, args.image)
        job, path = _split(args.source)
        destination = CopyDestination(_top(args.destination, args.source, path))
        api, team, location = _locate(read, plan, job, args.claim)
        pools = list(plan.pools.values())
        access = WorkspaceAccess(api, location, team=team, pools=pools, image=args.image, say=_say)
        with closing(access), _progress_bar() as on_progress:
            download = Download(access, destination, on_progress)
            download.run(path)
    except BadValue as error:
        return refuse(str(error))
    except (Unreachable, CommandFailed) as error:
        return refuse(f"cannot copy {args.source}: {error}")
    return _summarize(download.report, destination.top)


def _check_options(claim: str | None, image: str | None) -> None:
    if claim is not None and not DNS_SUBDOMAIN.fullmatch(claim):
        raise BadValue(
            f"--claim {claim!r} is not the name of a claim", "`trainstack status --claims` lists them"
        )
    if image == "":
        raise BadValue("--image is empty", "name an image, or leave the option out")


def _split(reference: str) -> tuple[str, str]:
    """The job of JOB:PATH, and the path in its normal form from the workspace."""
    job, colon, typed = reference.partition(":")
    if not (job and colon):
        raise BadValue(
            f"{reference!r} is not JOB:PATH", "write, for example, sft:adapter. `cp` only copies from jobs"
        )
    path = posixpath.relpath(posixpath.join(MOUNT_PATH, typed), MOUNT_PATH)
    if path.partition("/")[0] == "..":
        raise BadValue(f"{typed} is outside the workspace", f"name a path in {MOUNT_PATH}")
    if not path.isprintable():
        raise BadValue(f"{typed!r} has characters that cannot be printed", "copy the folder that holds it")
    return job, path


def _top(typed: str, reference: str, path: str) -> Path:
    """The copy's own path. As with `cp -r`, it goes into a folder that exists, and `FOLDER/.` is what that holds."""
    if not typed:
        raise BadValue("the destination is empty", "write . for this folder")
    destination, is_contents = Path(os.path.realpath(typed)), path == "." or reference.endswith("/.")
    if not destination.parent.is_dir():
        raise BadValue(f"there is no folder {destination.parent}", "make it first")
    if os.path.lexists(destination) and not (destination.is_dir() or destination.is_file()):
        raise BadValue(f"{typed} is neither a file nor a folder", "name one of those")
    is_folder = destination.is_dir() or typed.endswith(("/", os.sep))
    return destination / posixpath.basename(path) if is_folder and not is_contents else destination


def _locate(
    read: Source, plan: Plan, reference: str, claim: str | None
) -> tuple[Api, str, WorkspaceLocation]:
    """A client of the cluster, the job's team, and its workspace."""
    try:
        found = lookup.find(plan, reference)
    except lookup.UnknownJob as unknown:
        api = Api(find_target(plan.spec.cluster))
        places = lookup.places(plan, reference)
        left = _left_behind(api, list(places), job_names.name_of(reference), claim)
        if len(left) > 1:
            raise lookup.ambiguous(
                job_names.name_of(reference), [places[each.namespace] for each in left]
            ) from None
        if not left:
            raise BadValue(f"{unknown.message}, and no claim that one has left", unknown.remedy) from None
        return api, places[left[0].namespace], left[0]
    if found.is_sweep:
        names = [each["metadata"]["name"] for each in found.live] or [job.name for job in found.declared]
        raise BadValue(
            f"each job of {found.title} has a workspace of its own", f"name one: {in_a_line(names, 10)}"
        )
    location = workspace_location.of_live_job(found.api, found.namespace, found.name) if found.live else None
    if location and claim not in (None, location.claim):
        location = replace(location, job=None, claim=claim, sub_path=None)
    elif not location:
        location = _without_pods(read, found, claim)
    return found.api, found.team, location


def _without_pods(read: Source, found: lookup.Found, claim: str | None) -> WorkspaceLocation:
    """The workspace of a job of which the cluster has no pod and no JobSet, from its claims and the file."""
    job = plan_source(read).job_named(found.namespace, found.name) if found.declared else None
    pods = templates.pod_specs(job.run.runtime) if isinstance(job, JobPlan) else []
    declared = workspace_location.in_pods(found.namespace, found.name, pods)
    made = [each["metadata"]["name"] for each in job.run.claims] if isinstance(job, JobPlan) else []
    if declared and declared.claim not in made and not claim:
        return declared
    # A run may have got its claim under another name than the plan's.
    for left in _left_behind(found.api, [found.namespace], found.name, claim):
        return replace(left, pod=declared.pod if declared else None)
    if declared or claim:
        problem = f"namespace {found.namespace} has no claim {claim or f'of {found.title}'}"
        raise BadValue(problem, "`trainstack status --claims` lists those that are kept")
    raise BadValue(
        f"{found.title} has no workspace", "give it `workspace`, and have it save its results there"
    )


def _left_behind(api: Api, namespaces: list[str], job: str, chosen: str | None) -> list[WorkspaceLocation]:
    """From each namespace that has one, the chosen claim, or else the newest that was made for the job."""
    queries = list(map(claim_listing, namespaces))
    snapshot, found = Reader(api).snapshot(queries), []
    for query in snapshot.allowed(queries):
        claims = snapshot.named(query)
        names = [each["metadata"]["name"] for each in workspace_location.left_by(job, claims.values())]
        if chosen:
            names = [chosen] if chosen in claims else []
        if names and not chosen:
            others = f"; with --claim, there is also {in_a_line(names[:-1], 5)}" if names[:-1] else ""
            _say(f"reading claim {names[-1]}, which a run of job {job} has left{others}")
        found += [WorkspaceLocation(str(query.namespace), None, name) for name in names[-1:]]
    return found


@contextmanager
def _progress_bar() -> Iterator[Callable[[CopyReport], None]]:
    """A function that shows a copy's progress on standard error, if that is a terminal."""
    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    is_hidden = not sys.stderr.isatty()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, disable=is_hidden) as bar:
        task = bar.add_task("", total=None)
        yield lambda report: bar.update(task, total=report.total_bytes, completed=report.arrived_bytes)


def _summarize(report: CopyReport, top: Path) -> int:
    for note in first_few(report.notes, _MOST_LISTED):
        _say(f"left out: {note}")
    for failure in first_few(report.failures, _MOST_LISTED):
        _say(f"not copied: {failure}")
    amount = f"{counted(len(report.copied), 'file')}, {filesize.decimal(sum(report.copied.values()))}"
    print(visible(f"Copied {amount}, to {top}" + (". The copy is incomplete" if report.failures else "")))
    return 1 if report.failures else 0


def _say(message: str) -> None:
    print(visible(f"trainstack: {message}"), file=sys.stderr)
