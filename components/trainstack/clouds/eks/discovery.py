"""An EKS cluster's managed node groups, read through boto3."""

from collections.abc import Callable
from functools import cache
from typing import Any

from trainstack.clouds.discovery import DiscoveredGroup, Unreadable
from trainstack.clouds.eks import machines
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.quantity import UNIT
from trainstack.spec.fields import Taint

_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
_REJECTED = ("AuthFailure", "ExpiredToken", "ExpiredTokenException", "UnrecognizedClientException")


def read(cluster: str, region: str | None = None, profile: str | None = None) -> list[DiscoveredGroup]:
    """List the cluster's managed node groups. Raises Unreadable."""
    try:
        import boto3
        from botocore import exceptions
    except ModuleNotFoundError:
        raise Unreadable("reading EKS needs boto3: pip install 'trainstack[aws]'") from None
    try:
        session = boto3.Session(region_name=region, profile_name=profile)
        eks, ec2 = session.client("eks"), session.client("ec2")
        describe = cache(lambda name: ec2.describe_instance_types(InstanceTypes=[name])["InstanceTypes"][0])
        listing = eks.get_paginator("list_nodegroups").paginate(clusterName=cluster)
        return [
            _group(
                eks.describe_nodegroup(clusterName=cluster, nodegroupName=name)["nodegroup"], ec2, describe
            )
            for name in listing.search("nodegroups")
        ]
    except exceptions.NoCredentialsError:
        raise Unreadable("no AWS credentials were found: log in, or give --profile") from None
    except exceptions.NoRegionError:
        raise Unreadable("no AWS region is set: give --region") from None
    except exceptions.ClientError as error:
        raise Unreadable(_explain(error, cluster, session.region_name)) from None
    except exceptions.BotoCoreError as error:
        raise Unreadable(f"cannot read EKS: {' '.join(str(error).split())}") from None


def _explain(error: Any, cluster: str, region: str) -> str:
    code, operation = error.response["Error"].get("Code"), error.operation_name
    if code in _DENIED:
        return f"these AWS credentials lack {'eks' if 'Nodegroup' in operation else 'ec2'}:{operation}"
    if code in _REJECTED:
        return "AWS rejected the credentials as expired or invalid: log in again"
    if code == "ResourceNotFoundException" and operation == "ListNodegroups":
        return f"there is no EKS cluster {cluster!r} in {region}: check the name and --region"
    return " ".join(str(error).split())


def _group(group: Manifest, ec2: Any, describe: Callable[[str], Manifest]) -> DiscoveredGroup:
    name, template = group["nodegroupName"], _template(group.get("launchTemplate"), ec2)
    # EKS's own default applies when neither the group nor its template names a type.
    types = [template["InstanceType"]] if "InstanceType" in template else group.get("instanceTypes")
    machine, *others = types or ["t3.medium"]
    adapters = sum(
        interface.get("InterfaceType") in ("efa", "efa-only")
        for interface in template.get("NetworkInterfaces", ())
    )
    notes = [f"node group {name} also uses {', '.join(others)}; a pool has one type"] if others else []
    if "ImageId" in template:
        notes.append(
            f"node group {name} has its own AMI, which may add labels and taints; check with --context"
        )
    return DiscoveredGroup(
        f"node group {name}",
        group["scalingConfig"]["maxSize"],
        labels={
            **(group.get("labels") or {}),
            "kubernetes.io/os": "linux",
            names.INSTANCE_TYPE: machine,
            "eks.amazonaws.com/nodegroup": name,
            "eks.amazonaws.com/capacityType": group.get("capacityType", "ON_DEMAND"),
        },
        taints=tuple(map(Taint.model_validate, group.get("taints") or ())),
        allocatable={machines.EFA_RESOURCE: adapters * UNIT},
        live=False,
        hardware=hardware(describe(machine)),
        notes=notes,
    )


def _template(reference: Manifest | None, ec2: Any) -> Manifest:
    if not reference:
        return {}
    which = (
        {"LaunchTemplateId": reference["id"]}
        if "id" in reference
        else {"LaunchTemplateName": reference["name"]}
    )
    found = ec2.describe_launch_template_versions(**which, Versions=[reference.get("version", "$Default")])
    return dict(found["LaunchTemplateVersions"][0]["LaunchTemplateData"])


def hardware(described: Manifest) -> Manifest:
    """Make a `machines` entry from an item of DescribeInstanceTypes."""
    network = described["NetworkInfo"]
    card = network["NetworkCards"][network["DefaultNetworkCardIndex"]]
    entry = {
        "cpus": described["VCpuInfo"]["DefaultVCpus"],
        "memoryGib": max(1, described["MemoryInfo"]["SizeInMiB"] // 1024),
        "maxPods": card["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2,
    }
    if "arm64" in described["ProcessorInfo"]["SupportedArchitectures"]:
        entry["arch"] = "arm64"
    for gpu in described.get("GpuInfo", {}).get("Gpus", [])[:1]:
        # A fractional GPU is listed as none, and appears on its node as one.
        entry |= {"gpus": gpu["Count"] or 1, "gpuModel": gpu["Name"].lower().replace(" ", "-")}
        if gpu["Manufacturer"] != "NVIDIA":
            entry["gpuResource"] = "amd.com/gpu" if gpu["Manufacturer"] == "AMD" else "aws.amazon.com/neuron"
    for device in described.get("NeuronInfo", {}).get("NeuronDevices", [])[:1]:
        entry |= {"gpus": device["Count"], "gpuResource": "aws.amazon.com/neuron"}
    if adapters := network.get("EfaInfo", {}).get("MaximumEfaInterfaces"):
        entry["efa"] = adapters
        if network["MaximumNetworkCards"] > adapters:
            entry["networkCards"] = network["MaximumNetworkCards"]
    return entry
