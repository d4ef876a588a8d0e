"""Users' text, and the output of programs, as Markdown that stays text and holds no known secret."""

import re
from collections.abc import Callable, Mapping

from trainstack import secrets
from trainstack.output import job_table
from trainstack.output.as_text import printable
from trainstack.plan import Plan

#: Shorter values would be found in any text.
_SHORTEST_SECRET = 6


def concealer(env: Mapping[str, str], plan: Plan | None = None) -> Callable[[str], str]:
    """Make a function that hides the environment's secrets, the credentials that we recognise, and jobs' names that hold one.

    GitHub masks its secrets in a log, and not in an issue.
    """
    values = [value for name, value in env.items() if secrets.is_secret_name(name) and name != "KUBECONFIG"]
    known = sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)
    mask_names = job_table.name_masker(plan) or str

    def conceal(text: str) -> str:
        for value in known:
            text = text.replace(value, secrets.HIDDEN)
        return printable(mask_names(secrets.concealed(text)))

    return conceal


def block(text: str, most_characters: int) -> str:
    """Put text in a code block, in which no markup, link or mention takes effect. A long one loses its middle."""
    text = printable(text.strip("\n"))
    if (excess := len(text) - most_characters) > 0:
        half = most_characters // 2
        text = f"{text[:half]}\n... {excess:,} characters are left out ...\n{text[-half:]}"
    # No run of backticks may be as long as the fence.
    text = re.sub("`{10,}", lambda run: f"({len(run[0])} backticks)", text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
