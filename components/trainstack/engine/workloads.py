"""Register jobs and their claims. Whatever a submitted job uses is registered as it is on the cluster."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pulumi
from pulumi import Resource

from trainstack.engine import writes
from trainstack.engine.applier import Applier, annotated
from trainstack.engine.arguments import name_output
from trainstack.engine.connection import Connection
from trainstack.engine.foundation import Foundation
from trainstack.engine.runtimes import Pinned, PinnedRuntimes, Runtimes
from trainstack.engine.train_jobs import Batches, TrainJobs
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import reference
from trainstack.kube.quantity import counted
from trainstack.live import jobs
from trainstack.plan import JobPlan, Plan
from trainstack.plan.run import Run
from trainstack.runs import claims, earlier_releases
from trainstack.runs.archive import Archive
from trainstack.runs.comparison import ComparedJob
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, mounted_by
from trainstack.runs.submission import KeptRun, NewRun
from trainstack.schedulers import SCHEDULERS
from trainstack.spec import revision


class RegisteredClaims:
    """Registers claims.

    Pulumi forgets a kept one, and never deletes it.
    """

    def __init__(self, applier: Applier, anchors: Mapping[str, Resource]) -> None:
        """`anchors` has the namespaces' anchors as they come to be registered."""
        self._applier, self._anchors = applier, anchors
        self._registered: dict[str, pulumi.CustomResource] = {}
        #: The namespaces and names of the claims that the pods of finished jobs still refer to.
        self._referred_to: set[tuple[str, str]] = set()

    def note_staying(self, job: LiveJob) -> None:
        """Learn of a TrainJob that this `up` leaves on the cluster."""
        if job.finished:
            self._referred_to.update((job.namespace, name) for name in mounted_by(job.runtime))

    def register(
        self,
        claim: Manifest,
        parent: Resource,
        needs: Sequence[Resource],
        aliases: Sequence[pulumi.Alias] = (),
    ) -> pulumi.CustomResource:
        """Register a claim once, although two runs of a job may have mounted it."""
        if reference(claim) in self._registered:
            return self._registered[reference(claim)]
        is_kept = claims.is_kept(claim)
        self._registered[reference(claim)] = resource = self._applier.apply(
            # A claim may be bound only once a pod uses it.
            annotated(claim, {"pulumi.com/skipAwait": "true"}),
            parent,
            needs,
            {"before_delete": []} if is_kept else None,
            ignore_changes=["spec"],
            retain_on_delete=is_kept,
            aliases=list(aliases),
        )
        return resource

    def keep_left(self, history: History, parent: Resource, aliases: Sequence[pulumi.Alias] = ()) -> None:
        """Register once more the claims of earlier runs that Pulumi must not delete now.

        An earlier release's state would delete kept ones with their jobs. And Kubernetes holds a disposable one for
        as long as another job's finished pods name it, so the `up` would hang.
        """
        for (namespace, _), left in history.claims.items():
            # Under `--target`, the engine refuses what is registered before its earlier dependencies.
            needs = [self._anchors[namespace]] if namespace in self._anchors else []
            for claim in left:
                is_named = (namespace, claim["metadata"]["name"]) in self._referred_to
                is_held = (
                    is_named and claims.is_disposable(claim) and "deletionTimestamp" not in claim["metadata"]
                )
                if is_held or reference(claim) in history.unretained:
                    self.register(claims.kept_as_it_is(claim), parent, needs, aliases)


@dataclass(frozen=True)
class Registered:
    """What was registered for a job."""

    #: What a resource that takes the job's name depends on.
    resources: list[Resource] = field(default_factory=list)
    #: For a new run, except in a preview: whether Pulumi has created it.
    submitted: pulumi.Output[bool] | None = None


class Workloads:
    """Registers jobs on a platform, and through `runtimes` and `claims` what they use."""

    def __init__(
        self,
        applier: Applier,
        plan: Plan,
        foundation: Foundation,
        history: History,
        connection: Connection,
        batches: Batches | None,
        *,
        was_up: bool,
    ) -> None:
        """`batches` is None where nothing is written. `was_up` says that the cluster has objects of this stack's."""
        self._train_jobs = TrainJobs(applier, plan, batches, was_up=was_up)
        self._applier, self._plan, self._foundation, self._history = applier, plan, foundation, history
        self._hooks, self._api = applier.hooks, connection.api if batches else None
        self._anchors: dict[str, Resource] = {}
        self._secrets: dict[tuple[str, str], list[Resource]] = {}
        self.runtimes, self.claims = (
            Runtimes(applier, plan, foundation),
            RegisteredClaims(applier, self._anchors),
        )
        self._pinned = PinnedRuntimes(applier, history)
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

    def submit(
        self, job: JobPlan, new: NewRun, parent: Resource, turn: Sequence[Awaitable[object]]
    ) -> Registered:
        """Register a new run with all that it uses. Its TrainJob is created once `turn` is over."""
        self._applier.replace_outdated([new.replaces.manifest] if new.replaces else [])
        pinned, parts = self._parts(job, new.run, new.runtime, parent)
        # If `--target` leaves the job out, the engine keeps its earlier run's dependencies, and takes any later
        # registration of those dependencies for a duplicate.
        of_earlier_run = [*self._claims(job, new.lent_claims, parent), *self._pinned.of_job(new.replaces)]
        first = [writes.once_registered(of_earlier_run)] if of_earlier_run else []
        needs = self._needs(job, new.run, job.report.queue, parent)
        made, submitted = self._train_jobs.submit(new, pinned, parent, parts, needs, [*first, *turn])
        self._reruns += [made] if new.replaces else []
        return Registered([made], submitted)

    def keep(self, compared: ComparedJob, parent: Resource) -> Registered:
        """Register what stays of a job that is not submitted now."""
        job, kept = compared.job, compared.kept
        self._train_jobs.enter(compared.entry)
        made = [self._keep_run(job, kept, parent)] if kept else []
        self._claims(job, compared.claims, parent)
        return Registered(made)

    def _keep_run(self, job: JobPlan, kept: KeptRun, parent: Resource) -> Resource:
        pinned, parts = self._parts(job, kept.run, kept.runtime, parent)
        self.claims.note_staying(kept.job)
        if self._api and kept.restores_runtime:
            self._pinned.restore(self._api, pinned, kept.run.runtime)
        if self._api and kept.half_suspended and not job.spec.suspend:
            # Pulumi's state does not show this half of a suspension, so no step would undo it.
            with writes.explained(f"resume {kept.job.token}"):
                for scheduler in SCHEDULERS.values():
                    jobs.release(self._api, scheduler.observer, kept.job.manifest)
        needs = self._needs(job, kept.run, kept.job.queue or job.report.queue, parent)
        return self._train_jobs.keep(kept, parent, parts, needs)

    def _parts(
        self, job: JobPlan, run: Run, live_runtime: Manifest | None, parent: Resource
    ) -> tuple[Pinned, list[pulumi.CustomResource]]:
        """Register a run's runtime, files, claims and ComputeDomain."""
        anchor = self._anchor(job.namespace)
        pinned = self._pinned.register(run.runtime, live_runtime, run.files, anchor, parent)
        parts = [pinned.resource, *self._claims(job, run.claims, parent)]
        parts += [self._applier.apply(run.compute_domain, parent, [anchor])] if run.compute_domain else []
        # The provider stands for a part that is archived.
        return pinned, [each for each in parts if each is not self.provider]

    def _claims(self, job: JobPlan, claims: list[Manifest], parent: Resource) -> list[pulumi.CustomResource]:
        needs = [self._anchor(job.namespace), *self._given(job)] if claims else []
        return [self.claims.register(each, parent, needs) for each in claims]

    def _given(self, job: JobPlan) -> list[Resource]:
        """List the resources whose Outputs the job or its runtime takes."""
        return self._applier.inputs.dependencies(job.path, ("runtimes", job.spec.runtime))

    def _needs(self, job: JobPlan, run: Run, queue_name: str | None, parent: Resource) -> list[Resource]:
        """What a TrainJob depends on besides its run's parts. A sweep has one Secret for its secret Outputs."""
        if job.path not in self._secrets:
            marks = (
                {names.SWEEP: job.sweep}
                if job.sweep
                else {names.FOR_JOB: job.name, names.REVISION: run.revision}
            )
            needs = self._foundation.needs[job.namespace]
            self._secrets[job.path] = self._applier.secret(job.path, job.namespace, marks, parent, needs)
        # A job depends on its queue directly: Pulumi does not order two deletions through an anchor that stays.
        queue = self._foundation.queues.get(queue_name or "")
        return [*self._given(job), *self._secrets[job.path], *([queue] if queue else [])]

    def finish(self, leaving: list[LiveJob], still_used: Iterable[tuple[Manifest, list[Manifest]]]) -> None:
        """Register what follows from all the jobs together, once the program has declared them.

        `leaving` are the jobs that have left it. `still_used` are the stack's pinned runtimes that others' jobs
        use, each with its files.
        """
        applier, hooks = self._applier, self._hooks
        for runtime, files in still_used:
            if not hooks.leftovers.is_marked(runtime):
                self._pinned.register(runtime, runtime, files, self.provider, applier.root)
        self.runtimes.finish()
        removed = hooks.leftovers.find_removed(leaving, hooks.registered, hooks.outdated)
        # The leftovers are deleted in a step of the engine's, so that a preview shows it and `--target` leaves it out.
        options = pulumi.ResourceOptions(
            parent=applier.root,
            # An earlier run must go before its runtime, and goes only when its rerun is created.
            depends_on=pulumi.Output.from_input(writes.once_registered(self._reruns)),
            ignore_changes=None if removed else ["input"],
            hooks=pulumi.ResourceHookBinding(
                before_create=[hooks.remove_leftovers], before_update=[hooks.remove_leftovers]
            ),
        )
        # Objects of the same names may be removed again, and Pulumi acts only on a difference.
        versions = [job.manifest["metadata"].get("uid") for job in self._history.own_jobs] if removed else []
        described = {"delete": removed, "asOf": revision.digest(versions)} if removed else {}
        pulumi.Stash(f"{applier.prefix}-removed-jobs", input=described, opts=options)

    def _anchor(self, namespace: str) -> Resource:
        """Return the namespace's anchor: an empty ConfigMap, which is registered on first use.

        Jobs depend on it alone, and it on the platform, so dependency edges grow linearly with the jobs.
        """
        if namespace not in self._anchors:
            applier, needs = self._applier, self._foundation.needs
            anchor = earlier_releases.anchor(applier.owner, namespace)
            self._anchors[namespace] = applier.apply(anchor, applier.root, needs[None] + needs[namespace])
        return self._anchors[namespace]
