"""A fault in a value, the builders of the validators that most types share, and the formats of values."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from trainstack.findings import KeyPath, Manifest, suggest
from trainstack.kube import names


class Fault(NamedTuple):
    """Something that Kubernetes refuses in a value, with its path in that value."""

    path: KeyPath
    message: str
    remedy: str
    #: The text at fault, where one is. It may turn out to be a placeholder.
    text: str | None = None
    #: Something is missing that a patch could still add.
    incomplete: bool = False
    #: The API server takes it, and the container then cannot start as meant.
    on_node: bool = False

    def under(self, *keys: str | int) -> "Fault":
        """The same fault, with these keys put before its path."""
        return self._replace(path=(*keys, *self.path))


Faults = Iterator[Fault]
#: A function that finds the faults of one value.
Validator = Callable[[Manifest], Iterable[Fault]]
#: By the name of a type of the schema.
Validators = dict[str | None, list[Validator]]


class Format(NamedTuple):
    """What a single value must look like."""

    noun: str
    remedy: str
    accepts: Callable[[Any], object]

    def faults(self, value: Any, *path: str | int) -> list[Fault]:
        """A fault at the path if the value lacks this format; else none."""
        if self.accepts(value):
            return []
        text = value if isinstance(value, str) else None
        return [Fault(path, f"{text[:120] if text else value!r} is not {self.noun}", self.remedy, text)]


def fields(**formats: Format) -> Validator:
    """Require each field, or each item of it, to have its format.

    Empty text counts as unset, as it does in Go.
    """

    def validator(value: Manifest) -> Faults:
        for key, expected in formats.items():
            item = value.get(key, "")
            if isinstance(item, list):
                for index, each in enumerate(item):
                    yield from expected.faults(each, key, index)
            elif item != "":
                yield from expected.faults(item, key)

    return validator


def needs(*keys: str) -> Validator:
    """Require the fields to be set, and not empty."""
    return lambda value: [
        Fault((key,), f"{key} is {'empty' if key in value else 'required here'}", f"set {key}")
        for key in keys
        if value.get(key) in (None, "", [])
    ]


def not_empty(*keys: str) -> Validator:
    """Refuse empty text in fields that may be left out."""
    return lambda value: [
        Fault((key,), f"{key} is empty", "fill it in, or remove it") for key in keys if value.get(key) == ""
    ]


def words(key: str, *allowed: str) -> Validator:
    """Require the field, if set, to be one of these words, which the schema does not list."""
    return lambda value: (
        [Fault((key,), f"{value[key][:80]!r} is not allowed here", suggest(value[key], allowed), value[key])]
        if key in value and value[key] not in allowed
        else []
    )


def at_most(**counts: int) -> Validator:
    """Limit the length of lists or texts."""
    return lambda value: [
        Fault((key,), f"{key} has a length of {len(value[key])}; {most} is allowed", "shorten it")
        for key, most in counts.items()
        if len(value.get(key, ())) > most
    ]


def one_of(*keys: str, optional: bool = False) -> Validator:
    """Require exactly one of the fields to be set; with `optional`, one at most."""

    def validator(value: Manifest) -> Faults:
        given = [key for key in value if key in keys and value[key] not in ("", [])]
        if len(given) > 1:
            yield Fault((given[1],), f"{given[0]} and {given[1]} exclude each other", "keep one")
        elif not given and not optional:
            yield Fault((), f"one of {', '.join(keys)} is required here", "add one")

    return validator


def inside(key: str, *validators: Validator) -> Validator:
    """Apply validators to a field, or to each item of it, that its type does not have elsewhere."""

    def validator(value: Manifest) -> Faults:
        for path, item in _items(value, key):
            yield from (fault.under(*path) for each in validators for fault in each(item))

    return validator


def _items(value: Manifest, key: str) -> list[tuple[KeyPath, Manifest]]:
    if isinstance(value.get(key), list):
        return [((key, index), item) for index, item in enumerate(value[key])]
    return [((key,), value[key])] if key in value else []


def forbidden(value: Manifest, keys: Iterable[str], reason: str, *path: str | int) -> list[Fault]:
    """A fault for each of the fields that is set.

    `reason` completes "X cannot be set ...".
    """
    return [
        Fault((*path, key), f"{key} cannot be set {reason}", "remove it")
        for key in keys
        if value.get(key) not in (None, "", [])
    ]


def repeats(items: Sequence[Any], keys: Sequence[str]) -> Faults:
    """A fault for each item that equals an earlier one in these fields; without any, in its value."""
    seen = set()
    for index, item in enumerate(items):
        identity = tuple(item.get(key) or ("TCP" if key == "protocol" else "") for key in keys) or (item,)
        if identity in seen:
            yield Fault((index,), f"{identity[0]!r} is listed twice", "keep one")
        seen.add(identity)


def each_container(pod: Manifest) -> list[tuple[KeyPath, Manifest]]:
    """A pod's containers and init containers, with their paths."""
    return _items(pod, "containers") + _items(pod, "initContainers")


def matching(pattern: str, noun: str, remedy: str, longest: int = 4096) -> Format:
    """The format of text that matches a pattern.

    The pattern is compiled on first use: most are never needed.
    """
    return Format(noun, remedy, lambda text: len(text) <= longest and re.fullmatch(pattern, text))


def between(least: int, most: int) -> Format:
    """The format of a number in a range, both ends included."""
    return Format("in range", f"use {least} to {most}", lambda number: least <= number <= most)


def at_least(least: int) -> Format:
    """The format of a number with a lower bound."""
    return Format("in range", f"use {least} or more", lambda number: number >= least)


@lru_cache(maxsize=1024)
def _is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(
        name and names.LABEL_VALUE.fullmatch(name) and (not slash or names.DNS_SUBDOMAIN.fullmatch(prefix))
    )


def _is_ip(text: str) -> bool:
    from ipaddress import ip_address

    # Kubernetes still takes leading zeros in these fields, and no zone.
    with suppress(ValueError):
        return "%" not in text and ip_address(re.sub(r"\b0+(?=[0-9])", "", text)) is not None
    return False


def _stays_below(path: str) -> bool:
    return ".." not in path.split("/")


NAME = Format(
    "a valid name", "use at most 63 lower-case letters, digits and inner dashes", names.DNS_LABEL.fullmatch
)
DOTTED_NAME = Format(
    "a valid name", "use lower-case letters, digits, and inner dashes and dots", names.DNS_SUBDOMAIN.fullmatch
)
LABEL_KEY = Format("a valid key", "write it like team or example.com/team", _is_label_key)
LABEL_VALUE = Format(
    "a valid label value", "use at most 63 letters, digits and inner - _ .", names.LABEL_VALUE.fullmatch
)
IP = Format("an IP address", "write it like 10.0.0.1", _is_ip)
PORT = between(1, 65535)
PORT_NAME = matching(
    r"(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*",
    "a port's name",
    "use at most 15 lower-case letters, digits and inner dashes; write a number without quotes",
    longest=15,
)
NOT_NEGATIVE = at_least(0)
POSITIVE = at_least(1)
FILE_MODE = Format("a file mode", "use 0 to 0777 (511 in decimal)", lambda mode: 0 <= mode <= 0o777)
PATH = Format("a path without ..", "write the path without ..", _stays_below)
RELATIVE_PATH = Format(
    "a relative path without ..",
    "remove the leading / and any ..",
    lambda path: not path.startswith("/") and _stays_below(path),
)
#: Names that start with two dots are the kubelet's own, in the volumes that it fills.
FILE_IN_VOLUME = RELATIVE_PATH._replace(
    accepts=lambda path: RELATIVE_PATH.accepts(path) and not path.startswith("..")
)
