"""Flex-start with queued provisioning: GKE makes all of a job's nodes at once, for up to seven days."""

from collections.abc import Iterator

from trainstack.clouds import node_groups
from trainstack.clouds.node_groups import CONFLICT, key_path
from trainstack.clouds.pool import NodesOnRequest, Pool
from trainstack.findings import Finding
from trainstack.spec.cluster import PoolSpec
from trainstack.spec.fields import Taint

LABEL = "cloud.google.com/gke-flex-start"
TAINT = Taint(key="cloud.google.com/gke-queued", value="true", effect="NoSchedule")
_REQUEST = NodesOnRequest(
    provisioning_class="queued-provisioning.gke.io",
    selector={LABEL: "true"},
    request_label="autoscaling.gke.io/provisioning-request",
    request_detail="ResizeRequestName",
)


def on_request(pool: PoolSpec) -> NodesOnRequest | None:
    """Say how a job asks for the nodes of a flex-start pool. None for any other pool."""
    return _REQUEST if pool.provisioner == "flex-start" else None


def findings(pool: Pool) -> Iterator[Finding]:
    """Find the settings that GKE refuses beside flex-start."""
    group = node_groups.group_of(pool)
    refused = {
        ("pools", pool.name, "spot"): pool.spec.spot,
        key_path(pool, "reservation"): group.reservation,
        key_path(pool, "minNodes"): group.min_nodes,
        key_path(pool, "placementGroup"): group.placement_group,
    }
    for path in (path for path, is_set in refused.items() if is_set):
        yield CONFLICT.at(path, "flex-start makes and places nodes only on a job's request", "remove it")
