"""What JobSet's webhook refuses after the TrainJob was accepted. Only an event then tells of it."""

import re

from trainstack.core import limits, names, pods
from trainstack.core.cluster import Cluster
from trainstack.core.findings import suggest
from trainstack.core.pods import dig
from trainstack.core.rules.check import Problem, Problems, check
from trainstack.core.trainer.build import JOB_SET, TRAINER_PATH, Build

_RULE_NAME = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]{0,126}[A-Za-z0-9_])?")


@check("name-too-long", "error", "shorten the job's name", blocks=True)
def name_too_long(build: Build, cluster: Cluster) -> Problems:
    """A name that JobSet derives from the job's would be over 63 characters."""
    if len(build.name) < 20 and all(len(pod_set.name) < 20 for pod_set in build.pod_sets):
        return
    suffixes = []
    for pod_set in build.pod_sets:
        indexed = pod_set.job["spec"].get("completionMode", "Indexed") == "Indexed"
        pod = f"-{pod_set.count - 1}-xxxxx" if indexed else ""
        suffixes.append(f"-{pod_set.name}-{pod_set.replicas - 1}{pod}")
    for policy in build.job_set.get("volumeClaimPolicies", ()):
        suffixes += [f"-{dig(claim, 'metadata', 'name')}" for claim in policy.get("templates", ())]
    if build.policy == "flux":
        suffixes.append("-flux-entrypoint")
    suffix = max(suffixes, key=len, default="")
    if len(build.name + suffix) > 63 and not names.is_placeholder(build.name + suffix):
        message = f"{build.name + suffix} would be {len(build.name + suffix)} characters; 63 are allowed"
        yield Problem(
            build.job, ("metadata", "name"), message, f"shorten the name to {63 - len(suffix)} characters"
        )


@check("refused-by-jobset", "error", "correct the runtime's template", blocks=True, of_runtime=True)
def refused_by_jobset(build: Build, cluster: Cluster) -> Problems:
    """The JobSet is invalid: it names a replicatedJob that is absent or comes later, or misuses a claim."""
    runtime, job_set = build.runtime, build.job_set
    if not build.pod_sets:
        yield Problem(runtime, JOB_SET, "the runtime has no replicatedJobs, so no pod is made")
    known: list[str] = []
    for pod_set in build.pod_sets:
        if not names.DNS_LABEL.fullmatch(pod_set.name) and not names.is_placeholder(pod_set.name):
            yield Problem(
                runtime, (*pod_set.path, "name"), f"{pod_set.name!r} cannot be part of a pod's name"
            )
        if pod_set.pods > limits.INT32 or pod_set.replicas < 0:
            yield Problem(runtime, (*pod_set.path, "replicas"), f"{pod_set.pods} pods are out of range")
        for name in pod_set.waits_for:
            if name not in known:
                message = f"{pod_set.name} depends on {name!r}, which is not an earlier replicatedJob"
                yield Problem(
                    runtime, (*pod_set.path, "dependsOn"), message, f"list {name} before {pod_set.name}"
                )
        known.append(pod_set.name)
    failure_rules = dig(job_set, "failurePolicy", "rules") or []
    targets = [
        ("successPolicy", name) for name in dig(job_set, "successPolicy", "targetReplicatedJobs") or ()
    ]
    targets += [
        ("failurePolicy", name) for rule in failure_rules for name in rule.get("targetReplicatedJobs", ())
    ]
    targets += [("coordinator", job_set["coordinator"]["replicatedJob"])] if "coordinator" in job_set else []
    for key, name in targets:
        if name not in known:
            yield Problem(runtime, (*JOB_SET, key), f"{key} names {name!r}, which is not a replicatedJob")
    rule_names = [rule["name"] for rule in failure_rules]
    if len(set(rule_names)) < len(rule_names) or not all(map(_RULE_NAME.fullmatch, rule_names)):
        message = "failure rules need distinct names of letters, digits and _,:"
        yield Problem(runtime, (*JOB_SET, "failurePolicy", "rules"), message)
    for policy in job_set.get("volumeClaimPolicies", ()):
        for claim in policy.get("templates", ()):
            name = dig(claim, "metadata", "name")
            mounts = (
                m["name"]
                for p in build.pod_sets
                for c in pods.containers(p.pod)
                for m in c.get("volumeMounts", ())
            )
            if name not in mounts or any(pods.named(p.pod.get("volumes"), name) for p in build.pod_sets):
                message = (
                    f"claim template {name!r} must be mounted somewhere, and no pod volume may share its name"
                )
                yield Problem(runtime, (*JOB_SET, "volumeClaimPolicies"), message)


@check("num-nodes-not-positive", "error", "ask for at least one", blocks=True)
def num_nodes_not_positive(build: Build, cluster: Cluster) -> Problems:
    """numNodes and numProcPerNode have no minimum in the schema, and are copied as they are."""
    for key in ("numNodes", "numProcPerNode"):
        if isinstance(value := build.asked(key), int) and value < 1:
            yield Problem(build.job, (*TRAINER_PATH, key), f"{key} is {value}, so nothing would train")


@check("patch-target-missing", "error", "use a name that the runtime has", blocks=True)
def patch_target_missing(build: Build, cluster: Cluster) -> Problems:
    """A patch names a replicatedJob or container that the runtime lacks, and so adds an empty one."""
    for patch in build.patches:
        target = pods.named(build.job_set.get("replicatedJobs"), patch.target)
        if target is None:
            if build.release.strict_inputs:
                remedy = suggest(patch.target, [pod_set.name for pod_set in build.pod_sets])
                yield Problem(
                    build.job, patch.path, f"the runtime has no replicatedJob {patch.target!r}", remedy
                )
            continue
        for kind in ("containers", "initContainers"):
            known = [
                container["name"]
                for container in target["template"]["spec"]["template"]["spec"].get(kind, ())
            ]
            for index, container in enumerate(patch.pod.get(kind, ())):
                if container["name"] not in known:
                    message = f"{patch.target} has no container {container['name']!r} in {kind}"
                    yield Problem(
                        build.job,
                        (*patch.path, "spec", kind, index),
                        message,
                        suggest(container["name"], known),
                    )
