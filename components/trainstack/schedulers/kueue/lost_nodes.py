"""How Kueue takes a job off a node that has stopped answering.

No kubelet confirms the deletion of a silent node's pod, so its Job would wait for ever. Behind a feature gate,
Kueue fails and removes such a pod a minute after its grace period, if an annotation allows that.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube.documents import as_typed
from trainstack.kube.merge import nest
from trainstack.kube.objects import annotation
from trainstack.kube.pods import dig, named, value_at
from trainstack.schedulers.kueue import names, releases
from trainstack.schedulers.platform import Platform
from trainstack.trainer import templates

if TYPE_CHECKING:
    from trainstack.spec.cluster import Spec

CANNOT_FREE = Rule(
    "lost-pods-stay",
    "error",
    "`lostNodeSeconds` needs Kueue 0.16.3 or later with the feature gate FailureRecoveryPolicy. "
    "A warning where trainstack does not configure Kueue.",
    "turn that gate on, or remove `lostNodeSeconds`",
)

_GATE = "FailureRecoveryPolicy"
#: Earlier releases read another annotation.
_FIRST_RELEASE = (0, 16, 3)
_ANNOTATION = f"{names.GROUP}/safe-to-forcefully-delete"
_UNREACHABLE = "node.kubernetes.io/unreachable"
#: The two places for gates in the chart's values. Kueue does not start if it finds some in both.
_FLAG = ("controllerManager", "featureGates")
_FILE = ("managerConfig", "controllerManagerConfigYaml")


def _own_values(spec: Spec) -> Manifest:
    operator = spec.operators.get("kueue")
    return operator.values if operator else {}


def _file_has_gates(file: Any) -> bool:
    return isinstance(file, str | dict) and "featureGates" in file


def chart_values(spec: Spec) -> Manifest:
    """The values that turn the gate on, in the place where the user's own values keep their gates.

    It is on whether or not a job needs it, as another stack's may, and does nothing without the annotation.
    """
    own_file = value_at(_own_values(spec), _FILE)
    if _file_has_gates(own_file):
        return dict(nest(True, *_FILE, "featureGates", _GATE))
    return dict(nest([{"name": _GATE, "enabled": True}], *_FLAG))


def _gate_is_on(values: Manifest) -> bool | None:
    """Whether the user's own values leave the gate on; None if they hold a whole file as text."""
    flags, file = value_at(values, _FLAG), value_at(values, _FILE)
    if not _file_has_gates(file):
        if not isinstance(flags, list):
            return True
        enabled = dig(named([each for each in flags if isinstance(each, dict)], _GATE), "enabled")
    elif isinstance(file, str):
        return None if _GATE in file else False
    elif (enabled := value_at(file, ("featureGates", _GATE))) is None:
        return True
    return str(as_typed(enabled)).lower() == "true"


def refusals(platform: Platform, path: KeyPath) -> Iterator[Finding]:
    """Refuse `lostNodeSeconds` where this Kueue would leave the pod, and warn where that is not known."""
    version, operator = platform.scheduler_version, platform.spec.operators.get("kueue")
    is_on = _gate_is_on(_own_values(platform.spec))
    if version and version < _FIRST_RELEASE[: len(version)]:
        message = f"Kueue {releases.spell(version)} would leave the pods of a silent node"
        yield CANNOT_FREE.at(path, message, f"use Kueue {releases.spell(_FIRST_RELEASE)} or later")
    elif is_on is None or (operator and (operator.installed or operator.enabled is False)):
        message = (
            f"trainstack does not configure this Kueue, and the plan assumes that its gate {_GATE} is on"
        )
        yield CANNOT_FREE.at(path, message, "check that it is", severity="warning")
    elif not is_on:
        message = f"the feature gates in operators.kueue.values leave {_GATE} off"
        yield CANNOT_FREE.at(path, message)


def prepared(spec: Manifest, lost_node_seconds: int | None) -> Manifest:
    """The spec with a limit on its wait for a silent node, and leave to remove its pods from there."""
    if lost_node_seconds is None:
        return spec
    limited = {
        "key": _UNREACHABLE,
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": lost_node_seconds,
    }

    # An initializer on a silent node blocks the job no less than a rank does.
    def allow(job: Manifest) -> Manifest:
        pod = templates.pod(job)
        # Kubernetes goes by the first toleration that matches a taint.
        tolerations = [limited, *pod.get("tolerations", ())]
        patch = {"metadata": {"annotations": {_ANNOTATION: "true"}}, "spec": {"tolerations": tolerations}}
        return templates.patched(job, patch)

    return templates.each(spec, allow)


def is_removable(pod: Manifest) -> bool:
    """Whether a live pod has given Kueue leave to remove it from a silent node."""
    return annotation(pod, _ANNOTATION) == "true"
