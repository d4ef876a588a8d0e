"""Volcano, which binds a gang's pods all at once, within a Queue's capability."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from trainstack.findings import Manifest
from trainstack.kube.objects import annotation
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import PRIORITY_CLASS, ConfigFile, Kind, PreparedRuntime, Scheduler
from trainstack.schedulers.queues import ClusterView, Queues
from trainstack.schedulers.volcano import names, objects
from trainstack.schedulers.volcano.queues import SHAPES, VolcanoQueues
from trainstack.schedulers.volcano.status import VolcanoObserver
from trainstack.trainer import templates

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool
    from trainstack.spec.cluster import Spec


class Volcano(Scheduler):
    """The scheduler of `kind: volcano`."""

    enforces_quota = True
    observer = VolcanoObserver()
    knows_topology = True
    gang_policy = names.NAME
    pod_group_api = names.API
    queue_annotation = names.QUEUE_ANNOTATION
    kinds = (PRIORITY_CLASS, Kind(names.API, "Queue", is_team_queue=True))
    shapes = SHAPES
    config_file = ConfigFile("volcano-scheduler.conf", names.API)
    team_resources = MappingProxyType({names.GROUP: ("podgroups",)})

    def chart_values(self, spec: Spec, pools: Sequence[Pool]) -> Manifest:
        return objects.topology_discovery(pools)

    def objects(self, platform: Platform) -> list[Manifest]:
        queues = (queue for team in platform.spec.teams for queue in objects.of_team(platform, team))
        return [*super().objects(platform), *queues]

    def prepare_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> PreparedRuntime:
        return objects.as_gang(
            platform, destination, super().prepare_runtime(platform, destination, spec).spec
        )

    def queues(self, cluster_view: ClusterView) -> Queues:
        return VolcanoQueues(cluster_view)

    def may_use(self, own_object: Manifest, job: Manifest, runtime: Manifest | None) -> bool:
        if runtime is None or own_object["apiVersion"] != names.API:
            return True
        spec = runtime["spec"]
        is_scheduled_here = any(
            pod.get("schedulerName") == names.NAME for pod in templates.pod_specs(runtime)
        )
        queue = annotation(spec.get("template"), names.QUEUE_ANNOTATION)
        return is_scheduled_here and queue in (None, own_object["metadata"]["name"])
