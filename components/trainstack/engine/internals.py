"""All that we use of Pulumi's private names. tests/engine/test_internals.py notices when one of them moves.

pyproject.toml allows no SDK that is newer than the tests have seen. docs/performance.md has the measurements
that earn `_without_padding` and `without_stack_traces` their place.
"""

import asyncio
import sys
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from pulumi import ComponentResource, Resource
from pulumi.runtime import resource, settings, stack
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.proto import source_pb2
from pulumi.runtime.sync_await import _ensure_event_loop, _sync_await

T = TypeVar("T")


def wait(awaitable: Awaitable[T]) -> T:
    """Block until the value is there, while Pulumi goes on with its other work.

    Which resources exist depends on such values, and resources made inside `apply` vanish from previews.
    """
    with _without_padding(_ensure_event_loop()):  # type: ignore[no-untyped-call]
        return _sync_await(awaitable)


@contextmanager
def _without_padding(loop: Any) -> Iterator[None]:
    """Keep cancelled callbacks out of the event loop's queue, and leave the queue as long as it was.

    The loop has counted the queue before it ran the program, so Pulumi pads it with new cancelled callbacks
    after each wait. They add up with every resource: a program with an Output in each of 400 jobs spent
    most of its time on making them.
    """
    queue = loop._ready
    length = len(queue)
    # Other threads append to the queue, so it can be neither iterated nor cleared.
    callbacks = [each for _ in range(length) if not (each := queue.popleft())._cancelled]
    queue.extendleft(reversed(callbacks))
    try:
        yield
    finally:
        padding = asyncio.Handle(lambda: None, (), loop)
        padding.cancel()
        queue.extend([padding] * (length - len(queue)))


async def outstanding_work() -> None:
    """Wait until every resource is registered and every `apply` has run, as the end of a program does."""
    await stack.wait_for_rpcs()


def is_mocked() -> bool:
    """Tell whether the program runs under `pulumi.runtime.set_mocks`."""
    return isinstance(settings.get_monitor(), MockMonitor)


def is_protected(component: Resource) -> bool:
    """Tell whether a resource has `protect`, its own or a parent's."""
    return bool(component._protect)


@contextmanager
def without_stack_traces() -> Iterator[None]:
    """Register resources without the stack of their call, which is a seventh of the state.

    Their component is registered with the same stack trace.
    """
    original = resource._get_stack_trace
    resource._get_stack_trace = source_pb2.StackTrace
    try:
        yield
    finally:
        resource._get_stack_trace = original


def with_descendants(resources: Iterable[Resource]) -> set[Resource]:
    """Return the resources and, for each component among them, all that it holds."""
    found, pending = set(), list(resources)
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += each._childResources if isinstance(each, ComponentResource) else ()
    return found


class Listener(Protocol):
    """What is told of the program's end."""

    def after_last_statement(self, failure: BaseException | None) -> None:
        """Act once the program has ended, with the exception that ended it, if any."""

    def after_last_resource(self) -> None:
        """Act once every resource is registered and every `apply` has run, unless something failed."""


def at_end_of_program(listener: Listener) -> bool:
    """Tell the listener when the program ends.

    Returns False if it has ended already. Pulumi marks that moment only by registering the stack's outputs.
    """
    root: Any = settings.get_root_resource()
    if root is None or getattr(root, "_outputs_registered", False):
        return False
    listeners: list[Listener] = vars(root).setdefault("_trainstack_listeners", [])
    listeners.append(listener)
    register_outputs = root.register_outputs

    def register_and_tell(outputs: Any) -> None:
        try:
            register_outputs(outputs)
        finally:
            _tell(listeners, sys.exception())

    if len(listeners) == 1:
        root.register_outputs = register_and_tell
    return True


def _tell(listeners: list[Listener], failure: BaseException | None) -> None:
    """All hear of the last statement before any waits, since each may be holding resources back."""
    refusal = None
    for listener in listeners:
        try:
            listener.after_last_statement(failure or refusal)
        except Exception as error:
            refusal = error
    if refusal:
        raise refusal
    if not failure:
        wait(stack.wait_for_rpcs())
        for listener in listeners:
            listener.after_last_resource()
