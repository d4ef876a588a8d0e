"""MPI's launcher and workers."""

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Rule, Severity
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.trainer import commands
from trainstack.trainer.build import JOB_SET, LAUNCHER, NODE, TRAINER, TRAINER_PATH, Build, PodSet
from trainstack.trainer.checks import Findings, job_check, runtime_check


def _layout(build: Build) -> tuple[PodSet, PodSet] | None:
    """The launcher and the workers."""
    if build.policy != "mpi":
        return None
    launcher, workers = build.pod_set(LAUNCHER), build.pod_set(NODE)
    return (launcher, workers) if launcher and workers else None


MPI_NAMES_WRONG = Rule(
    "mpi-names-wrong",
    "error",
    "Trainer finds MPI's launcher and workers by name. Others get no hostfile entry and no SSH keys.",
    "name the replicatedJobs launcher and node, and the main container of each node",
)


@runtime_check
def names_wrong(build: Build, cluster: Cluster) -> Findings:
    if build.policy == "mpi":
        yield from (problem for problem in _misnamed(build) if not commands.lists_its_hosts(build))


def _misnamed(build: Build) -> Findings:
    for pod_set in build.pod_sets:
        name_path = (*pod_set.path, "name")
        if pod_set.name in (LAUNCHER, NODE):
            if pod_set.node is None and len(build.pod_sets) > 1:
                # The image may have keys of its own.
                message = f"{pod_set.name} has no container named node, so Trainer mounts no SSH keys in it"
                yield MPI_NAMES_WRONG.on(
                    build.runtime, (*pod_set.pod_path, "containers"), message, severity="warning"
                )
        elif "sshd" in commands.written(pod_set) or "worker" in pod_set.name:
            if not build.pod_set(NODE):
                message = f"the workers are named {pod_set.name!r}, so the hostfile and numNodes pass them by"
                yield MPI_NAMES_WRONG.on(build.runtime, name_path, message)
        elif pod_set.step == TRAINER and not build.pod_set(LAUNCHER):
            message = f"the launcher is named {pod_set.name!r}, so it gets no hostfile and no SSH keys"
            yield MPI_NAMES_WRONG.on(build.runtime, name_path, message)


MPI_COMMAND_REPLACES_SSHD = Rule(
    "mpi-command-replaces-sshd",
    "error",
    "The workers carry the trainer step's label, so the job's command or args replace their sshd.",
    "keep the trainer step's label on the launcher only",
    effect="never-starts",
)


@job_check
def command_replaces_sshd(build: Build, cluster: Cluster) -> Findings:
    if build.policy != "mpi" or not (build.asked("command") or build.asked("args")):
        return
    workers = build.pod_set(NODE)
    if not workers or workers.step != TRAINER:
        return
    if not build.pod_set(LAUNCHER) and "sshd" not in commands.written(workers):
        return
    # One script can serve both roles, and start sshd where it is not the launcher.
    if not any("sshd" in word for key in ("command", "args") for word in dig(build.trainer, key) or ()):
        message = "the job's command would run on the workers in place of sshd"
        yield MPI_COMMAND_REPLACES_SSHD.on(
            build.runtime, (*workers.path, "template", "metadata", "labels"), message
        )


MPI_WORKERS_NOT_OVERRIDDEN = Rule(
    "mpi-workers-not-overridden",
    "error",
    "Before Trainer 2.4 a job's image never reaches MPI workers, and its resources only with runLauncherAsNode.",
    "set the workers' image and resources in the runtime",
    reads=("resources",),
)


@job_check
def workers_not_overridden(build: Build, cluster: Cluster) -> Findings:
    if not (layout := _layout(build)):
        return
    launcher, workers = layout
    if workers.step == TRAINER or launcher.step != TRAINER or build.release.overrides_mpi_workers:
        return
    if not workers.overridden and build.asked("resourcesPerNode"):
        message = "without runLauncherAsNode, resourcesPerNode goes to the launcher and not to the workers"
        remedy = "set runLauncherAsNode: true, or put the workers' resources in the runtime"
        severity: Severity = "error" if gpus(launcher.requests) > gpus(workers.requests) else "warning"
        yield MPI_WORKERS_NOT_OVERRIDDEN.on(
            build.job, (*TRAINER_PATH, "resourcesPerNode"), message, remedy, severity
        )
    image = dig(workers.node, "image")
    if image and build.asked("image") not in (None, image):
        message = f"the workers keep the image {image}"
        yield MPI_WORKERS_NOT_OVERRIDDEN.on(build.job, (*TRAINER_PATH, "image"), message, severity="warning")


MPI_NEVER_COMPLETES = Rule(
    "mpi-never-completes",
    "error",
    "sshd never exits, so success must be judged on the launcher alone.",
    "add successPolicy: {operator: All, targetReplicatedJobs: [launcher]}",
)


@runtime_check
def never_completes(build: Build, cluster: Cluster) -> Findings:
    if not (layout := _layout(build)):
        return
    policy = build.job_set.get("successPolicy", {"operator": "All"})
    targets = policy.get("targetReplicatedJobs") or [NODE, LAUNCHER]
    waits_for_workers = NODE in targets if policy["operator"] == "All" else LAUNCHER not in targets
    if waits_for_workers:
        message = "the job would hold its GPUs after the launcher ends, waiting for the workers' sshd"
        # Workers that run a script of their own may know when to stop.
        command = commands.written(layout[1])
        severity: Severity = "warning" if command and "sshd" not in command else "error"
        yield MPI_NEVER_COMPLETES.on(build.runtime, (*JOB_SET, "successPolicy"), message, severity=severity)


MPI_EXTRA_PODS = Rule(
    "mpi-extra-pods",
    "warning",
    "One MPI node becomes two pods. An error where mlPolicy.numNodes multiplies the launcher.",
    "use a runtime without workers for one node",
)


@runtime_check
def extra_pods(build: Build, cluster: Cluster) -> Findings:
    if not (layout := _layout(build)):
        return
    launcher, _ = layout
    if build.asked("numNodes") == 1 and build.settings.get("runLauncherAsNode"):
        message = "numNodes is 1, and Trainer makes a launcher and a worker"
        yield MPI_EXTRA_PODS.on(build.job, (*TRAINER_PATH, "numNodes"), message)
    if launcher.pods > 1 and launcher.step == TRAINER:
        message = f"mlPolicy.numNodes makes {launcher.pods} launchers, each running mpirun"
        remedy = "set it to 1, and give numNodes in the job"
        yield MPI_EXTRA_PODS.on(build.runtime, ("spec", "mlPolicy", "numNodes"), message, remedy, "error")
