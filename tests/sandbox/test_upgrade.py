"""What release 321e5ef stored opens whole in the working tree, and the upgrade replaces nothing."""

import copy
import re
import subprocess
import sys

import pytest
import yaml

import builders
from builders import GPU, ROOT, job, replicated, runtime_spec
from rehearsal import Rehearsal, eventually, nodes_of

RELEASE = "321e5ef"
SMALL = {"resourcesPerNode": {GPU: 1}}
PROGRAM = (ROOT / "stacks/__main__.py").read_text()


def git(*words):
    return subprocess.run(["git", "-C", ROOT, *words], capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def released_program(tmp_path_factory):
    """The stack's program, importing the release."""
    folder = tmp_path_factory.mktemp("release")
    source = f"git+{ROOT.as_uri()}@{git('rev-parse', RELEASE).strip()}"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-deps", "--target", folder, source], check=True)
    pinned = f"import sys; sys.path.insert(0, {str(folder)!r})\nimport trainstack.core.runs\n"
    return pinned + PROGRAM


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(builders.cluster())), ["kueue"], [])


def uids(stack, namespace):
    kinds = ((builders.API, "TrainJob"), ("v1", "Pod"), ("v1", "PersistentVolumeClaim"))
    return {
        f"{kind}/{each['metadata']['name']}": each["metadata"]["uid"]
        for api_version, kind in kinds
        for each in stack.list(api_version, kind, namespace)
    }


def test_an_upgrade_replaces_nothing(box, tmp_path, released_program):
    export = replicated("export", None, dependsOn=[{"name": "node", "status": "Complete"}])
    jobs = {
        "running": job(
            numNodes=2, command=["python3", "train.py"], workspace={"storageClass": "fsx"}, **SMALL
        ),
        "ranks": job(runtime="mpi", numNodes=2, command=["mpirun", "train"], env={"PRICE": "$$5"}, **SMALL),
        "suspended": job(initializer={"model": {"storageUri": "hf://org/model"}}, **SMALL),
        "finished": job(workspace={"size": "1Gi"}, **SMALL),
        # Today's rules refuse these two, and the runtime of the first.
        "staged": job(runtime="then-export"),
        "idle-key": job(waitSeconds=5, **SMALL),
    }
    data = builders.cluster("kueue", "2.2", team={"quota": {"h100": 32}}, jobs=jobs)
    data["runtimes"] |= {
        "mpi": {"pool": "h100", "recipe": "mpi"},
        "then-export": {"pool": "h100", "spec": runtime_spec(replicated(), export)},
    }
    stack = Rehearsal(box, tmp_path, "upgrade")
    stack.write(data, released_program).up()
    for name, entry in jobs.items():
        stack.running(name, entry.get("numNodes", 1))
    stack.end("finished")
    paused = copy.deepcopy(data)
    paused["jobs"]["suspended"]["suspend"] = True
    stack.write(paused, released_program).up()
    eventually(lambda: all(pod["status"]["phase"] != "Running" for pod in stack.pods("suspended")))
    before = uids(stack, "research")
    assert sum(name.startswith("PersistentVolumeClaim/") for name in before) == 3

    output = stack.write(paused).pulumi("up", "--yes")
    assert re.search(r"warning: .*\[kueue-evicts-training\]", output)
    assert re.search(r"warning: .*\[no-effect\]", output)
    stack.quiet()
    assert uids(stack, "research") == before

    stack.write(data).up("--refresh")
    stack.running("suspended", 1)
    assert {k: v for k, v in before.items() if not k.startswith("Pod/suspended")}.items() <= uids(
        stack, "research"
    ).items()
    data["jobs"]["staged-too"] = jobs["staged"]
    assert re.search(r"error: .*\[kueue-evicts-training\]", stack.write(data).pulumi("preview", fails=True))


@pytest.mark.parametrize("first_step", ["up", "destroy"])
@pytest.mark.parametrize("trainer", ["2.1", "2.2"])
def test_the_releases_claims_outlive_the_first_thing_that_is_done(
    box, tmp_path, released_program, trainer, first_step
):
    team = f"{first_step}-{trainer.replace('.', '-')}"
    entry = job(team=team, runtime=team, workspace={"size": "1Gi"}, **SMALL)
    runtimes = {team: {"pool": "h100", "recipe": "torch"}}
    data = builders.cluster(
        "none", trainer, teams={team: {}}, runtimes=runtimes, jobs={"rerun": entry, "removed": entry}
    )
    stack = Rehearsal(box, tmp_path, team)
    stack.write(data, released_program).up()
    mounted = stack.claim_of(stack.running("rerun", 1, team)[0])
    for name in data["jobs"]:
        stack.end(name, team)
    before = stack.claims(team)
    assert len(before) == 2

    if first_step == "destroy":
        stack.write(data).destroy()
        assert not stack.jobs(team)
        assert stack.claims(team) == before
    assert "mounts-kept-claim" in stack.write(data | {"jobs": {"rerun": entry | {"run": 2}}}).up()
    assert stack.claim_of(stack.running("rerun", 1, team)[0]) == mounted
    assert stack.claims(team) == before


def test_the_releases_documented_examples_still_plan(cli, tmp_path):
    for name in git("ls-tree", "-r", "--name-only", RELEASE, "stacks", "examples").split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(git("show", f"{RELEASE}:{name}"))
    files = [
        *tmp_path.glob("stacks/[!P]*.yaml"),
        *tmp_path.glob("examples/*.yaml"),
        *tmp_path.glob("examples/split/*"),
    ]
    whole = yaml.safe_load((tmp_path / "stacks/sandbox.yaml").read_text())
    for page in ("cluster-file", "changes", "schedulers", "clouds", "gangs"):
        for index, text in enumerate(
            re.findall(r"(?ms)^```yaml\n(.*?)^```$", git("show", f"{RELEASE}:docs/{page}.md"))
        ):
            parts = yaml.safe_load(text).items()
            merged = {
                key: whole.get(key, {}) | part if isinstance(part, dict) else part for key, part in parts
            }
            files.append(tmp_path / f"{page}-{index}.yaml")
            files[-1].write_text(yaml.safe_dump(whole | merged, sort_keys=False))
    assert len(files) > 14
    assert {file.name: result.out for file in files if (result := cli("plan", file)).status} == {}
