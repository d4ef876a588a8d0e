"""What the API server's admission would refuse, from a dry run of one pod, TrainJob and claim of each shape."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from trainstack.analysis.runtime_classes import RuntimeClass
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names, quantity, references
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.pods import dig
from trainstack.plan import JobPlan
from trainstack.preflight import uncertain
from trainstack.trainer.build import TRAINER_PATH, PodSet

REFUSED = Rule(
    "admission-refused",
    "error",
    "In a dry run, a ResourceQuota, a LimitRange, Pod Security or an admission policy refused a pod or the job.",
    "change the job as the message asks, or have the namespace's policy changed",
    effect="never-starts",
)

#: Where a trial is made while the job's namespace does not exist. Only cluster-wide policies count there.
ELSEWHERE = "default"
BY_POLICY = re.compile(r"ValidatingAdmissionPolicy|admission webhook .* denied")
#: Trainer's and the queues' webhooks look up the pinned runtime, which does not exist yet.
LACKS_RUNTIME = re.compile(r"admission webhook.*runtime", re.IGNORECASE | re.DOTALL)
#: These say nothing of the object: a new namespace lacks its account and its quota's status for a moment.
_INCONCLUSIVE = re.compile(
    r'does not support dry run|serviceaccount "default" not found|status unknown for quota'
)
_OVER_QUOTA = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: \S+, limited: (\S+)")
_OF_RESOURCES = re.compile(r"(maximum|minimum) \S+ usage per|limit to request ratio|(exceeded|failed) quota")
#: What tells the jobs of one shape apart, and what policies seldom read.
_FREE_FIELDS = ("env", "envFrom", "command", "args")
_SIZES = ("resources", "resourcesPerNode", "numNodes", "numProcPerNode")
_NAMED_VOLUMES = ("persistentVolumeClaim", "configMap", "secret")


@dataclass(frozen=True)
class Trial:
    """An object to create in a dry run."""

    manifest: Manifest
    #: Trials of one shape get one answer, so only the first is made.
    shape: str
    #: None for the TrainJob, and for a claim.
    pod_set: PodSet | None


@dataclass(frozen=True)
class Answer:
    """The API server's answer to a trial."""

    #: Why it was refused.
    refusal: str = ""
    #: The object after defaults and mutating webhooks.
    admitted: Manifest | None = None
    #: Why the trial could not be made.
    failure: Finding | None = None


def trials(
    job: JobPlan, claims: list[Manifest], namespace: str, absent: Collection[tuple[str, str]]
) -> Iterator[Trial]:
    """List what to try for a job: its pods, its TrainJob and these new claims of its own.

    `absent` are the kinds and names of objects that do not exist yet.
    """
    # Elsewhere only policies count, and a refusal is only a warning. That is not worth a trial for each size.
    free = _FREE_FIELDS if namespace == job.namespace else (*_FREE_FIELDS, *_SIZES)
    for pod_set in job.report.pod_sets:
        pod = _pod(job, pod_set, namespace, absent)
        yield Trial(pod, _shape(pod["metadata"], _outline(pod["spec"], free), job.name), pod_set)
    for each in (job.run.job, *claims):
        # The name is another, in case an earlier run has it still.
        name = f"{each['metadata']['name'][:30].rstrip('.-')}-trial"
        metadata = each["metadata"] | {"namespace": namespace, "name": name}
        outline = _without(each["spec"], ("runtimeRef", "initializer"))
        outline["trainer"] = _outline_of_container(outline.get("trainer", {}), free)
        yield Trial(each | {"metadata": metadata}, _shape(metadata, outline, job.name), None)


def _pod(job: JobPlan, pod_set: PodSet, namespace: str, absent: Collection[tuple[str, str]]) -> Manifest:
    """A pod as the Job controller would create it."""
    trainer = job.run.job["spec"].get("trainer", {}) if pod_set.step == "trainer" else {}
    stated = {key: trainer[key] for key in ("image", "command", "args") if key in trainer}
    if pod_set.node and "env" in trainer:
        variables = {each["name"]: each for each in (*pod_set.node.get("env", ()), *trainer["env"])}
        stated["env"] = list(variables.values())
    # The server refuses a pod whose account or class is missing, and would then say nothing of the rest.
    lacking = [
        field for field, kind in references.NAMING_FIELDS.items() if (kind, pod_set.pod.get(field)) in absent
    ]
    spec = {"restartPolicy": "OnFailure", **_without(pod_set.pod, lacking)}
    declared = {volume["name"] for volume in spec.get("volumes", ())}
    for field in ("initContainers", "containers"):
        if field in spec:
            spec[field] = [
                _container(each | (stated if each is pod_set.node else {}), declared) for each in spec[field]
            ]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job.name, "uid": "trial", "controller": True}
    metadata = {
        "generateName": f"{job.name}-",
        "namespace": namespace,
        "labels": {**pod_set.metadata("labels"), JOB_SET_LABEL: job.name},
        "annotations": pod_set.metadata("annotations"),
        "ownerReferences": [owner],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _container(container: Manifest, volumes: Collection[str]) -> Manifest:
    """The container without the mounts whose volumes Trainer adds later."""
    mounts = [mount for mount in container.get("volumeMounts", ()) if mount["name"] in volumes]
    return container | {"volumeMounts": mounts}


def _without(mapping: Manifest, keys: Collection[str]) -> Manifest:
    return {key: value for key, value in mapping.items() if key not in keys}


def _outline_of_container(container: Manifest, free: Collection[str]) -> Manifest:
    """A container, or a TrainJob's `trainer`, without what is free. Of tags, policies single out `latest`."""
    image = re.sub(r":(?!latest$)[^:/]+$", ":", container.get("image", ""))
    return _without(container, free) | {"image": image}


def _outline(pod: Manifest, free: Collection[str]) -> Manifest:
    containers = {
        field: [_outline_of_container(each, free) for each in pod.get(field, ())]
        for field in ("initContainers", "containers")
    }
    volumes = [
        {key: None if key in _NAMED_VOLUMES else value for key, value in volume.items()}
        for volume in pod.get("volumes", ())
    ]
    return pod | containers | {"volumes": volumes}


def _shape(metadata: Manifest, outline: Manifest, job: str) -> str:
    labels = {key: None if value == job else value for key, value in metadata.get("labels", {}).items()}
    return json.dumps(
        [metadata["namespace"], labels, list(metadata.get("annotations", ())), outline], default=str
    )


def rests_on_stand_in(trial: Trial, answer: Answer, stand_ins: Collection[str]) -> bool:
    """Whether a refusal may be about a text that stands for a secret, or for a value that is not known yet."""
    read = trial.shape if BY_POLICY.search(answer.refusal) else answer.refusal
    return any(text in read for text in (names.NOT_KNOWN, *stand_ins))


def inconclusive(namespace: str, reason: str) -> Finding:
    """The note for a dry run that says nothing of the object."""
    message = f"whether namespace {namespace} admits new jobs is unknown: {_reason(reason)}"
    return uncertain.NOT_READ.at(("cluster",), message, "try again later")


def waits_for_quota(job: JobPlan, trial: Trial, answer: Answer) -> str | None:
    """The ResourceQuota that refused a pod only because of what is in use now."""
    match = _OVER_QUOTA.search(answer.refusal)
    if not match or not trial.pod_set or trial.manifest["metadata"]["namespace"] != job.namespace:
        return None
    requested, limited = (
        quantity.parse_all(dict(entry.split("=") for entry in amounts.split(",")))
        for amounts in match.group(2, 3)
    )
    return match[1] if all(nanos <= limited.get(name, nanos) for name, nanos in requested.items()) else None


def fault(job: JobPlan, trial: Trial, answer: Answer) -> Finding | None:
    """What a trial's answer means for the job."""
    refusal, pod_set = answer.refusal, trial.pod_set
    is_elsewhere = trial.manifest["metadata"]["namespace"] != job.namespace
    if not refusal:
        return None if is_elsewhere else answer.failure
    if _INCONCLUSIVE.search(refusal):
        return None if is_elsewhere else inconclusive(job.namespace, refusal)
    kind, is_by_policy = trial.manifest["kind"], bool(BY_POLICY.search(refusal))
    if kind == "TrainJob" and (not is_by_policy or LACKS_RUNTIME.search(refusal)):
        return None
    if (is_elsewhere and not is_by_policy) or waits_for_quota(job, trial, answer):
        return None
    what = f"the pods of {pod_set.name}" if pod_set else f"the job's {kind}"
    message = f"the API server would refuse {what}: {_reason(refusal)}"
    finding = REFUSED.at(job.path, message)
    if pod_set and pod_set.resized and _OF_RESOURCES.search(refusal):
        finding = job.blame(REFUSED.on(job.run.job, (*TRAINER_PATH, "resourcesPerNode"), message))
    if is_elsewhere:
        return uncertain.unless_mended(finding, f"that was tried in namespace {ELSEWHERE}, and the job's own")
    return finding


def is_told_better(finding: Finding, analysed: list[Finding]) -> bool:
    """Whether a dry run's refusal of a pod's resources repeats an error of the analysis, which has the arithmetic."""
    is_of_resources = finding.kind is REFUSED and bool(_OF_RESOURCES.search(finding.message))
    return is_of_resources and any(each.blocks for each in analysed)


def _reason(refusal: str) -> str:
    """The server's message, without the name that it gave the trial."""
    return " ".join(re.sub(r'^\S+ "[^"]*" is (forbidden|invalid): ', "", refusal).split())[:1000]


def as_placed(pod_set: PodSet, answer: Answer, classes: Mapping[str, RuntimeClass]) -> Manifest:
    """The pod spec with the selector and tolerations that admission adds, as far as those are known."""
    pod = pod_set.pod
    if used := classes.get(pod.get("runtimeClassName", "")):
        pod = pod | {"tolerations": [*pod.get("tolerations", ()), *used.tolerations]}
    admitted = dig(answer.admitted, "spec") or {}
    return pod | {key: admitted[key] for key in ("nodeSelector", "tolerations") if key in admitted}
