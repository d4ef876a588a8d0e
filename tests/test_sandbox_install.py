"""The pins, the cache and the choice of programs."""

import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

import builders
from trainstack.cli.sandbox import start
from trainstack.sandbox import VERSIONS, Sandbox, SandboxError
from trainstack.sandbox.cache import cached
from trainstack.sandbox.downloads import SETTING, source
from trainstack.sandbox.install import WRAPPER_MARK, prepare
from trainstack.sandbox.pins import GO_MODULES, GO_PROGRAMS

PROVIDER = "pulumi-resource-kubernetes"
RELEASE = f"/pulumi/pulumi/releases/download/v{VERSIONS['pulumi']}"
ARCHIVE = f"{RELEASE}/pulumi-v{VERSIONS['pulumi']}-linux-x64.tar.gz"
SUMS = f"{RELEASE}/pulumi-{VERSIONS['pulumi']}-checksums.txt"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINSTACK_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def script(path, text=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}")
    path.chmod(0o755)
    return path


def required(module):
    go_mod = (GO_MODULES / module / "go.mod").read_text()
    return dict(re.findall(r"^(?:\t|require )(\S+) v(\S+)", go_mod, re.MULTILINE))


# The provider is pinned by commit, which names no release.
@pytest.mark.parametrize("name", [name for name in GO_PROGRAMS if name != PROVIDER])
def test_the_stated_version_is_the_one_that_is_built(name):
    pin = GO_PROGRAMS[name]
    assert required(pin.module)[pin.upstream] == pin.version


@pytest.mark.parametrize("scheduler", ["kueue", "volcano", "coscheduling", "kai"])
def test_the_sandbox_runs_what_a_new_cluster_gets(scheduler):
    data = builders.cluster(scheduler)
    del data["trainer"]
    charts = {each.operator: each.version.removeprefix("v") for each in builders.plan(data).releases}
    assert (charts["trainer"], charts[scheduler]) == (VERSIONS["trainer"], VERSIONS[scheduler])


def test_jobset_is_the_one_that_trainer_is_released_with():
    assert required("trainer")["sigs.k8s.io/jobset"] == VERSIONS["jobset"]


def test_no_program_that_decides_on_a_job_is_edited():
    assert [name for name, pin in GO_PROGRAMS.items() if pin.edits] == ["kai-pod-group-controller", PROVIDER]


def test_trainer_reuses_the_compiled_libraries_and_kueue_keeps_its_own_trainer():
    main, trainer = required("main"), required("trainer")
    differing = {name for name in main.keys() & trainer.keys() if main[name] != trainer[name]}
    # No library of theirs imports these two small ones, so nothing else is compiled again for them.
    small = {"github.com/coreos/go-oidc/v3", "sigs.k8s.io/scheduler-plugins"}
    assert differing - small == {"github.com/kubeflow/trainer/v2"}


def test_the_language_hosts_reuse_the_compiled_libraries():
    main, hosts = required("main"), required("languages")
    assert {name for name in main.keys() & hosts.keys() if main[name] != hosts[name]} == set()


def test_a_file_that_names_other_versions_is_told_what_runs(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("trainstack.preflight.placeholders.make", lambda *_: [])
    data = builders.cluster("kueue", "2.2")
    data["scheduler"]["version"] = "0.17.0"
    file = tmp_path / "cluster.yaml"
    file.write_text(json.dumps(data))
    start(Mock(Sandbox), file)
    said = capsys.readouterr().err
    assert f"names trainer 2.2; the sandbox runs {VERSIONS['trainer']}" in said
    assert f"names kueue 0.17.0; the sandbox runs {VERSIONS['kueue']}" in said


def test_an_unknown_trainer_is_refused(tmp_path):
    with pytest.raises(SandboxError, match=r"runs Trainer 2\.3 or 2\.4, not 2\.1"):
        Sandbox(tmp_path).up([], trainer="2.1")


def test_concurrent_installs_fill_an_entry_once():
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.2)
        (folder / "tool").touch()

    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda _: (cached("tool-1", "Installing", fill) / "tool").exists(), range(3)))
    assert found == [True] * 3
    assert len(fills) == 1


def test_an_interrupted_install_is_redone_from_nothing():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("tool-1", "Installing", interrupted)
    folder = cached("tool-1", "Installing", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_a_pulumi_on_path_is_used_but_not_a_sandboxs_wrapper(tmp_path, monkeypatch):
    wrapper, own = script(tmp_path / "sandbox/pulumi"), script(tmp_path / "own/pulumi")
    (wrapper.parent / WRAPPER_MARK).touch()
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{own.parent}")
    assert Sandbox.tool("pulumi") == own


def test_a_failed_build_shows_what_go_said(tmp_path, monkeypatch):
    go = script(
        tmp_path / "bin/go",
        "[ $1 = version ] && echo go version go1.99.0 && exit; echo disk full >&2; exit 1",
    )
    monkeypatch.setenv("PATH", str(go.parent))
    with pytest.raises(SandboxError, match=r"Could not build trainer.*\n  disk full"):
        Sandbox.tool("trainer")


def test_an_unknown_tool_lists_the_known_ones():
    with pytest.raises(SandboxError, match=r"'kubctl'.*kubectl"):
        Sandbox.tool("kubctl")


@pytest.fixture
def go(tmp_path, monkeypatch):
    """A Go whose builds write `built`, and whose downloads for later steps never end."""
    source = tmp_path / "module"
    for pin in GO_PROGRAMS.values():
        for path in (*pin.keeps, *pin.embeds, *(edit[0] for edit in pin.edits)):
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            (source / path).touch()
    text = f"""
        case $1 in
          version) echo go version go1.99.0;;
          mod) echo '{{"Dir": "{source}"}}';;
          -C) echo $$ > {tmp_path}/downloader; exec {shutil.which("sleep")} 60;;
          build) while [ "$1" != -o ]; do shift; done; {shutil.which("sleep")} 0.2; echo built > $2;;
        esac"""
    monkeypatch.setenv("PATH", str(script(tmp_path / "bin/go", text).parent))


@pytest.fixture
def mirror(tmp_path, monkeypatch, go):
    """Both releases on a loopback server, which the setting names. `files` is what it serves."""
    files, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            # GitHub too sends each download on to another address.
            path = self.path.removeprefix("/assets")
            self.send_response(404 if path not in files else 302 if path == self.path else 200)
            self.send_header("Location", f"/assets{path}")
            self.end_headers()
            if path != self.path:
                self.wfile.write(files[path])

        def log_message(self, *_):
            pass

    def publish(archive, sums, members):
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w:gz") as tar:
            for name in members:
                info = tarfile.TarInfo(name)
                info.size = len(b"official")
                tar.addfile(info, io.BytesIO(b"official"))
        files[archive] = content.getvalue()
        sha = hashlib.sha256(files[archive]).hexdigest()
        files[sums] = f"{'0' * 64}  another.tar.gz\n{sha}  {archive.rpartition('/')[2]}\n".encode()

    publish(
        ARCHIVE,
        SUMS,
        ["pulumi/pulumi", "pulumi/pulumi-language-python-exec", "pulumi/pulumi-watch", "../out"],
    )
    folder = f"/pulumi/pulumi-kubernetes/releases/download/v{VERSIONS['provider']}"
    publish(
        f"{folder}/{PROVIDER}-v{VERSIONS['provider']}-linux-amd64.tar.gz",
        f"{folder}/pulumi-kubernetes_{VERSIONS['provider']}_checksums.txt",
        ["LICENSE", PROVIDER],
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://user:secret@127.0.0.1:{server.server_port}/"
        monkeypatch.setenv(SETTING, address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("platform.machine", lambda: "x86_64")
        yield SimpleNamespace(files=files, asked=asked, address=address, server=server, publish=publish)
        server.shutdown()


def test_tests_never_ask_the_official_host():
    assert source() is None


@pytest.mark.parametrize("setting", ["", "official"])
def test_the_default_source_is_the_official_one(monkeypatch, setting):
    monkeypatch.setenv(SETTING, setting)
    assert source() == "https://github.com"


@pytest.mark.parametrize(
    "setting", ["biuld", "ftp://127.0.0.1", "http://", "http://[::1", "http://127.0.0.1:x"]
)
def test_a_bad_source_is_refused(monkeypatch, setting):
    monkeypatch.setenv(SETTING, setting)
    with pytest.raises(SandboxError, match=f"{SETTING} must be official, build, or"):
        source()


def test_releases_are_downloaded_once_and_only_what_runs_is_kept(mirror, cache, capsys):
    prepare(["pulumi", PROVIDER])
    assert "Go's own caches" not in capsys.readouterr().err
    mirror.asked.clear()
    pulumi, provider = Sandbox.tool("pulumi"), Sandbox.tool(PROVIDER)
    assert pulumi.read_text() == provider.read_text() == "official"
    programs = {path.name for path in pulumi.parent.iterdir() if os.access(path, os.X_OK)}
    assert programs == {"pulumi", "pulumi-language-python", "pulumi-language-python-exec"}
    assert not (cache / "out").exists()
    assert not mirror.asked


def test_a_wrong_checksum_stops_the_install(mirror, cache):
    mirror.files[ARCHIVE] += b"more"
    with pytest.raises(SandboxError, match=r"has the SHA-256 sum \w{64}, and its release lists") as refusal:
        Sandbox.tool("pulumi")
    assert "secret" not in str(refusal.value)
    assert not list(cache.glob("*/*"))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda mirror: mirror.files.pop(SUMS), "checksums.txt answered 404"),
        (lambda mirror: mirror.files.pop(ARCHIVE), "tar.gz answered 404"),
        (lambda mirror: mirror.files.update({SUMS: b"<html>Sign in"}), "has no SHA-256 sum for pulumi-v"),
        (lambda mirror: mirror.publish(ARCHIVE, SUMS, ["README"]), "holds no pulumi"),
        (lambda mirror: (mirror.server.shutdown(), mirror.server.server_close()), "refused"),
    ],
)
def test_a_release_that_cannot_be_had_is_built(mirror, capsys, fault, reason):
    fault(mirror)
    assert Sandbox.tool("pulumi").read_text() == "built\n"
    said = capsys.readouterr().err
    assert re.search(f"from source instead: .*{reason}", said)
    assert "secret" not in said


def test_a_program_that_was_built_is_not_downloaded(mirror, monkeypatch):
    monkeypatch.setenv(SETTING, "build")
    built = Sandbox.tool("pulumi")
    monkeypatch.setenv(SETTING, mirror.address)
    monkeypatch.setattr("trainstack.sandbox.go_build.digest", lambda _: "of-later-pins")
    assert Sandbox.tool("pulumi") == built
    assert not mirror.asked


def test_the_disk_use_comes_first_and_then_numbered_steps(go, tmp_path, capsys):
    Sandbox.tool("trainer")
    capsys.readouterr()
    prepare(["kueue", "trainer", "jobset"])
    own, gos, *steps = capsys.readouterr().err.splitlines()
    assert re.search(r"cache: about [\d.]+ GB", own)
    assert re.search(r"[\d.]+ GB in Go's own caches.*go clean", gos)
    assert steps[::2] == [
        f"Step 1 of 2: Building jobset {VERSIONS['jobset']} ...",
        f"Step 2 of 2: Building kueue {VERSIONS['kueue']} ...",
    ]
    # Kueue's download began beside JobSet's build, and has not outlived the install.
    downloader = int((tmp_path / "downloader").read_text())
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(downloader).status() == psutil.STATUS_ZOMBIE
    prepare(["kueue", "trainer", "jobset"])
    assert capsys.readouterr().err == ""
