"""A container's name, ports, probes, hooks and restarts."""

from trainstack.findings import Manifest
from trainstack.kube.validation.faults import (
    Fault,
    Faults,
    Validators,
    at_most,
    each_container,
    fields,
    forbidden,
    inside,
    needs,
    one_of,
    repeats,
    words,
)
from trainstack.kube.validation.formats import (
    NAME,
    NOT_NEGATIVE,
    PORT,
    PORT_NAME,
    POSITIVE,
    between,
    matching,
)

_HEADER = matching(r"[-A-Za-z0-9]+", "an HTTP header's name", "use letters, digits and dashes")
_DEFAULT_GRACE_SECONDS = 30
#: Zero stands for the default, which is one.
_ONCE = between(0, 1)._replace(remedy="use 1: only a readinessProbe may need several successes")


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

VALIDATORS: Validators = {
    "PodSpec": [inside("containers", _restart_rules), _init_containers, _hooks, _resizing],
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
}
