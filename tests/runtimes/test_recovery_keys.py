"""What `progress` and `lostNodeSeconds` render, and where they are refused."""

import os
import random
import re
import subprocess

import pytest
import yaml

from builders import check, cluster, job, plan, rules, runtime_spec
from trainstack.findings import BadValue
from trainstack.kube import pods
from trainstack.runtimes.launch_script import EXHAUSTED_STATUS
from trainstack.spec import patterns
from trainstack.trainer import templates, wrappers

PYTHON, TORCHRUN = ["python3", "train.py"], ["torchrun", "train.py"]
WATCH, KEPT = {"every": "1m30s"}, {"storageClass": "shared"}
GATE = {"name": "FailureRecoveryPolicy", "enabled": True}


def planned(on_runtime=None, scheduler="kueue", kueue=None, **keys):
    data = cluster(scheduler, runtime={"recipe": "torch"} if on_runtime is None else on_runtime)
    data["jobs"] = {"sft": job(**{"command": TORCHRUN, "numNodes": 2, **keys})}
    return plan(data | ({"operators": {"kueue": kueue}} if kueue else {}))


def pinned(result):
    return result.jobs["sft"].run.runtime["spec"]


def errors(result):
    return [(f.rule, f.dotted_path) for f in result.findings if f.severity == "error"]


def settings(result):
    """The launch script's settings; None without a script."""
    container = templates.trainer(pinned(result))
    command = result.jobs["sft"].run.job["spec"]["trainer"].get("command") or container.get("command", [])
    if wrappers.unwrap(command).copies is None:
        return None
    script = pods.dig(pods.named(container.get("env"), "TRAINSTACK_GUARD"), "value") or command[2]
    return dict(re.findall(r"_(\w+)='?([^' ]*)", re.search("(?m)^_hold=.*", script)[0]))


@pytest.mark.parametrize(
    ("on_runtime", "keys"),
    [
        ({"recipe": "torch"}, {"progress": WATCH, "numNodes": 1}),
        ({"recipe": "torch", "progress": WATCH}, {}),
        ({"recipe": "torch", "progress": {"every": "1h", "log": "loss"}}, {"progress": WATCH}),
        ({"recipe": "plain"}, {"progress": WATCH, "command": PYTHON}),
        ({"recipe": "mpi"}, {"progress": WATCH, "command": ["mpirun", *PYTHON]}),
        ({"spec": runtime_spec()}, {"progress": WATCH}),
    ],
)
def test_progress_brings_the_script(on_runtime, keys):
    result = planned(on_runtime, **keys)
    assert not errors(result)
    assert (settings(result)["every"], settings(result)["pattern"]) == ("90", "")
    assert not rules(check(*result.manifests), "error")


@pytest.mark.parametrize(
    ("on_runtime", "keys", "place"),
    [
        ({}, {"progress": WATCH, "command": []}, "progress"),
        ({"progress": WATCH}, {"command": []}, "runtime"),
        ({}, {"progress": WATCH, "env": {"log.level": "1"}}, "progress"),
        ({}, {"progress": WATCH | {"pod": 2}}, "progress"),
        ({"recipe": "mpi"}, {"progress": WATCH | {"pod": 1}, "command": ["mpirun", *PYTHON]}, "progress"),
    ],
)
def test_progress_that_no_pod_would_apply_is_refused(on_runtime, keys, place):
    assert errors(planned({"recipe": "torch"} | on_runtime, **keys)) == [
        ("progress-not-watched", f"jobs.sft.{place}")
    ]


@pytest.mark.parametrize(
    ("progress", "place"),
    [
        ({"every": "0s"}, ".every"),
        ({"every": 300}, ".every"),
        (WATCH | {"log": "(?i)a"}, ".log"),
        (WATCH | {"log": "a", "file": "/a"}, ""),
    ],
)
def test_a_bad_progress_is_refused_at_its_key(progress, place):
    assert [path for _, path in errors(planned(progress=progress))] == [f"jobs.sft.progress{place}"]


def test_torchrun_alone_gets_the_script_for_its_logs_only_in_an_image_that_is_known_to_have_a_shell():
    assert settings(planned(numNodes=1, workspace=KEPT, image=None))["workspace"] == "/workspace/.trainstack"
    assert settings(planned(numNodes=1, workspace=KEPT, image="example.com/distroless:1")) is None


def at_workspace(**volume):
    return {"volumes": {"work": {"mountPath": "/workspace", **volume}}}


@pytest.mark.parametrize(
    ("keys", "answering", "hold"),
    [
        ({"workspace": KEPT}, "2", "90"),
        (at_workspace(claimName="mine"), "2", "90"),
        ({"workspace": KEPT, "lostNodeSeconds": 60}, "2", "215"),
        ({"lostNodeSeconds": 60}, "0", "90"),
        (at_workspace(claimName="mine", readOnly=True), "0", "90"),
        (at_workspace(emptyDir={}), "0", "90"),
        ({"workspace": KEPT, "interruptions": "counted", "command": PYTHON}, "0", "0"),
    ],
)
def test_the_roll_is_called_where_all_pods_can_write_to_one_workspace(keys, answering, hold):
    found = settings(planned(**keys))
    assert (found["pods"], found["hold"]) == (answering, hold)


@pytest.mark.parametrize(
    ("pod_spec", "answering"),
    [(None, "3"), ({"containers": [{"name": "node", "command": ["sh", "a.sh"]}]}, "0")],
)
def test_mpis_workers_answer_unless_their_command_is_the_users(pod_spec, answering):
    on_runtime = {"recipe": "mpi", "podSpec": pod_spec, "interruptions": "free"}
    result = planned(on_runtime, command=["mpirun", *PYTHON], numNodes=3, workspace=KEPT, env={"LR": "1"})
    [worker] = templates.pod(pods.named(templates.jobs(pinned(result)), "node"))["containers"]
    assert settings(result)["pods"] == answering
    assert any("_pods=3" in word for word in worker["command"]) == (pod_spec is None)
    assert pod_spec or not rules(result) | rules(check(*result.manifests), "error")


@pytest.mark.parametrize(("scheduler", "moved"), [("kueue", ["TerminatedByKueue"]), ("volcano", [])])
def test_an_exhausted_node_counts_and_a_move_by_kueue_does_not(scheduler, moved):
    [stage] = templates.jobs(pinned(planned(scheduler=scheduler)))
    counted, free = stage["template"]["spec"]["podFailurePolicy"]["rules"]
    assert (counted["action"], counted["onExitCodes"]["values"]) == ("Count", [EXHAUSTED_STATUS])
    assert [each["type"] for each in free["onPodConditions"]] == ["DisruptionTarget", *moved]


# Patterns


def found_by_grep(pattern, lines):
    words = ["grep", "-E", "-e", patterns.for_grep(pattern)]
    done = subprocess.run(
        words,
        input="\n".join(lines) + "\n",
        env={**os.environ, "LC_ALL": "C"},
        capture_output=True,
        text=True,
    )
    assert done.stderr == "", pattern
    return done.stdout.splitlines()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_grep_finds_what_python_would_for_every_pattern_that_is_accepted():
    chance = random.Random(int(os.environ.get("TRAINSTACK_SEED", "1")))
    pieces = [
        *"ab1 .*+?|()[]^$-{}:'/<",
        *[
            r"\d",
            r"\s",
            r"\w",
            r"\D",
            r"\.",
            r"\[",
            r"\-",
            r"\<",
            r"\\",
            r"{2}",
            r"{1,2}",
            r"[a-c]",
            r"[^a]",
            r"[\d.]",
            r"[\w-]",
        ],
    ]
    lines = ["".join(chance.choices("ab1 .-[]{}:'/<\\", k=chance.randint(1, 6))) for _ in range(300)]
    accepted = 0
    for _ in range(int(os.environ.get("TRAINSTACK_FULL", "0")) * 9000 + 400):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        try:
            found = found_by_grep(pattern, lines)
        except BadValue:
            continue
        accepted += 1
        assert found == [line for line in lines if re.search(pattern, line)], pattern
    assert accepted > 100


@pytest.mark.parametrize(
    "pattern", [r"step \d+", "{'loss': [0-9.]+", r"\d+%\|", r"\bit/s\b", "[[:digit:]]+/900"]
)
def test_usual_patterns_are_accepted(pattern):
    line = "step 12/900 {'loss': 0.5} 40%|## 3 it/s"
    assert found_by_grep(pattern, [line, "loading"]) == [line]


@pytest.mark.parametrize(
    "pattern", ["", "a\nb", "(a", "a+?", r"\1", "a{300}", "[é]", "[z-a]", "[:digit:]", r"[\S]"]
)
def test_what_grep_would_read_otherwise_is_refused(pattern):
    with pytest.raises(BadValue):
        patterns.for_grep(pattern)


# Lost nodes


def waits(spec):
    """For each replicatedJob, how long it tolerates a silent node, and whether Kueue may then remove its pods."""
    pod_templates = [stage["template"]["spec"]["template"] for stage in templates.jobs(spec)]
    return [
        (
            next(iter(each["spec"].get("tolerations", ())), {}).get("tolerationSeconds"),
            each["metadata"]["annotations"].get("kueue.x-k8s.io/safe-to-forcefully-delete"),
        )
        for each in pod_templates
    ]


def test_only_a_job_that_asks_gives_up_on_a_silent_node():
    assert waits(pinned(planned())) == [(None, None)]
    download = {"initializer": {"model": {"storageUri": "hf://a/b"}}, "workspace": KEPT}
    result = planned({"recipe": "torch", "lostNodeSeconds": 60}, lostNodeSeconds=0, **download)
    assert waits(pinned(result)) == [(0, "true")] * 2
    assert waits(result.runtimes["torch"]["spec"]) == [(60, "true")]
    assert not errors(result)
    assert not rules(check(*result.manifests), "error")


@pytest.mark.parametrize("scheduler", ["volcano", "kai", "coscheduling", "none"])
def test_other_schedulers_refuse_the_key(scheduler):
    assert errors(planned(scheduler=scheduler, lostNodeSeconds=60)) == [
        ("unsupported", "jobs.sft.lostNodeSeconds")
    ]
    on_runtime = planned({"recipe": "torch", "lostNodeSeconds": 60}, scheduler)
    assert errors(on_runtime) == [("unsupported", "runtimes.torch.lostNodeSeconds")]


def flags(*gates):
    return {"values": {"controllerManager": {"featureGates": list(gates)}}}


def in_file(file):
    return {"values": {"managerConfig": {"controllerManagerConfigYaml": file}}}


@pytest.mark.parametrize(
    ("kueue", "severity"),
    [
        (None, None),
        (flags(GATE, {"name": "Other", "enabled": True}), None),
        (flags({"name": "Other", "enabled": True}), "error"),
        (in_file({"featureGates": {"Other": True}}), None),
        (in_file({"featureGates": {GATE["name"]: False}}), "error"),
        (in_file("featureGates: {Other: true}"), "error"),
        ({"installed": True}, "warning"),
    ],
)
def test_the_key_needs_kueues_gate(kueue, severity):
    found = [
        f.severity for f in planned(kueue=kueue, lostNodeSeconds=60).findings if f.rule == "lost-pods-stay"
    ]
    assert found == ([severity] if severity else [])
    assert "lost-pods-stay" not in rules(planned(kueue=kueue))


@pytest.mark.parametrize(("version", "found"), [("0.16.2", {"lost-pods-stay"}), ("0.16.3", set())])
def test_and_a_kueue_that_removes_the_pod(version, found):
    data = cluster("kueue", "2.1", jobs={"sft": job(command=TORCHRUN, lostNodeSeconds=60)})
    data["scheduler"]["version"] = version
    assert rules(plan(data), "error") == found


def test_the_gate_joins_the_users_own_as_kueue_takes_them_from_one_place_only():
    def gates(kueue):
        [values] = [each.values for each in planned(kueue=kueue).releases if each.operator == "kueue"]
        file = yaml.safe_load(values["managerConfig"]["controllerManagerConfigYaml"])
        return pods.dig(values, "controllerManager", "featureGates"), file.get("featureGates")

    assert gates(None) == ([GATE], None)
    assert gates(in_file({"featureGates": {"Other": True}})) == (None, {GATE["name"]: True, "Other": True})
