"""The process that Pulumi's engine starts for the package. It makes the component, and serves its hooks."""

import asyncio
import json
import re
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
import pulumi
from google.protobuf.struct_pb2 import ListValue, Struct
from pulumi.provider import ConstructResult, Provider
from pulumi.provider.server import ProviderServicer
from pulumi.resource import DependencyResource
from pulumi.runtime.proto import provider_pb2_grpc

from trainstack.engine import internals
from trainstack.engine.arguments import CALLER, ComponentCall, as_run_errors
from trainstack.engine.internals import wait
from trainstack.findings import Invalid, KeyPath, suggest
from trainstack.kube import documents, expansion
from trainstack.kube.documents import Map
from trainstack.kube.pods import dig
from trainstack.package import schema
from trainstack.training_platform import TrainingPlatform

_ARGUMENTS = ("file", "spec", "kubeconfig")
#: The arguments of the current call, as the engine sent them.
_SENT: ContextVar[Struct] = ContextVar("sent")
_YAML_PROGRAMS = ("Main.yaml", "Pulumi.yaml", "Pulumi.yml")
_SOURCE_SUFFIXES = {".ts", ".mts", ".js", ".mjs", ".go", ".cs", ".py"}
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


def construct(name: str, sent: Struct, opts: pulumi.ResourceOptions | None) -> ConstructResult:
    """Make a `TrainingPlatform` of the engine's arguments, and return its results."""
    CALLER.set(origin(name))
    arguments = of_wire(sent)
    with as_run_errors():
        spec = _spec(arguments)
    platform = TrainingPlatform(name, spec, kubeconfig=arguments.get("kubeconfig"), opts=opts)
    results: pulumi.Inputs = {
        "jobs": platform.jobs,
        "jobNames": platform.job_names,
        "namespaceNames": platform.namespace_names,
    }
    return ConstructResult(platform.urn, results)


def _spec(arguments: dict[str, Any]) -> Any:
    """Return the path or the mapping that `TrainingPlatform` takes."""
    call = ComponentCall()
    for key in arguments:
        if key not in _ARGUMENTS:
            raise call.error((key,), f"unknown argument {key!r}", suggest(key, _ARGUMENTS))
    given = [key for key in ("file", "spec") if arguments.get(key) is not None]
    if len(given) != 1:
        raise call.error((), "TrainingPlatform takes exactly one of file and spec", "give one")
    [key] = given
    value = known(arguments[key])
    if value is None:
        raise call.error(
            (key,), f"{key} is not known yet", "use other resources' outputs only for single values"
        )
    if key == "spec" and isinstance(value, dict):
        # If the whole is an Output, each part keeps what it depends on, and whether it is secret.
        return {part: arguments[key][part] for part in value}
    return value


class _Package(Provider):
    def construct(
        self,
        name: str,
        resource_type: str,
        inputs: pulumi.Inputs,
        options: pulumi.ResourceOptions | None = None,
    ) -> ConstructResult:
        if resource_type != schema.COMPONENT:
            raise pulumi.RunError(f"the package has only {schema.COMPONENT}")
        return construct(name, _SENT.get(), options)


class _Servicer(ProviderServicer):
    async def GetSchema(self, request: Any, context: Any) -> Any:
        self.provider.schema = self.provider.schema or json.dumps(schema.of_package())
        return await super().GetSchema(request, context)

    async def Construct(self, request: Any, context: Any) -> Any:
        sent = Struct()
        sent.CopyFrom(request.inputs)
        request.ClearField("inputs")
        _SENT.set(sent)
        try:
            response = await super().Construct(request, context)
            await internals.outstanding_work()
        except Exception as error:
            # Left to gRPC, it would be prefixed with its class. The engine prints it after a heading.
            await context.abort(grpc.StatusCode.UNKNOWN, f"\n{error}")
        return response


async def _serve(engine: str) -> None:
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    servicer = _Servicer(_Package(version(schema.NAME)), [], engine)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


def main() -> None:
    """Serve the engine on a port of loopback, until it ends the process."""
    # The engine ends a plugin with SIGINT, which is no error.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Its address comes after its options for logging and tracing.
    asyncio.run(_serve(sys.argv[-1]))


def origin(name: str) -> tuple[str, Any]:
    """Return the file that declares the component, and the document that stands for its spec.

    In YAML that is the spec itself, with a line for each key. In other languages it is the line of the call.
    The engine does not tell a package where that is, but starts it in the program's folder.
    """
    return _in_yaml(name) or _in_source(name) or ("Pulumi.yaml", None)


def _in_yaml(name: str) -> tuple[str, Any] | None:
    for file in _YAML_PROGRAMS:
        with suppress(OSError, Invalid):
            for program in documents.parse(Path(file).read_bytes(), file):
                if found := _spec_in(dig(program, "resources"), name):
                    return file, found
    return None


def _spec_in(resources: Any, name: str) -> Any:
    """Return the component's `spec`, or only the resource's line where that is not written out."""
    if not isinstance(resources, Map):
        return None
    for key, resource in resources.items():
        is_ours = isinstance(resource, Map) and str(resource.get("type")).endswith(":TrainingPlatform")
        if is_ours and resource.get("name", key) == name:
            spec = dig(resource, "properties", "spec")
            return spec if isinstance(spec, Map) else SimpleNamespace(line=resources.lines[key])
    return None


def _in_source(name: str) -> tuple[str, Any] | None:
    """Find the call that has the component's name, or else the only call."""
    calls, named = [], []
    for file in sorted(Path().iterdir()):
        if file.suffix not in _SOURCE_SUFFIXES:
            continue
        with suppress(OSError):
            text = file.read_text(errors="replace")
            for call in re.finditer(r"""TrainingPlatform\(\s*(?:ctx,\s*)?(?:(["'`])(.*?)\1)?""", text):
                place = (file.name, SimpleNamespace(line=text.count("\n", 0, call.start()) + 1))
                calls.append(place)
                if call[2] == name:
                    named.append(place)
    return next((found[0] for found in (named, calls) if len(found) == 1), None)


def of_wire(value: Any, path: KeyPath = ()) -> Any:
    """Convert a value of a protobuf Struct, with Outputs for what is secret, unknown or another resource's.

    The SDK's own conversion drops nulls and keys that start with two underscores, such as a variable's name.
    """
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
