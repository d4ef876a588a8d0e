"""A stand-in for GitHub's REST API on loopback: the comments and the issues of the repository lab/training."""

import json
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPOSITORY, TOKEN = "lab/training", "the-token"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
PERSON = {"login": "someone", "type": "User"}


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def page(self, items, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        following = f'<{self.server.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        link = {"Link": following} if page * size < len(items) else {}
        return self.answer(200, items[(page - 1) * size : page * size], **link)

    def serve(self):
        state, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        state.writes += [self.command] if sent else []
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401, {"message": "Bad credentials"})
        if sent and state.refusal:
            return self.answer(state.refusal[0], {"message": state.refusal[1]})
        if len(sent.get("body", "")) > 65_536 or len(sent.get("title", "")) > 256:
            return self.answer(422, {"message": "Body is too long"})
        if url.path == "/user":
            return self.answer(200, state.user) if state.user != BOT else self.answer(403, {})
        match = re.fullmatch(rf"/repos/{REPOSITORY}/issues(/comments)?(?:/(\d+))?(/comments)?", url.path)
        of_comment, number, of_thread = match.groups() if match else ("", None, "")
        match self.command, of_comment, number and int(number), of_thread:
            case "GET", None, int(number), "/comments":
                # A test may add comments that name no thread.
                thread = [each for each in state.comments if each.get("thread", number) == number]
                return self.page(thread, url.path, query)
            case "POST", None, int(number), "/comments":
                state.comments.append(
                    {"id": len(state.comments), "thread": number, "user": state.user, **sent}
                )
                return self.answer(201, state.comments[-1])
            case "PATCH", "/comments", int(number), None:
                state.comments[number].update(sent)
                return self.answer(200, state.comments[number])
            case "GET", None, None, None:
                found = [
                    each
                    for each in reversed(state.issues)
                    if query.get("state", "open") in ("all", each["state"])
                    and query.get("labels") in (None, *each["labels"])
                    and each["updated_at"] >= query.get("since", "")
                ]
                return self.page(found, url.path, query)
            case "POST", None, None, None:
                new = {"number": 1000 + len(state.issues), "state": "open", "labels": [], "user": state.user}
                state.issues.append(new | sent | {"updated_at": now()})
                return self.answer(201, state.issues[-1])
            case "PATCH", None, int(number), None:
                state.issues[number - 1000].update(sent, updated_at=now())
                return self.answer(200, state.issues[number - 1000])
        return self.answer(404, {"message": "Not Found"})

    do_GET = do_POST = do_PATCH = serve


@contextmanager
def serving():
    """Yield the server. It has `comments`, `issues` and `writes`; set `refusal` to have it refuse each write."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.comments, server.issues, server.writes, server.refusal, server.user = [], [], [], None, BOT
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
