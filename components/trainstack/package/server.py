"""The process that Pulumi's engine starts for the package. It makes the component, and serves its hooks."""

import asyncio
import json
import signal
import sys
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any

import grpc
import pulumi
from google.protobuf.struct_pb2 import Struct
from pulumi.provider import ConstructResult, Provider
from pulumi.provider.server import ProviderServicer
from pulumi.runtime.proto import provider_pb2_grpc

from trainstack.engine import internals
from trainstack.engine.arguments import CALLER, Call, as_run_errors
from trainstack.findings import suggest
from trainstack.package import declaration, schema, values
from trainstack.training_platform import TrainingPlatform

_ARGUMENTS = ("file", "spec", "kubeconfig")
#: The arguments of the current call, as the engine sent them.
_SENT: ContextVar[Struct] = ContextVar("sent")


def construct(name: str, sent: Struct, opts: pulumi.ResourceOptions | None) -> ConstructResult:
    """Make a `TrainingPlatform` of the engine's arguments, and return its results."""
    CALLER.set(declaration.origin(name))
    arguments = values.of_wire(sent)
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
    call = Call()
    for key in arguments:
        if key not in _ARGUMENTS:
            raise call.error((key,), f"unknown argument {key!r}", suggest(key, _ARGUMENTS))
    given = [key for key in ("file", "spec") if arguments.get(key) is not None]
    if len(given) != 1:
        raise call.error((), "TrainingPlatform takes exactly one of file and spec", "give one")
    [key] = given
    value = values.known(arguments[key])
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
