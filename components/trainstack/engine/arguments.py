"""Check a component's arguments, so that each error names the line of its call."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import pulumi
from pydantic import BaseModel, ValidationError

from trainstack.engine.inputs import Inputs
from trainstack.findings import Invalid, KeyPath, dotted
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import printable
from trainstack.spec import validation
from trainstack.spec.source import INVALID_VALUE, Source

M = TypeVar("M", bound=BaseModel)

#: For a program in another language, which has no frame here: its file, and the document of its call.
CALLER: ContextVar[tuple[str, Any] | None] = ContextVar("caller", default=None)


@contextmanager
def as_run_errors() -> Iterator[None]:
    """Turn our errors into a RunError, which prints no traceback and keeps Pulumi from deleting anything."""
    try:
        yield
    except Invalid as error:
        raise pulumi.RunError(printable(str(error))) from None
    except Unreachable as error:
        raise pulumi.RunError(f"cannot read the cluster, so every job counts as running: {error}") from None
    except OSError as error:
        raise pulumi.RunError(f"cannot read {error.filename}: {error.strerror}") from None


class ComponentCall:
    """Where a component was constructed.

    It stands in for a YAML document, so that findings name that line.
    """

    def __init__(self, path: KeyPath = ()) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("trainstack."):
            frame = frame.f_back
        #: Where a cluster file would have what the call declares.
        self.path = path
        self.line = frame.f_lineno
        self.origin = CALLER.get() or (os.path.relpath(frame.f_code.co_filename), self)

    def error(self, keys: KeyPath, message: str, remedy: str) -> Invalid:
        """Make the error for one of the call's arguments."""
        finding = INVALID_VALUE.at((*self.path, *keys), message, remedy)
        return Invalid([Source(origins={(): self.origin}).locate(finding)])

    def require(self, keys: KeyPath, value: object, component: type) -> None:
        """Refuse an argument that is not a component of that class, such as its name."""
        if not isinstance(value, component):
            message = f"expected a {component.__name__}, found {type(value).__name__}"
            raise self.error(keys, message, f"pass the {component.__name__} itself")

    def parse(self, model: type[M], settings: Mapping[str, Any], inputs: Inputs) -> M:
        """Await the Outputs among the keyword arguments, and validate them as the model."""
        try:
            return model.model_validate(inputs.resolve(settings, self.path), by_name=True)
        except ValidationError as error:
            locate = Source(origins={(): self.origin}).locate
            raise Invalid(
                map(locate, validation.findings_of(error, model, self.path, by_name=True))
            ) from None

    def add_to(self, source: Source) -> None:
        """Make the call the origin of its path, which no other call may have."""
        if source.origins.setdefault(self.path, self.origin) is not self.origin:
            raise self.error((), f"{dotted(self.path)} is declared twice", "rename one")


class Part(Generic[M]):
    """The checked arguments of a component whose resources a Scheduler registers later."""

    def __init__(
        self,
        model: type[M],
        path: tuple[str, str],
        settings: Mapping[str, Any],
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        self.path, self.call, self.inputs, self.opts = path, ComponentCall(path), Inputs(), opts
        self.inputs.note_options(path, opts)
        with as_run_errors():
            self.spec = self.call.parse(model, settings, self.inputs)
