"""A git server over HTTP, on git's own backend. As a program it serves a folder: FOLDER ADDRESS PORT PASSWORD.

A repository whose name begins with `private` takes the password. `/moved/PORT/NAME` redirects to another port.
"""

import os
import subprocess
import sys
import threading
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def git(folder, *words):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "init.defaultBranch=main"]
    done = subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(repository, files, *init_options):
    """Commit the files, of which scripts are executable, and return the hash."""
    repository.mkdir(parents=True, exist_ok=True)
    git(repository, "init", *init_options)
    for name, text in files.items():
        (repository / name).write_text(text)
        (repository / name).chmod(0o755 if name.endswith(".sh") else 0o644)
    git(repository, "add", *files)
    git(repository, "commit", "-m", "A commit")
    return git(repository, "rev-parse", "HEAD")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        given = b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        self.server.logins.update(filter(None, [given]))
        path, _, query = self.path.partition("?")
        if path.startswith("/moved/"):
            port, _, rest = self.path.removeprefix("/moved/").partition("/")
            return self.answer(302, [("Location", f"http://127.0.0.1:{port}/{rest}")])
        if path.startswith("/private") and given.partition(":")[2] != self.server.password:
            return self.answer(401, [("WWW-Authenticate", 'Basic realm="git"')])
        variables = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if "old" in path else self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = subprocess.run(
            ["git", "http-backend"], input=request, env=variables, capture_output=True
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.answer(int(headers.pop("Status", "200")[:3]), headers.items(), body)

    do_POST = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", str(len(body)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def new_server(folder, address, port, password):
    server = ThreadingHTTPServer((address, int(port)), Handler)
    server.folder, server.password, server.logins = folder, password, set()
    server.url = f"http://{address}:{server.server_port}"
    return server


@contextmanager
def on_loopback(folder, password):
    with new_server(folder, "127.0.0.1", 0, password) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


if __name__ == "__main__":
    with new_server(*sys.argv[1:]) as served:
        print("serving", flush=True)
        served.serve_forever()
