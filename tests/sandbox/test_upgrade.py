"""What each release stored opens whole in the working tree, and the upgrade replaces nothing.

The working tree is judged only by what its users see: the command line, Pulumi and the cluster.
"""

import base64
import copy
import json
import re
import subprocess
import sys
from collections import Counter

import pytest
import yaml

import builders
from builders import GPU, ROOT, job, replicated, runtime_spec
from rehearsal import Rehearsal, eventually, nodes_of

FIRST, SECOND = "321e5ef", "b544b8b"
SMALL = {"resourcesPerNode": {GPU: 1}}
PROGRAM = (ROOT / "stacks/__main__.py").read_text()
SECRET = "swordfish"
WITH_A_SECRET = f"""
import pathlib, pulumi, yaml
from trainstack import TrainingPlatform

spec = yaml.safe_load(pathlib.Path("cluster.yaml").read_text())
spec["jobs"]["secret"]["env"] = dict(KEY=pulumi.Output.secret("{SECRET}"))
TrainingPlatform("platform", spec)
"""
#: For the second release, which otherwise archives once 20 jobs have finished.
ARCHIVE_NOW = "import trainstack.runs.archive\ntrainstack.runs.archive.BATCH = 1\n"


def git(*words):
    return subprocess.run(["git", "-C", ROOT, *words], capture_output=True, text=True, check=True).stdout


def install(release, folder):
    """Install a release, and return the lines that make a program import it."""
    source = f"git+{ROOT.as_uri()}@{git('rev-parse', release).strip()}"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-deps", "--target", folder, source], check=True)
    return (
        f"import sys; sys.path.insert(0, {str(folder)!r})\n"
        "import trainstack; assert trainstack.__file__.startswith(sys.path[0])\n"
    )


@pytest.fixture(scope="module")
def released_program(tmp_path_factory):
    """The stack's program, importing the first release."""
    return install(FIRST, tmp_path_factory.mktemp("release")) + PROGRAM


@pytest.fixture(scope="module")
def second_release(tmp_path_factory):
    """The lines that make a program import the second release."""
    return install(SECOND, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(builders.cluster())), ["kueue"], [])


def uids(stack, *namespaces):
    """By `KIND/NAME`, the UIDs of the objects that a replaced or repeated run would change."""
    kinds = (
        (builders.API, "TrainJob"),
        ("jobset.x-k8s.io/v1alpha2", "JobSet"),
        ("v1", "Pod"),
        ("v1", "PersistentVolumeClaim"),
    )
    return {
        f"{kind}/{each['metadata']['name']}": each["metadata"]["uid"]
        for api_version, kind in kinds
        for namespace in namespaces
        for each in stack.list(api_version, kind, namespace)
    }


def test_an_upgrade_replaces_nothing(stack, released_program):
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
    resumed = entry | {"run": 2, "workspace": {"size": "1Gi", "resume": True}}
    assert "mounts-kept-claim" in stack.write(data | {"jobs": {"rerun": resumed}}).up()
    assert stack.claim_of(stack.running("rerun", 1, team)[0]) == mounted
    assert stack.claims(team) == before
    stack.delete_jobs("--all", "-n", team)


def small(name, **keys):
    """A job of one pod that fails at its first error. Its name keeps it from being taken for another, renamed."""
    return job(command=["python3", "train.py", name], maxRestarts=0, **SMALL) | keys


def finish(stack, *names, code=0):
    for name in names:
        stack.running(name, 1)
    for name in names:
        stack.end(name, code=code)


def jobs_in_state(stack):
    """For each TrainJob in Pulumi's state, whether Pulumi has only read it."""
    resources = json.loads(stack.pulumi("stack", "export"))["deployment"]["resources"]
    return {
        each["urn"].rpartition("/")[2]: each.get("external", False)
        for each in resources
        if each["type"] == f"kubernetes:{builders.API}:TrainJob"
    }


def mounted_claims(pod):
    """The names of the claims that the pod's trainer mounts, by path."""
    claims = {each["name"]: each.get("persistentVolumeClaim") for each in pod["spec"]["volumes"]}
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    return {each["mountPath"]: claims[each["name"]]["claimName"] for each in mounts if claims[each["name"]]}


def workspace_of(stack, name):
    """The claim that the job's one pod has as its workspace, also after it has ended."""
    [pod] = stack.pods(name)
    return mounted_claims(pod)["/workspace"]


def secret_of(stack, pod):
    [variable] = [each for each in pod["spec"]["containers"][0]["env"] if each["name"] == "KEY"]
    source = variable["valueFrom"]["secretKeyRef"]
    secret = json.loads(stack.run("kubectl", "get", "secret", source["name"], "-n", "research", "-o", "json"))
    return base64.b64decode(secret["data"][source["key"]]).decode()


def without(found, *jobs):
    """The objects of `uids` less those jobs' runs. Their claims stay."""
    runs = re.compile(rf"(TrainJob|JobSet|Pod)/({'|'.join(jobs)})(-node-.*)?")
    return {name: uid for name, uid in found.items() if not runs.fullmatch(name)}


def rerun_and_remove(stack, data, program, namespaces):
    """In one `up`, rerun the jobs `failed` and `archived`, and remove `failed-too` and `archived-too`."""
    rerun, removed = ("failed", "archived"), ("failed-too", "archived-too")
    before, resumed = uids(stack, *namespaces), workspace_of(stack, "failed")
    for name in rerun:
        data["jobs"][name]["run"] = 2
    for name in removed:
        del data["jobs"][name]
    stack.write(data, program).pulumi("up", "--yes")

    pods = {name: stack.running(name, 1)[0] for name in rerun}
    assert mounted_claims(pods["failed"])["/workspace"] == resumed
    stack.wait_for_garbage_collector()
    after = uids(stack, *namespaces)
    assert all(after[f"TrainJob/{name}"] != before[f"TrainJob/{name}"] for name in rerun)
    assert without(after, *removed) == after
    assert without(before, *rerun, *removed).items() <= after.items()
    # A rerun may bring a new claim. Nothing else is new.
    assert {name.partition("/")[0] for name in without(after, *rerun).keys() - before.keys()} <= {
        "PersistentVolumeClaim"
    }
    stack.quiet()
    finish(stack, *rerun)


def destroy_keeps_the_claims(stack, *namespaces):
    claims = {name: uid for name, uid in uids(stack, *namespaces).items() if "Claim/" in name}
    assert claims
    stack.destroy()
    stack.wait_for_garbage_collector()
    assert uids(stack, *namespaces) == claims
    assert sum(len(stack.claims(namespace)) for namespace in namespaces) == len(claims), "being deleted"
    for namespace in namespaces:
        assert stack.list(builders.API, "TrainingRuntime", namespace) == []


def started_again(stack, *namespaces):
    """The jobs that have had more than one pod, with the number. Events tell of those that came and went."""
    pods = {
        each["involvedObject"]["uid"]: each["involvedObject"]["name"].partition("-node-")[0]
        for namespace in namespaces
        for each in stack.list("v1", "Event", namespace, fieldSelector="reason=Scheduled")
    }
    return {name: count for name, count in Counter(pods.values()).items() if count > 1}


def test_a_busy_stack_of_the_second_release_goes_on(stack, second_release):
    namespaces, workspace = ("research", "other"), {"size": "1Gi"}
    predecessors = ("train", "archived-input", "grid")
    results = {name: {"mountPath": f"/{name}", "workspaceOf": name} for name in predecessors}
    archived = ("archived", "archived-too", "archived-input")
    keys = {
        **{name: {"workspace": workspace} for name in (*archived, "failed", "failed-too", "train")},
        **{name: {} for name in ("archived-failure", "deleted", "cleaned-up", "unseen")},
        "secret": {"files": {"/app/train.py": "train.py"}},
        "grid": {"sweep": {"SEED": [1, 2, 3]}, "workspace": workspace},
        "held": {"after": list(predecessors), "volumes": results},
        "held-for-good": {"after": ["archived-failure"]},
    }
    script = stack.folder / "stacks/train.py"
    script.parent.mkdir()
    script.write_text("print('training')")
    jobs = {name: small(name, **more) for name, more in keys.items()}
    data = builders.cluster("kueue", jobs=jobs)

    def name_team(team):
        data["teams"] = {"research": {}, team: {"namespace": "other", "quota": {"h100": 8}}}
        jobs.update({name: small(name, team=team) for name in ("ml-archived", "ml-done", "ml-runs")})

    # The release submits the jobs, archives some, reruns one, and renames a team.
    name_team("ml")
    stack.write(data, second_release + WITH_A_SECRET).up()
    grid = sorted(name for name in stack.jobs() if name.startswith("grid-"))
    finish(stack, *archived, "ml-archived", grid[0], "train")
    finish(stack, "archived-failure", code=1)
    jobs["train"]["run"] = 2
    stack.write(data, second_release + ARCHIVE_NOW + WITH_A_SECRET).up()
    finish(stack, "ml-done", "cleaned-up", grid[1])
    finish(stack, "failed", "failed-too", code=1)
    name_team("science")
    assert "team science was ml" in stack.write(data, second_release + WITH_A_SECRET).up()
    assert stack.jobs().keys() - jobs_in_state(stack).keys() == {
        *archived,
        *("archived-failure", "ml-archived", grid[0]),
    }
    # No `up` of the release sees these happen.
    finish(stack, "unseen")
    unfinished = ("train", grid[2], "secret", "ml-runs")
    for name in (*unfinished, "deleted"):
        stack.running(name, 1)
    stack.delete_jobs("-n", "research", "deleted", "cleaned-up")
    before = uids(stack, *namespaces)
    assert not {"TrainJob/held", "TrainJob/held-for-good"} & before.keys()

    output = stack.write(data, WITH_A_SECRET).pulumi("up", "--yes", "--diff")
    stack.quiet()
    assert uids(stack, *namespaces) == before
    assert secret_of(stack, stack.running("secret", 1)[0]) == SECRET
    assert SECRET not in output + stack.pulumi("stack", "export")

    # The held job's turn comes. The renamed team's queue is empty now, so it loses its former name.
    finish(stack, *unfinished)
    stack.up("--refresh")
    assert mounted_claims(stack.running("held", 1)[0]) == {
        "/train": workspace_of(stack, "train"),
        "/archived-input": workspace_of(stack, "archived-input"),
        **{f"/grid/{name}": workspace_of(stack, name) for name in grid},
    }
    assert without(uids(stack, *namespaces), "held") == before

    finish(stack, "held")
    rerun_and_remove(stack, data, WITH_A_SECRET, namespaces)
    destroy_keeps_the_claims(stack, *namespaces)
    assert started_again(stack, *namespaces) == {"train": 2, "failed": 2, "archived": 2}


@pytest.mark.parametrize("first_step", ["up", "edit", "destroy"])
@pytest.mark.long
def test_a_stack_between_the_archiving_ups(stack, second_release, first_step):
    names = ("archived", "archived-too", "failed", "failed-too")
    data = builders.cluster("kueue", jobs={name: small(name, workspace={"size": "1Gi"}) for name in names})
    stack.write(data, second_release + PROGRAM).up()
    finish(stack, "archived", "archived-too")
    stack.write(data, second_release + ARCHIVE_NOW + PROGRAM).up()
    finish(stack, "failed", "failed-too", code=1)
    assert jobs_in_state(stack) == {name: name.startswith("archived") for name in names}

    stack.write(data)
    if first_step == "up":
        before = uids(stack, "research")
        stack.pulumi("up", "--yes")
        stack.quiet()
        assert uids(stack, "research") == before
    elif first_step == "edit":
        rerun_and_remove(stack, data, PROGRAM, ["research"])
    destroy_keeps_the_claims(stack, "research")
    assert started_again(stack, "research") == ({"failed": 2, "archived": 2} if first_step == "edit" else {})


def check_out_examples(release, folder):
    for name in git("ls-tree", "-r", "--name-only", release, "stacks", "examples").split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(git("show", f"{release}:{name}"))


def documented(release, language):
    """The code blocks of a release's manual, by page and number."""
    pages = git("ls-tree", "-r", "--name-only", release, "docs", "README.md").split()
    return {
        f"{page.removeprefix('docs/').removesuffix('.md')}-{index}": text
        for page in pages
        for index, text in enumerate(
            re.findall(rf"(?ms)^```{language}\n(.*?)^```$", git("show", f"{release}:{page}"))
        )
    }


@pytest.mark.parametrize(("release", "at_least"), [(FIRST, 15), (SECOND, 40)])
def test_the_releases_documented_examples_still_plan(cli, tmp_path, release, at_least):
    check_out_examples(release, tmp_path)
    files = [*tmp_path.glob("stacks/[!P]*.yaml"), *tmp_path.glob("examples/**/[!P]*.yaml")]
    whole = yaml.safe_load((tmp_path / "stacks/sandbox.yaml").read_text())
    for name, text in documented(release, "yaml").items():
        if name.startswith("check-"):  # plain manifests
            continue
        parts = yaml.safe_load(text).items()
        merged = {key: whole.get(key, {}) | part if isinstance(part, dict) else part for key, part in parts}
        files.append(tmp_path / f"stacks/{name}.yaml")
        files[-1].write_text(yaml.safe_dump(whole | merged, sort_keys=False))
    assert len(files) >= at_least
    failed = {file.name: result.out + result.err for file in files if (result := cli("plan", file)).status}
    assert failed == {}


def test_the_second_releases_documented_programs_still_register_their_jobs(register, tmp_path, monkeypatch):
    check_out_examples(SECOND, tmp_path)
    monkeypatch.chdir(tmp_path / "stacks")
    programs = {name: text for name, text in documented(SECOND, "python").items() if "sandbox" not in name}
    assert len(programs) >= 3
    for name, text in programs.items():
        requests = register(lambda text=text: exec(text, {"__name__": "example"}))
        assert any(request.type.endswith(":TrainJob") for request in requests), name


@pytest.mark.parametrize("release", [FIRST, SECOND])
@pytest.mark.long
def test_an_upgrade_on_another_machine_replaces_nothing(stack, released_program, second_release, release):
    """The releases stored the kubeconfig's path. A rehearsal still does, so this passes for a real cluster."""
    installed = {"trainer": {"installed": True}}
    data = builders.cluster("none", operators=installed, jobs={"running": job(**SMALL)})
    first, second = (stack.folder / name for name in ("first", "second"))
    first.write_text(stack.box.kubeconfig.read_text())
    stack.write(data, released_program if release == FIRST else second_release + PROGRAM)
    stack.up(env={"TRAINSTACK_SANDBOX": "", "KUBECONFIG": str(first)})
    stack.running("running", 1)
    before = uids(stack, "research")

    output = stack.write(data).up(env={"TRAINSTACK_SANDBOX": "", "KUBECONFIG": str(first.rename(second))})
    assert not re.search(r"\d+ replaced", output)
    stack.up("--refresh", env={"TRAINSTACK_SANDBOX": "", "KUBECONFIG": str(second.rename(first))})
    assert uids(stack, "research") == before
