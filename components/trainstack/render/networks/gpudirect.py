"""GKE's fabrics: GPUDirect-TCPXO (A3 Mega) and GPUDirect RDMA (A3 Ultra, A4).

Google's NCCL installer DaemonSet must already have put the libraries on the nodes.
"""

import json

from trainstack.core.findings import Manifest
from trainstack.core.merge import merge
from trainstack.core.pools import Network, Pool

_LIBRARIES = {"name": "nvidia-libraries", "mountPath": "/usr/local/nvidia"}
_LIBRARY_PATH = {"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"}
#: Pairs with version v1.0.15 of the NCCL plugin.
_DAEMON_IMAGE = "us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21"
_DAEMON_SCRIPT = "/fts/entrypoint_rxdm_container.sh"

#: A job's command is its own, so the settings of the installers' shell profiles are set as variables.
_TCPXO_ENV = {
    "NCCL_LIB_DIR": "/usr/local/nvidia/lib64",
    "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": "/dev/aperture_devices",
    "NCCL_FASTRAK_CTRL_DEV": "eth0",
    "NCCL_FASTRAK_IFNAME": ",".join(f"eth{n}" for n in range(1, 9)),
    "NCCL_SOCKET_IFNAME": "eth0",
}
_RDMA_ENV = {"NCCL_NET": "gIB"}


def _host_paths(paths: dict[str, str]) -> list[Manifest]:
    return [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]


def _attach(pool: Pool, gpus: int, env: dict[str, str], own: Manifest) -> Manifest | str:
    assert pool.network
    if not pool.spec.networks:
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
    variables = [_LIBRARY_PATH, *({"name": name, "value": value} for name, value in env.items())]
    common = {
        "metadata": {"annotations": annotations},
        "spec": {
            "containers": [{"name": "node", "env": variables, "volumeMounts": [_LIBRARIES]}],
            "volumes": _host_paths({_LIBRARIES["name"]: "/home/kubernetes/bin/nvidia"}),
        },
    }
    return dict(merge(common, own))


def _tcpxo(pool: Pool, gpus: int) -> Manifest | str:
    devices = [*(f"nvidia{n}" for n in range(8)), "nvidiactl", "nvidia-uvm", "dmabuf_import_helper"]
    daemon = {
        "name": "tcpxo-daemon",
        "image": _DAEMON_IMAGE,
        # A native sidecar, so that the Job can finish.
        "restartPolicy": "Always",
        "command": ["/bin/sh", "-c"],
        "args": [f"chmod 755 {_DAEMON_SCRIPT} && exec {_DAEMON_SCRIPT} --num_hops=2 --num_nics=8 --uid="],
        "env": [_LIBRARY_PATH],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_BIND_SERVICE"]}},
        "volumeMounts": [
            _LIBRARIES,
            {"name": "host-sys", "mountPath": "/hostsysfs"},
            {"name": "host-proc-sys", "mountPath": "/hostprocsysfs"},
        ],
    }
    paths = {"host-sys": "/sys", "host-proc-sys": "/proc/sys", "aperture-devices": "/dev/aperture_devices"}
    listing = "".join(f"- path: /dev/{device}\n" for device in devices)
    aperture = {"name": "aperture-devices", "mountPath": "/dev/aperture_devices"}
    own = {
        "metadata": {"annotations": {"devices.gke.io/container.tcpxo-daemon": listing}},
        "spec": {
            "initContainers": [daemon],
            "containers": [{"name": "node", "volumeMounts": [aperture]}],
            "volumes": _host_paths(paths),
        },
    }
    return _attach(pool, gpus, _TCPXO_ENV, own)


def _rdma(pool: Pool, gpus: int) -> Manifest | str:
    own = {
        "containers": [{"name": "node", "volumeMounts": [{"name": "gib", "mountPath": "/usr/local/gib"}]}],
        "volumes": _host_paths({"gib": "/home/kubernetes/bin/gib"}),
    }
    return _attach(pool, gpus, _RDMA_ENV, {"spec": own})


TCPXO = Network("GPUDirect-TCPXO", _tcpxo, interfaces=8)
#: eth1 is the second gVNIC; eth2 to eth9 are the RDMA NICs.
RDMA = Network("GPUDirect RDMA", _rdma, interfaces=9)
