"""trainstack comment"""

import argparse
import json
import os
from pathlib import Path

import requests

from trainstack.cli import reviewing
from trainstack.cli.reviewing import PlannedFile
from trainstack.findings import BadValue, Invalid
from trainstack.live.api import Api, find_target
from trainstack.live.snapshot import Unreachable
from trainstack.output import for_ci
from trainstack.output.as_text import refuse, visible
from trainstack.review import as_markdown, baseline
from trainstack.review.baseline import Baseline
from trainstack.review.pull_request import PullRequest
from trainstack.review.summary import Review
from trainstack.spec import committed, source, validation
from trainstack.spec.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `comment`."""
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="a cluster file, in the pull request's checkout"
    )


def run(args: argparse.Namespace) -> int:
    """Review a pull request from GitHub Actions: comment on it, annotate its lines, and write the run's summary.

    Exits 1 if the plan has errors, and 2 if no review could be made or GitHub failed to take it.
    """
    event_path = os.environ.get("GITHUB_EVENT_PATH")
    pull = json.loads(Path(event_path).read_bytes()).get("pull_request") if event_path else None
    if not pull:
        return refuse("this runs in GitHub Actions, on pull_request; elsewhere use `plan --base-ref main`")
    try:
        text, annotations, is_news = _comment(args.files, pull["base"]["sha"], pull["head"]["sha"])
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
        pull_request.publish(os.path.normpath(args.files[0]), text, only_update=not is_news)
    except requests.RequestException as error:
        if not _is_read_only(error.response):
            return refuse(f"cannot comment on the pull request: {error}")
        print(
            "::warning::The token may not comment, so the review is only in this run's summary. "
            "That is so for forks and Dependabot; otherwise grant `pull-requests: write`."
        )
    return int(bool(annotations))


def _comment(files: list[Path], base: str, head: str) -> tuple[str, str, bool]:
    """The comment, the annotations of its errors, and whether there is anything to tell."""
    results = {os.path.normpath(file): _review(file, base, head) for file in reviewing.each_once(files)}
    reviews, mask = list(reviewing.reviews(results)), reviewing.masker(results.values()) or str
    errors = dict.fromkeys(error for each in reviews for error in as_markdown.errors_of(each))
    is_news = bool(errors) or any(each.items for each in reviews if isinstance(each, Review))
    return mask(as_markdown.comment(*reviews, says_basis=True)), mask(for_ci.github(errors)), is_news


def _review(file: Path, base: str, head: str) -> PlannedFile | Invalid:
    """Review a file against its cluster, or without it if that cannot be read."""
    try:
        read = source.read(file)
        with baseline.of_commit(file, _base_commit(file, base, head)) as earlier:
            try:
                planned = _against_cluster(file, read, earlier)
            except (Unreachable, BadValue) as error:
                print(visible(f"The cluster of {file} is not read: {error}"))
                planned = reviewing.offline(read, earlier)
    except Invalid as error:
        return error
    planned.compare()
    return planned


def _against_cluster(file: Path, read: Source, earlier: Baseline) -> PlannedFile:
    """Plan a file against its cluster. Raises Unreachable or BadValue if that does not show its runs."""
    cluster = validation.validate(read)[0].cluster
    # Always the runner's kubeconfig: a pull request's could name any program as its credential plugin.
    reader = Api(find_target(cluster.model_copy(update={"kubeconfig": None})))
    planned = reviewing.live(file, read, earlier, reader=reader)
    if planned.history is None:
        raise Unreachable(planned.unread_because)
    return planned


def _base_commit(file: Path, base: str, head: str) -> str:
    try:
        return committed.base_commit(file.parent, base, head)
    except committed.GitError as error:
        advice = "Run on pull_request, and give actions/checkout `fetch-depth: 0`"
        raise committed.GitError(f"{error}. {advice}") from None


def _is_read_only(response: requests.Response | None) -> bool:
    """Whether GitHub refused for lack of a right. It refuses a client that asks too often with 403 too."""
    return response is not None and response.status_code == 403 and "rate limit" not in response.text.lower()
