"""trainstack comment"""

import argparse
import json
import os
from pathlib import Path

import requests

from trainstack.findings import Invalid
from trainstack.output import for_ci, job_table
from trainstack.output.as_text import refuse
from trainstack.plan import plan_source
from trainstack.review import as_markdown, baseline
from trainstack.review.pull_request import PullRequest
from trainstack.review.summary import Review
from trainstack.spec import committed, source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `comment`."""
    parser.add_argument("file", type=Path, help="the cluster file, in the pull request's checkout")


def run(args: argparse.Namespace) -> int:
    """Review a pull request from GitHub Actions: comment on it, annotate its lines, and write the run's summary.

    Exits 1 if the plan has errors, and 2 if no review could be made or GitHub failed to take it.
    """
    event_path = os.environ.get("GITHUB_EVENT_PATH")
    pull = json.loads(Path(event_path).read_bytes()).get("pull_request") if event_path else None
    if not pull:
        return refuse("this runs in GitHub Actions, on pull_request; elsewhere use `plan --base-ref main`")
    try:
        text, annotations, is_news = _review(args.file, pull["base"]["sha"], pull["head"]["sha"])
    except committed.GitError as error:
        return refuse(str(error))
    print(annotations, end="")
    print(text)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as stream:
            stream.write(f"{text}\n")

    api = os.environ.get("GITHUB_API_URL", "https://api.github.com")
    pull_request = PullRequest(
        api, os.environ["GITHUB_REPOSITORY"], pull["number"], os.environ.get("GITHUB_TOKEN", "")
    )
    try:
        pull_request.publish(os.path.normpath(args.file), text, only_update=not is_news)
    except requests.RequestException as error:
        if not _is_read_only(error.response):
            return refuse(f"cannot comment on the pull request: {error}")
        print(
            "::warning::The token may not comment, so the review is only in this run's summary. "
            "That is so for forks and Dependabot; otherwise grant `pull-requests: write`."
        )
    return int(bool(annotations))


def _review(file: Path, base: str, head: str) -> tuple[str, str, bool]:
    """The comment, the annotations of its errors, and whether there is anything to tell."""
    try:
        read = source.read(file)
        earlier = baseline.read_commit(file, _base_commit(file, base, head))
        plan = plan_source(read, earlier.plan)
    except Invalid as error:
        return as_markdown.failure(error.findings), for_ci.github(error.findings), True
    review = Review(earlier, plan, read)
    review.add_foreseen_findings()
    mask = job_table.name_masker(plan, earlier.plan) or str
    errors = [each for each in plan.findings if each.severity == "error"]
    return mask(as_markdown.comment(review)), mask(for_ci.github(errors)), bool(review.items or errors)


def _base_commit(file: Path, base: str, head: str) -> str:
    try:
        return committed.base_commit(file.parent, base, head)
    except committed.GitError as error:
        advice = "Run on pull_request, and give actions/checkout `fetch-depth: 0`"
        raise committed.GitError(f"{error}. {advice}") from None


def _is_read_only(response: requests.Response | None) -> bool:
    """Whether GitHub refused for lack of a right. It refuses a client that asks too often with 403 too."""
    return response is not None and response.status_code == 403 and "rate limit" not in response.text.lower()
