"""A chart's values: the registry's, then those that follow from the pools, then the user's."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import documents, names
from trainstack.kube.merge import nest
from trainstack.operators.charts import exact, minor
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.cluster import Spec


def lookup(values: Any, path: str) -> Any:
    """The value at a dotted path of a chart's values, or None."""
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def _at(path: str, value: Any) -> Manifest:
    return dict(nest(value, *path.split(".")))


def _overlay(base: Any, patch: Any) -> Any:
    """Helm's merge: mappings by key, and anything else replaced whole."""
    if not (isinstance(base, dict) and isinstance(patch, dict)):
        return patch
    return {**base, **{key: _overlay(base.get(key), value) for key, value in patch.items()}}


def typed(value: Any) -> Any:
    """Convert unquoted scalars as a values file would, except that a tag such as 1.10 keeps its digits."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, documents.Unquoted):
        return value
    if re.fullmatch(r"-?(0|[1-9][0-9]*)\.([0-9]*[1-9]|0)", value):
        return float(value)
    return documents.BOOLEANS.get(value, str(value))


def _nvidia_plugin(spec: Spec, pools: Sequence[Pool]) -> Manifest:
    # The chart's own affinity wants labels that only Node Feature Discovery or newer AMIs set.
    selectors = dict.fromkeys(tuple(pool.selector.items()) for pool in pools)
    terms = [
        {
            "matchExpressions": [
                {"key": key, "operator": "In", "values": [value]}
                for key, value in selector or [("kubernetes.io/os", "linux")]
            ]
        }
        for selector in selectors
    ]
    path = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
    return _at(path, terms) if terms else {}


def _dra_driver(spec: Spec, pools: Sequence[Pool]) -> Manifest:
    return {"kubeletPlugin": _nvidia_plugin(spec, pools)}


def _efa_plugin(spec: Spec, pools: Sequence[Pool]) -> Manifest:
    # The chart's own list lags behind new machine types, but it is all there is for a pool without one.
    types = {pool.labels.get(names.INSTANCE_TYPE, "") for pool in pools}
    return _at("supportedInstanceLabels.values", sorted(types)) if types and all(types) else {}


def _trainer(spec: Spec, pools: Sequence[Pool]) -> Manifest:
    jobset = spec.operators.get("jobset")
    values = _at("jobset.install", not (jobset and jobset.installed))
    if minor(spec.trainer.version) == (2, 1):
        # The 2.1 chart takes its image's tag from an appVersion that its source does not set.
        values["image"] = {"tag": f"v{exact(spec.trainer.version)}"}
    return values


_DERIVED: dict[str, Callable[[Spec, Sequence[Pool]], Manifest]] = {
    "nvidia-device-plugin": _nvidia_plugin,
    "gpu-feature-discovery": _nvidia_plugin,
    "dra-driver": _dra_driver,
    "efa-device-plugin": _efa_plugin,
    "trainer": _trainer,
}


def chart_values(
    operator: str, entry: Mapping[str, Any], spec: Spec, served: Sequence[Pool], host: Pool | None
) -> Manifest:
    """Compute the values of an operator's chart.

    `served` are the pools that the operator works for; its controllers run on `host`.
    """
    layers = [entry.get("values", {}), entry.get("clouds", {}).get(spec.cluster.cloud, {})]
    if host:
        for paths in entry.get("controllers", ()):
            layers += [_at(paths["selector"], host.selector), _at(paths["tolerations"], host.tolerations)]
    if served:
        taints = dict.fromkeys(taint for pool in served for taint in pool.taints)
        layers += [_at(path, [taint.toleration() for taint in taints]) for path in entry.get("daemons", ())]
    if operator in _DERIVED:
        layers.append(_DERIVED[operator](spec, served))
    if operator in SCHEDULERS:
        layers.append(SCHEDULERS[operator].chart_values(spec, served))
    if operator in spec.operators:
        layers.append(spec.operators[operator].values)

    values: Manifest = {}
    for layer in layers:
        values = _overlay(values, typed(layer))
    for path in entry.get("documents", ()):
        if isinstance(document := lookup(values, path), dict):
            values = _overlay(values, _at(path, documents.dump([document])))
    return values
