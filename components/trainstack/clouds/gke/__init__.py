"""Google Kubernetes Engine, Standard mode."""

from trainstack.clouds.gke import gpudirect, machines, node_pool, rules, tpu
from trainstack.clouds.protocol import Cloud, NodeGroups


class _NodePools(NodeGroups):
    extra = "gcp"
    own_fields = ("zones", "service_account")
    label_domains = ("cloud.google.com",)
    placement_labels = ("topology.gke.io/", "cloud.google.com/gce-topology-")
    size_inputs = ("autoscaling", "nodeCount")
    harmless_inputs = ("upgradeSettings",)
    findings = staticmethod(rules.findings)
    resources = staticmethod(node_pool.resources)


class Gke(Cloud):
    # No device plugin is installed: GKE runs its own.
    networks = (gpudirect.TCPX, gpudirect.TCPXO, gpudirect.RDMA)
    node_groups = _NodePools()
    limits_critical_pods = True
    webhook_advice = (
        "a private GKE cluster's firewall lets the control plane reach only ports 443 and 10250 of its nodes; "
        "add a rule that allows tcp:9443, tcp:8443 and tcp:8082 from the control plane's range"
    )
    job_findings = staticmethod(tpu.findings)
    allocatable = staticmethod(machines.allocatable)
    labels = staticmethod(machines.labels)
    taints = staticmethod(machines.taints)
    origin = staticmethod(machines.origin)
