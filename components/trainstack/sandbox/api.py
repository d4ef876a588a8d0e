"""A client of the sandbox's API server, in plain dictionaries."""

import datetime
import ssl
import urllib.request
from pathlib import Path
from typing import Any

from lightkube import Client, KubeConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource

Manifest = dict[str, Any]

_ADMISSION = "admissionregistration.k8s.io"

# Generic resources are dictionaries, and spare the start the import of lightkube's models.
KINDS: dict[str, Any] = {
    kind: create(group, "v1", kind, f"{kind.lower()}s")
    for create, group, kind in [
        (create_global_resource, "", "Namespace"),
        (create_global_resource, "", "Node"),
        (create_global_resource, "", "PersistentVolume"),
        (create_global_resource, "apiextensions.k8s.io", "CustomResourceDefinition"),
        (create_global_resource, _ADMISSION, "MutatingWebhookConfiguration"),
        (create_global_resource, _ADMISSION, "ValidatingWebhookConfiguration"),
        (create_namespaced_resource, "", "ConfigMap"),
        (create_namespaced_resource, "", "Event"),
        (create_namespaced_resource, "", "PersistentVolumeClaim"),
        (create_namespaced_resource, "", "Pod"),
        (create_namespaced_resource, "", "Secret"),
        (create_namespaced_resource, "", "ServiceAccount"),
        (create_namespaced_resource, "", "PodTemplate"),
        (create_namespaced_resource, "autoscaling.x-k8s.io", "ProvisioningRequest"),
        (create_namespaced_resource, "resource.k8s.io", "ResourceClaimTemplate"),
        (create_global_resource, "resource.k8s.io", "ResourceSlice"),
    ]
} | {
    "DeviceClass": create_global_resource("resource.k8s.io", "v1", "DeviceClass", "deviceclasses"),
    "ComputeDomain": create_namespaced_resource(
        "resource.nvidia.com", "v1beta1", "ComputeDomain", "computedomains"
    ),
}


def connect(kubeconfig: Path) -> Client:
    """Make a client of the API server that the kubeconfig names."""
    import httpx2

    # Without trust_env, a proxy in the environment cannot capture loopback traffic.
    return Client(KubeConfig.from_file(kubeconfig), timeout=httpx2.Timeout(60), trust_env=False)


def create(client: Client, manifest: Manifest) -> Manifest:
    """Create an object, and return it as it was stored."""
    created: Manifest = client.create(KINDS[manifest["kind"]](manifest))
    return created


def timestamp() -> str:
    """The present, as the API server writes times."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def answers(url: str, certificate: Path) -> bool:
    """Whether a health endpoint answers with success."""
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate))
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(url, timeout=5):
            return True
    except OSError:
        return False
