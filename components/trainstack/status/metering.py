"""Count what TrainJobs have held since they were last counted, from what the cluster shows now.

A queue that times its admissions knows it all. Without one only the pods tell, and a restart deletes those.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import names, pods, quantity
from trainstack.kube.objects import annotation, condition
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Read
from trainstack.plan import Plan, cost, teams
from trainstack.runs.live_job import LiveJob
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.observer import Reservation
from trainstack.status.consumption import pools_for
from trainstack.status.observation import JobSet, parse_job_set
from trainstack.status.run_usage import Gap, RunUsage, Span, seconds, steps

#: A TrainJob, and its usage as it was last counted.
Counted = tuple[LiveJob, RunUsage]


class _Traces(NamedTuple):
    """What the cluster has of a job."""

    reservation: Reservation | None
    job_set: JobSet | None
    pods: Sequence[Manifest]


def uncounted(job: LiveJob) -> RunUsage:
    """The usage of a TrainJob that was never counted."""
    return RunUsage(job.namespace, job.name, seconds(job.created), user=job.user)


def count(plan: Plan, jobs: Iterable[Counted], read: Read, now: int) -> Iterator[RunUsage]:
    """Yield the usage up to `now` of those jobs that may have used more. Raises Unreachable."""
    by_namespace = defaultdict(list)
    for job, before in jobs:
        if not _is_settled(job, before):
            by_namespace[job.namespace].append((job, before))
    traces = _read_traces(plan, {name: [job for job, _ in each] for name, each in by_namespace.items()}, read)
    hosts = teams.hosts(plan.spec)
    for job, before in (pair for each in by_namespace.values() for pair in each):
        team = _team(plan, job, before) or hosts.get(job.namespace, job.namespace)
        yield replace(_counted(job, traces[job.key], before, plan.pools, now), team=team)


def _is_leaving(job: LiveJob) -> bool:
    return "deletionTimestamp" in job.manifest["metadata"]


def _is_settled(job: LiveJob, usage: RunUsage) -> bool:
    return bool(usage.closed) and (_is_leaving(job) or (job.finished and usage.until >= seconds(job.ended)))


def _team(plan: Plan, job: LiveJob, before: RunUsage) -> str | None:
    if declared := plan.job_named(*job.key):
        return declared.team
    submitted_as = annotation(job.manifest, names.SUBMITTED_AS) if job.revision or job.user else None
    return before.team or submitted_as or teams.of_queue(plan.spec, job.namespace, job.queue or "")


def _read_traces(plan: Plan, jobs: Mapping[str, list[LiveJob]], read: Read) -> dict[tuple[str, str], _Traces]:
    """Read the reservations, and the JobSets and pods of the namespaces in which some job has none."""
    observers = [scheduler.observer for scheduler in SCHEDULERS.values()]
    manifests = [[job.manifest for job in each] for each in jobs.values()]
    snapshot = read(
        query for own in manifests for each in observers for query in each.reservation_queries(own)
    )
    objects = snapshot.list(*snapshot.allowed(snapshot.answers))
    by_uid = {uid: found for each in observers for uid, found in each.reservations(objects, plan.queues)}
    traces = {
        job.key: _Traces(by_uid.get(job.manifest["metadata"].get("uid")), None, [])
        for each in jobs.values()
        for job in each
    }
    others = [[job for job in each if not traces[job.key].reservation] for each in jobs.values()]
    snapshot = read(query for each in others if each for query in _pod_queries(each))
    job_sets, pods_of = {}, defaultdict(list)
    for each in snapshot.list(*snapshot.answers):
        metadata = each["metadata"]
        if each["kind"] == "JobSet":
            job_sets[metadata["namespace"], metadata["name"]] = parse_job_set(each)
        else:
            pods_of[metadata["namespace"], dig(metadata, "labels", names.JOB_SET_LABEL)].append(each)
    for job in (job for each in others for job in each):
        # An earlier job of its name may have left pods, which are counted already.
        its_pods = [pod for pod in pods_of[job.key] if pod["metadata"]["creationTimestamp"] >= job.created]
        traces[job.key] = _Traces(None, job_sets.get(job.key), its_pods)
    return traces


def _pod_queries(jobs: Sequence[LiveJob]) -> list[Query]:
    """The queries for the JobSets and pods of some jobs of one namespace."""
    namespace, only = jobs[0].namespace, None if jobs[1:] else jobs[0].name
    selector = f"{names.JOB_SET_LABEL}={only}" if only else names.JOB_SET_LABEL
    return [
        Query("jobset.x-k8s.io/v1alpha2", "JobSet", namespace, only),
        Query("v1", "Pod", namespace, labels=selector),
    ]


def _counted(
    job: LiveJob, traces: _Traces, before: RunUsage, pools: Mapping[str, Pool], now: int
) -> RunUsage:
    # The clocks of those who count may differ.
    until = max(before.until, min(now, seconds(job.ended) or now))
    usage = replace(
        before,
        until=until,
        closed=until if job.finished or _is_leaving(job) else 0,
        gaps=before.gaps - {"deleted"},
        generation=job.manifest["metadata"].get("generation", 1),
    )
    if traces.reservation:
        return _from_reservation(traces.reservation, before, usage, pools)
    usage = replace(usage, restarts=max(traces.job_set.restarts if traces.job_set else 0, before.restarts))
    return _from_pods(job, traces, before, usage, pools)


def _held(count: int, pod: Manifest, pool_name: str | None, pools: Mapping[str, Pool]) -> Span:
    """What so many such pods hold, as a span that has no times yet."""
    requests = pods.pod_requests(pod)
    gpus = count * quantity.gpus(requests)
    possible = [pools[pool_name]] if pool_name and pool_name in pools else pools_for(pod, pools.values())
    if len(possible) != 1:
        # Whole nodes, so that a job without GPUs leaves a span too. Without a pool they get no price.
        return Span(0, 0, None, gpus, count, None)
    [pool] = possible
    return Span(0, 0, pool.name, gpus, round(count * (cost.share(pool, requests) or 0), 6), pool.spec.price)


def _between(start: int, end: int, held: Iterable[Span]) -> list[Span]:
    return [span._replace(start=start, end=end) for span in held]


def _from_reservation(
    reservation: Reservation, before: RunUsage, usage: RunUsage, pools: Mapping[str, Pool]
) -> RunUsage:
    """Add the present admission, and the seconds of earlier ones that are not counted yet."""
    end = min(seconds(reservation.ended) or usage.until, usage.until)
    start = min(seconds(reservation.admitted) or end, end)
    total = reservation.past_seconds + end - start
    new_start = min(max(start, before.until), end)
    held = [_held(each.pods, each.spec, each.pool, pools) for each in reservation.pod_sets]
    spans = _between(new_start, end, held)

    is_same = reservation.name == before.reservation
    # Of earlier admissions only the sum is kept. They lie between the last count and the present admission.
    earliest, latest = max(before.until, before.submitted), min(seconds(reservation.released) or start, start)
    missed = total - (before.reserved_seconds if is_same else 0) - (end - new_start)
    missed = max(min(missed, start - earliest), 0)
    if before.holding and is_same:
        spans += _between(earliest, earliest + missed, before.holding)
    elif missed:
        latest = max(latest, earliest + missed)
        anywhere = (_held(each.pods, each.spec, None, pools) for each in reservation.pod_sets)
        spans += _between(latest - missed, latest, anywhere)
    # Whoever deletes a reservation deletes its sum.
    lost: set[Gap] = {"interrupted"} if before.reservation and not is_same else set()
    return replace(
        usage,
        spans=steps([*before.spans, *spans]),
        gaps=usage.gaps | lost,
        reservation=reservation.name,
        reserved_seconds=total,
    )


def _from_pods(
    job: LiveJob, traces: _Traces, before: RunUsage, usage: RunUsage, pools: Mapping[str, Pool]
) -> RunUsage:
    """Add each pod from the moment that it got its node, and those that were counted before and have gone."""
    lives = list(_lives(traces.pods, pools, usage.until))
    spans = [span._replace(start=max(span.start, before.until)) for span in lives]
    gaps = set(_missed_pods(job, traces, before, usage))
    survivors = [span for span in lives if span.start < before.until <= span.end]
    if gone := list(_less(before.holding, survivors)):
        if not gaps and (end := _first_sign_of_loss(job, traces.pods, before.until)):
            spans += _between(before.until, min(end, usage.until), gone)
        elif not gaps:
            gaps.add("pods-deleted")
    return replace(usage, spans=steps([*before.spans, *spans]), gaps=usage.gaps | gaps)


def _lives(of_job: Iterable[Manifest], pools: Mapping[str, Pool], until: int) -> Iterator[Span]:
    """A span for each pod that has had a node."""
    by_stage: dict[str, Span] = {}
    for pod in of_job:
        status, stage = pod.get("status", {}), dig(pod, "metadata", "labels", names.STAGE_LABEL)
        placed = dig(condition(pod, "PodScheduled"), "lastTransitionTime") or status.get("startTime")
        if placed:
            held = by_stage[stage] = by_stage.get(stage) or _held(1, pod["spec"], None, pools)
            has_ended = status.get("phase") in ("Succeeded", "Failed")
            end = seconds(pods.ended_at(status) or placed) if has_ended else until
            yield held._replace(start=seconds(placed), end=min(end, until))


def _less(held: Iterable[Span], survivors: Sequence[Span]) -> Iterator[Span]:
    """What was held by other pods than the survivors."""
    for span in held:
        on_pool = [each for each in survivors if each.pool == span.pool]
        gpus = span.gpus - sum(each.gpus for each in on_pool)
        nodes = round(span.nodes - sum(each.nodes for each in on_pool), 4)
        if gpus > 0 or (nodes > 0 and not span.gpus):
            yield span._replace(gpus=gpus, nodes=max(nodes, 0))


def _first_sign_of_loss(job: LiveJob, of_job: Iterable[Manifest], since: int) -> int | None:
    """When pods that ran at `since` went: they were replaced, or the job was suspended or ended."""
    signs = [pod["metadata"].get("creationTimestamp") for pod in of_job]
    signs += (dig(condition(job.manifest, "Suspended"), "lastTransitionTime"), job.ended)
    return min((time for time in map(seconds, signs) if time >= since), default=None)


def _missed_pods(job: LiveJob, traces: _Traces, before: RunUsage, usage: RunUsage) -> Iterator[Gap]:
    """Find the pods that have come and gone since the last count, or whose end cannot be told."""
    stages = traces.job_set.stages.values() if traces.job_set else ()
    # A count that came during a download, or before the whole gang had nodes, has not seen the attempt.
    gpus = sum(stage.pods * stage.gpus_per_pod for stage in stages)
    seen_attempts = 1 if before.holding and sum(span.gpus for span in before.holding) >= gpus else 0
    if usage.restarts - before.restarts > seen_attempts:
        yield "restarted"
    # Only suspending and resuming change a TrainJob's spec, and the API server counts the changes.
    changes, is_suspended = usage.generation - before.generation, bool(job.manifest["spec"].get("suspend"))
    if changes > 1 or (changes == 1 and is_suspended and not seen_attempts):
        yield "interrupted"
    expected = sum(stage.pods for stage in stages)
    if job.finished and not seen_attempts and (traces.job_set is None or len(traces.pods) < expected):
        yield "pods-deleted"
