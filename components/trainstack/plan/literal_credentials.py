"""Warn of the credentials that a job or a runtime has as text."""

from pydantic import BaseModel

from trainstack import secrets
from trainstack.findings import Finding, KeyPath, Rule

LITERAL_CREDENTIAL = Rule(
    "literal-credential",
    "warning",
    "A job or a runtime has a credential as text, which the repository, Pulumi's state and the cluster then show.",
    "put it in a Secret, and name that in `secretEnv`",
)


def findings(path: KeyPath, entry: BaseModel) -> list[Finding]:
    """A warning for each key of the entry that holds a credential."""
    written = entry.model_dump(by_alias=True, exclude_defaults=True, warnings=False)
    places = dict.fromkeys(place for place, _ in secrets.find(written))
    message = (
        "this looks like a credential, and anyone who can read the file, the state or the job would see it"
    )
    return [LITERAL_CREDENTIAL.at((*path, *place), message, _remedy(place)) for place in places]


def _remedy(place: KeyPath) -> str:
    start = "revoke it if it was committed; put it in a Secret"
    if place[-2:-1] in (("env",), ("sweep",)):
        return f"{start}, and write `secretEnv: {{{place[-1]}: {{name: SECRET, key: KEY}}}}`"
    if place[0] in ("command", "args"):
        return f"{start}, name that in `secretEnv`, and write $(VARIABLE) here"
    return f"{start}, and name that in `secretEnv`"
