"""The components follow Pulumi's conventions, and drop nothing that they are given."""

import json
import re
import shutil
import subprocess
import sys

import pulumi
import pulumi_kubernetes as k8s
import pytest
from pulumi import ResourceOptions

from builders import GPU, ROOT, cluster, job
from trainstack import GpuPool, Scheduler, Team, TrainingPlatform, TrainingRuntime, TrainJob
from trainstack.engine.inputs import Inputs

SIZE = {"allocatable": {"cpu": 8, "memory": "32Gi", GPU: 2}, "nodes": 2}
GROUP = {
    "machine": "m7i.2xlarge",
    "nodes": 2,
    "node_group": {"role_arn": "arn:aws:iam::1:role/n", "subnets": ["a"]},
}
KUBECONFIG = json.dumps({"current-context": "theirs", "clusters": []}, indent=1)


def compose(pool=None, team=None, runtime=None, train_job=None, **scheduler):
    """A hand-composed program; each argument has more keywords for that component."""
    gpu, research = GpuPool("gpu", **(pool or SIZE)), Team("research", **(team or {}))
    main = Scheduler("s", **{"cluster": {"name": "c"}, "pools": [gpu], "teams": [research], **scheduler})
    torch = TrainingRuntime(
        "torch", scheduler=main, pool=gpu, recipe="plain", **{"image": "i:1", **(runtime or {})}
    )
    return main, research, TrainJob("sft", **{"team": research, "runtime": torch, **(train_job or {})})


def made(name, value=None):
    """An Output of another resource."""
    return vars(pulumi.CustomResource("my:index:Thing", name, {"value": value or name}))["value"]


def one(requests, kind):
    [found] = [each for each in requests if each.custom and each.type.endswith(f":{kind}")]
    return found


def needs(request):
    return {urn.rpartition("::")[2] for urn in request.dependencies}


@pytest.mark.parametrize("by_hand", [True, False])
def test_a_resource_that_takes_a_result_depends_on_what_it_names(register, by_hand):
    def program():
        if by_hand:
            root, team, train_job = compose()
            namespace, name = team.namespace_name, train_job.job_name
        else:
            root = TrainingPlatform("s", cluster(jobs={"sft": job()}))
            namespace, name = root.namespace_names["research"], root.job_names["sft"]
        props = {"namespace": namespace, "name": name}
        pulumi.CustomResource("kubernetes:my/v1:Mine", "mine", props, ResourceOptions(provider=root.provider))

    mine = one(register(program), "Mine")
    assert dict(mine.object) == {"namespace": "research", "name": "sft"}
    assert {urn.split("::")[2].rpartition(":")[2] for urn in mine.dependencies} == {"Namespace", "TrainJob"}
    assert "providers:kubernetes::s::" in mine.provider


def test_awaited_outputs_keep_their_dependencies_and_a_clouds_provider_is_used(register):
    def program():
        group = {**GROUP["node_group"], "security_groups": [made("firewall")]}
        compose(
            pool={**GROUP, "node_group": group},
            team={"groups": [made("group")]},
            runtime={"image": made("image", "i:1")},
            train_job={"env": {"A": pulumi.Output.secret(made("token"))}},
            cluster={"name": made("cluster"), "cloud": "eks"},
            opts=ResourceOptions(providers=[pulumi.ProviderResource("aws", "account")]),
        )

    requests = register(program)
    for kind in ("NodeGroup", "LaunchTemplate"):
        assert {"cluster", "firewall"} <= needs(one(requests, kind))
        assert "providers:aws::account::" in one(requests, kind).provider
    assert "cluster" in needs(one(requests, "kubernetes"))
    assert "group" in needs(one(requests, "Namespace"))
    assert "image" in needs(one(requests, "ClusterTrainingRuntime"))
    assert {"image", "token"} <= needs(one(requests, "TrainJob"))


def test_dependencies_are_found_by_path_in_either_spelling(register):
    def program():
        inputs, path = Inputs(), ("jobs", "j")
        inputs.resolve({"service_account": made("a"), "env": made("b", {"A": "b"}), "image": "i"}, path)
        inputs.note_options(path, ResourceOptions(depends_on=inputs.dependencies(path)))
        paths = [(*path, "serviceAccount"), (*path, "env", "A"), (*path, "image"), path, ("jobs", "k")]
        assert [len(inputs.dependencies(each)) for each in paths] == [1, 1, 0, 2, 0]
        assert [inputs.precedes(each) for each in paths] == [True, True, True, True, False]

    register(program)


def test_parent_protect_and_depends_on_reach_the_resources(register):
    def program():
        lab, first = pulumi.ComponentResource("my:index:Lab", "lab"), pulumi.CustomResource("my:a:B", "first")
        options = ResourceOptions(parent=lab, protect=True, depends_on=[first])
        TrainingPlatform("p", cluster(jobs={"sft": job()}), opts=options)

    requests = register(program)
    [root] = [each for each in requests if each.type.endswith(":TrainingPlatform")]
    assert (root.parent.rpartition("::")[2], needs(root)) == ("lab", {"first"})
    assert all(each.protect for each in requests if each.type.startswith("kubernetes:"))


@pytest.mark.parametrize(
    "alias", [pulumi.Alias(name="old"), "urn:pulumi:stack::project::trainstack:index:TrainingPlatform::old"]
)
def test_a_renamed_platform_keeps_its_owner_names_and_hooks(register, alias):
    options = ResourceOptions(aliases=[alias])
    found = one(
        register(lambda: TrainingPlatform("new", cluster(jobs={"j": job()}), opts=options)), "TrainJob"
    )
    assert found.object["metadata"]["annotations"]["trainstack.dev/owner"] == "stack:project/stack/old"
    assert (found.name, list(found.hooks.before_delete)) == ("old/research/j", ["old-guard"])


@pytest.mark.parametrize("way", ["provider", "providers", "parent"])
def test_a_kubernetes_provider_chooses_the_cluster(register, way):
    def program():
        theirs = k8s.Provider("theirs", kubeconfig=KUBECONFIG)
        lab = pulumi.ComponentResource("my:index:Lab", "lab", None, ResourceOptions(providers=[theirs]))
        options = ResourceOptions(**{way: {"provider": theirs, "providers": [theirs], "parent": lab}[way]})
        compose(opts=options, train_job={"opts": options})

    [ours] = [r for r in register(program) if r.type == "pulumi:providers:kubernetes" and r.name == "s"]
    assert (ours.object["kubeconfig"]["value"], ours.object["context"]) == (KUBECONFIG, "theirs")
    assert "theirs" in needs(ours)


def test_a_providers_default_kubeconfig_is_not_stored(register, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/home/ada/prod")
    [ours] = [r for r in register(lambda: compose(**through(context="a"))) if r.name == "s" and r.custom]
    assert (ours.object["kubeconfig"], ours.object["context"]) == ("", "a")


def through(**settings):
    return {"opts": ResourceOptions(provider=k8s.Provider("theirs", **settings))}


REFUSED = {
    "names no context": lambda: compose(**through(kubeconfig="/a/file")),
    "cannot tell which cluster": lambda: compose(**through(render_yaml_to_directory="out")),
    "sets `cluster`": lambda: compose(**through(context="a", cluster="b")),
    "has another context": lambda: compose(cluster={"name": "c", "context": "a"}, **through(context="b")),
    "jobs.sft: it has another Kubernetes provider": lambda: compose(train_job=through(context="b")),
    "teams.research: it has another Kubernetes provider": lambda: compose(team=through(context="b")),
    "takes no `jobs`": lambda: compose(jobs={"j": job()}),
    "takes no `runtimes`": lambda: compose(runtimes={}),
    "takes no `include`": lambda: compose(include=["a.yaml"]),
    "takes no `scheduler`": lambda: compose(scheduler={"kind": "none"}),
    "not on generic": lambda: compose(pool=GROUP),
    "pools.a is declared twice": lambda: compose(pools=[GpuPool("a", **SIZE), GpuPool("a", **SIZE)]),
    "expected a GpuPool, found str": lambda: compose(pools=["gpu"]),
    "expected a Team, found str": lambda: compose(train_job={"team": "research"}),
    "has another team named research": lambda: compose(train_job={"team": Team("research", namespace="b")}),
    "numNodes is given twice": lambda: compose(train_job={"num_nodes": 1, "numNodes": 2}),
    "expected a cluster file or a mapping": lambda: TrainingPlatform("p", pulumi.Output.from_input("a")),
    "absent.yaml matches no file": lambda: TrainingPlatform("p", cluster(include=["absent.yaml"])),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_honoured_is_refused_at_its_call(register, message):
    with pytest.raises(pulumi.RunError, match=rf"test_conventions\.py:\d+: error: .*{re.escape(message)}"):
        register(REFUSED[message])


@pytest.mark.parametrize("key", ["podsReadyTimeout", "pods_ready_timeout"])
def test_a_schedulers_key_works_in_either_spelling(register, key):
    assert "77m" in str([each.object for each in register(lambda: compose(kind="kueue", **{key: "77m"}))])


def test_a_mapping_includes_files_beside_the_program(register, tmp_path):
    (tmp_path / "more.yaml").write_text(json.dumps({"jobs": {"included": job()}}))
    names = {"TrainingPlatform": TrainingPlatform, "data": cluster(include=["*.yaml"], jobs={"own": job()})}
    program = compile("platform = TrainingPlatform('p', data)", tmp_path / "__main__.py", "exec")
    register(lambda: exec(program, names))
    assert set(names["platform"].jobs) == {"own", "included"}


def test_the_manuals_unit_test_passes(tmp_path):
    [text] = re.findall(r"(?ms)^```py\n(.*?)^```$", (ROOT / "docs/components.md").read_text())
    shutil.copy(ROOT / "examples/by-hand/__main__.py", tmp_path)
    (tmp_path / "test_program.py").write_text(text)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "1 passed" in result.stdout, result.stdout
