"""The one analysis behind plan, check and the components: a runtime and a job in, a report out."""

from dataclasses import dataclass, field
from typing import Literal

from trainstack.analysis import capacity, gang, rules
from trainstack.analysis.cluster import Cluster
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, pods, quantity
from trainstack.kube.placement import NodeGroup, Nodes
from trainstack.kube.pods import dig
from trainstack.schedulers.kueue import quota as kueue
from trainstack.schedulers.volcano import quota as volcano
from trainstack.trainer import admission, model, stages
from trainstack.trainer.build import Build, PodGroup, PodSet

Verdict = Literal["starts", "waits", "never", "unknown"]

UNDECIDED = Rule(
    "undecided",
    "note",
    "The input lacks the runtime, the Nodes or the queues, or holds unexpanded placeholders.",
    "pass those manifests too",
)
RULES = [UNDECIDED]


@dataclass(slots=True)
class Report:
    name: str
    namespace: str
    accepted: bool = True
    verdict: Verdict = "unknown"
    pod_sets: list[PodSet] = field(default_factory=list)
    pod_group: PodGroup | None = None
    queue: str | None = None
    #: The most that the job holds at one time.
    gpus: int = 0
    #: For a job that starts, its pods on each node group.
    placed: dict[NodeGroup, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    @property
    def pods(self) -> int:
        return sum(pod_set.pods for pod_set in self.pod_sets)


def finished(job: Manifest) -> bool:
    conditions = dig(job, "status", "conditions") or ()
    return any(
        c.get("type") in ("Complete", "Failed") and c.get("status") in ("True", True) for c in conditions
    )


class Analysis:
    """Jobs are taken in turn, and each that starts holds its quota and nodes against the later ones."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._capacity = capacity.Capacity(cluster.node_groups)
        self._nodes = Nodes()

    def predict(self, runtime: Manifest, job: Manifest) -> Build:
        build = model.predict(self.cluster.release, runtime, job)
        if limits := self.cluster.container_limits.get(build.namespace):
            defaults: quantity.Resources = {}
            for key in ("max", "default", "defaultRequest"):
                for item in limits:
                    defaults |= quantity.parse_all(item.get(key))
            for pod_set in build.pod_sets:
                pod_set.requests = pods.pod_requests(pod_set.pod, lambda c: defaults | pods.real_requests(c))
        build.pod_group = build.pod_group or gang.own_pod_group(build, self.cluster)
        return build

    def _refuse_runtime(self, runtime: Manifest) -> list[Finding]:
        return admission.refuse_runtime(runtime) + admission.refuse_metadata(
            runtime, self.cluster.is_stand_in
        )

    def runtime(self, runtime: Manifest) -> list[Finding]:
        """What is wrong with a runtime, whatever job uses it."""
        if refusals := self._refuse_runtime(runtime):
            return refusals
        job = {"metadata": {"name": "job"}, "spec": {"runtimeRef": {"name": ""}, "trainer": {}}}
        findings, _ = rules.apply(self.predict(runtime, job), self.cluster, runtime_only=True)
        return [finding for finding in findings if finding.subject is runtime]

    def job(self, runtime: Manifest | None, job: Manifest, *, hold: bool = True) -> Report:
        """Without `hold`, the job takes nothing from later ones."""
        metadata = job["metadata"]
        report = Report(metadata["name"], metadata.get("namespace", "default"))
        report.findings = admission.refuse_job(self.cluster.release, job)
        report.findings += admission.refuse_metadata(job, self.cluster.is_stand_in)
        refused_runtime = self._refuse_runtime(runtime) if runtime else []
        report.findings += refused_runtime
        if runtime is None or refused_runtime:
            report.accepted = not report.findings
            report.verdict = "unknown" if report.accepted else "never"
            return report
        build = self.predict(runtime, job)
        report.findings += admission.refuse_pair(build)
        report.accepted = not report.findings and not admission.refuses_env(build)
        report.pod_sets, report.pod_group = build.pod_sets, build.pod_group
        findings, blocked = rules.apply(build, self.cluster)
        report.findings += findings
        blocked |= not report.accepted
        self._judge(build, report, hold and not blocked and not finished(job))
        if blocked:
            report.verdict = "never"
        return report

    def _judge(self, build: Build, report: Report, hold: bool) -> None:
        phases = stages.phases(build)
        report.gpus = max(sum(p.pods * quantity.gpus(p.requests) for p in phase) for phase in phases)
        answers = self._ask_queues(build, report, phases[0])
        refusals = [answer for answer in answers if isinstance(answer, Finding)]
        missing = [answer for answer in answers if isinstance(answer, str)]
        granted = [answer for answer in answers if not isinstance(answer, Finding | str)]
        demands = []
        if not self.cluster.node_groups:
            missing.append("the Nodes")
        else:
            flavors = next((a.flavors for a in granted if isinstance(a, kueue.Admission)), {})
            specs = {p.name: self._as_admitted(p.pod, flavors.get(p.name, [])) for p in build.pod_sets}
            demands = [[self._capacity.demand(p, specs[p.name]) for p in phase] for phase in phases]
            refusal = next(
                filter(None, (self._capacity.refusal(build, phase, specs) for phase in demands)), None
            )
            if not refusal and build.pod_group:
                refusal = capacity.overreserved(build, self.cluster.node_groups)
            # A flavor that was not supplied may yet add tolerations.
            flavor_unknown = self.cluster.kueue.queue_of(build) and not self.cluster.kueue.flavors
            if refusal and flavor_unknown and refusal.rule == capacity.NO_NODE.name:
                missing.append("its ResourceFlavors")
            elif refusal:
                refusals.insert(0, refusal)
        if refusals:
            report.verdict = "never"
            report.findings += refusals
        elif missing:
            message = f"whether {build.name} can start depends on {' and '.join(missing)}"
            report.findings.append(UNDECIDED.at(("metadata", "name"), message, subject=build.job))
        else:
            report.verdict = "waits"
            queue = self.cluster.kueue.queue_of(build)
            suspended = queue == names.KUEUE_SUSPENDED if queue else build.job["spec"].get("suspend")
            if all(answer.now for answer in granted) and not suspended:
                placed = (self._nodes if hold else Nodes()).place(demands[0])
                if placed is not None:
                    report.verdict, report.placed = "starts", placed
                    for answer in granted if hold else ():
                        answer.commit()

    def _ask_queues(
        self, build: Build, report: Report, training: list[PodSet]
    ) -> list[kueue.Admission | volcano.Admission | Finding | str]:
        answers: list[kueue.Admission | volcano.Admission | Finding | str] = []
        group, main = build.pod_group, build.main
        if main and main.pod.get("schedulerName") == "volcano":
            queue = (group and group.queue) or main.metadata("annotations").get(
                names.VOLCANO_QUEUE, "default"
            )
            demand = quantity.total(
                (p.pods, p.requests) for p in training if p.pod.get("schedulerName") == "volcano"
            )
            answers.append(
                self.cluster.volcano.admit(build, queue, demand, group.min_resources if group else {})
            )
            report.queue = queue
        if local_queue := self.cluster.kueue.queue_of(build):
            if local_queue != names.KUEUE_SUSPENDED:
                answers.append(self.cluster.kueue.admit(build, local_queue))
            report.queue = local_queue
        if main and not group and (named := gang.marker(main)):
            answers.append(f"PodGroup {named[1]}")
        return answers

    def _as_admitted(self, pod: Manifest, flavors: list[Manifest]) -> Manifest:
        for flavor in flavors:
            pod = {**pod, "nodeSelector": {**pod.get("nodeSelector", {}), **flavor.get("nodeLabels", {})}}
        if added := [toleration for flavor in flavors for toleration in flavor.get("tolerations", ())]:
            kept = [] if self.cluster.kueue_is_lossy else pod.get("tolerations", [])
            pod = {**pod, "tolerations": [*kept, *added]}
        return pod
