"""`after` under the real engine: a job is submitted only once its predecessors are complete."""

import pytest

import builders
from builders import GPU
from rehearsal import Rehearsal, eventually, nodes_of


def job(*after, **keys):
    return builders.job(resourcesPerNode={GPU: 1}, maxRestarts=0, after=list(after), **keys)


def platform(**jobs):
    return builders.cluster("kueue", jobs=jobs)


def uids(stack):
    return {name: each["metadata"]["uid"] for name, each in stack.jobs("research").items()}


def end(stack, name, code=0):
    stack.running(name, 1)
    stack.end(name, code=code)


def delete(stack, name):
    stack.delete_jobs("-n", "research", name)


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(platform())), ["kueue"], [])


def test_a_later_up_submits_it_and_none_does_after_a_failure(stack):
    jobs = {name: job(args=[name]) for name in ("good", "bad", "lost")}
    jobs |= {f"after-{name}": job(name) for name in jobs} | {"last": job("after-bad")}
    faulty = platform(**jobs, typo=job("good", envFrom=[{"secretRef": {"name": "absent"}}]))
    assert "there is no Secret 'absent'" in stack.write(faulty, with_placeholders=False).pulumi(
        "preview", fails=True
    )
    assert "after-good is held: good is yet to run" in stack.write(platform(**jobs)).up()
    assert uids(stack).keys() == {"good", "bad", "lost"}
    end(stack, "good")
    end(stack, "bad", code=1)
    delete(stack, "lost")

    # This `up` records the outcomes, and leaves the job that is due out.
    output = stack.up("--target", "**/research/after-bad")
    assert "last is held: bad has failed [job-held-after-failure]" in output
    assert "lost was deleted before its outcome was recorded" in output
    delete(stack, "good")
    delete(stack, "bad")
    assert "after-bad is held: bad has failed" in stack.up()
    before = uids(stack)
    assert before.keys() == {"after-good"}

    # A predecessor leaves the file, with its name in `after`.
    del jobs["good"]
    stack.write(platform(**jobs | {"after-good": job()})).up()
    assert uids(stack) == before


@pytest.mark.long
def test_a_held_job_keeps_its_earlier_run_and_reads_the_new_workspace(stack):
    def pipeline(run):
        results = {"results": {"mountPath": "/results", "workspaceOf": "train"}}
        return platform(
            train=job(run=run, workspace={"disposable": True}),
            eval=job("train", run=run, volumes=results, workspace={"disposable": True}, waitFor="start"),
        )

    assert "eval is submitted once train is complete" in stack.write(pipeline(1)).pulumi("preview")
    up = stack.start_up()
    end(stack, "train")
    assert up.wait(120) == 0, up.stdout.read()
    first, claims = uids(stack), stack.claims()

    # `eval` still reads the claim that a rerun of `train` would delete.
    rerun = pipeline(1)
    rerun["jobs"]["train"]["run"] = 2
    assert "research/eval has not finished" in stack.write(rerun).pulumi("preview", fails=True)
    end(stack, "eval")

    # The engine leaves the rerun out, so `eval` must not take the earlier, complete `train` for it.
    stack.write(pipeline(2)).up("--target", "**/research/eval")
    assert uids(stack) == first

    up = stack.start_up()
    eventually(lambda: uids(stack).get("train", first["train"]) != first["train"])
    end(stack, "train", code=1)
    output = up.communicate(timeout=120)[0]
    assert up.returncode, output
    assert "research/eval did not start: train has failed" in output
    assert "eval is held: train has failed" in stack.up()
    stack.quiet()
    assert uids(stack)["eval"] == first["eval"]
    assert claims.items() < stack.claims().items()
    stack.destroy()
    assert not stack.claims()


def test_a_failed_wait_lets_other_pipelines_go_on_and_a_killed_up_submits_nothing(stack):
    waited = {"waitFor": "finish"}
    jobs = {"a": job(**waited), "b": job(sweep={"SEED": [1, 2]}, **waited), "a2": job("a"), "b2": job("b")}
    up = stack.write(platform(**jobs)).start_up()
    end(stack, "a", code=1)
    eventually(lambda: len(uids(stack)) == 3)
    for name in [name for name in uids(stack) if name.startswith("b-")]:
        assert "b2" not in uids(stack)
        end(stack, name)
    output = up.communicate(timeout=120)[0]
    assert up.returncode, output
    assert "research/a did not finish" in output
    assert "a2 is held: a has failed" in output
    assert "Traceback" not in output
    before = uids(stack)
    assert ("a2" in before, "b2" in before) == (False, True)

    jobs |= {"a": job(run=2, **waited), "b": job(sweep={"SEED": [1, 2, 3]})}
    up = stack.write(platform(**jobs)).start_up()
    eventually(lambda: uids(stack).get("a", before["a"]) != before["a"])
    stack.kill(up)
    stack.recover()
    end(stack, "a", code=1)
    assert "b2 did not wait for the newest jobs of b" in stack.up()
    assert ("a2" in uids(stack), uids(stack)["b2"]) == (False, before["b2"])


def test_waitfor_waits_for_a_job_of_an_earlier_up_but_not_in_a_destroy(stack):
    stack.write(platform(train=job())).up()
    data = platform(train=job(), eval=job("train", waitFor="start"))
    assert "research/train has not finished" in stack.write(data).destroy(fails=True)
    assert "has not finished" in stack.pulumi("destroy", "--yes", "--skip-preview", fails=True)
    up = stack.start_up()
    assert any("-waits" in line for line in up.stdout)
    end(stack, "train")
    output = up.communicate(timeout=120)[0]
    assert (up.returncode, "eval" in uids(stack)) == (0, True), output
    stack.quiet()


PROGRAM = """
import pulumi, pulumi_kubernetes as k8s
from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

pool = GpuPool("h100", allocatable={"cpu": 96, "memory": "1000Gi", "nvidia.com/gpu": 8}, nodes=8,
               labels={"pool": "h100"}, taints=["dedicated=gpu:NoSchedule"])
system = GpuPool("system", allocatable={"cpu": 8, "memory": "30Gi"}, nodes=1, labels={"pool": "system"})
team = Team("research")
scheduler = Scheduler("main", cluster={"name": "sandbox"}, kind="kueue", pools=[system, pool], teams=[team])
runtime = TrainingRuntime("torch", scheduler=scheduler, pool=pool, recipe="torch", image="i", max_restarts=0)

def job(name, **keys):
    return TrainJob(name, team=team, runtime=runtime, env={"JOB": name}, **keys)

train = job("train", wait_for="finish", run=RUN)
job("implied", opts=pulumi.ResourceOptions(depends_on=[train]))
evaluate = job("eval", after=[train], wait_for="start")
if PUBLISH:
    k8s.core.v1.ConfigMap("publish", metadata={"namespace": "research", "name": "publish"},
                          opts=pulumi.ResourceOptions(provider=scheduler.provider, depends_on=[evaluate]))
"""


@pytest.mark.long
def test_hand_composed_jobs_and_depends_on(stack: Rehearsal):
    def write(run, publish):
        return stack.write(program=f"RUN, PUBLISH = {run}, {publish}\n{PROGRAM}")

    def published():
        return [
            each
            for each in stack.list("v1", "ConfigMap", "research")
            if each["metadata"]["name"] == "publish"
        ]

    up = write(1, True).start_up()
    end(stack, "train", code=1)
    output = up.communicate(timeout=120)[0]
    assert (bool(up.returncode), "Traceback" in output, published()) == (True, False, []), output
    assert "implied is held: train has failed" in write(1, False).up()
    failed = uids(stack)
    assert failed.keys() == {"train"}

    up = write(2, True).start_up()
    eventually(lambda: uids(stack).get("train", failed["train"]) != failed["train"])
    assert not published()
    end(stack, "train")
    output = up.communicate(timeout=120)[0]
    assert (up.returncode, uids(stack).keys()) == (0, {"train", "eval", "implied"}), output
    assert published()
