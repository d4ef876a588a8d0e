"""A scheduler that the package has never heard of, written against the protocol alone."""

from types import MappingProxyType

import pytest

from builders import check, cluster, job, plan, rules
from trainstack.findings import Rule
from trainstack.kube import quantity
from trainstack.kube.objects import manifest
from trainstack.kube.schema import INT32, kind_shape
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.platform import gpu_limits
from trainstack.schedulers.protocol import BatchScheduler, JobFields, Kind
from trainstack.schedulers.queues import EXCEEDS_QUOTA, Granted, NeverAdmitted, Queues, Undecided, Waits
from trainstack.trainer.build import TRAINER_PATH
from trainstack.trainer.checks import job_check

GROUP = "turnstile.example.com"
GATE_LABEL = f"{GROUP}/gate"
ODD_GANG = Rule(
    "turnstile-odd-gang", "error", "It admits pods in pairs.", "add a node", effect="never-starts"
)


@job_check
def odd_gang(build, gates):
    if gates.queue_of(build) and build.main.pods == 3:
        yield ODD_GANG.on(build.job, (*TRAINER_PATH, "numNodes"), "three pods make no pairs")


class Gates(Queues):
    def queue_of(self, build):
        return build.labels.get(GATE_LABEL)

    def admit(self, build, queue, training):
        gates = {each["metadata"]["name"]: each["spec"] for each in self.cluster_view.of_kind(GROUP, "Gate")}
        if queue not in gates:
            return Undecided(f"Gate {queue}")
        gpus = sum(each.pods * quantity.gpus(each.requests) for each in training)
        if gpus > gates[queue]["gpus"]:
            return NeverAdmitted(
                EXCEEDS_QUOTA.on(build.job, (*TRAINER_PATH, "numNodes"), "the gate is too narrow")
            )
        return (
            Waits("the gate is full")
            if self.used[queue] + gpus > gates[queue]["gpus"]
            else Granted({queue: gpus})
        )


class Turnstile(BatchScheduler):
    queues = Gates
    enforces_quota = True
    checks = (odd_gang,)
    queue_label = GATE_LABEL
    kinds = (Kind(f"{GROUP}/v1", "Gate", is_team_queue=True),)
    shapes = MappingProxyType({(GROUP, "Gate"): kind_shape({"gpus!": INT32})})

    def objects(self, platform):
        return [
            manifest(f"{GROUP}/v1", "Gate", name, spec={"gpus": gpu_limits(team, "h100")[0]})
            for name, team in platform.spec.teams.items()
        ]

    def job_fields(self, destination, *, suspend):
        return JobFields(labels={GATE_LABEL: destination.team})


@pytest.fixture(autouse=True)
def turnstile(monkeypatch):
    monkeypatch.setitem(SCHEDULERS, "turnstile", Turnstile())


def planned(quota, **nodes):
    jobs = {name: job(numNodes=count) for name, count in nodes.items()}
    return plan(cluster("turnstile", team={"quota": {"h100": quota}}, jobs=jobs))


def verdicts(result):
    return {name: each.report.verdict for name, each in result.jobs.items()}


def test_its_quota_refuses_a_job_that_the_pool_would_hold():
    assert verdicts(planned(64, big=8)) == {"big": "starts"}
    refused = planned(8, big=8)
    assert verdicts(refused) == {"big": "never"}
    [finding] = refused.findings
    assert (finding.rule, finding.path) == ("gang-exceeds-quota", ("jobs", "big", "numNodes"))


def test_its_quota_makes_a_later_job_wait():
    assert verdicts(planned(24, first=2, second=2, third=1)) == {
        "first": "starts",
        "second": "waits",
        "third": "starts",
    }


def test_its_own_rule_decides_a_verdict():
    result = planned(64, odd=3)
    assert (rules(result), verdicts(result)) == ({"turnstile-odd-gang"}, {"odd": "never"})


def test_check_reads_its_objects():
    wide, narrow = planned(64, big=8), planned(8)
    run = wide.jobs["big"].run
    assert check(run.runtime, run.job, *narrow.queues).jobs[0].report.verdict == "never"
    assert "gang-exceeds-quota" not in rules(check(run.runtime, run.job, *wide.queues))
