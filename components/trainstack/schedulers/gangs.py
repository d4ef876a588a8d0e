"""What the PodGroup schedulers share: the gang is exactly the pods that start together."""

from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import quantity
from trainstack.kube.pods import dig
from trainstack.schedulers.platform import Platform
from trainstack.trainer import model, stages, templates
from trainstack.trainer.build import PodSet


@dataclass(frozen=True)
class Split:
    """A runtime whose pods start in stages. Trainer's own PodGroup would count them all, and deadlock."""

    members: dict[str, PodSet]
    others: dict[str, PodSet]

    def pod_group_spec(self) -> Manifest:
        members = self.members.values()
        reserved = quantity.total((member.pods, member.requests) for member in members)
        return {
            "minMember": sum(member.pods for member in members),
            "minResources": quantity.spell_all(reserved),
        }


def is_staged(spec: Manifest) -> bool:
    jobs = templates.jobs(spec)
    in_order = dig(spec, "template", "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
    return (in_order and len(jobs) > 1) or any(job.get("dependsOn") or "replicas" in job for job in jobs)


def split(platform: Platform, spec: Manifest, nodes: int | None) -> Split | None:
    """None where Trainer's PodGroup equals the gang."""
    if not is_staged(spec):
        return None
    job = {"metadata": {"name": "job"}, "spec": {"trainer": {"numNodes": nodes}}}
    build = model.predict(platform.release, {"spec": spec}, job)
    members = stages.starts_with(build, build.main) if build.main else []
    others = [pod_set for pod_set in build.pod_sets if pod_set not in members]
    return Split({member.name: member for member in members}, {other.name: other for other in others})


def scheduled_by(job: Manifest, scheduler_name: str | None, metadata: Manifest | None = None) -> Manifest:
    """None leaves the pods to the default scheduler."""
    pod = {key: value for key, value in templates.pod(job).items() if key != "schedulerName"}
    job = templates.with_pod(job, {**pod, "schedulerName": scheduler_name} if scheduler_name else pod)
    return templates.patched(job, {"metadata": metadata}) if metadata else job


def without_policy(spec: Manifest) -> Manifest:
    return {key: value for key, value in spec.items() if key != "podGroupPolicy"}
