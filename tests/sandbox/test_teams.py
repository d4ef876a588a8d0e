"""Renaming a team, and removing jobs that never started, under the real engine and schedulers."""

import pytest

import builders
from builders import job
from rehearsal import Rehearsal, eventually, nodes_of

SCHEDULERS = ["kueue", "volcano"]
QUEUES = {
    "kueue": ("kueue.x-k8s.io/v1beta2", "ClusterQueue"),
    "volcano": ("scheduling.volcano.sh/v1beta1", "Queue"),
}


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(builders.cluster())), SCHEDULERS, [])


def platform(scheduler, team, namespace, *names, **keys):
    """One team with room for one job at a time."""
    jobs = {name: job(team=team, runtime=namespace, args=[name], **keys.get(name, {})) for name in names}
    return builders.cluster(
        scheduler,
        teams={team: {"namespace": namespace, "quota": {"h100": 8}}},
        runtimes={namespace: {"recipe": "torch", "pool": "h100"}},
        jobs=jobs,
    )


def uids(stack, namespace):
    return {name: each["metadata"]["uid"] for name, each in stack.jobs(namespace).items()}


def is_placed(stack, name, namespace):
    return any(pod["spec"].get("nodeName") for pod in stack.pods(name, namespace))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.long
def test_a_renamed_team_keeps_its_runs_and_its_quota(box, tmp_path, scheduler):
    stack, namespace = Rehearsal(box, tmp_path, f"rename-{scheduler}"), f"ml-{scheduler}"

    def write(team, *names):
        return stack.write(platform(scheduler, team, namespace, *names))

    def queues():
        return {each["metadata"]["name"].partition("-")[0] for each in stack.list(*QUEUES[scheduler])}

    def finish_next(*names):
        name = eventually(lambda: next((each for each in names if is_placed(stack, each, namespace)), None))
        stack.end(name, namespace)
        return name

    write("before", "done").up()
    finish_next("done")
    write("before", "done", "runs").up()
    stack.running("runs", 1, namespace)
    write("before", "done", "runs", "waits").up()
    submitted, running = uids(stack, namespace), stack.identity("runs", namespace)

    names = ("done", "runs", "waits", "new")
    assert "team after was before" in write("after", *names).pulumi("up", "--yes")
    stack.quiet()
    assert stack.identity("runs", namespace) == running
    assert not any(is_placed(stack, name, namespace) for name in ("waits", "new"))
    assert "reruns" not in stack.run("trainstack", "plan", "stacks/cluster.yaml", "--live")
    finish_next("runs")
    finish_next(*{"waits", "new"} - {finish_next("waits", "new")})

    # The queues are empty and are renamed. Then only the record of runs knows the former name.
    write("after", *names, "last").up()
    assert {"before", "after"} & queues() == {"after"}
    finish_next("last")
    stack.quiet()
    assert submitted.items() < uids(stack, namespace).items()
    stack.destroy()


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_job_that_never_started_is_removed_without_allowstop(box, tmp_path, scheduler):
    stack, namespace = Rehearsal(box, tmp_path, f"remove-{scheduler}"), f"waiting-{scheduler}"

    def write(*names, **keys):
        return stack.write(platform(scheduler, namespace, namespace, *names, **keys))

    write("first").up()
    stack.running("first", 1, namespace)
    own_parts = {"workspace": {"disposable": True}, "resourcesPerNode": {builders.GPU: 4}}
    write("first", "second", "third", third=own_parts).up()
    write("first", "second").pulumi("up", "--yes")
    assert (uids(stack, namespace).keys(), stack.claims(namespace)) == ({"first", "second"}, {})

    stack.end("first", namespace)
    stack.running("second", 1, namespace)
    started = stack.identity("second", namespace)

    # It has started, although it has no pod once it is suspended.
    write("first", "second", second={"suspend": True}).up()
    eventually(lambda: not stack.pods("second", namespace))
    assert "second has not finished" in write("first").up(fails=True)
    assert uids(stack, namespace)["second"] == started[0]
    allowed = platform(scheduler, namespace, namespace, "first")
    stack.write(allowed | {"allowStop": [stack.token("second", namespace)]}).destroy()
