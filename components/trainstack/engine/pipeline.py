"""Register each job with `after` only once its predecessors are complete.

A held job is not registered at all, so nothing that the engine does can create it. In an `up`, any other
is registered after its predecessors' own steps, and on a fresh reading of them: the engine may have left one
out under `--target`, or started it again under `--replace`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from uuid import uuid4

import pulumi

from trainstack.engine import internals
from trainstack.engine.applier import Applier
from trainstack.engine.arguments import as_run_errors
from trainstack.engine.results import name_output
from trainstack.engine.successors import Successors
from trainstack.engine.waiting import Goal, in_thread
from trainstack.engine.workloads import Workloads
from trainstack.findings import Finding
from trainstack.plan import JobPlan, Plan
from trainstack.plan.result import Predecessor
from trainstack.runs.held_runs import Gate
from trainstack.runs.holds import Hold
from trainstack.runs.submission import Submission


class Pipeline:
    """Registers a stack's jobs through `Workloads`, each when its turn has come."""

    def __init__(
        self,
        plan: Plan,
        applier: Applier,
        workloads: Workloads,
        successors: Successors,
        report: Callable[[Iterable[Finding]], None],
    ) -> None:
        self._plan, self._applier, self._hooks = plan, applier, applier.hooks
        self._workloads, self._successors, self._report = workloads, successors, report
        #: By key, the name of each job that is registered. Its resources are the job's.
        self._names: dict[str, pulumi.Output[str]] = {}
        #: By key, for each job that is registered late or never, what has held it in the end.
        self._gates: dict[str, asyncio.Future[Hold | None]] = {}
        self._behind: dict[tuple[Predecessor, int, bool], asyncio.Future[Hold | None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._put_off: set[Predecessor] = set()
        self._may_wait: asyncio.Future[bool] | None = None
        self._hears_of_end: bool | None = None
        #: What stands for each job with `waitFor: finish` among a resource's dependencies.
        self.awaited_jobs: dict[pulumi.Resource, JobPlan] = {}

    def register(self, job: JobPlan, submission: Submission, parent: pulumi.Resource) -> pulumi.Output[str]:
        """Register a job now, later or not at all, and return its name. Predecessors come first."""
        assert job.spec
        gate = self._successors.gate(job)
        if gate and gate.may_open and not pulumi.runtime.is_dry_run():
            self._put_off_failures(job)
            self._gates[job.key] = passed = asyncio.ensure_future(self._pass(job, gate, submission, parent))
            _keep_running_for(passed)
        else:
            self._register(job, None if self._successors.stays_held(job) else submission, parent)
            if job.spec.wait_for != "finish":
                return self._names[job.key]
        stand_in = internals.late_dependency(parent, lambda: self._urn(job))
        if job.spec.wait_for == "finish":
            self.awaited_jobs[stand_in] = job
        return name_output(job.name, [stand_in])

    def _register(self, job: JobPlan, submission: Submission | None, parent: pulumi.Resource) -> None:
        """Register the job's run; without a submission, keep its earlier run as it is."""
        kept = (job, submission) if submission else self._successors.earlier.get(job.key)
        if job.after and kept and kept[1].is_submitted:
            self._hooks.predecessors[job.namespace, job.name] = job.after
        self._names[job.key] = self._workloads.job(*kept, parent) if kept else name_output(job.name, [])

    async def _pass(
        self, job: JobPlan, gate: Gate, submission: Submission, parent: pulumi.Resource
    ) -> Hold | None:
        """Register the job once its predecessors are complete, or return why they will not be in this `up`."""
        hold = None
        for behind in asyncio.as_completed([self._hold_behind(each, gate) for each in job.after]):
            if hold := await behind:
                break
        # Registering may block and run the event loop, so other jobs would nest inside this call.
        async with self._one_at_a_time:
            with as_run_errors():
                self._register(job, None if hold else submission, parent)
                self._report([hold.finding(job)] if hold else [])
        return hold

    def _hold_behind(self, predecessor: Predecessor, gate: Gate) -> asyncio.Future[Hold | None]:
        """Wait for a job or a sweep, once for all its successors."""
        key = (predecessor, gate.seconds, gate.is_asked_for)
        if key not in self._behind:
            self._behind[key] = asyncio.ensure_future(self._await(predecessor, gate))
        return self._behind[key]

    async def _await(self, predecessor: Predecessor, gate: Gate) -> Hold | None:
        for job in predecessor.jobs:
            if job.key in self._gates and (hold := await self._gates[job.key]):
                return hold if hold.is_lasting else Hold(job, "unsubmitted")
            await self._urns(job)
        with as_run_errors():
            holds = await in_thread(self._hooks.outcomes.read, predecessor)
            hold = holds.behind(predecessor)
            if not hold or hold.outcome != "unfinished" or not (gate.is_asked_for and gate.seconds):
                return hold
            if not await self._is_a_whole_up():
                return hold
            running = [job for job in predecessor.jobs if holds.outcome(job) == "unfinished"]
            failure = await self._wait_until_complete(running, gate.seconds)
            hold = await in_thread(self._hooks.outcomes.behind, predecessor)
        if failure and hold and not hold.is_lasting:
            self._fail_in_the_end(hold.blocker, failure)
        return hold

    async def _wait_until_complete(self, jobs: list[JobPlan], seconds: int) -> pulumi.RunError | None:
        """Return once all are complete, or with the error of the first that will not be."""
        goal = Goal("finish", seconds, hides_details=bool(self._applier.inputs.hidden))
        waits = [
            asyncio.ensure_future(self._hooks.waiter.wait(job.namespace, job.name, goal)) for job in jobs
        ]
        try:
            await asyncio.gather(*waits)
        except pulumi.RunError as error:
            for each in waits:
                each.cancel()
            return error
        return None

    def _is_a_whole_up(self) -> asyncio.Future[bool]:
        """Tell an `up` from `destroy`, `refresh` and `--target`, which run the program too and must not wait.

        Only that gives a Stash a new input.
        """
        if self._may_wait is None:
            token = uuid4().hex
            self._may_wait = asyncio.ensure_future(_has_taken(self._stash(token), token))
        return self._may_wait

    def _stash(self, token: str | None) -> pulumi.Stash:
        options = pulumi.ResourceOptions(
            parent=self._applier.root, ignore_changes=None if token else ["input"]
        )
        return pulumi.Stash(f"{self._applier.prefix}-waits", input=token or "", opts=options)

    async def _urns(self, job: JobPlan) -> list[str | None]:
        """The URNs of a registered job's resources, once the engine has taken their steps and run their hooks."""
        return [await each.urn.future() for each in await self._names[job.key].resources()]

    async def _urn(self, job: JobPlan) -> str | None:
        """What a resource that depends on the job waits for. Raises RunError if `waitFor` has failed."""
        assert job.spec
        hold = await self._gates[job.key] if job.key in self._gates else None
        urns = await self._urns(job)
        if failure := self._hooks.wait_failures.get((job.namespace, job.name)):
            raise failure
        if hold and job.spec.wait_for:
            raise pulumi.RunError(
                f"a resource depends on {job.key}, which did not {job.spec.wait_for}: {hold.reason}"
            )
        return urns[0] if urns else await self._applier.provider.urn.future()

    def _put_off_failures(self, job: JobPlan) -> None:
        """Have a predecessor's own `waitFor` fail the `up` only in the end, so that the rest of it goes on."""
        for each in set(job.after) - self._put_off if self._listens() else ():
            self._put_off.add(each)
            for earlier in each.jobs:
                self._hooks.wait_failures.setdefault((earlier.namespace, earlier.name), None)

    def _fail_in_the_end(self, job: JobPlan, failure: pulumi.RunError) -> None:
        if not self._listens():
            raise failure
        self._hooks.wait_failures[job.namespace, job.name] = failure

    def _listens(self) -> bool:
        if self._hears_of_end is None:
            self._hears_of_end = internals.at_end_of_program(self)
        return self._hears_of_end

    def finish(self, last: Callable[[], None]) -> None:
        """Call `last` once every job is registered or held. The program must have declared them all."""

        def finish() -> None:
            waits = any(job.after and job.spec and job.spec.wait_for for job in self._plan.jobs.values())
            if waits and self._may_wait is None:
                self._stash(None)
            with as_run_errors():
                last()

        async def later() -> None:
            await asyncio.gather(*self._gates.values())
            finish()

        if all(each.done() for each in self._gates.values()):
            finish()
        else:
            _keep_running_for(later())

    def after_last_statement(self, failure: BaseException | None) -> None:
        """Stop waiting if the program has failed."""
        for gate in self._gates.values() if failure else ():
            gate.cancel()

    def after_last_resource(self) -> None:
        """Fail the `up` for the waits that have failed."""
        if failures := [str(each) for each in self._hooks.wait_failures.values() if each]:
            raise pulumi.RunError("\n".join(dict.fromkeys(failures)))


def _keep_running_for(work: Awaitable[object]) -> None:
    """Keep the program from ending before the work has, and fail it with the work's error."""

    async def done() -> bool:
        with suppress(asyncio.CancelledError):
            await work
        return True

    pulumi.Output(set(), done(), asyncio.sleep(0, True))


async def _has_taken(stash: pulumi.Stash, token: str) -> bool:
    """Whether the engine has given the Stash this input. One that it skips has no id, and echoes any input."""
    return bool(await stash.id.future()) and await stash.input.future() == token
