"""trainstack run"""

import argparse
import gc
import random
import shlex
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from trainstack.analysis.verdicts import Report
from trainstack.findings import BadValue, Manifest, in_a_line
from trainstack.kube.quantity import counted
from trainstack.live.api import Api, find_target
from trainstack.live.snapshot import Denied, Unreachable
from trainstack.one_off import judging, request, submission
from trainstack.output.as_text import printable, refuse
from trainstack.plan import JobPlan, Plan, cost
from trainstack.preflight.admission import BY_POLICY
from trainstack.spec import job_names, source

#: As in Kubernetes' generated names: no vowels, so that no words arise, and no look-alikes.
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_MOST_NAMED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `run`."""
    parser.add_argument("file", type=Path, help="the cluster file")
    parser.add_argument("job", help="the job, sweep or template to copy, as NAME or TEAM/NAME")
    parser.add_argument(
        "-e", "--env", action="append", default=[], metavar="NAME=VALUE", help="set a variable of the copy"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set a key of the copy, such as numNodes=4 or workspace.size=1Ti; without a value, remove it",
    )
    parser.add_argument("--name", help="the copy's name. Default: the job's, with a random ending")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="print its logs, and exit with its result"
    )


def run(args: argparse.Namespace) -> int:
    """Submit a one-off copy of a job. Its name goes to standard output, unless the logs do.

    Exits 1 on an error in the job, or with `--follow` if it does not complete; and 2 if it cannot be submitted.
    """
    # So that `kill` takes a half-made job back too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = [*map(request.setting, args.set), *map(request.variable, args.env)]
        suffix = "".join(random.choices(_LETTERS, k=5))
        wanted = request.of_job(source.read(args.file), args.job, settings, args.name, suffix)
        plan = judging.plan(wanted)
        api = Api(find_target(plan.spec.cluster))
        judged = judging.against_cluster(wanted, plan, args.file, api)
        for finding in judged.findings:
            _say(f"{finding}\n")
        return _submit(api, plan, judged.jobs, wanted.name, args)
    except BadValue as error:
        return refuse(f"{args.file}: {error}")
    except Unreachable as error:
        return refuse(f"nothing was submitted: {error}")


def _submit(api: Api, plan: Plan, jobs: list[JobPlan], name: str, args: argparse.Namespace) -> int:
    team = jobs[0].team
    words = shlex.join(
        [str(args.file), job_names.qualified(team, name) if len(plan.spec.teams) > 1 else name]
    )
    ways = f"  logs: trainstack logs {words} --follow\n  stop: trainstack stop {words}"
    train_jobs = None
    try:
        train_jobs = submission.submit(api, [job.run for job in jobs], name)
        _say(_summary(plan, name, jobs))
        if not args.follow:
            _say(ways)
            print(name, flush=True)
        with suppress(Unreachable):
            submission.clear_abandoned(api, jobs[0].namespace)
        return _follow(api, name, train_jobs) if args.follow else 0
    except KeyboardInterrupt:
        _say(f"\n{name} goes on.\n{ways}" if train_jobs else "\nNothing was submitted.")
        return 130
    except Unreachable as error:
        if train_jobs:
            return refuse(f"cannot read the cluster: {error}\n{name} goes on.\n{ways}")
        return refuse(f"nothing was submitted: {error}{_about_rights(plan, team, error)}")


def _follow(api: Api, name: str, train_jobs: list[Manifest]) -> int:
    from trainstack.cli import logs

    # The command began as one of those that soon exit, and this may take days.
    gc.enable()
    title = f"{'sweep' if train_jobs[1:] else 'job'} {name}"
    return 0 if logs.show(api, title, train_jobs, follow=True).all_completed else 1


def _about_rights(plan: Plan, team: str, error: Unreachable) -> str:
    """The fix for a missing right. A policy's refusal has its own."""
    if not isinstance(error, Denied) or BY_POLICY.search(str(error)):
        return ""
    if plan.spec.teams[team].self_service:
        return f"\n  fix: log in as one of the `groups` of team {team}, and check that its `selfService` is deployed"
    return f"\n  fix: members may run jobs once `teams.{team}.selfService: true` is deployed"


def _summary(plan: Plan, name: str, jobs: list[JobPlan]) -> str:
    """Say what was submitted, and whether it starts now."""
    first, price = jobs[0], cost.of_job(plan, jobs[0])
    size = f"{counted(first.report.pods, 'pod')} and {counted(first.report.gpus, 'GPU')} on pool {first.pool}"
    size += "" if price is None else f", at {cost.spell(price)} an hour"
    outlooks = Counter(_outlook(job.report) for job in jobs)
    if jobs[1:]:
        text = f"Submitted sweep {name}: {len(jobs)} jobs, each of {size}."
        text += f" Of these, {', '.join(f'{count} {words}' for words, count in outlooks.items())}."
    else:
        text = f"Submitted {name}: {size}. It {_outlook(first.report)}."
    victims = [victim for job in jobs for victim in job.report.preempts]
    return text + (f" That evicts {in_a_line(victims, _MOST_NAMED)}." if victims else "")


def _outlook(report: Report) -> str:
    if report.verdict == "unknown":
        room = {True: "can get its quota now, and ", False: "will wait, and ", None: ""}[report.has_room]
        return f"{room}may or may not start: see the notes above"
    return "can start now" if report.verdict == "starts" else "will wait"


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
