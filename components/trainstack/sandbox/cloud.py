"""Stands in for what a cloud adds to a cluster: GKE's autoscaler, NVIDIA's DRA driver and Karpenter's kinds."""

from collections.abc import Iterator

from lightkube import ApiError, Client

from .api import KINDS, Manifest, create, timestamp

_DRIVER = "compute-domain.nvidia.com"
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_NODE_OF_REQUEST = "autoscaling.gke.io/provisioning-request"
#: The sandbox's nodes exist already and serve every request, so one name does for all.
_RESIZE_REQUEST = "sandbox"


def crds() -> Iterator[Manifest]:
    """Define the kinds.

    They take any fields: the real schemas are not ours to ship.
    """
    for group, version, kind, plural, scope in (
        ("autoscaling.x-k8s.io", "v1", "ProvisioningRequest", "provisioningrequests", "Namespaced"),
        ("resource.nvidia.com", "v1beta1", "ComputeDomain", "computedomains", "Namespaced"),
        ("karpenter.sh", "v1", "NodePool", "nodepools", "Cluster"),
        ("karpenter.k8s.aws", "v1", "EC2NodeClass", "ec2nodeclasses", "Cluster"),
    ):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        served = {
            "name": version,
            "served": True,
            "storage": True,
            "schema": schema,
            "subresources": {"status": {}},
        }
        spec = {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        }
        yield {"kind": "CustomResourceDefinition", "metadata": {"name": f"{plural}.{group}"}, "spec": spec}


def provision(client: Client, request: Manifest) -> None:
    """Grant a ProvisioningRequest at once, and label the nodes that its pods select as made for it."""
    if request.get("status"):
        return
    namespace = request["metadata"]["namespace"]
    for pod_set in request["spec"]["podSets"]:
        template = client.get(KINDS["PodTemplate"], pod_set["podTemplateRef"]["name"], namespace=namespace)
        for node in client.list(KINDS["Node"], labels=template["template"]["spec"].get("nodeSelector")):
            label = {"metadata": {"labels": {_NODE_OF_REQUEST: _RESIZE_REQUEST}}}
            client.patch(KINDS["Node"], node["metadata"]["name"], label)
    conditions = [
        {"type": name, "status": "True", "reason": name, "message": "", "lastTransitionTime": timestamp()}
        for name in ("Accepted", "Provisioned")
    ]
    status = {"conditions": conditions, "provisioningClassDetails": {"ResizeRequestName": _RESIZE_REQUEST}}
    client.replace(KINDS["ProvisioningRequest"].Status({**request, "status": status}))


def offer_channels(client: Client, domain: Manifest) -> None:
    """Make a ComputeDomain's claim template, and see that every node has its one channel to allocate."""
    metadata = domain["metadata"]
    if "deletionTimestamp" in metadata:
        return
    selectors = [{"cel": {"expression": f"device.driver == '{_DRIVER}'"}}]
    _ensure(client, "DeviceClass", {"name": _CHANNEL_CLASS}, {"selectors": selectors})
    for node in (each["metadata"]["name"] for each in client.list(KINDS["Node"])):
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        channel = {"driver": _DRIVER, "nodeName": node, "pool": pool, "devices": [{"name": "channel-0"}]}
        _ensure(client, "ResourceSlice", {"name": f"{node}-channel"}, channel)
    owner = {key: domain[key] for key in ("apiVersion", "kind")} | {
        key: metadata[key] for key in ("name", "uid")
    }
    name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    requests = [{"name": "channel", "exactly": {"deviceClassName": _CHANNEL_CLASS}}]
    template = {"name": name, "namespace": metadata["namespace"], "ownerReferences": [owner]}
    _ensure(client, "ResourceClaimTemplate", template, {"spec": {"devices": {"requests": requests}}})


def _ensure(client: Client, kind: str, metadata: Manifest, spec: Manifest) -> None:
    try:
        create(client, {"kind": kind, "metadata": metadata, "spec": spec})
    except ApiError as error:
        if error.status.code != 409:
            raise
