"""The pod through which `trainstack cp` reads a claim that no running pod of the job offers.

A team's admission policy lets its members create pods of this shape, and no others.
"""

from collections.abc import Iterable
from typing import NamedTuple

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.kube.pods import dig
from trainstack.runtimes.storage import MOUNT_PATH
from trainstack.spec import catalog
from trainstack.trainer import templates

CONTAINER = "reader"
LONGEST_SECONDS = 24 * 3600
#: It ends once nobody has sent it `KEEP_ALIVE` for so long.
IDLE_SECONDS = 60
KEEP_ALIVE, LEAVE = "kill -USR1 1", "kill -USR2 1"
_NAME_PREFIX = f"{names.ONE_OFF_PREFIX}reader-"
#: It ignores SIGTERM, as it is deleted as soon as it runs: see `workspace_access`.
_AWAIT_IDLENESS = (
    "trap '' TERM; trap 'idle=0' USR1; trap 'exit 0' USR2; idle=0; "
    f"while [ $idle -lt {IDLE_SECONDS} ]; do idle=$((idle + 1)); sleep 1 & wait $!; done; exit 0"
)


class PosixUser(NamedTuple):
    """The numbers of a user and its group."""

    uid: int
    gid: int


ROOT = PosixUser(0, 0)


def stock_image() -> str:
    """The image of the recipe `plain`: small, for either kind of CPU, and with the shell's usual tools."""
    return str(dig(templates.trainer(catalog.recipe("plain")["spec"]), "image"))


def is_reader(pod: Manifest) -> bool:
    """Whether a pod is one of these."""
    metadata = pod["metadata"]
    return metadata["name"].startswith(_NAME_PREFIX) and names.ONE_OFF in metadata.get("labels", {})


def has_ended(pod: Manifest) -> bool:
    """Whether a pod's containers have all ended for good."""
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def claims_of(pod: Manifest) -> set[str]:
    """The names of the claims that a pod mounts."""
    named = (dig(volume, "persistentVolumeClaim", "claimName") for volume in pod["spec"].get("volumes", ()))
    return set(filter(None, named))


def holding_node(claim: Manifest, pods: Iterable[Manifest]) -> str | None:
    """The only node that can mount a claim now, as one of these pods has it there; None if any can."""
    if {"ReadWriteMany", "ReadOnlyMany"} & set(claim["spec"].get("accessModes", ())):
        return None
    users = (pod for pod in pods if claim["metadata"]["name"] in claims_of(pod) and not has_ended(pod))
    return next(filter(None, (pod["spec"].get("nodeName") for pod in users)), None)


def reader_pod(
    claim: Manifest,
    *,
    suffix: str,
    image: str,
    user: PosixUser = ROOT,
    sub_path: str | None = None,
    node: str | None = None,
    pools: Iterable[Pool] = (),
    job_pod: Manifest | None = None,
) -> Manifest:
    """Make a pod that has the claim at /workspace, read-only, and takes no GPU and no queue's quota.

    `node` is the one that it must run on. `job_pod` is the spec of a pod of the job, if that is known.
    """
    job_pod, pools = job_pod or {}, list(pools)
    # The volume may be within reach of GPU nodes alone. The scheduler minds its zone.
    tolerations = [*(each for pool in pools for each in pool.tolerations), *job_pod.get("tolerations", ())]
    mount = {"name": "workspace", "mountPath": MOUNT_PATH, "readOnly": True}
    container = {
        "name": CONTAINER,
        "image": image,
        "command": ["/bin/sh", "-c", _AWAIT_IDLENESS],
        "resources": {
            # A training pod may have requested all of its node.
            "requests": {"cpu": "0", "memory": "0"} if node else {"cpu": "50m", "memory": "64Mi"},
            "limits": {"cpu": "1", "memory": "256Mi"},
        },
        "securityContext": _security_context(user),
        "volumeMounts": [mount | ({"subPath": sub_path} if sub_path else {})],
        # A CUDA image asks NVIDIA's runtime for every GPU of the node.
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
    }
    source = {"claimName": claim["metadata"]["name"], "readOnly": True}
    spec = {
        "containers": [container],
        "volumes": [{"name": mount["name"], "persistentVolumeClaim": source}],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": LONGEST_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "affinity": {"nodeAffinity": _on_node(node) if node else _away_from_gpus(pools)},
        "tolerations": list({repr(each): each for each in tolerations}.values()),
        "imagePullSecrets": job_pod.get("imagePullSecrets", []),
    }
    # No mesh adds a container to it, and no autoscaler takes its node.
    marks = catalog.load("defaults")["podMetadata"]
    return manifest(
        "v1",
        "Pod",
        _NAME_PREFIX + suffix,
        namespace=claim["metadata"]["namespace"],
        labels={**marks["labels"], names.ONE_OFF: f"reader-{suffix}"},
        annotations=dict(marks["annotations"]),
        spec=spec,
    )


def _security_context(user: PosixUser) -> Manifest:
    """Root keeps the capability to read any file. Any other user meets the Pod Security level `restricted`.

    There is no `fsGroup`, with which the kubelet might change the files' owners.
    """
    context = {
        "runAsUser": user.uid,
        "runAsGroup": user.gid,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return context | ({"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}} if user.uid else {})


def _on_node(node: str) -> Manifest:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}


def _away_from_gpus(pools: list[Pool]) -> Manifest:
    """Prefer the pools without GPUs, so that it takes no room that a training pod needs."""
    terms = [
        [{"key": key, "operator": "In", "values": [value]} for key, value in pool.selector.items()]
        for pool in pools
        if pool.selector and not pool.gpu_resource
    ]
    preferences = [{"weight": 100, "preference": {"matchExpressions": term}} for term in terms]
    return {"preferredDuringSchedulingIgnoredDuringExecution": preferences}
