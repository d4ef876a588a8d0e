"""NVLink between nodes, as on GB200 and GB300: each job gets a ComputeDomain, and its pods a channel of it."""

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.objects import manifest
from trainstack.spec.jobs import Topology
from trainstack.trainer import templates
from trainstack.trainer.build import NODE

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


def with_channel(spec: Manifest, pool: Pool, domain: str) -> Manifest:
    """Claim a channel in each pod that takes a whole node.

    A node has one, so pods that share a node get none.
    """

    def claim(job: Manifest) -> Manifest:
        pod = templates.pod(job)
        node = pods.named(pod["containers"], NODE)
        is_whole = quantity.gpus(pods.pod_requests(pod)) == pool.gpus_per_node
        if not node or not is_whole or pods.named(pod.get("resourceClaims"), CLAIM):
            return job
        claims = [*(pods.dig(node, "resources", "claims") or ()), {"name": CLAIM}]
        patch = {
            "resourceClaims": [{"name": CLAIM, "resourceClaimTemplateName": template_name(domain)}],
            "containers": [{"name": NODE, "resources": {"claims": claims}}],
        }
        return templates.patched(job, {"spec": patch})

    return templates.each(spec, claim)


def claims_channel(spec: Manifest, domain: str | None = None) -> bool:
    """Tell whether a runtime's pods claim a channel: of the named ComputeDomain, or else of any."""
    found = (pods.named(templates.pod(job).get("resourceClaims"), CLAIM) for job in templates.jobs(spec))
    return any(
        claim and (not domain or claim.get("resourceClaimTemplateName") == template_name(domain))
        for claim in found
    )
