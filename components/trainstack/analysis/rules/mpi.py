"""MPI's launcher and workers."""

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.check import Problem, Problems, check
from trainstack.findings import Severity
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.trainer import commands
from trainstack.trainer.build import JOB_SET, LAUNCHER, NODE, TRAINER, TRAINER_PATH, Build, PodSet


def _layout(build: Build) -> tuple[PodSet, PodSet] | None:
    """The launcher and the workers."""
    if build.policy != "mpi":
        return None
    launcher, workers = build.pod_set(LAUNCHER), build.pod_set(NODE)
    return (launcher, workers) if launcher and workers else None


@check(
    "mpi-names-wrong",
    "error",
    "name the replicatedJobs launcher and node, and the main container of each node",
    of_runtime=True,
)
def names_wrong(build: Build, cluster: Cluster) -> Problems:
    """Trainer finds MPI's launcher and workers by name. Others get no hostfile entry and no SSH keys."""
    if build.policy == "mpi":
        yield from (problem for problem in _misnamed(build) if not commands.lists_its_hosts(build))


def _misnamed(build: Build) -> Problems:
    for pod_set in build.pod_sets:
        name_path = (*pod_set.path, "name")
        if pod_set.name in (LAUNCHER, NODE):
            if pod_set.node is None and len(build.pod_sets) > 1:
                # The image may have keys of its own.
                message = f"{pod_set.name} has no container named node, so Trainer mounts no SSH keys in it"
                yield Problem(build.runtime, (*pod_set.pod_path, "containers"), message, severity="warning")
        elif "sshd" in commands.written(pod_set) or "worker" in pod_set.name:
            if not build.pod_set(NODE):
                message = f"the workers are named {pod_set.name!r}, so the hostfile and numNodes pass them by"
                yield Problem(build.runtime, name_path, message)
        elif pod_set.step == TRAINER and not build.pod_set(LAUNCHER):
            message = f"the launcher is named {pod_set.name!r}, so it gets no hostfile and no SSH keys"
            yield Problem(build.runtime, name_path, message)


@check(
    "mpi-command-replaces-sshd", "error", "keep the trainer step's label on the launcher only", blocks=True
)
def command_replaces_sshd(build: Build, cluster: Cluster) -> Problems:
    """The workers carry the trainer step's label, so the job's command or args replace their sshd."""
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
        yield Problem(build.runtime, (*workers.path, "template", "metadata", "labels"), message)


@check("mpi-workers-not-overridden", "error", "set the workers' image and resources in the runtime")
def workers_not_overridden(build: Build, cluster: Cluster) -> Problems:
    """The job's image never reaches MPI workers, and its resources only with runLauncherAsNode."""
    if not (layout := _layout(build)):
        return
    launcher, workers = layout
    if workers.step == TRAINER or launcher.step != TRAINER:
        return
    if not workers.overridden and build.asked("resourcesPerNode"):
        message = "without runLauncherAsNode, resourcesPerNode goes to the launcher and not to the workers"
        remedy = "set runLauncherAsNode: true, or put the workers' resources in the runtime"
        severity: Severity = "error" if gpus(launcher.requests) > gpus(workers.requests) else "warning"
        yield Problem(build.job, (*TRAINER_PATH, "resourcesPerNode"), message, remedy, severity)
    image = dig(workers.node, "image")
    if image and build.asked("image") not in (None, image):
        message = f"the workers keep the image {image}"
        yield Problem(build.job, (*TRAINER_PATH, "image"), message, severity="warning")


@check(
    "mpi-never-completes",
    "error",
    "add successPolicy: {operator: All, targetReplicatedJobs: [launcher]}",
    of_runtime=True,
)
def never_completes(build: Build, cluster: Cluster) -> Problems:
    """sshd never exits, so success must be judged on the launcher alone."""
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
        yield Problem(build.runtime, (*JOB_SET, "successPolicy"), message, severity=severity)


@check("mpi-extra-pods", "warning", "use a runtime without workers for one node", of_runtime=True)
def extra_pods(build: Build, cluster: Cluster) -> Problems:
    """One MPI node becomes two pods. An error where mlPolicy.numNodes multiplies the launcher."""
    if not (layout := _layout(build)):
        return
    launcher, _ = layout
    if build.asked("numNodes") == 1 and build.settings.get("runLauncherAsNode"):
        message = "numNodes is 1, and Trainer makes a launcher and a worker"
        yield Problem(build.job, (*TRAINER_PATH, "numNodes"), message)
    if launcher.pods > 1 and launcher.step == TRAINER:
        message = f"mlPolicy.numNodes makes {launcher.pods} launchers, each running mpirun"
        remedy = "set it to 1, and give numNodes in the job"
        yield Problem(build.runtime, ("spec", "mlPolicy", "numNodes"), message, remedy, "error")
