"""Commands that contradict their job, and correct ones that look alike."""

import random

import pytest

from builders import (
    check,
    cluster,
    job,
    manifest,
    mpi_spec,
    plan,
    replicated,
    resources,
    runtime,
    runtime_spec,
    train_job,
)
from command_cases import COMMAND_RULES, COUNT, FORWARD, KEYS, MPI, TORCH, URIS
from trainstack.trainer import commands, launchers, shell

STOCK = "example.com/kubeflow/trainer/{}-initializer:v2.3.0"


def cases(table):
    return [(case, finding) for finding, listed in table.items() for case in listed]


def words(command):
    return ["sh", "-c", command] if isinstance(command, str) else command


def relevant(result):
    about = COMMAND_RULES | {"process-count-mismatch"}
    return [f for f in result.findings if f.rule in about and f.severity != "note"]


def found(result):
    return {(f.rule, f.severity) for f in relevant(result)}


def planned(declared=None, **keys):
    given = {key: value for key, value in job(**keys).items() if value is not None}
    return plan(cluster(runtime={"recipe": "torch", **(declared or {})}, jobs={"a": given}))


@pytest.mark.parametrize(("command", "finding"), cases(TORCH), ids=str)
def test_under_torch(command, finding):
    assert found(check(runtime(), train_job(command=words(command)))) == {finding} - {None}


@pytest.mark.parametrize(("command", "finding"), cases(MPI), ids=str)
def test_under_mpi(command, finding):
    spec = mpi_spec(worker={"container": {"command": ["/usr/sbin/sshd", "-De"]}})
    result = check(runtime(spec), train_job(command=words(command), resourcesPerNode=resources(4)))
    assert found(result) == {finding} - {None}


def downloading(kind, uri, image):
    step = f"{kind}-initializer"
    spec = runtime_spec(replicated(step, step, container={"image": image}), replicated())
    return found(check(runtime(spec), train_job(spec={"initializer": {kind: {"storageUri": uri}}})))


@pytest.mark.parametrize(("source", "finding"), cases(URIS), ids=str)
def test_only_trainers_own_initializers_are_judged(source, finding):
    kind, uri = source
    assert downloading(kind, uri, STOCK.format(kind)) == {finding} - {None}
    assert not downloading(kind, uri, f"example.com/ours/{kind}-initializer:v2.3.0")


@pytest.mark.parametrize(("case", "finding"), cases(KEYS), ids=str)
def test_the_jobs_key_is_blamed(case, finding):
    keys, path = case
    assert [(f.rule, f.severity, f.dotted_path) for f in relevant(planned(**keys))] == [(*finding, path)]


@pytest.mark.parametrize(
    ("declared", "key"),
    [
        ({"command": ["torchrun", "--nnodes=2", "train.py"]}, "command"),
        ({"command": ["sh", "-c"], "args": ["torchrun --nnodes=2 train.py"]}, "args"),
    ],
)
def test_the_runtimes_key_is_blamed(declared, key):
    assert [f.dotted_path for f in relevant(planned(declared))] == [f"runtimes.torch.{key}"]
    assert not relevant(planned(declared, numNodes=2))


def test_args_for_an_entrypoint_are_never_an_error():
    assert found(check(runtime(), train_job(args=["torchrun", "--nnodes=4", "a.py"]))) == {(COUNT, "warning")}


def test_env_from_may_define_the_old_variables():
    spec = runtime_spec(replicated(container={"envFrom": [{"configMapRef": {"name": "ranks"}}]}))
    command = ["sh", "-uc", "torchrun --nnodes=$WORLD_SIZE --master-addr=$(MASTER_ADDR) a.py"]
    assert not found(check(runtime(spec), train_job(command=command)))


def test_the_mpi_recipe_forwards_the_jobs_variables_and_not_the_shells():
    def drawn(script, **keys):
        return found(planned({"recipe": "mpi"}, numNodes=2, command=words(script), **keys))

    assert not drawn("mpirun sh -c 'train ${DATA:?}'", env={"DATA": "/data"})
    assert drawn("DATA=/data mpirun sh -c 'train ${DATA:?}'") == {(FORWARD, "error")}


@pytest.mark.parametrize(("gpus", "severities"), [(2, {"error"}), (4, set()), (8, {"warning"})])
def test_a_process_for_each_cpu_against_claimed_gpus(gpus, severities):
    request = {"name": "cards", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": gpus}}
    devices = {"spec": {"devices": {"requests": [request]}}}
    template = manifest("resource.k8s.io/v1", "ResourceClaimTemplate", "cards", spec=devices)
    trainer = replicated(
        container={"resources": resources(0) | {"claims": [{"name": "cards"}]}},
        pod={"resourceClaims": [{"name": "cards", "resourceClaimTemplateName": "cards"}]},
    )
    result = check(template, runtime(runtime_spec(trainer)), train_job(command=["torchrun", "a.py"]))
    assert {severity for _, severity in found(result)} == severities


def test_like_jobs_share_one_reading():
    commands._parse.cache_clear()
    command = words("torchrun --master-addr=$PET_MASTER_ADDR train.py")
    plan(cluster(jobs={f"j{n}": job(command=command, env={"S": str(n)}) for n in range(20)}))
    assert commands._parse.cache_info().misses == 1


def test_no_script_breaks_the_reader():
    pieces = [
        *" \n'\"`\\$(){}<>|&;#=:",
        "<<",
        "${",
        "$(",
        "A",
        "A=",
        ":-",
        "sh -c ",
        "export ",
        "set -o",
        "1",
    ]
    pieces += ["torchrun ", "mpirun ", "python -c ", "env ", "for ", "if ", "-np ", "--nnodes", "--mca ", "²"]
    chance = random.Random(0)
    for _ in range(5000):
        script = "".join(chance.choices(pieces, k=chance.randint(1, 14)))
        read = commands.of_rank(("sh", "-c", script), frozenset("A"))
        assert all(call.words for call in read.script.calls), script
        assert all(each.source for launcher in read.launchers for each in launchers.unreadable(launcher))


def test_a_value_that_keeps_doubling_becomes_unknown():
    [call] = shell.read(words("A=x;" + "A=$A$A;" * 40 + "run $A"), {}, frozenset(), open_env=False).calls
    assert shell.UNKNOWN in call.words[1]
