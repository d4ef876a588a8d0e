"""Tell whose an operator on the cluster is, and which objects an earlier release of ours has left."""

from collections.abc import Iterable, Iterator

from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.live.snapshot import Query, Snapshot
from trainstack.operators.charts import ChartPart, HelmRelease

OPERATOR_EXISTS = Rule(
    "operator-exists",
    "error",
    "The cluster has an operator, or its CRD, that this stack would install and did not.",
    "set the operator's `installed` to true",
)

CRDS = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
RELEASE_NAME, RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_MANAGED_BY = "app.kubernetes.io/managed-by"
#: Helm writes under the name of the program that it is part of.
_PULUMIS_HELM = "pulumi-resource-kubernetes"
_AGGREGATOR = "clusterrole-aggregation-controller"


def _writers(live: Manifest) -> set[str]:
    return {each.get("manager", "") for each in live["metadata"].get("managedFields") or ()}


def _controllers(part: ChartPart) -> Query:
    return Query("apps/v1", "Deployment", labels=part.controller, metadata_only=True)


def _definition(part: ChartPart) -> Query:
    return Query(*CRDS, fields=f"metadata.name={part.crd}", metadata_only=True)


def queries(releases: Iterable[HelmRelease]) -> list[Query]:
    """The queries whose answers `of_others` needs."""
    parts = [part for release in releases for part in release.parts]
    return [*map(_controllers, parts), *map(_definition, parts)]


def of_others(releases: Iterable[HelmRelease], snapshot: Snapshot, *, was_up: bool) -> Iterator[Finding]:
    """Find each operator that the stack would install, and that someone else has.

    `was_up` says that the cluster shows an earlier `up` of this stack.
    """
    for release in releases:
        for part in release.parts:
            controllers = snapshot.list(*snapshot.allowed([_controllers(part)]))
            if controllers:
                yield from _check_controllers(release, part, controllers, was_up=was_up)
                continue
            for crd in snapshot.list(*snapshot.allowed([_definition(part)])):
                yield from _check_crd(release, part, crd)


def remedy(operator: str) -> str:
    """Say how to use an operator that someone else has installed."""
    return f"to use it as it is, set operators.{operator}.installed to true"


def _check_controllers(
    release: HelmRelease, part: ChartPart, controllers: list[Manifest], *, was_up: bool
) -> Iterator[Finding]:
    by_pulumi = [
        each
        for each in controllers
        if annotation(each, RELEASE_NAME) == release.name and _PULUMIS_HELM in _writers(each)
    ]
    found = f"{part.operator} runs on the cluster already, as {reference((by_pulumi or controllers)[0])}"
    path = ("operators", part.operator)
    if not by_pulumi:
        message = f"{found}, and this stack did not install it"
        yield OPERATOR_EXISTS.at(path, message, f"{remedy(part.operator)}; or else uninstall it")
    elif not was_up:
        # Only Pulumi's state could tell for certain.
        message = f"{found}, and nothing there shows that this stack installed it"
        advice = f"if this stack did, go on; if not, set operators.{part.operator}.installed to true"
        yield OPERATOR_EXISTS.at(path, message, advice, severity="warning")


def _check_crd(release: HelmRelease, part: ChartPart, crd: Manifest) -> Iterator[Finding]:
    """Judge a CRD whose controller was not found. Helm refuses one that is a template, and skips any other."""
    if is_left_by(release, crd) or annotation(crd, names.PLACEHOLDER):
        return
    group = part.crd.partition(".")[2]
    instead = f"delete the CRDs of {group}, which deletes all their objects"
    if not part.templated_crds:
        instead = (
            f"see that the CRDs of {group} are those of {release.name} {release.version}, as Helm leaves them"
        )
    yield OPERATOR_EXISTS.at(
        ("operators", part.operator),
        f"the cluster has the CRD {part.crd}, and this stack did not install it",
        f"if {part.operator} runs there, set operators.{part.operator}.installed to true; if not, {instead}",
        severity="error" if part.templated_crds else "warning",
    )


def is_left_by(release: HelmRelease, live: Manifest) -> bool:
    """Whether a cluster-wide object is from a release of this one's name, in whichever namespace."""
    if name := annotation(live, RELEASE_NAME):
        return name == release.name
    # Helm does not mark what it takes from a chart's crds/ folder.
    group = live["metadata"]["name"].partition(".")[2]
    groups = {part.crd.partition(".")[2] for part in release.parts}
    return live["kind"] == CRDS[1] and group in groups and _PULUMIS_HELM in _writers(live)


def as_part_of(release: HelmRelease) -> Manifest:
    """Make the patch that lets the release adopt an object."""
    annotations = {RELEASE_NAME: release.name, RELEASE_NAMESPACE: release.namespace}
    return {"metadata": {"labels": {_MANAGED_BY: "Helm"}, "annotations": annotations}}


def is_rewritten_role(release: HelmRelease, role: Manifest) -> bool:
    """Whether Kubernetes alone has written a ClusterRole, after an uninstall had deleted the release's."""
    metadata, prefix = role["metadata"], str(release.values.get("fullnameOverride") or release.name)
    is_bare = not metadata.get("labels") and not metadata.get("annotations")
    # A role has no writer once the last of its rules has gone.
    is_empty = not (_writers(role) or role.get("rules") or role.get("aggregationRule"))
    return (
        is_bare
        and metadata["name"].startswith(f"{prefix}-")
        and (is_empty or _writers(role) == {_AGGREGATOR})
    )
