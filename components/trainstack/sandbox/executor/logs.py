"""Containers' logs, and the kubelet's endpoint from which the API server gets them for `kubectl logs`."""

import datetime
import ssl
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO
from urllib.parse import parse_qsl, urlsplit

from lightkube import ApiError

from ..api import KINDS, Manifest, connect
from ..layout import Layout
from ..processes import LOOPBACK
from .settings import Settings

_LONGEST_RECORD = 1 << 20
#: The logs of the containers that are running.
_growing: set[Path] = set()


def log_file(pod_folder: Path, container: str, restart_count: int) -> Path:
    """The path of the log of one run of a container."""
    return pod_folder / "containers" / container / f"{restart_count}.log"


class LogWriter:
    """Writes a log as a container runtime does: a line each, with its time, and F(ull) or P(artial)."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("wb", buffering=0)
        _growing.add(path)

    def copy(self, output: IO[bytes]) -> None:
        """Record the output until its end."""
        try:
            while line := output.readline(_LONGEST_RECORD):
                now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
                tag = b"F" if line.endswith(b"\n") else b"P"
                self._file.write(b"%s %s %s\n" % (now.encode(), tag, line.removesuffix(b"\n")))
        finally:
            self._file.close()
            _growing.discard(self._path)


def read(path: Path, options: Mapping[str, str]) -> Iterator[bytes]:
    """The log's lines, under the options of `kubectl logs`."""
    since = None
    if "sinceTime" in options:
        since = datetime.datetime.fromisoformat(options["sinceTime"])
    elif "sinceSeconds" in options:
        since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=int(options["sinceSeconds"]))
    tail = int(options["tailLines"]) if "tailLines" in options else None
    for record in _records(path, tail, options.get("follow") == "true"):
        stamp, tag, text = record.split(b" ", 2)
        if since is None or datetime.datetime.fromisoformat(stamp.decode()) >= since:
            line = text if tag == b"F" else text.removesuffix(b"\n")
            yield stamp + b" " + line if options.get("timestamps") == "true" else line


def _records(path: Path, tail: int | None, follow: bool) -> Iterator[bytes]:
    with path.open("rb") as file:

        def written() -> Iterator[bytes]:
            while (record := file.readline()).endswith(b"\n"):
                yield record
            file.seek(-len(record), 1)

        yield from written() if tail is None else deque(written(), maxlen=tail)
        while follow:
            follow = path in _growing
            yield from written()
            time.sleep(0.1 if follow else 0)


def serve(layout: Layout, port: int) -> None:
    """Serve containers' logs for ever, to the API server alone.

    It asks for a certificate, as loopback is open to the machine's other users.
    """
    client = connect(layout.kubeconfig)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=layout.certificate)
    tls.load_cert_chain(layout.certificate, layout.key)
    tls.verify_mode = ssl.CERT_REQUIRED

    class Handler(BaseHTTPRequestHandler):
        # Chunks tell a log's end from a broken connection.
        protocol_version = "HTTP/1.1"

        def handle(self) -> None:
            with suppress(OSError):  # a reader that left, or that has no certificate
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            options = dict(parse_qsl(url.query))
            try:
                match url.path.split("/"):
                    case ["", "containerLogs", namespace, name, container]:
                        pod = client.get(KINDS["Pod"], name, namespace=namespace)
                        status, lines = 200, _lines(layout, pod, container, options)
                    case _:
                        status, lines = 404, iter([b"the sandbox's kubelet serves only logs"])
            except (ApiError, LookupError) as error:
                status, lines = 400, iter([str(error).encode()])
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            room = int(options["limitBytes"]) if "limitBytes" in options and status == 200 else 1 << 62
            for line in lines:
                if chunk := line[:room]:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                if not (room := room - len(chunk)):
                    break
            self.wfile.write(b"0\r\n\r\n")

        def do_POST(self) -> None:
            self.send_error(501, "the sandbox's kubelet serves only logs")

    server = ThreadingHTTPServer((LOOPBACK, port), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


def _lines(layout: Layout, pod: Manifest, container: str, options: Mapping[str, str]) -> Iterator[bytes]:
    spec, status, name = pod["spec"], pod["status"], pod["metadata"]["name"]
    statuses = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    own = next((each for each in statuses if each["name"] == container), None)
    waiting = own["state"].get("waiting") if own else {"reason": "ContainerCreating"}
    if own is None or (waiting and not own.get("lastState")):
        reason = (waiting or {}).get("reason")
        raise LookupError(f'container "{container}" in pod "{name}" is waiting to start: {reason}')
    run = own["restartCount"]
    if options.get("previous") == "true" and not waiting:
        if not run:
            raise LookupError(f'previous terminated container "{container}" in pod "{name}" not found')
        run -= 1
    path = log_file(layout.pod(pod["metadata"]["uid"]), container, run)
    if path.exists():
        return read(path, options)
    declared = next(
        c for c in (*spec.get("initContainers", ()), *spec["containers"]) if c["name"] == container
    )
    why = Settings.read(layout).why_stand_in(spec, declared) or "its pod stopped first, or predates --execute"
    return iter([f"sandbox: this container did not run: {why}\n".encode()])
