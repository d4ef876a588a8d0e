"""Register jobs. Whatever a submitted job uses is registered as it is on the cluster."""

from collections import defaultdict
from collections.abc import Iterable

import pulumi
from pulumi import Resource

from trainstack.engine import prerequisites
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.claims import Claims
from trainstack.engine.foundation import Foundation
from trainstack.engine.pinned_runtimes import Pinned, PinnedRuntimes
from trainstack.engine.results import name_output
from trainstack.engine.runtimes import Runtimes
from trainstack.engine.train_jobs import TrainJobs
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.pods import dig
from trainstack.kube.quantity import counted
from trainstack.plan import JobPlan, Plan
from trainstack.plan.renames import Renames
from trainstack.runs import record, renamed_teams
from trainstack.runs.archive import Archive
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.submission import Submission


class Workloads:
    """Registers jobs on a platform, and through `runtimes` and `claims` what they use."""

    def __init__(
        self,
        applier: Applier,
        plan: Plan,
        foundation: Foundation,
        history: History,
        renames: Renames,
        *,
        was_up: bool,
    ) -> None:
        """`was_up` says that the cluster has objects of this stack's."""
        self._train_jobs = TrainJobs(applier, plan, was_up=was_up)
        self._applier, self._plan, self._foundation = applier, plan, foundation
        self._apply, self._hooks = applier.apply, applier.hooks
        self._renames = renames
        self._records: dict[str, pulumi.CustomResource] = {}
        self._secrets: dict[tuple[str, str], list[Resource]] = {}
        self.runtimes, self.claims = Runtimes(applier, plan, foundation), Claims(applier, self._records)
        self._pinned = PinnedRuntimes(applier, history)
        #: By namespace, what stays in the state for archived jobs, and so cannot be deleted before they are.
        self._under_archive: dict[str, set[Resource]] = defaultdict(set)
        #: The TrainJobs that replace an earlier run.
        self._reruns: list[Resource] = []
        self.provider = applier.provider

    def use_archive(self, archive: Archive) -> None:
        """Leave the archive's objects out of Pulumi's state. This comes before the first job."""
        self._hooks.leftovers.begin(archive)
        if count := sum(each["kind"] == "TrainJob" for each in archive.arriving):
            pulumi.log.info(
                f"{counted(count, 'finished job')} will be archived: Pulumi reads each once, and a later `up` "
                "discards it from the state. The jobs stay on the cluster, with their logs and volumes."
            )

    def namespace_name(self, team: str) -> pulumi.Output[str]:
        """Return a team's namespace, as an Output that depends on whatever makes it."""
        name = self._plan.spec.namespace(team)
        made = self._foundation.namespaces.get(name)
        borrowed_from = [self.provider, *self._applier.inputs.dependencies(("teams", team))]
        return name_output(name, [made] if made else borrowed_from)

    def job(self, plan: JobPlan, submission: Submission, parent: Resource) -> pulumi.Output[str]:
        """Register one run of a job with all that it uses, and return its name."""
        assert submission.run
        assert plan.spec
        run, applier, run_record = submission.run, self._applier, self._record(plan.namespace)
        applier.replace_outdated(submission.outdated)
        given = applier.inputs.dependencies(plan.path, ("runtimes", plan.spec.runtime))
        secret = self._secret(plan, run.revision, parent)
        pinned = self._pinned.register(run.runtime, submission.runtime, run.files, run_record, parent)
        pinned.entries[record.key(plan.name, run.revision)] = str(plan.spec.run)
        parts = [
            pinned.resource,
            *(self.claims.register(each, parent, [run_record, *given]) for each in run.claims),
        ]
        parts += [self._apply(run.compute_domain, parent, [run_record])] if run.compute_domain else []
        self._repair(plan, submission, pinned, run_record)
        if submission.cleaned_up:
            return name_output(plan.name, [pinned.resource])
        # A queue cannot go before its jobs, and the record between them may stay.
        queue = self._foundation.queues.get(
            (submission.job and submission.job.queue) or plan.report.queue or ""
        )
        needs = [*given, *secret, *([queue] if queue else [])]
        if submission.job:
            self.claims.note_staying(submission.job)
            job = self._train_jobs.keep(plan, submission, parent, [*parts, *needs])
            if applier.is_archived(run.job):
                self._under_archive[plan.namespace].update(parts, needs)
        else:
            of_earlier_run = [
                *(
                    self.claims.register(each, parent, [run_record, *given])
                    for each in submission.lent_claims
                ),
                *self._pinned.of_jobs(submission.outdated),
            ]
            # The provider stands for a part that is archived.
            parts = [each for each in parts if each is not self.provider]
            job = self._train_jobs.submit(plan, submission, pinned, parent, parts, needs, of_earlier_run)
            self._reruns += [job] if submission.outdated else []
        return name_output(plan.name, [job])

    def _secret(self, plan: JobPlan, job_revision: str, parent: Resource) -> list[Resource]:
        """Register the Secret for the secret Outputs of the job's entry, if it has any. A sweep has one."""
        if plan.path not in self._secrets:
            of_run = {names.FOR_JOB: plan.name, names.REVISION: job_revision}
            marks, needs = (
                {names.SWEEP: plan.sweep} if plan.sweep else of_run,
                self._foundation.needs[plan.namespace],
            )
            self._secrets[plan.path] = self._applier.secret(plan.path, plan.namespace, marks, parent, needs)
        return self._secrets[plan.path]

    def _repair(
        self, plan: JobPlan, submission: Submission, pinned: Pinned, run_record: pulumi.CustomResource
    ) -> None:
        """Make the writes that a submitted job needs, and that belong to no step of the engine's."""
        run, hooks = submission.run, self._hooks
        assert run
        assert plan.spec
        if submission.is_submitted and not submission.recorded:
            hooks.record_late(LiveJob(run.job), run_record)
        if submission.half_suspended and not plan.spec.suspend:
            hooks.release_late(LiveJob(run.job), run_record)
        if submission.restores_runtime:
            self._pinned.restore(pinned, run.runtime)
        if submission.job and dig(submission.runtime, "spec", "template", "spec", "volumeClaimPolicies"):
            hooks.keep_claims(submission.job)

    def finish(self, still_used: Iterable[tuple[Manifest, Manifest | None]]) -> None:
        """Register what follows from all the jobs together, once the program has declared them.

        `still_used` are the stack's pinned runtimes that others' jobs use, each with its files.
        """
        applier, hooks = self._applier, self._hooks
        for runtime, files in still_used:
            if not hooks.leftovers.is_marked(runtime):
                self._pinned.register(runtime, runtime, files, self.provider, applier.root)
        self.runtimes.finish()
        self._pinned.trace_runs()
        self._register_removals()

    def _register_removals(self) -> None:
        """Register the resource whose update removes what has left the program and is not in Pulumi's state.

        As it is a step of the engine's, a preview shows it and `--target` leaves it out.
        """
        applier, hooks = self._applier, self._hooks
        declared = {(job.namespace, job.name) for job in self._plan.jobs.values()}
        removed = hooks.leftovers.find_removed(declared, replaced=hooks.outdated.keys())
        options = pulumi.ResourceOptions(
            parent=applier.root,
            # An earlier run must go before its runtime, and goes only when its rerun is created.
            depends_on=prerequisites.unless_skipped([], [], first=self._reruns),
            ignore_changes=None if removed else ["input"],
            hooks=pulumi.ResourceHookBinding(before_create=[hooks.forget], before_update=[hooks.forget]),
        )
        pulumi.Stash(f"{applier.prefix}-removed-jobs", input=removed or {}, opts=options)

    def register_archives(self) -> None:
        """Register for each namespace with jobs the resource whose deletion deletes its archived ones."""
        applier, hooks, needs = self._applier, self._hooks, self._foundation.needs
        for namespace, run_record in self._records.items():
            outlasting = {run_record, *needs[None], *needs[namespace], *self._under_archive[namespace]}
            options = pulumi.ResourceOptions(
                parent=applier.root,
                depends_on=list(outlasting),
                hooks=pulumi.ResourceHookBinding(
                    before_create=[hooks.open_archive], before_delete=[hooks.clear_archive]
                ),
            )
            pulumi.Stash(f"{applier.prefix}/{namespace}/archive", input=namespace, opts=options)

    def _record(self, namespace: str) -> pulumi.CustomResource:
        """Return the namespace's record of runs, which is registered on first use.

        Jobs depend on it alone, and it on the platform, so dependency edges grow linearly with the jobs.
        """
        if namespace not in self._records:
            applier, needs = self._applier, self._foundation.needs
            config_map = record.config_map(applier.owner, namespace)
            teams = renamed_teams.to_record(self._plan, self._renames, namespace)
            self._records[namespace] = self._apply(
                annotated(config_map, {names.TEAMS: " ".join(teams)}) if teams else config_map,
                applier.root,
                needs[None] + needs[namespace],
                {"before_create": [self._hooks.restore_record]},
            )
        return self._records[namespace]
