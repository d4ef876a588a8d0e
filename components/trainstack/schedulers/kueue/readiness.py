"""Jobs in stages, which Kueue evicts if they are not ready within its waitForPodsReady timeout."""

from trainstack.findings import Rule, Severity
from trainstack.schedulers.kueue.queues import KueueQueues
from trainstack.trainer.build import Build
from trainstack.trainer.checks import Findings, job_check, runtime_check

EVICTS_TRAINING = Rule(
    "kueue-evicts-training",
    "error",
    "A stage starts only after training, so Kueue never sees the job ready and evicts it at each timeout.",
    "make the later stage a job of its own, or run it at the end of the training command",
)
STAGES_TIME_OUT = Rule(
    "kueue-stages-time-out",
    "note",
    "Kueue counts a job as not ready until its last stage runs, and from 0.19 evicts it after a timeout.",
    "keep Kueue's waitForPodsReady timeout above the initializers' run time",
)


@runtime_check
def evicts_training(build: Build, kueue: KueueQueues) -> Findings:
    if len(build.pod_sets) < 2 or kueue.evicts_slow_jobs is False:
        return
    if not (kueue.cluster_view.is_declared or kueue.queue_of(build)):
        return
    severity: Severity = "error" if kueue.evicts_slow_jobs else "warning"
    for pod_set in build.pod_sets:
        if any(pod_set.waits_for.get(name) == "Complete" for name in _training(build)):
            message = (
                f"{pod_set.name} waits for the training to complete, and Kueue evicts a job whose stages "
                "are not all ready within its waitForPodsReady timeout"
            )
            yield EVICTS_TRAINING.on(build.runtime, (*pod_set.path, "dependsOn"), message, severity=severity)


@job_check
def stages_time_out(build: Build, kueue: KueueQueues) -> Findings:
    if len(build.pod_sets) < 2 or not kueue.queue_of(build):
        return
    for pod_set in build.pod_sets:
        if "Complete" in pod_set.waits_for.values() and _training(build).isdisjoint(pod_set.waits_for):
            awaited = ", ".join(pod_set.waits_for)
            message = (
                f"the time that {pod_set.name} waits for {awaited} counts toward Kueue's readiness timeout"
            )
            yield STAGES_TIME_OUT.on(build.runtime, (*pod_set.path, "dependsOn"), message)
            return


def _training(build: Build) -> set[str]:
    """The names of the pod sets that run for as long as the training does."""
    return {pod_set.name for pod_set in (build.main, build.lead) if pod_set}
