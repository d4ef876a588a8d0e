"""The Kubernetes API in plain dictionaries."""

import os
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import Cluster

from trainstack.findings import Manifest
from trainstack.live.snapshot import Denied, Unreachable
from trainstack.spec.cluster import ClusterSpec

#: Set by `trainstack sandbox exec`, to the sandbox's kubeconfig.
SANDBOX = "TRAINSTACK_SANDBOX"
_SANDBOX_AUTHORITY = b"trainstack-sandbox"


@dataclass(frozen=True)
class Target:
    """One context of one kubeconfig; never whichever happens to be current."""

    context: str
    #: The file, unless the kubeconfig was given as text.
    path: Path | None
    config: SingleConfig


def is_text(kubeconfig: str) -> bool:
    return "\n" in kubeconfig or kubeconfig.lstrip().startswith("{")


def _is_sandbox(cluster: Cluster) -> bool:
    """Whether the cluster's certificate is one that a sandbox made for itself."""
    return _SANDBOX_AUTHORITY in b64decode(
        b"".join(b64decode(cluster.certificate_auth_data or "").splitlines()[1:-1])
    )


def sandbox_kubeconfig() -> str | None:
    """The kubeconfig of the sandbox that this process runs under, if it does."""
    path = os.environ.get(SANDBOX)
    try:
        return path if path and all(map(_is_sandbox, KubeConfig.from_file(path).clusters.values())) else None
    except (ConfigError, yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError, OSError):
        return None


def find_target(cluster: ClusterSpec) -> Target:
    if not os.environ.get(SANDBOX):
        return _find(cluster, cluster.kubeconfig)
    sandbox = sandbox_kubeconfig()
    if not sandbox:
        raise Unreachable(f"{SANDBOX} does not name a running sandbox's kubeconfig; unset it")
    # A rehearsal must not reach a real cluster, whatever the file says, even through a tunnel on loopback.
    with suppress(Unreachable, ValueError):
        target = _find(cluster, cluster.kubeconfig or sandbox)
        if _is_sandbox(target.config.cluster):
            return target
    return _find(cluster, sandbox)


def _find(cluster: ClusterSpec, kubeconfig: str | None) -> Target:
    context = cluster.context or cluster.name
    try:
        if kubeconfig and is_text(kubeconfig):
            # Text that a program hands over describes the one cluster that it made.
            config = KubeConfig.from_dict(yaml.load(kubeconfig, yaml.CSafeLoader))
            context = cluster.context or config.current_context or context
            candidates: list[tuple[Path | None, KubeConfig]] = [(None, config)]
        else:
            listed = (kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
            paths = [Path(each).expanduser() for each in listed]
            candidates = [(path, KubeConfig.from_file(path)) for path in paths if path.is_file()]
        for path, config in candidates:
            if context in config.contexts and (single := config.get(context)):
                return Target(context, path, single)
    except (ConfigError, yaml.YAMLError, LookupError, TypeError, AttributeError, OSError):
        raise Unreachable("the kubeconfig is malformed or unreadable") from None
    advice = (
        "run `trainstack sandbox up` with this cluster file"
        if os.environ.get(SANDBOX)
        else "set cluster.context"
    )
    raise Unreachable(f"the kubeconfig has no context {context!r}; {advice}")


def _path(api_version: str, kind: str, namespace: str | None, name: str | None = None) -> str:
    plural = re.sub("y$", "ie", re.sub("s$", "se", kind.lower())) + "s"
    parts = (
        "apis" if "/" in api_version else "api",
        api_version,
        namespace and f"namespaces/{namespace}",
        plural,
        name,
    )
    return "/".join(filter(None, parts))


def _path_of(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return _path(manifest["apiVersion"], manifest["kind"], metadata.get("namespace"), metadata["name"])


class Api:
    def __init__(self, target: Target) -> None:
        self.context = target.context
        local = urlsplit(target.config.cluster.server).hostname == "127.0.0.1"
        settings = client_adapter.ConnectionParams(
            timeout=httpx2.Timeout(60, connect=10), trust_env=not local
        )
        try:
            self._http = client_adapter.Client(target.config, settings)
        except (ConfigError, OSError, ValueError) as error:
            raise Unreachable(
                f"cannot use the credentials of context {self.context}: {type(error).__name__}"
            ) from None

    def _send(self, method: str, path: str, **options: Any) -> Any:
        """None if there is no such object, or no such kind."""
        try:
            response = self._http.request(method, path, **options)
            return None if response.status_code == 404 else response.raise_for_status().json()
        except httpx2.HTTPStatusError as error:
            reason = f"{error.response.status_code} {error.response.text[:400]}"
            if error.response.status_code == 403:
                raise Denied(f"context {self.context}: {method} /{path}: {reason}") from None
        except (httpx2.HTTPError, ConfigError, OSError, ValueError) as error:
            reason = str(error) or type(error).__name__
        raise Unreachable(f"context {self.context}: {method} /{path}: {reason}")

    def get(self, manifest: Manifest) -> Manifest | None:
        """The live object with the manifest's kind and name."""
        return self._send("GET", _path_of(manifest))  # type: ignore[no-any-return]

    def list(
        self, api_version: str, kind: str, namespace: str | None = None, **selectors: str
    ) -> Iterator[Manifest]:
        for item in self._pages(_path(api_version, kind, namespace), selectors):
            yield {"apiVersion": api_version, "kind": kind, **item}

    def _pages(self, path: str, selectors: dict[str, str]) -> Iterator[Manifest]:
        parameters = {"limit": "500", **selectors}
        while page := self._send("GET", path, params=parameters):
            yield from page.get("items") or ()
            if not page["metadata"].get("continue"):
                return
            parameters["continue"] = page["metadata"]["continue"]

    def log(self, pod: Manifest, **options: str) -> Iterator[str]:
        """The lines of a container's log, as they arrive; none if the pod is gone."""
        path, patient = f"{_path_of(pod)}/log", httpx2.Timeout(60, connect=10, read=None)
        try:
            with self._http.stream("GET", path, params=options, timeout=patient) as response:
                if response.status_code == 404:
                    return
                if response.is_error:
                    raise Unreachable(
                        f"{response.status_code} {response.read()[:400].decode(errors='replace')}"
                    )
                # Not iter_lines, which also splits at a progress bar's carriage returns.
                rest = ""
                for text in response.iter_text():
                    *lines, rest = (rest + text).split("\n")
                    yield from (line.removesuffix("\r") for line in lines)
                if rest:
                    yield rest
        except (httpx2.HTTPError, ConfigError, OSError) as error:
            raise Unreachable(str(error) or type(error).__name__) from None

    def patch(self, manifest: Manifest, patch: Manifest) -> Manifest | None:
        headers = {"Content-Type": "application/merge-patch+json"}
        parameters = {"fieldManager": "trainstack-hooks"}
        return self._send("PATCH", _path_of(manifest), json=patch, headers=headers, params=parameters)  # type: ignore[no-any-return]

    def create(self, manifest: Manifest) -> None:
        """Make an object that does not exist."""
        collection = _path(manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace"))
        self._send("POST", collection, json=manifest, params={"fieldManager": "trainstack-hooks"})

    def replace(self, manifest: Manifest) -> Manifest | None:
        """Write the whole object, unless it has changed since it was read."""
        parameters = {"fieldManager": "trainstack-hooks"}
        return self._send("PUT", _path_of(manifest), json=manifest, params=parameters)  # type: ignore[no-any-return]

    def delete(self, manifest: Manifest) -> None:
        """That very object, and not a later one of its name."""
        options = {"preconditions": {"uid": manifest["metadata"]["uid"]}, "propagationPolicy": "Foreground"}
        self._send("DELETE", _path_of(manifest), json=options)

    def contents(self, namespace: str) -> Iterator[Manifest]:
        """Every object of every kind that deleting the namespace would take with it."""
        groups = [group["preferredVersion"]["groupVersion"] for group in self._send("GET", "apis")["groups"]]
        for root in ("api/v1", *(f"apis/{group}" for group in groups)):
            for resource in (self._send("GET", root) or {}).get("resources", ()):
                if resource["namespaced"] and "deletecollection" in resource["verbs"]:
                    for item in self._pages(f"{root}/namespaces/{namespace}/{resource['name']}", {}):
                        yield {"kind": resource["kind"], **item}
