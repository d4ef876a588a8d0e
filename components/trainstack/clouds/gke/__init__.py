"""Google Kubernetes Engine, Standard mode."""

from trainstack.clouds.gke import gpudirect, machines, node_pool, rules
from trainstack.clouds.protocol import Cloud, NodeGroups


class _NodePools(NodeGroups):
    extra = "gcp"
    own_fields = ("zones", "service_account")
    findings = staticmethod(rules.findings)
    resources = staticmethod(node_pool.resources)


class Gke(Cloud):
    # No device plugin is installed: GKE runs its own.
    networks = (gpudirect.TCPX, gpudirect.TCPXO, gpudirect.RDMA)
    node_groups = _NodePools()
    allocatable = staticmethod(machines.allocatable)
    labels = staticmethod(machines.labels)
    taints = staticmethod(machines.taints)
    origin = staticmethod(machines.origin)
