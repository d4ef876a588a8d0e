"""A client of one repository in GitHub's REST API."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any

import requests

_SECONDS = 30


class GitHubClient:
    """Sends requests with a token. Its methods raise `requests.RequestException`."""

    def __init__(self, api: str, repository: str, token: str) -> None:
        self._api = api.rstrip("/")
        #: The path of the repository's issues, of which pull requests are a kind.
        self.issues = f"/repos/{repository}/issues"
        self._headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"}

    def send(self, method: str, path: str, **options: Any) -> requests.Response:
        """Make one request."""
        response = requests.request(
            method, self._api + path, headers=self._headers, timeout=_SECONDS, **options
        )
        response.raise_for_status()
        return response

    def every(self, path: str, **filters: str) -> Iterator[dict[str, Any]]:
        """List the items of all pages."""
        for page in count(1):
            response = self.send("GET", path, params={**filters, "per_page": "100", "page": str(page)})
            yield from response.json()
            if "next" not in response.links:
                return

    def is_ours(self, written: dict[str, Any]) -> bool:
        """Whether we wrote a comment or an issue. Anyone can paste our marker into one that they may edit."""
        author = written.get("user") or {}
        return author.get("type") != "User" or author.get("login") == self._login

    @cached_property
    def _login(self) -> str | None:
        """Whose token it is; None for a workflow's or an app's, which may not ask."""
        try:
            return str(self.send("GET", "/user").json()["login"])
        except requests.HTTPError:
            return None
