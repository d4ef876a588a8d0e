"""A pod's own names, its DNS, its share of the host's namespaces, and where it may be scheduled."""

from collections.abc import Iterator

from trainstack import limits
from trainstack.findings import KeyPath, Manifest
from trainstack.kube.validation.faults import (
    DOTTED_NAME,
    IP,
    LABEL_KEY,
    LABEL_VALUE,
    NAME,
    POSITIVE,
    Fault,
    Faults,
    Format,
    Validators,
    at_most,
    between,
    each_container,
    fields,
    forbidden,
    inside,
    matching,
    needs,
    not_empty,
    one_of,
    words,
)
from trainstack.kube.validation.jobs import is_added_label
from trainstack.kube.validation.metadata import labels, values_suit_operator

_DOMAIN_PART = r"_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_SEARCH_DOMAIN = matching(
    rf"\.|{_DOMAIN_PART}(\.{_DOMAIN_PART})*\.?", "a search domain", "write it like example.com", longest=254
)
_SEARCH_CHARACTERS = 2048
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_WEIGHT = fields(weight=between(1, 100))
_PRIORITY_CLASS = Format(
    "a name that a PriorityClass can have",
    "use lower-case letters, digits, dashes and dots, and do not start with system-",
    lambda name: (
        DOTTED_NAME.accepts(name)
        and (not name.startswith("system-") or name in ("system-cluster-critical", "system-node-critical"))
    ),
)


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


def _toleration(toleration: Manifest) -> Faults:
    operator = toleration.get("operator") or "Equal"
    if operator == "Exists" and toleration.get("value"):
        yield Fault(("value",), "a toleration with Exists takes no value", "remove the value, or use Equal")
    elif operator == "Equal":
        yield from fields(value=LABEL_VALUE)(toleration)
    if operator != "Exists" and not toleration.get("key"):
        yield Fault((), "a toleration without a key needs the operator Exists", "add a key")
    if "tolerationSeconds" in toleration and toleration.get("effect") != "NoExecute":
        yield Fault(
            ("tolerationSeconds",), "tolerationSeconds goes only with the effect NoExecute", "remove it"
        )


def _one_node(requirement: Manifest) -> Faults:
    if len(requirement.get("values", ())) != 1:
        yield Fault(("values",), "matchFields takes exactly one value", "write a term for each node")


def _priority(pod: Manifest) -> Faults:
    """Admission copies both from the PriorityClass, and refuses a pod that has other values."""
    if not pod.get("priorityClassName"):
        for key, default in (("priority", 0), ("preemptionPolicy", "PreemptLowerPriority")):
            if pod.get(key, default) != default:
                yield Fault(
                    (key,), f"{key} comes from a PriorityClass", "remove it, and set priorityClassName"
                )


def _gates(pod: Manifest) -> list[Fault]:
    return forbidden(pod, ["nodeName"], "with schedulingGates") if pod.get("schedulingGates") else []


def _min_domains(constraint: Manifest) -> list[Fault]:
    is_strict = constraint["whenUnsatisfiable"] == "DoNotSchedule"
    return [] if is_strict else forbidden(constraint, ["minDomains"], "without DoNotSchedule")


def _label_keys(term: Manifest) -> Faults:
    if "labelSelector" not in term:
        yield from forbidden(term, ("matchLabelKeys", "mismatchLabelKeys"), "without a labelSelector")
    for index, key in enumerate(term.get("matchLabelKeys", ())):
        if key in term.get("mismatchLabelKeys", ()):
            yield Fault(("matchLabelKeys", index), f"{key!r} is in mismatchLabelKeys too", "keep one")


def _terms(pod: Manifest) -> Iterator[tuple[KeyPath, Manifest]]:
    """Whatever selects other pods."""
    for index, constraint in enumerate(pod.get("topologySpreadConstraints", ())):
        yield ("topologySpreadConstraints", index), constraint
    if "affinity" not in pod:
        return
    for kind in ("podAffinity", "podAntiAffinity"):
        affinity = pod["affinity"].get(kind, {})
        for index, term in enumerate(affinity.get(_REQUIRED, ())):
            yield ("affinity", kind, _REQUIRED, index), term
        for index, weighted in enumerate(affinity.get(_PREFERRED, ())):
            yield ("affinity", kind, _PREFERRED, index, "podAffinityTerm"), weighted["podAffinityTerm"]


def _keys_selected_twice(template: Manifest) -> Faults:
    """The API server adds an expression for each of matchLabelKeys that the pod has, and allows one per key."""
    own = template.get("metadata", {}).get("labels", {})
    for path, term in _terms(template["spec"]):
        selector, keys = term.get("labelSelector", {}), term.get("matchLabelKeys", [])
        selected = [
            *selector.get("matchLabels", ()),
            *(e["key"] for e in selector.get("matchExpressions", ())),
        ]
        selected += [key for key in keys if key in own or is_added_label(key)]
        for index, key in enumerate(keys):
            if selected.count(key) > 1:
                yield Fault(
                    ("spec", *path, "matchLabelKeys", index), f"{key!r} is selected twice", "keep one"
                )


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
        labels("nodeSelector"),
        fields(nodeName=DOTTED_NAME, priorityClassName=_PRIORITY_CLASS),
        _priority,
        _gates,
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
    "PodTemplateSpec": [_keys_selected_twice],
    "PodSchedulingGate": [needs("name"), fields(name=LABEL_KEY)],
    "Toleration": [fields(key=LABEL_KEY), _toleration],
    # Only a required term's values must be label values.
    "NodeSelector": [
        needs("nodeSelectorTerms"),
        inside("nodeSelectorTerms", inside("matchExpressions", fields(values=LABEL_VALUE))),
    ],
    "NodeSelectorTerm": [
        inside("matchExpressions", needs("key"), fields(key=LABEL_KEY), values_suit_operator),
        inside(
            "matchFields",
            words("key", "metadata.name"),
            words("operator", "In", "NotIn"),
            fields(values=DOTTED_NAME),
            _one_node,
        ),
    ],
    "PreferredSchedulingTerm": [_WEIGHT],
    "WeightedPodAffinityTerm": [_WEIGHT],
    "PodAffinityTerm": [
        needs("topologyKey"),
        fields(topologyKey=LABEL_KEY, namespaces=NAME, matchLabelKeys=LABEL_KEY, mismatchLabelKeys=LABEL_KEY),
        _label_keys,
    ],
    "TopologySpreadConstraint": [
        needs("topologyKey"),
        fields(maxSkew=POSITIVE, minDomains=POSITIVE, matchLabelKeys=LABEL_KEY),
        _min_domains,
        _label_keys,
    ],
}
