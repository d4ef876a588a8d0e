"""The action's script, in a real git repository and against a stand-in for GitHub's API."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import github_api
from builders import ROOT, cluster, job
from github_api import BOT, PERSON
from trainstack.cli import init
from trainstack.kube import documents

[STEP] = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]


@pytest.fixture
def github():
    with github_api.serving() as server:
        yield server


class Repository:
    """A project on the branch of a pull request, whose base has one job in an included file."""

    def __init__(self, folder, github):
        self.folder, self.summary, self.event = folder / "project", folder / "summary", folder / "event"
        self.folder.mkdir()
        self.env = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(folder),
            "GITHUB_API_URL": github.url,
            "GITHUB_REPOSITORY": "lab/training",
            "GITHUB_EVENT_PATH": str(self.event),
            "GITHUB_STEP_SUMMARY": str(self.summary),
        }
        self.git("init", "-b", "main")
        self.commit({"stacks/dev.yaml": cluster(include=["jobs/*.yaml"]), **jobs(a=job())})
        self.base = self.git("rev-parse", "HEAD")
        self.git("switch", "-c", "change")

    def git(self, *words):
        words = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
        result = subprocess.run(
            words, cwd=self.folder, env=self.env, check=True, capture_output=True, text=True
        )
        return result.stdout.strip()

    def commit(self, files):
        for name, data in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(data if isinstance(data, str) else documents.dump([data]))
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", "edit")

    def run(self, file="stacks/dev.yaml", checkout=None):
        """Run the action as a runner would: on the trial merge, with its inputs in the step's variables."""
        pull = {"number": 7, "base": {"sha": self.base}, "head": {"sha": self.git("rev-parse", "change")}}
        self.event.write_text(json.dumps({"pull_request": pull}))
        self.git("switch", "--detach", checkout or "main")
        if not checkout:
            self.git("merge", "--no-ff", "--no-edit", "change")
        inputs = {"${{ inputs.file }}": file, "${{ inputs.token }}": "the-token"}
        env = self.env | {name: inputs[value] for name, value in STEP["env"].items()}
        words = [STEP["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c", STEP["run"]]
        result = subprocess.run(words, cwd=self.folder, env=env, capture_output=True, text=True)
        assert "Traceback" not in result.stderr, result.stderr
        assert (self.git("status", "--short"), len(self.git("worktree", "list").splitlines())) == ("", 1)
        self.git("switch", "change")
        return result


def jobs(**entries):
    return {"stacks/jobs/team.yaml": {"jobs": entries}}


@pytest.fixture
def project(tmp_path, github):
    return Repository(tmp_path, github)


def test_the_comment_names_no_job_after_a_credential(project, github):
    project.commit(jobs(a=job(), b=job(sweep={"DB_PASSWORD": ["hunter2x"]}, numNodes=99)))
    result = project.run()
    assert (result.returncode, "title=literal-credential" in result.stdout) == (1, True)
    assert "hunter2x" not in result.stdout + github.comments[0]["body"] + project.summary.read_text()


def test_one_comment_follows_the_pull_request(project, github):
    project.commit({"README.md": "words"})
    assert (project.run().returncode, github.writes) == (0, [])
    project.commit(jobs(a=job(numNodes=2)))
    assert project.run().returncode == 1
    [comment] = github.comments
    assert "set `run: 2`" in comment["body"]
    project.commit(jobs(a=job(numNodes=2, run=2)))
    assert project.run().returncode == 0
    assert "Restarts job `a`: 1 → 2 pods" in comment["body"]
    assert "Restarts job `a`" in project.summary.read_text()
    project.commit(jobs(a=job()))
    project.run()
    assert "No changes" in comment["body"]
    assert github.writes == ["POST", "PATCH", "PATCH"]


def test_several_files_share_one_comment_and_one_annotation(project, github):
    project.git("switch", "main")
    project.commit({"stacks/eu west.yaml": cluster(include=["jobs/*.yaml"]) | {"cluster": {"name": "eu"}}})
    project.git("switch", "-C", "change")
    project.commit(jobs(a=job(), b=job(args=["b"]), c=job(numNodes=99)))
    result = project.run("stacks/dev.yaml\r\n\n  stacks/eu west.yaml\n")
    [comment] = (each["body"] for each in github.comments)
    assert (result.returncode, result.stdout.count("::error file=stacks/jobs/team.yaml")) == (1, 1)
    assert "## trainstack plan: `sandbox`, `eu`" in comment
    assert [comment.count(each) for each in ("Adds job `b`", "counts every job as unfinished")] == [1, 1]
    assert (
        "The cluster of stacks/eu west.yaml is not read: the kubeconfig has no context 'eu'" in result.stdout
    )


def test_a_pull_requests_own_kubeconfig_is_not_used(project, github, tmp_path):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [str(tmp_path / "ran")],
    }
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": {"server": github.url}}],
        "users": [{"name": "u", "user": {"exec": plugin}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "c", "user": "u"}}],
    }
    own = {"cluster": {"name": "sandbox", "kubeconfig": json.dumps(kubeconfig)}}
    project.commit({"stacks/dev.yaml": cluster(include=["jobs/*.yaml"]) | own})
    assert (project.run().returncode, (tmp_path / "ran").exists()) == (0, False)
    assert "counts every job as unfinished" in github.comments[0]["body"]


@pytest.mark.parametrize("user", [BOT, {"login": "deployer", "type": "User"}], ids=["workflow", "personal"])
def test_our_comment_is_found_on_a_later_page_and_no_other_is_touched(project, github, user):
    github.user = user
    project.commit(jobs(a=job(), b=job()))
    project.run()
    [ours] = github.comments
    pasted, other_file = ours["body"], ours["body"].replace("dev.yaml", "prod.yaml")
    others = [(PERSON, pasted), (user, other_file), *[(PERSON, "looks good")] * 230]
    github.comments[:] = [{"id": n, "user": who, "body": body} for n, (who, body) in enumerate(others)]
    github.comments.append({**ours, "id": len(others)})
    project.commit(jobs(a=job(), c=job()))
    project.run()
    assert [each["id"] for each in github.comments if "job `c`" in each["body"]] == [len(others)]


def test_a_forks_token_leaves_the_review_in_the_summary(project, github):
    github.refusal = 403, "Resource not accessible by integration"
    project.commit(jobs(a=job(), b=job()))
    result = project.run()
    assert (result.returncode, github.comments) == (0, [])
    assert "::warning::The token may not comment" in result.stdout
    assert "Adds job `b`" in project.summary.read_text()
    project.commit(jobs(a=job(), b=job(numNodes=99)))
    assert project.run().returncode == 1


@pytest.mark.parametrize("refusal", [(502, "Bad Gateway"), (403, "API rate limit exceeded")])
def test_a_comment_that_is_out_of_date_fails_the_step(project, github, refusal):
    github.refusal = refusal
    project.commit(jobs(b=job()))
    result = project.run()
    assert (result.returncode, "cannot comment" in result.stderr) == (2, True)
    assert "the-token" not in result.stdout + result.stderr


def test_a_new_file_has_no_base_and_a_renamed_one_has(project, github):
    project.git("mv", "stacks/dev.yaml", "stacks/test.yaml")
    project.commit(
        {"other dir/$(new).yaml": cluster("none", "2.2", 2, jobs={n: job() for n in "xyz"}), **jobs()}
    )
    assert project.run("other dir/$(new).yaml").returncode == 0
    assert project.run("stacks/test.yaml").returncode == 0
    new, renamed = (each["body"] for each in github.comments)
    assert "3 jobs to create" in new
    assert "**1 job to delete.**" in renamed


@pytest.mark.parametrize("broken", [jobs(a=job(), b=job(numNodes=99)), {"stacks/dev.yaml": "pools: ["}])
def test_a_red_plan_is_posted_and_fails_the_step(project, github, broken):
    project.commit(broken)
    result = project.run()
    assert result.returncode == 1
    assert "### Errors" in github.comments[0]["body"]
    assert f"::error file={next(iter(broken))},line=" in result.stdout


def test_a_deleted_file_is_not_passed_over(project, github):
    project.git("rm", "stacks/dev.yaml")
    project.commit({})
    result = project.run()
    assert (result.returncode, "stacks/dev.yaml" in result.stderr) == (2, True)


def test_mending_a_broken_base_is_green(project, github):
    project.git("switch", "main")
    project.commit({"stacks/dev.yaml": "bogus: 1"})
    project.git("switch", "-C", "change")
    project.commit({"stacks/dev.yaml": cluster()})
    assert project.run().returncode == 0
    assert "`bad-base` at `stacks/dev.yaml:1`" in github.comments[0]["body"]


@pytest.mark.parametrize("checkout", [None, "change"], ids=["merge", "head"])
def test_what_others_merged_meanwhile_is_not_shown(project, github, checkout):
    project.commit(jobs(a=job(), mine=job()))
    project.git("switch", "main")
    project.commit({"stacks/jobs/other.yaml": {"jobs": {"theirs": job()}}})
    project.base = project.git("rev-parse", "main") if checkout else project.base
    project.run(checkout=checkout)
    assert "**1 job to create.**" in github.comments[0]["body"]


def test_a_checkout_that_cannot_tell_the_change_is_refused(project, github):
    project.commit(jobs(b=job()))
    assert "does not have the pull request's changes" in project.run(checkout="main").stderr
    project.git("switch", "--detach", "main")
    project.git("merge", "--no-ff", "--no-edit", "change")
    merge = project.git("rev-parse", "HEAD")
    (project.folder / ".git/shallow").write_text(f"{merge}\n")
    result = project.run(checkout=merge)
    assert (result.returncode, "fetch-depth: 0" in result.stderr, github.comments) == (2, True, [])


@pytest.mark.parametrize(
    ("url", "action"),
    [
        ("https://github.com/lab/trainstack.git", "lab/trainstack@abc"),
        ("ssh://git@github.com/lab/train.stack", "lab/train.stack@abc"),
        ("https://example.com/github.com/lab/trainstack", "./.github/actions/trainstack"),
    ],
)
def test_init_writes_a_workflow_that_can_reach_the_action(cli, tmp_path, monkeypatch, url, action):
    monkeypatch.setattr(init, "_origin", lambda: {"url": url, "vcs_info": {"commit_id": "abc"}})
    cli("init", tmp_path, "--stack", "prod")
    workflow = yaml.safe_load((tmp_path / ".github/workflows/trainstack.yml").read_text())
    assert workflow["jobs"]["review"]["steps"][-1] == {"uses": action, "with": {"file": "stacks/prod.yaml"}}
    copies = [path.read_text() for path in tmp_path.rglob("action.yml")]
    assert copies == [(ROOT / "action.yml").read_text()] * action.startswith(".")


def test_base_ref_shows_a_branchs_own_changes_before_they_are_committed(cli, project):
    project.git("switch", "main")
    project.commit(jobs(a=job(), later=job()))
    project.git("switch", "change")
    (project.folder / "stacks/jobs/team.yaml").write_text(
        documents.dump([{"jobs": {"a": job(), "b": job()}}])
    )
    result = cli("plan", project.folder / "stacks/dev.yaml", "--base-ref", "main", "--format", "json").json()
    assert {each["name"]: each["change"] for each in result["jobs"]} == {"a": "same", "b": "create"}
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_base_ref_in_a_git_hook_leaves_the_commit_whole(project):
    hook = project.folder / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\ntrainstack plan stacks/dev.yaml --base-ref main\n")
    hook.chmod(0o755)
    (project.folder / "stacks/jobs/team.yaml").write_text(
        documents.dump([{"jobs": {"a": job(), "b": job()}}])
    )
    project.git("commit", "--all", "--allow-empty", "-m", "edit")
    assert project.git("show", "--name-only", "--format=") == "stacks/jobs/team.yaml"


def ships(project, folder):
    """Put a job on the base branch that ships the folder, and begin a change of nothing."""
    entry = job(files={"/app": f"../../{folder}"}, command=["python3", "/app/train.py"])
    project.commit(jobs(a=entry))
    project.base = project.git("rev-parse", "HEAD")
    project.git("switch", "-C", "change")
    project.commit({"README": "no change of the cluster"})


def against_main(cli, project):
    return cli("plan", project.folder / "stacks/dev.yaml", "--base-ref", "main").out


def test_the_base_downloads_nothing_from_git_lfs(cli, project, github, tmp_path):
    # Like git-lfs without credentials, the filter passes a pointer on only if it is told not to download.
    pointer = "sed 's/^weights/pointer/'"
    for key, value in {
        "clean": pointer,
        "smudge": 'test "$GIT_LFS_SKIP_SMUDGE" && cat',
        "required": "true",
    }.items():
        project.git("config", f"filter.lfs.{key}", value)
    project.git("switch", "main")
    project.commit({".gitattributes": "*.pt filter=lfs", "src/train.py": "pass", "src/a.pt": "weights 1"})
    ships(project, "src")
    assert (project.run(checkout="change").returncode, github.comments) == (0, [])
    assert "earlier runtime" not in against_main(cli, project)
    project.commit({"src/a.pt": "weights 2"})
    assert "earlier runtime" in against_main(cli, project)

    project.git("config", "filter.lfs.smudge", "false")
    failure = project.run(checkout="change").stderr
    assert ("git worktree failed" in failure, "fetch-depth" in failure) == (True, False)


def test_the_base_has_its_own_commit_of_each_submodule(cli, project, github, tmp_path):
    (tmp_path / "library").mkdir()
    library = Repository(tmp_path / "library", github)
    library.commit({"src/train.py": "pass"})
    project.git("switch", "main")
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.folder), "vendor")
    ships(project, "vendor/src")
    assert "earlier runtime" not in against_main(cli, project)
    assert (project.run().returncode, github.comments) == (0, [])
    (project.folder / "vendor/src/train.py").write_text("print()")
    project.git("-C", "vendor", "commit", "--all", "--amend", "-m", "edit")
    project.commit({})
    assert "earlier runtime" in against_main(cli, project)
    assert len(project.git("-C", "vendor", "worktree", "list").splitlines()) == 1

    project.git("-C", "vendor", "remote", "remove", "origin")
    project.git("-C", "vendor", "reflog", "expire", "--expire=now", "--all")
    project.git("-C", "vendor", "gc", "--prune=now")
    assert "submodule vendor lacks the base's commit" in against_main(cli, project)


@pytest.mark.parametrize("ref", ["no-such-branch", "--all", ""])
def test_base_ref_refuses_what_is_no_commit(cli, project, ref):
    result = cli("plan", project.folder / "stacks/dev.yaml", f"--base-ref={ref}")
    assert (result.status, result.out, "--base-ref" in result.err) == (2, "", True)
