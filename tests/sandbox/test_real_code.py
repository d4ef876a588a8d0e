"""A large folder, a git repository and a `setup`, in pods that really run."""

import json
import random
import shutil
import zipfile

import pytest

import git_server
from runtimes.test_shipped_files import write
from training import Training, job
from trainstack.kube import names
from trainstack.sandbox.images import BY_NAME
from trainstack.sandbox.install import environment_prefix

WRONG_PASSWORD = "q7Zk2Xw9"
#: The server is a job too, since the sandbox's pods reach nothing but each other.
SERVER = "http://server-node-0-0.server:8000"
INSTALL = "pip install -q --no-index --disable-pip-version-check --find-links wheels greeting"
REPORT = """
import json, pathlib, socket, greeting
files = len(list(pathlib.Path("/app/lib").rglob("*.py")))
setups = pathlib.Path("/app/setups").read_text().split()
print("RESULT", json.dumps({"host": socket.gethostname(), "text": greeting.TEXT, "files": files, "setups": setups}))
"""
RESTRICTED = {
    "securityContext": {"runAsUser": 1234, "runAsNonRoot": True},
    "containers": [{"name": "node", "securityContext": {"readOnlyRootFilesystem": True}}],
}


def write_code(folder):
    """1,500 files that take two ConfigMaps, and a wheel."""
    choose = random.Random(0)
    write(folder, {f"lib/p{n % 40}/f{n}.py": choose.randbytes(800).hex() for n in range(1500)})
    write(folder, {"report.py": REPORT, "data/large": "", "wheels/README": ""})
    with zipfile.ZipFile(folder / "wheels/greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'installed'")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("greeting-1.dist-info/RECORD", "")


def fetching(name, commit, **keys):
    files = {"/app": {"git": f"{SERVER}/{name}", "commit": commit, **keys}}
    return job("plain", "./run.sh", numNodes=1, files=files)


@pytest.fixture(scope="module")
def training(start_sandbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_code(folder / "code")
    commit = git_server.commit(folder / "origin", {"run.sh": "#!/bin/sh\necho 'RESULT \"fetched\"'\n"})
    git_server.git(folder / "origin", "bundle", "create", folder / "origin.bundle", "main")
    shutil.copy(git_server.__file__, folder)
    code = {"files": {"/app": {"path": "../code", "exclude": ["/data"]}}}
    setup = f"test ! -e data; hostname >>setups; {INSTALL}"
    jobs = {
        "server": job(
            "plain",
            *("python", "/app/git_server.py", "/tmp", "0.0.0.0", "8000", "$(TOKEN)"),
            numNodes=1,
            files={"/app/git_server.py": "../git_server.py", "/app/bundle": "../origin.bundle"},
            secretEnv={"TOKEN": {"name": "keys", "key": "token"}},
            setup="for name in public private; do git clone -q --bare bundle /tmp/$name; done",
        ),
        "plain": job("plain", "python", "report.py", setup=setup, **code),
        "mpi": job("mpi", "mpirun", "python", "report.py", setup=setup, **code),
        "restricted": job(
            "plain",
            *("python", "report.py"),
            numNodes=1,
            setup=f"export TMPDIR=/dev/shm; {setup} --target .",
            podSpec=RESTRICTED,
            **code,
        ),
        "unprepared": job(
            "mpi", "mpirun", "true", setup='case $HOSTNAME in *-node-*) echo "no such wheel"; exit 4; esac'
        ),
    }
    training = Training.start(start_sandbox, folder, jobs)
    training.wait("server", lambda: "serving" in training.logs("server"))
    for name, password in (("right", "s3cr$t"), ("wrong", WRONG_PASSWORD)):
        training.run(
            "kubectl",
            "create",
            "secret",
            "generic",
            "-n",
            "research",
            name,
            f"--from-literal=password={password}",
        )
    jobs["public"] = fetching("public", commit)
    jobs["private"] = fetching("private", commit, secretRef={"name": "right"})
    jobs["refused"] = fetching("private", commit, secretRef={"name": "wrong"})
    training.submitted = files_on_cluster(training)
    shutil.rmtree(folder / "code/lib")
    training.write(training.data, with_placeholders=False).up()
    return training


def files_on_cluster(training):
    found = (each["metadata"] for each in training.list("v1", "ConfigMap", "research"))
    ours = (each for each in found if names.FOR_RUNTIME in each.get("annotations", ()))
    return {each["name"]: each["resourceVersion"] for each in ours}


def failure_of(training, name):
    assert training.wait(name, lambda: training.ending(name)) == "Failed"
    output = training.run("trainstack", "status", "stacks/cluster.yaml", "--format", "json", fails=None)
    assert WRONG_PASSWORD not in output
    return next(each["failure"] for each in json.loads(output)["jobs"] if each["name"] == name)


@pytest.mark.parametrize(("name", "pods"), [("plain", 2), ("mpi", 2), ("restricted", 1)])
def test_each_pod_has_the_folder_and_has_run_the_setup_once(training, name, pods):
    results = training.results(name)
    assert len({each["host"] for each in results}) == len(results) == pods
    for each in results:
        assert (each["text"], each["files"], each["setups"]) == ("installed", 1500, [each["host"]])


def test_the_shared_environment_stays_as_it_was(training):
    training.results("plain")
    assert not [*environment_prefix(BY_NAME["plain"].source).glob("lib/python*/site-packages/greeting*")]


def test_a_workers_failed_setup_fails_the_job_and_status_says_so(training):
    failure = failure_of(training, "unprepared")
    assert failure["pod"].startswith("unprepared-node-")
    assert (failure["reason"], failure["lastLines"]) == ("setup failed", ["no such wheel"])
    assert failure["message"] == "the setup ended with exit status 4"


@pytest.mark.parametrize("name", ["public", "private"])
def test_a_commit_is_fetched(training, name):
    assert training.results(name) == ["fetched"]


def test_status_shows_a_failed_fetch(training):
    failure = failure_of(training, "refused")
    assert failure["reason"] == "git fetch failed"
    assert "Authentication failed" in failure["lastLines"][0]
    assert "`secretRef`" in failure["lastLines"][-1]


def test_submitted_jobs_keep_their_files(training):
    assert sum(name.endswith("-files-2") for name in training.submitted) == 3
    assert files_on_cluster(training) == training.submitted


@pytest.mark.long
def test_the_preview_is_quiet_and_the_files_go_with_their_job(training):
    training.quiet()
    training.results("mpi")
    del training.data["jobs"]["mpi"]
    training.write(training.data, with_placeholders=False).up()
    gone = training.submitted.keys() - files_on_cluster(training).keys()
    assert sorted(name.partition("-files")[2] for name in gone) == ["", "-2"]
