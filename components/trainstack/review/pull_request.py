"""The one comment that stands for a cluster file on a GitHub pull request."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any
from urllib.parse import quote

import requests

_SECONDS = 30


class PullRequest:
    """A pull request, through GitHub's REST API. Its methods raise `requests.RequestException`."""

    def __init__(self, api: str, repository: str, number: int, token: str) -> None:
        self._api = api.rstrip("/")
        self._issues = f"/repos/{repository}/issues"
        self._comments = f"{self._issues}/{number}/comments"
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}

    def publish(self, subject: str, text: str, *, only_update: bool) -> None:
        """Make `text` our comment about the subject: rewrite the earlier one, or else add one."""
        marker = f"<!-- trainstack: {quote(subject, errors='replace').replace('--', '-%2D')[-500:]} -->"
        body = f"{marker}\n{text}"
        marked = (each for each in self._every_comment() if (each.get("body") or "").startswith(marker))
        earlier = next(filter(self._is_ours, marked), None)
        if earlier and earlier["body"].strip() != body.strip():
            self._send("PATCH", f"{self._issues}/comments/{earlier['id']}", json={"body": body})
        elif not earlier and not only_update:
            self._send("POST", self._comments, json={"body": body})

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        response = requests.request(
            method, self._api + path, headers=self._headers, timeout=_SECONDS, **options
        )
        response.raise_for_status()
        return response

    def _every_comment(self) -> Iterator[dict[str, Any]]:
        for page in count(1):
            response = self._send("GET", self._comments, params={"per_page": 100, "page": page})
            yield from response.json()
            if "next" not in response.links:
                return

    def _is_ours(self, comment: dict[str, Any]) -> bool:
        """Anyone can paste the marker, and could then edit a review that we wrote into their comment."""
        author = comment.get("user") or {}
        return author.get("type") != "User" or author.get("login") == self._login

    @cached_property
    def _login(self) -> str | None:
        """Whose token it is; None for a workflow's or an app's, which may not ask."""
        try:
            return str(self._send("GET", "/user").json()["login"])
        except requests.HTTPError:
            return None
