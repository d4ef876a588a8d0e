"""Labels, annotations and label selectors."""

import json
import re

from trainstack import limits
from trainstack.findings import Manifest
from trainstack.kube.validation.faults import (
    LABEL_KEY,
    LABEL_VALUE,
    Fault,
    Faults,
    Format,
    Validator,
    Validators,
    fields,
    needs,
    words,
)

_ANNOTATION_BYTES = 256 * 1024
ANNOTATION_KEY = LABEL_KEY._replace(accepts=lambda key: LABEL_KEY.accepts(key.lower()))
FINALIZER = Format(
    "a finalizer's name",
    "write it like example.com/name",
    lambda name: (
        LABEL_KEY.accepts(name) and ("/" in name or name in ("kubernetes", "orphan", "foregroundDeletion"))
    ),
)


def _is_json_list(text: str) -> bool:
    try:
        return not text or isinstance(json.loads(text), list | None)
    except (ValueError, RecursionError):
        return False


#: The annotations of a pod that the API server reads.
_POD_ANNOTATIONS = {
    "controller.kubernetes.io/pod-deletion-cost": Format(
        "a 32-bit integer",
        "write a whole number",
        lambda text: (
            re.fullmatch(r"0|-[0-9]{1,10}|[1-9][0-9]{0,9}", text)
            and ~limits.INT32 <= int(text) <= limits.INT32
        ),
    ),
    "kubernetes.io/config.mirror": Format("for a Job's pod to set", "remove it", lambda text: False),
    "scheduler.alpha.kubernetes.io/tolerations": Format(
        "a JSON list", "use the pod's tolerations", _is_json_list
    ),
}


def labels(key: str) -> Validator:
    """Require the field to be a mapping of valid labels."""
    return lambda value: [
        fault
        for name, text in value.get(key, {}).items()
        for fault in LABEL_KEY.faults(name, key, name) or LABEL_VALUE.faults(text, key, name)
    ]


def _annotations(metadata: Manifest) -> Faults:
    size = 0
    for key, text in metadata.get("annotations", {}).items():
        yield from ANNOTATION_KEY.faults(key, "annotations", key)
        size += len((key + text).encode(errors="replace"))
    if size > _ANNOTATION_BYTES:
        message = f"the annotations have {size} bytes; {_ANNOTATION_BYTES} are allowed"
        yield Fault(("annotations",), message, "move the text to a ConfigMap")


def _pod_metadata(template: Manifest) -> Faults:
    metadata = template.get("metadata", {})
    for key, text in metadata.get("annotations", {}).items():
        if key in _POD_ANNOTATIONS:
            yield from _POD_ANNOTATIONS[key].faults(text, "metadata", "annotations", key)
    for index, name in enumerate(metadata.get("finalizers", ())):
        yield from FINALIZER.faults(name, "metadata", "finalizers", index)


def values_suit_operator(requirement: Manifest) -> Faults:
    """Require a selector's expression to have as many values as its operator takes."""
    operator, count = requirement["operator"], len(requirement.get("values", ()))
    if operator in ("In", "NotIn") and not count:
        yield Fault(("values",), f"{operator} needs values", "list at least one")
    elif operator in ("Exists", "DoesNotExist") and count:
        yield Fault(("values",), f"{operator} takes no values", "remove them, or use In")
    elif operator in ("Gt", "Lt") and count != 1:
        yield Fault(("values",), f"{operator} takes exactly one value", "list one")


VALIDATORS: Validators = {
    "ObjectMeta": [labels("labels"), _annotations],
    "TemplateMeta": [labels("labels"), _annotations],
    "PodTemplateSpec": [_pod_metadata],
    "LabelSelector": [labels("matchLabels")],
    "LabelSelectorRequirement": [
        needs("key"),
        fields(key=LABEL_KEY, values=LABEL_VALUE),
        words("operator", "In", "NotIn", "Exists", "DoesNotExist"),
        values_suit_operator,
    ],
}
