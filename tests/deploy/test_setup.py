"""What `init` adds to a project, what the workflows say that they lack, and what `rights` prints."""

import os
import re

import pytest
import yaml

import github_api
from builders import SCHEDULERS, cluster, job, plan, rules
from made_up_cluster import OWNER, compared, deployed, errors
from trainstack.clouds import CLOUDS
from trainstack.kube import documents, names
from trainstack.kube.merge import merge, nest
from trainstack.schedulers import SCHEDULERS as BY_KIND
from trainstack.spec import source
from workflow_runner import ON_MAIN, ON_PULL_REQUEST, Hub, git


@pytest.fixture
def project(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("init").status == 0
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def review_steps(project):
    return yaml.safe_load((project / ".github/workflows/trainstack.yml").read_text())["jobs"]["review"][
        "steps"
    ]


@pytest.mark.parametrize("scheduler", [kind for kind in SCHEDULERS if BY_KIND[kind].reclaims])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_a_new_project_can_turn_on_reclaim_under_its_running_job(cli, tmp_path, cloud, scheduler):
    cli("init", tmp_path, "--cloud", cloud, "--scheduler", scheduler)
    before = source.read(tmp_path / "stacks/dev.yaml").data
    assert before["teams"]["research"]["selfService"] is True
    del before["jobs"]["first-run"]["files"]
    after = before | {"scheduler": {"kind": scheduler, "reclaim": True}}
    queues = [
        merge(each, nest(OWNER, "metadata", "annotations", names.OWNER)) for each in plan(before).queues
    ]
    assert not errors(compared(after, *queues, *deployed(before)))
    # Small borrowers on every node, and then an owner who needs whole ones.
    teams = {"research": {"quota": {"gpu": 16}}, "guests": {}}
    small = {
        "team": "guests",
        "runtime": "torch-distributed",
        "preemptible": True,
        "workspace": {"storageClass": "a"},
    }
    jobs = {f"b{n}": small | {"resourcesPerNode": {"nvidia.com/gpu": 5}} for n in range(4)}
    jobs["owner"] = {"team": "research", "runtime": "torch-distributed"}
    after |= {"teams": teams, "jobs": jobs}
    assert "reclaim-blind-to-nodes" not in rules(plan(after))
    if after["pools"]["gpu"].pop("topology", None):
        assert "reclaim-blind-to-nodes" in rules(plan(after))


@pytest.mark.parametrize("cloud", CLOUDS)
def test_an_added_stack_has_the_shared_teams_and_runtimes_and_no_job(cli, project, cloud):
    edit(project / "stacks/shared.yaml", "teams:\n", "teams:\n  vision:\n  'no': {}\n")
    edit(
        project / "stacks/shared.yaml",
        "runtimes:\n",
        "scheduler: {kind: volcano}\nruntimes:\n  jax: {recipe: plain, image: a.example/b:1}\n",
    )
    before = contents(project)
    assert cli("init", "--stack", "eu-2", "--cloud", cloud).status == 0
    result = cli("plan", "stacks/eu-2.yaml", "--format", "json").json()
    assert (result["findings"], result["jobs"]) == ([], [])
    assert source.read(project / "stacks/eu-2.yaml").data["teams"]["no"] == {"quota": {"gpu": 10}}
    assert [path.name for path, text in before.items() if path.read_bytes() != text] == ["trainstack.yml"]
    assert review_steps(project)[-1]["with"]["file"].split() == ["stacks/dev.yaml", "stacks/eu-2.yaml"]


def test_a_users_edits_of_the_review_workflow_are_kept(cli, project):
    path = project / ".github/workflows/trainstack.yml"
    path.write_bytes(f"{path.read_text()}      - run: mine # kept\n".replace("\n", "\r\n").encode())
    for name in ("eu", "asia"):
        cli("init", "--stack", name)
    *steps, review, mine = review_steps(project)
    assert [each["id"] for each in steps if "id" in each] == ["stack-dev", "stack-eu", "stack-asia"]
    assert (len(review["with"]["file"].split()), mine) == (3, {"run": "mine"})
    assert not re.search(rb"(?<!\r)\n", path.read_bytes())


def test_an_earlier_releases_project_gets_its_deploy_workflow_and_another_stack(cli, project):
    (project / ".github/workflows/deploy-dev.yml").unlink()
    (project / "stacks/shared.yaml").unlink()
    (project / "stacks/dev.yaml").write_text(
        documents.dump([cluster() | {"cluster": {"name": "a", "cloud": "gke"}}])
    )
    (project / ".github/workflows/trainstack.yml").write_text("on: pull_request")
    before = contents(project)
    assert "does not review stack dev against its cluster" in cli("init").out
    assert "google-github-actions/auth" in (project / ".github/workflows/deploy-dev.yml").read_text()
    assert "Move into stacks/shared.yaml" in cli("init", "--stack", "eu").out
    assert (cli("plan", "stacks/eu.yaml").status, before.items() <= contents(project).items()) == (0, True)
    # As the remark advises.
    (project / ".github/workflows/trainstack.yml").unlink()
    assert [cli("init", "--stack", name).status for name in ("dev", "eu")] == [0, 0]
    assert review_steps(project)[-1]["with"]["file"].split() == ["stacks/dev.yaml", "stacks/eu.yaml"]


def test_init_says_if_the_workflows_would_install_another_trainstack(cli, tmp_path, monkeypatch):
    def init(stack, commit):
        origin = {"url": "https://git.example/trainstack", "vcs_info": {"commit_id": commit}}
        monkeypatch.setattr("trainstack.cli.init._origin", lambda: origin)
        return cli("init", tmp_path, "--stack", stack, "--cloud", "generic").out

    assert "requirements.txt names" not in init("a", "1" * 40) + init("b", "1" * 40)
    assert f"trainstack @ git+https://git.example/trainstack@{'2' * 40}" in init("c", "2" * 40)


@pytest.mark.parametrize(
    ("pushed", "branch"),
    [
        ([], "main"),
        (["master", "topic"], "master"),
        (["main", "master"], "main"),
        (["main", "trunk"], "trunk"),
    ],
)
def test_the_workflow_deploys_the_default_branch_also_if_the_repository_was_not_cloned(
    cli, tmp_path, pushed, branch
):
    git(tmp_path, "init", "--initial-branch", "topic")
    git(tmp_path, "commit", "--allow-empty", "--message", "first")
    for name in pushed:
        git(tmp_path, "update-ref", f"refs/remotes/origin/{name}", "HEAD")
    if "trunk" in pushed:
        git(tmp_path, "remote", "set-head", "origin", "trunk")
    cli("init", tmp_path)
    assert f"branches: [{branch}]" in (tmp_path / ".github/workflows/deploy-dev.yml").read_text()


def test_init_writes_no_login_for_a_cloud_that_it_does_not_know(cli, project):
    (project / "stacks/us.yaml").write_text("cluster: {name: us, cloud: aws}")
    before = contents(project)
    result = cli("init", "--stack", "us")
    assert (result.status, "'aws'" in result.err, contents(project)) == (2, True, before)


def test_init_writes_nothing_if_a_file_is_in_a_folders_place(cli, tmp_path):
    (tmp_path / ".github").touch()
    assert (cli("init", tmp_path).status, list(contents(tmp_path))) == (2, [tmp_path / ".github"])


@pytest.mark.parametrize("words", ["", "--cloud gke", "--scheduler kai", "--stack shared"])
def test_init_refuses_what_it_would_ignore_or_overwrite(cli, project, words):
    before = contents(project)
    assert (cli("init", *words.split()).status, contents(project)) == (2, before)


@pytest.mark.parametrize(
    ("variables", "settings", "lacking"),
    [
        ({}, "", ["a place for Pulumi's state"]),
        ({"PULUMI_ORGANIZATION": "lab"}, "", []),
        (
            {"PULUMI_BACKEND_URL": "s3://state", "PULUMI_CONFIG_PASSPHRASE": ""},
            "",
            ["a key for the state's secrets"],
        ),
        ({"PULUMI_BACKEND_URL": "s3://state"}, "secretsprovider: awskms://alias/state\n", []),
    ],
)
def test_prepare_says_what_the_state_lacks(cli, project, monkeypatch, variables, settings, lacking):
    for name in [name for name in os.environ if name.startswith("PULUMI_")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    edit(project / "stacks/dev.yaml", 'context: "dev"', "location: us-east-1")
    edit(project / "stacks/Pulumi.dev.yaml", "config:", f"{settings}config:")
    result = cli("deploy", "--stack", "dev", "--prepare", "deploy")
    assert (result.status, re.findall(r"(?m)^- (.*?):", result.out)) == (2 * bool(lacking), lacking)


@pytest.mark.parametrize("name", ['"a\\nlocation=b"', "--help"])
def test_a_clusters_name_cannot_add_an_output_or_an_option(cli, project, name):
    edit(project / "stacks/dev.yaml", 'name: "dev"', f"location: us-east-1, name: {name}")
    result = cli("deploy", "--stack", "dev", "--prepare", "review")
    assert (result.status, result.out) == (2, "")


def test_the_review_logs_in_to_each_cloud_and_goes_on_without_one(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("trainstack.cli.init._origin", dict)
    with github_api.serving() as api:
        hub = Hub(tmp_path, api, {"PATH": os.environ["PATH"]})
        for stack, cloud in {"us": "eks", "eu": "gke", "lab": "generic", "untrusting": "eks"}.items():
            cli("init", hub.clone, "--stack", stack, "--cloud", cloud)
            edit(hub.clone / f"stacks/{stack}.yaml", "context: ", "location: us-east-1, context: ")
            hub.roles[stack] = (
                ON_MAIN if stack == "untrusting" else ON_PULL_REQUEST,
                stack,
                "in THE-CONTEXT\n",
            )
            hub.vars[f"TRAINSTACK_{stack.upper()}_REVIEWER"] = "in lab" if cloud == "generic" else stack
        hub.vars["WORKLOAD_IDENTITY_PROVIDER"] = (
            "projects/1/locations/global/workloadIdentityPools/a/providers/b"
        )
        show = "IFS=:; cat $KUBECONFIG; git status --porcelain"
        hub.push(
            {".github/actions/trainstack/action.yml": {"inputs": {}, "runs": {"steps": [{"run": show}]}}}
        )
        hub.push({}, "change")
        run, _ = hub.review("change")
    assert (run.failed, run.log.splitlines()[-3:]) == (False, ["in eu", "in lab", "in us"])


def rights(cli, purpose, *options):
    result = cli("rights", purpose, "--stack", "dev", "--group", "ci", *options)
    assert result.status == 0, result.err
    return list(yaml.safe_load_all(result.out))


def granted(objects):
    """Each API group, resource and verb of the roles."""
    every = (rule for each in objects if each["kind"].endswith("Role") for rule in each["rules"])
    return {
        (g, r, v)
        for rule in every
        for g in rule["apiGroups"]
        for r in rule["resources"]
        for v in rule["verbs"]
    }


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_platform_has_all_that_it_grants_and_the_review_only_reads(cli, project, scheduler):
    data = cluster(scheduler, team={"groups": ["members"], "selfService": True}, jobs={"a": job()})
    (project / "stacks/dev.yaml").write_text(documents.dump([data]))
    of_platform, of_review = (granted(rights(cli, purpose)) for purpose in ("deploy", "review"))
    assert set() < granted(plan(data).manifests) <= of_platform
    assert not {"*", "escalate", "bind", "impersonate"} & {part for each in of_platform for part in each}
    assert {verb for _, _, verb in of_review} == {"get", "list"}
    assert [resource for _, resource, _ in of_review if resource == "secrets" or "/" in resource] == []


def test_only_a_stack_that_runs_helm_is_bound_to_cluster_admin(cli, project):
    def roles():
        return {each["roleRef"]["name"] for each in rights(cli, "deploy") if "roleRef" in each}

    assert "cluster-admin" in roles()
    installed = {name: {"installed": True} for name in ("trainer", "volcano")}
    (project / "stacks/dev.yaml").write_text(documents.dump([cluster(operators=installed)]))
    assert "cluster-admin" not in roles()


def test_a_teams_rights_are_for_the_namespaces_of_its_jobs(cli, project):
    def namespaces(*options):
        return {
            each["metadata"]["namespace"]
            for each in rights(cli, "deploy", *options)
            if each["kind"] == "Role"
        }

    data = cluster(manage="jobs") | {"teams": {"research": {"namespace": "lab"}, "vision": {}, "other": {}}}
    (project / "stacks/dev.yaml").write_text(documents.dump([data]))
    assert "--team" in cli("rights", "deploy", "--stack", "dev", "--group", "ci").err
    (project / "stacks/dev.yaml").write_text(documents.dump([data | {"jobs": {"a": job()}}]))
    assert (namespaces(), namespaces("--team", "vision")) == (
        {"kube-system", "lab"},
        {"kube-system", "lab", "vision"},
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("rights deploy --stack dev", "--group or --user"),
        ("rights deploy --stack dev --user a --team research", "manage: jobs"),
        ("rights review --stack dve --user a", "did you mean 'dev'"),
        ("deploy --stack prod", "no Pulumi.prod.yaml"),
    ],
)
def test_bad_usage(cli, project, words, said):
    result = cli(*words.split())
    assert (result.status, result.out, said in result.err) == (2, "", True)
