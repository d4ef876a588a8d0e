"""A run happens once, a refusal changes nothing, and jobs are submitted as the preview says. On the real engine."""

import json
import re
from collections import Counter

import pytest

import builders
from builders import GPU
from rehearsal import Rehearsal, eventually, nodes_of

FILE = "stacks/cluster.yaml"


def job(name, **keys):
    return builders.job(resourcesPerNode={GPU: 1}, maxRestarts=0, args=[name]) | keys


def platform(jobs, scheduler="kueue", gpus=16, **sections):
    return builders.cluster(scheduler, team={"quota": {"h100": gpus}}, jobs=jobs, **sections)


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(builders.cluster())), ["kueue"], [])


def uids(stack):
    return {name: each["metadata"]["uid"] for name, each in stack.jobs().items()}


def finish(stack, *names, code=0):
    for name in names:
        stack.running(name, 1)
        stack.end(name, code=code)


def live(stack, *words):
    return json.loads(stack.run("trainstack", *words, FILE, "--format", "json", fails=None))


def test_a_failed_job_that_is_rerun_or_removed_does_not_start_again(stack):
    data = builders.cluster("none", jobs={name: job(name, workspace={}) for name in ("rerun", "removed")})
    stack.write(data).up()
    finish(stack, "rerun", "removed", code=1)
    output = stack.write(data | {"jobs": {"rerun": job("rerun", workspace={}, run=2)}}).up()
    assert "the run resumes: it will mount claim rerun-workspace, as run 1 failed on" in output
    assert stack.claim_of(stack.running("rerun", 1)[0]) == "rerun-workspace"
    stack.wait_for_garbage_collector()
    scheduled = stack.list("v1", "Event", "research", fieldSelector="reason=Scheduled")
    pods = {
        each["involvedObject"]["uid"]: each["involvedObject"]["name"].partition("-")[0] for each in scheduled
    }
    assert Counter(pods.values()) == {"rerun": 2, "removed": 1}


def test_the_next_run_waits_for_the_last_ones_pods(stack):
    data = platform({"sft": job("sft")})
    stack.write(data).up()
    [old] = stack.running("sft", 1)
    stack.api.patch(old, {"metadata": {"finalizers": ["example.com/still-saving"]}})
    up = stack.write(platform({"sft": job("sft", run=2)}, allowStop=[stack.token("sft")])).start_up()
    try:
        eventually(lambda: stack.api.get(old)["metadata"].get("deletionTimestamp"))
        with pytest.raises(AssertionError):
            eventually(lambda: stack.pods("sft"), seconds=3)
    finally:
        stack.api.patch(old, {"metadata": {"finalizers": None}})
    assert up.wait(120) == 0, up.stdout.read()
    stack.running("sft", 1)


def test_no_sequence_of_files_submits_an_ended_run_again(stack):
    first = platform({"done": job("done"), "stopped": job("stopped", workspace={})})
    stack.write(first).up()
    finish(stack, "done")
    stack.running("stopped", 1)

    # An old checkout that has neither job, and then the new one again.
    stack.write(platform({}, allowStop=[stack.token("stopped")])).up()
    output = stack.write(first).up()
    assert re.search(r"run 1 of done completed on \S+ at \S+ UTC, and will not run again", output)
    assert "set `run: 2`" in output
    assert (uids(stack).keys(), stack.claim_of(stack.running("stopped", 1)[0])) == (
        {"stopped"},
        "stopped-workspace",
    )
    finish(stack, "stopped")

    # A mistaken `run: 2` and its revert.
    stack.write(platform(first["jobs"] | {"done": job("done", run=2)})).up()
    stack.running("done", 1)
    assert "the file declares run 1, which completed" in stack.write(first).up(fails=True)
    stack.write(first | {"allowStop": [stack.token("done")]}).up()
    assert uids(stack).keys() == {"stopped"}
    assert "would submit the same run again" in stack.up("--replace", "**:TrainJob::*/**", fails=True)

    # The namespace is deleted, and then the stack.
    stack.run("kubectl", "delete", "namespace", "research")
    stack.write(first).up("--refresh")
    assert [(each["name"], each["state"]) for each in live(stack, "status")["jobs"]] == [
        ("done", "complete"),
        ("stopped", "complete"),
    ]
    stack.destroy()
    stack.up()
    assert not uids(stack)


def test_a_refusal_comes_before_any_change_and_all_commands_give_it(stack):
    data = platform({"done": job("done", runtime="old"), "edited": job("edited"), "gone": job("gone")})
    data["runtimes"]["old"] = data["runtimes"]["torch"]
    stack.write(data).up()
    finish(stack, "done", "edited", "gone")
    stack.submit(
        builders.train_job("theirs", {"namespace": "research"}, {"runtimeRef": {"name": "old"}}, numNodes=1)
    )
    stack.running("theirs", 1)
    stack.up()
    stack.delete_jobs("-n", "research", "gone")
    before = uids(stack)
    assert {each["verdict"] for each in live(stack, "plan", "--live")["jobs"]} == {"finished"}

    assert "research/theirs has not finished" in stack.write(platform({"edited": job("edited")})).up(
        fails=True
    )
    assert "research/theirs has not finished" in stack.write(data).pulumi(
        "destroy", "--yes", "--skip-preview", fails=True
    )
    assert uids(stack) == before

    stack.write(platform({"edited": job("edited", numNodes=2), "renamed": job("gone")}))
    of_preview = set(re.findall(r"error: (?!\S+:\d+: )(.*\[[a-z-]+\])", stack.pulumi("preview", fails=True)))
    assert len(of_preview) == 3
    for command in (["plan", "--live"], ["status"]):
        errors = (each for each in live(stack, *command)["findings"] if each["severity"] == "error")
        assert {f"{each['path']}: {each['message']} [{each['rule']}]" for each in errors} == of_preview


def test_a_copy_of_a_declared_job_is_someone_elses_and_a_protected_job_stays(stack):
    data = platform({"original": job("original"), "queued": job("queued")}, gpus=1)
    stack.write(data).up()
    stack.running("original", 1)
    copy = json.loads(stack.run("kubectl", "get", "trainjob", "original", "-n", "research", "-o", "json"))
    copy["metadata"] = {key: copy["metadata"][key] for key in ("namespace", "labels", "annotations")} | {
        "name": "copy"
    }
    stack.submit(copy | {"status": {}, "spec": {key: copy["spec"][key] for key in ("runtimeRef", "trainer")}})
    assert "research/copy" not in stack.pulumi("preview", "--expect-no-changes")

    [urn] = re.findall(r"urn:\S+/research/queued\b", stack.pulumi("stack", "--show-urns"))
    stack.pulumi("state", "protect", "--yes", urn)
    assert "protected" in stack.write(data | {"jobs": {"original": job("original")}}).up(fails=True)
    assert uids(stack).keys() == {"original", "queued", "copy"}


def test_the_printed_fix_stops_what_a_killed_up_has_left(stack):
    good = platform({})
    stack.write(good).up()
    up = stack.write(platform({"sweep": job("sweep", sweep={"SEED": list(range(12))})})).start_up()
    eventually(stack.jobs, pause=0.01)
    stack.kill(up)
    stack.recover()
    for name in uids(stack):
        stack.running(name, 1)
    [tokens] = re.findall(r"allowStop: \[(.*?)\]", stack.write(good).up(fails=True))
    stack.write(good | {"allowStop": tokens.split(", ")}).up()
    assert not uids(stack)


def test_a_teams_stack_misses_its_record_and_finds_it_in_its_earlier_namespace(stack):
    teams = {"research": {}, "other": {}}
    stack.write(builders.cluster("none", teams=teams)).up()
    team = Rehearsal(stack.box, stack.folder / "team", "own-jobs")
    data = builders.cluster("none", teams=teams, manage="jobs", jobs={"sft": job("sft")})
    team.write(data).up()
    finish(stack, "sft")
    assert "has run in namespace research" in team.write(
        data | {"jobs": {"sft": job("sft", team="other")}}
    ).up(fails=True)

    stack.run("kubectl", "delete", "namespace", "research")
    stack.up("--refresh")
    output = team.write(data).up("--refresh", fails=True)
    assert "the record of runs in namespace research has been deleted" in output
    assert not uids(stack)
    team.pulumi("state", "delete", "--yes", re.findall(r"state delete '(.*?)'", output)[0])
    team.up()
    stack.running("sft", 1)


def test_a_renamed_stack_keeps_its_record_and_hands_its_finished_jobs_on(stack):
    data = platform({"gone": job("gone"), "done": job("done")})
    stack.write(data).up()
    finish(stack, "gone", "done")
    stack.delete_jobs("-n", "research", "gone")
    before, old_name = uids(stack), stack.stack
    stack.pulumi("stack", "rename", "renamed")
    stack.stack = "renamed"
    stack.write(data | {"adopt": [f"stack:trainstack/{old_name}/platform"]}).up()
    stack.write(data).up()
    assert uids(stack) == before

    # The rename has updated the finished job, and with that Pulumi came to own Kueue's part of its spec.
    team = Rehearsal(stack.box, stack.folder / "team", "heir")
    team.write(data | {"manage": "jobs", "adopt": ["stack:trainstack/renamed/platform"]}).up()
    assert uids(stack) == before


def test_jobs_start_in_the_order_that_the_preview_gives(stack):
    jobs = {
        "sweep": job("sweep", sweep={"N": list("abcd")}),
        "urgent": job("urgent", priority="urgent", workspace={}),
    }
    data = platform(jobs, gpus=1)
    data["scheduler"]["priorities"] = {"urgent": 100}
    stack.write(data).up()
    waiting, order = set(uids(stack)), []
    while waiting:
        order.append(eventually(lambda: next((name for name in waiting if stack.pods(name)), None)))
        waiting.remove(order[-1])
        finish(stack, order[-1])
    assert [name[:9] for name in order] == ["urgent", "sweep-n-a", "sweep-n-b", "sweep-n-c", "sweep-n-d"]


def test_a_wait_holds_up_no_other_job(stack):
    others = {f"other-{index}": job(str(index), workspace={}) for index in range(4)}
    up = stack.write(platform({"awaited": job("awaited", waitFor="finish"), **others})).start_up()
    try:
        eventually(lambda: uids(stack).keys() == {"awaited", *others}, seconds=45)
        assert up.poll() is None
    finally:
        finish(stack, "awaited", code=1)
    assert "research/awaited did not finish: it is failed" in up.communicate(timeout=60)[0]
    assert up.returncode


def test_one_job_of_a_renamed_team_is_targeted_and_only_it_is_announced(stack):
    def of_team(team, **jobs):
        declared = {name: each | {"team": team} for name, each in jobs.items()}
        return builders.cluster("kueue", teams={team: {"namespace": "research"}}, jobs=declared)

    stack.write(of_team("before", chosen=job("chosen"), removed=job("removed"))).up()
    finish(stack, "chosen", "removed")
    stack.write(of_team("after", chosen=job("chosen", run=2), other=job("other")))
    target = ("--target", "**:TrainJob::platform/research/chosen")
    assert re.findall(r"[-+] research/(\w+): ", stack.pulumi("preview", "--diff", *target)) == ["chosen"]
    stack.up(*target)
    stack.running("chosen", 1)
    assert uids(stack).keys() == {"chosen", "removed"}
