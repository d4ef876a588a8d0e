"""Mistakes in the `operators` section."""

from collections.abc import Iterator, Mapping, Sequence

from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Rule, suggest
from trainstack.operators.charts import HelmRelease, Registry, minor, planned_version
from trainstack.operators.values import lookup, typed
from trainstack.spec.cluster import OperatorSpec, Spec

UNKNOWN_OPERATOR = Rule(
    "unknown-operator", "error", "An entry of `operators` names nothing known.", "use a listed name"
)
OPERATOR_SETTINGS = Rule(
    "operator-settings", "error", "An operator's settings contradict each other.", "remove one of them"
)
OPERATOR_VERSION = Rule(
    "operator-version",
    "error",
    "A chart's version is not one that the plan holds for.",
    "remove it, and state the release in trainer.version or scheduler.version",
)
OPERATOR_MISSING = Rule(
    "operator-missing",
    "warning",
    "The cluster needs an operator that trainstack will not install.",
    "install it yourself and set `installed: true`",
)
OPERATOR_CONFIG_REPLACED = Rule(
    "operator-config-replaced",
    "warning",
    "Text in `values` replaces the scheduler configuration that verdicts assume.",
    "write it as a mapping, which is merged over trainstack's",
)
OPERATOR_DELETES_CRDS = Rule(
    "operator-deletes-crds",
    "error",
    "A chart value would delete CRDs, and every object of theirs, on uninstall.",
    "remove the value",
)
NO_SYSTEM_POOL = Rule(
    "no-system-pool",
    "error",
    "No pool can host the operators' controllers.",
    "declare the cluster's pool without GPUs, or give each operator a `pool`",
)


def check_section(spec: Spec, pools: Mapping[str, Pool], registry: Registry) -> Iterator[Finding]:
    """Find unknown operators, and settings of one that contradict each other."""
    for name, given in spec.operators.items():
        path = ("operators", name)
        if name == "jobset":
            if given.model_fields_set - {"installed"}:
                message = "JobSet is part of Trainer's chart, so only `installed` applies here"
                yield OPERATOR_SETTINGS.at(path, message, "put its values in operators.trainer.values.jobset")
        elif name not in registry:
            yield UNKNOWN_OPERATOR.at(
                path, f"no operator is named {name!r}", suggest(name, [*registry, "jobset"])
            )
        elif given.installed and given.enabled:
            yield OPERATOR_SETTINGS.at(path, "`enabled` installs it, but `installed` leaves it alone")
        elif given.chart and given.repository:
            yield OPERATOR_SETTINGS.at(path, "`chart` is a local path, so `repository` would be ignored")
        elif given.repository and not given.repository.startswith(("https://", "http://", "oci://")):
            message = f"{given.repository!r} is not a repository's address"
            yield OPERATOR_SETTINGS.at((*path, "repository"), message, "start it with https:// or oci://")
        elif given.pool and not (given.pool in pools and pools[given.pool].spec.nodes):
            remedy = suggest(given.pool, [pool.name for pool in pools.values() if pool.spec.nodes])
            yield NO_SYSTEM_POOL.at((*path, "pool"), f"no pool with nodes is named {given.pool!r}", remedy)


def check_release(
    release: HelmRelease, given: OperatorSpec, spec: Spec, registry: Registry, served: Sequence[Pool]
) -> Iterator[Finding]:
    """Find a version or a value of a chart that would undo what the plan assumes."""
    entry, path = registry[release.operator], ("operators", release.operator)
    planned = planned_version(release.operator, spec, registry)
    if release.operator in ("trainer", spec.scheduler.kind) and minor(release.version) != minor(planned):
        message = f"chart {release.version} would be installed, but jobs are planned for {planned}"
        yield OPERATOR_VERSION.at((*path, "version"), message)
    elif minor(release.version) < minor(entry.get("minimum", "")):
        yield OPERATOR_VERSION.at(
            (*path, "version") if given.version else ("scheduler", "version"),
            f"{release.name} {release.version} cannot read the configuration that trainstack writes",
            f"use {entry['minimum']} or later",
        )
    elif minor(release.version) < minor(entry.get("minimumForClaims", "")) and any(
        p.nvlink_level for p in served
    ):
        message = (
            f"{release.name} {release.version} would place pods without allocating their NVLink channels"
        )
        yield OPERATOR_VERSION.at(
            ("scheduler", "version"), message, f"use {entry['minimumForClaims']} or later"
        )
    for document in entry.get("documents", ()):
        if isinstance(lookup(given.values, document), str):
            message = f"this text replaces all of trainstack's configuration of {release.name}"
            yield OPERATOR_CONFIG_REPLACED.at((*path, "values", *document.split(".")), message)
    if release.operator == "gpu-operator" and lookup(typed(given.values), "operator.cleanupCRD"):
        message = "with cleanupCRD, the chart's uninstall hook deletes its CRDs"
        yield OPERATOR_DELETES_CRDS.at((*path, "values", "operator", "cleanupCRD"), message)
