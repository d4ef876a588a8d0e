"""Put the jobs that a program is about to submit to the cluster, with what the program makes in mind."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import pulumi

from trainstack.engine.connection import Connection, in_sandbox
from trainstack.engine.foundation import Foundation
from trainstack.engine.inputs import Inputs
from trainstack.engine.internals import is_mocked, wait
from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube.objects import Identity, reference
from trainstack.live.preflight import NewRun, Preflight, Program
from trainstack.live.reader import Reader
from trainstack.plan import JobPlan, Plan
from trainstack.runs import history
from trainstack.runs.history import History
from trainstack.runs.preflight import queues, uncertain
from trainstack.runs.submission import Submission
from trainstack.spec import revision


class _Program(Program):
    def __init__(self, inputs: Inputs, *, has_runtimes: bool) -> None:
        """Without `has_runtimes`, a runtime's Secret is the platform's to make, if it serves the team."""
        self._inputs, self._has_runtimes = inputs, has_runtimes
        self._owners: dict[str, KeyPath] = {}

    def feeds(self, path: KeyPath) -> bool:
        return bool(self._inputs.dependencies(path))

    def precedes(self, path: KeyPath) -> bool:
        return self._inputs.has_depends_on(path)

    def makes(self, identity: Identity) -> bool:
        # Owners are only ever added.
        added = list(self._inputs.secrets)[len(self._owners) :]
        self._owners.update((revision.secret_name(owner), owner) for owner in added)
        owner = self._owners.get(identity[2]) if identity[0] == "Secret" else None
        return owner is not None and (self._has_runtimes or owner[0] == "jobs")

    def stand_ins(self) -> Collection[str]:
        return self._inputs.hidden


class NewRuns:
    """Checks one root component's new runs against the live cluster."""

    def __init__(
        self,
        plan: Plan,
        past: History,
        connection: Connection,
        reader: Reader,
        inputs: Inputs,
        *,
        was_up: bool,
    ) -> None:
        """`was_up` says that the cluster has objects of this stack's."""
        self._plan, self._past, self._connection, self._was_up = plan, past, connection, was_up
        self._preflight = connection.api and Preflight(
            plan,
            connection.api,
            reader,
            history.namespaces(plan),
            _Program(inputs, has_runtimes=plan.spec.manage == "all"),
            provisions=not in_sandbox(),
        )
        #: By reference, the scheduler's objects that the cluster lacks, each with a job that relies on it.
        self._absent: dict[str, tuple[JobPlan, Manifest]] = {}
        #: Set once the platform is registered.
        self.foundation: Foundation | None = None

    def check(
        self, submissions: Sequence[tuple[JobPlan, Submission]], is_held: Callable[[JobPlan], bool]
    ) -> list[Submission]:
        """Add to each submission of a new run what the cluster says of it."""
        new = [job for job, each in submissions if each.run and not each.is_submitted]
        found: dict[str, list[Finding]] = {}
        if self._preflight:
            outcomes = self._preflight.judge(
                [NewRun(job, self._past.jobs.get((job.namespace, job.name)), is_held(job)) for job in new]
            )
            for name, outcome in outcomes.items():
                found[name] = outcome.findings
                self._absent |= {
                    reference(each): (self._plan.jobs[name], each) for each in outcome.absent_queues
                }
        elif not is_mocked():
            found = {job.key: [uncertain.unreachable(self._connection.blind_because)] for job in new}
        return [
            replace(each, findings=[*each.findings, *found.get(job.key, ())]) for job, each in submissions
        ]

    def deleted_queues(self) -> Iterator[Finding]:
        """Refuse each absent queue that this `up` does not make, as Pulumi's state has it still.

        A program cannot read the state. It sees what the engine did with a resource, once that is registered.
        """
        while self._was_up and self.foundation and self._absent:
            name, (job, manifest) = self._absent.popitem()
            resource = self.foundation.of_scheduler.get(name)
            # A preview knows the id only of what the state has.
            has_id = resource and wait(resource.id.is_known()) and wait(resource.id.future())
            if has_id and (pulumi.runtime.is_dry_run() or not self._connection.require().get(manifest)):
                yield queues.deleted(job, manifest)
