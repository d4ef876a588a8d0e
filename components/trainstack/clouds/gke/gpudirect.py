"""GKE's fabrics: GPUDirect-TCPX (A3 High), GPUDirect-TCPXO (A3 Mega) and GPUDirect RDMA (A3 Ultra, A4).

Google's NCCL installer DaemonSet must already have put the libraries on the nodes.
"""

import json

from trainstack.clouds.pool import Network, Pool
from trainstack.findings import Manifest
from trainstack.kube.merge import merge

LIBRARIES = "/usr/local/nvidia/lib64"
APERTURE_DEVICES = "/dev/aperture_devices"
TCPX_SOCKETS = "/run/tcpx"

# Google ships NCCL's settings as shell profiles on the node. A job's command is its own and sources nothing, so
# they are set as variables. The plugins check several of them and refuse to start on other values.
_COMMON = {"LD_LIBRARY_PATH": LIBRARIES, "NCCL_CROSS_NIC": "0", "NCCL_NET_GDR_LEVEL": "PIX"}
_OVER_TCP = _COMMON | {
    "NCCL_SOCKET_IFNAME": "eth0",
    "NCCL_P2P_NET_CHUNKSIZE": "524288",
    "NCCL_P2P_PCI_CHUNKSIZE": "524288",
    "NCCL_P2P_NVL_CHUNKSIZE": "1048576",
}

#: Plugin v3.1.9: gpudirect-tcpx/nccl-config.yaml in GoogleCloudPlatform/container-engine-accelerators.
_TCPX_ENV = _OVER_TCP | {
    "NCCL_ALGO": "Ring,Tree",
    "NCCL_PROTO": "Simple",
    "NCCL_BUFFSIZE": "4194304",
    "NCCL_DYNAMIC_CHUNK_SIZE": "524288",
    "NCCL_NSOCKS_PERTHREAD": "4",
    "NCCL_SOCKET_NTHREADS": "1",
    "NCCL_P2P_PXN_LEVEL": "0",
    "NCCL_GPUDIRECTTCPX_CTRL_DEV": "eth0",
    "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME": "eth1,eth2,eth3,eth4",
    "NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX": TCPX_SOCKETS,
    "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "500000",
    # The cores on each NIC's own socket.
    "NCCL_GPUDIRECTTCPX_TX_BINDINGS": "eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177",
    "NCCL_GPUDIRECTTCPX_RX_BINDINGS": "eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191",
}

#: Plugin v1.0.15: the release notes in gpudirect-tcpxo/README.md of the same repository.
_TCPXO_ENV = _OVER_TCP | {
    "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7",
    "NCCL_LIB_DIR": LIBRARIES,
    "NCCL_PROTO": "Simple,LL128",
    "NCCL_BUFFSIZE": "8388608",
    "NCCL_MIN_NCHANNELS": "4",
    "NCCL_NVLS_ENABLE": "1",
    "NCCL_NVLSTREE_MAX_CHUNKSIZE": "131072",
    "NCCL_TUNER_PLUGIN": "libnccl-tuner.so",
    "NCCL_TUNER_CONFIG_PATH": f"{LIBRARIES}/a3plus_tuner_config.textproto",
    "NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE": f"{LIBRARIES}/a3plus_guest_config.textproto",
    "NCCL_FASTRAK_CTRL_DEV": "eth0",
    "NCCL_FASTRAK_IFNAME": ",".join(f"eth{n}" for n in range(1, 9)),
    "NCCL_FASTRAK_NUM_FLOWS": "2",
    "NCCL_FASTRAK_USE_SNAP": "1",
    "NCCL_FASTRAK_USE_LLCM": "1",
    "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": APERTURE_DEVICES,
    "NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL": "0",
    "NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING": "0",
    "NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS": "600000",
}

#: gIB 1.1. Its profile exists only inside Google's image; these are the values that public
#: workloads which do not source it agree on.
_RDMA_ENV = _COMMON | {
    "NCCL_NET": "gIB",
    "NCCL_P2P_NET_CHUNKSIZE": "131072",
    "NCCL_NVLS_CHUNKSIZE": "524288",
    "NCCL_IB_ADAPTIVE_ROUTING": "1",
    "NCCL_IB_QPS_PER_CONNECTION": "4",
    "NCCL_IB_TC": "52",
    "NCCL_IB_FIFO_TC": "84",
}
#: gIB's tuning, by GPU model.
RDMA_TUNERS = {
    "nvidia-h200-141gb": "/usr/local/gib/configs/tuner_config_a3u.txtpb",
    "nvidia-b200": "/usr/local/gib/configs/tuner_config_a4.txtpb",
}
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
        {"LD_LIBRARY_PATH": LIBRARIES, **env},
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
    sockets = [("tcpx-sockets", TCPX_SOCKETS, TCPX_SOCKETS)]
    options = {
        "--gpu_nic_preset": "a3vm",
        "--gpu_shmem_type": "fd",
        "--uds_path": TCPX_SOCKETS,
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
    node = _container("containers", {"name": "node", **_capabilities("IPC_LOCK")}, _TCPX_ENV, sockets)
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
    aperture = [("aperture-devices", APERTURE_DEVICES, APERTURE_DEVICES)]
    return _attach(
        pool, gpus, merge(_container("containers", {"name": "node"}, _TCPXO_ENV, aperture), sidecar)
    )


def _rdma(pool: Pool, gpus: int) -> Manifest | str:
    tuner = RDMA_TUNERS.get(pool.labels.get("cloud.google.com/gke-accelerator", ""))
    env = _RDMA_ENV | ({"NCCL_TUNER_CONFIG_PATH": tuner} if tuner else {})
    gib = [("gib", "/home/kubernetes/bin/gib", "/usr/local/gib")]
    return _attach(pool, gpus, _container("containers", {"name": "node"}, env, gib))


TCPX = Network("tcpx", "GPUDirect-TCPX", _tcpx, interfaces=4)
TCPXO = Network("tcpxo", "GPUDirect-TCPXO", _tcpxo, interfaces=8)
#: eth1 is the second gVNIC; eth2 to eth9 are the RDMA NICs.
RDMA = Network("rdma", "GPUDirect RDMA", _rdma, interfaces=9)
#: The same with four RDMA NICs.
RDMA_A4X = Network("rdma-a4x", "GPUDirect RDMA", _rdma, interfaces=5)
