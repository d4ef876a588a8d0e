"""Kueue, which admits a job by quota and then lets it start."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from trainstack.findings import Finding, Manifest
from trainstack.kube.merge import merge, nest
from trainstack.kube.names import CHANNEL_CLASS, CHANNEL_RESOURCE
from trainstack.kube.objects import annotation
from trainstack.schedulers.kueue import (
    admitted_pods,
    by_hand,
    fallback,
    lost_nodes,
    model,
    names,
    objects,
    releases,
    rules,
    topology,
)
from trainstack.schedulers.kueue.queues import KueueQueues
from trainstack.schedulers.kueue.status import KueueObserver, named_queue
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import BatchScheduler, ConfigFile, JobFields, Kind, PreparedRuntime
from trainstack.schedulers.queues import PREEMPTIBLE, preemptible_queue
from trainstack.trainer import releases as trainer_releases
from trainstack.trainer.checks import checks_in

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool
    from trainstack.spec.cluster import Spec


class Kueue(BatchScheduler):
    """The scheduler of `kind: kueue`."""

    enforces_quota = True
    queues = KueueQueues
    observer = KueueObserver()
    checks = checks_in(rules, admitted_pods, topology)
    knows_topology = True
    reclaims = True
    requests_nodes = True
    admits_to_existing_nodes = True
    falls_back = True
    frees_lost_pods = True
    # For a pod whose node, which Kueue chose by topology, has been tainted since.
    interruption_conditions = ("TerminatedByKueue",)
    settings = ("pods_ready_timeout",)
    queue_label = names.QUEUE_LABEL
    priority_label = names.PRIORITY_LABEL
    gates = (f"{names.GROUP}/topology", f"{names.GROUP}/admission")
    job_labels = (names.QUEUE_LABEL, names.PRIORITY_LABEL, PREEMPTIBLE)
    kinds = (
        Kind(names.API, "Topology", is_referred_to=True),
        Kind(names.API, "ResourceFlavor", is_referred_to=True),
        Kind(names.API, "Cohort", is_referred_to=True),
        Kind(names.API, "ProvisioningRequestConfig", is_referred_to=True),
        Kind(names.API, "AdmissionCheck", is_referred_to=True),
        Kind(names.API, "WorkloadPriorityClass"),
        Kind(names.API, "ClusterQueue"),
        Kind(
            names.API,
            "LocalQueue",
            fixed_field=("spec", "clusterQueue"),
            is_team_queue=True,
            is_namespaced=True,
        ),
    )
    shapes = model.SHAPES
    config_file = ConfigFile("controller_manager_config.yaml", f"{names.CONFIG_GROUP}/v1beta2")
    team_resources = MappingProxyType({names.GROUP: ("workloads", "localqueues")})
    fallback_obstacles = staticmethod(fallback.obstacles)
    refuse_lost_nodes = staticmethod(lost_nodes.refusals)
    faults_in_team = staticmethod(by_hand.of_team)
    faults_on_runtime = staticmethod(by_hand.of_runtime)

    def chart_values(self, spec: Spec, pools: Sequence[Pool]) -> Manifest:
        settings: Manifest = {"waitForPodsReady": {"timeout": spec.scheduler.pods_ready_timeout}}
        if any(pool.nvlink_level for pool in pools):
            # Kueue admits no pod that claims a device of a class that it has no name for.
            mapping = {"name": CHANNEL_RESOURCE, "deviceClassNames": [CHANNEL_CLASS]}
            settings["resources"] = {"deviceClassMappings": [mapping]}
        trainer = trainer_releases.find(spec.trainer.version)
        if spec.scheduler.reclaim and trainer and releases.shares_fairly(trainer):
            strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
            settings["fairSharing"] = {"preemptionStrategies": strategies}
        values = nest(settings, "managerConfig", "controllerManagerConfigYaml")
        return dict(merge(values, lost_nodes.chart_values(spec)))

    def objects(self, platform: Platform) -> list[Manifest]:
        return objects.of_platform(platform)

    def refuse_platform(self, platform: Platform, made: list[Manifest]) -> Iterator[Finding]:
        if platform.scheduler_version:
            yield from releases.mismatch(
                platform.release, platform.scheduler_version, None, ("scheduler", "version")
            )
        yield from objects.past_limits(made)

    def prepare_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> PreparedRuntime:
        spec = objects.bound_to_flavor(platform, destination, spec)
        return PreparedRuntime(lost_nodes.prepared(spec, destination.lost_node_seconds))

    def job_fields(self, destination: Destination, *, suspend: bool) -> JobFields:
        queue = preemptible_queue(str(destination.team)) if destination.preemptible else destination.team
        labels = {
            names.QUEUE_LABEL: names.SUSPENDED_QUEUE if suspend else queue,
            names.PRIORITY_LABEL: destination.priority,
            PREEMPTIBLE: "true" if destination.preemptible else None,
        }
        return JobFields({key: value for key, value in labels.items() if value})

    def is_suspended(self, job: Manifest) -> bool | None:
        queue = named_queue(job)
        return queue == names.SUSPENDED_QUEUE if queue else None

    def may_use(self, own_object: Manifest, job: Manifest, runtime: Manifest | None) -> bool:
        queue, name = named_queue(job), own_object["metadata"]["name"]
        if annotation(own_object, PREEMPTIBLE):
            return queue == name or PREEMPTIBLE in job["metadata"].get("labels", ())
        # A suspended job does not say which queue it will return to.
        if queue in (None, names.SUSPENDED_QUEUE):
            return queue is not None
        if own_object["kind"] == "ClusterQueue":
            # It has the name of its team's LocalQueue.
            return queue in (name, names.DEFAULT_QUEUE)
        return bool(own_object["kind"] != "LocalQueue" or queue == name)

    def as_updated(self, wanted: Manifest, live: Manifest) -> Manifest:
        """Keep the job in its queue: Kueue refuses another for a job that runs, and any for one that had none."""
        wanted_queue, live_queue = named_queue(wanted), named_queue(live)
        suspends_or_resumes = live_queue and names.SUSPENDED_QUEUE in (wanted_queue, live_queue)
        if not wanted_queue or suspends_or_resumes:
            return wanted
        labels, spec = dict(wanted["metadata"]["labels"]), wanted["spec"]
        if live_queue:
            labels[names.QUEUE_LABEL] = live_queue
        else:
            labels = {key: value for key, value in labels.items() if key not in self.job_labels}
            spec = {**spec, "suspend": True} if wanted_queue == names.SUSPENDED_QUEUE else spec
        metadata = {key: value for key, value in {**wanted["metadata"], "labels": labels}.items() if value}
        return {**wanted, "metadata": metadata, "spec": spec}
