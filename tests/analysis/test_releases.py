"""What Trainer 2.4 does otherwise than 2.3. `make trainer-2.4` puts the model to the real controller."""

import pytest

from builders import GPU, check, cluster, job, mpi_spec, plan, replicated, resources, rules, runtime
from builders import runtime_spec as spec_of
from builders import train_job as submit
from trainstack.kube.quantity import gpus

HOSTFILE = "PRTE_MCA_prte_default_hostfile"
CLAIMED = replicated(
    container={"resources": {**resources(0), "claims": [{"name": "card"}]}},
    pod={"resourceClaims": [{"name": "card", "resourceClaimTemplateName": "one"}]},
)


def on_both(spec, train_job):
    return [check(runtime(spec), train_job, version=version).jobs[0].report for version in ("2.3", "2.4")]


@pytest.mark.parametrize(
    ("spec", "train_job", "accepted"),
    [
        (spec_of(replicated(replicas=2), policy={}), submit(numNodes=4), [False, True]),
        (spec_of(replicated(replicas=2), policy={}), submit(numNodes=3), [False, False]),
        (spec_of(replicated(replicas=2)), submit(numNodes=4), [False, False]),
        (mpi_spec(worker={"replicas": 2}), submit(), [True, False]),
        (mpi_spec(), submit(env=[{"name": HOSTFILE, "value": "/hosts"}]), [True, False]),
        (spec_of(replicated("cache", None, replicas=0), replicated()), submit(), [True, False]),
        (spec_of(replicated("c" * 21, None), replicated()), submit(), [True, False]),
        (spec_of(podGroupPolicy={"volcano": {}, "coscheduling": {}}), submit(), [True, False]),
        (spec_of(), submit("n" * 48), [True, True]),
        (spec_of(), submit("n" * 49), [True, False]),
        (spec_of(), submit(numNodes=0), [True, True]),
        (spec_of(), submit(numProcPerNode=0), [True, False]),
        (spec_of(), submit(resourcesPerNode={"claims": [{"name": "card"}]}), [True, False]),
    ],
)
def test_what_is_accepted(spec, train_job, accepted):
    assert [report.accepted for report in on_both(spec, train_job)] == accepted


@pytest.mark.parametrize(
    ("rule", "spec", "train_job"),
    [
        (
            "trainer-block-omitted",
            spec_of(policy={"numNodes": 2, "torch": {}}),
            submit(spec={"trainer": None}),
        ),
        ("controller-cannot-build", spec_of(policy={"flux": {}}), submit(spec={"trainer": {}})),
        ("ttl-reruns-job", spec_of(job_set={"ttlSecondsAfterFinished": 5}), submit()),
        ("port-overwritten", spec_of(replicated(container={"ports": [{"containerPort": 80}]})), submit()),
        ("dra-claim-erased", spec_of(CLAIMED), submit(resourcesPerNode=resources(0))),
        ("mpi-workers-not-overridden", mpi_spec(), submit(image="example.com/other:1")),
    ],
)
def test_what_is_mended(rule, spec, train_job):
    assert [rule in rules(report) for report in on_both(spec, train_job)] == [True, False]


def test_the_pod_group_counts_replicas():
    spec = spec_of(replicated("cache", None, replicas=3), replicated(), podGroupPolicy={"volcano": {}})
    assert [report.pod_group.min_member for report in on_both(spec, submit())] == [3, 5]


def test_resources_go_to_mpi_workers_in_place_of_the_launcher():
    reports = on_both(mpi_spec(as_node=False), submit(resourcesPerNode=resources(4)))
    assert [{each.name: gpus(each.requests) for each in report.pod_sets} for report in reports] == [
        {"node": 1, "launcher": 4},
        {"node": 4, "launcher": 1},
    ]


@pytest.mark.parametrize(("version", "in_runtime"), [("2.3", True), ("2.4", False)])
def test_the_mpi_recipe_sets_only_what_trainer_does_not(version, in_runtime):
    jobs = {"ring": job(numNodes=2, resourcesPerNode={GPU: 2})}
    planned = plan(cluster(version=version, runtime={"recipe": "mpi"}, jobs=jobs))
    ring = planned.jobs["ring"]
    assert not rules(planned)
    assert (HOSTFILE in str(ring.run.runtime)) == in_runtime
    assert ring.report.pod_sets[0].env[HOSTFILE] == "/etc/mpi/hostfile"


@pytest.mark.parametrize(
    ("field", "takers"),
    [
        ({"schedulingGroup": {"podGroupName": "gang"}}, ["2.2", "2.3", "2.4"]),
        ({"workloadRef": {"name": "work", "podGroup": "gang"}}, ["2.2"]),
    ],
)
def test_a_native_gang_field_needs_a_crd_that_has_it(field, takers):
    pair = runtime(spec_of(replicated(pod=field))), submit()
    versions = ("2.1", "2.2", "2.3", "2.4")
    assert [each for each in versions if check(*pair, version=each).jobs[0].report.accepted] == takers
