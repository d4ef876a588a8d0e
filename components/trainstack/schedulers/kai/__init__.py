"""NVIDIA's KAI Scheduler, which makes a gang of each JobSet and places it within a tree of Queues."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from trainstack.findings import Finding, Manifest
from trainstack.kube.admission_policy import PolicyFault
from trainstack.kube.names import FOR_NAMESPACE
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig
from trainstack.schedulers.kai import names, objects, refusals, rules
from trainstack.schedulers.kai.queues import SHAPES, KaiQueues
from trainstack.schedulers.kai.status import KaiObserver
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import PRIORITY_CLASS, BatchScheduler, JobFields, Kind, PreparedRuntime
from trainstack.trainer import templates
from trainstack.trainer.checks import checks_in

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool
    from trainstack.spec.cluster import Spec


class Kai(BatchScheduler):
    """The scheduler of `kind: kai`."""

    enforces_quota = True
    knows_topology = True
    reclaims = True
    queues = KaiQueues
    observer = KaiObserver()
    checks = checks_in(rules)
    queue_label = names.QUEUE_LABEL
    queue_keys = (names.QUEUE_LABEL,)
    is_in_queue = f'object.spec.schedulerName == "{names.SCHEDULER_NAME}" && "{names.QUEUE_LABEL}" in object.metadata.labels'
    priority_label = names.PRIORITY_LABEL
    pod_keys = (f"{names.GROUP}/", names.PRIORITY_LABEL)
    job_labels = (names.QUEUE_LABEL, names.PREEMPTIBILITY_LABEL)
    kinds = (
        PRIORITY_CLASS,
        Kind(names.TOPOLOGY_API, "Topology", fixed_field=("spec", "levels")),
        Kind(names.QUEUE_API, "Queue", is_team_queue=True, parent_field=("spec", "parentQueue")),
    )
    shapes = SHAPES
    team_resources = MappingProxyType({names.QUEUE_GROUP: ("podgroups",)})
    remarks = staticmethod(refusals.remarks)

    def chart_values(self, spec: Spec, pools: Sequence[Pool]) -> Manifest:
        if not spec.scheduler.reclaim:
            return {}
        # All that decides on preemptible jobs, so that a finding can list it for a KAI that is installed already.
        actions = {"reclaim": True, "preempt": False, "consolidation": False}
        args = {
            "update-pod-eviction-condition": "true",
            # Otherwise reclaim also evicts a job within its team's share, if it can start again elsewhere.
            "allow-consolidating-reclaim": "false",
        }
        return {
            "scheduler": {"actions": {name: {"enabled": on} for name, on in actions.items()}, "args": args}
        }

    def objects(self, platform: Platform) -> list[Manifest]:
        return [*super().objects(platform), *objects.of_platform(platform)]

    def refuse_platform(self, platform: Platform, made: list[Manifest]) -> Iterator[Finding]:
        yield from super().refuse_platform(platform, made)
        yield from refusals.of_platform(platform, made)

    def prepare_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> PreparedRuntime:
        spec = super().prepare_runtime(platform, destination, spec).spec
        return PreparedRuntime(objects.as_gang(platform, destination, spec))

    def job_fields(self, destination: Destination, *, suspend: bool) -> JobFields:
        return JobFields(objects.labels(destination), super().job_fields(destination, suspend=suspend).spec)

    def faults_on_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> Iterator[PolicyFault]:
        return refusals.of_jobs_by_hand(platform, destination)

    def may_use(self, own_object: Manifest, job: Manifest, runtime: Manifest | None) -> bool:
        if own_object["kind"] == PRIORITY_CLASS.name or runtime is None:
            return True
        if all(pod.get("schedulerName") != names.SCHEDULER_NAME for pod in templates.pod_specs(runtime)):
            return False
        name = own_object["metadata"]["name"]
        if own_object["kind"] == "Topology":
            return bool(annotation(runtime["spec"].get("template"), names.TOPOLOGY) == name)
        # A parent goes only with its children, or once they have left it.
        own = dig(job, "metadata", "labels", names.QUEUE_LABEL)
        pod_labels = (
            dig(each, "template", "spec", "template", "metadata", "labels")
            for each in templates.jobs(runtime["spec"])
        )
        # The TrainJob's label overrides its pods'.
        queues = {own} if own else {dig(labels, names.QUEUE_LABEL) for labels in pod_labels} - {None}
        return bool(annotation(own_object, FOR_NAMESPACE)) and (name in queues or not queues)
