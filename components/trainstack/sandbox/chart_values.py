"""The configuration that each scheduler's Helm chart, or KAI's operator, would make of the chart's values."""

import json
from pathlib import Path
from typing import Any

import yaml

from .api import Manifest
from .errors import SandboxError
from .processes import LOOPBACK

_PACKAGE = Path(__file__).resolve().parents[1]
# The scheduler-plugins chart's own values, for the keys that ours leave alone.
_COSCHEDULING_DISABLED = ["PrioritySort"]
_COSCHEDULING_PLUGIN_CONFIG = [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": 10}}]
_NO_SERVERS = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
# The operator gives this to all but the scheduler and the pod-grouper. The programs' own default is higher.
_REQUEST_RATE = ("--qps=20", "--burst=100")
#: The programs beside the scheduler. Their webhooks stay off, as those can listen only on every address.
KAI_CONTROLLERS = {
    "kai-binder": (*_NO_SERVERS, *_REQUEST_RATE),
    "kai-pod-grouper": (*_NO_SERVERS, "--zap-log-level=info"),
    "kai-pod-group-controller": (*_NO_SERVERS, *_REQUEST_RATE, "--enable-podgroup-webhook=false"),
    "kai-queue-controller": ("--metrics-listen-address=0", *_REQUEST_RATE, "--enable-webhook=false"),
}

# The operator's defaults. Those of a higher priority come first.
_KAI_ACTIONS = {
    "allocate": 500,
    "consolidation": 400,
    "reclaim": 300,
    "preempt": 200,
    "stalegangeviction": 100,
}
_KAI_PLUGINS = {
    "predicates": 1900,
    "proportion": 1800,
    "priority": 1700,
    "nodeavailability": 1600,
    "resourcetype": 1500,
    "podaffinity": 1400,
    "elastic": 1300,
    "kubeflow": 1200,
    "ray": 1100,
    "subgrouporder": 1000,
    "taskorder": 900,
    "nominatednode": 800,
    "dynamicresources": 700,
    "minruntime": 600,
    "topology": 500,
    "snapshot": 400,
    "sg-nodelocalgreedy": 360,
    "sg-multinodegang": 350,
    "gpupack": 300,
    "gpuspread": 300,
    "nodeplacement": 200,
    "gpusharingorder": 100,
    "backgroundpods": 50,
}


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


def kai_scheduler(values: Manifest) -> tuple[list[str], str]:
    """The scheduler's flags, and the text of its configuration."""
    try:
        shard = values.get("scheduler") or {}
        flags = [f"--{name}={value}" for name, value in (shard.get("args") or {}).items()]
        configuration = _kai_configuration(shard)
    except (TypeError, AttributeError) as error:
        raise SandboxError(f"KAI's values under `scheduler` are malformed: {error}") from None
    # A later flag wins. Below verbosity 1 it would not log that it is ready.
    return [*flags, "--v=1", f"--listen-address={LOOPBACK}:0", "--plugin-server-port=0"], configuration


def _kai_configuration(shard: Manifest) -> str:
    strategy = shard.get("placementStrategy") or "binpack"
    packs = strategy == "binpack"
    plugins = {name: {"priority": priority} for name, priority in _KAI_PLUGINS.items()}
    by_strategy = {
        "gpupack": {"enabled": packs},
        "gpusharingorder": {"enabled": packs},
        "gpuspread": {"enabled": not packs},
        "nodeplacement": {"arguments": {"gpu": strategy, "cpu": strategy}},
    }
    actions = {name: {"priority": priority} for name, priority in _KAI_ACTIONS.items()}
    chosen_plugins = _enabled(plugins, by_strategy, shard.get("plugins"))
    chosen_actions = _enabled(actions, {"consolidation": {"enabled": packs}}, shard.get("actions"))
    tier = [{"name": name, "arguments": each.get("arguments", {})} for name, each in chosen_plugins.items()]
    return json.dumps({"actions": ", ".join(chosen_actions), "tiers": [{"plugins": tier}]})


def _enabled(*layers: Manifest | None) -> Manifest:
    """Lay settings of plugins or actions over each other, and return the enabled ones in their order."""
    merged: Manifest = {}
    for layer in layers:
        for name, settings in (layer or {}).items():
            merged[name] = {**merged.get(name, {}), **settings}
    in_order = sorted(merged, key=lambda name: (-merged[name].get("priority", 0), name))
    return {name: merged[name] for name in in_order if merged[name].get("enabled", True)}
