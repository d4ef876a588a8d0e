"""Where a pod may run, and how urgently: selectors, affinity, tolerations, spreading and priority."""

from collections.abc import Iterator

from trainstack.findings import KeyPath, Manifest
from trainstack.kube.validation.faults import (
    DOTTED_NAME,
    LABEL_KEY,
    LABEL_VALUE,
    NAME,
    POSITIVE,
    Fault,
    Faults,
    Format,
    Validators,
    between,
    fields,
    forbidden,
    inside,
    needs,
    words,
)
from trainstack.kube.validation.jobs import is_added_label
from trainstack.kube.validation.metadata import labels, values_suit_operator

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
    "PodTemplateSpec": [_keys_selected_twice],
    "PodSpec": [
        labels("nodeSelector"),
        fields(nodeName=DOTTED_NAME, priorityClassName=_PRIORITY_CLASS),
        _priority,
        _gates,
    ],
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
