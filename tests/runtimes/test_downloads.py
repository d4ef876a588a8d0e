"""An initializer's folder holds what its URI names, and no file that it did not download is lost."""

import os
import signal
import subprocess
import sys
import time

import pytest

from builders import cluster, job, plan, rules
from trainstack.kube import expansion
from trainstack.trainer import initializers, templates

ODD = ["-rf", "two words", "line\nbreak", "*", ".hidden", "sub dir/$(x)\\", "1 2.0 é", os.fsdecode(b"\xff")]
#: What the script uses of Trainer's initializers, on buckets that are folders.
PACKAGE = {
    "utils/utils.py": "",
    "utils/opendal.py": """
import os, pathlib, time
from types import SimpleNamespace as Plain
class S3Storage:
    def __init__(self, bucket, **settings):
        self.root = pathlib.Path("buckets", bucket)
        self.op = Plain(list=self.list, read=lambda key: (self.root / key).read_bytes())
    def list(self, prefix, recursive):
        for path in sorted(filter(pathlib.Path.is_file, self.root.rglob("*"))):
            metadata = Plain(is_dir=False, content_length=path.stat().st_size, etag=path.read_text())
            yield Plain(path=str(path.relative_to(self.root)), metadata=metadata)
    def download(self, prefix, folder, ignored):
        for each in self.op.list(prefix, recursive=True):
            path = pathlib.Path(folder, each.path)
            path.parent.mkdir(parents=True, exist_ok=True)
            print("fetched", ascii(each.path), flush=True)
            path.write_bytes(b"")
            if each.path == os.environ.get("STALL_AT"):
                print("stalled", flush=True)
                time.sleep(60)
            path.write_bytes(self.op.read(each.path))
""",
    "dataset/s3.py": """
class S3:
    def load_config(self):
        self.config = type("Config", (), {"__getattr__": lambda *_: None})()
""",
    "dataset/__main__.py": """
import os
from pkg.initializers.utils.opendal import S3Storage
S3Storage(os.environ["STORAGE_URI"][5:]).download("", "workspace/dataset", None)
""",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


class Workspace:
    def __init__(self, root, shell):
        self.root, self.shell, self.folder = root, shell, root / "workspace/dataset"
        self.folder.parent.mkdir()
        write(root / "pkg/initializers", PACKAGE)

    def start(self, bucket, files=None, run="1", **env):
        write(self.root / "buckets" / bucket, files or {})
        words = initializers.command("dataset", str(self.folder.parent))
        path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        return subprocess.Popen(
            [self.shell, *(expansion.expand(word, lambda _: None) for word in words[1:])],
            cwd=self.root,
            env={"PATH": path, "STORAGE_URI": f"s3://{bucket}", "TRAINSTACK_RUN": run, **env},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def download(self, *source, status=0, **options):
        """How many files it fetched."""
        process = self.start(*source, **options)
        output = process.communicate(timeout=60)[0]
        assert process.returncode == status
        return output.count("fetched")

    def interrupt(self, *source, at, by):
        with self.start(*source, STALL_AT=at) as process:
            assert "stalled\n" in iter(process.stdout.readline, "")
            process.terminate() if by == signal.SIGTERM else os.killpg(process.pid, by)
            assert process.wait(20) in (143, -9)

    def kept(self):
        return [read(folder) for folder in sorted(self.folder.parent.glob("dataset.kept-*"))]


@pytest.fixture(params=["/bin/sh", "bash"])
def workspace(request, tmp_path):
    return Workspace(tmp_path, request.param)


V1, V2 = {"a": "one", "b": "one", "c": "one"}, {"a": "two"}
SHARED = {"TRAINSTACK_SHARED_WORKSPACE": "1"}


def test_another_uri_leaves_nothing_of_the_first(workspace):
    workspace.download("v1", V1 | dict.fromkeys(ODD, "one"))
    workspace.download("v2", V2)
    assert (os.listdir(workspace.folder), read(workspace.folder), workspace.kept()) == (["a"], V2, [])


def test_what_a_program_wrote_or_changed_is_moved_aside(workspace):
    workspace.download("v1", V1)
    own = {"a": "own", **dict.fromkeys(ODD, "own")}
    time.sleep(0.02)
    write(workspace.folder, own)
    write(workspace.root / "outside", V1)
    (workspace.folder / "link").symlink_to(workspace.root / "outside")
    workspace.download("v2", V2)
    assert (read(workspace.folder), workspace.kept()) == (V2, [own])
    assert read(workspace.root / "outside") == V1


@pytest.mark.parametrize("record", [{}, {".dataset-source": "s3://v1 endpoint= ignore= version=\n"}])
def test_a_folder_that_someone_else_filled_is_moved_aside_whole(workspace, record):
    write(workspace.folder, V1)
    write(workspace.folder.parent, record)
    if record:
        assert workspace.download("v1", V1) == 0
    workspace.download("v2", V2)
    assert (read(workspace.folder), workspace.kept()) == (V2, [V1])


@pytest.mark.parametrize(("by", "kept"), [(signal.SIGTERM, []), (signal.SIGKILL, [{"a": "one", "b": ""}])])
def test_a_broken_download_is_not_mixed_into_the_next(workspace, by, kept):
    workspace.interrupt("v1", V1, at="b", by=by)
    workspace.download("v2", V2)
    assert (read(workspace.folder), workspace.kept()) == (V2, kept)


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGKILL])
def test_a_download_that_was_requeued_goes_on_where_it_stopped(workspace, by):
    workspace.interrupt("v1", V1, at="b", by=by)
    workspace.interrupt("v1", at="c", by=by)
    assert (workspace.download("v1"), read(workspace.folder)) == (1, V1)


def test_a_new_run_fetches_changed_data_and_a_restart_does_not(workspace):
    assert [workspace.download("v1", V1), workspace.download("v1", run="2")] == [3, 0]
    (workspace.root / "buckets/v1/c").unlink()
    assert workspace.download("v1", V2, run="2") == 0
    workspace.download("v1", run="3")
    assert (read(workspace.folder), workspace.kept()) == ({"a": "two", "b": "one"}, [])


def test_on_a_shared_claim_jobs_take_turns_and_nothing_is_deleted(workspace):
    write(workspace.root / "buckets/v1", V1)
    together = [workspace.start("v1", run=run, **SHARED) for run in "123"]
    assert sorted(each.communicate(timeout=60)[0].count("fetched") for each in together) == [0, 0, 3]
    # The earlier jobs may still be reading, so a new one neither replaces the data nor trains on it.
    assert workspace.download("v1", V2, run="4", status=1, **SHARED) == 0
    assert (workspace.download("v1", run="2", **SHARED), read(workspace.folder)) == (0, V1)
    workspace.download("v2", V2, run="5", **SHARED)
    assert (read(workspace.folder), workspace.kept()) == (V2, [V1])


@pytest.mark.parametrize(
    ("keys", "is_shared"),
    [
        ({}, False),
        ({"workspace": {"claimName": "data"}}, True),
        ({"volumes": {"data": {"mountPath": "/workspace", "claimName": "data"}}}, True),
    ],
)
def test_the_script_is_told_its_run_and_whether_the_claim_is_shared(keys, is_shared):
    result = plan(cluster(jobs={"sft": job(initializer={"dataset": {"storageUri": "s3://a/b"}}, **keys)}))
    stage = templates.jobs(result.jobs["sft"].run.runtime["spec"])[0]
    names = [entry["name"] for entry in templates.pod(stage)["containers"][0].get("env", ())]
    assert names == ["TRAINSTACK_RUN", *(SHARED if is_shared else ())]


@pytest.mark.parametrize(
    ("uri", "keys", "warns"),
    [
        ("s3://a/v2", {}, True),
        ("s3://a/v1", {}, False),
        ("s3://a/v2", {"after": ["first"]}, False),
        ("s3://a/v2", {"workspace": {"claimName": "other"}}, False),
    ],
)
def test_two_uris_for_one_folder_get_a_warning(uri, keys, warns):
    def downloading(uri, **keys):
        return job(
            initializer={"dataset": {"storageUri": uri}}, **{"workspace": {"claimName": "data"}, **keys}
        )

    result = plan(cluster(jobs={"first": downloading("s3://a/v1"), "second": downloading(uri, **keys)}))
    assert ("download-folder-shared" in rules(result, "warning")) == warns
