"""Each set of rights does its work, through the workflows, with exactly those rights. The tests build on each other."""

import shutil

import pytest

import github_api
from builders import ROOT
from deployments import Repository, job, submitted

WORKSPACE = {"size": "1Gi", "storageClass": "disks"}


@pytest.fixture(scope="module")
def hub(new_sandbox, tmp_path_factory):
    with github_api.serving() as api:
        hub = Repository(tmp_path_factory.mktemp("hub"), api, new_sandbox())
        hub.start_cluster()
        storage = {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "provisioner": "example.com/disks",
        }
        hub.cluster.apply(storage | {"metadata": {"name": "disks"}})
        hub.make_state("prod")
        yield hub


@pytest.fixture(scope="module")
def platform(hub):
    """The run that has deployed the platform, with one job."""
    hub.edit("stacks/shared.yaml", lambda data: data["teams"].update(vision={}))
    hub.edit(
        "stacks/prod.yaml",
        lambda data: data.update(teams={team: {"quota": {"gpu": 16}} for team in ("research", "vision")}),
    )
    shutil.copy(hub.clone / "stacks/prod.yaml", hub.clone / "stacks/platform.yaml")
    train = job(files={"/app": "./code"}, workspace=WORKSPACE)
    hub.grant("deploy", "prod")
    hub.push({"stacks/prod.yaml": {"include": ["platform.yaml"], "jobs": {"train": train}}})
    return hub.deploy()


@pytest.fixture(scope="module")
def team(hub, platform):
    """The run that has deployed a team's own stack, with one job."""
    hub.cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "hub", "namespace": "vision"},
            "stringData": {"token": "x"},
        }
    )
    detect = job(
        "vision",
        files={"/app": "./code"},
        workspace=WORKSPACE,
        secretEnv={"T": {"name": "hub", "key": "token"}},
    )
    hub.write(
        {"stacks/vision.yaml": {"include": ["platform.yaml"], "manage": "jobs", "jobs": {"detect": detect}}}
    )
    hub.cli("init", "--stack", "vision")
    hub.make_state("vision")
    hub.grant("deploy", "vision")
    hub.push()
    return hub.deploy(stack="vision")


def assert_lacks_nothing(log):
    for sign in ("cluster-not-read", "forbidden", "ou may not", "could not be saved", "cannot save"):
        assert sign not in log, log


def may(hub, account, *request):
    user = f"--as=system:serviceaccount:default:{account}"
    return hub.cluster.run("kubectl", "auth", "can-i", user, *request, fails=None).split()[-1] == "yes"


def test_the_platform_grants_its_teams_their_rights_without_escalate(hub, platform):
    assert submitted(platform) == ["research/train"]
    assert_lacks_nothing(platform.log)
    assert hub.cluster.list("rbac.authorization.k8s.io/v1", "RoleBinding", "research")
    assert not any(
        may(hub, "deploy-prod", *each.split())
        for each in ("escalate clusterroles", "bind clusterroles", "list secrets -A")
    )
    hub.cluster.running("train", 1)
    hub.tick()
    hub.assert_idle()


def test_the_review_reads_the_cluster_and_cannot_write(hub, platform):
    hub.grant("review", "prod")
    hub.push(
        {"stacks/prod.yaml": {"include": ["platform.yaml"], "jobs": {"train": job(), "more": job()}}}, "edit"
    )
    run, comment = hub.review("edit")
    assert f"allowStop: [{hub.cluster.token('train')}]" in comment
    assert "as unfinished" not in comment
    assert_lacks_nothing(run.log)
    for request in (
        "get secrets -n research",
        "get pods --subresource=log -n research",
        "create pods -n research",
    ):
        assert not may(hub, "review-prod", *request.split())


def test_a_teams_stack_submits_in_its_own_namespace_only(hub, team):
    assert submitted(team) == ["vision/detect"]
    assert_lacks_nothing(team.log.replace("You may not read the jobs of research", ""))
    for request in (
        "create trainjobs -n research",
        "get configmaps -n research",
        "patch configmaps -n kube-system",
        "patch clusterqueues",
    ):
        assert not may(hub, "deploy-vision", *request.split())


@pytest.mark.long
def test_a_teams_stack_suspends_reruns_and_removes_its_last_job(hub, team):
    def deploy(change):
        hub.edit("stacks/vision.yaml", change)
        hub.push()
        run = hub.deploy(stack="vision")
        assert "forbidden" not in run.log
        return run

    hub.cluster.running("detect", 1)
    deploy(lambda data: data["jobs"]["detect"].update(suspend=True))
    assert hub.cluster.jobs()["detect"]["spec"]["suspend"]
    token = hub.cluster.token("detect")
    rerun = deploy(lambda data: data.update(jobs={"detect": job("vision", run=2)}, allowStop=[token]))
    assert submitted(rerun) == ["vision/detect"]
    hub.cluster.end("detect")
    deploy(lambda data: data.update(jobs={}, allowStop=[]))
    assert "detect" not in hub.cluster.jobs()
    hub.assert_idle("vision")


@pytest.mark.long
def test_the_platform_turns_on_reclaim_under_a_running_job_and_removes_a_team(hub, platform):
    def change(data):
        data["scheduler"] |= {"reclaim": True, "priorities": {"urgent": 10}}
        data["teams"] = {team: {"quota": {"gpu": 8}} for team in ("research", "vision", "guests")}

    hub.cluster.running("train", 1)
    before = hub.cluster.identity("train")
    for edit in (change, lambda data: data["teams"].pop("guests")):
        hub.edit("stacks/platform.yaml", edit)
        hub.push()
        run = hub.deploy()
    assert hub.cluster.identity("train") == before
    assert "namespace guests is kept" in run.log


@pytest.mark.long
def test_helm_takes_the_binding_to_cluster_admin(hub, platform):
    shutil.copytree(ROOT / "tests/charts/operator", hub.clone / "stacks/chart")
    hub.edit(
        "stacks/platform.yaml",
        lambda data: data["operators"].update({"efa-device-plugin": {"chart": "chart"}}),
    )
    hub.push()
    assert "forbidden" in hub.deploy(fails=True).summary
    hub.grant("deploy", "prod")
    hub.tick()
    assert "efa" in hub.cluster.run("helm", "list", "-A")
    assert [each["state"] for each in hub.api.issues] == ["closed"]


@pytest.mark.long
def test_the_platforms_rights_under_volcano(new_sandbox, tmp_path):
    with github_api.serving() as api:
        hub = Repository(tmp_path, api, new_sandbox(), "volcano")
        hub.start_cluster()
        hub.make_state("prod")
        hub.grant("deploy", "prod")
        hub.edit("stacks/prod.yaml", lambda data: data.update(jobs={"train": job(numNodes=2)}))
        hub.push()
        assert_lacks_nothing(hub.deploy().log)
        hub.cluster.running("train", 2)
        hub.cluster.end("train")
        assert "to record what became of train" in hub.tick().summary
        hub.assert_idle()
