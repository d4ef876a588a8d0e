"""What MPI's pods need because they run as a user other than root."""

import os
import stat
import subprocess

import pytest

from builders import cluster, job, plan, rules
from trainstack.kube import pod_security, pods
from trainstack.trainer import templates

SAFE = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
CONFINED = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [{"name": "node", "securityContext": SAFE}],
}
WORKSPACE = {"storageClass": "nfs"}


def stages(recipe="mpi", **keys):
    sft = job(numNodes=2, command=["mpirun", "train"], **keys)
    result = plan(cluster(runtime={"recipe": recipe}, jobs={"sft": sft}))
    assert not rules(result, "error")
    return {
        each["name"]: templates.pod(each) for each in templates.jobs(result.jobs["sft"].run.runtime["spec"])
    }


def opener(**keys):
    return pods.named(stages(**keys)["launcher"]["initContainers"], "open-workspace")


def refused(pod, level):
    return list(pod_security.violations({"spec": pod}, pod_security.enforced({pod_security.ENFORCE: level})))


def test_sshd_keeps_its_capability_under_the_restricted_level():
    workers = stages(podSpec=CONFINED)["node"]
    capabilities = workers["containers"][0]["securityContext"]["capabilities"]
    assert capabilities == {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}
    assert not refused(workers, "restricted")


def test_all_capabilities_are_dropped_in_lower_case_too():
    confined = {"containers": [{"name": "node", "securityContext": {"capabilities": {"drop": ["all"]}}}]}
    [worker] = stages(podSpec=confined)["node"]["containers"]
    assert worker["securityContext"]["capabilities"].get("add") == ["NET_BIND_SERVICE"]


@pytest.mark.parametrize(("keys", "more"), [({}, []), ({"podSpec": CONFINED}, ["NET_BIND_SERVICE"])])
def test_workers_keep_the_capability_that_efa_needs(keys, more):
    data = cluster(
        runtime={"recipe": "mpi"}, jobs={"sft": job(numNodes=2, command=["mpirun", "train"], **keys)}
    )
    data["cluster"]["cloud"] = "eks"
    data["pools"]["h100"] = {"machine": "p5.48xlarge", "nodes": 2}
    workers = templates.pod(templates.jobs(plan(data).jobs["sft"].run.runtime["spec"])[-1])
    assert workers["containers"][0]["securityContext"]["capabilities"]["add"] == ["IPC_LOCK", *more]


@pytest.mark.parametrize("recipe", ["mpi", "deepspeed"])
def test_the_workspace_is_opened_within_the_baseline_level(recipe):
    launcher = stages(recipe, workspace=WORKSPACE)["launcher"]
    container = pods.named(launcher["initContainers"], "open-workspace")
    assert (container["image"], container["securityContext"]["runAsUser"]) == ("example.com/train:1", 0)
    assert not refused(launcher, "baseline")


def test_the_folder_gets_what_fs_group_would_give_it_and_a_refusal_stops_nothing(tmp_path):
    *script, folder = opener(workspace=WORKSPACE, podSpec={"securityContext": {"fsGroup": os.getgid() or 5}})[
        "command"
    ]
    assert folder == "/workspace"
    tmp_path.chmod(0o755)
    subprocess.run([*script, tmp_path], check=True)
    assert (tmp_path.stat().st_gid, stat.S_IMODE(tmp_path.stat().st_mode)) == (os.getgid() or 5, 0o2775)
    subprocess.run([*script, tmp_path / "absent"], check=True, capture_output=True)


@pytest.mark.parametrize(
    "keys", [{}, {"workspace": {"claimName": "theirs"}}, {"workspace": WORKSPACE, "podSpec": CONFINED}]
)
def test_root_stays_out_of_others_claims_and_of_pods_that_forbid_it(keys):
    assert opener(**keys) is None
