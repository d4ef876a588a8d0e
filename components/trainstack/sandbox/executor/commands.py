"""A command in a running container, over the WebSocket that the API server passes on for `pods/exec`.

It speaks version 4 of Kubernetes' protocol, without input or a terminal. kubectl asks for version 5, which
the API server turns into SPDY, and that is not served.
"""

import json
import os
import selectors
import subprocess
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler

from websockets.frames import Close, CloseCode, Frame, Opcode
from websockets.utils import accept_key

from ..processes import end_tree

PROTOCOL = "v4.channel.k8s.io"
_OUTPUT, _ERRORS, _STATUS = b"\1", b"\2", b"\3"
_PIECE_BYTES = 32768
_CLOSING_SECONDS = 60


def serve(handler: BaseHTTPRequestHandler, start: Callable[[], subprocess.Popen[bytes]]) -> None:
    """Start a process, and send the request's client its output and its status."""

    def send(opcode: Opcode, data: bytes) -> None:
        handler.wfile.write(Frame(opcode, data).serialize(mask=False))

    with start() as process, selectors.DefaultSelector() as selector:
        assert process.stdout
        assert process.stderr
        try:
            handler.close_connection = True
            handler.send_response(101)
            handler.send_header("Upgrade", "websocket")
            handler.send_header("Connection", "Upgrade")
            handler.send_header("Sec-WebSocket-Accept", accept_key(handler.headers["Sec-WebSocket-Key"]))
            handler.send_header("Sec-WebSocket-Protocol", PROTOCOL)
            handler.end_headers()
            selector.register(process.stdout, selectors.EVENT_READ, _OUTPUT)
            selector.register(process.stderr, selectors.EVENT_READ, _ERRORS)
            while selector.get_map():
                for key, _ in selector.select():
                    if piece := os.read(key.fd, _PIECE_BYTES):
                        send(Opcode.BINARY, key.data + piece)
                    else:
                        selector.unregister(key.fileobj)
        except OSError:
            end_tree(process.pid)
            raise
    send(Opcode.BINARY, _STATUS + json.dumps(_status(process.returncode)).encode())
    send(Opcode.CLOSE, Close(CloseCode.NORMAL_CLOSURE, "").serialize())
    # Closing with the client's pings unread would reset the connection, and lose the end of the output.
    handler.connection.settimeout(_CLOSING_SECONDS)
    while (received := handler.connection.recv(4096)) and received[0] & 0x0F != Opcode.CLOSE:
        pass


def _status(code: int) -> dict[str, object]:
    if not code:
        return {"status": "Success"}
    code = code if code > 0 else 128 - code
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
