"""The kubelet's expansion of `$(NAME)` and `$$` in a container's command, args and variables.

Follows third_party/forked/golang/expansion of Kubernetes. Reading from the left, `$$` becomes `$`.
`$(` up to the next `)` is a reference, which stays as it is unless the variable is defined.
"""

import re
from collections.abc import Callable, Container

#: A reference that is never closed runs to the end here, so that the text is read only once.
_TOKEN = re.compile(r"\$\$|\$\([^)]*\)?|\$(?=[^\x00-\x7f])")
_TOKEN_WITHOUT_REFERENCES = re.compile(r"\$\$|\$(?=[^\x00-\x7f])")


def _rewrite(text: str, dollars: Callable[[str], str], reference: Callable[[str], str] = str) -> str:
    """The text with its `$$` and its references each put through a function."""
    if "$" not in text:
        return text

    def rewrite(match: re.Match[str]) -> str:
        token = match[0]
        if not token.startswith("$("):
            return dollars(token)
        if token.endswith(")"):
            return reference(token)
        # Not `rewrite` again: a function that refers to itself is freed only by the collector, which may be off.
        return _TOKEN_WITHOUT_REFERENCES.sub(lambda inner: dollars(inner[0]), token)

    return _TOKEN.sub(rewrite, text)


def expand(written: str, value_of: Callable[[str], str | None]) -> str:
    """The text that the container gets.

    `value_of` gives None for a variable that is not defined.
    """

    def reference(token: str) -> str:
        value = value_of(token[2:-1])
        return token if value is None else value

    return _rewrite(written, lambda _: "$", reference)


def escape(typed: str) -> str:
    """Escape text for a manifest, so that it arrives as typed and only its references are expanded.

    A `$` before a character outside ASCII is doubled too, as the kubelet would garble that character.
    """
    return _rewrite(typed, lambda dollars: dollars * 2)


def unescape(written: str, defined: Container[str]) -> str | None:
    """Undo `escape`: the text to type for what a manifest holds, or None if no text means the same.

    `$$(NAME)` of a defined variable is such a text: typed with one `$` it would be expanded.
    """

    def meaning(text: str) -> str:
        return _rewrite(text, lambda _: "$", lambda token: f"\0{token}" if token[2:-1] in defined else token)

    typed = _rewrite(written, lambda _: "$")
    return typed if meaning(escape(typed)) == meaning(written) else None
