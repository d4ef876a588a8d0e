"""Hold a job's admission until the cloud has made all of its nodes, through a ProvisioningRequest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trainstack.findings import Manifest
from trainstack.kube.names import FOR_POOL
from trainstack.kube.objects import manifest
from trainstack.schedulers.kueue import names

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool


def check_name(pool: Pool) -> str:
    """Name the pool's AdmissionCheck, and its configuration."""
    return f"{pool.name[:57]}-nodes"


def objects(pool: Pool) -> list[Manifest]:
    """Render the AdmissionCheck of a pool whose nodes come on request, after its configuration."""
    if not pool.on_request:
        return []
    name, marks, request = check_name(pool), {FOR_POOL: pool.name}, pool.on_request
    own_nodes = {"key": request.request_label, "valueFromProvisioningClassDetail": request.request_detail}
    config = {
        "provisioningClassName": request.provisioning_class,
        # Initializers get no nodes of their own.
        **({"managedResources": [pool.gpu_resource]} if pool.gpu_resource else {}),
        "podSetMergePolicy": "IdenticalWorkloadSchedulingRequirements",
        "podSetUpdates": {"nodeSelector": [own_nodes]},
    }
    check = {
        "controllerName": "kueue.x-k8s.io/provisioning-request",
        "parameters": {"apiGroup": names.GROUP, "kind": "ProvisioningRequestConfig", "name": name},
    }
    return [
        manifest(names.API, "ProvisioningRequestConfig", name, annotations=marks, spec=config),
        manifest(names.API, "AdmissionCheck", name, annotations=marks, spec=check),
    ]
