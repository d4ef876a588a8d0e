"""Requests, limits and device claims.

A container's amounts are left out of the walk: a TrainJob may replace them, and they have a rule of their
own, which calls `amount_faults`.
"""

from functools import lru_cache

from trainstack.findings import Manifest, suggest
from trainstack.kube import pods
from trainstack.kube.quantity import UNIT, is_extended, parse, parse_all, spell
from trainstack.kube.validation.faults import (
    LABEL_KEY,
    NAME,
    Fault,
    Faults,
    Validators,
    each_container,
    fields,
    forbidden,
)

_HUGE_PAGES = "hugepages-"


def _is_resource(name: str) -> bool:
    if "/" not in name and not name.startswith(_HUGE_PAGES):
        return name in ("cpu", "memory", "ephemeral-storage")
    return bool(LABEL_KEY.accepts(name)) and not (is_extended(name) and name.startswith("requests."))


def _page_fault(name: str, amount: str) -> tuple[str, str] | None:
    try:
        page = parse(name.removeprefix(_HUGE_PAGES))
    except ValueError:
        page = 0
    if page <= 0 or page % UNIT:
        return f"{name!r} has no page size", "use hugepages-2Mi or hugepages-1Gi"
    if parse(amount) % page:
        pages = -(-parse(amount) // page)
        remedy = f"use {spell(pages * page)}"
        if amount.isdigit() and pages == 1:
            remedy = f"it counts bytes: for {amount} pages, write {spell(int(amount) * page)}"
        return f"{name} is {amount}, which is not a whole number of pages", remedy
    return None


@lru_cache(maxsize=4096)
def _amount_fault(name: str, request: str, limit: str | None) -> tuple[str, str] | None:
    """What the API server has against one resource, and the remedy."""
    nanos = parse(request)
    exact = is_extended(name) or name.startswith(_HUGE_PAGES)
    if nanos < 0:
        return f"{name} is negative", "use zero or more"
    if not _is_resource(name):
        return (
            f"{name!r} is not a resource",
            "use cpu, memory, ephemeral-storage or a name like nvidia.com/gpu",
        )
    if exact and limit is None:
        return f"{name} has a request and no limit", f"add the limit {name}: {request}"
    if limit is not None and (nanos > parse(limit) or (exact and nanos != parse(limit))):
        return f"{name} has request {request} and limit {limit}", "set both to the same value"
    if name.startswith(_HUGE_PAGES):
        return _page_fault(name, request)
    if exact and nanos % UNIT:
        return f"{name} is {request}, and devices are not divisible", "use a whole number"
    return None


def amount_faults(resources: Manifest) -> Faults:
    """The faults of a container's or a pod's requests and limits.

    Each path ends in the resource's name.
    """
    limits, written = resources.get("limits", {}), resources.get("requests", {})
    requests = limits | written
    for name, request in requests.items():
        fault = _amount_fault(name, request, limits.get(name))
        if not fault and "memory" not in requests and "cpu" not in requests and name.startswith(_HUGE_PAGES):
            fault = "hugepages come without cpu or memory", "request memory too"
        if fault:
            yield Fault(("requests" if name in written else "limits", name), *fault, name)


def _pod_level(pod: Manifest) -> Faults:
    """A pod's own `resources` must cover those of its containers."""
    if "resources" not in pod:
        return
    resources = pod["resources"]
    yield from forbidden(resources, ["claims"], "for a whole pod", "resources")
    yield from (fault.under("resources") for fault in amount_faults(resources))
    requested = pods.pod_requests({kind: pod.get(kind, []) for kind in ("containers", "initContainers")})
    limits = [parse_all(pods.dig(container, "resources", "limits")) for container in pod["containers"]]
    for side in ("requests", "limits"):
        for name, amount in resources.get(side, {}).items():
            path, needed = ("resources", side, name), requested.get(name, 0)
            if side == "limits":
                needed = max([needed, *(each.get(name, 0) for each in limits)])
            if name not in ("cpu", "memory") and not name.startswith(_HUGE_PAGES):
                yield Fault(path, f"a whole pod cannot ask for {name}", "set it on a container", name)
            elif 0 <= parse(amount) < needed:
                message = f"the pod's {side} have {amount} {name}, and its containers ask for {spell(needed)}"
                yield Fault(path, message, f"raise it to {spell(needed)}")


def _overhead(pod: Manifest) -> Faults:
    if pod.get("overhead") and "runtimeClassName" not in pod:
        yield Fault(("overhead",), "overhead comes from a RuntimeClass, and the pod names none", "remove it")
    for fault in amount_faults({"limits": pod.get("overhead", {})}):
        yield fault._replace(path=("overhead", fault.path[-1]))


def _device_claims(pod: Manifest) -> Faults:
    known = dict.fromkeys(claim["name"] for claim in pod.get("resourceClaims", ()))
    for path, container in each_container(pod):
        for index, claim in enumerate(container.get("resources", {}).get("claims", ())):
            if (name := claim["name"]) not in known:
                message = f"container {container['name']} uses the claim {name!r}, which the pod lacks"
                remedy = suggest(name, known) if known else "list it in the pod's resourceClaims"
                yield Fault((*path, "resources", "claims", index), message, remedy, name)


VALIDATORS: Validators = {
    "PodSpec": [_pod_level, _overhead, _device_claims],
    "ResourceClaim": [fields(request=NAME)],
}
