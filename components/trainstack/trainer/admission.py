"""What the API server's schema rules and Trainer's webhooks refuse, beyond a manifest's shape."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from trainstack import limits
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import names, pods
from trainstack.kube.pods import dig
from trainstack.kube.validation import validate
from trainstack.trainer import patches, policies, templates, torchtune
from trainstack.trainer.build import (
    INITIALIZERS,
    JOB_SET,
    LAUNCHER,
    NODE,
    STEP_CONTAINERS,
    TRAINER_PATH,
    Build,
)
from trainstack.trainer.releases import Release

SCHEMA = Rule(
    "refused-by-schema",
    "error",
    "The API server refuses the manifest: it does not fit its kind's schema in this release.",
    "correct the field",
    effect="refused",
)
WEBHOOK = Rule(
    "refused-by-webhook",
    "error",
    "Trainer's validating webhook refuses the manifest.",
    "correct the field",
    effect="refused",
)
MANY_POLICIES = Rule(
    "multiple-ml-policies",
    "error",
    "A runtime has at most one of torch, mpi, jax, xgboost and flux; with none it is plain.",
    "keep one ML policy",
    effect="refused",
)

#: A path, what is wrong there, and the fix.
Refusal = tuple[KeyPath, str, str]

_LONGEST_REPLICATED_JOB, _LONGEST_POD = 20, 63
_NATIVE_GANG_FIELDS = ("schedulingGroup", "workloadRef")
_WORDS = ("auto", "cpu", "gpu")
_PROCESSES = (*TRAINER_PATH, "numProcPerNode")
_MANAGER = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9/\-._~%!$&'()*+,;=:]+")


def _found(rule: Rule, subject: Manifest, refusals: Iterator[Refusal]) -> list[Finding]:
    return [rule.on(subject, path, message, remedy) for path, message, remedy in refusals]


def refuse_runtime(release: Release, runtime: Manifest) -> list[Finding]:
    """Find what the API server and Trainer's webhook refuse in a runtime."""
    spec = runtime["spec"]
    findings = _found(SCHEMA, runtime, _runtime_schema(release, spec))
    if release.strict_limits:
        findings += _found(SCHEMA, runtime, _runtime_limits(spec))
    if len(declared := policies.declared(spec)) > 1:
        message = f"a runtime takes one ML policy at most, and this one has {' and '.join(declared)}"
        findings.append(MANY_POLICIES.on(runtime, ("spec", "mlPolicy", declared[1]), message))
    if dig(runtime, "metadata", "labels", "trainer.kubeflow.org/webhook-validation") != "disabled":
        findings += _found(WEBHOOK, runtime, _runtime_webhook(release, spec))
    return findings


def refuse_job(release: Release, job: Manifest) -> list[Finding]:
    """Find what the API server and Trainer's webhook refuse in a TrainJob, whatever its runtime."""
    spec = job["spec"]
    findings = _found(SCHEMA, job, _job_schema(release, job)) + _found(WEBHOOK, job, _job_webhook(spec))
    if release.strict_limits:
        findings += _found(SCHEMA, job, _job_limits(spec)) + _found(WEBHOOK, job, _patch_faults(spec))
    return findings


def refuse_pair(build: Build) -> list[Finding]:
    """Find what Trainer's webhook refuses in a TrainJob once it has looked up its runtime."""
    return _found(WEBHOOK, build.job, _pair_webhook(build))


def refuses_env(build: Build) -> bool:
    """Whether the webhook refuses the job's variables.

    The rule `reserved-env` reports them.
    """
    if build.policy not in build.release.guarded_env or not _checks_policy(build) or not build.trainer:
        return False
    reserved = policies.plugin(build.release, build.policy).reserved_env
    return any(entry["name"] in reserved for entry in build.trainer.get("env", ()))


def checked_pod_names(build: Build) -> Iterator[str]:
    """The pod names whose length the webhook checks, with {} for the job's name.

    It reckons before the ML policy has run, so it may count a pod more than is made.
    """
    if not build.release.strict_limits:
        return
    nodes = build.asked("numNodes")
    for pod_set in build.pod_sets:
        count = pod_set.count
        if isinstance(nodes, int) and pod_set.name == NODE:
            count = nodes // max(pod_set.replicas, 1)
        yield f"{{}}-{pod_set.name}-{pod_set.replicas - 1}-{max(count - 1, 0)}-xxxxx"


def refuses_name(build: Build) -> bool:
    """Whether the webhook finds the job's name too long.

    The rule `name-too-long` reports it.
    """
    longest = max((len(name.replace("{}", build.name)) for name in checked_pod_names(build)), default=0)
    return longest > _LONGEST_POD and not names.is_placeholder(build.name)


def _checks_policy(build: Build) -> bool:
    return not build.release.textual_process_count or build.asked("numProcPerNode") is not None


def _repeated(items: list[Manifest], key: str = "name") -> list[str]:
    if len(items) < 2:
        return []
    return [name for name, count in Counter(item[key] for item in items).items() if count > 1]


def refuse_metadata(manifest: Manifest, is_unfilled: Callable[[str], bool]) -> list[Finding]:
    """Find what the API server refuses in the labels and annotations of a TrainJob or a runtime."""
    return [
        SCHEMA.on(manifest, ("metadata", *fault.path), fault.message, fault.remedy)
        for fault in validate(manifest["metadata"], "ObjectMeta")
        if not is_unfilled(fault.text or "")
    ]


def _runtime_schema(release: Release, spec: Manifest) -> Iterator[Refusal]:
    job_set = dig(spec, "template", "spec") or {}
    jobs = job_set.get("replicatedJobs", [])
    if len(jobs) > limits.REPLICATED_JOBS:
        yield (
            (*JOB_SET, "replicatedJobs"),
            f"more than {limits.REPLICATED_JOBS} replicatedJobs",
            "use replicas",
        )
        return
    for name in _repeated(jobs):
        yield (*JOB_SET, "replicatedJobs"), f"two replicatedJobs are named {name!r}", "rename one"
    for index, job in enumerate(jobs):
        path = (*JOB_SET, "replicatedJobs", index)
        if len(job.get("dependsOn", ())) > 5:
            yield (*path, "dependsOn"), "dependsOn takes at most 5 entries", "remove some"
        if "dependsOn" in job and dig(job_set, "startupPolicy", "startupPolicyOrder") == "InOrder":
            yield (
                (*path, "dependsOn"),
                "dependsOn cannot be used with InOrder startup",
                "remove startupPolicy",
            )
        pod = templates.pod(job)
        for key in _NATIVE_GANG_FIELDS:
            if key in pod and key not in release.native_gang_fields:
                where = (*path, "template", "spec", "template", "spec", key)
                yield where, f"the pods of Trainer {release.minor} have no field {key}", "remove it"
        for items in (
            pod["containers"],
            pod.get("volumes", []),
            *(c.get("env", []) for c in pods.containers(pod)),
        ):
            for name in _repeated(items):
                yield (*path, "template", "spec", "template", "spec"), f"{name!r} is listed twice", "keep one"
    policy = ("spec", "mlPolicy")
    torch = dig(spec, "mlPolicy", "torch") or {}
    processes = torch.get("numProcPerNode", "auto")
    if processes not in _WORDS and not (isinstance(processes, int) and processes > 0):
        yield (
            (*policy, "torch", "numProcPerNode"),
            f"{processes!r} is not allowed",
            "use a number, auto, cpu or gpu",
        )
    if "elasticPolicy" in torch and "numNodes" in spec["mlPolicy"]:
        yield (*policy, "numNodes"), "numNodes cannot be used with elasticPolicy", "remove one"
    if any(NODE in target["containerNames"] for target in dig(torch, "envInjection", "targets") or ()):
        yield (*policy, "torch", "envInjection"), "container node always gets the variables", "do not list it"
    if (dig(spec, "mlPolicy", "flux") or {}).get("numProcPerNode", 1) < 1:
        yield (*policy, "flux", "numProcPerNode"), "numProcPerNode is below 1", "use 1 or more"


def _below(minimum: int, holder: Manifest, path: KeyPath, key: str) -> Iterator[Refusal]:
    """Refuse a count that is under its minimum. `holder` is what has the key, and lies at the path."""
    if isinstance(count := holder.get(key), int) and count < minimum:
        yield (*path, key), f"{key} is below {minimum}", "use 1 or more"


def _runtime_limits(spec: Manifest) -> Iterator[Refusal]:
    for index, job in enumerate(templates.jobs(spec)):
        if len(job["name"]) > _LONGEST_REPLICATED_JOB and not names.is_placeholder(job["name"]):
            message = f"a replicatedJob's name has at most {_LONGEST_REPLICATED_JOB} characters"
            yield (*JOB_SET, "replicatedJobs", index, "name"), message, "shorten it"
    yield from _below(1, templates.mpi(spec) or {}, ("spec", "mlPolicy", "mpi"), "numProcPerNode")
    gangs, path = spec.get("podGroupPolicy", {}), ("spec", "podGroupPolicy")
    for name, settings in gangs.items():
        yield from _below(0, settings, (*path, name), "scheduleTimeoutSeconds")
    if len(gangs) > 1:
        yield path, f"a runtime takes one gang policy, and this one has {' and '.join(gangs)}", "keep one"
    if gangs and "scheduling" in spec:
        yield ("spec", "scheduling"), "scheduling cannot be used with podGroupPolicy", "remove one"


def _job_limits(spec: Manifest) -> Iterator[Refusal]:
    trainer = spec.get("trainer", {})
    yield from _below(0, trainer, TRAINER_PATH, "numNodes")
    yield from _below(1, trainer, TRAINER_PATH, "numProcPerNode")
    if dig(trainer, "resourcesPerNode", "claims"):
        path = (*TRAINER_PATH, "resourcesPerNode", "claims")
        yield path, "resourcesPerNode takes no claims", "give them to the runtime's container"


def _patch_faults(spec: Manifest) -> Iterator[Refusal]:
    """What the webhook has against the patches' tolerations and mount paths."""
    for patch in patches.of(spec):
        path = (*patch.path, "spec")
        for index, toleration in enumerate(patch.pod.get("tolerations", ())):
            if fault := _toleration_fault(toleration):
                yield (*path, "tolerations", index), fault, "correct the toleration"
        for kind in ("containers", "initContainers"):
            for index, container in enumerate(patch.pod.get(kind, ())):
                places = [mount["mountPath"] for mount in container.get("volumeMounts", ())]
                if "" in places or len(set(places)) < len(places):
                    message = "a mountPath is empty or repeated"
                    yield (*path, kind, index, "volumeMounts"), message, "give each mount a path of its own"


def _toleration_fault(toleration: Manifest) -> str | None:
    operator, effect = toleration.get("operator", ""), toleration.get("effect", "")
    if names.is_placeholder(operator) or names.is_placeholder(effect):
        return None
    if operator not in ("", "Equal", "Exists", "Lt", "Gt"):
        return f"{operator!r} is not an operator"
    if effect not in ("", "NoSchedule", "PreferNoSchedule", "NoExecute"):
        return f"{effect!r} is not an effect"
    if operator == "Exists" and toleration.get("value"):
        return "the operator Exists takes no value"
    if operator != "Exists" and not toleration.get("key"):
        return "without a key, the operator must be Exists"
    if "tolerationSeconds" in toleration and effect != "NoExecute":
        return "tolerationSeconds needs the effect NoExecute"
    return None


def _undeclared_claims(pod: Manifest) -> list[str]:
    """The claims that a container uses and its pod does not declare."""
    used = (
        claim["name"] for each in pods.containers(pod) for claim in dig(each, "resources", "claims") or ()
    )
    return [name for name in used if not pods.named(pod.get("resourceClaims"), name)]


def _runtime_webhook(release: Release, spec: Manifest) -> Iterator[Refusal]:
    for index, job in enumerate(templates.jobs(spec)):
        path = (*JOB_SET, "replicatedJobs", index)
        if release.strict_limits:
            yield from _below(1, job, path, "replicas")
            for name in _undeclared_claims(templates.pod(job)):
                where = (*path, "template", "spec", "template", "spec")
                yield where, f"the pod does not declare the claim {name!r}", "add it to resourceClaims"
        step = templates.step(job)
        if step not in STEP_CONTAINERS:
            continue
        if job.get("replicas", 1) != 1 and not release.counts_replicas:
            yield (*path, "replicas"), f"the {step} step must have 1 replica", "use parallelism or numNodes"
        if not pods.named(templates.pod(job)["containers"], STEP_CONTAINERS[step]):
            message = f"the {step} step has no container named {STEP_CONTAINERS[step]!r}"
            yield path, message, "rename its container"


def _job_schema(release: Release, job: Manifest) -> Iterator[Refusal]:
    name, spec = job["metadata"]["name"], job["spec"]
    if not names.RFC_1035_LABEL.fullmatch(name) and not names.is_placeholder(name):
        remedy = "use at most 63 lower-case letters, digits and inner dashes, starting with a letter"
        yield ("metadata", "name"), f"{name!r} is not a valid TrainJob name", remedy
    trainer = spec.get("trainer", {})
    for repeat in _repeated(trainer.get("env", [])):
        yield (*TRAINER_PATH, "env"), f"{repeat} is set twice", "keep one"
    if release.longest_argument is None:
        return
    for key in ("command", "args", "env"):
        items = trainer.get(key, ())
        if len(items) > 128:
            yield (
                (*TRAINER_PATH, key),
                f"{key} has {len(items)} items; 128 are allowed",
                "move some to a file",
            )
        if key != "env" and items and max(map(len, items)) > release.longest_argument:
            yield (
                (*TRAINER_PATH, key),
                f"an item is over {release.longest_argument} characters",
                "mount a file",
            )
    if len(trainer.get("image", "")) > 500:
        yield (*TRAINER_PATH, "image"), "the image is over 500 characters", "shorten it"
    if spec.get("activeDeadlineSeconds", 1) < 1:
        yield ("spec", "activeDeadlineSeconds"), "the deadline is below 1 second", "raise it or remove it"
    entries = spec.get("runtimePatches", [])
    if len(entries) > 16 or _repeated(entries, "manager"):
        yield ("spec", "runtimePatches"), "at most 16 patches are allowed, one per manager", "merge some"
    for kind, source in spec.get("initializer", {}).items():
        uri = source.get("storageUri", "")
        malformed = (
            uri and not re.match(r"[A-Za-z][A-Za-z0-9+.-]*://.", uri) and not names.is_placeholder(uri)
        )
        if len(uri) > 2048 or (malformed and release.strict_inputs):
            path = ("spec", "initializer", kind, "storageUri")
            yield path, "this is not a URI of at most 2048 characters", "write it like hf://org/name"


def _job_webhook(spec: Manifest) -> Iterator[Refusal]:
    reference = spec["runtimeRef"]
    if reference.get("kind", "TrainingRuntime") not in ("TrainingRuntime", "ClusterTrainingRuntime"):
        remedy = "use TrainingRuntime or ClusterTrainingRuntime"
        yield ("spec", "runtimeRef", "kind"), f"{reference['kind']!r} is not a runtime kind", remedy
    if reference.get("apiGroup", "trainer.kubeflow.org") != "trainer.kubeflow.org":
        yield ("spec", "runtimeRef", "apiGroup"), "the group is not trainer.kubeflow.org", "remove apiGroup"
    for index, entry in enumerate(spec.get("runtimePatches", ())):
        if not _MANAGER.fullmatch(entry["manager"]):
            path = ("spec", "runtimePatches", index, "manager")
            yield path, f"{entry['manager']!r} is not a domain and a path", "write it like example.com/team"


def _pair_webhook(build: Build) -> Iterator[Refusal]:
    for kind in build.job["spec"].get("initializer", ()):
        name, path = INITIALIZERS[kind], ("spec", "initializer", kind)
        pod_set = build.pod_set(name)
        container = pod_set and pods.named(pods.containers(pod_set.pod), name)
        if not container:
            yield path, f"the runtime has no replicatedJob and container named {name}", "add them to it"
        elif build.release.strict_inputs and not pods.named(container.get("volumeMounts"), "initializer"):
            yield path, f"container {name} mounts no volume named initializer", "mount one in the runtime"
    for patch in build.patches:
        # 2.3 validates the patched JobSet, in which a misspelt name has made a new replicatedJob.
        if not build.pod_set(patch.target) and not build.release.strict_inputs:
            yield patch.path, f"the runtime has no replicatedJob {patch.target!r}", "correct the name"
        for container in patch.pod.get("containers", ()):
            if container.get("env") and container["name"] in STEP_CONTAINERS.values():
                remedy = "set them in trainer.env or the initializer's env"
                yield (
                    (*patch.path, "spec", "containers"),
                    f"a patch may not set env of {container['name']}",
                    remedy,
                )
    if build.pod_group and build.pod_group.queue == "":
        yield ("spec",), "the queue annotation is empty", "name a queue or remove the annotation"
    if build.release.strict_limits:
        for pod_set in build.pod_sets:
            for name in _undeclared_claims(pod_set.pod):
                message = f"{pod_set.name} does not declare the claim {name!r}"
                yield ("spec", "runtimePatches"), message, "add it to the pod's resourceClaims"
    if build.release.counts_replicas:
        yield from _replicas_webhook(build)
    yield from _policy_webhook(build)


def _replicas_webhook(build: Build) -> Iterator[Refusal]:
    lead = build.lead
    single = [lead] if build.policy in ("torch", "xgboost", "flux") else []
    if build.policy == "mpi":
        single = [build.pod_set(LAUNCHER), build.pod_set(NODE)]
    for pod_set in filter(None, single):
        if pod_set.replicas > 1:
            message = f"{pod_set.name} has {pod_set.replicas} replicas, and the {build.policy} policy takes 1"
            yield ("spec", "runtimeRef"), message, "remove replicas from the runtime, and use numNodes"
            return
    if lead and lead.replicas > 1:
        ml_policy = build.runtime["spec"].get("mlPolicy")
        default = lead.pods if ml_policy is None else max(ml_policy.get("numNodes", 1), 1)
        if (nodes := (build.trainer or {}).get("numNodes", default)) % lead.replicas:
            message = f"numNodes is {nodes}, which does not divide among {lead.replicas} replicas"
            yield (*TRAINER_PATH, "numNodes"), message, f"use a multiple of {lead.replicas}"


def _policy_webhook(build: Build) -> Iterator[Refusal]:
    processes, nodes = build.asked("numProcPerNode"), build.asked("numNodes")
    if build.policy == "mpi":
        if isinstance(processes, str):
            yield _PROCESSES, f"MPI needs a number of processes, not {processes!r}", "write a number"
        several = isinstance(nodes, int) and nodes > 1 and build.settings.get("runLauncherAsNode")
        if several and not (build.pod_set(LAUNCHER) and build.pod_set(NODE)):
            remedy = "name the runtime's replicatedJobs launcher and node"
            yield (*TRAINER_PATH, "numNodes"), "several MPI nodes need a launcher and workers", remedy
    elif build.policy == "torch" and _checks_policy(build):
        if isinstance(processes, str) and processes not in _WORDS:
            yield _PROCESSES, f"{processes!r} is not allowed", "use an unquoted number, auto, cpu or gpu"
        for target in dig(build.settings, "envInjection", "targets") or ():
            pod_set = build.pod_set(target["jobName"])
            for name in target["containerNames"]:
                if not (pod_set and pods.named(pods.containers(pod_set.pod), name)):
                    message = (
                        f"envInjection names container {name!r} of {target['jobName']!r}, which is absent"
                    )
                    yield ("spec", "runtimeRef"), message, "correct the runtime"
        if build.asked("command") == policies.TORCHTUNE_COMMAND:
            yield from torchtune.refusals(build)
    elif build.policy == "flux":
        # With strict limits the schema refuses it first.
        is_checked = build.release.strict_inputs and not build.release.strict_limits
        if is_checked and isinstance(processes, int) and processes < 1:
            yield _PROCESSES, "numProcPerNode is below 1", "use 1 or more"
        workers = build.pod_set(NODE)
        if workers and pods.named(workers.pod.get("initContainers"), "flux-installer"):
            yield ("spec", "runtimeRef"), "the init container name flux-installer is reserved", "rename it"
