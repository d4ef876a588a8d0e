"""Keep credentials that were written into a cluster file out of its review, which more people see."""

import re
from functools import lru_cache

HIDDEN = "(hidden)"

_WORD = r"(?:token|passw(?:or)?d|passphrase|secret|credentials?|kubeconfig|(?:api|access|private|secret|auth|license)[-_]?key)"
_NAME = re.compile(rf"(?:{_WORD}|dockerconfigjson|authorization|[-_.](?:pass|pwd|key))$", re.IGNORECASE)
#: A value ends where a shell's would, so that no command can hide behind one.
_VALUE = r"""[^\s;&|'"`$<>()-][^\s;&|'"`$<>()]*"""
#: Each keeps its first group, and hides the rest.
_IN_TEXT = [
    re.compile(r"(://)[^\s/@:]{0,200}:[^\s/@$][^\s/@]{0,500}(?=@)"),
    re.compile(rf"""({_WORD}=['"]?){_VALUE}""", re.IGNORECASE),
    re.compile(rf"""(--[\w-]{{0,40}}{_WORD} +['"]?){_VALUE}""", re.IGNORECASE),
    re.compile(rf"(Bearer ){_VALUE}"),
    re.compile(r"(PRIVATE KEY-----\s)[A-Za-z0-9+/=\s]+"),
    re.compile(r"\b(hf_|gh[pousr]_|github_pat_)[A-Za-z0-9_]{30,}"),
]
_FLAG = re.compile(rf"--[\w-]{{0,40}}{_WORD}", re.IGNORECASE)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable or a key is named like a credential: HF_TOKEN is, and MAX_TOKENS is not."""
    return bool(_NAME.search(name[-100:]))


@lru_cache(maxsize=4096)
def concealed(text: str) -> str:
    """Hide what looks like a credential within a text: a URL's password, TOKEN=..., a private key."""
    for pattern in _IN_TEXT:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def concealed_words(words: list[object]) -> list[object]:
    """Hide the credentials in a list such as a command, where one may follow its flag."""
    result: list[object] = []
    follows_flag = False
    for word in words:
        if follows_flag and re.fullmatch(_VALUE, str(word)):
            result.append(HIDDEN)
        else:
            result.append(concealed(word) if isinstance(word, str) else word)
        follows_flag = bool(_FLAG.fullmatch(str(word)))
    return result
