"""trainstack deploy"""

import argparse
import os
from pathlib import Path

import requests

from trainstack.deploy import cycle, settings
from trainstack.deploy.cycle import Cycle
from trainstack.deploy.issues import IssueTracker
from trainstack.deploy.project import ProjectStack
from trainstack.findings import BadValue, Invalid
from trainstack.output.as_text import printable, refuse
from trainstack.plan.planner import declare_source
from trainstack.review.github import GitHubClient
from trainstack.spec import source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `deploy`."""
    parser.add_argument("--stack", required=True, help="a stack of the project in the current folder")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--force", action="store_true", help="run Pulumi even if there seems to be nothing to do"
    )
    choice.add_argument(
        "--prepare",
        choices=("deploy", "review"),
        help="deploy nothing: say what that workflow lacks, or else give its login the cluster's name and place",
    )


def run(args: argparse.Namespace) -> int:
    """Run `pulumi up` if there is anything to do. In GitHub Actions, write the summary and report troubles.

    Exits 1 if the deploy has failed, and 2 if a setting is missing or GitHub has refused a report.
    A job that has failed does not fail the run.
    """
    try:
        stack = ProjectStack.find(Path(), args.stack)
        if args.prepare:
            return _prepare(stack, args.prepare)
    except BadValue as error:
        return refuse(f"{error}")
    force = args.force or os.environ.get("GITHUB_EVENT_NAME") == "workflow_dispatch"
    done = cycle.run(stack, force=force, show=lambda line: print(line, flush=True))
    refusal = _report(done) if os.environ.get("GITHUB_ACTIONS") else None
    _summarise(cycle.summary(done))
    return refuse(refusal) if refusal else int(done.state == "failed")


def _prepare(stack: ProjectStack, workflow: str) -> int:
    try:
        cluster = declare_source(source.read(stack.file)).plan.spec.cluster
    except (Invalid, OSError):
        # No output, so there is no login. The step that deploys or reviews reports the fault.
        return 0
    lacking = list(settings.lacking_to_log_in(stack, cluster, os.environ))
    if workflow == "deploy":
        lacking += settings.lacking_for_state(stack, os.environ)
    if lacking:
        listed = "\n".join(f"- {each}" for each in lacking)
        _summarise(printable(f"**The {workflow} workflow of stack `{stack.name}` lacks:**\n\n{listed}"))
        return 2
    outputs = "".join(f"{name}={value}\n" for name, value in settings.for_login(cluster).items())
    print(printable(outputs), end="")
    _append("GITHUB_OUTPUT", outputs)
    return 0


def _report(done: Cycle) -> str | None:
    """Open and close issues. Returns why GitHub has refused."""
    env = os.environ
    repository = env["GITHUB_REPOSITORY"]
    github = GitHubClient(env["GITHUB_API_URL"], repository, env.get("GITHUB_TOKEN", ""))
    run_url = f"{env['GITHUB_SERVER_URL']}/{repository}/actions/runs/{env['GITHUB_RUN_ID']}"
    try:
        tracker = IssueTracker(github, done.stack, run_url, done.conceal)
        done.remarks.extend(tracker.report(done.to_report))
        done.remarks.extend(tracker.close_others(done.troubles, knows_jobs=done.state != "failed"))
    except requests.RequestException as error:
        advice = "Turn on the repository's issues, and grant the workflow `issues: write`"
        done.remarks.append(
            f"GitHub has refused a request for issues, so the next run tries again. {advice}."
        )
        return done.conceal(f"cannot report in an issue: {error}") if done.to_report else None
    return None


def _summarise(text: str) -> None:
    print(text)
    _append("GITHUB_STEP_SUMMARY", f"{text}\n")


def _append(variable: str, text: str) -> None:
    """Add to one of the files through which a step talks to GitHub Actions, if this runs there."""
    if path := os.environ.get(variable):
        with Path(path).open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(text)
