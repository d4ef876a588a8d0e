"""Regular expressions as people write them, put into the POSIX form that any image's `grep -E` reads."""

import re
from typing import Annotated

from pydantic import AfterValidator

from trainstack.findings import BadValue
from trainstack.spec.fields import Text

_LONGEST = 1000
#: POSIX lets grep refuse a higher count in braces.
_MOST_REPEATS = 255
_CLASSES = {"d": "0-9", "s": "[:space:]", "w": "[:alnum:]_"}
_NAMED_CLASS = r"\[:(?:alnum|alpha|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit):\]"
_REPEAT = r"[*+?]|\{[0-9]+(?:,[0-9]*)?\}"
_TOKEN = re.compile(
    rf"(?P<escape>\\.)|(?P<set>\[\^?\]?(?:{_NAMED_CLASS}|\\.|[^\]\\])*\])|(?P<repeat>(?:{_REPEAT})+)|\(\?|\{{,|."
)
#: A set that all read alike: its ranges are of letters or digits, and any other dash is first or last.
_PLAIN_SET = re.compile(
    rf"\[(?!:.*:\])\^?+[\]-]?(?:{_NAMED_CLASS}|\w-\w|\[(?![:.=])|[^\[\]-])*-?(?<!\[\^)(?<!^\[)\]"
)
_SPECIAL = ".[\\()*+?{|^$"
_REMEDY = r"keep to text, . [] () | ^ $ * + ? {m,n} \d \s \w and \b, as in 'step \d+'"


def for_grep(pattern: str) -> str:
    """The pattern as an extended regular expression. Raises BadValue for what that cannot say."""
    if not 0 < len(pattern) <= _LONGEST or not pattern.replace("\t", " ").isprintable():
        raise BadValue(f"a pattern is one line of 1 to {_LONGEST} characters", _REMEDY)
    tokens = list(_TOKEN.finditer(pattern))
    translated = "".join(map(_translated, tokens))
    try:
        # For unpaired brackets and stray repeats. Python reads sets otherwise, and they are checked already.
        re.compile("".join("x" if token["set"] else token[0] for token in tokens))
    except (re.error, RecursionError) as error:
        raise BadValue(f"this is no regular expression: {getattr(error, 'msg', error)}", _REMEDY) from None
    return translated


def _unknown(part: str) -> BadValue:
    return BadValue(f"{part} is not understood by every grep, which is what searches the output", _REMEDY)


def _translated(token: re.Match[str]) -> str:
    text = token[0]
    if token["escape"]:
        return _escape(text[1])
    if token["set"]:
        return _set(text)
    if token["repeat"]:
        counts = map(int, re.findall("[0-9]+", text))
        if not re.fullmatch(_REPEAT, text) or max(counts, default=0) > _MOST_REPEATS:
            raise _unknown(text)
    elif text in ("(?", "{,"):
        raise _unknown(text)
    return r"\{" if text == "{" else text


def _escape(letter: str) -> str:
    if members := _CLASSES.get(letter.lower()):
        return f"[{members}]" if letter.islower() else f"[^{members}]"
    if letter == "t":
        return "\t"
    if letter.isalnum() and letter != "b":
        raise _unknown(f"\\{letter}")
    # GNU's grep gives some needless escapes a meaning, such as \<.
    return f"\\{letter}" if letter in _SPECIAL or letter == "b" else letter


def _set(text: str) -> str:
    """A set in brackets, where POSIX has no escapes. The search is by bytes, so its members must be ASCII."""

    def member(escape: re.Match[str]) -> str:
        letter = escape[1]
        if letter not in _CLASSES and (letter.isalnum() or letter in "[]^-"):
            raise _unknown(f"{escape[0]} in brackets")
        return _CLASSES.get(letter, letter)

    translated = re.sub(r"\\(.)", member, text)
    if not (_PLAIN_SET.fullmatch(translated) and text.isascii()):
        raise _unknown(text)
    if any(first > last for first, last in re.findall(r"(\w)-(\w)", translated)):
        raise BadValue(f"{text} has a range that runs backwards", _REMEDY)
    return translated


def _checked(pattern: str) -> str:
    for_grep(pattern)
    return pattern


LinePattern = Annotated[Text, AfterValidator(_checked)]
