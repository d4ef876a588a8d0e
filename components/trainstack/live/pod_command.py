"""Run a command in a pod, as `kubectl exec` does, and read its output."""

import json
from collections.abc import Generator, Sequence

from websockets.exceptions import ConnectionClosed

from trainstack.findings import Manifest
from trainstack.live.api import Api
from trainstack.live.snapshot import Unreachable

#: Every message begins with the number of its channel. Version 5 only adds a way to close the input.
_PROTOCOL = "v4.channel.k8s.io"
_OUTPUT, _ERRORS, _STATUS = 1, 2, 3
_PATIENCE_SECONDS = 120
_KEPT_ERROR_BYTES = 16384


class CommandFailed(Exception):
    """A command in a pod has ended with a status other than 0. The text is what it wrote to standard error."""

    def __init__(self, errors: str, exit_code: int | None) -> None:
        super().__init__(errors)
        #: None if it could not be started.
        self.exit_code = exit_code


def output_of(
    api: Api, pod: Manifest, container: str, command: Sequence[str]
) -> Generator[bytes, None, None]:
    """The command's standard output, as it arrives. Then it raises CommandFailed, if the command has failed.

    Raises Unreachable if the connection ends before the command does.
    """
    options = [("container", container), ("stdout", "true"), ("stderr", "true")]
    errors = status = b""
    with api.websocket(
        pod, "exec", [*options, *(("command", word) for word in command)], _PROTOCOL
    ) as socket:
        while not status:
            try:
                message = socket.recv(_PATIENCE_SECONDS, decode=False)
            except (ConnectionClosed, TimeoutError):
                raise Unreachable("the connection ended before the command did") from None
            channel, content = message[0] if message else None, bytes(message[1:])
            if channel == _OUTPUT and content:
                yield content
            elif channel == _ERRORS:
                errors = (errors + content)[:_KEPT_ERROR_BYTES]
            elif channel == _STATUS:
                status = content
        result = json.loads(status)
    if result.get("status") != "Success":
        causes = (result.get("details") or {}).get("causes") or ()
        code = next((int(each["message"]) for each in causes if each.get("reason") == "ExitCode"), None)
        raise CommandFailed(errors.decode(errors="replace").strip() or result.get("message", ""), code)
