"""The one comment that stands for a cluster file on a GitHub pull request."""

from urllib.parse import quote

from trainstack.review.github import GitHubClient


class PullRequest:
    """A pull request, through GitHub's REST API. Its methods raise `requests.RequestException`."""

    def __init__(self, api: str, repository: str, number: int, token: str) -> None:
        self._github = GitHubClient(api, repository, token)
        self._comments = f"{self._github.issues}/{number}/comments"

    def publish(self, subject: str, text: str, *, only_update: bool) -> None:
        """Make `text` our comment about the subject: rewrite the earlier one, or else add one."""
        github = self._github
        marker = f"<!-- trainstack: {quote(subject, errors='replace').replace('--', '-%2D')[-500:]} -->"
        body = f"{marker}\n{text}"
        marked = (
            each for each in github.every(self._comments) if (each.get("body") or "").startswith(marker)
        )
        earlier = next(filter(github.is_ours, marked), None)
        if earlier and earlier["body"].strip() != body.strip():
            github.send("PATCH", f"{github.issues}/comments/{earlier['id']}", json={"body": body})
        elif not earlier and not only_update:
            github.send("POST", self._comments, json={"body": body})
