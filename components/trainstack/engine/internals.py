"""All that we use of Pulumi's private names. tests/engine/test_internals.py notices when one of them moves."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pulumi.runtime import settings, stack
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.sync_await import _sync_await

T = TypeVar("T")


def wait(awaitable: Awaitable[T]) -> T:
    """Block until the value is there, while Pulumi goes on with its other work.

    Which resources exist depends on such values, and resources made inside `apply` vanish from previews.
    """
    return _sync_await(awaitable)


def wait_for_the_rest() -> None:
    """Block until every resource is registered and every `apply` has run."""
    wait(stack.wait_for_rpcs())


def is_mocked() -> bool:
    """Tell whether the program runs under `pulumi.runtime.set_mocks`."""
    return isinstance(settings.get_monitor(), MockMonitor)


def at_end_of_program(action: Callable[[BaseException | None], None]) -> bool:
    """Call `action` after the program's last statement, with the exception that ended it, if any.

    Returns False if that moment has passed. Pulumi marks it only by registering the stack's outputs.
    """
    root: Any = settings.get_root_resource()
    if root is None or getattr(root, "_outputs_registered", False):
        return False
    register_outputs = root.register_outputs

    def register_and_act(outputs: Any) -> None:
        try:
            register_outputs(outputs)
        finally:
            action(sys.exception())

    root.register_outputs = register_and_act
    return True
