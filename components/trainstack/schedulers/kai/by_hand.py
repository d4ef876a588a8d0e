"""What in a job that is submitted by hand would hang it under KAI, or take it past its quota."""

from collections.abc import Iterator

from trainstack.kube.admission_policy import Fault, field, literal
from trainstack.schedulers.kai import names
from trainstack.schedulers.kai.objects import queue_name
from trainstack.schedulers.platform import Destination, Platform, is_rationed


def of_runtime(platform: Platform, destination: Destination) -> Iterator[Fault]:
    """The faults that a team's job can have on a runtime of the destination's pool."""
    if not is_rationed(platform, str(destination.team), destination.pool):
        return
    message = f"name the queue in the TrainJob's own label {names.QUEUE_LABEL}, and not in a patch"
    yield Fault(_has_queue_in_patch(), literal(message))
    if not platform.spec.scheduler.reclaim:
        return
    # With only the queue the job would never start, and with only the other label never borrow.
    queue = queue_name(destination.team, destination.pool, preemptible=True)
    asks = {names.QUEUE_LABEL: queue, names.PREEMPTIBILITY_LABEL: names.PREEMPTIBLE}
    labels = field("metadata.labels", "{}")
    in_queue, may_go = (f'({labels}[?{literal(key)}].orValue("") == {literal(asks[key])})' for key in asks)
    both = " and ".join(f"{key}: {value}" for key, value in asks.items())
    yield Fault(f"{in_queue} != {may_go}", literal(f"a preemptible job needs both labels: {both}"))


def _has_queue_in_patch() -> str:
    """The CEL for whether the job puts a queue's label on its JobSet or its pods."""

    def named_in(path: str, start: str) -> str:
        return f"{literal(names.QUEUE_LABEL)} in {field(path, '{}', start)}"

    job_set = "trainingRuntimeSpec.template"
    stages = field(f"{job_set}.spec.replicatedJobs", "[]", "entry")
    on_pods = f"{stages}.exists(stage, {named_in('template.spec.template.metadata.labels', 'stage')})"
    on_job_set = named_in(f"{job_set}.metadata.labels", "entry")
    return " || ".join(
        (
            f"{field('spec.runtimePatches', '[]')}.exists(entry, {on_job_set} || {on_pods})",
            # Trainer 2.1 has these two in place of patches.
            f"{field('spec.podTemplateOverrides', '[]')}.exists(entry, {named_in('metadata.labels', 'entry')})",
            named_in("spec.labels", "object"),
        )
    )
