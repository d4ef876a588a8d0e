"""Fallback under Kueue: a job's pods suit several flavors, and get the first that has quota.

Kueue tries flavors in the ClusterQueue's order, which is that of the platform's pools, and for each pod set
separately. It then adds the flavor's labels to the pods' nodeSelector.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import TYPE_CHECKING

from trainstack.findings import Manifest
from trainstack.kube.names import HOSTNAME
from trainstack.kube.pods import requiring
from trainstack.schedulers.platform import Obstacle, Platform
from trainstack.trainer import initializers, templates
from trainstack.trainer.build import INITIALIZERS

if TYPE_CHECKING:
    from trainstack.clouds.pool import Pool

#: The most labels that Kueue's CRD allows a flavor.
FLAVOR_LABELS = 8


def obstacles(platform: Platform, pool: Pool, spec: Manifest) -> Iterator[Obstacle]:
    """Why Kueue could not give a runtime's jobs the first of the pool's choices that has room, whole."""
    yield from _order(platform, [each.name for each in pool.choices])
    if on_request := next((each for each in pool.choices if each.on_request), None):
        yield Obstacle(
            f"pool {on_request.name} has nodes only on request, and a job would stay tied to its first request",
            "give that pool a runtime of its own",
        )
        return
    yield from _labels(pool.choices)
    gang = [job["name"] for job in _gang(pool, spec)]
    if len(gang) > 1:
        message = f"Kueue chooses a pool for {' and for '.join(gang)} separately, so a gang could span pools"
        if len(gang) > 2 or templates.mpi(spec) is None:
            yield Obstacle(message, "declare a runtime for each pool")
        elif not pool.spec.topology:
            remedy = (
                f"give each pool `topology: {{{HOSTNAME}: 1}}`, with which Kueue places the two as one, "
                "but only on nodes that exist; or declare a runtime for each pool"
            )
            yield Obstacle(message, remedy)


def _order(platform: Platform, wanted: list[str]) -> Iterator[Obstacle]:
    order = list(platform.pools)
    for earlier, later in pairwise(wanted):
        if order.index(earlier) > order.index(later):
            rivals = [
                name
                for name, runtime in platform.spec.runtimes.items()
                if [each for each in runtime.pools if each in (earlier, later)] == [later, earlier]
            ]
            whose = (
                f"as runtime {rivals[0]} asks" if rivals else "as the other runtimes or the pools are listed"
            )
            yield Obstacle(
                f"a Kueue queue has one order for all its jobs, and tries {later} before {earlier}, {whose}",
                f"list {earlier} before {later} in every runtime and in `pools`, or after it here",
            )
            return


def _labels(pools: Sequence[Pool]) -> Iterator[Obstacle]:
    """A resumed JobSet keeps the selector of its last flavor under the next one's, so all need the same keys."""
    for one, other in combinations(pools, 2):
        labels, other_labels = one.marks, other.marks
        example = f"as in `labels: {{pool: {one.name}}}` and `labels: {{pool: {other.name}}}`"
        if lone := sorted(labels.keys() ^ other_labels.keys()):
            message = (
                f"only one of the pools {one.name} and {other.name} selects {', '.join(lone)}, "
                "so a job could not move from one to the other"
            )
            yield Obstacle(message, f"give both the same label keys, with a value that differs, {example}")
            return
        if max(len(labels), len(other_labels)) > FLAVOR_LABELS:
            message = f"the pools select {len(labels)} labels, and a Kueue flavor takes {FLAVOR_LABELS}"
            yield Obstacle(message, "remove some from the pools' `labels`")
            return
        if labels == other_labels:
            message = f"no label tells the nodes of pool {one.name} from those of {other.name}"
            yield Obstacle(message, f"give them one that differs, {example}")
            return


def follows(pool: Pool, spec: Manifest, job: Manifest) -> bool:
    """Whether a replicatedJob's pods go where the training's do. A helper may select nodes of its own."""
    selector = templates.pod(job).get("nodeSelector", {})
    if pool.choices:
        return templates.runs_code(spec, job) or not selector or bool(selector == pool.selector)
    return bool(pool.selector.items() <= selector.items())


def _gang(pool: Pool, spec: Manifest) -> list[Manifest]:
    """The replicatedJobs on the pool that are neither over before the training nor begun after it."""
    jobs = {job["name"]: job for job in templates.jobs(spec)}

    def awaited(name: str, seen: frozenset[str] = frozenset()) -> set[str]:
        """Those that are complete before it starts."""
        found = set()
        for each in jobs[name].get("dependsOn", ()):
            if each["name"] in jobs and each["name"] not in seen:
                found |= {each["name"]} if each["status"] == "Complete" else set()
                found |= awaited(each["name"], seen | {name})
        return found

    training = {name for name, job in jobs.items() if templates.runs_code(spec, job)}
    earlier = set().union(*map(awaited, training))
    return [
        job
        for name, job in jobs.items()
        if follows(pool, spec, job)
        and (name in training or not (name in earlier or awaited(name) & training))
    ]


def expressions(choice: Pool, pool: Pool) -> list[Manifest]:
    """Node affinity expressions for the labels of one choice that the pods' nodeSelector leaves open."""
    return requiring({key: value for key, value in choice.selector.items() if key not in pool.selector})


def without_flavor(job: Manifest) -> Manifest:
    """A recipe's initializer without requests, so that it gets no flavor and runs in any pool with a node.

    The first pool always has quota for a little CPU. It would be sent there to wait, even as that pool's being
    full sends the training to the next.
    """
    pod = templates.pod(job)
    if templates.step(job) not in INITIALIZERS.values() or not all(
        map(initializers.is_ours, pod["containers"])
    ):
        return job
    containers = [
        {key: value for key, value in each.items() if key != "resources"} for each in pod["containers"]
    ]
    return templates.with_pod(job, {**pod, "containers": containers})
