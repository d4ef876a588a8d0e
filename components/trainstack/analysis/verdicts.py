"""The one analysis behind plan, check and the components: a runtime and a job in, a report out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from trainstack.analysis import rules, runtime_classes
from trainstack.analysis.cluster import Cluster
from trainstack.analysis.fit import CannotTell, Fits, NeverFits, check_fit
from trainstack.analysis.simulation import Admitted, Answers, Gang, Simulation
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import pods, quantity
from trainstack.kube.placement import Demand
from trainstack.kube.pods import dig
from trainstack.schedulers.queues import Granted, Queues, Undecided, Waits
from trainstack.trainer import admission, model, stages
from trainstack.trainer.build import TRAINER, Build, PodGroup, PodSet

#: Only the cluster can tell that a job has `finished`.
Verdict = Literal["starts", "waits", "never", "unknown", "finished"]

UNDECIDED = Rule(
    "undecided",
    "note",
    "The input lacks the runtime, the Nodes or the queues, or holds unexpanded placeholders.",
    "pass those manifests too",
    effect="unknown",
)
FRAGMENTED = Rule(
    "reclaim-blind-to-nodes",
    "warning",
    "The scheduler takes GPUs back by count. The free ones are on nodes that are partly used, or out of service.",
    "give the pool `topology: {kubernetes.io/hostname: 1}`, so that the scheduler sees its nodes",
)


@dataclass(frozen=True, slots=True)
class Checked:
    """What is found of a job by itself, whichever others run."""

    accepted: bool
    findings: list[Finding]
    #: None if there is no runtime to build it from.
    build: Build | None = None


@dataclass(slots=True)
class Report:
    """What the analysis says of one job: its verdict, its pods and the findings."""

    name: str
    namespace: str
    accepted: bool = True
    #: Something keeps it from ever starting; or leaves open whether it does.
    is_blocked: bool = False
    is_in_doubt: bool = False
    #: Whether its queues and the nodes take it now; None if it could not be tried.
    has_room: bool | None = None
    #: What the cluster shows of its run.
    seen: Literal["started", "ended"] | None = None
    pod_sets: list[PodSet] = field(default_factory=list)
    pod_group: PodGroup | None = None
    queue: str | None = None
    #: The most that the job holds at one time.
    gpus: int = 0
    #: What a job that starts holds.
    admitted: Admitted | None = None
    #: By pod set, the pod specs as a queue admits them: now, or for a job that waits, on an empty cluster.
    admitted_pods: dict[str, Manifest] = field(default_factory=dict)
    #: The jobs that are evicted for it, each as NAMESPACE/NAME.
    preempts: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    checked: Checked | None = field(default=None, repr=False, compare=False)

    @property
    def verdict(self) -> Verdict:
        """Whether the job starts. What the cluster shows counts before what the analysis expects."""
        if self.seen:
            return "finished" if self.seen == "ended" else "starts"
        if self.is_blocked or not self.accepted:
            return "never"
        if self.is_in_doubt or self.has_room is None:
            return "unknown"
        return "starts" if self.has_room else "waits"

    def weigh(self, findings: Iterable[Finding]) -> None:
        """Let the findings have their effects on the verdict."""
        for finding in findings:
            self.is_blocked |= finding.blocks
            self.is_in_doubt |= finding.kind.effect == "unknown"

    def delay(self) -> None:
        """Note that the job has to wait, even where it was found to have room."""
        if self.has_room:
            self.has_room = False

    @property
    def pods(self) -> int:
        """How many pods the job has, over all its stages."""
        return sum(pod_set.pods for pod_set in self.pod_sets)

    @property
    def selector(self) -> dict[str, str]:
        """The nodeSelector with which a queue admits the training pods; empty if none does."""
        lead = next((each.name for each in self.pod_sets if each.step == TRAINER), "")
        return dig(self.admitted_pods, lead, "nodeSelector") or {}

    def follow(self, admitted: Admitted | None) -> None:
        """Note that the job has started, or with None that it was evicted and waits again."""
        self.admitted, self.seen = admitted, None
        for _, granted in admitted.grants if admitted else ():
            self.admitted_pods |= granted.pods
        if self.has_room is not None:
            self.has_room = admitted is not None


def finished(job: Manifest) -> bool:
    """Whether a TrainJob has completed or failed."""
    conditions = dig(job, "status", "conditions") or ()
    return any(
        c.get("type") in ("Complete", "Failed") and c.get("status") in ("True", True) for c in conditions
    )


class Analysis:
    """Judges jobs and runtimes against one cluster.

    Jobs are taken in turn, and each that starts holds its quota and nodes against the later ones.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.simulation = Simulation()
        self._known: dict[tuple[str, str], Checked | None] = {}

    def reuse(self, reports: Iterable[Report]) -> None:
        """Take over the checks of an analysis of the same cluster, for the jobs whose manifests are the same."""
        self._known = {(report.namespace, report.name): report.checked for report in reports}

    def predict(self, runtime: Manifest, job: Manifest) -> Build:
        """Build the job as Trainer would, with the namespace's defaults and the job's PodGroup."""
        build = model.predict(self.cluster.release, runtime, job)
        if self.cluster.container_limits.get(build.namespace):
            defaults = self.cluster.quotas.defaults(build)
            for pod_set in build.pod_sets:
                pod_set.requests = pods.pod_requests(pod_set.pod, defaults.requests_of)
        runtime_classes.add_overhead(build, self.cluster.runtime_classes)
        if build.pod_group is None and isinstance(own := self._own_pod_group(build), PodGroup):
            build.pod_group = own
        return build

    def _own_pod_group(self, build: Build) -> PodGroup | Undecided | None:
        for queues in self.cluster.queues.values():
            if pod_group := queues.pod_group(build):
                return pod_group
        return None

    def _refuse_runtime(self, runtime: Manifest) -> list[Finding]:
        return admission.refuse_runtime(self.cluster.release, runtime) + admission.refuse_metadata(
            runtime, self.cluster.is_unfilled
        )

    def runtime(self, runtime: Manifest) -> list[Finding]:
        """Find what is wrong with a runtime, whatever job uses it."""
        if refusals := self._refuse_runtime(runtime):
            return refusals
        job = {"metadata": {"name": "job"}, "spec": {"runtimeRef": {"name": ""}, "trainer": {}}}
        findings = rules.apply(self.predict(runtime, job), self.cluster, runtime_only=True)
        return [finding for finding in findings if finding.subject is runtime]

    def job(self, runtime: Manifest | None, job: Manifest, *, hold: bool = True) -> Report:
        """Judge one job. Without `hold`, it takes nothing from later ones."""
        metadata = job["metadata"]
        report = Report(metadata["name"], metadata.get("namespace", "default"))
        report.checked = checked = self._check(runtime, job, self._known.get((report.namespace, report.name)))
        report.accepted, report.findings, build = checked.accepted, list(checked.findings), checked.build
        if build is None:
            return report
        report.pod_sets, report.pod_group = build.pod_sets, build.pod_group
        is_blocked = not report.accepted or any(finding.blocks for finding in report.findings)
        self._decide(build, report, hold=hold and not is_blocked and not finished(job))
        report.weigh(report.findings)
        if is_blocked:
            report.admitted = None
        return report

    def _check(self, runtime: Manifest | None, job: Manifest, known: Checked | None) -> Checked:
        if known and known.build and (known.build.runtime, known.build.job) == (runtime, job):
            return known
        findings = admission.refuse_job(self.cluster.release, job)
        findings += admission.refuse_metadata(job, self.cluster.is_unfilled)
        refused_runtime = self._refuse_runtime(runtime) if runtime else []
        findings += refused_runtime
        if runtime is None or refused_runtime:
            return Checked(not findings, findings)
        build = self.predict(runtime, job)
        findings += admission.refuse_pair(build)
        accepted = not (findings or admission.refuses_env(build) or admission.refuses_name(build))
        return Checked(accepted, findings + rules.apply(build, self.cluster), build)

    def _decide(self, build: Build, report: Report, *, hold: bool) -> None:
        """Ask the job's queues, see whether it fits at all, and then whether it does now."""
        phases = stages.phases(build)
        report.gpus = max(sum(each.pods * quantity.gpus(each.requests) for each in phase) for phase in phases)
        queues = self._queues_of(build)
        report.queue = next(reversed(queues.values()), None)
        if self.cluster.quotas.of(build):
            queues[self.cluster.quotas] = build.namespace
        asked = [(each, each.admit(build, queue, phases[0])) for each, queue in queues.items()]
        answers = [answer for _, answer in asked]
        report.admitted_pods = {name: pod for each in _terms(asked) for name, pod in (each or {}).items()}
        if build.pod_group is None and isinstance(unseen := self._own_pod_group(build), Undecided):
            answers.append(unseen)

        match check_fit(build, phases, answers, self.cluster):
            case NeverFits(findings):
                report.is_blocked = True
                report.findings += findings
            case CannotTell(needs, findings):
                report.findings += findings
                if needs:
                    message = f"whether {build.name} can start depends on {' and '.join(needs)}"
                    report.findings.append(UNDECIDED.on(build.job, ("metadata", "name"), message))
            case Fits() if build.job["spec"].get("suspend") and not self.cluster.holds_back(build):
                report.has_room = False
            case Fits(training) if hold:
                gang = Gang(build, phases[0], queues, _Demands(self.cluster, build, asked, training))
                self._submit(gang, asked, report)
            case Fits(training):
                # A job that holds nothing is tried on empty nodes, and leaves no trace in its queues.
                report.has_room, simulation = False, Simulation()
                if admitted := simulation.admit(asked, training):
                    report.follow(admitted)
                    simulation.release(admitted)

    def _submit(self, gang: Gang, asked: Answers, report: Report) -> None:
        """Queue a job that fits. Its report follows what later jobs do to it."""
        report.has_room, gang.on_change = False, report.follow
        report.preempts = [victim.name for victim in self.simulation.arrive(gang, asked)]
        if report.gpus and gang.is_stranded and self.simulation.has_evictable:
            message = f"{gang.build.name} gets its quota, but its pods find no nodes, and nobody is evicted for those"
            report.findings.append(FRAGMENTED.on(gang.build.job, ("metadata", "name"), message))

    def _queues_of(self, build: Build) -> dict[Queues, str]:
        """The job's queue with each scheduler that it goes through."""
        return {each: queue for each in self.cluster.queues.values() if (queue := each.queue_of(build))}

    def gang(self, build: Build) -> Gang:
        """Prepare a job that is on the cluster already for the simulation, without judging it."""
        return Gang(build, stages.phases(build)[0], self._queues_of(build), _Demands(self.cluster, build))


class _Demands:
    """What a job's pods need of the nodes. That changes only if its queues admit them on other terms."""

    def __init__(
        self,
        cluster: Cluster,
        build: Build,
        asked: Answers | None = None,
        training: list[Demand] | None = None,
    ) -> None:
        self._cluster, self._build = cluster, build
        self._terms, self._training = None if asked is None else _terms(asked), training

    def __call__(self, asked: Answers) -> list[Demand] | None:
        if (terms := _terms(asked)) != self._terms:
            answers = [answer for _, answer in asked]
            fit = check_fit(self._build, stages.phases(self._build), answers, self._cluster)
            self._terms, self._training = terms, fit.training if isinstance(fit, Fits) else None
        return self._training


def _terms(asked: Answers) -> list[Mapping[str, Manifest] | None]:
    return [answer.pods if isinstance(answer, Granted | Waits) else None for _, answer in asked]
