"""Make YAML of text that Helm, Jinja or envsubst has yet to expand. Every line keeps its number."""

import re

from trainstack.kube.names import UNEXPANDED, is_placeholder

# Each stops at the next opening mark, so that unclosed ones cost no more than one pass.
_GO = r"\{\{(?:(?!\{\{).)*?\}\}"
_JINJA = r"\{%(?:(?!\{%).)*?%\}"
_SHELL = r"\$\{[^{}\n]*\}"
_EXPRESSION = re.compile(f"{_GO}|{_JINJA}|{_SHELL}", re.DOTALL)
_COMMENT = re.compile(r"\{\{-? */\*")
_DIRECTIVE = re.compile(rf"^[ \t]*(?:(?:{UNEXPANDED}[ \t]*)+|\$[A-Za-z_]\w*[ \t]*)$", re.MULTILINE)
_PLACEHOLDER = re.compile(rf"{UNEXPANDED}|" r"\{\{|\$[{(A-Za-z_]|<[\w -]{1,100}>")


def has_placeholder(text: str) -> bool:
    """Whether the text holds a placeholder anywhere, as in job-$USER.

    Commands and variables hold such text for good.
    """
    return bool(_PLACEHOLDER.search(text))


def is_unfilled(text: str) -> bool:
    """Whether any part of the text is for a template engine or a reader to fill in."""
    return has_placeholder(text) or is_placeholder(text)


def mask(text: str) -> tuple[str, bool]:
    """Replace each template expression with a word, and blank the lines that hold only directives.

    Also returns whether there were such lines.
    """

    def word(match: re.Match[str]) -> str:
        line_ends = "\n" * match[0].count("\n")
        return line_ends if _COMMENT.match(match[0]) else UNEXPANDED + line_ends

    masked, directives = _DIRECTIVE.subn("", _EXPRESSION.sub(word, text))
    return masked, directives > 0
