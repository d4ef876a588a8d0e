"""Give a job's training pods a channel of its ComputeDomain."""

from trainstack.clouds import nvlink
from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.trainer import templates
from trainstack.trainer.build import NODE


def with_channel(spec: Manifest, pool: Pool, domain: str) -> Manifest:
    """Claim a channel in each pod that takes a whole node.

    A node has one, so pods that share a node get none.
    """

    def claim(job: Manifest) -> Manifest:
        pod = templates.pod(job)
        node = pods.named(pod["containers"], NODE)
        is_whole = quantity.gpus(pods.pod_requests(pod)) == pool.gpus_per_node
        if not node or not is_whole or pods.named(pod.get("resourceClaims"), nvlink.CLAIM):
            return job
        claims = [*(pods.dig(node, "resources", "claims") or ()), {"name": nvlink.CLAIM}]
        patch = {
            "resourceClaims": [
                {"name": nvlink.CLAIM, "resourceClaimTemplateName": nvlink.template_name(domain)}
            ],
            "containers": [{"name": NODE, "resources": {"claims": claims}}],
        }
        return templates.patched(job, {"spec": patch})

    return templates.each(spec, claim)


def claims_channel(spec: Manifest, domain: str | None = None) -> bool:
    """Tell whether a runtime's pods claim a channel: of the named ComputeDomain, or else of any."""
    found = (
        pods.named(templates.pod(job).get("resourceClaims"), nvlink.CLAIM) for job in templates.jobs(spec)
    )
    return any(
        claim and (not domain or claim.get("resourceClaimTemplateName") == nvlink.template_name(domain))
        for claim in found
    )
