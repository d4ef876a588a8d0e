"""Copies with the real scripts, which a local shell runs. tests/sandbox/test_logs.py has them in pods."""

import os
import random
import subprocess

import pytest

from trainstack.cli import cp
from trainstack.findings import BadValue
from trainstack.live.pod_command import CommandFailed
from trainstack.live.snapshot import Unreachable
from trainstack.status import download
from trainstack.status.destination import CopyDestination
from trainstack.status.download import Download

LARGE = random.Random(0).randbytes(300_000)
#: Root would read any file.
WITHOUT_PRIVILEGES = [] if os.getuid() else ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]


class LocalShell:
    """`meddle` gets each script that sends files and its pieces, and returns the pieces to pass on."""

    def __init__(self, workspace, meddle=lambda pieces: pieces):
        self.workspace, self.meddle, self.sent, self.scripts = workspace, meddle, 0, 0

    def run(self, script, *words):
        self.scripts += 1
        pieces = self.output(script, *words)
        for piece in self.meddle(pieces) if download._SEND in script or "tail" in script else pieces:
            self.sent += len(piece)
            yield piece

    def output(self, script, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            [*WITHOUT_PRIVILEGES, "sh", "-c", script, "sh", *words], cwd=self.workspace, **pipes
        ) as process:
            yield from iter(lambda: process.stdout.read1(4096), b"")
            if process.wait():
                raise CommandFailed(process.stderr.read().decode().strip(), process.returncode)

    def reconnect(self):
        pass

    def become_another(self, owners):
        return False


def fill(folder, files):
    """Bytes are a file, and text is a link."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content) if isinstance(content, bytes) else (folder / name).symlink_to(
            content
        )
    return folder


def contents(folder):
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "_PAUSES_SECONDS", (0, 0))

    def run(files, path=".", shell=LocalShell, **options):
        run.shell = shell(fill(tmp_path / "workspace", files), **options)
        transfer = Download(run.shell, CopyDestination(tmp_path / "copy"), lambda report: None)
        transfer.run(path)
        return transfer.report

    return run


def test_any_name_arrives_with_its_content_time_and_right_to_run(copy, tmp_path):
    names = ["-rf", "a b/$(touch x)", "new\nline/", "é'\"\\*", "n" * 255, "a b/c/d;e", "%n"]
    files = {name.rstrip("/"): name.encode() for name in names} | {"empty": b"", "large": LARGE, "run": b"#!"}
    workspace = fill(tmp_path / "workspace", files)
    (workspace / "nothing").mkdir()
    (workspace / "run").chmod(0o4755)
    os.utime(workspace / "run", (5, 1_000_000))
    report = copy({})
    assert (contents(tmp_path / "copy"), report.failures, report.notes) == (files, [], [])
    assert report.arrived_bytes == report.total_bytes == sum(map(len, files.values()))
    state = (tmp_path / "copy/run").stat()
    assert (state.st_mtime, state.st_mode & 0o7100) == (1_000_000, 0o100)
    assert (tmp_path / "copy/nothing").is_dir()


def test_many_files_take_few_commands(copy, tmp_path):
    files = {f"shards/{number}.json": b"%d" % number for number in range(1000)}
    copy(files)
    assert contents(tmp_path / "copy") == files
    assert copy.shell.scripts < 12


def test_links_stay_within_the_copy_become_files_or_are_left_out(copy, tmp_path):
    fill(tmp_path / "private", {"key": b"secret"})
    links = {
        "out/latest": str(tmp_path / "workspace/out/step-2"),
        "out/weights": "../blobs/1",
        "out/blobs": "../blobs",
        "out/key": "../../private/key",
        "out/loop": "loop",
    }
    fill(tmp_path / "workspace", {"out/step-2/model": b"2", "blobs/1": b"1", "newest": "out", **links})
    os.mkfifo(tmp_path / "workspace/out/pipe")
    report = copy({}, "newest")
    assert contents(tmp_path / "copy") == {"step-2/model": b"2", "latest": "step-2", "weights": b"1"}
    assert sorted(note.split()[0] for note in report.notes) == [
        "out/blobs",
        "out/key",
        "out/loop",
        "out/pipe",
    ]
    with pytest.raises(BadValue, match="outside the workspace"):
        copy({}, "out/key")


def test_links_in_the_destination_are_not_followed(copy, tmp_path):
    fill(tmp_path / "private", {"key": b"secret"})
    fill(tmp_path / "copy", {"folder": "../private", "file": "../private/key"})
    report = copy({"folder/key": b"new", "folder/deep/key": b"new", "file": b"new"})
    assert contents(tmp_path / "private") == {"key": b"secret"}
    assert contents(tmp_path / "copy") == {"folder": "../private", "file": b"new"}
    assert all("a link is in the way" in each for each in report.failures)
    assert len(report.failures) == 4


@pytest.mark.parametrize("name", ["./../escaped", "./a/../../escaped", "../escaped", "./a/./b", "./a/\0"])
def test_a_listing_that_lies_writes_nothing_outside(copy, tmp_path, name):
    class Lying(LocalShell):
        def output(self, script, *words):
            record = f"81a4 0 0 0 0 1970-01-01 00:00:00.0 +0000 {name}//\n".encode()
            yield from [record] if "stat" in script else super().output(script, *words)

    assert copy({}, shell=Lying).failures
    assert contents(tmp_path) == {}


def test_a_missing_path_is_refused_with_what_is_there(copy, tmp_path):
    with pytest.raises(BadValue, match="the workspace has no out/adaptor/x; out has adapter/, log"):
        copy({"out/adapter/x": b"", "out/log": b""}, "out/adaptor/x")
    assert not (tmp_path / "copy").exists()


def breaking(after_pieces):
    def meddle(pieces):
        for count, piece in enumerate(pieces):
            if count == after_pieces:
                raise Unreachable("reset")
            yield piece

    return meddle


def test_a_large_file_goes_on_where_the_connection_broke(copy, tmp_path):
    copy({"large": LARGE}, "large", meddle=breaking(7))
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert copy.shell.sent < len(LARGE) + 1000


def test_a_copy_that_fails_leaves_the_earlier_file_and_nothing_else(copy, tmp_path):
    fill(tmp_path / "copy", {"large": b"earlier"})
    with pytest.raises(Unreachable):
        copy({"large": LARGE, "small": b"x"}, meddle=breaking(7))
    assert contents(tmp_path / "copy") == {"large": b"earlier"}


@pytest.mark.parametrize("new", [LARGE[:1000], LARGE * 2, LARGE[::-1]], ids=["shrinks", "grows", "same-size"])
def test_a_file_that_changes_as_it_is_read_is_fetched_again(copy, tmp_path, new):
    changes = [new]

    def meddle(pieces):
        for piece in pieces:
            yield piece
            if changes:
                (tmp_path / "workspace/large").write_bytes(changes.pop())

    report = copy({"a": b"a", "large": LARGE, "z": b"z"}, meddle=meddle)
    assert contents(tmp_path / "copy") == {"a": b"a", "large": new, "z": b"z"}
    assert (report.failures, report.arrived_bytes, report.total_bytes) == ([], len(new) + 2, len(new) + 2)


def test_files_that_keep_changing_or_vanish_are_named_and_the_rest_arrive(copy, tmp_path):
    def meddle(pieces):
        (tmp_path / "workspace/gone").unlink(missing_ok=True)
        with (tmp_path / "workspace/growing").open("ab") as file:
            file.write(b"more")
        return pieces

    report = copy({"a": b"a", "gone": b"gone", "growing": b"", "z": b"z"}, meddle=meddle)
    assert contents(tmp_path / "copy") == {"a": b"a", "z": b"z"}
    assert report.failures == [
        "gone: it was deleted during the copy",
        "growing: it keeps changing, as the job is writing to it",
    ]


@pytest.mark.parametrize("closed", ["a", "folder"])
def test_what_one_user_may_not_read_is_read_as_its_owner(copy, tmp_path, closed):
    files = {"a": b"a", "folder/b": b"b", "c": b"c"}
    path = fill(tmp_path / "workspace", files) / closed
    path.chmod(0)
    [failure] = copy({}).failures
    assert closed in failure
    assert failure.endswith("Permission denied")
    assert len(contents(tmp_path / "copy")) == 2

    class Owner(LocalShell):
        def become_another(self, owners):
            path.chmod(0o700)
            return list(owners) == [(os.getuid(), os.getgid())]

    assert copy({}, shell=Owner).failures == []
    assert contents(tmp_path / "copy") == files


def test_a_copy_that_cannot_fit_is_refused_before_it_begins(copy, tmp_path, monkeypatch):
    usage = download.shutil.disk_usage(tmp_path)
    monkeypatch.setattr(download.shutil, "disk_usage", lambda path: usage._replace(free=1000))
    with pytest.raises(BadValue, match="takes 300,000 bytes"):
        copy({"large": LARGE})
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(
    ("source", "destination", "top"),
    [
        ("j:out/adapter", "new", "new"),
        ("j:out/adapter/", ".", "adapter"),
        ("j:/workspace/out/adapter", "new/", "new/adapter"),
        ("j:out/adapter/.", ".", "."),
        ("j:", "new", "new"),
    ],
)
def test_the_copy_is_named_as_by_cp(tmp_path, monkeypatch, source, destination, top):
    monkeypatch.chdir(tmp_path)
    assert cp._top(destination, source, cp._split(source)[1]) == tmp_path / top
    assert not list(tmp_path.iterdir())


def test_a_destination_whose_links_go_round_is_refused(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(BadValue, match="neither a file nor a folder"):
        cp._top(str(tmp_path / "loop"), "j:a", "a")


@pytest.mark.parametrize("path", ["pipe", "loop"])
def test_a_source_of_which_nothing_can_be_copied_is_refused(copy, tmp_path, path):
    os.mkfifo(fill(tmp_path / "workspace", {"loop": "loop"}) / "pipe")
    with pytest.raises(BadValue, match="neither a file nor a folder"):
        copy({}, path)


def test_lost_and_found_is_copied_only_if_it_is_named(copy, tmp_path):
    copy({"lost+found/1": b"found", "a": b"a"})
    assert contents(tmp_path / "copy") == {"a": b"a"}
    copy({}, "lost+found")
    assert contents(tmp_path / "copy") == {"a": b"a", "1": b"found"}


@pytest.mark.parametrize("option", ["--claim=", "--claim=../pods/a", "--image="])
def test_an_option_that_names_nothing_is_refused(cli, tmp_path, option):
    (tmp_path / "c.yaml").write_text("cluster: {name: c, kubeconfig: '{}'}")
    result = cli("cp", tmp_path / "c.yaml", "j:a", tmp_path, option)
    assert result.status == 2
    assert option.partition("=")[0] in result.err


def test_a_pipe_or_a_device_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadValue, match="neither a file nor a folder"):
        cp._top(str(tmp_path / "pipe"), "j:a", "a")


@pytest.mark.parametrize(
    "source", ["j", ":a", "j:..", "j:a/../../b", "j:/etc/passwd", "j:/workspace2", "j:a\0"]
)
def test_a_source_outside_a_workspace_is_refused(source):
    with pytest.raises(BadValue):
        cp._split(source)
