"""What follows from the cluster's version of Kubernetes, as it is stated or read."""

import pytest

from builders import cluster, plan, rules
from clouds.test_first_cloud_up import on
from clouds.test_karpenter import CRDS, with_karpenter
from made_up_cluster import OWNER, Objects, compared, errors
from trainstack.live.reader import Reader
from trainstack.live.snapshot import KUBERNETES_VERSION, Denied
from trainstack.operators.charts import upgrade_refusal
from trainstack.runs import comparison


def stating(data, version):
    return data | {"cluster": data["cluster"] | {"kubernetesVersion": version}}


def coscheduling(version=None, **sections):
    data = cluster("coscheduling", **sections)
    data["scheduler"] |= {"version": version} if version else {}
    return data


def chart(planned):
    return next(each for each in planned.releases if each.operator == "coscheduling")


PINNED_CHART = coscheduling(operators={"coscheduling": {"version": "0.34.7"}})


@pytest.mark.parametrize(
    ("data", "refused", "accepted", "rule", "path"),
    [
        (cluster(), "1.30", "1.31", "kubernetes-too-old", ("cluster",)),
        (on("eks", "p6e-gb200.36xlarge"), "1.33", "1.34", "kubernetes-version", ("pools", "gpu")),
        (with_karpenter(), "1.37", "1.36", "kubernetes-version", ("pools", "gpu", "nodeGroup", "amiAlias")),
        (coscheduling("0.34"), "1.33", "1.34", "kubernetes-version", ("scheduler", "version")),
        (PINNED_CHART, "1.31", "1.37", "kubernetes-version", ("operators", "coscheduling", "version")),
    ],
)
def test_what_cannot_work_on_a_version_is_refused(data, refused, accepted, rule, path):
    read = errors(compared(data, *CRDS, kubernetes=refused))
    stated = [each for each in plan(stating(data, f"v{refused}.2")).findings if each.severity == "error"]
    assert [(each.rule, each.path) for each in (*read, *stated)] == [(rule, path)] * 2
    assert len(errors(compared(stating(data, refused), *CRDS, kubernetes=refused))) == 1
    assert not errors(compared(data, *CRDS, kubernetes=accepted))
    assert not rules(plan(stating(data, accepted)), "error") | rules(plan(data), "error")


@pytest.mark.parametrize(("data", "stale"), [(cluster(), "1.30"), (on("eks", "p6e-gb200.36xlarge"), "1.33")])
def test_a_refusal_that_rests_on_the_stated_version_names_that_key(data, stale):
    [stated] = [each for each in plan(stating(data, stale)).findings if each.severity == "error"]
    [read] = errors(compared(data, kubernetes=stale))
    assert ["cluster.kubernetesVersion" in each.remedy for each in (stated, read)] == [True, False]


def test_a_chosen_ami_is_trusted_and_an_old_cluster_can_be_waived():
    assert not errors(compared(with_karpenter(amiAlias="al2023@v20261218"), *CRDS, kubernetes="1.37"))
    assert not errors(compared(cluster(ignore=["kubernetes-too-old"]), kubernetes="1.30"))


@pytest.mark.parametrize(("stated", "is_refused"), [("1.36", True), ("1.35.9", False), ("1.31", False)])
def test_the_file_may_not_state_a_later_version_than_the_cluster_has(stated, is_refused):
    found = errors(compared(stating(cluster(), stated), kubernetes="1.35"))
    assert [each.path for each in found] == [("cluster", "kubernetesVersion")] * is_refused


@pytest.mark.parametrize(
    ("kubernetes", "version"),
    [("1.31", "0.31.8"), ("1.32", "0.32.7"), ("1.33", "0.33.5"), ("1.34", "0.34.7"), ("1.37", "0.34.7")],
)
def test_scheduler_plugins_follows_the_cluster_with_no_step_by_hand(kubernetes, version):
    assert chart(plan(stating(coscheduling(), kubernetes))).version == version
    # The cluster's own version goes before the file's.
    release = chart(compared(stating(coscheduling(), "1.31"), kubernetes=kubernetes).plan)
    assert release.version == version
    assert not any(upgrade_refusal(release, installed, version) for installed in ("0.31.8", "0.34.7"))
    assert "crdsApplied" in upgrade_refusal(release, "0.30.12", version)


def test_a_stated_chart_stays_and_an_unknown_cluster_gets_the_newest():
    assert chart(compared(coscheduling("0.32"), kubernetes="1.33").plan).version == "0.32.7"
    assert chart(plan(coscheduling())).version == "0.34.7"


def test_the_version_is_asked_for_with_the_first_requests_and_may_be_denied():
    class Closed(Objects):
        def version(self):
            raise Denied("403")

    reader, rounds = Reader(Closed()), []

    def read(queries):
        rounds.append(list(queries))
        return reader.snapshot(rounds[-1])

    planned, _ = comparison.read(plan(stating(coscheduling(), "1.32")), None, OWNER, read)
    assert KUBERNETES_VERSION in rounds[0]
    assert len(rounds[0]) > 1
    assert chart(planned).version == "0.32.7"
