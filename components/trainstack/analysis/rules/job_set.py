"""What JobSet's webhook refuses after the TrainJob was accepted, and JobSets that resume or restart badly."""

import re
from collections.abc import Iterator

from trainstack import limits
from trainstack.analysis.cluster import Cluster
from trainstack.findings import Finding, Rule, suggest
from trainstack.kube import names, pods
from trainstack.kube.pods import dig
from trainstack.trainer import admission
from trainstack.trainer.build import JOB_SET, TRAINER_PATH, Build
from trainstack.trainer.checks import Findings, job_check, runtime_check

_LONGEST_NAME = 63
_RULE_NAME = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]{0,126}[A-Za-z0-9_])?")
_FAILURE_REASONS = (
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
)
_LARGE_GANG = 8


TTL_RERUNS_JOB = Rule(
    "ttl-reruns-job",
    "error",
    "When a TTL deletes the JobSet, Trainer before 2.4 creates it again and the training reruns.",
    "remove ttlSecondsAfterFinished, and delete old TrainJobs instead",
)


def claim_names(build: Build) -> list[str]:
    """The volumes that JobSet adds to the pods that mount them."""
    policies = build.job_set.get("volumeClaimPolicies", ())
    claims = (claim for policy in policies for claim in policy.get("templates", ()))
    return [dig(claim, "metadata", "name") or "" for claim in claims]


def _derived_names(build: Build) -> Iterator[str]:
    """The longest of each sort, with {} for the job's name."""
    for pod_set in build.pod_sets:
        indexed = pod_set.job["spec"].get("completionMode", "Indexed") == "Indexed"
        pod = f"-{pod_set.count - 1}-xxxxx" if indexed else ""
        yield f"{{}}-{pod_set.name}-{pod_set.replicas - 1}{pod}"
    yield from admission.checked_pod_names(build)
    if build.policy == "flux":
        yield "{}-flux-entrypoint"
    if "volumeClaimPolicies" in build.job_set:
        yield from (f"{claim}-{{}}" for claim in claim_names(build))
    if coordinator := build.job_set.get("coordinator"):
        # Its address becomes a label's value.
        pod = f"{coordinator['replicatedJob']}-{coordinator.get('jobIndex', 0)}-{coordinator.get('podIndex', 0)}"
        yield f"{{}}-{pod}.{dig(build.job_set, 'network', 'subdomain') or '{}'}"


NAME_TOO_LONG = Rule(
    "name-too-long",
    "error",
    "A name that JobSet derives from the job's would be over 63 characters.",
    "shorten the job's name",
    effect="never-starts",
    without_runtime="holds",
)


@job_check
def name_too_long(build: Build, cluster: Cluster) -> Findings:
    too_long = []
    for pattern in _derived_names(build):
        derived = pattern.replace("{}", build.name)
        if len(derived) > _LONGEST_NAME and not names.is_placeholder(derived):
            room = (_LONGEST_NAME - len(pattern.replace("{}", ""))) // pattern.count("{}")
            too_long.append((room, derived))
    if too_long:
        room, derived = min(too_long)
        message = f"{derived} would be {len(derived)} characters; {_LONGEST_NAME} are allowed"
        remedy = f"shorten the name to {room} characters" if room > 0 else "shorten the runtime's names"
        yield NAME_TOO_LONG.on(build.job, ("metadata", "name"), message, remedy)


REFUSED_BY_JOBSET = Rule(
    "refused-by-jobset",
    "error",
    "The JobSet is invalid: it names a replicatedJob that is absent or comes later, or misuses a claim.",
    "correct the runtime's template",
    effect="never-starts",
)


@runtime_check
def refused_by_jobset(build: Build, cluster: Cluster) -> Findings:
    job_set = build.job_set
    yield from _replicated_jobs(build)
    for name in dig(job_set, "successPolicy", "targetReplicatedJobs") or ():
        if not build.pod_set(name):
            yield _no_target(build, "successPolicy", name)
    if "rules" in job_set.get("failurePolicy", ()):
        yield from _failure_rules(build)
    if "coordinator" in job_set:
        yield from _coordinator(build)
    if "volumeClaimPolicies" in job_set:
        yield from _claims(build)
    subdomain = dig(job_set, "network", "subdomain")
    if subdomain and not names.RFC_1035_LABEL.fullmatch(subdomain):
        message = f"{subdomain!r} cannot be the name of a Service"
        yield REFUSED_BY_JOBSET.on(
            build.runtime, (*JOB_SET, "network", "subdomain"), message, "remove subdomain"
        )


def _no_target(build: Build, key: str, name: str) -> Finding:
    remedy = suggest(name, [pod_set.name for pod_set in build.pod_sets])
    return REFUSED_BY_JOBSET.on(
        build.runtime, (*JOB_SET, key), f"{key} names {name!r}, which is not a replicatedJob", remedy
    )


def _replicated_jobs(build: Build) -> Findings:
    runtime = build.runtime
    if not build.pod_sets:
        yield REFUSED_BY_JOBSET.on(runtime, JOB_SET, "the runtime has no replicatedJobs, so no pod is made")
    for pod_set in build.pod_sets:
        if not names.DNS_LABEL.fullmatch(pod_set.name):
            message = f"{pod_set.name!r} cannot be part of a pod's name"
            yield REFUSED_BY_JOBSET.on(
                runtime, (*pod_set.path, "name"), message, "use lower-case letters, digits and dashes"
            )
        if pod_set.pods > limits.INT32 or pod_set.replicas < 0:
            yield REFUSED_BY_JOBSET.on(
                runtime, (*pod_set.path, "replicas"), f"{pod_set.pods} pods are out of range"
            )
        for name in pod_set.waits_for:
            awaited = build.pod_set(name)
            if awaited is None or awaited.index >= pod_set.index:
                message = f"{pod_set.name} depends on {name!r}, which is not an earlier replicatedJob"
                remedy = f"list {name} before {pod_set.name}"
                yield REFUSED_BY_JOBSET.on(runtime, (*pod_set.path, "dependsOn"), message, remedy)


def _failure_rules(build: Build) -> Findings:
    seen = set()
    for index, rule in enumerate(build.job_set["failurePolicy"]["rules"]):
        path = (*JOB_SET, "failurePolicy", "rules", index)
        # JobSet makes up a name in place of an empty one.
        if rule["name"] and (rule["name"] in seen or not _RULE_NAME.fullmatch(rule["name"])):
            message = f"a failure rule cannot be named {rule['name']!r}"
            remedy = "give each rule a name of its own, of letters, digits and _,: but no dashes"
            yield REFUSED_BY_JOBSET.on(build.runtime, (*path, "name"), message, remedy)
        seen.add(rule["name"])
        for reason in rule.get("onJobFailureReasons", ()):
            if reason not in _FAILURE_REASONS:
                message = f"{reason!r} is not a reason for which a Job fails"
                remedy = suggest(reason, _FAILURE_REASONS)
                yield REFUSED_BY_JOBSET.on(build.runtime, (*path, "onJobFailureReasons"), message, remedy)
        for name in rule.get("targetReplicatedJobs", ()):
            if not build.pod_set(name):
                yield _no_target(build, "failurePolicy", name)


def _coordinator(build: Build) -> Findings:
    coordinator = build.job_set["coordinator"]
    pod_set = build.pod_set(coordinator["replicatedJob"])
    if pod_set is None:
        yield _no_target(build, "coordinator", coordinator["replicatedJob"])
        return
    for key, count in (("jobIndex", pod_set.replicas), ("podIndex", pod_set.count)):
        if not 0 <= (index := coordinator.get(key, 0)) < count:
            message = f"the coordinator's {key} is {index}, and {pod_set.name} has only {count}"
            path = (*JOB_SET, "coordinator", key)
            yield REFUSED_BY_JOBSET.on(
                build.runtime, path, message, "use 0", job_may_supply=key == "podIndex"
            )


def _claims(build: Build) -> Findings:
    path = (*JOB_SET, "volumeClaimPolicies")
    containers = [container for pod_set in build.pod_sets for container in pods.containers(pod_set.pod)]
    for name in claim_names(build):
        if not any(pods.named(container.get("volumeMounts"), name) for container in containers):
            message = f"no container mounts the claim template {name!r}"
            yield REFUSED_BY_JOBSET.on(
                build.runtime, path, message, "mount it, or remove it", job_may_supply=True
            )
        if any(pods.named(pod_set.pod.get("volumes"), name) for pod_set in build.pod_sets):
            message = f"a pod's volume has the name of the claim template {name!r}"
            yield REFUSED_BY_JOBSET.on(build.runtime, path, message, "remove that volume: JobSet adds it")


NUM_NODES_NOT_POSITIVE = Rule(
    "num-nodes-not-positive",
    "error",
    "numNodes or numProcPerNode is below 1. Trainer copies it as it is, where the schema lets it pass.",
    "ask for at least one",
    effect="never-starts",
    without_runtime="holds",
)


@job_check
def num_nodes_not_positive(build: Build, cluster: Cluster) -> Findings:
    for key in ("numNodes", "numProcPerNode"):
        if isinstance(value := build.asked(key), int) and value < 1:
            yield NUM_NODES_NOT_POSITIVE.on(
                build.job, (*TRAINER_PATH, key), f"{key} is {value}, so nothing would train"
            )


PATCH_TARGET_MISSING = Rule(
    "patch-target-missing",
    "error",
    "A patch names a replicatedJob or container that the runtime lacks, and so adds an empty one.",
    "use a name that the runtime has",
    effect="never-starts",
)


@job_check
def patch_target_missing(build: Build, cluster: Cluster) -> Findings:
    for patch in build.patches:
        target = pods.named(build.job_set.get("replicatedJobs"), patch.target)
        if target is None:
            # Before 2.3 the webhook refuses this.
            if build.release.strict_inputs:
                message = f"the runtime has no replicatedJob {patch.target!r}"
                remedy = suggest(patch.target, [pod_set.name for pod_set in build.pod_sets])
                yield PATCH_TARGET_MISSING.on(build.job, patch.path, message, remedy)
            continue
        pod = target["template"]["spec"]["template"]["spec"]
        for kind in ("containers", "initContainers"):
            known = [container["name"] for container in pod.get(kind, ())]
            for index, container in enumerate(patch.pod.get(kind, ())):
                if (name := container["name"]) not in known:
                    message = f"{patch.target} has no container {name!r} in {kind}"
                    yield PATCH_TARGET_MISSING.on(
                        build.job, (*patch.path, "spec", kind, index), message, suggest(name, known)
                    )


@runtime_check
def ttl_reruns_job(build: Build, cluster: Cluster) -> Findings:
    key = "ttlSecondsAfterFinished"
    if key in build.job_set and build.release.ttl_reruns:
        which = f"a {build.release.ttl_reruns} job"
        yield TTL_RERUNS_JOB.on(build.runtime, (*JOB_SET, key), f"{which} would run again after every expiry")
    for pod_set in build.pod_sets:
        # While a JobSet runs, it makes any Job that it finds missing.
        if key in pod_set.job["spec"] and any(
            p.waits_for.get(pod_set.name) == "Complete" for p in build.pod_sets
        ):
            message = f"{pod_set.name} would run again after every expiry, for as long as the training lasts"
            yield TTL_RERUNS_JOB.on(
                build.runtime, (*pod_set.path, "template", "spec", key), message, "remove it", "warning"
            )


CLAIM_BLOCKS_RESUME = Rule(
    "claim-blocks-resume",
    "error",
    "JobSet defaults a claim's retentionPolicy, and then refuses the update that resumes the job without it.",
    "add retentionPolicy: {whenDeleted: Retain}",
    effect="never-starts",
)


@runtime_check
def claim_blocks_resume(build: Build, cluster: Cluster) -> Findings:
    for index, policy in enumerate(build.job_set.get("volumeClaimPolicies", ())):
        if "retentionPolicy" not in policy:
            held = cluster.holds_back(build) or build.job["spec"].get("suspend")
            message = "without a retentionPolicy, a job that is queued or suspended can never be resumed"
            path = (*JOB_SET, "volumeClaimPolicies", index)
            yield CLAIM_BLOCKS_RESUME.on(build.runtime, path, message, severity=None if held else "note")


RANKS_RESTART_ALONE = Rule(
    "ranks-restart-alone",
    "note",
    "By default containers restart one at a time, and a large job's ranks then keep missing each other.",
    "use restartPolicy: Never, backoffLimit: 0 and failurePolicy.maxRestarts",
    reads=("counts",),
)


@job_check
def ranks_restart_alone(build: Build, cluster: Cluster) -> Findings:
    main = build.main
    if not (build.policy and main and main.pods >= _LARGE_GANG):
        return
    if not dig(build.job_set, "failurePolicy", "maxRestarts") and main.job["spec"].get("backoffLimit") != 0:
        yield RANKS_RESTART_ALONE.on(
            build.runtime, main.pod_path, f"a lost pod of {main.name} restarts alone, not with its gang"
        )
