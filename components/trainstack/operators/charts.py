"""Which version of a chart is installed, from where, and what a change of version requires."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainstack.findings import Manifest
from trainstack.spec.cluster import Spec

#: The contents of recipes/operators.yaml.
Registry = Mapping[str, Mapping[str, Any]]

#: The post-renderer that keeps a chart's CRDs when its release goes.
KEEP_CRDS = Path(__file__).with_name("keep-crds.sh")

_TRAINER_CRDS = " ".join(
    f"{plural}.trainer.kubeflow.org"
    for plural in ("trainjobs", "trainingruntimes", "clustertrainingruntimes")
)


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
    #: What must exist first and the chart omits: RBAC, or a quota and its namespace.
    prerequisites: tuple[Manifest, ...] = ()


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
    if not asked or (asked.count(".") == 1 and minor(asked) == minor(pin)):
        return pin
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
    if not release.stale_crds or release.crds_applied == wanted:
        return None
    source = release.chart if release.local else f"{release.chart} --version {wanted}"
    source += f" --repo {release.repository}" if release.repository else ""
    steps = [f"helm show crds {source} | kubectl apply --server-side --force-conflicts -f -"]
    if trainer and minor(installed) < (2, 3) <= minor(wanted):
        # The CRDs become templates in 2.3, and Helm takes over only objects marked as the release's.
        steps += [
            f"kubectl label --overwrite crd {_TRAINER_CRDS} app.kubernetes.io/managed-by=Helm",
            f"kubectl annotate --overwrite crd {_TRAINER_CRDS} meta.helm.sh/release-name={release.name}"
            f" meta.helm.sh/release-namespace={release.namespace}",
        ]
    return "\n".join(
        [
            f"{change} yet: Helm would leave its CRDs at the old version. Run",
            *(f"  {step}" for step in steps),
            f'and then set operators.{release.operator}.crdsApplied to "{wanted}".',
        ]
    )
