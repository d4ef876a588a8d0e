"""`trainstack discover` against a real API server."""

import json
import sys

import pytest
import yaml

from trainstack.clouds.resolution import nodes
from trainstack.plan import plan_file

POOLS = {
    "system": {"machine": "m7i.2xlarge", "nodes": 2},
    "h100": {"machine": "p5.48xlarge", "nodes": 3, "labels": {"team": "ml"}, "taints": ["gpu:NoSchedule"]},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("discover") / "prod.yaml"
    path.write_text(json.dumps({"cluster": {"name": "prod", "cloud": "eks"}, "pools": POOLS}))
    return path


@pytest.fixture(scope="module")
def box(start_sandbox, file):
    return start_sandbox(
        [node for pool in plan_file(file).pools.values() for node in nodes(pool)], (), ["prod"]
    )


def discover(box, *words):
    main = "import sys; from trainstack.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", main, "discover", "--context", "prod", *words]
    return box.run(command, capture_output=True, text=True, timeout=60)


def test_the_nodes_give_back_their_pools(box):
    done = discover(box)
    assert yaml.safe_load(done.stdout) == {"pools": POOLS}, done.stderr


def test_a_taint_added_by_hand_is_reported_and_a_cordon_is_not(box, file):
    box.run(["kubectl", "cordon", "h100-0"], check=True)
    assert discover(box, file).returncode == 0

    box.run(["kubectl", "taint", "node", "h100-1", "broken:NoSchedule"], check=True)
    done = discover(box, file)
    box.run(["kubectl", "taint", "node", "h100-1", "broken-"], check=True)
    assert done.returncode == 1
    assert (
        done.stdout
        == "pools.h100.taints: the cluster has broken:NoSchedule, which the file lacks (node h100-1)\n"
    )


def test_a_user_who_may_not_list_nodes_gets_one_line(box, tmp_path):
    box.run(["kubectl", "create", "serviceaccount", "nobody"], check=True)
    token = box.run(
        ["kubectl", "create", "token", "nobody"], check=True, capture_output=True, text=True
    ).stdout
    config = yaml.safe_load(box.kubeconfig.read_text())
    for user in config["users"]:
        user["user"] = {"token": token.strip()}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    done = discover(box, "--kubeconfig", tmp_path / "kubeconfig")
    assert (done.returncode, done.stderr) == (
        2,
        "trainstack discover: context prod: this user may not list nodes\n",
    )
