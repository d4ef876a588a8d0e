"""What a plan makes for jobs that are submitted by hand. tests/sandbox/test_by_hand.py runs it."""

import pytest

import builders
from builders import GPU, mpi_spec, replicated, runtime_spec
from members import platform
from trainstack.trainer import templates


def of_kind(data, kind):
    return [each for each in builders.plan(data).manifests if each["kind"] == kind]


def notes(data):
    return {
        (each.rule, each.path[1])
        for each in builders.plan(data).findings
        if each.rule.startswith("shared-runtime-without")
    }


def refusals(data, name):
    found = [each for each in of_kind(data, "ValidatingAdmissionPolicy") if each["metadata"]["name"] == name]
    return [each["messageExpression"] for policy in found for each in policy["spec"]["validations"]]


@pytest.mark.parametrize(
    ("scheduler", "copies"), [("volcano", 4), ("kai", 4), ("kueue", 0), ("coscheduling", 0)]
)
def test_teams_get_copies_only_where_a_runtime_names_the_queue(scheduler, copies):
    assert len(of_kind(platform(scheduler, None), "TrainingRuntime")) == copies


def test_a_shared_namespace_belongs_to_the_team_that_creates_it():
    teams = {"guest": {"namespace": "research", "createNamespace": False}, "research": {}}
    [copy] = of_kind(builders.cluster("volcano", teams=teams), "TrainingRuntime")
    assert list(copy["spec"]["template"]["metadata"]["annotations"].values()) == ["research-h100"]


@pytest.mark.parametrize("scheduler", ["volcano", "kueue", "kai", "coscheduling", "none"])
@pytest.mark.parametrize("version", builders.VERSIONS)
def test_policies_see_only_new_jobs_of_the_teams_namespaces(scheduler, version):
    data = platform(scheduler, version=version)
    data["cluster"]["kubernetesVersion"] = "1.36"
    policies = of_kind(data, "ValidatingAdmissionPolicy") + of_kind(data, "MutatingAdmissionPolicy")
    assert policies or (scheduler in ("coscheduling", "none") and version >= "2.3")
    for policy in policies:
        constraints = policy["spec"]["matchConstraints"]
        [rule], [selector] = (
            constraints["resourceRules"],
            constraints["namespaceSelector"]["matchExpressions"],
        )
        assert (rule["resources"], rule["operations"], selector["operator"]) == (
            ["trainjobs"],
            ["CREATE"],
            "In",
        )
        assert set(selector["values"]) <= {"research", "other"}


@pytest.mark.parametrize(
    ("version", "mends"), [(None, False), ("1.35.2", False), ("1.36", True), ("v1.37.0", True)]
)
def test_jobs_are_mended_only_on_a_kubernetes_that_serves_it(version, mends):
    data = platform("kueue")
    data["cluster"] |= {"kubernetesVersion": version} if version else {}
    assert bool(of_kind(data, "MutatingAdmissionPolicy")) == mends


def test_a_teams_stack_makes_no_policy_and_no_copy():
    assert builders.plan(platform("volcano") | {"manage": "jobs"}).manifests == []


@pytest.mark.parametrize(
    ("trainer", "kueue", "refused"),
    [("2.3", "0.19.2", True), ("2.3", "0.19.3", False), ("2.1", "0.16.9", False)],
)
def test_zero_values_are_refused_only_where_they_hang(trainer, kueue, refused):
    data = platform("kueue", version=trainer)
    data["scheduler"]["version"] = kueue
    assert bool(refusals(data, "trainstack-team-research")) == refused


@pytest.mark.parametrize(("version", "refused"), [("2.3", False), ("2.4", True)])
def test_resources_that_kueue_would_charge_to_an_mpi_launcher_are_refused(version, refused):
    data = builders.cluster(
        "kueue", version, team={"quota": {"h100": 8}}, runtime={"spec": mpi_spec(as_node=False)}
    )
    assert any("launcher" in each for each in refusals(data, "trainstack-runtime-torch")) == refused


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("2.2", {("shared-runtime-without-network", "torch"), ("shared-runtime-without-network", "staged")}),
        ("2.3", set()),
    ],
)
def test_the_plan_says_where_trainer_drops_efa(version, expected):
    assert notes(platform("kueue", version=version)) == expected


def test_a_job_with_more_gpus_than_its_runtime_must_ask_for_their_adapters():
    data = platform("none", None)
    data["runtimes"]["torch"]["resourcesPerNode"] = {GPU: 6}
    assert [each.partition(": add ")[2][:25] for each in refusals(data, "trainstack-runtime-torch")] == [
        "vpc.amazonaws.com/efa: 28",
        "vpc.amazonaws.com/efa: 32",
    ]


def test_a_runtime_that_does_without_efa_lets_its_jobs_do_so():
    data = platform("none", None, version="2.2")
    data["runtimes"]["torch"]["resourcesPerNode"] = {GPU: 8, "vpc.amazonaws.com/efa": 0, "hugepages-2Mi": 0}
    assert refusals(data, "trainstack-runtime-torch") == []


def test_the_plan_says_where_a_runtime_is_too_small_for_the_network():
    data = platform("none", None)
    data["pools"]["h100"]["machine"] = "p4d.24xlarge"
    data["runtimes"]["torch"]["resourcesPerNode"] = {GPU: 1}
    assert notes(data) == {("shared-runtime-without-network", "torch")}


def test_only_volcano_can_gang_a_runtime_that_downloads_first():
    assert notes(platform("volcano")) == set()
    assert notes(platform("coscheduling", None)) == {("shared-runtime-without-gang", "staged")}


def test_without_a_gang_the_pods_themselves_name_the_teams_queue():
    prepare = replicated("prepare", None)
    train = replicated(dependsOn=[{"name": "prepare", "status": "Complete"}])
    data = builders.cluster("volcano", runtime={"spec": runtime_spec(prepare, train)})
    assert notes(data) == {("shared-runtime-without-gang", "torch")}
    [copy] = of_kind(data, "TrainingRuntime")
    for stage in templates.jobs(copy["spec"]):
        assert "research-h100" in stage["template"]["spec"]["template"]["metadata"]["annotations"].values()
