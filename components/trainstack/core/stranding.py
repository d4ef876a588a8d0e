"""Whether a job that remains on an earlier runtime could still get its pods."""

from collections.abc import Mapping
from dataclasses import replace

from trainstack.core import names, placement, pods
from trainstack.core.findings import Finding, Manifest, Rule
from trainstack.core.pods import dig
from trainstack.core.pools import Pool
from trainstack.core.quantity import Resources
from trainstack.core.runs import LiveJob, annotation, pod_specs

STRANDS = Rule(
    "strands-unfinished-job",
    "error",
    "An unfinished job is on an earlier runtime, whose pods could not start after the change.",
    "wait for it, undo the change, or submit it anew",
)
RULES = [STRANDS]


def stranded(live: LiveJob, reason: str) -> Finding:
    """Only a warning for a job that runs, since it needs new pods only if one fails."""
    verb = "restart" if live.started else "start"
    message = (
        f"{live.namespace}/{live.name} remains on the earlier runtime, and could not {verb} there: {reason}"
    )
    anew = f"`run: {live.run + 1}` and `allowStop: [{live.token}]`"
    remedy = f"undo the edit until it has finished, or submit it anew with {anew}"
    finding = STRANDS.at(("jobs", live.name), message, remedy)
    return replace(finding, severity="warning") if live.started else finding


def lost_place(runtime: Manifest, pools: Mapping[str, Pool]) -> str | None:
    """Why the pool that a runtime was pinned to no longer takes its pods."""
    name = annotation(runtime, names.FOR_POOL)
    if name is None:
        return None
    for pod in pod_specs(runtime):
        requests = pods.pod_requests(pod)
        # Any pool will do: one may have been renamed, and initializers run elsewhere.
        reasons = {each: _refusal(pod, requests, pool) for each, pool in pools.items()}
        if all(reasons.values()):
            return f"pool {name} {reasons.get(name, 'is gone')}"
    return None


def _refusal(pod: Manifest, requests: Resources, pool: Pool) -> str | None:
    fit, limit = placement.per_node(requests, pool.allocatable)
    return placement.exclusion(pod, requests, pool.node_group) or (None if fit else f"has too little {limit}")


def lost_secret(runtime: Manifest, wanted: Manifest, secret: str) -> str | None:
    """Names a variable that the runtime reads from `secret`, under a key that `wanted` has given up."""
    kept = _secret_keys(wanted, secret)
    lost = (variable for key, variable in _secret_keys(runtime, secret).items() if key not in kept)
    return next((f"the runtime's secret {variable} is gone" for variable in lost), None)


def _secret_keys(runtime: Manifest, secret: str) -> dict[str, str]:
    return {
        source["key"]: variable["name"]
        for pod in pod_specs(runtime)
        for container in pod["containers"]
        for variable in container.get("env", ())
        if (source := dig(variable, "valueFrom", "secretKeyRef")) and source.get("name") == secret
    }
