"""GKE's fabrics: GPUDirect-TCPX (A3 High), GPUDirect-TCPXO (A3 Mega) and GPUDirect RDMA (A3 Ultra, A4).

Google's NCCL installer DaemonSet must already have put the libraries on the nodes.
"""

import json

from trainstack.clouds.gke import nccl
from trainstack.clouds.pool import Network, Pool
from trainstack.findings import Manifest
from trainstack.kube.merge import merge

#: Volumes, each as its name, its path on the host and its path in the container.
_Mount = tuple[str, str, str]
_LIBRARIES = ("nvidia-libraries", "/home/kubernetes/bin/nvidia", "/usr/local/nvidia")
_KERNEL = [("host-sys", "/sys", "/hostsysfs"), ("host-proc-sys", "/proc/sys", "/hostprocsysfs")]
_GPU_DEVICES = [*(f"nvidia{n}" for n in range(8)), "nvidiactl", "nvidia-uvm"]

#: Each daemon pairs with one version of the NCCL plugin: the one that `nccl` has the settings of.
_TCPX_IMAGE = "us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.12"
_TCPXO_IMAGE = "us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21"


def _container(field: str, container: Manifest, env: dict[str, str], mounts: list[_Mount]) -> Manifest:
    """A pod template's patch for one container and the volumes that it mounts."""
    mounts = [_LIBRARIES, *mounts]
    container = container | {
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "volumeMounts": [{"name": name, "mountPath": inside} for name, _, inside in mounts],
    }
    volumes = [{"name": name, "hostPath": {"path": host}} for name, host, _ in mounts]
    return {"spec": {field: [container], "volumes": volumes}}


def _sidecar(daemon: Manifest, env: dict[str, str], mounts: list[_Mount], devices: list[str]) -> Manifest:
    # A native sidecar, so that the Job can finish. It requests no GPU: GKE injects the listed devices.
    patch = _container(
        "initContainers",
        daemon | {"restartPolicy": "Always"},
        {"LD_LIBRARY_PATH": nccl.LIBRARIES, **env},
        [*_KERNEL, *mounts],
    )
    listing = "".join(f"- path: /dev/{device}\n" for device in devices)
    return patch | {"metadata": {"annotations": {f"devices.gke.io/container.{daemon['name']}": listing}}}


def _capabilities(*added: str) -> Manifest:
    return {"securityContext": {"capabilities": {"add": list(added)}}}


def _attach(pool: Pool, gpus: int, patch: Manifest) -> Manifest | str:
    assert pool.network
    if len(pool.spec.networks) != pool.network.interfaces:
        return f"list the cluster's {pool.network.interfaces} GKE Network names in pools.{pool.name}.networks"
    if gpus < pool.gpus_per_node:
        return f"ask for all {pool.gpus_per_node} GPUs of a node: its NICs go to one pod"
    interfaces = [
        {"interfaceName": f"eth{index}", "network": network}
        for index, network in enumerate(["default", *pool.spec.networks])
    ]
    annotations = {
        "networking.gke.io/default-interface": "eth0",
        "networking.gke.io/interfaces": json.dumps(interfaces),
    }
    return dict(merge({"metadata": {"annotations": annotations}}, patch))


def _tcpx(pool: Pool, gpus: int) -> Manifest | str:
    sockets = [("tcpx-sockets", nccl.TCPX_SOCKETS, nccl.TCPX_SOCKETS)]
    options = {
        "--gpu_nic_preset": "a3vm",
        "--gpu_shmem_type": "fd",
        "--uds_path": nccl.TCPX_SOCKETS,
        "--setup_param": r"\"--verbose 128 2 0 \"",
    }
    daemon = {
        "name": "tcpx-daemon",
        "image": _TCPX_IMAGE,
        "command": [
            "/tcpgpudmarxd/build/app/tcpgpudmarxd",
            *(word for pair in options.items() for word in pair),
        ],
        **_capabilities("NET_ADMIN"),
    }
    node = _container("containers", {"name": "node", **_capabilities("IPC_LOCK")}, nccl.TCPX, sockets)
    return _attach(pool, gpus, merge(node, _sidecar(daemon, {}, sockets, _GPU_DEVICES)))


def _tcpxo(pool: Pool, gpus: int) -> Manifest | str:
    script, ready = "/fts/entrypoint_rxdm_container.sh", "/run/health-check"
    daemon = {
        "name": "tcpxo-daemon",
        "image": _TCPXO_IMAGE,
        "command": ["/bin/sh", "-c"],
        "args": [f"chmod 755 {script} && exec {script} --num_hops=2 --num_nics=8"],
        # Holds training back for the half minute that the daemon takes to set up its buffers.
        "startupProbe": {"exec": {"command": ["cat", ready]}, "periodSeconds": 5, "failureThreshold": 36},
        **_capabilities("NET_ADMIN", "NET_BIND_SERVICE"),
    }
    sidecar = _sidecar(daemon, {"HEALTH_CHECK_LOG_FILE": ready}, [], [*_GPU_DEVICES, "dmabuf_import_helper"])
    aperture = [("aperture-devices", nccl.APERTURE_DEVICES, nccl.APERTURE_DEVICES)]
    return _attach(
        pool, gpus, merge(_container("containers", {"name": "node"}, nccl.TCPXO, aperture), sidecar)
    )


def _rdma(pool: Pool, gpus: int) -> Manifest | str:
    tuner = nccl.RDMA_TUNERS.get(pool.labels.get("cloud.google.com/gke-accelerator", ""))
    env = nccl.RDMA | ({"NCCL_TUNER_CONFIG_PATH": tuner} if tuner else {})
    gib = [("gib", "/home/kubernetes/bin/gib", "/usr/local/gib")]
    return _attach(pool, gpus, _container("containers", {"name": "node"}, env, gib))


TCPX = Network("tcpx", "GPUDirect-TCPX", _tcpx, interfaces=4)
TCPXO = Network("tcpxo", "GPUDirect-TCPXO", _tcpxo, interfaces=8)
#: eth1 is the second gVNIC; eth2 to eth9 are the RDMA NICs.
RDMA = Network("rdma", "GPUDirect RDMA", _rdma, interfaces=9)
#: The same with four RDMA NICs.
RDMA_A4X = Network("rdma-a4x", "GPUDirect RDMA", _rdma, interfaces=5)
