"""What a cluster file, or a job that is submitted by hand, asks that KAI cannot do or does otherwise."""

from collections.abc import Iterator

from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube.admission_policy import PolicyFault, field, literal
from trainstack.kube.names import FOR_NAMESPACE, HOSTNAME
from trainstack.kube.objects import annotation
from trainstack.schedulers.kai import names
from trainstack.schedulers.kai.objects import queue_name
from trainstack.schedulers.platform import Destination, Platform, gpu_limits, is_rationed
from trainstack.trainer.admission import SCHEMA

UNCOUNTED = Rule(
    "kai-quota-uncounted",
    "error",
    "KAI's Queues count only whole NVIDIA and AMD GPUs as a quota means them.",
    "use another scheduler, or give no team a quota",
)
BORROWS_AS_QUOTA = Rule(
    "kai-borrow-is-quota",
    "note",
    "KAI lets only a job that it may evict go beyond a quota, so what a team may borrow becomes part of its quota.",
    "set scheduler.reclaim, and make the jobs that borrow preemptible",
)

_LONGEST_LABEL = 63
_MOST_LEVELS = 16


def of_platform(platform: Platform, made: list[Manifest]) -> Iterator[Finding]:
    """Refuse the quotas that KAI would not enforce, and the objects that it would not take."""
    spec = platform.spec
    is_rationed = spec.scheduler.reclaim or any(
        team.quota is not None or team.borrow for team in spec.teams.values()
    )
    for pool in platform.pools.values():
        if pool.gpu_resource and pool.gpu_resource not in names.GPU_RESOURCES and is_rationed:
            yield UNCOUNTED.at(
                ("pools", pool.name), f"KAI cannot hold teams to a quota of {pool.gpu_resource}"
            )
        levels, path = list(pool.spec.topology), ("pools", pool.name, "topology")
        if len(levels) > _MOST_LEVELS:
            message = f"a KAI Topology has at most {_MOST_LEVELS} levels, and this has {len(levels)}"
            yield SCHEMA.at(path, message, "keep the levels that jobs ask for")
        if HOSTNAME in levels[:-1]:
            yield SCHEMA.at((*path, HOSTNAME), f"KAI takes {HOSTNAME} only as the last level", "move it last")
    teams = {spec.namespace(team): team for team in spec.teams}
    for each in made:
        name, namespace = each["metadata"]["name"], annotation(each, FOR_NAMESPACE)
        if namespace and len(name) > _LONGEST_LABEL:
            message = f"jobs name their Queue in a label of at most {_LONGEST_LABEL} characters, and {name} is longer"
            yield SCHEMA.at(("teams", teams[namespace]), message, "shorten the team's name or the pool's")


def remarks(platform: Platform) -> Iterator[Finding]:
    """Say how borrowing differs under KAI, where teams could compete for GPUs that come free."""
    spec = platform.spec
    if spec.scheduler.reclaim or len(spec.teams) < 2:
        return
    for name, team in spec.teams.items():
        if borrows := [pool for pool in platform.pools if gpu_limits(team, pool)[1]]:
            message = (
                f"when GPUs of {' or '.join(borrows)} come free, KAI may lend them to {name} again "
                "while another team waits within its own quota"
            )
            yield BORROWS_AS_QUOTA.at(("teams", name, "borrow"), message)


def of_jobs_by_hand(platform: Platform, destination: Destination) -> Iterator[PolicyFault]:
    """The faults that a team's job can have on a runtime of the destination's pool."""
    if not is_rationed(platform, str(destination.team), destination.pool):
        return
    message = f"name the queue in the TrainJob's own label {names.QUEUE_LABEL}, and not in a patch"
    yield PolicyFault(_has_queue_in_patch(), literal(message))
    if not platform.spec.scheduler.reclaim:
        return
    # With only the queue the job would never start, and with only the other label never borrow.
    queue = queue_name(destination.team, destination.pool, preemptible=True)
    asks = {names.QUEUE_LABEL: queue, names.PREEMPTIBILITY_LABEL: names.PREEMPTIBLE}
    labels = field("metadata.labels", "{}")
    in_queue, may_go = (f'({labels}[?{literal(key)}].orValue("") == {literal(asks[key])})' for key in asks)
    both = " and ".join(f"{key}: {value}" for key, value in asks.items())
    yield PolicyFault(f"{in_queue} != {may_go}", literal(f"a preemptible job needs both labels: {both}"))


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
