"""One training job."""

from typing import Unpack

import pulumi

from trainstack.args import TrainJobKeywords
from trainstack.engine.arguments import Call, as_run_errors
from trainstack.engine.composition import JOB_TYPE
from trainstack.engine.results import summary
from trainstack.spec.jobs import JobSpec
from trainstack.team import Team
from trainstack.training_runtime import TrainingRuntime


class TrainJob(pulumi.ComponentResource):
    """One job of a team, on a runtime pinned for it."""

    name: str
    """The TrainJob's name."""
    job_name: pulumi.Output[str]
    """The TrainJob's name. A resource that takes it depends on the TrainJob."""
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

    def __init__(
        self,
        name: str,
        *,
        team: Team,
        runtime: TrainingRuntime,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Unpack[TrainJobKeywords],
    ) -> None:
        """Check that the job can start and that it loses no run, and register it.

        :param name: The job's name.
        :param team: The team whose namespace and quota it uses.
        :param runtime: The runtime that it runs on.
        :param opts: Pulumi's options.
        :param settings: The keys of a job in the cluster file.
        """
        call = Call(("jobs", name))
        with as_run_errors():
            call.require(("team",), team, Team)
            call.require(("runtime",), runtime, TrainingRuntime)
            composition = runtime._composition
            deployment = composition.deployment
            composition.require_part(call, "team", team._part.path, team)
            composition.declare(call, opts)
            keys = {**settings, "team": team.name, "runtime": runtime.name}
            job = composition.planner.add_job(name, call.parse(JobSpec, keys, deployment.inputs))
            [submission] = deployment.submissions([job])
            deployment.report(submission.findings)

            super().__init__(JOB_TYPE, name, None, composition.options_of_job(job, opts))
            self.job_name = composition.workloads.job(job, submission, self)
        self.name = name
        vars(self).update(outputs := summary(job))
        self.register_outputs(dict(outputs))
