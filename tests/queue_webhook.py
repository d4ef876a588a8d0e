"""A stand-in for the rules by which Volcano 1.15's webhook judges a Queue against its stored relatives."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from trainstack.kube.quantity import parse_all
from trainstack.sandbox.credentials import encoded
from trainstack.sandbox.layout import Layout

API = "scheduling.volcano.sh/v1beta1"


def refusal_of_write(name, spec, stored):
    """Why the webhook refuses a Queue's spec beside the `stored` specs, which are by name; else None."""
    tree = {**stored, name: spec}
    parent = spec.get("parent", "root")
    if parent != "root" and parent not in stored:
        return f"failed to get parent queue of queue {name}"
    for elder in {parent, name} - {"root"}:
        children = [each for each in tree.values() if each.get("parent") == elder]
        deserved, capability = (parse_all(tree[elder].get(key)) for key in ("deserved", "capability"))
        for resource in {resource for each in children for resource in each.get("deserved", ())}:
            together = sum(parse_all(each.get("deserved")).get(resource, 0) for each in children)
            if together > deserved.get(resource, 0):
                return f"queue {elder} validation failed: sum of children's deserved exceeds parent's"
        for resource, limit in capability.items():
            if any(parse_all(each.get("capability")).get(resource, 0) > limit for each in children):
                return f"queue {elder} capability is smaller than its descendants' max capability"
    return None


def refusal_of_deletion(name, stored):
    if any(each.get("parent") == name for each in stored.values()):
        return f"queue {name} can not be deleted because it has child queues"
    return None


@contextmanager
def serving(stack):
    """Put the webhook before a sandbox's Queues, and yield the list of the real writes that it refuses.

    Like Volcano's, it judges dry runs too, from a cache that lags, and refuses without a status code.
    """
    refused, cache, stopped = [], {}, threading.Event()

    def refresh():
        while not stopped.wait(0.5):
            cache["specs"] = {each["metadata"]["name"]: each["spec"] for each in stack.list(API, "Queue")}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request, stored = review.pop("request"), cache.get("specs", {})
            if request["operation"] == "DELETE":
                refusal = refusal_of_deletion(request["name"], stored)
            elif (request["oldObject"] or {}).get("spec") == request["object"]["spec"]:
                refusal = None
            else:
                refusal = refusal_of_write(request["name"], request["object"]["spec"], stored)
                if refusal and not request["dryRun"]:
                    refused.append(refusal)
            answer = {"uid": request["uid"], "allowed": not refusal, "status": {"message": refusal or ""}}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({**review, "response": answer}).encode())

        def log_message(self, *_):
            pass

    layout = Layout(stack.box.home / "trainstack-run")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(layout.certificate, layout.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        for work in (refresh, server.serve_forever):
            threading.Thread(target=work, daemon=True).start()
        try:
            stack.apply(_configuration(server.server_port, encoded(layout.certificate)))
            yield refused
        finally:
            stopped.set()
            server.shutdown()


def _configuration(port, authority):
    group, version = API.split("/")
    rule = {
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": ["queues"],
        "operations": ["CREATE", "UPDATE", "DELETE"],
    }
    webhook = {
        "name": "validatequeue.volcano.sh",
        "clientConfig": {"url": f"https://127.0.0.1:{port}", "caBundle": authority},
        "rules": [rule],
        "sideEffects": "NoneOnDryRun",
        "admissionReviewVersions": ["v1"],
    }
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "queues"},
        "webhooks": [webhook],
    }
