"""Recognise credentials that were written out as text, to warn of them and to keep them out of all output.

One is known by its own form, by the words before it in a command, or by the name that it is given.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

HIDDEN = "(hidden)"


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


#: A name that ends in one of these is a credential's.
_CERTAIN_ENDINGS = (
    *("token", "password", "passwd", "passphrase", "secret", "credential", "credentials", "authorization"),
    *("apikey", "accesskey", "secretkey", "privatekey", "kubeconfig", "dockerconfigjson"),
)
#: These mean a credential after one of `_OWNERS`. Elsewhere they may, as in TEXT_KEY or FORWARD_PASS.
_AMBIGUOUS = _set("key pass pwd pat auth")
_OWNERS = _set(
    "api access private secret auth license account encryption signing ssh db admin user smtp"
    " wandb hf openai anthropic comet ngc kaggle aws azure git github gh gitlab"
)
#: These only tell one credential from another, as in HF_TOKEN_READ.
_QUALIFIERS = _set("read write ro rw readonly prod dev staging test ci old new backup value b64 base64")
#: A name that ends in one of these says something about a credential, and holds none.
_ABOUT = _set("name names path file dir url uri endpoint id ids arn ref type env var header stdin")
#: After one of these, a token is a language model's, and a key is an index's.
_HARMLESS = _set(
    "bos eos eot pad padding unk mask sep cls special start stop end image video audio placeholder"
    " per max min num first last next cache sort partition public"
)
#: A name with one of these turns something on or off, as --use_auth_token does.
_SWITCHES = _set("use no disable enable require")

#: What stands for a credential without being one: a reference, a path, a switch, or a tokenizer's <eos>.
#: A secret key of AWS is no path, although it may begin with a slash: it has 40 characters, of both cases.
_NO_LITERAL = re.compile(
    r"\$+[({]|\$[A-Z_]+$|\{|<|\[|\(hidden\)|(?:os|args|self|cfg|config|tokenizer)\."
    r"|(?!(?=.*[a-z][A-Z])[A-Za-z0-9/]{40}$)~?\.{0,2}/[\w./-]{0,200}$"
    r"|(?i:true|false|none|null|yes|no|on|off|0|1|not-known-yet|)$"
)
#: Letters and digits in a row that a person would write: text, v2, 4096, 1e, 7B, 8x7b.
_READABLE = re.compile(r"[A-Za-z]{1,19}\d{0,4}|\d{1,15}[A-Za-z]{0,6}|\d+x\d+[bB]")
#: A value ends where a shell's would, so that no command can hide behind one.
_VALUE = r"""[^\s;&|'"`$<>()\\-][^\s;&|'"`<>()\\]*"""
#: So much of a value is enough to judge it by.
_JUDGED = 200

#: Tokens whose issuers give them a form of their own. The group is what follows the prefix.
TOKEN_FORMS = (
    r"\b(?:hf_|gh[pousr]_|npm_|dapi(?=[0-9a-f]{32}))([A-Za-z0-9]{30,})",
    r"\b(?:github_pat_|glpat-|dckr_pat_|wandb_v1_|nvapi-|pypi-AgE|xox[abeprs]-|ya29\.|AIza)([\w.-]{20,})",
    r"(?<![\w-])sk-((?:ant-|proj-|svcacct-)[\w-]{20,}|[A-Za-z0-9]{32,})",
    r"\bA[KS]IA([0-9A-Z]{16})\b",
    r"(?<![\w-])eyJ([\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})",
)
#: In each of these, the group is the credential.
_FORMS = (
    *TOKEN_FORMS,
    r"PRIVATE KEY(?: BLOCK)?-----(?:[ \r\n]|\\n)+([A-Za-z0-9+/=][A-Za-z0-9+/= \r\n\\]*)",
    r"://([^\s/@:]{0,200}:[^\s/@${<][^\s/@]{0,500})@",
    r"https?://([\w.~%-]{16,500}):?@",
    r"hooks\.slack\.com/services/([\w/]{20,})",
    r"[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=([\w%+/=]{16,})",
    rf"\bBearer ({_VALUE})",
    rf"(?i:authorization: *(?:basic|token)) ({_VALUE})",
    rf"\bwandb\s+login\s+(?:--(?:host[=\s]\S{{1,200}}|\w{{1,20}})\s+){{0,4}}['\"]?(?!http)({_VALUE})",
    rf"\blogin\s[^\n;&|]{{0,200}}?(?<=\s)-p\s+['\"]?({_VALUE})",
    rf"\bcurl\s[^\n;&|]{{0,200}}?(?<=\s)(?:-u|--user)\s+['\"]?[^\s:]{{1,100}}:({_VALUE})",
)
_NAME = r"(?<![\w-])([\w-]{1,100})"
#: Ways to give a value a name. The group is the name, and the value follows.
_NAMINGS = (
    rf"""{_NAME}=['"]?""",
    r"""(?<![\w-])--([\w.-]{1,100})[ \t\x1f]+['"]?""",
    rf"""{_NAME}\\?['"]: *\\?['"]""",
    r"""(?:-H|--header)\s+['"](?!(?i:authorization))([\w-]{1,100}): *""",
    r"""configure\s+set\s+(\w{1,100})\s+['"]?""",
)
#: More of those, which only a file of settings has. In a sentence they would mislead.
_NAMINGS_IN_FILES = (
    rf"""{_NAME}['"]?[ \t]*[:=][ \t]*['"]?""",
    r"""\bname['"]?: *['"]?([\w-]{1,100})['"]?[,\s]+['"]?value['"]?: *['"]?""",
)
#: Any text that one of the patterns matches has one of these, and most texts have none.
_HINTS = (
    "token|pass|pwd|secret|credential|auth|key|pat|config|login|curl|bearer|sig|slack|@"
    "|hf_|gh._|npm_|dapi|wandb_|api-|pypi-|xox|ya29|aiza|sk-|a[ks]ia|eyj"
)
#: The mappings whose keys are names that the user chose.
_BY_NAME = _set("env secretEnv secret_env sweep podAnnotations annotations volumeAttributes stringData")
#: Joins a command's words. A pattern takes it for a space.
_BETWEEN_WORDS = "\x1f"

#: Patterns are compiled when first used, as most commands never need them.
_compiled = cache(re.compile)


@lru_cache(maxsize=4096)
def _certainty(name: str) -> int:
    """2 if the name is a credential's, 1 if it may be, and 0 if it is not."""
    words = re.findall(r"[a-z][a-z0-9]*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-100:]).lower())
    while len(words) > 1 and words[-1] in _QUALIFIERS:
        words.pop()
    if not words or words[-1] in _ABOUT or _SWITCHES.intersection(words):
        return 0
    certainty = 0
    for index, word in enumerate(words):
        before, word = words[index - 1] if index else "", word.rstrip("0123456789")
        if before in _HARMLESS:
            continue
        if word.endswith(_CERTAIN_ENDINGS) or (word in _AMBIGUOUS and before in _OWNERS):
            certainty = 2 if index == len(words) - 1 else 1
        elif word in _AMBIGUOUS:
            certainty = 1
    return certainty


def is_secret_name(name: str) -> bool:
    """Whether a name is a credential's, whatever its value: HF_TOKEN is, and MAX_TOKENS and EOS_TOKEN are not."""
    return _certainty(name) == 2


def is_credential(name: str, value: object) -> bool:
    """Whether a named value is a credential. Where the name leaves that open, it is if it reads like no word."""
    certainty = _certainty(name)
    if not certainty or not isinstance(value, str | int):
        return False
    text = str(value)[:_JUDGED].strip()
    if _NO_LITERAL.match(text):
        return False
    is_readable = "://" in text or all(map(_READABLE.fullmatch, re.findall("[A-Za-z0-9]+", text)))
    return certainty == 2 or not is_readable


def _spans(text: str, namings: Sequence[str] = _NAMINGS) -> Iterator[tuple[int, int]]:
    """Where the text has credentials. The spans may overlap."""
    if not _compiled(_HINTS).search(text.lower()):
        return
    for form in _FORMS:
        yield from (match.span(1) for match in _compiled(form).finditer(text))
    value_at = _compiled(_VALUE).match
    for naming in namings:
        end = 0
        for match in _compiled(naming).finditer(text):
            start = match.end()
            value = start >= end and _certainty(match[1]) and value_at(text, start, start + _JUDGED)
            # A bracket after it makes it code, as in token=read_token().
            if value and not text.startswith("(", value.end()) and is_credential(match[1], value[0]):
                end = (value_at(text, start) or value).end()
                yield start, end


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts: list[str] = []
    end = 0
    for start, stop in sorted(spans):
        if start >= end:
            parts += (text[end:start], HIDDEN)
        end = max(end, stop)
    return "".join([*parts, text[end:]])


@lru_cache(maxsize=4096)
def concealed(text: str) -> str:
    """Hide the credentials within a text: a URL's password, TOKEN=..., a private key."""
    return _without(text, _spans(text))


def concealed_settings(text: str) -> str:
    """Hide the credentials in lines of a file such as YAML, where `NAME: value` names one too."""
    return _without(text, _spans(text, (*_NAMINGS, *_NAMINGS_IN_FILES)))


def concealed_value(name: str, value: str) -> str:
    """Hide a variable's value if it is a credential, and otherwise those within it."""
    return HIDDEN if is_credential(name, value) else concealed(value)


def concealed_words(words: Sequence[Any]) -> list[Any]:
    """Hide the credentials in a list such as a command, where one may follow its flag."""
    texts = [str(word).replace(_BETWEEN_WORDS, " ") for word in words]
    shown = concealed(_BETWEEN_WORDS.join(texts)).split(_BETWEEN_WORDS)
    return [
        word if text == hidden else hidden for word, text, hidden in zip(words, texts, shown, strict=False)
    ]


def find(data: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Yield each credential in the data of a cluster file or a manifest, after its path."""
    if isinstance(data, str):
        if concealed(data) != data:
            yield from ((path, data[start:end]) for start, end in _spans(data))
    elif isinstance(data, dict):
        for key, value in data.items():
            name = data.get("name") if key == "value" else key if path and path[-1] in _BY_NAME else None
            values = value if isinstance(value, list) else [value]
            named = [each for each in values if is_credential(name, each)] if isinstance(name, str) else []
            yield from (((*path, key), str(each)) for each in named)
            yield from () if named else find(value, (*path, key))
    elif isinstance(data, list):
        is_command = all(isinstance(word, str | int) for word in data)
        for index, (item, shown) in enumerate(
            zip(data, concealed_words(data) if is_command else data, strict=True)
        ):
            if not is_command or shown != item:
                yield from list(find(item, (*path, index))) or [((*path, index), str(item))] * is_command


class Known:
    """The credentials of some input, to hide them where a text quotes one without its name."""

    _PART = r"[\w+%~@!#^*-]+"
    #: Parts are compared by their starts, as a message may cut a value short. Shorter ones would be any word.
    _SHORTEST, _COMPARED = 5, 16

    def __init__(self, data: Any) -> None:
        self._starts = {
            part[: self._COMPARED]
            for _, credential in find(data)
            for part in _compiled(self._PART).findall(credential)
            if len(part) >= self._SHORTEST
        }

    def concealed(self, text: str) -> str:
        """Hide them in a text."""
        parts = _compiled(self._PART).finditer(text) if self._starts else ()
        return _without(text, (part.span() for part in parts if part[0][: self._COMPARED] in self._starts))
