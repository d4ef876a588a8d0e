"""The coscheduling plugin of scheduler-plugins, as a second scheduler: gangs, and no queues."""

from types import MappingProxyType

from trainstack.findings import Manifest
from trainstack.kube.objects import manifest
from trainstack.schedulers import gangs
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import BatchScheduler, PreparedRuntime
from trainstack.trainer import templates
from trainstack.trainer.checks import checks_in

GROUP = "scheduling.x-k8s.io"
API = f"{GROUP}/v1alpha1"
POLICY = "coscheduling"
SCHEDULER_NAME = "scheduler-plugins-scheduler"
MEMBER_LABEL = f"{GROUP}/pod-group"


class _PodGroups(gangs.GangQueues):
    policy = POLICY
    api_group = GROUP
    scheduler_name = SCHEDULER_NAME
    member_mark = ("labels", MEMBER_LABEL)
    is_plugin = True


class Coscheduling(BatchScheduler):
    """The scheduler of `kind: coscheduling`."""

    gang_policy = POLICY
    queues = _PodGroups
    checks = checks_in(gangs)
    pod_group_api = API
    shapes = MappingProxyType({(GROUP, "PodGroup"): gangs.POD_GROUP_SHAPE})
    team_resources = MappingProxyType({GROUP: ("podgroups",)})

    def prepare_runtime(
        self, platform: Platform, destination: Destination, spec: Manifest
    ) -> PreparedRuntime:
        spec = super().prepare_runtime(platform, destination, spec).spec
        settings = {"scheduleTimeoutSeconds": 60, **spec.get("podGroupPolicy", {}).get(POLICY, {})}
        split = gangs.split(platform, spec, destination.nodes)
        if split is None:
            spec = templates.each(spec, lambda job: gangs.scheduled_by(job, SCHEDULER_NAME))
            return PreparedRuntime({**spec, "podGroupPolicy": {POLICY: settings}})
        membership = {"labels": {MEMBER_LABEL: destination.job}} if destination.job else None

        def schedule(job: Manifest) -> Manifest:
            if job["name"] in split.members:
                return gangs.scheduled_by(job, SCHEDULER_NAME, membership)
            return gangs.scheduled_by(job, None)

        spec = templates.each(gangs.without_policy(spec), schedule)
        if not destination.job:
            return PreparedRuntime(spec)
        group = split.pod_group_spec() | settings
        return PreparedRuntime(
            spec, manifest(API, "PodGroup", destination.job, namespace=destination.namespace, spec=group)
        )
