"""A training platform on a cluster that pulumi-eks makes. Needs pulumi-eks and trainstack[aws]."""

import pulumi
import pulumi_eks as eks

from trainstack import TrainingPlatform
from trainstack.args import NodeGroupArgs

config = pulumi.Config()
subnets = config.require_object("subnets")
cluster = eks.Cluster(
    "training",
    name="training",
    vpc_id=config.require("vpc"),
    private_subnet_ids=subnets,
    skip_default_node_group=True,
    # The cluster's security group is then EKS's own, which every node shares and which is open to itself.
    skip_default_security_groups=True,
    # EKS then admits each node group's role itself, and no aws-auth ConfigMap can lock it out.
    authentication_mode="API",
)
nodes: NodeGroupArgs = {"roleArn": config.require("nodeRoleArn"), "subnets": subnets}

platform = TrainingPlatform(
    "platform",
    {
        "cluster": {"name": "training", "cloud": "eks"},
        "scheduler": {"kind": "kueue"},
        "pools": {
            "system": {"machine": "m7i.2xlarge", "nodes": 2, "nodeGroup": nodes},
            "h100": {
                "machine": "p5.48xlarge",
                "nodes": 4,
                "taints": ["dedicated=gpu:NoSchedule"],
                # EFA needs one zone, and a security group that is open to itself.
                "nodeGroup": {
                    **nodes,
                    "subnets": subnets[:1],
                    "securityGroups": [cluster.cluster_security_group_id],
                },
            },
        },
        "teams": {"research": {"quota": {"h100": 32}}},
        "runtimes": {"torch-distributed": {"recipe": "torch", "pool": "h100"}},
    },
    # An Output. Until the cluster exists, a preview shows the objects without checking them against it.
    kubeconfig=cluster.kubeconfig_json,
)

pulumi.export("jobs", platform.jobs)
