"""Predict what Trainer builds, right or wrong. Follows pkg/runtime of each release.

Both manifests must conform to their shapes in `schema`.
"""

from trainstack.findings import Manifest
from trainstack.kube import names, pods, quantity
from trainstack.kube.merge import merge
from trainstack.kube.pods import dig
from trainstack.trainer import patches, policies
from trainstack.trainer.build import NODE, STEP_CONTAINERS, TRAINER, Build, PodGroup, PodSet
from trainstack.trainer.policies import Env
from trainstack.trainer.releases import Release


def predict(release: Release, runtime: Manifest, job: Manifest) -> Build:
    """Compute the pod sets, variables and PodGroup that this release makes of a job on its runtime."""
    spec = runtime["spec"]
    policy = next(iter(policies.declared(spec)), None)
    build = Build(
        release,
        runtime,
        job,
        name=job["metadata"]["name"],
        trainer=job["spec"].get("trainer", None if release.needs_trainer_block else {}),
        policy=policy,
        settings=spec["mlPolicy"][policy] if policy else {},
        job_set=dig(spec, "template", "spec") or {},
        patches=list(patches.of(job["spec"])),
    )
    for index in range(len(build.job_set.get("replicatedJobs", ()))):
        build.pod_sets.append(_pod_set(build, index))
    build.lead = next((pod_set for pod_set in build.pod_sets if pod_set.step == TRAINER), None)
    _apply_num_nodes(build)
    _set_env(build)
    build.pod_group = _pod_group(build)
    return build


def waits_for(job_set: Manifest, index: int) -> dict[str, str]:
    """The replicatedJobs that must be Ready or Complete before this one is created."""
    jobs = job_set["replicatedJobs"]
    if index and dig(job_set, "startupPolicy", "startupPolicyOrder") == "InOrder":
        return {jobs[index - 1]["name"]: "Ready"}
    return {dependency["name"]: dependency["status"] for dependency in jobs[index].get("dependsOn", ())}


def _pod_set(build: Build, index: int) -> PodSet:
    replicated = build.job_set["replicatedJobs"][index]
    name, template = replicated["name"], replicated["template"]
    for patch in build.patches:
        if patch.target == name:
            template = merge(template, patch.job_template)
    step = dig(template, "metadata", "labels", names.ANCESTOR)
    ml_policy = build.runtime["spec"].get("mlPolicy")
    # Trainer's Go type drops a zero, and JobSet then takes its default.
    replicas = replicated.get("replicas") or 1
    if step in STEP_CONTAINERS and not build.release.counts_replicas:
        replicas = 1
    count = template["spec"].get("parallelism", 1)
    if step == TRAINER and ml_policy is not None:
        count = ml_policy.get("numNodes", 1) // max(replicas, 1)
    as_node = bool(build.settings.get("runLauncherAsNode"))
    resized = overridden = step == TRAINER or (name == NODE and as_node)
    if build.policy == "mpi" and build.release.overrides_mpi_workers:
        resized = name == NODE or (step == TRAINER and as_node)
    pod = template["spec"]["template"]["spec"]
    if resized and build.trainer and "resourcesPerNode" in build.trainer:
        pod = _apply_resources(build, pod)
    return PodSet(
        name,
        index,
        step,
        replicas=replicas,
        count=max(count, 1),
        job=template,
        pod=pod,
        node=pods.named(pod["containers"], NODE),
        overridden=overridden,
        resized=resized,
        requests=pods.pod_requests(pod),
        env={},
        waits_for=waits_for(build.job_set, index),
    )


def _apply_resources(build: Build, pod: Manifest) -> Manifest:
    """resourcesPerNode on container `node`. Its own DRA claims never arrive."""
    assert build.trainer
    asked = {
        side: values
        for side, values in build.trainer["resourcesPerNode"].items()
        if side != "claims" and values
    }
    if build.release.merges_resources:
        if "mlPolicy" not in build.runtime["spec"]:
            return pod
        written = dig(pods.named(pod["containers"], NODE), "resources") or {}
        kept = {side: values for side, values in written.items() if side != "claims"}
        asked = merge(written if build.release.keeps_claims else kept, asked)
    elif not asked:
        return pod
    return _with_resources(pod, asked)


def _with_resources(pod: Manifest, resources: Manifest) -> Manifest:
    containers = [{**c, "resources": resources} if c["name"] == NODE else c for c in pod["containers"]]
    return {**pod, "containers": containers}


def _apply_num_nodes(build: Build) -> None:
    nodes = build.asked("numNodes")
    if not isinstance(nodes, int):
        return
    if build.policy != "mpi":
        if build.lead:
            build.lead.count = nodes // max(build.lead.replicas, 1)
    elif workers := build.pod_set(NODE):
        workers.count = max(nodes - 1, 1) if build.settings.get("runLauncherAsNode") else nodes


def _variables(env: list[Manifest] | None) -> Env:
    return {entry["name"]: None if "valueFrom" in entry else entry.get("value", "") for entry in env or ()}


def _set_env(build: Build) -> None:
    """Set each pod set's variables: the runtime's, then the policy's, then the job's."""
    target, injected = None, {}
    if build.policy:
        plugin = policies.plugin(build.release, build.policy)
        target, values = plugin.inject(build)
        injected = {
            n: None if v is None else str(v) for n, v in zip(plugin.reserved_env, values, strict=False)
        }
    own = _variables(build.trainer.get("env")) if build.trainer else {}
    for pod_set in build.pod_sets:
        if pod_set.node is not None:
            env = _variables(pod_set.node.get("env"))
            if pod_set is target:
                env |= injected
            if pod_set.overridden:
                env |= own
            pod_set.env = {name: value for name, value in env.items() if value is not None}


#: Trainer copies this annotation of the JobSet into its PodGroup.
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


def _pod_group(build: Build) -> PodGroup | None:
    """Trainer's sums: over every replicatedJob, blind to limits, and in some releases to replicas."""
    policy = build.runtime["spec"].get("podGroupPolicy")
    if not policy:
        return None
    scheduler = "volcano" if "volcano" in policy else "coscheduling"
    annotations = patches.job_set_annotations(build.runtime["spec"], build.job["spec"])
    counts = {each: each.pods if build.release.counts_replicas else each.count for each in build.pod_sets}
    return PodGroup(
        scheduler,
        min_member=sum(counts.values()),
        min_resources=quantity.total(
            (count, pods.pod_requests(_as_gang_sees(build, pod_set), pods.written_requests))
            for pod_set, count in counts.items()
        ),
        members=tuple(build.pod_sets),
        queue=annotations.get(_VOLCANO_QUEUE, "default") if scheduler == "volcano" else None,
    )


def _as_gang_sees(build: Build, pod_set: PodSet) -> Manifest:
    sees = build.release.gang_sees_resources
    if sees == "all":
        return pod_set.pod
    written: Manifest = pod_set.template["spec"]
    asked = build.asked("resourcesPerNode")
    if (
        sees == "trainer"
        and pod_set.step == TRAINER
        and "mlPolicy" in build.runtime["spec"]
        and isinstance(asked, dict)
    ):
        return _with_resources(written, asked)
    return written
