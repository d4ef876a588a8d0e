"""What the executor and the schedulers' settings decide, without a cluster."""

import os

import pytest

import builders
from trainstack.cli.sandbox import scheduler_values
from trainstack.sandbox import SandboxError, chart_values, images
from trainstack.sandbox.executor import settings
from trainstack.sandbox.executor.references import expand, with_processes_per_gpu


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$(A)-$(A)", "1-1"),
        ("$(EMPTY)|$(UNKNOWN)|$()", "|$(UNKNOWN)|$()"),
        ("$$(A) $$$(A) $$$$(A)", "$(A) $1 $$(A)"),
        ("$(REFERS)", "$(A)"),
        ("$(x$(A)) $(x$$)", "$(x$(A)) $(x$$)"),
        ("$A ${A} $", "$A ${A} $"),
        ("$(A $$", "$(A $"),
    ],
)
def test_expansion_is_kubernetes_own(text, expanded):
    assert expand(text, {"A": "1", "EMPTY": "", "REFERS": "$(A)"}) == expanded


@pytest.mark.parametrize(
    ("stated", "gpus", "used"), [("auto", "4", "4"), ("2", "4", "2"), ("auto", "0", "auto")]
)
def test_torchrun_starts_a_process_for_each_gpu_that_is_not_there(stated, gpus, used):
    container = {"resources": {"limits": {builders.GPU: gpus, "cpu": "500m"}}}
    assert with_processes_per_gpu({"PET_NPROC_PER_NODE": stated}, container) == {"PET_NPROC_PER_NODE": used}


@pytest.mark.parametrize(
    ("image", "pattern", "fits"),
    [
        ("python:3.13", "python", True),
        ("docker.io/library/python@sha256:ab", "python", True),
        ("example.com/python:3", "python", False),
        ("example.com:5000/ml/sft", "example.com:5000/ml/*", True),
        ("example.com:5000/ml/sft", "example.com", False),
        ("ml/sft:2", "ml/sft:1", False),
    ],
)
def test_a_pattern_without_a_tag_matches_every_tag(image, pattern, fits):
    assert images.matches(image, pattern) == fits


@pytest.mark.parametrize("recipe", ["torch", "mpi", "jax", "xgboost", "plain"])
def test_a_recipes_stock_image_has_an_environment(recipe):
    runtime = builders.plan(builders.cluster(runtime={"recipe": recipe})).runtimes["torch"]
    for stage in runtime["spec"]["template"]["spec"]["replicatedJobs"]:
        [container] = stage["template"]["spec"]["template"]["spec"]["containers"]
        assert images.environment_of(container["image"], {}).source.name == recipe


def test_the_users_mapping_comes_first_and_may_name_a_stock_environment(tmp_path):
    own = {"mpioperator/*": str(tmp_path), "example.com/sft": "torch"}
    mpi = images.environment_of("mpioperator/openmpi:v1", own)
    assert (mpi.source, mpi.users[1000][0]) == (tmp_path, "mpiuser")
    assert images.environment_of("example.com/sft:3", own) is images.BY_NAME["torch"]


def test_a_machine_without_user_namespaces_keeps_the_stand_in_and_says_why(tmp_path, monkeypatch):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho unshare failed: Operation not permitted >&2; exit 1")
    (tmp_path / "unshare").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(settings, "program", lambda name: tmp_path / name)
    pod = {"containers": [{"name": "main", "image": "python", "command": ["true"]}]}
    why = settings.choose_settings(True, {}).why_stand_in(pod)
    assert "does not allow user namespaces (unshare failed: Operation not permitted)" in why


@pytest.mark.parametrize(("execute", "message"), [(True, "has no bin folder"), (False, "without --execute")])
def test_a_mapping_that_cannot_work_is_refused(tmp_path, execute, message):
    with pytest.raises(SandboxError, match=message):
        settings.choose_settings(execute, {"example.com/*": tmp_path})


def test_a_mapping_needs_both_halves(cli):
    result = cli("sandbox", "up", "--execute", "--image", "example.com/sft")
    assert (result.status, "is not PATTERN=PREFIX" in result.err) == (2, True)


def values_of(kind, **operator):
    return scheduler_values(builders.plan(builders.cluster(kind, operators={kind: operator})))[kind]


def test_kueue_gets_our_values_and_the_users():
    own = {
        "managerConfig": {"controllerManagerConfigYaml": {"waitForPodsReady": {"blockAdmission": True}}},
        "controllerManager": {"featureGates": [{"name": "PartialAdmission", "enabled": False}]},
    }
    config = chart_values.kueue(values_of("kueue", values=own))
    assert config["waitForPodsReady"] == {"timeout": "2h", "blockAdmission": True}
    assert config["featureGates"] == {"PartialAdmission": False}
    assert chart_values.kueue(values_of("kueue", installed=True))["waitForPodsReady"] == {"timeout": "2h"}


def test_coscheduling_gets_the_charts_profile_with_the_users_plugins():
    own = {"plugins": {"enabled": ["Coscheduling", "NodeResourcesAllocatable"]}}
    profile = chart_values.coscheduling_profile(values_of("coscheduling", values=own))
    assert profile["plugins"]["multiPoint"] == {
        "enabled": [{"name": "Coscheduling"}, {"name": "NodeResourcesAllocatable"}],
        "disabled": [{"name": "PrioritySort"}],
    }
