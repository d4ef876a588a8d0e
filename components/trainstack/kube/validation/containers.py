"""A container's name, ports, probes, hooks, restarts, variables and resources."""

import re
from functools import lru_cache

from trainstack.findings import Manifest, suggest
from trainstack.kube import names, pods, quantity
from trainstack.kube.quantity import UNIT, is_extended, parse, parse_all, spell
from trainstack.kube.validation.faults import (
    DOTTED_NAME,
    LABEL_KEY,
    NAME,
    NOT_NEGATIVE,
    PATH,
    PORT,
    PORT_NAME,
    POSITIVE,
    Fault,
    Faults,
    Format,
    Validator,
    Validators,
    at_most,
    between,
    each_container,
    fields,
    forbidden,
    inside,
    matching,
    needs,
    one_of,
    repeats,
    words,
)
from trainstack.kube.validation.metadata import ANNOTATION_KEY

_HEADER = matching(r"[-A-Za-z0-9]+", "an HTTP header's name", "use letters, digits and dashes")
_DEFAULT_GRACE_SECONDS = 30
#: Zero stands for the default, which is one.
_ONCE = between(0, 1)._replace(remedy="use 1: only a readinessProbe may need several successes")
_VARIABLE = Format("a variable's name", "use printable ASCII without =", names.ENV_NAME.fullmatch)
_DATA_KEY = matching(
    r"(?!\.\.|\.\Z)[-._a-zA-Z0-9]+",
    "a key of a Secret or ConfigMap",
    "use letters, digits and - _ .",
    longest=253,
)
#: envFrom's names are checked as prefixes, which may end in a dash.
_SOURCE_NAME = DOTTED_NAME._replace(accepts=lambda name: DOTTED_NAME.accepts(re.sub(r".-\Z", "a", name)))
_RESOURCE = matching(
    r"(?s)(limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-.*)",
    "a resource that a container can read",
    "use limits. or requests. with cpu, memory, ephemeral-storage or hugepages-SIZE",
)
_BYTE_UNITS = ("1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei")
_IDENTITY = ("metadata.name", "metadata.namespace", "metadata.uid")
_IN_VARIABLES = (
    *("spec.nodeName", "spec.host", "spec.serviceAccountName"),
    *("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"),
)
_HUGE_PAGES = "hugepages-"


def _image(container: Manifest) -> Faults:
    if not container.get("image"):
        yield Fault(("image",), f"container {container['name']} has no image", "set image", incomplete=True)


def _port_names(container: Manifest) -> Faults:
    ports = container.get("ports", ())
    for fault in repeats(ports, ["name"]):
        if ports[fault.path[0]].get("name"):
            yield fault.under("ports")


def _probe_port(action: Manifest) -> list[Fault]:
    return (PORT if isinstance(action["port"], int) else PORT_NAME).faults(action["port"], "port")


def _restart_rules(container: Manifest) -> Faults:
    """The API server does not ask this of init containers."""
    if container.get("restartPolicyRules"):
        yield from needs("restartPolicy")(container)


def _init_containers(pod: Manifest) -> Faults:
    for index, container in enumerate(pod.get("initContainers", ())):
        if container.get("restartPolicy") != "Always":
            sidecar_only = ("lifecycle", "livenessProbe", "readinessProbe", "startupProbe")
            reason = "on an init container without restartPolicy Always"
            yield from forbidden(container, sidecar_only, reason, "initContainers", index)
        elif any(rule["action"] == "Restart" for rule in container.get("restartPolicyRules", ())):
            yield from forbidden(container, ["restartPolicyRules"], "on a sidecar", "initContainers", index)


def _hooks(pod: Manifest) -> Faults:
    grace = pod.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
    within_grace = between(0, grace)._replace(noun="within the pod's terminationGracePeriodSeconds")
    for path, container in each_container(pod):
        lifecycle = container.get("lifecycle", {})
        for hook in ("postStart", "preStop"):
            if "sleep" in lifecycle.get(hook, ()):
                seconds = lifecycle[hook]["sleep"]["seconds"]
                yield from within_grace.faults(seconds, *path, "lifecycle", hook, "sleep", "seconds")
        if "os" not in pod:
            yield from forbidden(lifecycle, ["stopSignal"], "without the pod's os.name", *path, "lifecycle")
        elif pod["os"]["name"] == "windows":
            yield from (
                f.under(*path, "lifecycle") for f in words("stopSignal", "SIGKILL", "SIGTERM")(lifecycle)
            )


def _resizing(pod: Manifest) -> Faults:
    for path, container in each_container(pod):
        policies = container.get("resizePolicy", ())
        yield from (fault.under(*path, "resizePolicy") for fault in repeats(policies, ["resourceName"]))
        for index, policy in enumerate(policies):
            if policy["restartPolicy"] == "RestartContainer" and pod.get("restartPolicy") == "Never":
                message = "a pod with restartPolicy Never cannot restart a container to resize it"
                yield Fault((*path, "resizePolicy", index, "restartPolicy"), message, "use NotRequired")


_PROBE_COUNTS = (
    "failureThreshold",
    "initialDelaySeconds",
    "periodSeconds",
    "successThreshold",
    "timeoutSeconds",
)


def _field_path(*readable: str) -> Validator:
    """A fieldRef names one of these fields, or a single label or annotation."""

    def validator(selector: Manifest) -> Faults:
        single = re.fullmatch(r"(?s)metadata\.(labels|annotations)\['(.*)'\]", selector["fieldPath"])
        if single:
            yield from (LABEL_KEY if single[1] == "labels" else ANNOTATION_KEY).faults(single[2], "fieldPath")
        else:
            yield from words("fieldPath", *_IDENTITY, *readable)(selector)

    return validator


def _divisor(selector: Manifest) -> Faults:
    units = ("1m", "1") if selector["resource"].endswith(".cpu") else _BYTE_UNITS
    if quantity.parse(selector.get("divisor", 0)) not in (0, *map(quantity.parse, units)):
        yield Fault(
            ("divisor",), f"{selector['divisor']} is not a unit of this resource", f"use {', '.join(units)}"
        )


def _files(pod: Manifest) -> Faults:
    scratch = {volume["name"] for volume in pod.get("volumes", ()) if volume.keys() <= {"name", "emptyDir"}}
    for path, container in each_container(pod):
        for index, variable in enumerate(container.get("env", ())):
            source = variable.get("valueFrom", {}).get("fileKeyRef")
            if source and (name := source["volumeName"]) not in scratch:
                place = (*path, "env", index, "valueFrom", "fileKeyRef", "volumeName")
                yield Fault(place, f"{name!r} is not an emptyDir volume of the pod", "name one", name, True)


_KEY_SELECTOR = [needs("name", "key"), fields(name=DOTTED_NAME, key=_DATA_KEY)]
_WHOLE_SOURCE = [needs("name"), fields(name=_SOURCE_NAME)]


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

    The walk leaves a container's amounts out: a TrainJob may replace them, and they have a rule of their own.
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
    "PodSpec": [
        *(inside("containers", _restart_rules), _init_containers, _hooks, _resizing, _files),
        *(_pod_level, _overhead, _device_claims),
    ],
    "Container": [
        needs("name"),
        fields(name=NAME),
        words("restartPolicy", "Always", "Never", "OnFailure"),
        at_most(restartPolicyRules=20),
        inside("livenessProbe", fields(successThreshold=_ONCE)),
        inside("startupProbe", fields(successThreshold=_ONCE)),
        inside("readinessProbe", lambda probe: forbidden(probe, ["terminationGracePeriodSeconds"], "here")),
        _image,
        _port_names,
    ],
    "ContainerPort": [fields(name=PORT_NAME, containerPort=PORT, hostPort=between(0, 65535))],
    "ContainerResizePolicy": [
        words("resourceName", "cpu", "memory"),
        words("restartPolicy", "NotRequired", "RestartContainer"),
    ],
    "ContainerRestartRule": [words("action", "Restart", "RestartAllContainers"), needs("exitCodes")],
    "ContainerRestartRuleOnExitCodes": [words("operator", "In", "NotIn"), at_most(values=255)],
    "Probe": [
        one_of("exec", "httpGet", "tcpSocket", "grpc"),
        fields(**dict.fromkeys(_PROBE_COUNTS, NOT_NEGATIVE), terminationGracePeriodSeconds=POSITIVE),
    ],
    "LifecycleHandler": [one_of("exec", "httpGet", "tcpSocket", "sleep")],
    "ExecAction": [needs("command")],
    "GRPCAction": [_probe_port],
    "HTTPGetAction": [_probe_port],
    "HTTPHeader": [needs("name"), fields(name=_HEADER)],
    "TCPSocketAction": [_probe_port],
    "EnvVar": [needs("name"), fields(name=_VARIABLE), one_of("value", "valueFrom", optional=True)],
    "EnvVarSource": [
        one_of("fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef"),
        inside("fieldRef", _field_path(*_IN_VARIABLES)),
    ],
    "EnvFromSource": [fields(prefix=_VARIABLE), one_of("configMapRef", "secretRef")],
    "ConfigMapKeySelector": _KEY_SELECTOR,
    "SecretKeySelector": _KEY_SELECTOR,
    "ConfigMapEnvSource": _WHOLE_SOURCE,
    "SecretEnvSource": _WHOLE_SOURCE,
    "FileKeySelector": [needs("key", "path"), fields(key=_VARIABLE, volumeName=NAME, path=PATH)],
    "ObjectFieldSelector": [fields(apiVersion=matching("v1", "a version of pods", "use v1"))],
    "ResourceFieldSelector": [needs("resource"), fields(resource=_RESOURCE), _divisor],
    "DownwardAPIVolumeFile": [
        one_of("fieldRef", "resourceFieldRef"),
        inside("fieldRef", _field_path("metadata.labels", "metadata.annotations")),
        inside("resourceFieldRef", needs("containerName")),
    ],
    "ResourceClaim": [fields(request=NAME)],
}
