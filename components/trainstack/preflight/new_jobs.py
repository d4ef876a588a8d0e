"""Ask the cluster whether the jobs that are yet to be submitted can start. The modules beside it decide."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from trainstack.findings import Finding, KeyPath, Manifest, has_errors
from trainstack.kube.objects import Identity, identity, manifest, reference
from trainstack.live.api import Api
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Denied, Query, Snapshot, Unreachable
from trainstack.plan import JobPlan, Plan
from trainstack.plan.growth import CANNOT_GROW
from trainstack.preflight import admission, forecast, named_objects, nodes, queues, uncertain
from trainstack.preflight.admission import Answer, Trial
from trainstack.preflight.forecast import Forecast
from trainstack.preflight.named_objects import Need
from trainstack.runs.claims import STORAGE_CLASSES
from trainstack.runs.comparison import ComparedJob
from trainstack.runs.history import claim_listing, namespaces
from trainstack.runs.live_job import LiveJob
from trainstack.runs.program import Program
from trainstack.runs.states import Held

_PARALLEL_TRIALS = 8


class Preflight:
    """Judges new runs in turn.

    Each question is asked once, however many jobs have it.
    """

    def __init__(
        self,
        plan: Plan,
        api: Api,
        reader: Reader,
        program: Program,
        *,
        provisions: bool,
        only_reads: bool = False,
    ) -> None:
        """Prepare to judge the plan's jobs.

        `provisions` says that `up` makes the plan's node groups and operators, as a rehearsal does not.
        `only_reads` leaves out the dry runs and the Secrets, for which a review has no rights.
        """
        self._only_reads = only_reads
        self._plan, self._api, self._reader, self._namespaces = plan, api, reader, namespaces(plan)
        self._program, self._provisions = program, provisions and plan.spec.manage == "all"
        self._forecast: Forecast | None = None
        self._answers: dict[str, Answer] = {}
        self._held: set[str] = set()
        #: The claims that the new runs get, which may have other names than the plan's.
        self._claims: set[Identity] = set()
        #: By reference, the scheduler's objects that the cluster lacks, each with a job that relies on it. Only
        #: Pulumi's state tells whether they are new, or were deleted.
        self.absent_queues: dict[str, tuple[JobPlan, Manifest]] = {}

    def check(self, compared: Sequence[ComparedJob]) -> None:
        """Add to each new or held job's findings what the cluster says of it, and weigh that in its report.

        A held job is checked like any other, but takes and replaces nothing yet.
        """
        new = {
            each.job.key: (each, each.new)
            for each in compared
            if each.new and each.job.report.verdict != "never"
        }
        self._held.update(key for key, (each, _) in new.items() if isinstance(each.state, Held))
        self._claims.update(identity(claim) for _, run in new.values() for claim in run.run.claims)
        jobs = [replace(each.job, run=run.run) for each, run in new.values()]
        replaced = [run.replaces for key, (_, run) in new.items() if run.replaces and key not in self._held]
        try:
            found = self._judge(jobs, replaced) if jobs else {}
        except Unreachable as error:
            found = {job.key: [uncertain.unreachable(str(error))] for job in jobs}
        for key, (each, _) in new.items():
            each.findings.extend(found[key])
            each.job.report.weigh(found[key])
            if any(finding.kind is forecast.WAITS for finding in found[key]):
                each.job.report.delay()

    def _judge(self, jobs: list[JobPlan], replaced: list[LiveJob]) -> dict[str, list[Finding]]:
        plan = self._plan
        needs = {
            job.key: [each for each in named_objects.needs(job) if self._is_checked(each)] for job in jobs
        }
        wanted = [query for job in jobs for query in self._queries(job, needs[job.key])]
        if self._forecast is None:
            wanted += forecast.queries(plan, self._namespaces)
        snapshot = self._reader.snapshot(wanted)
        if self._forecast is None and not snapshot.may_read(forecast.PODS):
            snapshot = self._reader.snapshot(
                [*wanted, *forecast.queries_without_pods(plan, self._namespaces)]
            )
        self._forecast = view = self._forecast or Forecast(plan, self._namespaces, snapshot)
        view.replace(*replaced)
        trials = {job.key: self._trials(job, needs[job.key], snapshot) for job in jobs}
        self._try([trial for of_job in trials.values() for trial in of_job])

        in_turn = sorted(jobs, key=lambda job: -plan.spec.priority_of(job.spec))
        return {
            job.key: self._outcome(job, needs[job.key], trials[job.key], view, snapshot) for job in in_turn
        }

    def _outcome(
        self, job: JobPlan, needs: list[Need], trials: list[Trial], view: Forecast, snapshot: Snapshot
    ) -> list[Finding]:
        """Gather what each part says of one job, and put the forecast in place of the plan's analysis."""
        relied_on = queues.of_job(self._plan, job)
        missing = [*self._missing(job, needs, snapshot), *self._storage(job, needs, snapshot)]
        others = [
            *self._admission(job, trials),
            *self._nodes(job, trials, view, snapshot),
            *queues.faults(self._plan, job, relied_on, snapshot),
            *uncertain.denied(snapshot, nodes.NODES, *forecast.of_namespace(job.namespace)),
            *uncertain.denied(snapshot, *map(Query.of, relied_on)),
        ]
        findings = self._plan.unwaived(job, [*missing, *(self._unless_mended(job, each) for each in others)])
        is_held = job.key in self._held
        report, analysed = view.judge(job, hold=not (is_held or has_errors(findings)))
        job.report.admitted_pods = report.admitted_pods
        findings = [each for each in findings if not admission.is_told_better(each, analysed)]
        # Of a job's pools, only the one that it gets needs nodes now.
        lacks_nodes = (nodes.POOL_EMPTY, CANNOT_GROW)
        findings = [each for each in findings if each.kind not in lacks_nodes or each.path[1] == job.pool]
        findings += (self._unless_mended(job, each) for each in analysed)
        was_to_start = job.report.verdict == "starts" and not is_held
        if was_to_start and report.verdict == "waits" and (note := view.why_waiting(job)):
            findings.append(note)
        # What would make it `never` may have become a warning, so the findings decide that.
        job.report.is_in_doubt = report.verdict in ("never", "unknown")
        job.report.has_room = report.has_room
        self.absent_queues |= {reference(each): (job, each) for each in queues.absent(relied_on, snapshot)}
        return list(dict.fromkeys(findings))

    def _is_checked(self, need: Need) -> bool:
        return not (self._is_ours(need) or (self._only_reads and need.reference.kind == "Secret"))

    def _is_ours(self, need: Need) -> bool:
        kind, _, name = need.identity
        owner = self._program.secret_owner(name) if kind == "Secret" else None
        # A runtime's Secret is the platform's to make, if the runtime serves the team.
        is_of_program = owner is not None and (owner[0] == "jobs" or self._plan.spec.manage == "all")
        return need.identity in self._plan.made or need.identity in self._claims or is_of_program

    def _queries(self, job: JobPlan, needs: list[Need]) -> list[Query]:
        return [
            *(need.query for need in needs),
            *(Query.of(each) for each in (_namespace(job), *queues.of_job(self._plan, job))),
            *(nodes.NODES, forecast.PODS, STORAGE_CLASSES, claim_listing(job.namespace)),
            *forecast.of_namespace(job.namespace),
        ]

    def _is_preceded(self, job: JobPlan) -> bool:
        """Whether the job waits for resources of the program's own, which may make or change anything."""
        parts = (job.path, ("runtimes", job.spec.runtime), ("teams", job.spec.team))
        return any(map(self._program.precedes, parts))

    def _unless_mended(self, job: JobPlan, finding: Finding) -> Finding:
        is_fed = finding.path[:1] in (("pools",), ("teams",)) and self._program.feeds(finding.path[:2])
        if finding.severity == "error" and (is_fed or self._is_preceded(job)):
            return uncertain.unless_mended(finding, "what the job depends on")
        return finding

    def _is_expected(self, job: JobPlan, path: KeyPath) -> bool:
        """Whether the program may create the object that is named at the path."""
        return self._is_preceded(job) or self._program.feeds(path)

    def _missing(self, job: JobPlan, needs: list[Need], snapshot: Snapshot) -> Iterator[Finding]:
        for need in needs:
            if not snapshot.may_read(need.query):
                yield from uncertain.denied(snapshot, need.query)
                continue
            faults = list(named_objects.faults(need, snapshot))
            if not faults or self._is_expected(job, named_objects.place_of(need, job)):
                continue
            comes_with_plugin = need.reference.kind == "RuntimeClass" and nodes.installs_plugins(self._plan)
            for fault in map(job.blame, faults):
                is_uncertain = comes_with_plugin and self._provisions
                yield (
                    uncertain.unless_mended(fault, "an operator that this stack installs")
                    if is_uncertain
                    else fault
                )

    def _storage(self, job: JobPlan, needs: list[Need], snapshot: Snapshot) -> Iterator[Finding]:
        for claim in named_objects.unbound_claims(job, needs, snapshot):
            if not snapshot.may_read(STORAGE_CLASSES):
                yield from uncertain.denied(snapshot, STORAGE_CLASSES)
            elif (fault := named_objects.claim_fault(claim, snapshot)) and not self._is_expected(
                job, claim.path
            ):
                volumes = self._reader.snapshot([named_objects.VOLUMES])
                if not volumes.may_read(named_objects.VOLUMES):
                    yield uncertain.unless_mended(fault, "a volume made by hand, which you may not read,")
                elif not named_objects.has_free_volume(claim, volumes):
                    yield fault

    def _trials(self, job: JobPlan, needs: list[Need], snapshot: Snapshot) -> list[Trial]:
        absent = {
            (need.reference.kind, need.reference.name)
            for need in needs
            if snapshot.may_read(need.query) and not named_objects.find(need, snapshot)
        }
        # The stack's own PriorityClass may be yet to come, too.
        absent |= {
            (each["kind"], each["metadata"]["name"])
            for each in queues.absent(queues.of_job(self._plan, job), snapshot)
        }
        namespace = _namespace(job)
        is_new = snapshot.may_read(Query.of(namespace)) and not snapshot.get(namespace)
        return list(
            admission.trials(
                job,
                named_objects.new_claims(job, snapshot),
                admission.ELSEWHERE if is_new else job.namespace,
                absent,
            )
        )

    def _try(self, trials: list[Trial]) -> None:
        new = {trial.shape: trial for trial in reversed(trials) if trial.shape not in self._answers}
        if new:
            with ThreadPoolExecutor(_PARALLEL_TRIALS) as pool:
                self._answers.update(zip(new, pool.map(self._dry_run, new.values()), strict=True))

    def _dry_run(self, trial: Trial) -> Answer:
        if self._only_reads:
            return Answer()
        kind, namespace = trial.manifest["kind"], trial.manifest["metadata"]["namespace"]
        try:
            result = self._api.dry_run_create(trial.manifest)
        except Denied:
            return Answer(failure=uncertain.lacks_right(f"try a {kind} in a dry run", namespace))
        except Unreachable as error:
            return Answer(failure=admission.inconclusive(namespace, str(error)))
        return Answer(result.message, result.admitted)

    def _admission(self, job: JobPlan, trials: list[Trial]) -> Iterator[Finding]:
        for trial in trials:
            answer = self._answers[trial.shape]
            if quota := admission.waits_for_quota(job, trial, answer):
                yield forecast.WAITS.at(job.path, f"{job.name} will wait: ResourceQuota {quota} is in use")
            elif fault := admission.fault(job, trial, answer):
                is_guess = fault.severity == "error" and admission.rests_on_stand_in(
                    trial, answer, self._program.stand_ins()
                )
                yield (
                    uncertain.unless_mended(fault, "a value that is secret or not known yet")
                    if is_guess
                    else fault
                )

    def _nodes(
        self, job: JobPlan, trials: list[Trial], view: Forecast, snapshot: Snapshot
    ) -> Iterator[Finding]:
        """The first fault of each pool that the job could be sent to."""
        needs_topology = bool(job.spec.topology or job.runtime.declared.topology)
        if not snapshot.may_read(nodes.NODES):
            return
        selector = job.runtime.pool.selector
        for pool in job.runtime.pools:
            if pool.name != job.pool and pool.gpus < job.report.gpus:
                continue
            for trial in trials:
                pod_set = trial.pod_set
                if pod_set and selector.items() <= pod_set.pod.get("nodeSelector", {}).items():
                    pod = admission.as_placed(pod_set, self._answers[trial.shape], view.runtime_classes)
                    if fault := view.pools[pool.name].fault(
                        self._plan, pod_set, pod, needs_topology=needs_topology, provisions=self._provisions
                    ):
                        yield fault
                        break


def _namespace(job: JobPlan) -> Manifest:
    return manifest("v1", "Namespace", job.namespace)
