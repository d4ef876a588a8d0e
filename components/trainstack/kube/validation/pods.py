"""A pod's own names, its DNS, and its share of the host's namespaces."""

from trainstack import limits
from trainstack.findings import Manifest
from trainstack.kube.validation.faults import (
    DOTTED_NAME,
    IP,
    LABEL_KEY,
    NAME,
    Fault,
    Faults,
    Validators,
    at_most,
    between,
    each_container,
    fields,
    forbidden,
    matching,
    needs,
    not_empty,
    one_of,
    words,
)

_DOMAIN_PART = r"_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_SEARCH_DOMAIN = matching(
    rf"\.|{_DOMAIN_PART}(\.{_DOMAIN_PART})*\.?", "a search domain", "write it like example.com", longest=254
)
_SEARCH_CHARACTERS = 2048


def _containers(pod: Manifest) -> Faults:
    yield from forbidden(pod, ["ephemeralContainers"], "in a template")
    names = {container["name"] for container in pod["containers"]}
    for index, container in enumerate(pod.get("initContainers", ())):
        if container["name"] in names:
            message = f"a container is named {container['name']!r} too"
            yield Fault(("initContainers", index, "name"), message, "rename one")


def _service_account(pod: Manifest) -> list[Fault]:
    """serviceAccount is an older spelling, which counts only alone."""
    key = "serviceAccountName" if pod.get("serviceAccountName") else "serviceAccount"
    return DOTTED_NAME.faults(pod[key], key) if pod.get(key) else []


def _dns(pod: Manifest) -> Faults:
    config = pod.get("dnsConfig", {})
    if pod.get("dnsPolicy") == "None" and not config.get("nameservers"):
        yield Fault(("dnsPolicy",), "dnsPolicy None needs a name server", "list one in dnsConfig.nameservers")
    if len(" ".join(config.get("searches", ()))) > _SEARCH_CHARACTERS:
        message = f"the search domains have more than {_SEARCH_CHARACTERS} characters"
        yield Fault(("dnsConfig", "searches"), message, "remove some")


#: Settings that cannot be true together.
_CLASHES = (
    ("hostPID", "shareProcessNamespace"),
    ("hostNetwork", "hostnameOverride"),
    ("setHostnameAsFQDN", "hostnameOverride"),
)


def _host_namespaces(pod: Manifest) -> Faults:
    for first, second in _CLASHES:
        if pod.get(first) and pod.get(second):
            yield Fault((second,), f"{second} cannot be set with {first}", "keep one")
    if pod.get("hostUsers") is False:
        reason = "while hostUsers is false"
        yield from forbidden(pod, filter(pod.get, ("hostNetwork", "hostPID", "hostIPC")), reason)
        for path, container in each_container(pod):
            yield from forbidden(container, ["volumeDevices"], reason, *path)


def _host_ports(pod: Manifest) -> Faults:
    """Containers share the host's ports. Init containers run one by one, so each is judged alone."""
    taken = set()
    for path, container in each_container(pod):
        for index, port in enumerate(container.get("ports", ())):
            place, own = (*path, "ports", index, "hostPort"), port["containerPort"]
            number = port.get("hostPort") or (own if pod.get("hostNetwork") else 0)
            group = path if path[0] == "initContainers" else None
            binding = (group, number, port.get("protocol") or "TCP", port.get("hostIP", ""))
            if number and binding in taken:
                yield Fault(place, f"the pod takes host port {number} twice", "use another port")
            elif pod.get("hostNetwork") and number != own and not group:
                yield Fault(
                    place, f"on the host's network, hostPort must equal containerPort {own}", "remove it"
                )
            taken.add(binding)


VALIDATORS: Validators = {
    "PodSpec": [
        needs("containers"),
        fields(
            activeDeadlineSeconds=between(1, limits.INT32),
            hostname=NAME,
            hostnameOverride=DOTTED_NAME,
            runtimeClassName=DOTTED_NAME,
            subdomain=NAME,
        ),
        not_empty("hostnameOverride", "runtimeClassName"),
        at_most(hostnameOverride=64),
        _containers,
        _service_account,
        _dns,
        _host_namespaces,
        _host_ports,
    ],
    "HostAlias": [needs("ip"), fields(ip=IP, hostnames=DOTTED_NAME)],
    "PodDNSConfig": [fields(nameservers=IP, searches=_SEARCH_DOMAIN), at_most(nameservers=3, searches=32)],
    "PodDNSConfigOption": [needs("name")],
    "PodOS": [words("name", "linux", "windows")],
    "PodReadinessGate": [needs("conditionType"), fields(conditionType=LABEL_KEY)],
    "PodResourceClaim": [
        needs("name"),
        fields(name=NAME, resourceClaimName=DOTTED_NAME, resourceClaimTemplateName=DOTTED_NAME),
        not_empty("resourceClaimName", "resourceClaimTemplateName"),
        one_of("resourceClaimName", "resourceClaimTemplateName"),
    ],
}
