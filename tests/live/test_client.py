"""The client against loopback TLS servers and proxies, judged by what those saw."""

import base64
import datetime
import json
import os
import pwd
import select
import socket
import socketserver
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pulumi
import pytest
import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from trainstack.engine import connection
from trainstack.live import kubeconfig, pod_command, transport
from trainstack.live.api import SANDBOX, Api, find_target
from trainstack.live.snapshot import Denied, Unauthorized, Unreachable
from trainstack.spec.cluster import ClusterSpec

CA = trustme.CA()
THING = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "n", "uid": "1"}}
SECRET = "swordfish"


def encoded(data):
    return base64.b64encode(data).decode()


class ApiServer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        peer = self.connection.getpeercert() or {}
        names = [name for _, name in peer.get("subjectAltName", ())]
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, client=names))
        status, body, headers = self.server.answers.pop(0) if self.server.answers else (200, THING, {})
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PATCH = answer


def relay(handler):
    """Join a proxy's client to the test's API server, whichever address it asked for."""
    with socket.create_connection(handler.server.upstream) as upstream:
        other = {handler.connection: upstream, upstream: handler.connection}
        while ready := select.select(list(other), [], [], 5)[0]:
            if not (data := ready[0].recv(65536)):
                return
            other[ready[0]].sendall(data)


class HttpProxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response_only(200)
        self.end_headers()
        relay(self)


class SocksProxy(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        host = self.rfile.read(self.rfile.read(5)[4]).decode()
        self.server.seen.append((f"{host}:{int.from_bytes(self.rfile.read(2))}", None))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        relay(self)


@pytest.fixture
def serve(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in (SANDBOX, "KUBECONFIG"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(transport, "_RETRIES", transport._RETRIES.new(backoff_factor=0))
    started = []

    def start(handler=ApiServer, name="127.0.0.1", pem_file=None):
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler)
        server.daemon_threads, server.seen, server.answers, server.names = True, [], [], []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        if name:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem_file) if pem_file else CA.issue_cert(name).configure_cert(context)
            CA.configure_trust(context)
            context.verify_mode = ssl.CERT_OPTIONAL
            context.sni_callback = lambda _, asked, __: server.names.append(asked)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        started.append(server)
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def config(server, user=None, cluster=None):
    trust = {
        "server": f"https://{server.address}",
        "certificate-authority-data": encoded(CA.cert_pem.bytes()),
    }
    return {
        "contexts": [{"name": "prod", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": trust | (cluster or {})}],
        "users": [{"name": "u", "user": user or {"token": SECRET}}],
    }


def client(server, user=None, cluster=None):
    return Api(find_target(ClusterSpec(name="prod", kubeconfig=json.dumps(config(server, user, cluster)))))


def tokens(server):
    return [request.headers["Authorization"] for request in server.seen]


def plugin(folder, *statuses, version="v1", **settings):
    """A user whose plugin prints the statuses in turn, and notes what it was told."""
    for index, status in enumerate(statuses):
        (folder / f"status{index}").write_text(json.dumps({"kind": "ExecCredential", "status": status}))
    script = 'cd "$FOLDER"; echo "$KUBERNETES_EXEC_INFO" > told; set -- status*; cat $1 && rm $1'
    command = {"command": "sh", "args": ["-c", script], "env": [{"name": "FOLDER", "value": str(folder)}]}
    return {"exec": {"apiVersion": f"client.authentication.k8s.io/{version}", **command, **settings}}


@pytest.mark.parametrize("version", ["v1beta1", "v1"])
def test_a_plugin_runs_once_for_many_requests(serve, tmp_path, version):
    server = serve()
    api = client(server, plugin(tmp_path, {"token": "t1"}, version=version, provideClusterInfo=True))
    assert api.get(THING) == api.get(THING) == THING
    assert tokens(server) == ["Bearer t1"] * 2
    told = json.loads((tmp_path / "told").read_text())
    assert told["apiVersion"].endswith(version)
    assert told["spec"]["cluster"]["server"] == f"https://{server.address}"


def test_a_token_is_renewed_when_it_runs_out_or_is_rejected(serve, tmp_path):
    server, expired = serve(), {"token": "t1", "expirationTimestamp": "2020-01-01T00:00:00Z"}
    api = client(server, plugin(tmp_path, expired, {"token": "t2"}, {"token": "t3"}))
    server.answers = [(200, THING, {}), (200, THING, {}), (401, {}, {})]
    assert [api.get(THING) for _ in range(3)] == [THING] * 3
    assert tokens(server) == ["Bearer t1", "Bearer t2", "Bearer t2", "Bearer t3"]


def test_a_plugins_certificate_is_shown_and_renewed(serve, tmp_path):
    def status(name):
        issued = CA.issue_cert(name)
        return {
            "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
            "clientKeyData": issued.private_key_pem.bytes().decode(),
            "expirationTimestamp": "2020-01-01T00:00:00Z",
        }

    server = serve()
    api = client(server, plugin(tmp_path, status("first"), status("second")))
    api.get(THING)
    api.get(THING)
    assert [request.client for request in server.seen] == [["first"], ["second"]]


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_proxy_url_with_tls_server_name(serve, scheme):
    server = serve(name="api.test")
    proxy = serve(SocksProxy if scheme == "socks5" else HttpProxy, "127.0.0.1" if scheme == "https" else None)
    proxy.upstream, login = server.server_address, "" if scheme == "socks5" else "me:p%40ss@"
    address = f"localhost:{server.server_address[1]}"
    settings = {"proxy-url": f"{scheme}://{login}{proxy.address}", "tls-server-name": "api.test"}
    assert client(server, cluster=settings | {"server": f"https://{address}"}).get(THING) == THING
    assert proxy.seen == [(address, f"Basic {encoded(b'me:p@ss')}" if login else None)]
    assert (server.names, server.seen[0].headers["Proxy-Authorization"]) == (["api.test"], None)


@pytest.mark.parametrize("scheme", [None, "http", "https", "socks5"])
def test_a_websocket_takes_the_same_way_with_the_same_credentials(serve, tmp_path, scheme):
    server, settings = serve(name="api.test"), {"tls-server-name": "api.test"}
    if scheme:
        proxy = serve(
            SocksProxy if scheme == "socks5" else HttpProxy, "127.0.0.1" if scheme == "https" else None
        )
        proxy.upstream, login = server.server_address, "" if scheme == "socks5" else "me:p%40ss@"
        address = f"localhost:{server.server_address[1]}"
        settings |= {"proxy-url": f"{scheme}://{login}{proxy.address}", "server": f"https://{address}"}
    server.answers += [(401, {}, {}), (403, {"message": f"not with {SECRET}"}, {})]
    user = plugin(tmp_path, {"token": "old"}, {"token": SECRET}) | {"as": "ada", "as-groups": ["a", "b"]}
    with pytest.raises(Denied, match=r"403 not with \[hidden\]"):
        list(pod_command.output_of(client(server, user, settings), THING, "node", ["echo", "a b"]))
    assert tokens(server) == ["Bearer old", f"Bearer {SECRET}"]
    assert server.seen[1].path.endswith("&command=echo&command=a+b")
    assert (server.names[1], server.seen[1].headers.get_all("Impersonate-Group")) == ("api.test", ["a", "b"])
    if scheme:
        assert proxy.seen[1] == (address, f"Basic {encoded(b'me:p@ss')}" if login else None)


def test_a_websocket_without_tls_may_be_silent_for_long(serve):
    server = f"http://127.0.0.1:{serve().server_address[1]}"
    with transport._route(transport.ApiServer(server=server), server)["sock"] as connected:
        assert connected.gettimeout() is None


def test_the_environments_proxy_is_for_other_hosts_only(serve, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test")
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8")
    chosen = [transport._ambient_proxy(f"https://{host}") for host in ("api.test", "10.1.2.3", "127.0.0.1")]
    assert chosen == ["http://proxy.test", None, None]


def test_a_server_must_prove_its_name(serve):
    server = serve(name="api.test")
    with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
        client(server).get(THING)
    assert not server.seen
    assert client(server, cluster={"tls-server-name": "api.test"}).get(THING)
    assert client(server, cluster={"certificate-authority-data": None, "insecure-skip-tls-verify": True}).get(
        THING
    )


def test_impersonation(serve):
    server, extra = serve(), {"acme.test/project": ["x", "y"]}
    user = {"token": "t", "as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    client(server, user).patch(THING, {})
    sent = server.seen[0].headers
    names = ("User", "Uid", "Group", "Extra-acme.test%2Fproject")
    assert [sent.get_all(f"Impersonate-{name}") for name in names] == [["ada"], ["7"], ["a", "b"], ["x", "y"]]


def test_certificates_without_key_identifiers(serve, tmp_path):
    def issue(name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "ca"))
        start, end = datetime.datetime(2020, 1, 1), datetime.datetime(2090, 1, 1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), start, end
        )
        return builder.add_extension(extension, False).sign(ca_key, hashes.SHA256()).public_bytes(pem)

    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem, file = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(private + issue("api", key, x509.SubjectAlternativeName([x509.DNSName("api.test")])))
    authority = encoded(issue("ca", ca_key, x509.BasicConstraints(True, None)))
    settings = {"certificate-authority-data": authority, "tls-server-name": "api.test"}
    assert client(serve(pem_file=file), cluster=settings).get(THING) == THING


def write_files(folder, monkeypatch, *documents):
    paths = [folder / str(index) / "config" for index in range(len(documents))]
    for path, document in zip(paths, documents, strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(document))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [folder / "missing", *paths])))
    return paths


def provider_source(monkeypatch, stated=None, engines=os.environ):
    """The kubeconfig that Pulumi's provider would get. `engines` is the environment of the engine."""
    monkeypatch.setattr(connection.kubernetes, "Provider", lambda name, **inputs: inputs["kubeconfig"])
    monkeypatch.setattr(pulumi.Output, "secret", lambda value: ("secret", value))
    monkeypatch.setattr(connection, "is_mocked", lambda: False)
    monkeypatch.setattr(connection, "engine_environment", lambda: engines)
    return connection.Connection(ClusterSpec(name="prod", kubeconfig=stated)).provider("p", None, None, [])


def test_split_files_reach_the_server_and_the_provider(serve, tmp_path, monkeypatch):
    server = serve()
    whole = config(server, {"tokenFile": "token"})
    parts = [{"clusters": None, "users": None}, None, *({key: value} for key, value in whole.items())]
    paths = write_files(tmp_path, monkeypatch, *parts, config(server, {"token": "shadowed"}))
    (paths[4].parent / "token").write_text("t1\n")
    mark, text = provider_source(monkeypatch, os.environ["KUBECONFIG"])
    assert (mark, "shadowed" in text) == ("secret", False)
    Api(kubeconfig.load(text, "prod")).get(THING)
    assert tokens(server) == ["Bearer t1"] * 2
    assert provider_source(monkeypatch) == ""
    # What else the files hold makes no diff.
    write_files(tmp_path, monkeypatch, {"current-context": "other"}, *parts[1:])
    assert provider_source(monkeypatch, os.environ["KUBECONFIG"]) == (mark, text)


@pytest.mark.parametrize("cause", ["namesake", "tilde", "another environment", "no engine"])
def test_a_provider_that_would_find_something_else_gets_the_context_as_a_secret(
    serve, tmp_path, monkeypatch, cause
):
    server = serve()
    earlier = {"users": [{"name": "u" if cause == "namesake" else "other", "user": {"token": "wrong"}}]}
    write_files(tmp_path, monkeypatch, earlier, config(server))
    monkeypatch.setenv("HOME", str(tmp_path))
    if cause == "tilde":
        monkeypatch.setenv("KUBECONFIG", "~/1/config")
    engines = {"another environment": {"HOME": str(tmp_path)}, "no engine": None}.get(cause, os.environ)
    mark, text = provider_source(monkeypatch, engines=engines)
    assert (mark, kubeconfig.load(text, "prod").user.token) == ("secret", SECRET)
    assert tokens(server) == [f"Bearer {SECRET}"]


def test_a_stated_path_reaches_the_provider_as_it_is_spelt(serve, tmp_path, monkeypatch):
    [path] = write_files(tmp_path, monkeypatch, config(serve()))
    monkeypatch.chdir(tmp_path)
    assert provider_source(monkeypatch, "missing:0/config") == "0/config"
    home = pwd.getpwuid(os.getuid()).pw_dir
    monkeypatch.setenv("HOME", home)
    from_home = f"~/{os.path.relpath(path, home)}"
    assert provider_source(monkeypatch, from_home) == from_home
    # The provider does not read HOME.
    monkeypatch.setenv("HOME", str(tmp_path))
    assert provider_source(monkeypatch, "~/0/config") == str(path)


@pytest.mark.parametrize(
    ("told", "version"),
    [
        ({"major": "1", "minor": "34+"}, "1.34"),
        ({"major": "1", "minor": "34", "emulationMajor": "1", "emulationMinor": "33"}, "1.33"),
        ({"major": "", "minor": ""}, None),
    ],
)
def test_the_servers_version(serve, told, version):
    server = serve()
    server.answers = [(200, told, {})]
    assert (client(server).version(), server.seen[0].path) == (version, "/version")


def test_the_current_context_is_never_used(serve, tmp_path, monkeypatch):
    write_files(tmp_path, monkeypatch, config(serve()) | {"current-context": "prod"})
    with pytest.raises(Unreachable, match="no context 'staging'"):
        find_target(ClusterSpec(name="staging"))


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed_for_writes_too(serve, status):
    server, start = serve(), time.monotonic()
    server.answers = [(status, {}, {"Retry-After": "1"})]
    assert client(server).patch(THING, {}) == THING
    assert len(server.seen) == 2
    assert time.monotonic() - start >= 1


def test_a_plain_503_repeats_reads_only_and_not_for_ever(serve):
    server = serve()
    api, server.answers = client(server), [(503, {"message": "busy"}, {})] * 9
    with pytest.raises(Unreachable, match="503 busy"):
        api.create(THING)
    assert len(server.seen) == 1
    with pytest.raises(Unreachable, match="503 busy"):
        api.get(THING)
    assert (api.get(THING), len(server.seen)) == (THING, 10)


@pytest.mark.parametrize(("status", "kind"), [(401, Unauthorized), (403, Denied), (302, Unreachable)])
def test_an_answer_that_repeats_the_token_is_redacted(serve, status, kind):
    server = serve()
    server.answers = [(status, f"bad token {SECRET}".encode(), {"Location": "/elsewhere"})]
    with pytest.raises(kind, match=rf"{status} bad token \[hidden\]"):
        client(server).get(THING)
    assert len(server.seen) == 1


def running(*args):
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": args}
    }


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({"token": f"{SECRET}\nmore"}, None, "malformed"),
        ({"token": [SECRET]}, None, "`token` of its user"),
        ({"client-certificate-data": encoded(SECRET.encode())}, None, "PEM"),
        ({"auth-provider": {"config": {"id-token": SECRET}}}, None, "use an `exec` plugin"),
        (running("-c", f"print('{SECRET}')"), None, "neither a token"),
        (running("-c", f"print('{SECRET}'); exit(3)"), None, "status 3"),
        (None, {"proxy-url": f"ftp://me:{SECRET}@127.0.0.1"}, "malformed"),
    ],
)
def test_errors_hold_no_credentials(serve, user, cluster, words):
    server = serve()
    with pytest.raises(Unreachable, match=words) as caught:
        client(server, user, cluster).get(THING)
    assert SECRET not in str(caught.value)
    assert not server.seen


def test_a_dry_run_gives_the_servers_verdict(serve):
    server, forbidden = serve(), 'x is forbidden: User "ada" cannot create resource "x"'
    refusals = [(403, "exceeded quota"), (403, forbidden), (500, "failed calling webhook")]
    server.answers = [(201, THING, {})]
    server.answers += [(code, {"message": message}, {}) for code, message in refusals]
    api = client(server)
    accepted, refused = api.dry_run_create(THING), api.dry_run_create(THING)
    assert (accepted.admitted, accepted.message) == (THING, "")
    assert (refused.admitted, refused.message) == (None, "exceeded quota")
    for kind in (Denied, Unreachable):
        with pytest.raises(kind):
            api.dry_run_create(THING)
    assert all("dryRun=All" in request.path for request in server.seen)


def test_a_list_of_metadata_in_pages(serve):
    server, item = serve(), {"kind": "PartialObjectMetadata", "metadata": THING["metadata"]}
    server.answers = [(200, {"metadata": {"continue": more}, "items": [item]}, {}) for more in ("next", "")]
    assert list(client(server).list("v1", "ConfigMap", "n", metadata_only=True)) == [THING] * 2
    assert "as=PartialObjectMetadataList" in server.seen[0].headers["Accept"]
    assert server.seen[1].path.endswith("continue=next")


def test_a_log_is_split_at_newlines_only(serve):
    server = serve()
    server.answers = [(200, "1%\r2%\r\né".encode(), {})]
    assert list(client(server).log(THING)) == ["1%\r2%", "é"]
