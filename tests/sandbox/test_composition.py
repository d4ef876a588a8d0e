"""Hand-composed programs under the real engine: the guards that need every job, and Pulumi's options."""

import pytest

import builders
from rehearsal import nodes_of

PLATFORM = """
import os
import pulumi
import pulumi_kubernetes as k8s
from pulumi import Alias, ResourceOptions
from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

pool = GpuPool("h100", allocatable={"cpu": 96, "memory": "1000Gi", "nvidia.com/gpu": 8}, nodes=8,
               labels={"pool": "h100"}, taints=["dedicated=gpu:NoSchedule"])
team = Team("research")

def platform(name="main", cluster="sandbox", **options):
    global scheduler, runtime
    scheduler = Scheduler(name, cluster={"name": cluster}, trainer={"version": "2.2"}, pools=[pool],
                          teams=[team], opts=ResourceOptions(**options))
    runtime = TrainingRuntime("torch", scheduler=scheduler, pool=pool, recipe="torch")

def job(name, env=None, **options):
    return TrainJob(name, team=team, runtime=runtime, image="example.com/train:1", env=env,
                    resources_per_node={"nvidia.com/gpu": 1}, opts=ResourceOptions(**options))

def note(name, text):
    return k8s.core.v1.ConfigMap(name, metadata={"namespace": team.namespace_name}, data={"text": text},
                                 opts=ResourceOptions(provider=scheduler.provider))
"""


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(builders.cluster())), [], [])


def test_a_renamed_job_is_never_submitted_and_its_twin_is(stack):
    def up(body, **options):
        return stack.write(program=f"{PLATFORM}\nplatform()\n{body}").up(**options)

    up("job('sft')")
    stack.running("sft", 1)
    assert "research/sft has not finished" in up("job('renamed')", fails=True)
    stack.end("sft")
    # The program waits for a resource here, while the engine is free to create whatever it has been given.
    awaiting = "job('other', {'AFTER': new.job_name, 'NOTE': note('n', 'x').metadata.name})"
    output = up(f"new = job('renamed')\n{awaiting}", fails=True)
    assert "renamed is sft under a new name" in output
    assert "__main__.py:" in output
    assert "broken" in up("job('renamed')\nraise pulumi.RunError('broken')", fails=True)
    assert "renamed" not in stack.jobs()
    assert not [r for r in stack.list(builders.API, "TrainingRuntime") if "renamed" in r["metadata"]["name"]]

    before = stack.jobs()["sft"]["metadata"]["uid"]
    up("note('n', job('before').job_name)\njob('sft')\njob('after')")
    assert set(stack.jobs()) == {"before", "sft", "after"}
    assert stack.jobs()["sft"]["metadata"]["uid"] == before


def test_options_reach_the_objects_and_aliases_keep_the_jobs(stack):
    first = """
def label(args):
    if args.type_.endswith(":TrainJob") and args.custom:
        args.props["metadata"].setdefault("labels", {})["cost"] = "lab"
        return pulumi.ResourceTransformResult(args.props, args.opts)
"""
    stack.write(program=f"{PLATFORM}{first}platform()\njob('sft', transforms=[label], protect=True)").up()
    stack.running("sft", 1)
    before = stack.identity("sft")
    assert stack.jobs()["sft"]["metadata"]["labels"]["cost"] == "lab"

    moved = f"""{PLATFORM}{first}
lab = pulumi.ComponentResource("my:index:Lab", "lab")
theirs = k8s.Provider("theirs", kubeconfig=open(os.environ["KUBECONFIG"]).read())
platform("prod", "no-such-context", parent=lab, provider=theirs, aliases=[Alias(name="main", parent=None)])
"""
    declared = "job('sft', parent=lab, aliases=[Alias(parent=None)], transforms=[label], protect=True)"
    output = stack.write(program=moved + declared).up()
    assert "delet" not in output
    assert "replac" not in output
    assert stack.identity("sft") == before
    stack.end("sft")
    assert "protect" in stack.write(program=moved).up(fails=True)
    assert "sft" in stack.jobs()
