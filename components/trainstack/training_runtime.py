"""A runtime that jobs run on."""

from collections.abc import Sequence
from typing import Unpack

import pulumi

from trainstack.args import TrainingRuntimeKeywords
from trainstack.engine.arguments import ComponentCall, as_run_errors
from trainstack.engine.composition import Composition
from trainstack.findings import Invalid
from trainstack.gpu_pool import GpuPool
from trainstack.scheduler import Scheduler
from trainstack.spec.jobs import RuntimeSpec
from trainstack.team import Team


class TrainingRuntime(pulumi.ComponentResource):
    """A recipe or a spec of your own, placed on a pool and published as a ClusterTrainingRuntime."""

    name: str
    """The ClusterTrainingRuntime's name."""

    def __init__(
        self,
        name: str,
        *,
        scheduler: Scheduler,
        pool: GpuPool | Sequence[GpuPool],
        teams: Sequence[Team | str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[TrainingRuntimeKeywords],
    ) -> None:
        """Check the runtime against the live cluster, and register it.

        :param name: The runtime's name.
        :param scheduler: The platform that it belongs to.
        :param pool: The pool that its pods run on, or several in order of preference. Each is the scheduler's.
        :param teams: The teams that may use it, or their names. Default: all; if it has a secret Output,
            those that declare a job on it.
        :param opts: Pulumi's options.
        :param settings: The keys of a runtime in the cluster file, with either `recipe` or `spec`.
        """
        call = ComponentCall(("runtimes", name))
        with as_run_errors():
            call.require(("scheduler",), scheduler, Scheduler)
            pools = list(pool) if isinstance(pool, Sequence) else [pool]
            for each in pools:
                call.require(("pool",), each, GpuPool)
            composition = scheduler._composition
            deployment = composition.deployment
            for each in pools:
                composition.require_part(call, "pool", each._part.path, each)
            composition.declare(call, opts)
            keys = {
                **settings,
                "pool": [each.name for each in pools],
                "teams": _names(call, teams, composition),
            }
            spec = call.parse(RuntimeSpec, keys, deployment.inputs)
            findings = composition.planner.add_runtime(name, spec)
            if name not in composition.planner.plan.runtimes:
                raise Invalid(findings)
            shared = deployment.add_runtime(name)

            super().__init__("trainstack:index:TrainingRuntime", name, None, opts)
            composition.workloads.runtimes.shared(name, shared, self)
        self.name, self._composition = name, composition
        self.register_outputs({})


def _names(call: ComponentCall, teams: object, composition: Composition) -> object:
    """Spell the components in `teams` as a cluster file would. The model refuses whatever else is wrong."""
    listed = [teams] if isinstance(teams, Team) else teams
    if not isinstance(listed, list | tuple):
        return listed
    for each in listed:
        if isinstance(each, Team):
            composition.require_part(call, "team", each._part.path, each)
    return [each.name if isinstance(each, Team) else each for each in listed]
