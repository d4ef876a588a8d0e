"""`trainstack discover`, against moto and against Node manifests."""

import argparse
import json
import os
import subprocess
import sys

import boto3
import pytest
import yaml
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from moto import mock_aws

from operators.test_operators import resolved
from trainstack.cli import discover
from trainstack.clouds import discovery as discovered
from trainstack.clouds.discovery import compare, section
from trainstack.clouds.resolution import nodes as manifests

ROLE = "arn:aws:iam::123456789012:role/nodes"
EFA = "vpc.amazonaws.com/efa"
H100 = {"machine": "p5.48xlarge", "nodes": 4, "labels": {"team": "ml"}, "taints": ["dedicated=gpu:NoExecute"]}


@pytest.fixture
def no_aws(monkeypatch, tmp_path):
    """No credentials, and no way to look any up."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    return monkeypatch


@pytest.fixture
def eks(no_aws):
    """A client of moto's EKS, which has a cluster named prod."""
    no_aws.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with mock_aws():
        client = boto3.client("eks")
        client.create_cluster(name="prod", roleArn=ROLE, resourcesVpcConfig={})
        yield client


def add_group(eks, name, **fields):
    eks.create_nodegroup(
        clusterName="prod", nodegroupName=name, nodeRole=ROLE, subnets=["subnet-1"], **fields
    )


def run(capsys, *words):
    parser = argparse.ArgumentParser()
    discover.add_arguments(parser)
    status = discover.run(parser.parse_args([str(word) for word in words]))
    return status, *capsys.readouterr()


def written(capsys):
    status, out, err = run(capsys, "--eks", "prod")
    assert status == 0, err
    return yaml.safe_load(out)


def test_every_page_of_node_groups_is_read(eks, capsys):
    for index in range(101):
        add_group(eks, f"group-{index}", instanceTypes=["m7i.large"])
    pools = written(capsys)["pools"]
    assert len(pools) == 101
    # Nothing else would tell the groups apart.
    assert pools["group-100"]["labels"] == {"eks.amazonaws.com/nodegroup": "group-100"}


def test_the_groups_own_version_of_its_launch_template_is_followed(eks, capsys):
    ec2 = boto3.client("ec2")
    ec2.create_launch_template(LaunchTemplateName="gpu", LaunchTemplateData={"InstanceType": "g5.xlarge"})
    for data in (
        {
            "InstanceType": "p5.48xlarge",
            "NetworkInterfaces": [{"InterfaceType": "efa"}] * 4,
            "ImageId": "ami-1",
        },
        {"InstanceType": "g6.xlarge"},
    ):
        ec2.create_launch_template_version(LaunchTemplateName="gpu", LaunchTemplateData=data)
    add_group(eks, "GPU_Nodes", launchTemplate={"name": "gpu", "version": "2"}, scalingConfig={"maxSize": 6})
    _, out, err = run(capsys, "--eks", "prod")
    assert yaml.safe_load(out)["pools"] == {
        "gpu-nodes": {"machine": "p5.48xlarge", "nodes": 6, "allocatable": {EFA: 4}}
    }
    assert "its own AMI" in err


def test_a_type_outside_the_catalog_is_described(eks, capsys):
    add_group(eks, "old", instanceTypes=["p3dn.24xlarge"])
    document = written(capsys)
    machine = {"cpus": 96, "memoryGib": 768, "maxPods": 737, "gpus": 8, "gpuModel": "v100", "efa": 1}
    assert document["machines"] == {"p3dn.24xlarge": machine}
    assert document["pools"]["old"]["network"] == "none"


def test_a_file_is_compared_with_the_node_groups(eks, capsys, tmp_path):
    taints = [{"key": "dedicated", "value": "gpu", "effect": "NO_EXECUTE"}]
    add_group(eks, "system", instanceTypes=["m7i.large"])
    add_group(eks, "h100", instanceTypes=["p5.48xlarge"], taints=taints, scalingConfig={"maxSize": 2})
    file, cluster = tmp_path / "prod.yaml", {"cluster": {"name": "prod", "cloud": "eks"}}
    document = written(capsys)
    file.write_text(json.dumps(cluster | document))
    assert run(capsys, file, "--eks", "prod")[0] == 0

    document["pools"]["h100"] = H100 | {"taints": []}
    file.write_text(json.dumps(cluster | document))
    status, out, _ = run(capsys, file, "--eks", "prod")
    assert status == 1
    fields = ["nodes", "labels.team", "taints", f"allocatable.{EFA}"]
    assert [line.split(": ")[0] for line in out.splitlines()] == [f"pools.h100.{field}" for field in fields]


def refusal(capsys, *words):
    status, out, err = run(capsys, *words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    return err


def test_missing_credentials_region_profile_and_extra_get_one_line(no_aws, capsys):
    assert "no AWS credentials" in refusal(capsys, "--eks", "prod", "--region", "us-east-1")
    assert "--region" in refusal(capsys, "--eks", "prod")
    assert "typo" in refusal(capsys, "--eks", "prod", "--profile", "typo")
    no_aws.setitem(sys.modules, "boto3", None)
    assert "trainstack[aws]" in refusal(capsys, "--eks", "prod")


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("ResourceNotFoundException", "no EKS cluster 'prod' in us-east-1"),
        ("AccessDeniedException", "lack eks:ListNodegroups"),
        ("ExpiredTokenException", "log in again"),
    ],
)
def test_a_refusal_from_aws_gets_one_line(code, line, eks, capsys, monkeypatch):
    # moto gives none of these answers itself.
    def refuse(client, operation, arguments):
        raise ClientError({"Error": {"Code": code}}, operation)

    monkeypatch.setattr(BaseClient, "_make_api_call", refuse)
    assert line in refusal(capsys, "--eks", "prod")


def test_a_bad_kubeconfig_or_option_gets_one_line(capsys, tmp_path):
    file = tmp_path / "kubeconfig"
    assert "no context 'prod'" in refusal(capsys, "--context", "prod", "--kubeconfig", file)
    file.write_text("a: [\n")
    assert "cannot read nodes" in refusal(capsys, "--context", "prod", "--kubeconfig", file)
    assert "goes with --eks" in refusal(capsys, "--context", "prod", "--kubeconfig", file, "--region", "x")


def test_discover_does_not_import_pulumi():
    modules = "trainstack.cli.discover, trainstack.plan, " + ", ".join(
        f"trainstack.clouds.{name}" for name in ("eks.discovery", "discovery")
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'pulumi' not in sys.modules"], check=True
    )


def running(cloud, pools):
    return [node for pool in resolved(cloud, pools=pools)[1].values() for node in manifests(pool)]


@pytest.mark.parametrize(
    ("cloud", "pools"),
    [
        ("eks", {"h100": H100, "cheap": {"machine": "g6.xlarge", "nodes": 2, "spot": True}}),
        ("eks", {"h100": H100 | {"provisioner": "karpenter"}}),
        ("eks", {"system": {"machine": "m7i.large", "nodes": 2, "provisioner": "auto"}}),
        ("eks", {"a10": {"machine": "g5.8xlarge", "nodes": 2, "network": "efa"}}),
        ("gke", {"h100": H100 | {"machine": "a3-megagpu-8g"}}),
        ("generic", {"gpu": {"allocatable": {"pods": 110, "memory": "1Ti", "amd.com/gpu": 8}, "nodes": 3}}),
    ],
)
def test_nodes_give_back_their_pools(cloud, pools):
    groups = discovered.of_nodes(running(cloud, pools))
    assert section(groups)[0] == {"pools": pools}
    assert compare(resolved(cloud, pools=pools)[1], groups, live=True) == ([], [])


def test_passing_taints_and_control_planes_are_left_out():
    listed = running("eks", {"h100": H100})
    listed[0]["spec"]["taints"].append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    listed[1]["spec"]["taints"].append(
        {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    )
    assert section(discovered.of_nodes(listed))[0] == {"pools": {"h100": H100 | {"nodes": 3}}}


@pytest.mark.parametrize(
    ("actual", "fields"),
    [
        ({"h100": H100 | {"nodes": 2}}, []),
        ({"renamed": H100}, []),
        ({"h100": H100 | {"allocatable": {"cpu": 192}}}, []),
        ({"h100": H100 | {"nodes": 5}}, ["pools.h100.nodes"]),
        ({"h100": H100 | {"machine": "p5e.48xlarge"}}, ["pools.h100.machine"]),
        ({"h100": H100 | {"labels": {"team": "cv"}}}, ["pools.h100.labels.team"]),
        ({"h100": H100 | {"taints": ["dedicated=gpu:NoSchedule"]}}, ["pools.h100.taints"] * 2),
        ({"h100": H100 | {"spot": True}}, ["pools.h100.spot"]),
        ({"h100": H100 | {"allocatable": {"memory": "1Ti"}}}, ["pools.h100.allocatable.memory"]),
        ({"other": H100 | {"labels": {}}}, ["pools.h100", "pools"]),
    ],
)
def test_each_difference_from_the_nodes_is_told_once(actual, fields):
    _, pools = resolved(pools={"h100": H100})
    differences, _ = compare(pools, discovered.of_nodes(running("eks", actual)), live=True)
    assert [line.split(": ")[0] for line in differences] == fields
