"""NVLink between nodes, as on GB200 and GB300: each job gets a ComputeDomain, and its pods a channel of it."""

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube.objects import manifest
from trainstack.spec.jobs import Topology

#: The name of a pod's claim. A pod that has one of this name already is left to its author.
CLAIM = "compute-domain-channel"
#: GPU Feature Discovery names a node's NVLink domain in this label.
CLIQUE_LABEL = "nvidia.com/gpu.clique"


def with_domain_level(topology: dict[str, int], label: str, nodes: int) -> dict[str, int]:
    """Add the NVLink domain to a pool's levels, from the widest to the narrowest, unless it is among them."""
    if label in topology or CLIQUE_LABEL in topology:
        return topology
    wider = {key: size for key, size in topology.items() if size > nodes}
    return wider | {label: nodes} | topology


def default_topology(pool: Pool, nodes: int) -> Topology | None:
    """Keep a job within one NVLink domain if it fits, and otherwise in as few as can be."""
    if not pool.nvlink_level or nodes == 1:
        return None
    fits = nodes <= pool.spec.topology[pool.nvlink_level]
    return Topology(required=pool.nvlink_level) if fits else Topology(preferred=pool.nvlink_level)


def template_name(domain: str) -> str:
    """Name the ResourceClaimTemplate that NVIDIA's driver makes for a ComputeDomain."""
    return f"{domain}-channel"


def compute_domain(name: str, namespace: str, annotations: dict[str, str]) -> Manifest:
    """Render a ComputeDomain.

    Its spec cannot change, and so depends on nothing but its name.
    """
    spec = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": template_name(name)}}}
    return manifest(
        "resource.nvidia.com/v1beta1",
        "ComputeDomain",
        name,
        namespace=namespace,
        annotations=annotations,
        spec=spec,
    )
