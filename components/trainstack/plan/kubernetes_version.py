"""What follows from the cluster's version of Kubernetes: as the file states it, and as it was read."""

from collections.abc import Iterator
from dataclasses import replace

from trainstack.clouds import CLOUDS
from trainstack.findings import Finding, KeyPath, Rule
from trainstack.operators.charts import HelmRelease, minor
from trainstack.plan.result import Plan
from trainstack.spec import catalog
from trainstack.spec.cluster import Spec

#: The oldest that Trainer supports.
_OLDEST = "1.31"
#: The first that serves the stable API of device claims.
_NVLINK_FROM = "1.34"

TOO_OLD = Rule(
    "kubernetes-too-old",
    "error",
    f"The cluster's Kubernetes is older than {_OLDEST}.",
    "upgrade the cluster",
    waivable=True,
)
UNSUITED = Rule(
    "kubernetes-version",
    "error",
    "A pool, a chart or the stated version does not suit the cluster's version of Kubernetes.",
    "upgrade the cluster",
)


def choose_charts(plan: Plan, version: str | None) -> None:
    """Give each chart that is built on one version of Kubernetes its release for this one, unless the file chooses."""
    for index, release in enumerate(plan.releases):
        entry = catalog.load("operators")[release.operator]
        if version and "byKubernetes" in entry and not _chosen_at(plan.spec, release):
            plan.releases[index] = replace(release, version=_older_pin(release, version) or entry["version"])


def stated_findings(plan: Plan) -> list[Finding]:
    """Find what cannot work on the version that the file states."""
    stated = plan.spec.cluster.kubernetes_version
    if not stated:
        return []
    # The key is easily forgotten when the cluster is upgraded.
    unless_stale = f"; if the cluster no longer has {stated}, correct cluster.kubernetesVersion"
    return [replace(each, remedy=each.remedy + unless_stale) for each in _findings(plan, stated)]


def live_findings(plan: Plan, version: str | None) -> Iterator[Finding]:
    """Find what cannot work on the version that the cluster has, unless the plan has judged that already."""
    stated = plan.spec.cluster.kubernetes_version
    if not version or (stated and minor(stated) == minor(version)):
        return
    if stated and minor(stated) > minor(version):
        message = f"the file states Kubernetes {stated}, and the cluster has {version}"
        remedy = f'state "{version}" until the cluster is upgraded'
        yield UNSUITED.at(("cluster", "kubernetesVersion"), message, remedy)
    yield from _findings(plan, version)


def _findings(plan: Plan, version: str) -> Iterator[Finding]:
    spec = plan.spec
    if minor(version) < minor(_OLDEST) and TOO_OLD.name not in spec.ignore:
        yield TOO_OLD.at(("cluster",), f"Trainer needs Kubernetes {_OLDEST} or later, not {version}")
    node_groups = CLOUDS[spec.cluster.cloud].node_groups
    for name, pool in plan.pools.items():
        if pool.nvlink_level and minor(version) < minor(_NVLINK_FROM):
            message = f"NVLink between nodes needs Kubernetes {_NVLINK_FROM} or later, not {version}"
            yield UNSUITED.at(("pools", name), message, "upgrade the cluster, or remove the pool")
        if node_groups and (image := node_groups.outdated_image(pool, minor(version))):
            message = (
                f"the default image {image.name} is older than Kubernetes {version}, so no node would launch"
            )
            remedy = f"set `{image.key}` to a release for {version}"
            yield UNSUITED.at(("pools", name, "nodeGroup", image.key), message, remedy)
    for release in plan.releases:
        path, suited = _chosen_at(spec, release), _older_pin(release, version)
        newest = catalog.load("operators")[release.operator]["version"]
        if path and suited and not release.local and minor(release.version) >= minor(newest):
            message = f"{release.name} {release.version} waits for an API that Kubernetes {version} lacks, and places no pod"
            yield UNSUITED.at(path, message, f"remove the version, and {suited} is installed")


def _older_pin(release: HelmRelease, version: str) -> str | None:
    """The chart's pin for a version of Kubernetes that is too old for its usual one."""
    pins: dict[str, str] = catalog.load("operators")[release.operator].get("byKubernetes", {})
    return next((pin for key, pin in pins.items() if minor(key) == minor(version)), None)


def _chosen_at(spec: Spec, release: HelmRelease) -> KeyPath | None:
    """The key with which the file chooses a chart's version, if it does."""
    if (given := spec.operators.get(release.operator)) and given.version:
        return ("operators", release.operator, "version")
    is_stated = release.operator == spec.scheduler.kind and spec.scheduler.version
    return ("scheduler", "version") if is_stated else None
