"""MPI's launcher and workers."""

from trainstack.core.cluster import Cluster
from trainstack.core.pods import dig
from trainstack.core.quantity import gpus
from trainstack.core.rules.check import Problem, Problems, check
from trainstack.core.trainer.build import JOB_SET, LAUNCHER, NODE, TRAINER, TRAINER_PATH, Build, PodSet


def _layout(build: Build) -> tuple[PodSet, PodSet] | None:
    if build.policy != "mpi":
        return None
    launcher, workers = build.pod_set(LAUNCHER), build.pod_set(NODE)
    return (launcher, workers) if launcher and workers else None


@check(
    "mpi-command-replaces-sshd", "error", "keep the trainer step's label on the launcher only", blocks=True
)
def command_replaces_sshd(build: Build, cluster: Cluster) -> Problems:
    """The workers carry the trainer step's label, so the job's command or args replace their sshd."""
    if (
        (layout := _layout(build))
        and layout[1].step == TRAINER
        and (build.asked("command") or build.asked("args"))
    ):
        path = (*layout[1].path, "template", "metadata", "labels")
        yield Problem(build.runtime, path, "the job's command would run on the workers in place of sshd")


@check("mpi-workers-not-overridden", "error", "set the workers' image and resources in the runtime")
def workers_not_overridden(build: Build, cluster: Cluster) -> Problems:
    """The job's image never reaches MPI workers, and its resources only with runLauncherAsNode."""
    layout = _layout(build)
    if not layout or layout[1].step == TRAINER:
        return
    launcher, workers = layout
    if not workers.overridden and build.asked("resourcesPerNode") and launcher.step == TRAINER:
        lost = gpus(launcher.requests) > gpus(workers.requests)
        message = "without runLauncherAsNode, resourcesPerNode goes to the launcher and not to the workers"
        remedy = "set runLauncherAsNode: true, or put the workers' resources in the runtime"
        yield Problem(
            build.job, (*TRAINER_PATH, "resourcesPerNode"), message, remedy, None if lost else "warning"
        )
    image = dig(workers.node, "image")
    if build.asked("image") not in (None, image):
        yield Problem(
            build.job, (*TRAINER_PATH, "image"), f"the workers keep the image {image}", severity="warning"
        )


@check(
    "mpi-never-completes",
    "error",
    "add successPolicy: {operator: All, targetReplicatedJobs: [launcher]}",
    of_runtime=True,
)
def never_completes(build: Build, cluster: Cluster) -> Problems:
    """sshd never exits, so success must be judged on the launcher alone."""
    if _layout(build):
        policy = build.job_set.get("successPolicy", {"operator": "All"})
        targets = policy.get("targetReplicatedJobs") or [NODE, LAUNCHER]
        if NODE in targets if policy["operator"] == "All" else LAUNCHER not in targets:
            message = "the job would hold its GPUs after the launcher ends, waiting for the workers' sshd"
            yield Problem(build.runtime, (*JOB_SET, "successPolicy"), message)


@check("mpi-extra-pods", "warning", "use a runtime without workers for one node")
def extra_pods(build: Build, cluster: Cluster) -> Problems:
    """One MPI node becomes two pods. An error where mlPolicy.numNodes multiplies the launcher."""
    if layout := _layout(build):
        if build.asked("numNodes") == 1 and build.settings.get("runLauncherAsNode"):
            yield Problem(
                build.job,
                (*TRAINER_PATH, "numNodes"),
                "numNodes is 1, and Trainer makes a launcher and a worker",
            )
        if layout[0].pods > 1 and layout[0].step == TRAINER:
            message = f"mlPolicy.numNodes makes {layout[0].pods} launchers, each running mpirun"
            remedy = "set it to 1, and give numNodes in the job"
            yield Problem(build.runtime, ("spec", "mlPolicy", "numNodes"), message, remedy, "error")
