"""HTTP to a kubeconfig's cluster: credentials that are renewed, TLS, proxies, impersonation and retries."""

import ipaddress
import json
import logging
import os
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit
from urllib.request import getproxies

import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, InsecureRequestWarning, InvalidHeader, MaxRetryError

from trainstack.live.kubeconfig import ApiServer, CredentialPlugin, Target, User
from trainstack.live.snapshot import Unreachable

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

T = TypeVar("T")

_PLUGIN_APIS = [f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1", "v1alpha1")]
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
#: Long enough to log in through a browser.
_PLUGIN_SECONDS = 300
#: Credentials are renewed this early, so that they do not run out on the way.
_MARGIN_SECONDS = 10
_TOKEN_FILE_SECONDS = 60
_KEPT_CONNECTIONS = 32
_LONGEST_PAUSE_SECONDS = 30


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

    def __init__(self, user: User, cluster: ApiServer) -> None:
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


def _fetch(user: User, cluster: ApiServer) -> Credentials:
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


def _run_plugin(plugin: CredentialPlugin, cluster: ApiServer) -> Credentials:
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


def _cluster_info(cluster: ApiServer) -> dict[str, Any]:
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


class _Retry(urllib3.Retry):
    """Repeats any request that the server asks to have repeated, and a read that found it busy."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        is_invited = has_retry_after and (status_code == 429 or status_code >= 500)
        return is_invited or (method == "GET" and status_code in (429, 503))

    def parse_retry_after(self, retry_after: str) -> float:
        with suppress(InvalidHeader):
            return min(super().parse_retry_after(retry_after), _LONGEST_PAUSE_SECONDS)
        return 0


#: A write whose answer was lost is not repeated, as it may have been made.
_RETRIES = _Retry(
    total=5, connect=0, read=1, other=0, allowed_methods=["GET"], backoff_factor=0.2, raise_on_status=False
)


class Transport:
    """Sends requests as the context's user. Threads may share one."""

    def __init__(self, target: Target) -> None:
        self._target, self._login = target, Login(target.user, target.cluster)
        server = target.cluster.server.rstrip("/")
        self._server = server if "://" in server else f"https://{server}"
        self._pools: dict[bytes, urllib3.PoolManager] = {}
        self._lock = threading.Lock()
        self._secrets: set[str] = set()

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        *,
        stream: bool = False,
        patience_seconds: float | None = 60,
    ) -> BaseHTTPResponse:
        """The server's last answer, whatever its status. Call it within `errors`.

        `patience_seconds` is how long the server may be silent; None sets no limit.
        """
        url = f"{self._server}/{quote(path)}" + (f"?{urlencode(query)}" if query else "")
        content = None if body is None else json.dumps(body).encode()

        def send(credentials: Credentials) -> BaseHTTPResponse:
            sent = self._headers(credentials)
            sent.update({"Content-Type": "application/json", **(headers or {})})
            return self._pool(credentials.key_pair).urlopen(
                method,
                url,
                body=content,
                headers=sent,
                redirect=False,
                retries=_RETRIES,
                preload_content=not stream,
                timeout=urllib3.Timeout(connect=10, read=patience_seconds),
            )

        return self._logged_in(send)

    def websocket(
        self, path: str, query: Sequence[tuple[str, str]], protocol: str, closer: ExitStack
    ) -> "ClientConnection | BaseHTTPResponse":
        """Open a WebSocket that `closer` closes, or return the server's refusal. Call it within `errors`."""
        from websockets import InvalidStatus, Subprotocol, WebSocketException
        from websockets.sync.client import connect

        # It would print a traceback for a broken connection, of which its caller learns anyway.
        logging.getLogger("websockets.client").disabled = True
        cluster = self._target.cluster
        url = f"ws{self._server.removeprefix('http')}/{quote(path)}?{urlencode(query)}"

        def send(credentials: Credentials) -> "ClientConnection | BaseHTTPResponse":
            options = _route(cluster, self._server)
            if url.startswith("wss:"):
                options["ssl"] = _tls_context(cluster, credentials.key_pair)
                options["server_hostname"] = cluster.tls_server_name or urlsplit(url).hostname
            try:
                connection = connect(
                    url,
                    subprotocols=[Subprotocol(protocol)],
                    additional_headers=list(self._headers(credentials).items()),
                    user_agent_header=None,
                    compression=None,
                    open_timeout=60,
                    # The answer to a ping waits behind the output, for as long as that takes to store.
                    ping_timeout=None,
                    close_timeout=1,
                    **options,
                )
                opened: ClientConnection = closer.enter_context(connection)
                return opened
            except InvalidStatus as refusal:
                return urllib3.HTTPResponse(bytes(refusal.response.body), status=refusal.response.status_code)
            except (WebSocketException, EOFError) as error:
                raise Unreachable(str(error)) from None

        return self._logged_in(send)

    def _logged_in(self, send: Callable[[Credentials], T]) -> T:
        """Send with the present credentials, and once more with new ones if the server rejects those."""
        credentials = self._login.credentials()
        answer = send(credentials)
        if not (isinstance(answer, BaseHTTPResponse) and answer.status == 401):
            return answer
        if (renewed := self._login.credentials(credentials)) == credentials:
            return answer
        answer.drain_conn()
        return send(renewed)

    def _headers(self, credentials: Credentials) -> urllib3.HTTPHeaderDict:
        headers = _impersonation(self._target.user)
        headers["User-Agent"] = "trainstack"
        # Like kubectl, keep credentials off a connection that is not encrypted.
        if credentials.authorization and self._server.startswith("https:"):
            headers["Authorization"] = credentials.authorization
            self._secrets.add(credentials.authorization.partition(" ")[2])
        return headers

    @contextmanager
    def errors(self, request: str) -> Iterator[None]:
        """Turn each failure into Unreachable, with the request's name and without credentials."""
        prefix = f"context {self._target.context}: {request}"
        try:
            yield
        except Unreachable as error:
            raise type(error)(f"{prefix}: {self.redact(str(error))}") from None
        except json.JSONDecodeError:
            raise Unreachable(f"{prefix}: the answer is not JSON") from None
        except ValueError:
            # Its text would quote the header or URL that is at fault.
            raise Unreachable(f"{prefix}: an address, certificate or token is malformed") from None
        except (HTTPError, OSError) as error:
            cause = error.reason if isinstance(error, MaxRetryError) else error
            raise Unreachable(f"{prefix}: {self.redact(str(cause))}") from None

    def redact(self, text: str) -> str:
        """Hide the tokens that were sent, which a gateway's error page may repeat."""
        for secret in filter(None, tuple(self._secrets)):
            text = text.replace(secret, "[hidden]")
        return text

    def _pool(self, key_pair: bytes) -> urllib3.PoolManager:
        """The connections for this client certificate. A renewed one needs new connections."""
        with self._lock:
            if key_pair not in self._pools:
                self._pools = {key_pair: _connect(self._target.cluster, self._server, key_pair)}
            return self._pools[key_pair]


def _impersonation(user: User) -> urllib3.HTTPHeaderDict:
    pairs = [("User", user.as_user), ("Uid", user.as_uid), *(("Group", each) for each in user.as_groups)]
    for key, values in user.as_user_extra.items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    headers = urllib3.HTTPHeaderDict()
    for name, value in pairs:
        if value:
            # Headers are sent as Latin-1, and the server reads UTF-8.
            headers.add(f"Impersonate-{name}", value.encode().decode("latin-1"))
    return headers


def _tls_context(cluster: ApiServer, key_pair: bytes) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it refuses older clusters' certificates, which Go accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if authority := cluster.authority():
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    elif cluster.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        urllib3.disable_warnings(InsecureRequestWarning)
    else:
        context.load_default_certs()
    if key_pair:
        # The ssl module takes keys from files only. The folder is private.
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "client.pem")
            file.write_bytes(key_pair)
            context.load_cert_chain(file, password="")
    return context


def _connect(cluster: ApiServer, server: str, key_pair: bytes) -> urllib3.PoolManager:
    context = _tls_context(cluster, key_pair)
    options: dict[str, Any] = {
        "maxsize": _KEPT_CONNECTIONS,
        "ssl_context": context,
        "cert_reqs": context.verify_mode,
        "server_hostname": cluster.tls_server_name or None,
    }
    if not (proxy := _proxy(cluster, server)):
        return urllib3.PoolManager(**options)
    address, user, password = proxy.netloc.rpartition("@")[2], proxy.username, proxy.password
    user, password = user and unquote(user), unquote(password or "")
    if proxy.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # As in Go, the proxy looks the server's name up.
        return SOCKSProxyManager(f"socks5h://{address}", user, password or None, **options)
    if proxy.scheme == "https":
        options["proxy_ssl_context"] = _proxy_tls_context(cluster)
    headers = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
    return urllib3.ProxyManager(f"{proxy.scheme}://{address}", proxy_headers=headers, **options)


def _route(cluster: ApiServer, server: str) -> dict[str, Any]:
    """The options that take a WebSocket to the server by the same way as any request."""
    url, proxy = urlsplit(server), _proxy(cluster, server)
    address = (url.hostname, url.port or (443 if url.scheme == "https" else 80))
    if not proxy:
        return {"sock": _patient(socket.create_connection(address, timeout=10))}
    if proxy.scheme in ("socks5", "socks5h"):
        import socks

        user, password = (each and unquote(each) for each in (proxy.username, proxy.password))
        through = {"proxy_addr": proxy.hostname, "proxy_port": proxy.port}
        login = {"proxy_username": user, "proxy_password": password}
        return {
            "sock": _patient(
                socks.create_connection(address, 10, proxy_type=socks.SOCKS5, **through, **login)
            )
        }
    tls = {"proxy_ssl": _proxy_tls_context(cluster)} if proxy.scheme == "https" else {}
    return {"proxy": proxy.geturl(), **tls}


def _patient(connected: socket.socket) -> socket.socket:
    """Lift the limit that was for connecting. Without TLS, websockets would keep it for every read."""
    connected.settimeout(None)
    return connected


def _proxy(cluster: ApiServer, server: str) -> SplitResult | None:
    url = cluster.proxy_url or _ambient_proxy(server)
    return urlsplit(url if "://" in url else f"http://{url}") if url else None


def _proxy_tls_context(cluster: ApiServer) -> ssl.SSLContext:
    context = _tls_context(cluster, b"")
    context.load_default_certs()
    return context


def _ambient_proxy(server: str) -> str | None:
    """The environment's proxy for this server. Loopback has none, so a sandbox's traffic stays here."""
    url = urlsplit(server)
    with suppress(ValueError):
        if url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback:
            return None
    proxy = getproxies().get(url.scheme)
    if not proxy:
        return None
    # Unlike urllib, it knows address ranges in NO_PROXY, as kubectl does.
    from requests.utils import should_bypass_proxies

    return None if should_bypass_proxies(server, no_proxy=None) else proxy
