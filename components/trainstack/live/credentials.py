"""A kubeconfig user's credentials, renewed when they run out."""

import json
import os
import subprocess
import threading
import time
from base64 import b64encode
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from trainstack.live.kubeconfig import Cluster, Plugin, User
from trainstack.live.snapshot import Unreachable

_PLUGIN_APIS = [f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1", "v1alpha1")]
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
#: Long enough to log in through a browser.
_PLUGIN_SECONDS = 300
#: Credentials are renewed this early, so that they do not run out on the way.
_MARGIN_SECONDS = 10
_TOKEN_FILE_SECONDS = 60


@dataclass(frozen=True)
class Credentials:
    """What proves a user's identity."""

    #: The value of the Authorization header.
    authorization: str = field(default="", repr=False)
    #: A client certificate and its key, as PEM.
    key_pair: bytes = field(default=b"", repr=False)
    #: In seconds since the epoch.
    expires: float = float("inf")


class Login:
    """Keeps credentials for any number of threads."""

    def __init__(self, user: User, cluster: Cluster) -> None:
        self._user, self._cluster = user, cluster
        self._held: Credentials | None = None
        self._lock = threading.Lock()

    def credentials(self, rejected: Credentials | None = None) -> Credentials:
        """The present credentials, fetched again if they have run out or are the `rejected` ones."""
        with self._lock:
            held = self._held
            if held is None or held is rejected or time.time() > held.expires - _MARGIN_SECONDS:
                held = self._held = _fetch(self._user, self._cluster)
            return held


def _fetch(user: User, cluster: Cluster) -> Credentials:
    """Choose among a user's ways to log in. A plugin runs only if there is no other."""
    key_pair = user.key_pair()
    if user.token_file:
        token = Path(user.token_file).read_text().strip()
        return Credentials(f"Bearer {token}", key_pair, time.time() + _TOKEN_FILE_SECONDS)
    if user.token:
        return Credentials(f"Bearer {user.token.strip()}", key_pair)
    if user.username:
        return Credentials(
            f"Basic {b64encode(f'{user.username}:{user.password}'.encode()).decode()}", key_pair
        )
    if user.exec and not key_pair:
        return _run_plugin(user.exec, cluster)
    if user.auth_provider:
        raise Unreachable("the kubeconfig's `auth-provider` is not supported; use an `exec` plugin")
    return Credentials(key_pair=key_pair)


def _run_plugin(plugin: Plugin, cluster: Cluster) -> Credentials:
    name = f"the credential plugin {plugin.command}"
    if plugin.api_version not in _PLUGIN_APIS:
        raise Unreachable(f"{name} has the unknown apiVersion {plugin.api_version!r}")
    spec = {
        "interactive": False,
        **({"cluster": _cluster_info(cluster)} if plugin.provide_cluster_info else {}),
    }
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {each.name: each.value for each in plugin.env}
    try:
        # Its standard error is the user's, as under kubectl: it may say where to log in.
        done = subprocess.run(
            [plugin.command, *plugin.args],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_PLUGIN_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{name} did not finish in {_PLUGIN_SECONDS} s") from None
    except OSError as error:
        raise Unreachable(f"cannot run {name}: {error.strerror}. {plugin.install_hint}".strip()) from None
    if done.returncode:
        raise Unreachable(f"{name} exited with status {done.returncode}")
    try:
        return _parse_output(done.stdout)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unreachable(f"{name} printed neither a token nor a certificate with its key") from None


def _parse_output(output: bytes) -> Credentials:
    status = json.loads(output)["status"]
    token, expiry = status.get("token"), status.get("expirationTimestamp")
    has_certificate = status.get("clientCertificateData") or not token
    key_pair = status["clientCertificateData"] + "\n" + status["clientKeyData"] if has_certificate else ""
    expires = datetime.fromisoformat(expiry).timestamp() if expiry else float("inf")
    return Credentials(f"Bearer {token}" if token else "", key_pair.encode(), expires)


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    """Describe the cluster to a plugin that asks for it."""
    extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
        "config": extensions.get(_PLUGIN_EXTENSION),
    }
    return {key: value for key, value in info.items() if value}
