"""Compare a plan with the cluster before anything is registered: what to refuse, and what to leave as it is."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from trainstack.core import names, revision, runs, stranding
from trainstack.core.findings import Finding, KeyPath, Manifest, Rule
from trainstack.core.runs import Consent, LiveJob, annotation
from trainstack.live import jobs, ledger
from trainstack.live.api import Api, Unreachable
from trainstack.planning import JobPlan, Plan
from trainstack.planning.rules import EARLIER_RUNTIME
from trainstack.render.platform import manifest

RUNTIME_HELD = Rule(
    "shared-runtime-held",
    "warning",
    "Jobs submitted by hand use a shared runtime, and editing it could stop them; the edit waits.",
    "run `pulumi up` again once they have finished, or declare the runtime under a new name",
)
RULES = [RUNTIME_HELD]


@dataclass(frozen=True)
class Submission:
    """What the cluster has of a declared job."""

    #: The TrainJob of this very run.
    job: LiveJob | None = None
    #: Its pinned runtime.
    runtime: Manifest | None = None
    #: The PodGroup that its pods name, if that is ours to keep.
    pod_group: Manifest | None = None
    cleaned_up: bool = False
    #: Whether this stack's own ledger has the run.
    recorded: bool = False
    half_suspended: bool = False
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_over(self) -> bool:
        return self.cleaned_up or bool(self.job and self.job.finished)


def borrowed(plan: Plan) -> set[str]:
    """The namespaces that teams use and that the stack does not make."""
    spec = plan.spec
    made = {spec.namespace(name) for name, team in spec.teams.items() if team.create_namespace}
    return {spec.namespace(name) for name in spec.teams} - (made if spec.manage == "all" else set())


class Survey:
    """One reading of the cluster, taken as it is needed. Without an API, the cluster looks empty."""

    def __init__(self, api: Api | None, consent: Consent, plan: Plan, *, awaits_others: bool = False) -> None:
        """With `awaits_others`, other resources of the program come first, and may make what is missing."""
        self._api, self._consent, self._plan, self._awaits_others = api, consent, plan, awaits_others
        # A team's stack may have no rights beyond its namespace.
        own = {job.namespace for job in plan.jobs.values()} or {
            plan.spec.namespace(t) for t in plan.spec.teams
        }
        self._scopes: list[str | None] = [*sorted(own)] if plan.spec.manage == "jobs" else [None]
        self.jobs = {(job.namespace, job.name): job for job in (jobs.read(api, self._scopes) if api else ())}
        #: By reference, the live objects that must make way for what is declared.
        self.outdated: dict[str, Manifest] = {}
        self._runtimes = cache(self._read_runtimes)
        self._ledger = cache(self._read_ledger)
        self._records = cache(self._read_records)
        self._homes = cache(self._read_homes)
        self._missing = cache(self._read_missing)
        self._deactivated = cache(lambda namespace: jobs.deactivated(api, namespace) if api else set())

    def _read_runtimes(self, namespace: str) -> dict[str, Manifest]:
        found = self._api.list(names.TRAINER_API, "TrainingRuntime", namespace) if self._api else ()
        return {runtime["metadata"]["name"]: runtime for runtime in found}

    def _read_ledger(self, owner: str, namespace: str) -> dict[str, dict[str, int]]:
        return ledger.read(self._api, owner, namespace) if self._api else {}

    def _read_records(self, namespace: str) -> dict[str, dict[str, int]]:
        """This stack's records, with those of the stacks that it adopts."""
        adopted = [entry for entry in self._consent.adopt if entry.startswith("stack:")]
        records: dict[str, dict[str, int]] = {}
        for owner in (*adopted, self._consent.owner):
            for name, revisions in self._ledger(owner, namespace).items():
                records[name] = records.get(name, {}) | revisions
        return records

    def _read_homes(self) -> dict[str, str]:
        try:
            return ledger.everywhere(self._api, self._consent.owner) if self._api else {}
        except Unreachable:
            if self._plan.spec.manage == "all":
                raise
            # A team's stack may have no rights beyond its namespace.
            return {}

    def _moved(self, wanted: LiveJob) -> list[Finding]:
        """A team's namespace is no part of a revision, so an edit of it alone would submit its jobs again."""
        home = self._homes().get(f"{wanted.name}.{wanted.revision}")
        if not home or revision.token(home, wanted.name, wanted.revision) in self._consent.allow_stop:
            return []
        old = self.jobs.get((home, wanted.name))
        # The removal of an unfinished job is refused as that.
        return [] if old and not old.finished else [runs.refuse_move(wanted, home)]

    def get(self, wanted: Manifest) -> Manifest | None:
        return self._api.get(wanted) if self._api else None

    def _claim(self, path: KeyPath, manifests: Iterable[Manifest]) -> Iterator[Finding]:
        for wanted in manifests:
            live = self.get(wanted)
            if live and self._consent.may_manage(live):
                self._supersede(wanted, live)
            elif live:
                yield runs.foreign(path, live)

    def _supersede(self, wanted: Manifest, live: Manifest | None) -> None:
        if live and runs.is_outdated(wanted, live):
            self.outdated[runs.reference(wanted)] = live

    def platform(self) -> list[Finding]:
        plan = self._plan
        if plan.spec.manage == "jobs":
            return []
        findings = [f for team, made in plan.teams.items() for f in self._claim(("teams", team), made)]
        findings += (
            runs.PLATFORM_MISSING.at(
                ("teams", team, "createNamespace"),
                f"Namespace/{namespace} does not exist",
                "create it, or remove `createNamespace: false`",
            )
            for team in plan.spec.teams
            if (namespace := plan.spec.namespace(team)) in self._consent.borrowed
            and self._lacks(manifest("v1", "Namespace", namespace))
        )
        return [*findings, *self._claim(("scheduler",), plan.queues)]

    def _lacks(self, wanted: Manifest) -> bool:
        return bool(self._api) and not self._awaits_others and not self.get(wanted)

    def _read_missing(self, namespace: str) -> list[Finding]:
        """What a team's stack needs of the platform's to submit a job. Jobs that exist need no asking."""
        if self._plan.spec.manage == "all":
            return []
        missing = [
            runs.reference(m)
            for m in self._plan.queues
            if m["kind"] in ("LocalQueue", "Queue")
            and annotation(m, names.FOR_NAMESPACE) == namespace
            and self._lacks(m)
        ]
        # A team may not be allowed to read its Namespace; then its rights in it show that it exists.
        with suppress(Unreachable):
            if self._lacks(manifest("v1", "Namespace", namespace)):
                missing.append(f"Namespace/{namespace}")
        return [runs.PLATFORM_MISSING.at(("manage",), f"{name} does not exist") for name in missing]

    def secret(self, owner: KeyPath, namespaces: Iterable[str]) -> list[Finding]:
        """For a job or runtime that has secret Outputs."""
        name = runs.secret_name(owner)
        return list(self._claim(owner, (manifest("v1", "Secret", name, namespace=n) for n in namespaces)))

    def shared_runtime(self, name: str) -> tuple[Manifest | None, list[Finding]]:
        """The live runtime if it must stay as it is: Kueue stops a job whose runtime changes."""
        wanted, path = self._plan.runtimes[name], ("runtimes", name)
        live = self.get(wanted) if self._plan.spec.manage == "all" else None
        if live is None:
            return None, []
        if not self._consent.may_manage(live):
            return None, [runs.foreign(path, live)]
        users = [job for job in runs.dependents(wanted, self.jobs.values()) if not job.finished]
        if not users or not runs.is_outdated(wanted, live):
            self._supersede(wanted, live)
            return None, []
        listed = ", ".join(f"{job.namespace}/{job.name}" for job in users[:10])
        return live, [
            RUNTIME_HELD.at(
                path,
                f"the shared runtime stays as it is while {listed} use it; new declared jobs get the edit",
            )
        ]

    def submission(self, plan: JobPlan) -> Submission:
        if plan.run is None:
            return Submission()
        wanted, path = LiveJob(plan.run.job), ("jobs", plan.name)
        live, records = (
            self.jobs.get((plan.namespace, plan.name)),
            self._records(plan.namespace).get(plan.name, {}),
        )
        if refusal := runs.refuse_submission(wanted, live, records, self._consent):
            return Submission(findings=[refusal])
        runtime = self._runtimes(plan.namespace).get(plan.run.runtime["metadata"]["name"])
        if runtime and not self._consent.may_manage(runtime):
            return Submission(findings=[runs.foreign(path, runtime)])
        recorded = wanted.revision in self._ledger(self._consent.owner, plan.namespace).get(plan.name, {})
        if live is None and wanted.revision in records:
            note = runs.CLEANED_UP.at(
                path, f"{plan.name} was submitted before and has been deleted; it will not run again"
            )
            return Submission(None, runtime, cleaned_up=True, recorded=recorded, findings=[note])
        if live is None:
            self._supersede(plan.run.runtime, runtime)
            others = filter(None, (plan.run.pod_group, plan.run.files, *plan.run.claims))
            claims = self._claim(path, others)
            return Submission(findings=[*self._missing(plan.namespace), *self._moved(wanted), *claims])
        if live.revision != wanted.revision and self._consent.made(live.manifest):
            self._supersede(plan.run.job, live.manifest)
            self._supersede(plan.run.runtime, runtime)
            return Submission(findings=self._missing(plan.namespace))
        kept = Submission(live, runtime, recorded=recorded, half_suspended=self._half_suspended(live))
        if live.manifest["spec"]["runtimeRef"]["name"] != plan.run.runtime["metadata"]["name"]:
            # It was adopted. Its pods name no PodGroup of ours, which would hold quota for nothing.
            return kept
        findings = []
        if runtime and not live.finished and runs.is_outdated(plan.run.runtime, runtime):
            findings.append(self._left_behind(plan, live, runtime))
        pod_group = self._pod_group(plan, runtime) if runtime else plan.run.pod_group
        return replace(kept, pod_group=pod_group, findings=findings)

    def _half_suspended(self, live: LiveJob) -> bool:
        """Whether an `up` was killed between deactivating the job's Workload and taking it from its queue."""
        held = live.queue not in (None, names.KUEUE_SUSPENDED) and live.manifest["spec"].get("suspend")
        return bool(held) and live.manifest["metadata"]["uid"] in self._deactivated(live.namespace)

    def _left_behind(self, plan: JobPlan, live: LiveJob, runtime: Manifest) -> Finding:
        """The planner has checked the job on today's runtime, and its pods come from an earlier one."""
        assert plan.run
        assert plan.spec
        secret = runs.secret_name(("runtimes", plan.spec.runtime))
        reason = stranding.lost_place(runtime, self._plan.pools) or stranding.lost_secret(
            runtime, plan.run.runtime, secret
        )
        if reason and self._consent.protects(live):
            return stranding.stranded(live, reason)
        return EARLIER_RUNTIME.at(("jobs", plan.name), f"{plan.name} remains on the earlier runtime")

    def _pod_group(self, plan: JobPlan, runtime: Manifest) -> Manifest | None:
        """The PodGroup that suits the runtime on the cluster, which may be an earlier one than the plan's."""
        assert plan.run
        if not runs.is_outdated(plan.run.runtime, runtime):
            return plan.run.pod_group
        for api_version in (
            () if "podGroupPolicy" in runtime["spec"] else (names.VOLCANO_API, names.COSCHEDULING_API)
        ):
            stub = manifest(api_version, "PodGroup", plan.name, namespace=plan.namespace)
            if (live := self.get(stub)) and self._consent.made(live):
                stub["metadata"]["annotations"] = {
                    names.FOR_JOB: plan.name,
                    names.REVISION: plan.run.revision,
                }
                return {**stub, "spec": live["spec"]}
        return None if "podGroupPolicy" in runtime["spec"] else plan.run.pod_group

    def removals(self) -> list[Finding]:
        """For a plan that holds all of the stack's jobs."""
        declared = {(job.namespace, job.name): job for job in self._plan.jobs.values()}
        malformed = {job.name for job in declared.values() if job.run is None}
        gone = (job for key, job in self.jobs.items() if key not in declared and job.name not in malformed)
        findings = [finding for job in gone if (finding := runs.refuse_removal(job, self._consent))]
        old_names = {
            (namespace, job_revision): name
            for namespace in {job.namespace for job in declared.values() if job.run}
            for name, records in self._records(namespace).items()
            for job_revision in records
            if (namespace, name) not in declared
            and revision.token(namespace, name, job_revision) not in self._consent.allow_stop
        }
        for key, job in declared.items():
            old_name = job.run and old_names.get((job.namespace, job.run.revision))
            old = self.jobs.get((job.namespace, old_name or ""))
            is_new = key not in self.jobs and job.run and job.name not in self._records(job.namespace)
            if job.run and old_name and is_new and (old is None or old.finished):
                findings.append(runs.refuse_rename(LiveJob(job.run.job), old_name))
        return findings
