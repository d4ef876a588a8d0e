"""The kubelet's endpoint, from which the API server gets containers' logs, and has commands run in them."""

import ssl
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, parse_qsl, urlsplit

from lightkube import ApiError

from ..api import KINDS, Manifest, connect
from ..layout import Layout
from ..processes import LOOPBACK
from . import commands, logs

_NOT_SERVED = "the sandbox's kubelet serves only logs, and the commands of `trainstack cp`"

#: Starts a command in a container of a pod. Raises LookupError if that does not run.
Starter = Callable[[Manifest, str, Sequence[str]], subprocess.Popen[bytes]]


class _KubeletServer(ThreadingHTTPServer):
    # The API server opens a connection for each log that is followed, all at once.
    request_queue_size = 1024


def serve(layout: Layout, port: int, start: Starter) -> None:
    """Serve for ever, to the API server alone.

    It asks for a certificate, as loopback is open to the machine's other users.
    """
    client = connect(layout.kubeconfig)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=layout.certificate)
    tls.load_cert_chain(layout.certificate, layout.key)
    tls.verify_mode = ssl.CERT_REQUIRED

    class Handler(BaseHTTPRequestHandler):
        # Chunks tell a log's end from a broken connection.
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(OSError):  # a reader that left, or that has no certificate
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            options = dict(parse_qsl(url.query))
            is_plain_command = self.headers["Sec-WebSocket-Protocol"] == commands.PROTOCOL and not (
                options.keys() & {"input", "tty"}
            )
            try:
                match url.path.split("/"):
                    case ["", "containerLogs", namespace, name, container]:
                        pod = client.get(KINDS["Pod"], name, namespace=namespace)
                        pieces = logs.of_container(layout, pod, container, options)
                        self._answer(200, pieces, int(options.get("limitBytes", 1 << 62)))
                    case ["", "exec", namespace, name, container] if is_plain_command:
                        pod = client.get(KINDS["Pod"], name, namespace=namespace)
                        words = parse_qs(url.query, keep_blank_values=True)["command"]
                        commands.serve(self, lambda: start(pod, container, words))
                    case _:
                        self._answer(404, iter([_NOT_SERVED.encode()]))
            except (ApiError, LookupError) as error:
                self._answer(400, iter([str(error).encode()]))

        def do_POST(self) -> None:
            self.send_error(501, _NOT_SERVED)

        def _answer(self, status: int, pieces: Iterator[bytes], room: int = 1 << 62) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for piece in pieces:
                if chunk := piece[:room]:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                if not (room := room - len(chunk)):
                    break
            self.wfile.write(b"0\r\n\r\n")

    server = _KubeletServer((LOOPBACK, port), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()
