"""A container's name, ports, probes, hooks, restarts and variables."""

import re

from trainstack.findings import Manifest
from trainstack.kube import names, quantity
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


VALIDATORS: Validators = {
    "PodSpec": [inside("containers", _restart_rules), _init_containers, _hooks, _resizing, _files],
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
}
