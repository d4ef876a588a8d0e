"""A fault in a value, and the builders of the validators that most types share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from trainstack.findings import KeyPath, Manifest, suggest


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
