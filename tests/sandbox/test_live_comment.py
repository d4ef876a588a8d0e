"""The comment with the reading rights and without, beside the `up` whose answer it foretells."""

import json
import re
import sys

import pytest
import yaml

import builders
import github_api
from builders import GPU, job, manifest
from rehearsal import Rehearsal, nodes_of
from trainstack.deploy import rights

SMALL = {"resourcesPerNode": {GPU: 1, "cpu": 2, "memory": "1Gi"}}
BEFORE = {name: job(args=[name], **SMALL) for name in ("done", "running", "spent")}
OFFLINE = "counts every job as unfinished"


def platform(jobs, **sections):
    return builders.cluster("kueue", nodes=1, jobs=jobs, **sections)


@pytest.fixture(scope="module")
def stack(start_sandbox, tmp_path_factory):
    """A stack of `init`'s program, in a repository, with two finished jobs and one that runs."""
    box = start_sandbox(nodes_of(builders.plan(platform({}))), ["kueue"], ["sandbox"])
    stack = Rehearsal(box, tmp_path_factory.mktemp("project"))
    program = yaml.safe_load((builders.ROOT / "recipes/project.yaml").read_text())["files"][
        "stacks/__main__.py"
    ]
    stack.first_up = stack.write(platform(BEFORE), program).up()
    for name in BEFORE:
        stack.running(name, 1)
    stack.end("done")
    stack.end("spent")
    account = {"kind": "ServiceAccount", "name": "default", "namespace": "default"}
    stack.apply(*rights.for_review(builders.plan(platform(BEFORE)), "reader", [account]))
    stack.run("git", "init", "-q")
    stack.base = commit(stack)
    return stack


def commit(stack):
    stack.run("git", "add", "stacks", "Pulumi.yaml")
    stack.run(
        "git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "--allow-empty", "-qm", "edit"
    )
    return stack.run("git", "rev-parse", "HEAD").strip()


def comment(stack, data, *, account_of="default", fails=False):
    """The comment on a change to this file, as the ServiceAccount of a namespace makes it; None if there is none."""
    stack.write(data, with_placeholders=False)
    pull = {"number": 7, "base": {"sha": stack.base}, "head": {"sha": commit(stack)}}
    (event := stack.folder / "event.json").write_text(json.dumps({"pull_request": pull}))
    with github_api.serving() as github:
        settings = {
            "KUBECONFIG": stack.kubeconfig_of_member(account_of),
            "GITHUB_API_URL": github.url,
            "GITHUB_REPOSITORY": github_api.REPOSITORY,
            "GITHUB_TOKEN": github_api.TOKEN,
            "GITHUB_EVENT_PATH": event,
        }
        # Under the sandbox's own variable, every command would have its administrator's rights.
        settings["TRAINSTACK_SANDBOX"] = settings["KUBECONFIG"]
        words = [f"{name}={value}" for name, value in settings.items()]
        stack.run(
            "env", *words, sys.executable, "-m", "trainstack", "comment", "stacks/cluster.yaml", fails=fails
        )
        return github.comments[0]["body"] if github.comments else None


def test_an_up_of_a_new_project_ends_without_outputs(stack):
    assert ("Outputs:" in stack.first_up, "Resources:" in stack.first_up) == (False, True)


def test_jobs_that_have_finished_since_are_no_news(stack):
    assert comment(stack, platform(BEFORE)) is None


def test_without_the_rights_it_counts_every_job_as_unfinished(stack):
    text = comment(stack, platform({"running": BEFORE["running"]}), account_of="research")
    assert text.count(OFFLINE) == 1
    assert "If unfinished, this needs `allowStop: [research/done@" in text


def test_the_comment_prints_what_the_up_wants(stack):
    stack.apply(manifest("v1", "Secret", "keys", {"namespace": "research"}, stringData={"k": "v"}))
    new = job(secretEnv={"T": {"name": "keys", "key": "k"}}, **SMALL)
    jobs = {name: BEFORE[name] | {"env": {"A": "b"}} for name in ("done", "running")} | {"new": new}
    text = comment(stack, platform(jobs), fails=True)
    assert (OFFLINE in text, "If unfinished" in text, "cluster-not-read" in text) == (False, False, False)
    assert re.findall(r"- Error `(\S+)`.*`(jobs\.\w+)", text) == [
        ("reruns-finished-job", "jobs.done"),
        ("stops-unfinished-job", "jobs.running"),
    ]
    assert re.search(r"Removes job `spent`: .* Its last run has finished", text)
    assert re.search(r"Adds job `new`: .*; starts", text)
    [entry], [run] = set(re.findall(r"allowStop: \[(.*?)\]", text)), re.findall(r"`run: (\d+)`", text)
    assert entry == stack.token("running")

    jobs["done"]["run"] = int(run)
    text = comment(stack, platform(jobs, allowStop=[entry]))
    assert ("0 errors, 0 warnings" in text, "allowStop lets it be stopped" in text) == (True, True)
    # This program exports `jobs`, which other programs can read although the `up` does not print it.
    output = stack.up(env={"PULUMI_OPTION_SUPPRESS_OUTPUTS": "true"})
    assert ("Outputs:" in output, stack.jobs().keys()) == (False, jobs.keys())
    assert json.loads(stack.pulumi("stack", "output", "jobs", "--json")).keys() == jobs.keys()
