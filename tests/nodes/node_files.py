"""The nodes of a cluster, and the configuration of the programs on each."""

import json
from dataclasses import dataclass

from nodes.images import PAUSE

#: These addresses exist only in the cluster's own network namespaces, which have no way out.
CONTROL_PLANE = "10.77.0.1"
SERVICES = "10.96.0.0/16"
SERVER_PORT = 5000
SERVER = f"http://{CONTROL_PLANE}:{SERVER_PORT}"
#: Images that name these registries are pulled from SERVER.
_REGISTRIES = ("docker.io", "ghcr.io", "registry.k8s.io", "us-central1-docker.pkg.dev", "example.com")


@dataclass(frozen=True)
class Node:
    name: str
    number: int
    pool: str
    gpus: int = 0

    @property
    def address(self):
        return f"10.77.0.{10 + self.number}"

    @property
    def pod_range(self):
        return f"10.244.{self.number}.0/24"


NODES = (Node("system", 0, "system"), Node("gpu-a", 1, "gpu", gpus=8), Node("gpu-b", 2, "gpu", gpus=8))

_CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{PAUSE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}}
  containerd = {{discard_unpacked_layers = true}}
  registry = {{config_path = "/etc/containerd/certs.d"}}
"""


def _kubelet(node, authority):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": str(authority)}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [CONTROL_PLANE],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "registerWithTaints": [{"key": "dedicated", "value": node.pool, "effect": "NoSchedule"}],
        # It must fail rather than change a setting of the machine.
        "protectKernelDefaults": True,
        "failSwapOn": False,
        # The defaults are shares of the disk, which the machine may have filled with other things.
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "1Gi"},
        "imageGCHighThresholdPercent": 100,
        "oomScoreAdj": 0,
        # One GPU's share of a small machine is too low a limit to train under.
        "cpuCFSQuota": False,
    }


def files(node, authority, kubeconfig_of):
    """The text of each file of a node's /etc, by path. `kubeconfig_of` takes a user's name."""
    ranges = {"type": "host-local", "subnet": node.pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ranges}]}
    proxy = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": "/etc/kube-proxy.kubeconfig"},
        "oomScoreAdj": 0,
        # The size of the table is the machine's setting.
        "conntrack": {"maxPerCore": 0},
    }
    mirror = f'server = "{SERVER}"\n[host."{SERVER}"]\ncapabilities = ["pull", "resolve"]\n'
    return {
        "passwd": "root:x:0:0::/root:/bin/bash\n",
        "hosts": f"127.0.0.1 localhost\n{node.address} {node.name}\n",
        "resolv.conf": "",
        "machine-id": f"{node.number:032x}\n",
        "node-ip": node.address,
        "node-labels": f"pool={node.pool}",
        "kubelet.yaml": json.dumps(_kubelet(node, authority)),
        "kubelet.kubeconfig": kubeconfig_of(f"system:node:{node.name}"),
        "kube-proxy.yaml": json.dumps(proxy),
        "kube-proxy.kubeconfig": kubeconfig_of("system:kube-proxy"),
        "cni/net.d/pods.conflist": json.dumps(network),
        "containerd/config.toml": _CONTAINERD,
        **{f"containerd/certs.d/{registry}/hosts.toml": mirror for registry in _REGISTRIES},
    }
