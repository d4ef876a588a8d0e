"""Report each trouble once, in a GitHub issue, and close the issue when its troubles are over.

An issue's first line lists the keys of what it has reported. Nothing else remembers them, so a run that is
killed at any point loses no report.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from trainstack.deploy import markdown
from trainstack.deploy.project import ProjectStack
from trainstack.deploy.troubles import NOT_DEPLOYED, Trouble
from trainstack.review.github import GitHubClient
from trainstack.spec import revision

LABEL = "trainstack"
#: GitHub limits how fast issues are made. The rest are left to the next run.
_MOST_AT_ONCE = 10
#: A body holds 65,536 characters. A key takes 11, and a sweep has at most a few thousand jobs.
_DETAIL_CHARACTERS, _MOST_KEYS = 12_000, 4_000
#: For so long after someone has closed an issue, each run looks whether its trouble is over.
_WATCHED = timedelta(days=30)


@dataclass(frozen=True)
class _Issue:
    number: int
    #: The hash of its troubles' subject. People may edit its title.
    subject: str
    keys: list[str]
    #: The body after the first line.
    text: str


class IssueTracker:
    """The issues of one stack. Its methods raise `requests.RequestException`."""

    def __init__(
        self, github: GitHubClient, stack: ProjectStack, run_url: str, conceal: Callable[[str], str]
    ) -> None:
        self._github, self._stack, self._run_url, self._conceal = github, stack, run_url, conceal
        self._marker = f"<!-- trainstack deploy {stack.label}"
        self._open = list(self._list(state="open"))

    def report(self, troubles: Sequence[Trouble]) -> Iterator[str]:
        """Report the troubles that no issue has, open or closed. Yields what was done, in words."""
        fresh = _unreported(troubles, self._open)
        if fresh:
            earliest = min(trouble.not_before for trouble in fresh)
            fresh = _unreported(
                fresh, list(self._list(state="closed", **({"since": earliest} if earliest else {})))
            )
        by_subject = defaultdict(list)
        for trouble in fresh:
            by_subject[trouble.subject].append(trouble)
        for subject in list(by_subject)[:_MOST_AT_ONCE]:
            yield f"{subject}: reported in #{self._tell(subject, by_subject[subject][:_MOST_KEYS])}."

    def _tell(self, subject: str, troubles: list[Trouble]) -> int:
        """Add the troubles to their subject's open issue, or to a new one. Returns its number."""
        details = markdown.block(
            self._conceal("\n".join(each.detail for each in troubles)), _DETAIL_CHARACTERS
        )
        text = f"{details}\n\n{self._conceal(troubles[0].advice)}\n\nSeen by [this run]({self._run_url})."
        topic, keys = revision.digest(subject), [each.key for each in troubles]
        for issue in self._open:
            if issue.subject == topic and len(issue.keys) + len(keys) <= _MOST_KEYS:
                # A comment notifies people, and an edit does not.
                path = f"{self._github.issues}/{issue.number}"
                self._github.send("POST", f"{path}/comments", json={"body": text})
                self._github.send(
                    "PATCH", path, json={"body": self._body(topic, issue.keys + keys, issue.text)}
                )
                return issue.number
        title = f"[{self._stack.name}] {subject}"
        new = {"title": title, "body": self._body(topic, keys, text), "labels": [LABEL]}
        return int(self._github.send("POST", self._github.issues, json=new).json()["number"])

    def close_others(self, troubles: Collection[Trouble], *, knows_jobs: bool) -> Iterator[str]:
        """Close the issues whose subjects have no trouble now. Yields what was done, in words."""
        current = {revision.digest(trouble.subject) for trouble in troubles}
        lately = f"{datetime.now(UTC) - _WATCHED:%Y-%m-%dT%H:%M:%SZ}"
        closed_by_hand = [issue for issue in self._list(state="closed", since=lately) if issue.keys]
        for issue in (*self._open, *closed_by_hand):
            if issue.subject in current or not (knows_jobs or issue.subject == revision.digest(NOT_DEPLOYED)):
                continue
            # Without its keys, so that the same trouble is news if it comes back.
            changes = {"state": "closed", "body": self._body(issue.subject, [], issue.text)}
            self._github.send("PATCH", f"{self._github.issues}/{issue.number}", json=changes)
            yield f"The trouble of #{issue.number} is over, and the issue is closed."

    def _body(self, subject: str, keys: list[str], text: str) -> str:
        return f"{' '.join([self._marker, subject, *keys])} -->\n{text}"

    def _list(self, **filters: str) -> Iterator[_Issue]:
        pattern = re.compile(rf"{re.escape(self._marker)} (\w+)([ \w]*) -->\s*(.*)", re.DOTALL)
        for each in self._github.every(self._github.issues, labels=LABEL, **filters):
            if (match := pattern.match(each.get("body") or "")) and self._github.is_ours(each):
                yield _Issue(each["number"], match[1], match[2].split(), match[3])


def _unreported(troubles: Sequence[Trouble], issues: Sequence[_Issue]) -> list[Trouble]:
    reported = {key for issue in issues for key in issue.keys}
    return [trouble for trouble in troubles if trouble.key not in reported]
