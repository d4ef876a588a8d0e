"""What the PodGroup schedulers share: the gang is exactly the pods that start together."""

from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.pods import dig
from trainstack.kube.schema import INT32, NOTHING_ELSE, QUANTITIES, TEXT, any_value, kind_shape
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.queues import ClusterView, Queues, Undecided
from trainstack.trainer import model, stages, templates
from trainstack.trainer.build import Build, PodGroup, PodSet

POD_GROUP_SHAPE = kind_shape(
    {
        "minMember": INT32,
        "minResources": QUANTITIES,
        "networkTopology": {"mode": TEXT, "highestTierAllowed": INT32, **NOTHING_ELSE},
        "queue": TEXT,
        **any_value("priorityClassName scheduleTimeoutSeconds"),
        **NOTHING_ELSE,
    }
)


class GangQueues(Queues):
    """The PodGroups of one such scheduler. A subclass says how pods join one."""

    #: Its key under podGroupPolicy, and its PodGroup's API group.
    policy: str
    pod_group_shape = POD_GROUP_SHAPE
    api_group: str
    #: Whether a pod names its PodGroup in "labels" or "annotations", and under which key.
    member_mark: tuple[str, str]
    #: It is a plugin of kube-scheduler: a cluster's default scheduler may have it, and it sees no ended pod.
    is_plugin = False
    #: The queue of a PodGroup that names none.
    default_queue: str | None = None

    def __init__(self, cluster_view: ClusterView) -> None:
        super().__init__(cluster_view)
        self._pod_groups: dict[tuple[str, str], Manifest] = {}
        for manifest in cluster_view.of_kind(self.api_group, "PodGroup"):
            self.add(manifest)

    def add(self, manifest: Manifest) -> None:
        if manifest["apiVersion"].startswith(f"{self.api_group}/"):
            metadata = manifest["metadata"]
            self._pod_groups[metadata.get("namespace", "default"), metadata["name"]] = manifest

    def own_group(self, build: Build) -> PodGroup | None:
        """The job's PodGroup, if it is one of this scheduler's."""
        return build.pod_group if build.pod_group and build.pod_group.scheduler == self.policy else None

    def _joins(self, pod_set: PodSet) -> str | None:
        """The name of the PodGroup that the pods ask for themselves."""
        section, key = self.member_mark
        return pod_set.metadata(section).get(key)

    def pod_group(self, build: Build) -> PodGroup | Undecided | None:
        name = self._joins(build.main) if build.main else None
        if not name:
            return None
        manifest = self._pod_groups.get((build.namespace, name))
        if manifest is None:
            return Undecided(f"PodGroup {name}")
        spec = manifest.get("spec", {})
        return PodGroup(
            self.policy,
            min_member=spec.get("minMember", 1),
            min_resources=quantity.parse_all(spec.get("minResources")),
            members=tuple(pod_set for pod_set in build.pod_sets if self._joins(pod_set) == name),
            queue=self.default_queue and spec.get("queue", self.default_queue),
            manifest=manifest,
        )


@dataclass(frozen=True)
class Split:
    """The pod sets of a runtime that starts in stages, divided into the gang and the rest.

    Trainer's own PodGroup would count them all, and deadlock.
    """

    members: dict[str, PodSet]
    others: dict[str, PodSet]
    #: The others all start before the gang, take no GPUs, and are counted in full by Trainer. Its PodGroup
    #: then serves a scheduler that counts the pods which another has placed.
    others_only_prepare: bool = False

    def pod_group_spec(self) -> Manifest:
        """The minMember and minResources of a PodGroup of the members alone."""
        members = self.members.values()
        reserved = quantity.total((member.pods, member.requests) for member in members)
        return {
            "minMember": sum(member.pods for member in members),
            "minResources": quantity.spell_all(reserved),
        }


def _is_staged(spec: Manifest) -> bool:
    jobs = templates.jobs(spec)
    in_order = dig(spec, "template", "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
    return (in_order and len(jobs) > 1) or any(job.get("dependsOn") or "replicas" in job for job in jobs)


def split(platform: Platform, spec: Manifest, nodes: int) -> Split | None:
    """Divide a runtime's pods into the gang and the rest; None where Trainer's PodGroup equals the gang."""
    if not _is_staged(spec):
        return None
    job = {"metadata": {"name": "job"}, "spec": {"trainer": {"numNodes": nodes}}}
    build = model.predict(platform.release, {"spec": spec}, job)
    members = stages.starts_with(build, build.main) if build.main else []
    others = [pod_set for pod_set in build.pod_sets if pod_set not in members]
    earlier = stages.predecessors(build.pod_sets)[build.main.name] if build.main else {}
    return Split(
        {member.name: member for member in members},
        {other.name: other for other in others},
        others_only_prepare=all(each.pods == each.count for each in build.pod_sets)
        and all(other.name in earlier and not quantity.gpus(other.requests) for other in others),
    )


def scheduled_by(job: Manifest, scheduler_name: str | None, metadata: Manifest | None = None) -> Manifest:
    """Send a replicatedJob's pods to a scheduler, or with None to the default one, and add metadata."""
    pod = {key: value for key, value in templates.pod(job).items() if key != "schedulerName"}
    job = templates.with_pod(job, {**pod, "schedulerName": scheduler_name} if scheduler_name else pod)
    return templates.patched(job, {"metadata": metadata}) if metadata else job


def without_policy(spec: Manifest) -> Manifest:
    """The runtime's spec without podGroupPolicy, so that Trainer makes no PodGroup."""
    return {key: value for key, value in spec.items() if key != "podGroupPolicy"}
