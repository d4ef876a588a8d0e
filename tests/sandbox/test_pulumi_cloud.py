"""The lock of a stack in Pulumi Cloud: the real CLI, against a stand-in for the service's API on loopback."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from made_up_cluster import Objects
from trainstack.deploy.note import Attempt, DeployNote
from trainstack.deploy.project import ProjectStack
from trainstack.deploy.updater import Updater
from trainstack.sandbox import Sandbox

STACK = "/api/stacks/lab/training/prod"


class Service(BaseHTTPRequestHandler):
    """A stack with an update in progress. Once that is cancelled it refuses all others, so no program is run."""

    def log_message(self, *_):
        pass

    def serve(self):
        state, path = self.server, urlsplit(self.path).path
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        update = {
            "kind": "update",
            "message": state.message,
            "result": "failed" if state.cancelled else "in-progress",
        }
        refusal = (
            (400, "no more")
            if state.cancelled
            else (409, "Conflict: Another update is currently in progress.")
        )
        answers = {
            "/api/user": {"githubLogin": "lab", "organizations": []},
            "/api/capabilities": {"capabilities": []},
            STACK: {"orgName": "lab", "projectName": "training", "stackName": "prod", "activeUpdate": "held"},
            f"{STACK}/export": {"version": 3, "deployment": {}},
            f"{STACK}/updates": {"updates": [update]},
            f"{STACK}/update": {"updateID": "new"},
            f"{STACK}/refresh": {"updateID": "new"},
            f"{STACK}/update/held/cancel": {},
        }
        state.cancelled |= path.endswith("/held/cancel")
        status, message = (200, "") if path in answers else refusal if path.endswith("/new") else (404, path)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answers.get(path, {"code": status, "message": message})).encode())

    do_GET = do_POST = do_PATCH = serve


@pytest.mark.parametrize(
    ("message", "is_ours"), [("trainstack deploy abc dead", True), ("From a laptop", False)]
)
def test_only_a_dead_deploys_update_is_cancelled(tmp_path, monkeypatch, message, is_ours):
    (tmp_path / "Pulumi.yaml").write_text("{name: training, runtime: python}")
    store = Objects()
    store.apply = lambda wanted, _: store.create(wanted)
    stack = ProjectStack(tmp_path, "training", "prod", tmp_path / "prod.yaml", {}, {})
    note = DeployNote(store, stack)
    note.save(Attempt("dead", "runner", 1, 0.0, "killed"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.message, server.cancelled = message, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("PATH", str(Sandbox.tool("pulumi").parent), prepend=os.pathsep)
        variables = {"BACKEND_URL": f"http://127.0.0.1:{server.server_port}", "HOME": str(tmp_path / "home")}
        variables |= {
            "ACCESS_TOKEN": "a-token",
            "ORGANIZATION": "lab",
            "DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        }
        for name, value in variables.items():
            monkeypatch.setenv(f"PULUMI_{name}", value)
        result = Updater(stack, note, print).up(previews=False)
        server.shutdown()
    assert (server.cancelled, result.state) == (is_ours, "failed" if is_ours else "locked"), result.output
    assert ("no more" in result.output) == is_ours
