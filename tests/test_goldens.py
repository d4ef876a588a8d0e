"""Whole renders and whole registrations, so that a reviewer sees every change. `make goldens` rewrites them."""

import os

import pulumi
import pytest

import trainstack
from builders import RECIPES, ROOT, SCHEDULERS, job
from trainstack.kube import documents

GOLDENS = ROOT / "tests/goldens"
SHIPPED = ["stacks/sandbox", "stacks/eks-h100", "stacks/gke-h100", "examples/three-teams"]


def assert_golden(name, text):
    path = GOLDENS / name
    if "TRAINSTACK_REWRITE_GOLDENS" in os.environ:
        path.write_text(text)
    assert text == path.read_text(), "if the change is meant, run `make goldens`"


def on_eks(scheduler, runtimes, jobs):
    return {
        "cluster": {"name": "golden", "cloud": "eks"},
        "scheduler": {"kind": scheduler, "priorities": {"urgent": 100}},
        "pools": {
            "system": {"machine": "m7i.2xlarge", "nodes": 1},
            "h100": {"machine": "p5.48xlarge", "nodes": 8, "taints": ["dedicated=gpu:NoSchedule"]},
        },
        "teams": {"research": {"groups": ["ml"]}},
        "runtimes": runtimes,
        "jobs": jobs,
    }


@pytest.mark.parametrize("file", SHIPPED)
def test_a_shipped_file(cli, file):
    result = cli("render", ROOT / f"{file}.yaml")
    assert result.status == 0, result.err
    assert_golden(f"{file.replace('/', '-')}.yaml", result.out)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe(cli, tmp_path, recipe):
    own = {} if recipe == "torchtune" else {"numNodes": 2, "command": ["python3", "train.py"]}
    if recipe in ("torch", "mpi", "deepspeed"):
        own["command"] = ["torchrun", "train.py"] if recipe == "torch" else ["mpirun", "python3", "train.py"]
    runtimes = {recipe: {"recipe": recipe, "pool": "h100"}}
    data = on_eks("none", runtimes, {"train": {"team": "research", "runtime": recipe, **own}})
    (tmp_path / "cluster.yaml").write_text(documents.dump([data]))
    result = cli("render", tmp_path / "cluster.yaml")
    assert result.status == 0, result.err
    assert_golden(f"recipe-{recipe}.yaml", result.out)


def registration(request):
    """What Pulumi's state holds of a resource, other than its inputs."""
    hooks = {field.name: list(names) for field, names in request.hooks.ListFields()}
    options = {
        "parent": request.parent.rpartition("$")[2] if "trainstack:" in request.parent else None,
        "hooks": hooks,
        "replaceOnChanges": list(request.replaceOnChanges),
        "deleteBeforeReplace": request.deleteBeforeReplace,
        "retainOnDelete": request.retainOnDelete,
    }
    return {"type": request.type, "name": request.name, **{k: v for k, v in options.items() if v}}


def assert_registered(name, requests):
    listed = sorted(map(registration, requests), key=lambda each: (each["type"], each["name"]))
    assert_golden(f"resources-{name}.yaml", documents.dump([listed]))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_tokens_names_and_hooks_of_a_platform(register, scheduler):
    def program():
        secret = {"env": {"TOKEN": pulumi.Output.secret("swordfish")}}
        staged = {"initializer": {"model": {"storageUri": "hf://org/model"}}, "waitFor": "start"}
        data = on_eks(
            scheduler,
            {"torch": {"recipe": "torch", "pool": "h100", **secret}},
            {"sft": job(command=["torchrun", "train.py"], **secret, **staged)},
        )
        group = {"roleArn": "arn:aws:iam::1:role/nodes", "subnets": ["a"], "securityGroups": ["b"]}
        data["pools"]["h100"] |= {"nodeGroup": group, "topology": {"example.com/rack": 4}}
        trainstack.TrainingPlatform("p", data)

    assert_registered(scheduler, register(program))


def test_the_tokens_names_and_hooks_of_components_composed_by_hand(register):
    program = (ROOT / "examples/by-hand/__main__.py").read_text()
    assert_registered("by-hand", register(lambda: exec(program, {"__name__": "example"})))
