"""Whose an operator, a CRD or a Helm release on the cluster is."""

import re

import pytest

import builders
from made_up_cluster import OWNER, Objects, compared
from trainstack.kube.objects import manifest
from trainstack.operators import history, ownership
from trainstack.operators.charts import why_unavailable
from trainstack.operators.history import Record
from trainstack.operators.post_render import CLOSING_LINE

PULUMI = "pulumi-resource-kubernetes"
JOBSETS, QUEUES, TRAINJOBS = (
    "jobsets.jobset.x-k8s.io",
    "clusterqueues.kueue.x-k8s.io",
    "trainjobs.trainer.kubeflow.org",
)
OF_AN_EARLIER_UP = manifest("v1", "Namespace", "research", annotations={"trainstack.dev/owner": OWNER})


def written(live, manager, release=None):
    live["metadata"]["managedFields"] = [{"manager": manager}]
    if release:
        live["metadata"]["annotations"] = {ownership.RELEASE_NAME: release}
    return live


def crd(name, *by):
    return written(manifest(*ownership.CRDS, name), *by)


def controller(name, *by, component="manager"):
    labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/component": component}
    return written(manifest("apps/v1", "Deployment", name, namespace=by[0], labels=labels), *by)


@pytest.fixture
def found(monkeypatch):
    """The path and severity of each operator that a preview finds among the objects."""
    unselected = Objects.list

    def select(self, *scope, **selectors):
        def is_selected(each):
            terms = re.findall(r"([\w./-]+)(?:=([\w-]+)| in \((.*?)\))", selectors["labelSelector"])
            labels = each["metadata"]["labels"]
            return all(labels.get(key) in (one or several).split(",") for key, one, several in terms)

        listed = unselected(self, *scope, **selectors)
        return [each for each in listed if each["kind"] != "Deployment" or is_selected(each)]

    def find(*live, **sections):
        findings = compared(builders.cluster("kueue") | sections, *live).findings
        ours = [each for each in findings if each.kind is ownership.OPERATOR_EXISTS]
        assert all(f"{each.dotted_path}.installed" in each.remedy for each in ours)
        return [(each.path[1], each.severity) for each in ours]

    monkeypatch.setattr(Objects, "list", select)
    return find


@pytest.mark.parametrize(
    ("live", "operator", "severity"),
    [
        (controller("jobset", "kubectl"), "jobset", "error"),
        (controller("jobset", PULUMI, "jobset"), "jobset", "error"),
        (controller("trainer", "kubectl"), "trainer", "error"),
        (controller("kueue", "helm", "kueue"), "kueue", "error"),
        (controller("kueue", PULUMI, "kueue"), "kueue", "warning"),
        (crd(QUEUES, "kubectl"), "kueue", "error"),
        (crd(TRAINJOBS, "helm", "theirs"), "trainer", "error"),
        (crd(JOBSETS, "helm"), "jobset", "warning"),
    ],
)
def test_what_someone_else_installed_leads_to_the_key(found, live, operator, severity):
    assert found(live) == [(operator, severity)]
    assert found(live, operators={operator: {"installed": True}}) == []


def test_a_users_deployment_named_trainer_is_no_operator(found):
    assert found(controller("trainer", "kubectl", component="worker")) == []


def test_our_own_operators_and_kept_crds_are_not_someone_elses(found):
    assert found(crd(JOBSETS, PULUMI), crd(TRAINJOBS, PULUMI), crd(QUEUES, PULUMI, "kueue")) == []
    ours = controller("jobset", PULUMI, "kubeflow-trainer")
    assert found(OF_AN_EARLIER_UP, ours, controller("jobset", "kubectl"), crd(JOBSETS, "kubectl")) == []


@pytest.mark.parametrize(
    ("role", "is_rewritten"),
    [
        ({"name": "kueue-batch-user-role"}, True),
        ({"name": "kueue-a", "managedFields": [{"manager": "clusterrole-aggregation-controller"}]}, True),
        ({"name": "kueue-a", "managedFields": [{"manager": "kubectl"}]}, False),
        ({"name": "kueue-a", "labels": {"a": "b"}}, False),
        ({"name": "theirs"}, False),
    ],
)
def test_only_a_role_that_kubernetes_alone_wrote_for_the_release_is_debris(role, is_rewritten):
    kueue = builders.plan(builders.cluster("kueue")).releases[-1]
    assert ownership.is_rewritten_role(kueue, {"metadata": role}) == is_rewritten
    # Rules that no known writer has put there are someone's.
    assert not ownership.is_rewritten_role(kueue, {"metadata": role | {"managedFields": []}, "rules": [{}]})


def record(status, description="", rendered=CLOSING_LINE):
    return Record({}, {"info": {"status": status, "description": description}, "manifest": rendered})


@pytest.mark.parametrize(
    ("records", "may"),
    [
        ([record("pending-install")], True),
        ([record("superseded", "Managed by us."), record("deployed", "Rollback to 1")], True),
        ([record("uninstalled", rendered="")], True),
        ([record("pending-install", rendered="")], False),
        ([record("deployed", "Install complete", rendered="")], False),
        ([record("superseded", "Managed by us."), record("deployed", "Managed by them.")], False),
    ],
)
def test_which_records_may_be_dropped(records, may):
    assert history.may_be_dropped(["us"], records) == may


@pytest.mark.parametrize(
    "status", ["pending-upgrade", "pending-rollback", "failed", "uninstalling", "uninstalled"]
)
def test_the_description_changes_once_for_a_revision_that_did_not_succeed(status):
    def secret(version, status):
        return {"metadata": {"labels": {"version": str(version), "status": status}}}

    earlier, last = secret(9, "deployed"), secret(10, status)
    changed = history.description("us", [last, earlier])
    assert changed != history.description("us", [earlier])
    last["metadata"]["labels"] |= history.as_failed(Record(last, {"info": {}}))["metadata"]["labels"]
    assert history.description("us", [earlier, last, secret(11, "deployed")]) == changed


def test_an_operand_is_available_only_for_its_present_spec():
    available = {"type": "Available", "status": "True", "observedGeneration": 1}
    shard = manifest("kai.scheduler/v1", "SchedulingShard", "default", status={"conditions": [available]})
    for generation, is_available in ((1, True), (2, False)):
        shard["metadata"]["generation"] = generation
        assert (why_unavailable(shard) is None) == is_available
