"""MPI, an initializer, a JobSet of someone else's and a change of scheduler, on one cluster and in this order."""

import pytest

from nodes.node_files import SERVER
from nodes.stack import WORKSPACE, from_our_server, new_stack, shell_job
from rehearsal import STAGE
from training import job

pytestmark = pytest.mark.xdist_group("workloads")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with new_stack(tmp_path_factory.mktemp("project"), "kueue", "volcano", "mpi", "initializer") as stack:
        yield stack


def test_the_preview_sees_a_job_set_that_someone_else_installed(stack):
    on_system_node = '--set-json=controller.tolerations=[{"key": "dedicated", "value": "system"}]'
    where = [f"--repo={SERVER}/jobset", "--namespace=jobset-system", "--create-namespace"]
    stack.run("helm", "install", "jobset", "jobset", *where, on_system_node)
    assert "set operators.jobset.installed to true" in stack.pulumi("preview", fails=True)

    stack.data["operators"]["jobset"] = {"installed": True}
    stack.deploy()
    assert stack.releases() == ["jobset", "kubeflow-trainer", "kueue"]


def test_mpi_sums_over_two_nodes_without_capabilities_and_writes_its_workspace(stack):
    stack.data["runtimes"]["mpi"] = {"recipe": "mpi", "pool": "gpu"}
    each_rank = "echo $TEXT >/workspace/$OMPI_COMM_WORLD_RANK; exec python sum_mpi.py"
    command = ["mpirun", "sh", "-c", each_rank]
    stack.data["jobs"]["sum"] = job(
        "mpi", *command, gpus=5, numProcPerNode=2, env={"TEXT": "seen"}, workspace=WORKSPACE
    )
    confined = {"name": "node", "securityContext": {"capabilities": {"drop": ["ALL"]}}}
    stack.data["jobs"]["sum"]["podSpec"] = {"containers": [confined]}
    stack.pulumi("up", "--yes")
    [result] = stack.results("sum")
    assert [(rank["host"], rank["sum"]) for rank in result["ranks"]] == [("sum-launcher-0-0", 10)] * 2 + [
        ("sum-node-0-0", 10)
    ] * 2
    assert [(stack.workspace("sum") / str(rank)).read_text() for rank in range(4)] == ["seen\n"] * 4


def test_another_scheduler_takes_over_and_an_initializer_fills_a_workspace(stack):
    (stack.box.served / "models").mkdir()
    (stack.box.served / "models/weights").write_text('RESULT "downloaded"\n')
    model = {"storageUri": "s3://models/weights", "env": {"ENDPOINT": SERVER}}
    stack.data["scheduler"]["kind"] = "volcano"
    stack.data["operators"]["volcano"] = from_our_server("volcano")
    del stack.data["operators"]["kueue"]
    stack.deploy()
    assert stack.releases() == ["jobset", "kubeflow-trainer", "volcano"]

    stack.data["jobs"]["tune"] = shell_job(
        "cat /workspace/model/weights", 5, numNodes=2, initializer={"model": model}, workspace=WORKSPACE
    )
    stack.pulumi("up", "--yes")
    assert stack.results("tune") == ["downloaded"] * 2
    schedulers = {
        pod["metadata"]["labels"][STAGE]: pod["spec"]["schedulerName"] for pod in stack.pods("tune")
    }
    assert schedulers == {"model-initializer": "default-scheduler", "node": "volcano"}


def test_destroy_leaves_the_job_set_that_is_not_ours(stack):
    stack.destroy()
    assert stack.releases() == ["jobset"]
