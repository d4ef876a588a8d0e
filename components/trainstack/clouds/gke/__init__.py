"""Google Kubernetes Engine, Standard mode."""

from trainstack.clouds.gke import gpudirect, machines, node_pool
from trainstack.clouds.pool import SpotNotice
from trainstack.clouds.protocol import Cloud, NodeGroups
from trainstack.spec.cluster import PoolSpec


class _NodePools(NodeGroups):
    extra = "gcp"
    own_fields = ("zones", "service_account")
    label_domains = ("cloud.google.com",)
    placement_labels = ("topology.gke.io/", "cloud.google.com/gce-topology-")
    size_inputs = ("autoscaling", "nodeCount")
    harmless_inputs = ("upgradeSettings",)
    findings = staticmethod(node_pool.findings)
    resources = staticmethod(node_pool.resources)


class Gke(Cloud):
    """The cloud of `cloud: gke`."""

    networks = (gpudirect.TCPX, gpudirect.TCPXO, gpudirect.RDMA, gpudirect.RDMA_A4X)
    node_groups = _NodePools()
    provisioners = ("managed", "flex-start")
    # GKE runs its own device plugin for GPUs.
    device_plugins = ("dra-driver",)
    # A sub-block of these machines is one NVLink domain, and GKE runs nothing that would label cliques.
    nvlink_label = "cloud.google.com/gce-topology-subblock"
    on_request = staticmethod(machines.on_request)
    limits_critical_pods = True
    webhook_advice = (
        "a private GKE cluster's firewall lets the control plane reach only ports 443 and 10250 of its nodes; "
        "add a rule that allows tcp:9443, tcp:8443 and tcp:8082 from the control plane's range"
    )
    job_findings = staticmethod(node_pool.of_tpu_job)
    name_labels = (machines.POOL_LABEL,)
    allocatable = staticmethod(machines.allocatable)
    labels = staticmethod(machines.labels)
    taints = staticmethod(machines.taints)
    origin = staticmethod(machines.origin)

    def spot_notice(self, pool: PoolSpec) -> SpotNotice:
        # Of Compute Engine's 30 seconds, the kubelet keeps the last 15 for the system's own pods.
        return SpotNotice(15)
