"""Turn the arguments that the engine sends into those that a Python program would pass.

The SDK's own conversion drops nulls and keys that start with two underscores, such as a variable's name.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import pulumi
from google.protobuf.struct_pb2 import ListValue, Struct
from pulumi.resource import DependencyResource

from trainstack.engine.internals import wait
from trainstack.findings import KeyPath
from trainstack.kube import expansion

# The marks of Pulumi's wire format.
_SIGNATURE = "4dabf18193072939515e22adb298388d"
_SECRET = "1b47061264138c4ac30d75fd1eb44270"
_OUTPUT = "d0e6a833031e9bbcd3f4e8bde6ca49a4"
_UNKNOWNS = {
    "04da6b54-80e4-46f7-96ec-b56ff0331ba9",  # text
    "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7",  # a flag
    "3eeb2bf0-c639-47a8-9e75-3b44932eb421",  # a number
    "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2",  # a list
    "dd056dcd-154b-4c76-9bd3-c8f88648b5ff",  # a mapping
}
#: Past this, a float no longer holds every whole number.
_EXACT = 2**53


def of_wire(value: Any, path: KeyPath = ()) -> Any:
    """Convert a value of a protobuf Struct, with Outputs for what is secret, unknown or another resource's."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) <= _EXACT else value
    if isinstance(value, str) and value in _UNKNOWNS:
        return _output(None, is_known=False)
    if isinstance(value, ListValue):
        return [of_wire(item, (*path, index)) for index, item in enumerate(value.items())]
    if not isinstance(value, Struct):
        return value
    fields: dict[str, Any] = dict(value.items())
    if (signature := fields.get(_SIGNATURE)) in (_SECRET, _OUTPUT):
        return _output(
            of_wire(fields.get("value"), path),
            is_known="value" in fields,
            is_secret=signature == _SECRET or bool(fields.get("secret")),
            urns=fields.get("dependencies", ()),
        )
    mapping = {key: of_wire(fields[key], (*path, key)) for key in sorted(fields)}
    return {key: mapping[key] for key in _order(mapping, path)}


def _output(
    value: Any, *, is_known: bool, is_secret: bool = False, urns: Iterable[str] = ()
) -> pulumi.Output[Any]:
    resources: set[pulumi.Resource] = {DependencyResource(urn) for urn in urns}
    return pulumi.Output(resources, *(asyncio.sleep(0, each) for each in (value, is_known, is_secret)))


def known(value: Any) -> Any:
    """Return a value, or that of an Output; None if a preview does not know it."""
    return wait(value.future()) if isinstance(value, pulumi.Output) else value


def _order(mapping: dict[str, Any], path: KeyPath) -> list[str]:
    """List a mapping's keys by name, except where their order has a meaning and the values tell it.

    The engine sends them in another order each time.
    """
    if path[:2] == ("spec", "pools") and path[3:] == ("topology",):
        sizes = {level: str(known(nodes)) for level, nodes in mapping.items()}
        return sorted(mapping, key=lambda level: -float(sizes[level]) if sizes[level].isdecimal() else 0)
    if path[-1:] == ("env",):
        # The kubelet expands $(NAME) only if NAME stands earlier.
        needs = {name: sorted(_references(str(known(text))) - {name}) for name, text in mapping.items()}
        with suppress(CycleError):
            return [name for name in TopologicalSorter(needs).static_order() if name in mapping]
    return list(mapping)


def _references(text: str) -> set[str]:
    """Return the variables that a value refers to."""
    found: set[str] = set()
    expansion.expand(expansion.escape(text), found.add)
    return found
