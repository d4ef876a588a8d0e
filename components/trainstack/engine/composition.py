"""The runtimes and jobs that a program adds to a Scheduler, one call at a time.

Whether a job was removed or renamed is known only once the program has declared them all. So the check for both
runs at the program's end, and a job that may be another under a new name is held back until then.
"""

import asyncio

import pulumi

from trainstack.engine import arguments, internals
from trainstack.engine.arguments import ComponentCall, as_run_errors
from trainstack.engine.deployment import Deployment
from trainstack.engine.foundation import Parents
from trainstack.plan import Planner, pipeline
from trainstack.runs.comparison import ComparedJob
from trainstack.spec import job_names
from trainstack.spec.fences import Fences
from trainstack.spec.jobs import JobSpec
from trainstack.spec.source import JobPart

JOB_TYPE = "trainstack:index:TrainJob"
#: A program that awaits something which depends on a held job would never end.
_HOLD_SECONDS = 600


class Composition:
    """What the components of one Scheduler share."""

    def __init__(
        self, planner: Planner, deployment: Deployment, root: pulumi.Resource, parts: Parents
    ) -> None:
        self.planner, self.deployment, self.workloads = planner, deployment, deployment.workloads
        self._root, self._parts = root, parts
        self._fences = Fences(planner.plan.spec, deployment.source)
        #: Where a job that has left the program may have had its parent.
        self._job_parents = {None, deployment.opts.parent}
        #: By name of a job, the team whose call came first.
        self._first_team: dict[str, str] = {}
        self._held: list[asyncio.Future[list[pulumi.Resource]]] = []
        self._maybe_renamed: list[ComparedJob] = []
        self._is_declaring = internals.at_end_of_program(self)

    def declare(self, call: ComponentCall, opts: pulumi.ResourceOptions | None) -> None:
        """Take note of a runtime's or a job's call and options."""
        call.add_to(self.deployment.source)
        self.deployment.inputs.note_options(call.path, opts)
        if arguments.kubernetes_provider(opts) is not self.workloads.provider:
            self.deployment.refuse_other_provider(call, opts)

    def check_fence(self, call: ComponentCall, team: str) -> None:
        """Refuse a job's call from a file that the teams' `jobs_from` do not let declare it."""
        self.deployment.report(self._fences.of_job(JobPart(call.origin, str(call.path[1]), {}), team))

    def require_part(
        self, call: ComponentCall, key: str, path: tuple[str, str], part: pulumi.Resource
    ) -> None:
        """Refuse a pool or a team that only has the name of one of the Scheduler's."""
        if self._parts.get(path, part) is not part:
            message = f"the Scheduler has another {key} named {path[1]}"
            raise call.error((key,), message, f"pass the one in the Scheduler's `{path[0]}`")

    def key_of_job(self, team: str, name: str) -> str:
        """Return the key of a job's call: its name, or TEAM/NAME where another team's call has taken the name.

        Only the job's component is named by the key. Its resources are named by namespace and name, so the order of
        the calls does not matter to the cluster.
        """
        has_name = self._first_team.setdefault(name, team) == team
        return name if has_name else job_names.qualified(team, name)

    def with_implied_after(
        self, call: ComponentCall, job: JobSpec, opts: pulumi.ResourceOptions | None
    ) -> JobSpec:
        """Add to a job's `after` the jobs with `waitFor: finish` that it depends on.

        Pulumi alone waits for such a job only in the `up` that submits it, and would go on in the next.
        """
        awaited = self.deployment.pipeline.awaited_jobs
        if not awaited:
            return job
        listed = internals.wait(pulumi.Output.from_input((opts and opts.depends_on) or []).future()) or []
        given = [
            *(listed if isinstance(listed, list) else [listed]),
            *self.deployment.inputs.dependencies(call.path),
        ]
        found = [earlier for each in internals.with_descendants(given) for earlier in awaited.get(each, ())]
        implied = pipeline.references(self.planner.plan, found)
        return job.model_copy(update={"after": [*(job.after or ()), *implied]}) if implied else job

    def options_of_jobs(
        self, jobs: list[ComparedJob], opts: pulumi.ResourceOptions | None
    ) -> pulumi.ResourceOptions | None:
        """Return the options of the component of a job or a sweep, which hold it back if it may be renamed."""
        self._job_parents.add(opts.parent if opts else None)
        suspects = list(filter(self.deployment.comparison.renamed, jobs))
        if not suspects:
            return opts
        self._maybe_renamed += suspects
        if not self._is_declaring:
            self._refuse_renamed()
        loop = asyncio.get_event_loop()
        released: asyncio.Future[list[pulumi.Resource]] = loop.create_future()
        self._held.append(released)
        stuck = pulumi.RunError(
            f"cannot tell whether {suspects[0].job.name} is an earlier job under a new name: the program has not ended\n"
            "  fix: declare it after the job that has the same definition, or raise its `run`"
        )
        loop.call_later(_HOLD_SECONDS, self._release, stuck)
        # A component's children are registered only after the component is.
        hold = pulumi.ResourceOptions(depends_on=pulumi.Output.from_input(released))
        return pulumi.ResourceOptions.merge(opts, hold)

    def _refuse_renamed(self) -> None:
        """Raise Invalid if a held job still does the work of an earlier one that the program has not declared."""
        comparison = self.deployment.comparison
        refused = ((each.job, comparison.renamed(each)) for each in self._maybe_renamed)
        self.deployment.report(comparison.to_show((job, [found]) for job, found in refused if found))

    def _release(self, error: BaseException | None) -> None:
        """Let the held jobs be registered, or fail them with the error."""
        while self._held:
            if error:
                self._held.pop().set_exception(error)
            else:
                self._held.pop().set_result([])

    def after_last_statement(self, failure: BaseException | None) -> None:
        """Release the held jobs, unless one is a renamed job or the program failed."""
        self._is_declaring = False
        if failure:
            self._release(failure)
            self.deployment.pipeline.give_up()
            return
        try:
            with as_run_errors():
                self._refuse_renamed()
        except Exception as refusal:
            self._release(refusal)
            raise
        self._release(None)

    def after_last_resource(self) -> None:
        """Refuse removed jobs or let go of them, and keep their claims.

        Until the last resource is registered, an `apply` could still declare a job.
        """
        comparison = self.deployment.comparison
        comparison.close()
        with as_run_errors():
            self.deployment.report(comparison.removal_findings)
        self.deployment.announce_removals()
        # A removed job's claim was the child of the job's component. Only the types in a parent's URN count.
        aliases = [
            pulumi.Alias(parent=pulumi.create_urn("job", JOB_TYPE, each)) for each in self._job_parents
        ]
        self.deployment.finish(self._root, aliases)
