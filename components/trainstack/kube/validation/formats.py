"""The formats of names, paths and numbers that Kubernetes uses throughout."""

import re
from contextlib import suppress
from functools import lru_cache

from trainstack.kube import names
from trainstack.kube.validation.faults import Format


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
