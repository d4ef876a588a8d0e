"""Volcano, which binds a gang's pods all at once, within a Queue's capability."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from trainstack.findings import Finding, Manifest
from trainstack.kube.merge import merge
from trainstack.kube.names import GROUP_QUEUE
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Snapshot
from trainstack.schedulers import gangs
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import (
    PRIORITY_CLASS,
    BatchScheduler,
    ConfigFile,
    JobFields,
    Kind,
    PreparedRuntime,
)
from trainstack.schedulers.queues import CANNOT_RECLAIM, PREEMPTIBLE
from trainstack.schedulers.volcano import names, objects, rules, tree
from trainstack.schedulers.volcano.queues import SHAPES, VolcanoQueues
from trainstack.schedulers.volcano.status import VolcanoObserver
from trainstack.trainer import templates
from trainstack.trainer.checks import checks_in

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool
    from trainstack.spec.cluster import Spec


class Volcano(BatchScheduler):
    """The scheduler of `kind: volcano`."""

    enforces_quota = True
    queues = VolcanoQueues
    observer = VolcanoObserver()
    checks = checks_in(gangs, rules)
    knows_topology = True
    reclaims = True
    pod_keys = (names.PREEMPTABLE,)
    job_labels = (PREEMPTIBLE,)
    gang_policy = names.NAME
    pod_group_api = names.API
    queue_annotation = names.QUEUE_ANNOTATION
    queue_keys = (names.QUEUE_ANNOTATION,)
    is_in_queue = (
        f'object.spec.schedulerName == "{names.NAME}" && object.metadata.?annotations.orValue({{}})'
        f'.exists(key, key in ["{names.MEMBER_ANNOTATION}", "{names.QUEUE_ANNOTATION}"])'
    )
    kinds = (PRIORITY_CLASS, Kind(names.API, "Queue", is_team_queue=True, parent_field=("spec", "parent")))
    shapes = SHAPES
    config_file = ConfigFile("volcano-scheduler.conf", names.API)
    team_resources = MappingProxyType({names.GROUP: ("podgroups",)})

    def chart_values(self, spec: Spec, pools: Sequence[Pool]) -> Manifest:
        values = objects.topology_discovery(pools)
        return merge(values, objects.reclaim_configuration()) if spec.scheduler.reclaim else values

    def objects(self, platform: Platform) -> list[Manifest]:
        return [*super().objects(platform), *objects.of_platform(platform)]

    def refuse_platform(self, platform: Platform, made: list[Manifest]) -> Iterator[Finding]:
        yield from super().refuse_platform(platform, made)
        version = platform.scheduler_version
        if platform.spec.scheduler.reclaim and version and version < objects.FIRST_RECLAIMING_RELEASE:
            message = f"Volcano {'.'.join(map(str, version))} never evicts a whole gang"
            yield CANNOT_RECLAIM.at(("scheduler", "reclaim"), message, "use Volcano 1.15 or later")

    def prepare_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> PreparedRuntime:
        return objects.as_gang(
            platform, destination, super().prepare_runtime(platform, destination, spec).spec
        )

    def job_fields(self, destination: Destination, *, suspend: bool) -> JobFields:
        fields = super().job_fields(destination, suspend=suspend)
        return JobFields({PREEMPTIBLE: "true"}, fields.spec) if destination.preemptible else fields

    def entangled(self, made: list[Manifest], snapshot: Snapshot) -> dict[str, list[Manifest]]:
        return tree.entangled([each for each in made if each["kind"] == "Queue"], snapshot)

    def may_use(self, own_object: Manifest, job: Manifest, runtime: Manifest | None) -> bool:
        if runtime is None or own_object["apiVersion"] != names.API:
            return True
        is_scheduled_here = any(
            pod.get("schedulerName") == names.NAME for pod in templates.pod_specs(runtime)
        )
        queue, name = _named_queue(job, runtime), own_object["metadata"]["name"]
        if queue is None and annotation(own_object, PREEMPTIBLE):
            return PREEMPTIBLE in job["metadata"].get("labels", ())
        return is_scheduled_here and queue in (None, name)


def _named_queue(job: Manifest, runtime: Manifest) -> str | None:
    """The Queue that a TrainJob's last patch names, or else its runtime, or its own PodGroup."""
    spec = job["spec"]
    places = [
        runtime["spec"].get("template"),
        # Trainer 2.1 has spec.annotations in place of patches.
        {"metadata": {"annotations": spec.get("annotations", {})}},
        *(dig(patch, "trainingRuntimeSpec", "template") for patch in spec.get("runtimePatches", ())),
    ]
    named = (annotation(each, names.QUEUE_ANNOTATION) for each in reversed(places))
    return next(filter(None, named), annotation(job, GROUP_QUEUE))
