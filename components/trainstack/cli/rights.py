"""trainstack rights"""

import argparse
import sys
from pathlib import Path

from trainstack.deploy import note, rights
from trainstack.deploy.project import ProjectStack
from trainstack.findings import BadValue, Invalid, Manifest, has_errors, in_a_line, suggest
from trainstack.kube import documents
from trainstack.output.as_text import printable, refuse
from trainstack.plan import Plan, plan_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `rights`."""
    parser.add_argument("purpose", choices=("deploy", "review"), help="whose rights to print")
    parser.add_argument("--stack", required=True, help="a stack of the project in the current folder")
    parser.add_argument("--group", action="append", default=[], help="a group that gets them")
    parser.add_argument("--user", action="append", default=[], help="a user who gets them")
    parser.add_argument(
        "--team",
        action="append",
        default=[],
        help="for `manage: jobs`, a team that has no job in the file yet",
    )


def run(args: argparse.Namespace) -> int:
    """Print the roles and bindings that deploying or reviewing a stack takes, for kubectl to apply.

    If the platform has an error it prints none, and exits 1.
    """
    if not (args.group or args.user):
        return refuse("name who gets the rights, with --group or --user")
    try:
        stack = ProjectStack.find(Path(), args.stack)
        plan = plan_file(stack.file)
        if has_errors(plan.platform_findings):
            raise Invalid(each for each in plan.platform_findings if each.severity == "error")
        made = _objects(args, stack, plan)
    except BadValue as error:
        return refuse(str(error))
    sys.stdout.buffer.write(documents.dump(made).encode())
    return 0


def _objects(args: argparse.Namespace, stack: ProjectStack, plan: Plan) -> list[Manifest]:
    name = f"trainstack:{args.purpose}:{stack.label}"
    subjects = [
        {"apiGroup": rights.RBAC, "kind": kind, "name": each}
        for kind, listed in (("Group", args.group), ("User", args.user))
        for each in listed
    ]
    if args.purpose == "deploy" and plan.spec.manage == "jobs":
        return rights.for_jobs(plan, name, subjects, _namespaces(plan, args.team), note.stub(stack))
    if args.team:
        raise BadValue("--team is for deploying a `manage: jobs` stack", "remove it")
    if args.purpose == "review":
        return rights.for_review(plan, name, subjects)
    if plan.releases:
        operators = in_a_line((each.operator for each in plan.releases), 10)
        print(
            printable(
                f"trainstack: the stack installs {operators} with Helm, which takes cluster-admin: the binding "
                f"{name}-helm grants that. Operators that are `installed` need none."
            ),
            file=sys.stderr,
        )
    return rights.for_platform(plan, name, subjects)


def _namespaces(plan: Plan, more_teams: list[str]) -> list[str]:
    spec = plan.spec
    if unknown := next((team for team in more_teams if team not in spec.teams), None):
        raise BadValue(f"the file has no team {unknown!r}", suggest(unknown, spec.teams))
    teams = {*more_teams, *(job.team for job in plan.jobs.values() if job.team in spec.teams)}
    if not teams:
        raise BadValue(
            "the file has no job, so it does not show whose stack this is", "name the team with --team"
        )
    return sorted(set(map(spec.namespace, teams)))
