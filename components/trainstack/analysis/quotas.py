"""A namespace's ResourceQuotas, which admit a job as a queue does: now, once others finish, or never."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from trainstack.analysis.devices import Devices
from trainstack.findings import KeyPath, Manifest, Rule
from trainstack.kube import references, resource_quota
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources, parse_all, spell, total
from trainstack.kube.resource_quota import LimitDefaults
from trainstack.schedulers.queues import Answer, ClusterView, Granted, NeverAdmitted, Queues, Waits
from trainstack.trainer import stages
from trainstack.trainer.build import TRAINER_PATH, Build, PodSet

EXCEEDS_RESOURCE_QUOTA = Rule(
    "resource-quota-exceeded",
    "error",
    "The namespace's ResourceQuota refuses some of the pods that must run together, or an object of the job.",
    "raise the quota, or shrink the job",
    effect="no-room",
    without_runtime="likely",
)


class ResourceQuotas(Queues):
    """The ResourceQuotas of every namespace, with what the admitted jobs hold of them."""

    def __init__(
        self, cluster_view: ClusterView, container_limits: Mapping[str, list[Manifest]], devices: Devices
    ) -> None:
        super().__init__(cluster_view)
        self._container_limits, self._devices = container_limits, devices
        self._by_namespace: dict[str, list[Manifest]] = defaultdict(list)
        for quota in cluster_view.of_kind("", "ResourceQuota"):
            self._by_namespace[quota["metadata"].get("namespace", "default")].append(quota)
        classes = cluster_view.of_kind("scheduling.k8s.io", "PriorityClass")
        default = next((each["metadata"]["name"] for each in classes if each.get("globalDefault")), None)
        self._default_priority = {"priorityClassName": default} if default else {}

    def of(self, build: Build) -> Sequence[Manifest]:
        """The quotas of the job's namespace."""
        return self._by_namespace.get(build.namespace, ())

    def defaults(self, build: Build) -> LimitDefaults:
        """What the LimitRanges of the job's namespace give its containers."""
        return LimitDefaults.of(self._container_limits.get(build.namespace, ()))

    def covered(self, build: Build, quota: Manifest, pod_sets: Sequence[PodSet]) -> list[PodSet]:
        """Those of the pod sets whose pods count against the quota."""
        defaults = self.defaults(build)
        return [
            each
            for each in pod_sets
            if each.pods and resource_quota.covers(quota, self._default_priority | each.pod, defaults)
        ]

    def admit(self, build: Build, queue: str, training: Sequence[PodSet]) -> Answer:
        """Whether the quotas of the job's namespace, which is `queue`, admit the job."""
        charges: dict[Hashable, int] = {}
        waits = None
        for quota in self.of(build):
            name = quota["metadata"]["name"]
            phases = [self._while_running(build, quota, phase) for phase in stages.phases(build)]
            lasting = total(self._until_deleted(build, quota))
            # A job that has a status was submitted, and so is part of what the quota's own status counts.
            reported = {} if build.job.get("status") else parse_all(dig(quota, "status", "used"))
            for key, hard in parse_all(dig(quota, "spec", "hard")).items():
                needed = lasting.get(key, 0) + max(phase.get(key, 0) for phase in phases)
                held = self.used[queue, name, key]
                # What other jobs keep after they end does not come back by waiting.
                kept = held if key in lasting else 0
                if needed and needed + kept > hard:
                    return _refusal(build, name, key, needed, kept, hard)
                if needed and needed + max(held, reported.get(key, 0)) > hard:
                    waits = Waits(f"{key} of ResourceQuota {name} is in use")
                charges[queue, name, key] = lasting.get(key, 0) + phases[0].get(key, 0)
        return waits or Granted(charges)

    def _while_running(self, build: Build, quota: Manifest, phase: Sequence[PodSet]) -> Resources:
        defaults = self.defaults(build)
        usage = []
        for pod_set in self.covered(build, quota, phase):
            usage.append((pod_set.pods, resource_quota.pod_usage(pod_set.pod, pod_set.requests, defaults)))
            if not resource_quota.scopes(quota):
                usage.append((pod_set.pods, self._devices.quota_usage(build.namespace, pod_set.pod)))
        return total(usage)

    def _until_deleted(self, build: Build, quota: Manifest) -> Iterator[tuple[int, Resources]]:
        """The objects that outlast the pods' running, as so many times a usage."""
        for pod_set in self.covered(build, quota, build.pod_sets):
            yield pod_set.pods, {"count/pods": UNIT}
        if resource_quota.scopes(quota):
            return
        yield 1, {"count/trainjobs.trainer.kubeflow.org": UNIT, "count/jobsets.jobset.x-k8s.io": UNIT}
        made = ["secrets", "configmaps"] if build.policy == "mpi" else []
        if dig(build.job_set, "network", "enableDNSHostnames") is not False:
            made.append("services")
        yield 1, {key: UNIT for kind in made for key in (kind, f"count/{kind}")}
        for policy in build.job_set.get("volumeClaimPolicies", ()):
            for claim in policy.get("templates", ()):
                yield 1, resource_quota.claim_usage(claim.get("spec", {}))
        for pod_set in build.pod_sets:
            yield pod_set.replicas, {"count/jobs.batch": UNIT}
            for spec, _ in references.claim_templates(pod_set.pod, pod_set.pod_path):
                yield pod_set.pods, resource_quota.claim_usage(spec)


def _refusal(build: Build, quota: str, key: str, needed: int, kept: int, hard: int) -> NeverAdmitted:
    message = f"needs {spell(needed)} of {key}; ResourceQuota {quota} allows {spell(hard)}"
    if kept:
        message += f", and earlier jobs keep {spell(kept)} until they are deleted"
    remedy = f"raise {key} to {spell(needed + kept)}, or shrink the job"
    path: KeyPath = (*TRAINER_PATH, "numNodes") if build.trainer else ("metadata", "name")
    return NeverAdmitted(EXCEEDS_RESOURCE_QUOTA.on(build.job, path, message, remedy))
