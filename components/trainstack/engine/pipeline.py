"""Register each job when its turn has come, and wait for those with `waitFor`.

A held job is not registered at all, so nothing that the engine does can create it. If the `up` waits for its
predecessors, it is registered once they are complete. Waiting happens in the program: in a hook, it would hold
up every write of Pulumi's state, and so every other job.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar
from uuid import uuid4

import pulumi

from trainstack.engine.applier import Applier
from trainstack.engine.arguments import as_run_errors, name_output
from trainstack.engine.connection import Connection
from trainstack.engine.waiting import Goal, Turns, Waiter, in_thread
from trainstack.engine.workloads import Registered, Workloads
from trainstack.findings import Finding
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Unreachable
from trainstack.plan import DeclaredJob, JobPlan, Plan
from trainstack.plan.result import Predecessor, with_runs
from trainstack.runs import states
from trainstack.runs.after import Gate, Holds, why_held
from trainstack.runs.comparison import ComparedJob
from trainstack.runs.live_job import LiveJob
from trainstack.runs.record import Entry
from trainstack.runs.recorder import Recorder
from trainstack.runs.states import Held

T = TypeVar("T")


class Pipeline:
    """Registers a stack's jobs through `Workloads`."""

    def __init__(
        self,
        plan: Plan,
        applier: Applier,
        workloads: Workloads,
        connection: Connection,
        recorder: Recorder | None,
        report: Callable[[Iterable[Finding]], None],
    ) -> None:
        """`recorder` is None where nothing is submitted, as in a preview. Then nothing is waited for."""
        self._plan, self._applier, self._workloads = plan, applier, workloads
        self._connection, self._recorder, self._report = connection, recorder, report
        self._waiter = Waiter(connection)
        self._turns = Turns(self._waiter)
        self._registered: dict[str, Registered] = {}
        #: By key, for each job that is registered late or never, the hold that kept it back in the end, if any.
        self._late: dict[str, asyncio.Future[Held | None]] = {}
        #: By key, for each job that is waited for, why it has not reached its goal.
        self._failures: dict[str, asyncio.Future[str | None]] = {}
        #: The keys of the jobs that may depend on a resource which depends on a wait.
        self._dependent: set[str] = set()
        self._behind: dict[tuple[Predecessor, int, bool], asyncio.Future[Held | None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._is_whole_up: asyncio.Future[bool] | None = None
        #: For the resource that stands for each `waitFor: finish`, its jobs.
        self.awaited_jobs: dict[pulumi.Resource, list[JobPlan]] = {}

    def register(self, jobs: Sequence[ComparedJob], parent: pulumi.Resource) -> dict[str, pulumi.Output[str]]:
        """Register jobs now, later or not at all, and return their names by key."""
        awaited = defaultdict(list)
        for compared in sorted(jobs, key=self._place_in_line):
            job = compared.job
            self._note_dependencies(job)
            if self._recorder and compared.gate and compared.gate.seconds:
                self._late[job.key] = _keep_running_for(self._register_late(compared, compared.gate, parent))
            else:
                self._register(compared, parent, is_due=bool(compared.due))
            if job.spec.wait_for:
                awaited[job.path].append(job)
                if self._recorder and compared.due and not job.spec.suspend:
                    self._failures[job.key] = asyncio.ensure_future(self._wait_for(job))
        waits = {path: [self._register_wait(of_entry, parent)] for path, of_entry in awaited.items()}
        return {
            job.key: name_output(
                job.name, [*self._registered.get(job.key, Registered()).resources, *waits.get(job.path, ())]
            )
            for job in (each.job for each in jobs)
        }

    def _place_in_line(self, compared: ComparedJob) -> tuple[bool, int, bool, int]:
        # Submitted runs come first. Where `--target` leaves out a rerun, the engine keeps its earlier
        # runtime, and would take another job's later registration of that runtime for a duplicate.
        job, is_late = compared.job, bool(compared.gate and compared.gate.seconds)
        priority = self._plan.spec.priority_of(job.spec)
        return bool(compared.due), job.depth * is_late, job.report.verdict != "starts", -priority

    def _note_dependencies(self, job: JobPlan) -> None:
        paths = (job.path, ("runtimes", job.spec.runtime))
        before = (other for each in job.after for other in each.jobs) if self._dependent else ()
        if any(map(self._applier.inputs.has_own_dependencies, paths)) or any(
            each.key in self._dependent for each in before
        ):
            self._dependent.add(job.key)

    def _register(self, compared: ComparedJob, parent: pulumi.Resource, *, is_due: bool) -> None:
        """Register the job's new run if it is due, and otherwise the objects that stay of the job."""
        job = compared.job
        if not (is_due and compared.new):
            self._registered[job.key] = self._workloads.keep(compared, parent)
            return
        takes_turn = self._recorder and not job.spec.suspend and job.key not in self._late
        turn = self._turns.of(job, self._plan.spec.priority_of(job.spec)) if takes_turn else []
        self._registered[job.key] = made = self._workloads.submit(job, compared.new, parent, turn)
        # Nobody waits for the turn of a job that may be waiting for another's end.
        if takes_turn and made.submitted and job.key not in self._dependent:
            self._turns.note(job, made.submitted)

    async def _register_late(self, compared: ComparedJob, gate: Gate, parent: pulumi.Resource) -> Held | None:
        """Register the job once its predecessors are complete, or return why they will not be in this `up`."""
        hold, job = None, compared.job
        if gate.is_asked_for:
            self._ask_if_whole_up()
        for behind in asyncio.as_completed([self._hold_behind(each, gate) for each in job.after]):
            if hold := await behind:
                break
        # Registering may block and run the event loop, so other jobs would nest inside this call.
        async with self._one_at_a_time:
            with as_run_errors():
                self._register(compared, parent, is_due=not hold)
                self._report([why_held(job, hold)] if hold else [])
        return hold

    def _hold_behind(self, predecessor: Predecessor, gate: Gate) -> asyncio.Future[Held | None]:
        """Wait for a job or a sweep, once for all its successors."""
        key = (predecessor, gate.seconds, gate.is_asked_for)
        if key not in self._behind:
            self._behind[key] = asyncio.ensure_future(self._await(predecessor, gate))
        return self._behind[key]

    async def _await(self, predecessor: Predecessor, gate: Gate) -> Held | None:
        for job in predecessor.jobs:
            if job.key in self._late and (hold := await self._late[job.key]):
                return hold if hold.is_lasting else Held(job, "unsubmitted")
            await self._is_submitted(job)
            if job.key in self._failures and not gate.is_asked_for:
                await self._failures[job.key]
        with as_run_errors():
            holds = await in_thread(self._read, predecessor.jobs)
            hold = holds.behind(predecessor)
            if not (
                hold and hold.progress == "unfinished" and gate.is_asked_for and await self._ask_if_whole_up()
            ):
                return hold
            goal = Goal("finish", gate.seconds)
            running = (job for job in predecessor.jobs if holds.progress(job) == "unfinished")
            waits = [
                asyncio.ensure_future(self._waiter.wait(job.namespace, job.name, goal)) for job in running
            ]
            # The first job that fails or takes too long ends the wait. The next reading tells which job it was.
            with suppress(pulumi.RunError):
                await asyncio.gather(*waits)
            for each in waits:
                each.cancel()
            return (await in_thread(self._read, predecessor.jobs)).behind(predecessor)

    def _read(self, jobs: Sequence[DeclaredJob]) -> Holds:
        """Read how the jobs are doing now, and enter their outcomes in the record of runs."""
        assert self._recorder
        queries = [Query.of(job.run.job) for job in with_runs(jobs)]
        found = Reader(self._connection.require()).snapshot(queries).list(*queries)
        live, entries = {job.key: job for job in map(LiveJob, found)}, self._recorder.entries
        self._recorder.seen(live.values())

        def progress(job: DeclaredJob) -> states.Progress:
            assert isinstance(job, JobPlan), "a job without a run is refused"
            entry = entries.get(Entry(job.namespace, job.name, job.run.revision).key)
            return states.progress(states.if_submitted(job, live.get((job.namespace, job.name)), entry))

        return Holds(progress)

    async def _is_submitted(self, job: DeclaredJob) -> bool:
        """Whether this `up` has submitted a registered job, once the engine has taken its step."""
        submitted = self._registered[job.key].submitted
        return bool(submitted and await submitted.future())

    async def _wait_for(self, job: JobPlan) -> str | None:
        """Wait for what a job's `waitFor` asks, if this `up` submits it. Returns why the wait failed."""
        assert job.spec.wait_for
        if job.key in self._late and (hold := await self._late[job.key]):
            failure = f"{job.namespace}/{job.name} did not {job.spec.wait_for}: {hold.reason}"
            return failure if await self._ask_if_whole_up() else None
        if not await self._is_submitted(job):
            return None
        inputs = self._applier.inputs
        has_secrets = inputs.has_secret(job.path) or inputs.has_secret(("runtimes", job.runtime.name))
        goal = Goal(job.spec.wait_for, job.spec.wait_seconds, inputs.shows_secrets(job.run), has_secrets)
        try:
            await self._waiter.wait(job.namespace, job.name, goal)
        except pulumi.RunError as error:
            return str(error)
        finally:
            # If this reading fails, the next `up` records the job's outcome.
            with suppress(Unreachable):
                await in_thread(self._read, [job])
        return None

    def _register_wait(self, jobs: list[JobPlan], parent: pulumi.Resource) -> pulumi.Resource:
        """Register what stands for the `waitFor` of a job or a sweep: whatever depends on it, waits."""
        first = jobs[0]

        async def once_reached() -> list[pulumi.Resource]:
            if any([await self._failures[job.key] for job in jobs if job.key in self._failures]):
                raise pulumi.RunError(await self._all_failures())
            return []

        name = f"{self._applier.prefix}/{first.namespace}/{first.sweep or first.name}/wait"
        options = pulumi.ResourceOptions(parent=parent, depends_on=pulumi.Output.from_input(once_reached()))
        stash = pulumi.Stash(name, input="", opts=options)
        if first.spec.wait_for == "finish":
            self.awaited_jobs[stash] = jobs
        return stash

    async def _all_failures(self) -> str:
        """Let every job that can go on do so, since an error ends the program. Then tell each wait that has failed."""
        for key in [key for key in (*self._late, *self._registered) if key not in self._dependent]:
            if key in self._late:
                await self._late[key]
            await self._is_submitted(self._plan.jobs[key])
            if key in self._failures:
                await self._failures[key]
        return "\n".join(filter(None, (each.result() for each in self._failures.values() if each.done())))

    def _ask_if_whole_up(self) -> asyncio.Future[bool]:
        """Tell an `up` from `destroy`, `refresh` and `--target`, which run the program too and must not wait.

        Of these commands, only an `up` of the whole stack gives a Stash a new input.
        """
        if self._is_whole_up is None:
            token = uuid4().hex
            self._is_whole_up = asyncio.ensure_future(_has_taken(self._stash(token), token))
        return self._is_whole_up

    def _stash(self, token: str | None) -> pulumi.Stash:
        options = pulumi.ResourceOptions(
            parent=self._applier.root, ignore_changes=None if token else ["input"]
        )
        return pulumi.Stash(f"{self._applier.prefix}-waits", input=token or "", opts=options)

    def finish(self, last: Callable[[], None]) -> None:
        """Call `last` once every job is registered or held. The program must have declared them all."""

        def finish() -> None:
            waits = any(job.after and job.spec.wait_for for job in self._plan.planned)
            if waits and self._is_whole_up is None:
                self._stash(None)
            with as_run_errors():
                last()

        async def later() -> None:
            await asyncio.gather(*self._late.values())
            finish()

        if all(each.done() for each in self._late.values()):
            finish()
        else:
            _keep_running_for(later())

    def give_up(self) -> None:
        """Stop waiting, as the program has failed."""
        self._waiter.give_up()


def _keep_running_for(work: Awaitable[T]) -> asyncio.Future[T]:
    """Start the work. The program does not end before it has, and fails with its error."""
    future = asyncio.ensure_future(work)
    pulumi.Output(set(), future, asyncio.sleep(0, True))
    return future


async def _has_taken(stash: pulumi.Stash, token: str) -> bool:
    """Whether the engine has given the Stash this input. A skipped Stash has no id, and echoes any input."""
    return bool(await stash.id.future()) and await stash.input.future() == token
