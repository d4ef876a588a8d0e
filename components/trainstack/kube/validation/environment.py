"""Variables and their sources, the downward API among them."""

import re

from trainstack.findings import Manifest
from trainstack.kube import names, quantity
from trainstack.kube.validation.faults import (
    Fault,
    Faults,
    Format,
    Validator,
    Validators,
    each_container,
    fields,
    inside,
    needs,
    one_of,
    words,
)
from trainstack.kube.validation.formats import DOTTED_NAME, LABEL_KEY, NAME, PATH, matching
from trainstack.kube.validation.metadata import ANNOTATION_KEY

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
    "PodSpec": [_files],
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
