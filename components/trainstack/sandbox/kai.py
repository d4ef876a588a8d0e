"""The arguments and the configuration that KAI's operator would give its programs, from the chart's values."""

import json

from .api import Manifest
from .errors import SandboxError
from .processes import LOOPBACK

_NO_SERVERS = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
# The operator gives this to all but the scheduler and the pod-grouper. The programs' own default is higher.
_REQUEST_RATE = ("--qps=20", "--burst=100")
#: The programs beside the scheduler. Their webhooks stay off, as those can listen only on every address.
CONTROLLERS = {
    "kai-binder": (*_NO_SERVERS, *_REQUEST_RATE),
    "kai-pod-grouper": (*_NO_SERVERS, "--zap-log-level=info"),
    "kai-pod-group-controller": (*_NO_SERVERS, *_REQUEST_RATE, "--enable-podgroup-webhook=false"),
    "kai-queue-controller": ("--metrics-listen-address=0", *_REQUEST_RATE, "--enable-webhook=false"),
}

# The operator's defaults. Those of a higher priority come first.
_ACTIONS = {"allocate": 500, "consolidation": 400, "reclaim": 300, "preempt": 200, "stalegangeviction": 100}
_PLUGINS = {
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


def scheduler(values: Manifest) -> tuple[list[str], str]:
    """The scheduler's flags, and the text of its configuration."""
    try:
        shard = values.get("scheduler") or {}
        flags = [f"--{name}={value}" for name, value in (shard.get("args") or {}).items()]
        configuration = _configuration(shard)
    except (TypeError, AttributeError) as error:
        raise SandboxError(f"KAI's values under `scheduler` are malformed: {error}") from None
    # A later flag wins. Below verbosity 1 it would not log that it is ready.
    return [*flags, "--v=1", f"--listen-address={LOOPBACK}:0", "--plugin-server-port=0"], configuration


def _configuration(shard: Manifest) -> str:
    strategy = shard.get("placementStrategy") or "binpack"
    packs = strategy == "binpack"
    plugins = {name: {"priority": priority} for name, priority in _PLUGINS.items()}
    by_strategy = {
        "gpupack": {"enabled": packs},
        "gpusharingorder": {"enabled": packs},
        "gpuspread": {"enabled": not packs},
        "nodeplacement": {"arguments": {"gpu": strategy, "cpu": strategy}},
    }
    actions = {name: {"priority": priority} for name, priority in _ACTIONS.items()}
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
