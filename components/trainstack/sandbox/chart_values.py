"""The configuration that each scheduler's Helm chart would make of its values."""

from pathlib import Path
from typing import Any

import yaml

from .api import Manifest
from .errors import SandboxError

_PACKAGE = Path(__file__).resolve().parents[1]
# The scheduler-plugins chart's own values, for the keys that ours leave alone.
_COSCHEDULING_DISABLED = ["PrioritySort"]
_COSCHEDULING_PLUGIN_CONFIG = [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 10}}]


def shipped(scheduler: str) -> Manifest:
    """The values of recipes/operators.yaml, without those that follow from a cluster file."""
    # Inside the package in a wheel; beside `components` in a checkout.
    root = _PACKAGE if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parents[1]
    values: Manifest = yaml.safe_load((root / "recipes/operators.yaml").read_text())[scheduler]["values"]
    return values


def kueue(values: Manifest) -> Manifest:
    """Kueue's Configuration, with the feature gates that the chart passes as a flag."""
    path = "managerConfig.controllerManagerConfigYaml"
    document = _lookup(values, path)
    try:
        config = yaml.safe_load(document) if isinstance(document, str) else document
        gates = {
            gate["name"]: gate["enabled"] for gate in _lookup(values, "controllerManager.featureGates") or ()
        }
        return {**config, "featureGates": {**config.get("featureGates", {}), **gates}}
    except (yaml.YAMLError, TypeError, KeyError, AttributeError) as error:
        raise SandboxError(
            f"Kueue's values {path} or controllerManager.featureGates are malformed: {error}"
        ) from None


def volcano_scheduler(values: Manifest) -> str:
    """The text of the configuration of Volcano's scheduler."""
    document = _lookup(values, "custom.scheduler_config_override")
    if not document:
        raise SandboxError("The sandbox's Volcano needs the value custom.scheduler_config_override.")
    return document if isinstance(document, str) else yaml.safe_dump(document)


def volcano_feature_gates(values: Manifest) -> list[str]:
    """The flag that gives Volcano's scheduler its feature gates, if any are set."""
    gates = _lookup(values, "custom.scheduler_feature_gates")
    return [f"--feature-gates={gates}"] if gates else []


def volcano_controllers(values: Manifest) -> str:
    """The text of the configuration of Volcano's controllers."""
    document = _lookup(values, "custom.controller_config_override")
    return yaml.safe_dump(document) if document else ""


def coscheduling_profile(values: Manifest) -> Manifest:
    """The kube-scheduler profile that turns the coscheduling plugin on."""

    def plugins(names: list[str] | None) -> list[Manifest]:
        return [{"name": name[:1].upper() + name[1:]} for name in names or ()]

    chosen = {"disabled": _COSCHEDULING_DISABLED, **(values.get("plugins") or {})}
    return {
        "schedulerName": _lookup(values, "scheduler.name"),
        "plugins": {"multiPoint": {side: plugins(chosen.get(side)) for side in ("enabled", "disabled")}},
        "pluginConfig": values.get("pluginConfig", _COSCHEDULING_PLUGIN_CONFIG),
    }


def _lookup(values: Any, path: str) -> Any:
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values
