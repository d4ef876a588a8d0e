"""The Kubernetes API in plain dictionaries, and which cluster a program may reach."""

import json
import os
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from urllib3 import BaseHTTPResponse

from trainstack.findings import Manifest
from trainstack.kube.objects import resource_of
from trainstack.live import kubeconfig
from trainstack.live.kubeconfig import ApiServer, NoSuchContext, Target
from trainstack.live.snapshot import Conflict, Denied, Unauthorized, Unreachable
from trainstack.live.transport import Transport
from trainstack.spec.cluster import ClusterSpec

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

#: Set by `trainstack sandbox exec`, to the sandbox's kubeconfig.
SANDBOX = "TRAINSTACK_SANDBOX"
_SANDBOX_AUTHORITY = b"trainstack-sandbox"
_AS_MANAGER = {"fieldManager": "trainstack-hooks"}
#: An aggregated API may know only the second form.
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
#: The statuses with which validation and admission refuse an object.
_REFUSALS = (400, 403, 404, 409, 413, 422)
_MISSING_RIGHT = re.compile(r'is forbidden: User ".*" cannot \w+ resource')


def _is_sandbox(cluster: ApiServer) -> bool:
    """Whether the cluster's certificate is one that a sandbox made for itself."""
    pem_lines = b64decode(cluster.certificate_authority_data).splitlines()
    return _SANDBOX_AUTHORITY in b64decode(b"".join(pem_lines[1:-1]))


def sandbox_kubeconfig() -> str | None:
    """The kubeconfig of the sandbox that this process runs under, if it does."""
    path = os.environ.get(SANDBOX)
    try:
        clusters = kubeconfig.clusters(Path(path)) if path else []
        return path if clusters and all(map(_is_sandbox, clusters)) else None
    except (Unreachable, ValueError):
        return None


def find_target(cluster: ClusterSpec) -> Target:
    """The context that a cluster file names, or the sandbox's under one. Raises Unreachable."""
    if not os.environ.get(SANDBOX):
        return _find(cluster, cluster.kubeconfig, "set cluster.context")
    sandbox, advice = sandbox_kubeconfig(), "run `trainstack sandbox up` with this cluster file"
    if not sandbox:
        raise Unreachable(f"{SANDBOX} does not name a running sandbox's kubeconfig; unset it")
    # A rehearsal must not reach a real cluster, whatever the file says, even through a tunnel on loopback.
    with suppress(Unreachable, ValueError):
        target = _find(cluster, cluster.kubeconfig or sandbox, advice)
        if _is_sandbox(target.cluster):
            return target
    return _find(cluster, sandbox, advice)


def _find(cluster: ClusterSpec, source: str | None, advice: str) -> Target:
    try:
        return kubeconfig.load(source, cluster.context, cluster.name)
    except NoSuchContext as error:
        raise NoSuchContext(f"{error}; {advice}") from None


def _path(api_version: str, kind: str, namespace: str | None, name: str | None = None) -> str:
    plural = resource_of(kind)
    root = "apis" if "/" in api_version else "api"
    return "/".join(filter(None, (root, api_version, namespace and f"namespaces/{namespace}", plural, name)))


def _collection_of(manifest: Manifest) -> str:
    return _path(manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace"))


def _path_of(manifest: Manifest) -> str:
    return f"{_collection_of(manifest)}/{manifest['metadata']['name']}"


@dataclass(frozen=True)
class DryRun:
    """The API server's verdict on an object that it was asked to create and not to keep."""

    #: Why it was refused, in the server's words.
    message: str = ""
    #: The object after defaults and mutating webhooks, if it was accepted.
    admitted: Manifest | None = None


class Api:
    """A client of one context.

    Every method raises Unreachable, or Denied for a missing right.
    """

    def __init__(self, target: Target) -> None:
        self.context = target.context
        self._transport = Transport(target)

    def get(self, manifest: Manifest) -> Manifest | None:
        """The live object with the manifest's kind and name."""
        return self._send("GET", _path_of(manifest))

    def version(self) -> str | None:
        """The minor version of Kubernetes whose APIs the server has, such as 1.34.

        None if it does not tell, and in a rehearsal, which stands in for a cluster of any version.
        """
        told = {} if sandbox_kubeconfig() else self._send("GET", "version") or {}
        # During an upgrade in two steps, a newer server emulates the earlier version. EKS says "34+".
        major, minor = (told.get(f"emulation{key}") or told.get(key.lower()) for key in ("Major", "Minor"))
        found = re.match(r"[0-9]{1,4}\.[0-9]{1,4}", f"{major}.{minor}")
        return found[0] if found else None

    def list(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        metadata_only: bool = False,
        **selectors: str,
    ) -> Iterator[Manifest]:
        """The objects of a kind; none if the cluster lacks the kind."""
        for item in self._pages(_path(api_version, kind, namespace), selectors, metadata_only):
            yield {**item, "apiVersion": api_version, "kind": kind}

    def contents(self, namespace: str) -> Iterator[Manifest]:
        """The kind and metadata of every object that deleting the namespace would take with it."""
        groups = (self._send("GET", "apis") or {}).get("groups", ())
        for root in ("api/v1", *(f"apis/{group['preferredVersion']['groupVersion']}" for group in groups)):
            for resource in (self._send("GET", root) or {}).get("resources") or ():
                if resource["namespaced"] and "deletecollection" in resource["verbs"]:
                    path = f"{root}/namespaces/{namespace}/{resource['name']}"
                    for item in self._pages(path, {}, metadata_only=True):
                        yield {**item, "kind": resource["kind"]}

    def log(self, pod: Manifest, patience_seconds: float | None = None, /, **options: str) -> Iterator[str]:
        """The lines of a container's log, as `log_pieces` reads it."""
        rest = b""
        for piece in self.log_pieces(pod, patience_seconds, **options):
            # Not splitlines, which also splits at a progress bar's carriage returns.
            *lines, rest = (rest + piece).split(b"\n")
            yield from (line.removesuffix(b"\r").decode(errors="replace") for line in lines)
        if rest:
            yield rest.decode(errors="replace")

    def log_pieces(
        self, pod: Manifest, patience_seconds: float | None = None, /, **options: str
    ) -> Iterator[bytes]:
        """A container's log, as it arrives; nothing if the pod is gone.

        By default it waits for the next piece without limit.
        """
        path = f"{_path_of(pod)}/log"
        with (
            self._transport.errors(f"GET /{path}"),
            closing(
                self._transport.request("GET", path, options, stream=True, patience_seconds=patience_seconds)
            ) as response,
        ):
            if response.status == 404:
                return
            self._check(response)
            while piece := response.read1(65536):
                yield piece

    @contextmanager
    def websocket(
        self, pod: Manifest, subresource: str, query: Sequence[tuple[str, str]], protocol: str
    ) -> Iterator["ClientConnection"]:
        """A WebSocket to a pod's subresource, such as `exec`."""
        path = f"{_path_of(pod)}/{subresource}"
        with self._transport.errors(f"GET /{path}"), ExitStack() as stack:
            answer = self._transport.websocket(path, query, protocol, stack)
            if isinstance(answer, BaseHTTPResponse):
                self._check(answer)
                raise Unreachable(f"{answer.status} the server did not open a WebSocket")
            yield answer

    def patch(self, manifest: Manifest, patch: Manifest) -> Manifest | None:
        """Merge the patch into the live object, if there is one."""
        headers = {"Content-Type": "application/merge-patch+json"}
        return self._send("PATCH", _path_of(manifest), _AS_MANAGER, patch, headers)

    def create(self, manifest: Manifest) -> Manifest | None:
        """Make an object that does not exist. Returns None if its namespace does not either."""
        return self._send("POST", _collection_of(manifest), _AS_MANAGER, manifest)

    def dry_run_create(self, manifest: Manifest) -> DryRun:
        """Put an object through validation and admission, and store nothing.

        A missing right and a webhook that is down say nothing of the object, so they raise.
        """
        path, query = _collection_of(manifest), {**_AS_MANAGER, "dryRun": "All", "fieldValidation": "Strict"}
        with self._transport.errors(f"POST /{path}"):
            response = self._transport.request("POST", path, query, manifest)
            if response.status in _REFUSALS and not _MISSING_RIGHT.search(message := self._message(response)):
                return DryRun(message)
            self._check(response)
            return DryRun(admitted=response.json())

    def apply(self, manifest: Manifest, manager: str, *, dry_run: bool = False) -> None:
        """Apply an object on the server's side, and take its fields from any other manager."""
        query = {"fieldManager": manager, "force": "true", **({"dryRun": "All"} if dry_run else {})}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        self._send("PATCH", _path_of(manifest), query, manifest, headers)

    def replace(self, manifest: Manifest) -> Manifest | None:
        """Write the whole object, unless it has changed since it was read."""
        return self._send("PUT", _path_of(manifest), _AS_MANAGER, manifest)

    def delete(self, manifest: Manifest, *, grace_seconds: int | None = None) -> None:
        """Delete that very object, and not a later one of its name. What it owns goes afterwards.

        `grace_seconds` is how long a pod may go on running, in place of its own grace period.
        """
        options: Manifest = {
            "preconditions": {"uid": manifest["metadata"]["uid"]},
            "propagationPolicy": "Background",
        }
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        self._send("DELETE", _path_of(manifest), None, options)

    def _pages(self, path: str, selectors: dict[str, str], metadata_only: bool) -> Iterator[Manifest]:
        query = {"limit": "500", **selectors}
        headers = {"Accept": _METADATA_ONLY} if metadata_only else None
        while page := self._send("GET", path, query, None, headers):
            for item in page.get("items") or ():
                yield {"metadata": item["metadata"]} if metadata_only else item
            following = page.get("metadata", {}).get("continue")
            if not following:
                return
            query["continue"] = following

    def _send(self, method: str, path: str, *details: Any) -> Manifest | None:
        """The server's answer; None if there is no such object, or no such kind."""
        with self._transport.errors(f"{method} /{path}"):
            response = self._transport.request(method, path, *details)
            if response.status == 404:
                return None
            self._check(response)
            answer: Manifest = response.json()
            return answer

    def _check(self, response: BaseHTTPResponse) -> None:
        if response.status >= 300:
            failure = {401: Unauthorized, 403: Denied, 409: Conflict}.get(response.status, Unreachable)
            raise failure(f"{response.status} {self._message(response)[:400]}")

    def _message(self, response: BaseHTTPResponse) -> str:
        """The message of the server's Status, or else the body as it is."""
        text = response.data.decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError):
            text = str(json.loads(text)["message"])
        return self._transport.redact(text).strip()
