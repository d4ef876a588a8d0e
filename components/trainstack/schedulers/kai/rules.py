"""Jobs that KAI never places, places in part, or treats otherwise than people expect."""

from trainstack.findings import Rule, suggest
from trainstack.kube.names import is_placeholder
from trainstack.kube.quantity import counted
from trainstack.schedulers.gangs import SIZE_WRONG, WAITS_ON_ITSELF, WITHOUT_SCHEDULER
from trainstack.schedulers.kai import grouping, names
from trainstack.schedulers.kai.queues import KaiQueues
from trainstack.schedulers.queues import QUEUE_MISPLACED, misplaced_queues
from trainstack.trainer import stages
from trainstack.trainer.build import JOB_SET, Build
from trainstack.trainer.checks import NOT_MODELLED, Findings, job_check, runtime_check

BAD_ANNOTATION = Rule(
    "kai-annotation-invalid",
    "error",
    "KAI cannot make or place the job's PodGroup as an annotation asks, so the pods stay Pending.",
    "correct the annotation",
    effect="never-starts",
    reads=("counts", "placement"),
)
PREEMPTIBLE_BY_DEFAULT = Rule(
    "kai-preemptible-by-default",
    "note",
    "KAI may evict a job whose priority is below 100, even only to repack the nodes, unless a label forbids it.",
    f"add the label {names.PREEMPTIBILITY_LABEL}: {names.PROTECTED}, or {names.PREEMPTIBLE} if it is meant",
)

#: The annotations of a pod that ask for a part of a GPU, or for a PodGroup of someone's own making.
_UNMODELLED_ANNOTATIONS = ("gpu-fraction", "gpu-memory", "pod-group-name", f"{names.GROUP}/skip-podgrouper")


@runtime_check
def bad_minimum(build: Build, kai: KaiQueues) -> Findings:
    pod_sets = build.pod_sets if grouping.scheduled(build) else []
    settings = [grouping.job_annotation(build, each, names.MIN_MEMBER) for each in pod_sets]
    settings += [grouping.job_set_annotation(build, names.MIN_MEMBER)] if pod_sets else []
    for setting in filter(None, settings):
        if grouping.minimum(setting) is None and not is_placeholder(setting.value):
            message = f"{names.MIN_MEMBER} is {setting.value!r}, and KAI wants a whole number of at least 1"
            yield BAD_ANNOTATION.on(setting.subject, setting.path, message)


@runtime_check
def waits_on_itself(build: Build, kai: KaiQueues) -> Findings:
    scheduled = grouping.scheduled(build)
    if not scheduled or len(build.pod_sets) == 1:
        return
    wanted = grouping.min_subgroups(build)
    present = min((grouping.present_with(build, each, scheduled) for each in scheduled), key=len)
    if len(present) >= wanted:
        return
    absent = next(each for each in build.pod_sets if each not in present)
    if absent not in scheduled:
        path, why = absent.pod_path, f"{absent.name} goes to another scheduler"
    else:
        late = absent if absent.waits_for else next(each for each in present if each.waits_for)
        path = (*JOB_SET, "startupPolicy") if build.starts_in_order else (*late.path, "dependsOn")
        why = f"{late.name} waits for {', '.join(late.waits_for)}"
    message = (
        f"KAI places nothing until {wanted} replicatedJobs have pods, and only {len(present)} can: {why}"
    )
    remedy = f'annotate the runtime\'s spec.template.metadata with {names.MIN_MEMBER}: "{len(present)}"'
    yield WAITS_ON_ITSELF.on(build.runtime, path, message, remedy, job_may_supply=True)


@job_check
def size_wrong(build: Build, kai: KaiQueues) -> Findings:
    scheduled = grouping.scheduled(build)
    for pod_set in scheduled:
        setting = grouping.job_annotation(build, pod_set, names.MIN_MEMBER)
        if not setting or (least := grouping.min_pods(build, pod_set)) == pod_set.pods:
            continue
        has = f"{pod_set.name} has {counted(pod_set.pods, 'pod')}"
        if least > pod_set.pods:
            message = f"{has}, and KAI waits for {least}"
            yield WAITS_ON_ITSELF.on(setting.subject, setting.path, message, "remove the annotation")
        else:
            message = f"{has}, and KAI starts {least} without the rest"
            yield SIZE_WRONG.on(setting.subject, setting.path, message, "remove the annotation")
    if build.main not in scheduled or len(scheduled) == 1:
        return
    assert build.main
    together = [each.name for each in stages.starts_with(build, build.main) if each in scheduled]
    if (wanted := grouping.min_subgroups(build)) < len(together):
        message = (
            f"{' and '.join(together)} start together, and KAI may start {wanted} of them without the rest"
        )
        remedy = f"set {names.MIN_MEMBER} to {len(together)}; a stage with GPUs that runs alone must be a job of its own"
        setting = grouping.job_set_annotation(build, names.MIN_MEMBER)
        subject, path = (setting.subject, setting.path) if setting else (build.runtime, JOB_SET)
        yield SIZE_WRONG.on(subject, path, message, remedy)


@job_check
def without_scheduler(build: Build, kai: KaiQueues) -> Findings:
    main = build.main
    if not main or main.scheduler_name not in (None, "default-scheduler"):
        return
    if grouping.label(build, names.QUEUE_LABEL) or names.QUEUE_LABEL in main.metadata("labels"):
        message = f"the job names a KAI queue, but {main.name} has no schedulerName, so it gets no gang and no quota"
        remedy = f"set schedulerName: {names.SCHEDULER_NAME}"
        yield WITHOUT_SCHEDULER.on(build.runtime, main.pod_path, message, remedy)


@job_check
def queue_misplaced(build: Build, kai: KaiQueues) -> Findings:
    if not (queue := kai.queue_of(build)):
        return
    # The JobSet's label beats the TrainJob's, and its annotation counts for nothing.
    of_job_set = [(build.runtime, ("spec", "template", "metadata", "annotations"))]
    for subject, path, named in misplaced_queues(
        build, names.QUEUE_LABEL, of_job_set, grouping.scheduled(build)
    ):
        if named != queue:
            message = f"KAI queue {named!r} is named where it has no effect; the job goes to {queue!r}"
            remedy = "make it a label of the TrainJob, and name none in the runtime's spec.template.metadata"
            yield QUEUE_MISPLACED.on(subject, path, message, remedy)


@job_check
def preemptible_by_default(build: Build, kai: KaiQueues) -> Findings:
    label = grouping.label(build, names.PREEMPTIBILITY_LABEL) if kai.is_preemptible(build) else None
    if kai.is_preemptible(build) and not label:
        yield PREEMPTIBLE_BY_DEFAULT.on(build.job, ("metadata", "name"), f"KAI may evict {build.name}")
    elif (
        label
        and label.value not in (names.PREEMPTIBLE, "semi-preemptible")
        and not is_placeholder(label.value)
    ):
        message = f"KAI does not know {label.value!r}, and so may evict {build.name}"
        yield PREEMPTIBLE_BY_DEFAULT.on(label.subject, label.path, message, severity="warning")


@job_check
def topology(build: Build, kai: KaiQueues) -> Findings:
    name = grouping.job_set_annotation(build, names.TOPOLOGY) if grouping.is_scheduled(build) else None
    if not name or name.value not in kai.topologies:
        return
    for key in (names.REQUIRED_LEVEL, names.PREFERRED_LEVEL):
        setting, node_label = grouping.job_set_annotation(build, key), kai.node_label(build, key)
        if not setting or is_placeholder(setting.value):
            continue
        if node_label is None:
            levels = [level["nodeLabel"] for level in kai.topologies[name.value]]
            message = f"Topology {name.value} has no level {setting.value!r}"
            yield BAD_ANNOTATION.on(setting.subject, setting.path, message, suggest(setting.value, levels))
        elif key == names.REQUIRED_LEVEL and not kai.cluster_view.is_declared:
            message = (
                f"the gang must stay within one {node_label}, which trainstack models only for declared pools"
            )
            yield NOT_MODELLED.on(setting.subject, setting.path, message)


@job_check
def not_modelled(build: Build, kai: KaiQueues) -> Findings:
    scheduled = grouping.scheduled(build)
    if not scheduled:
        return
    features = [grouping.job_set_annotation(build, f"{names.GROUP}/skip-podgrouper")]
    features += [grouping.job_annotation(build, each, names.REQUIRED_LEVEL) for each in scheduled]
    if (label := grouping.label(build, names.PREEMPTIBILITY_LABEL)) and label.value == "semi-preemptible":
        features.append(label)
    features.append(grouping.label(build, f"{names.GROUP}/node-pool"))
    for pod_set in scheduled:
        path = (*pod_set.pod_path[:-1], "metadata", "annotations")
        features += [
            grouping.MetadataValue(value, build.runtime, (*path, key))
            for key, value in pod_set.metadata("annotations").items()
            if key in _UNMODELLED_ANNOTATIONS
        ]
    for each in filter(None, features):
        message = f"the job has KAI's {each.path[-1]}: {each.value}, which trainstack does not model"
        yield NOT_MODELLED.on(each.subject, each.path, message)
    # A cluster file rations only whole GPUs, and its claims are for NVLink channels.
    if kai.cluster_view.is_declared or kai.quota(build, names.GPU_RESOURCES[0]) is None:
        return
    for pod_set in scheduled:
        if pod_set.pod.get("resourceClaims") or any("nvidia.com/mig-" in name for name in pod_set.requests):
            message = "trainstack does not model how KAI counts MIG slices and DRA claims against a Queue"
            yield NOT_MODELLED.on(build.runtime, pod_set.pod_path, message)
            return
