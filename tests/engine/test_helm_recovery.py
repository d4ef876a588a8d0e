"""What the hooks before Helm change on a cluster, and what they leave."""

from types import SimpleNamespace

import pytest

import builders
from made_up_cluster import OWNER, Objects
from trainstack.engine.helm_recovery import HelmRecovery
from trainstack.kube.objects import annotation, manifest
from trainstack.operators.ownership import RELEASE_NAME, RELEASE_NAMESPACE

KUEUE = builders.plan(builders.cluster("kueue")).releases[-1]


def record(namespace, version, status):
    labels = {"owner": "helm", "name": "kueue", "version": str(version), "status": status}
    return manifest("v1", "Secret", f"kueue.v{version}", namespace=namespace, labels=labels)


@pytest.mark.parametrize(
    ("records", "home"),
    [
        ([], KUEUE.namespace),
        ([record("earlier", 1, "superseded"), record("earlier", 2, "uninstalled")], KUEUE.namespace),
        ([record("earlier", 1, "deployed")], "earlier"),
        # Flux keeps the records apart from what it installs.
        ([record("flux-system", 1, "deployed")], "earlier"),
    ],
)
def test_an_install_is_handed_the_objects_of_a_namesake_only_if_that_is_uninstalled(records, home):
    marks = {RELEASE_NAME: "kueue", RELEASE_NAMESPACE: "earlier"}
    role = manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "kueue-viewer", annotations=marks)
    connection = SimpleNamespace(require=lambda: Objects(role, *records))
    HelmRecovery(connection, SimpleNamespace(owner=OWNER, adopt=())).before_install(KUEUE)
    assert annotation(role, RELEASE_NAMESPACE) == home
