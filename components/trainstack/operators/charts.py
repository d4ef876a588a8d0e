"""Which version of a chart is installed, from where, with which values, and what a change of version requires."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trainstack.clouds.pool import Pool
from trainstack.findings import Manifest
from trainstack.kube import documents, names
from trainstack.kube.merge import nest
from trainstack.kube.objects import reference
from trainstack.kube.pods import REQUIRED_AFFINITY, requiring, value_at
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.cluster import Spec

#: The contents of recipes/operators.yaml.
Registry = Mapping[str, Mapping[str, Any]]

_APPLY = "kubectl apply --server-side --force-conflicts"
_TRAINER_CRDS = " ".join(
    f"{plural}.trainer.kubeflow.org"
    for plural in ("trainjobs", "trainingruntimes", "clustertrainingruntimes")
)


@dataclass(frozen=True)
class ChartPart:
    """An operator that a release installs, and how to find one on a cluster."""

    #: The key under `operators` whose `installed` leaves it out.
    operator: str
    #: The label selector of its controller's Deployment.
    controller: str
    #: The name of one of its CRDs.
    crd: str
    #: Whether its CRDs are among the chart's templates, and not in a crds/ folder.
    templated_crds: bool = False


@dataclass(frozen=True)
class HelmRelease:
    """One operator's Helm release, as it is to be installed."""

    #: The key under `operators` in the cluster file.
    operator: str
    #: Fixed, because charts derive the names of their Services and ServiceAccounts from it.
    name: str
    namespace: str
    #: A name in `repository`, an oci:// reference or a local path.
    chart: str
    repository: str | None
    version: str
    values: dict[str, Any]
    local: bool = False
    #: Whether the chart has CRDs that Helm installs once and never upgrades.
    stale_crds: bool = False
    #: The version whose CRDs the user has applied.
    crds_applied: str | None = None
    #: Versions between which the CRDs need no upgrade.
    same_crds: tuple[str, ...] = ()
    #: What must exist first and the chart omits: RBAC, or a quota and its namespace.
    prerequisites: tuple[Manifest, ...] = ()
    parts: tuple[ChartPart, ...] = ()
    #: The custom resources from which its operator makes the programs that do the work.
    operands: tuple[Manifest, ...] = ()


def minor(version: str) -> tuple[int, ...]:
    """The major and minor numbers of a version."""
    return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version)[:2])


def exact(version: str) -> str:
    """A version in three parts and without a leading v: 2.3 becomes 2.3.0."""
    return version.removeprefix("v") + (".0" if version.count(".") == 1 else "")


def planned_version(operator: str, spec: Spec, registry: Registry) -> str:
    """The exact release that `trainer.version` and `scheduler.version` stand for."""
    entry = registry[operator]
    trainer = ".".join(map(str, minor(spec.trainer.version)))
    pin = str(entry.get("byTrainer", {}).get(trainer, entry["version"]))
    asked = {spec.scheduler.kind: spec.scheduler.version, "trainer": spec.trainer.version}.get(operator)
    if not asked:
        return pin
    for known in (pin, *entry.get("byKubernetes", {}).values()):
        if asked.count(".") == 1 and minor(asked) == minor(known):
            return str(known)
    # A registry finds a chart only by its tag as it is spelt.
    return f"v{exact(asked)}" if pin.startswith("v") else exact(asked)


def scheduler_version(spec: Spec, registry: Registry) -> str | None:
    """The exact release of the cluster's scheduler; None if it has no chart."""
    kind = spec.scheduler.kind
    return planned_version(kind, spec, registry) if kind in registry else None


def upgrade_refusal(release: HelmRelease, installed: str, wanted: str) -> str | None:
    """Why Helm alone cannot take the release from the installed version, with the steps that can."""
    if installed == wanted:
        return None
    change = f"{release.name} cannot go from {installed} to {wanted}"
    trainer = release.operator == "trainer"
    if trainer and minor(installed) < (2, 3) < minor(wanted):
        return f"{change}: Trainer's upgrades must pass through 2.3. Set trainer.version to 2.3 first."
    if (
        not release.stale_crds
        or release.crds_applied == wanted
        or {installed, wanted} <= {*release.same_crds}
    ):
        return None
    source = release.chart if release.local else f"{release.chart} --version {wanted}"
    source += f" --repo {release.repository}" if release.repository else ""
    steps = (
        _trainer_crd_steps(release, source, wanted)
        if trainer
        else [f"helm show crds {source} | {_APPLY} -f -"]
    )
    if trainer and minor(installed) < (2, 3) <= minor(wanted):
        # The CRDs become templates in 2.3, and Helm takes over only objects marked as the release's.
        steps += [
            f"kubectl label --overwrite crd {_TRAINER_CRDS} app.kubernetes.io/managed-by=Helm",
            f"kubectl annotate --overwrite crd {_TRAINER_CRDS} meta.helm.sh/release-name={release.name}"
            f" meta.helm.sh/release-namespace={release.namespace}",
        ]
    if not steps:
        return None
    return "\n".join(
        [
            f"{change} yet: Helm would leave its CRDs at the old version. Run",
            *(f"  {step}" for step in steps),
            f'and then set operators.{release.operator}.crdsApplied to "{wanted}".',
        ]
    )


def _trainer_crd_steps(release: HelmRelease, source: str, version: str) -> list[str]:
    """The commands that apply the crds/ folders of Trainer's chart, and of those subcharts that it installs.

    `helm show crds` would print those of every subchart, and so overwrite another owner's.
    """
    has_cache = bool(lookup(release.values, "dataCache.enabled"))
    has_lws = has_cache and lookup(release.values, "dataCache.lws.install") is not False
    is_installed = {
        "crds": minor(version) < (2, 3),
        "charts/jobset/crds": lookup(release.values, "jobset.install"),
        "charts/lws/crds": has_lws,
    }
    folders = [f'-f "$chart"/*/{folder}' for folder, wanted in is_installed.items() if wanted]
    options = "--include-crds" + (" --set dataCache.enabled=true" if has_lws else "")
    render = f'chart=$(mktemp -d) && helm template {source} {options} --output-dir "$chart"'
    return [render, " ".join([_APPLY, *folders])] if folders else []


def why_unavailable(operand: Manifest) -> str | None:
    """Why the operator has yet to call the present spec of one of a release's operands available."""
    for condition in lookup(operand, "status.conditions") or ():
        is_current = condition.get("observedGeneration") == operand["metadata"].get("generation")
        if condition["type"] == "Available" and is_current:
            return (
                None if condition["status"] == "True" else f"{reference(operand)}: {condition.get('message')}"
            )
    return f"{reference(operand)}: its operator has not reported on it"


def lookup(values: Any, path: str) -> Any:
    """The value at a dotted path of a chart's values, or None."""
    return value_at(values, path.split("."))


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
        {"matchExpressions": requiring(dict(each) or {"kubernetes.io/os": "linux"})} for each in selectors
    ]
    return nest(terms, *REQUIRED_AFFINITY, "nodeSelectorTerms") if terms else {}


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
