"""One training job, or a sweep of them."""

from collections.abc import Sequence
from typing import Unpack

import pulumi

from trainstack.args import TrainJobKeywords
from trainstack.engine.arguments import ComponentCall, as_run_errors, summary
from trainstack.engine.composition import JOB_TYPE, Composition
from trainstack.plan.result import with_runs
from trainstack.spec import job_names
from trainstack.spec.jobs import JobSpec
from trainstack.team import Team
from trainstack.training_runtime import TrainingRuntime


class TrainJob(pulumi.ComponentResource):
    """One job of a team; with `sweep`, one for each combination of values."""

    name: str
    """The TrainJob's name, or the sweep's."""
    job_name: pulumi.Output[str]
    """The TrainJob's name, or the sweep's. A resource that takes it depends on every TrainJob."""
    job_names: dict[str, pulumi.Output[str]]
    """The name of each TrainJob. A resource that takes one of the Outputs depends on that TrainJob."""
    namespace: str
    """The namespace of its team."""
    pods: int
    """The pods of its gang."""
    gpus: int
    """The GPUs of its gang."""
    queue: str | None
    """The queue that it waits in, if the scheduler has queues."""
    pool: str
    """The pool that it runs on."""
    _composition: Composition
    _reference: str

    def __init__(
        self,
        name: str,
        *,
        team: Team,
        runtime: TrainingRuntime,
        after: "Sequence[TrainJob | pulumi.Input[str]] | None" = None,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[TrainJobKeywords],
    ) -> None:
        """Check that the job can start and that it loses no run, and register it.

        :param name: The job's name, alone or as TEAM/NAME, which no other job of its team has.
        :param team: The team whose namespace and quota it uses.
        :param runtime: The runtime that it runs on.
        :param after: Jobs or sweeps that must be complete before it is submitted, or their names.
        :param opts: Pulumi's options.
        :param settings: The keys of a job in the cluster file.
        """
        call = ComponentCall(("jobs", name))
        with as_run_errors():
            call.require(("team",), team, Team)
            call.require(("runtime",), runtime, TrainingRuntime)
            composition = runtime._composition
            deployment = composition.deployment
            composition.require_part(call, "team", team._part.path, team)
            if job_names.team_of(name) not in ("", team.name):
                message = f"the job's name says team {job_names.team_of(name)}, and `team` is {team.name}"
                raise call.error(("team",), message, "correct one, or leave the team out of the name")
            key = composition.key_of_job(team.name, name)
            call.path = ("jobs", key)
            composition.declare(call, opts)
            composition.check_fence(call, team.name)
            keys = {**settings, "team": team.name, "runtime": runtime.name}
            keys |= {} if after is None else {"after": _references(call, after, composition)}
            spec = composition.with_implied_after(call, call.parse(JobSpec, keys, deployment.inputs), opts)
            jobs = composition.planner.declare(key, spec)
            composition.planner.pipeline.link(jobs)
            planned = [composition.planner.add_job(job) for job in jobs]
            compared = deployment.add_jobs(planned)

            composition.workloads.runtimes.serve(runtime.name)
            super().__init__(JOB_TYPE, key, None, composition.options_of_jobs(compared, opts))
            registered = deployment.pipeline.register(compared, self)
            self.job_names = {each.job.name: registered[each.job.key] for each in compared}
        self.name = job_names.name_of(name)
        self._composition, self._reference = composition, job_names.qualified(team.name, self.name)
        self.job_name = pulumi.Output.all(*self.job_names.values()).apply(lambda _: self.name)
        vars(self).update(outputs := summary(with_runs(planned)[0]))
        self.register_outputs(dict(outputs))


def _references(call: ComponentCall, after: object, composition: Composition) -> object:
    """Spell the components in `after` as a cluster file would. The model refuses whatever else is wrong."""
    listed = [after] if isinstance(after, TrainJob) else after
    if not isinstance(listed, list | tuple):
        return listed
    for index, each in enumerate(listed):
        if isinstance(each, TrainJob) and each._composition is not composition:
            raise call.error(
                ("after", index), f"{each.name} belongs to another Scheduler", "use one for both"
            )
    return [each._reference if isinstance(each, TrainJob) else each for each in listed]
