"""Hand-composed programs under the real engine: the guards that need every job, and Pulumi's options."""

import subprocess

import pytest

import builders
from rehearsal import Rehearsal, nodes_of

PLATFORM = """
import os
import pulumi
import pulumi_kubernetes as k8s
from pulumi import Alias, ResourceOptions
from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

pool = GpuPool("h100", allocatable={"cpu": 96, "memory": "1000Gi", "nvidia.com/gpu": 8}, nodes=8,
               labels={"pool": "h100"}, taints=["dedicated=gpu:NoSchedule"])
system = GpuPool("system", allocatable={"cpu": 8, "memory": "30Gi"}, nodes=1, labels={"pool": "system"})
team = Team(pulumi.get_stack())

def platform(name="main", cluster="sandbox", **options):
    global scheduler, runtime
    scheduler = Scheduler(name, cluster={"name": cluster}, trainer={"version": "2.1"}, pools=[system, pool],
                          teams=[team], opts=ResourceOptions(**options))
    runtime = TrainingRuntime(team.name, scheduler=scheduler, pool=pool, recipe="torch")

def job(name, env=None, workspace=None, **options):
    return TrainJob(name, team=team, runtime=runtime, image="example.com/train:1", env=env, workspace=workspace,
                    resources_per_node={"nvidia.com/gpu": 1}, opts=ResourceOptions(**options))

def note(name, text):
    return k8s.core.v1.ConfigMap(name, metadata={"namespace": team.namespace_name}, data={"text": text},
                                 opts=ResourceOptions(provider=scheduler.provider))
"""


@pytest.fixture(scope="module")
def box(start_sandbox):
    return start_sandbox(nodes_of(builders.plan(builders.cluster())), [], [])


def test_a_renamed_job_is_never_submitted_and_its_twin_is(box, tmp_path):
    stack = Rehearsal(box, tmp_path, "renames")

    def up(body, **options):
        return stack.write(program=f"{PLATFORM}\nplatform()\n{body}").up(**options)

    up("job('sft')")
    stack.running("sft", 1)
    assert "renames/sft has not finished" in up("job('renamed')", fails=True)
    assert stack.jobs().keys() == {"sft"}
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
    assert set(stack.jobs("renames")) == {"before", "sft", "after"}
    assert stack.jobs()["sft"]["metadata"]["uid"] == before


def released_prelude(folder):
    """Lines that make a program import release 0.1."""
    archive = subprocess.check_output(
        ["git", "-C", builders.ROOT, "archive", "321e5ef", "components", "recipes"]
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return f"import sys; sys.path.insert(0, {str(folder / 'components')!r})\nimport trainstack.core.runs\n"


def test_options_reach_the_objects_and_an_upgrade_with_aliases_keeps_jobs_and_claims(box, tmp_path):
    stack = Rehearsal(box, tmp_path, "options")
    first = """
def label(args):
    if args.type_.endswith(":TrainJob") and args.custom:
        args.props["metadata"].setdefault("labels", {})["cost"] = "lab"
        return pulumi.ResourceTransformResult(args.props, args.opts)
"""
    jobs = "job('tune', transforms=[label], protect=True)\njob('removed', workspace={'size': '1Gi'})"
    stack.write(program=f"{released_prelude(tmp_path)}{PLATFORM}{first}platform()\n{jobs}").up()
    stack.running("tune", 1)
    stack.end("removed")
    before, claims = stack.identity("tune"), stack.claims("options")
    assert len(claims) == 1

    moved = f"""{PLATFORM}{first}
lab = pulumi.ComponentResource("my:index:Lab", "lab")
theirs = k8s.Provider("theirs", kubeconfig=open(os.environ["KUBECONFIG"]).read())
platform("prod", "no-such-context", parent=lab, provider=theirs, aliases=[Alias(name="main", parent=None)])
"""
    declared = "job('tune', parent=lab, aliases=[Alias(parent=None)], transforms=[label], protect=True)"
    assert "replac" not in stack.write(program=moved + declared).up()
    assert (stack.identity("tune"), stack.claims("options")) == (before, claims)
    assert list(stack.jobs("options")) == ["tune"]
    assert stack.jobs()["tune"]["metadata"]["labels"]["cost"] == "lab"
    stack.end("tune")
    assert "protect" in stack.write(program=moved).up(fails=True)
    assert "tune" in stack.jobs()


def test_a_provider_whose_kubeconfig_is_not_known_yet_can_be_previewed(box, tmp_path):
    theirs = 'k8s.Provider("theirs", kubeconfig=pulumi.Output.from_input(pulumi.UNKNOWN))'
    stack = Rehearsal(box, tmp_path, "unknown").write(
        program=f"{PLATFORM}platform(provider={theirs})\njob('j')"
    )
    assert "v1alpha1:TrainJob" in stack.pulumi("preview")
