"""The operators and queues that share pools among teams."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pulumi

from trainstack.args import ClusterArgs, SchedulerKeywords
from trainstack.engine import arguments
from trainstack.engine.arguments import ComponentCall, as_run_errors
from trainstack.engine.composition import Composition
from trainstack.engine.deployment import Deployment
from trainstack.engine.inputs import Inputs
from trainstack.findings import Invalid
from trainstack.gpu_pool import GpuPool
from trainstack.plan import Plan, Planner
from trainstack.plan.renames import Renames
from trainstack.spec import validation
from trainstack.spec.cluster import SchedulerSpec
from trainstack.spec.source import Source
from trainstack.team import Team

#: The cluster file's keys that a Scheduler does not take, each with what to do instead.
_NOT_TAKEN = {
    "jobs": "declare each with TrainJob, or use TrainingPlatform",
    "runtimes": "declare each with TrainingRuntime, or use TrainingPlatform",
    "include": "use TrainingPlatform",
    "scheduler": "pass its keys, such as `kind`, as arguments",
}


class Scheduler(pulumi.ComponentResource):
    """The operators and queues that share pools among teams on one cluster."""

    provider: pulumi.ProviderResource
    """The Kubernetes provider, for resources of your own on the same cluster."""

    def __init__(
        self,
        name: str,
        *,
        cluster: ClusterArgs,
        pools: Sequence[GpuPool],
        teams: Sequence[Team],
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[SchedulerKeywords],
    ) -> None:
        """Check the platform against the live cluster, and register it with its pools and teams.

        :param name: The component's name, which marks the objects as this stack's.
        :param cluster: The cluster, and how to reach it.
        :param pools: Every pool, the one for the operators included.
        :param teams: The teams that share the pools.
        :param opts: Pulumi's options. A Kubernetes provider among them chooses the cluster.
        :param settings: The keys of the cluster file's `scheduler`, and top-level keys such as `trainer`.
        """
        call, inputs = ComponentCall(), Inputs()
        with as_run_errors():
            data = inputs.resolve({**_as_sections(settings, call), "cluster": cluster})
            arguments.follow_provider(data["cluster"], opts, inputs, call)
            source = Source({**data, "pools": {}, "teams": {}}, {(): call.origin}, from_python=True)
            parts = _listed(call, "pools", pools, GpuPool) + _listed(call, "teams", teams, Team)
            for part in (each._part for each in parts):
                part.call.add_to(source)
                source.data[part.path[0]][part.path[1]] = part.spec
                inputs.include(part.inputs)
            planners: list[Planner] = []

            def make_plan(renames: Renames) -> Plan:
                planners.append(_plan(source, renames))
                return planners[-1].plan

            deployment = Deployment(name, make_plan, source, inputs, opts, is_composed=True)
            for part in (each._part for each in parts):
                deployment.refuse_other_provider(part.call, part.opts)

            super().__init__("trainstack:index:Scheduler", name, None, opts)
            parents = {each._part.path: each for each in parts}
            deployment.register_platform(self, parents)
        self._composition, workloads = (
            Composition(planners[-1], deployment, self, parents),
            deployment.workloads,
        )
        self.provider = workloads.provider
        for team in teams:
            team._namespace_name = workloads.namespace_name(team.name)
        self.register_outputs({})


def _as_sections(settings: Mapping[str, Any], call: ComponentCall) -> dict[str, Any]:
    """Arrange the keyword arguments as the cluster file has them."""
    for key, remedy in _NOT_TAKEN.items():
        if key in settings:
            raise call.error((key,), f"a Scheduler takes no `{key}`", remedy)
    own_keys = {key for name, field in SchedulerSpec.model_fields.items() for key in (name, field.alias)}
    top_level = {key: value for key, value in settings.items() if key not in own_keys}
    return {**top_level, "scheduler": {key: value for key, value in settings.items() if key in own_keys}}


def _listed(
    call: ComponentCall, key: str, parts: Sequence[GpuPool | Team], kind: type
) -> list[GpuPool | Team]:
    """Return the components of a list argument, each once."""
    if not isinstance(parts, Sequence):
        raise call.error(
            (key,), f"expected a list, found {type(parts).__name__}", f"list each {kind.__name__}"
        )
    for part in parts:
        call.require((key,), part, kind)
    return list(dict.fromkeys(parts))


def _plan(source: Source, renames: Renames) -> Planner:
    """Plan the platform, which has no runtime or job yet."""
    spec, findings, broken = validation.validate(source)
    try:
        planner = Planner(spec, source, broken, renames)
    except Invalid as error:
        raise Invalid(map(source.locate, [*findings, *error.findings])) from None
    planner.plan.platform_findings += map(source.locate, findings)
    return planner
