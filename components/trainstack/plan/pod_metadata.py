"""What a cluster file may not give its pods: reserved labels, credentials as text, and an absent scheduler."""

from collections.abc import Collection, Iterator

from pydantic import BaseModel

from trainstack import secrets
from trainstack.analysis.cluster import Cluster
from trainstack.findings import Finding, KeyPath, Manifest, Rule, Severity
from trainstack.kube import device_classes
from trainstack.kube.pods import dig, pod_requests
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.queues import Queues
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import PodOptions, RuntimeSpec
from trainstack.trainer import templates
from trainstack.trainer.build import JOB_SET

RESERVED = Rule(
    "reserved-pod-key",
    "error",
    "A pod's label, annotation or field is one by which a controller or a scheduler finds and places the job's pods.",
    "remove it, or use a prefix of your own such as example.com/",
)

#: The prefixes of trainstack, Trainer, JobSet, Jobs and gangs, and a Job's labels from before it had one.
_RESERVED = (
    *("trainstack.dev/", "trainer.kubeflow.org/", "jobset.sigs.k8s.io/", "batch.kubernetes.io/"),
    *("scheduling.k8s.io/", "job-name", "controller-uid"),
)
#: From a replicatedJob to its pod's spec.
_POD = ("template", "spec", "template", "spec")
#: By a pod's field, the key that fills it.
_KEYS = {"labels": "podLabels", "annotations": "podAnnotations"}
#: By a field of a pod's spec, the key that writes over it.
_DERIVED = {"schedulerName": "scheduler.kind", "priorityClassName": "the job's `priority`"}
LITERAL_CREDENTIAL = Rule(
    "literal-credential",
    "warning",
    "A job or a runtime has a credential as text, which the repository, Pulumi's state and the cluster show. An error if swept.",
    "put it in a Secret, and name that in `secretEnv`",
    waivable=True,
)
GATE_NOT_LIFTED = Rule(
    "scheduling-gate-not-lifted",
    "error",
    "The pods have a scheduling gate, and nothing that the cluster file installs lifts it.",
    "remove the gate; if a controller of your own lifts it, add this rule to `ignore`",
    effect="never-starts",
)
SCHEDULER_NOT_INSTALLED = Rule(
    "scheduler-not-installed",
    "error",
    "The pods name a scheduler that the cluster file does not install, so they stay Pending.",
    "remove schedulerName, or set scheduler.kind; if the cluster has that scheduler, add this rule to `ignore`",
    effect="never-starts",
)


def refusals(path: KeyPath, options: PodOptions, rendered: Manifest) -> Iterator[Finding]:
    """Refuse the keys that others own, and those that have another value in the rendered runtime's spec."""
    for field, given in (("labels", options.pod_labels), ("annotations", options.pod_annotations)):
        for key, value in (given or {}).items():
            place = (*path, _KEYS[field], key)
            if _is_reserved(key):
                yield RESERVED.at(place, f"{key} belongs to the controllers that make and place the pods")
            elif any(dig(each, field, key) != value for each in _of_pods(rendered)):
                yield RESERVED.at(place, f"{key} is set for you", "remove it")
    pods = [templates.pod(job) for job in templates.jobs(rendered)]
    for place, written in _written_pods(options):
        for field, cause in _DERIVED.items():
            name = dig(written, field)
            if name and isinstance(name, str) and all(pod.get(field) != name for pod in pods):
                message = f"{field} follows from {cause}, so no pod would get {name}"
                yield RESERVED.at((*path, *place, field), message, "remove it")


def _written_pods(options: PodOptions) -> Iterator[tuple[KeyPath, Manifest | None]]:
    """The parts of pod specs that an entry has in Kubernetes' own words, with their places in it."""
    yield ("podSpec",), options.pod_spec
    own_spec = options.spec if isinstance(options, RuntimeSpec) else None
    for index, job in enumerate(templates.jobs(own_spec or {})):
        yield ("spec", "template", "spec", "replicatedJobs", index, *_POD), dig(job, *_POD)


def _is_reserved(key: str) -> bool:
    """Every scheduler's keys are, since a job can outlast the choice of scheduler."""
    reserved = set(_RESERVED)
    for scheduler in SCHEDULERS.values():
        reserved.update(scheduler.pod_keys, (f"{group}/" for group, _ in scheduler.shapes if group))
    prefix, slash, _ = key.lower().partition("/")
    return key in reserved or (bool(slash) and prefix + slash in reserved)


def _of_pods(spec: Manifest) -> list[Manifest | None]:
    return [dig(job, "template", "spec", "template", "metadata") for job in templates.jobs(spec)]


def literal_credentials(path: KeyPath, entry: BaseModel) -> list[Finding]:
    """A warning for each key of the entry that holds a credential; in a sweep, an error."""
    written = entry.model_dump(by_alias=True, exclude_defaults=True, warnings=False)
    places: dict[KeyPath, Severity]
    places = {place: "error" if place[0] == "sweep" else "warning" for place, _ in secrets.find(written)}
    message = (
        "this looks like a credential, and anyone who can read the file, the state or the job would see it"
    )
    return [LITERAL_CREDENTIAL.at((*path, *at), message, _remedy(at), severity=places[at]) for at in places]


def _remedy(place: KeyPath) -> str:
    start = "revoke it if it was committed; put it in a Secret"
    if place[-2:-1] in (("env",), ("sweep",)):
        return f"{start}, and write `secretEnv: {{{place[-1]}: {{name: SECRET, key: KEY}}}}`"
    if place[0] in ("command", "args"):
        return f"{start}, name that in `secretEnv`, and write $(VARIABLE) here"
    return f"{start}, and name that in `secretEnv`"


def scheduler_names(spec: Spec, cluster: Cluster) -> set[str]:
    """The schedulerNames that are answered: the default, the file's scheduler and those among its operators."""
    listed = {name for name, operator in spec.operators.items() if operator.installed or operator.enabled}
    present = (queues for kind, queues in cluster.queues.items() if kind in (spec.scheduler.kind, *listed))
    return {Queues.scheduler_name, *(queues.scheduler_name for queues in present)}


def not_installed(runtime: Manifest, schedulers: Collection[str]) -> Iterator[Finding]:
    """What the pods of a rendered runtime would wait for in vain."""
    for index, job in enumerate(templates.jobs(runtime["spec"])):
        pod = templates.pod(job)
        path = (*JOB_SET, "replicatedJobs", index, *_POD)
        if gates := pod.get("schedulingGates"):
            message = (
                f"nothing in the cluster file lifts the scheduling gate {gates[0]['name']} of {job['name']}"
            )
            yield GATE_NOT_LIFTED.on(runtime, (*path, "schedulingGates"), message)
        name = pod.get("schedulerName")
        # A share of a GPU comes with a scheduler of its own, which a cluster file cannot declare.
        if (
            name
            and name not in schedulers
            and not any(map(device_classes.is_scheduler_made, pod_requests(pod)))
        ):
            message = f"{job['name']} goes to the scheduler {name}, which the cluster file does not install"
            yield SCHEDULER_NOT_INSTALLED.on(runtime, (*path, "schedulerName"), message)
