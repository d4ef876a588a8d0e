"""A template is checked like a job, and is no part of the stack."""

import json

from builders import GPU, cluster, job, plan, rules
from made_up_cluster import compared, deployed, errors
from trainstack.cli import main
from trainstack.kube import documents

WHOLE_POOL = {"numNodes": 8, "resourcesPerNode": {GPU: 8}}


def test_it_holds_no_gpus_and_is_not_rendered():
    made = plan(cluster(jobs={"tune": job(template=True, **WHOLE_POOL), "train": job(**WHOLE_POOL)}))
    assert [(each.name, each.report.verdict) for each in made.checked] == [
        ("train", "starts"),
        ("tune", "starts"),
    ]
    assert [each["metadata"]["name"] for each in made.manifests if each["kind"] == "TrainJob"] == ["train"]


def test_its_error_makes_the_preview_red():
    data = cluster(jobs={"tune": job(template=True, numNodes=9)})
    assert (
        rules(plan(data), "error") == {each.rule for each in errors(compared(data))} == {"gang-exceeds-pool"}
    )
    assert not compared(data).jobs


def test_no_job_comes_after_one():
    [finding] = plan(cluster(jobs={"tune": job(template=True), "score": job(after=["tune"])})).findings
    assert "no `up` submits a template" in finding.remedy


def test_a_running_job_does_not_become_one_unasked():
    live = deployed(
        cluster(jobs={"tune": job()}), status={"conditions": [], "jobsStatus": [{"ready": 1, "active": 1}]}
    )
    refusals = errors(compared(cluster(jobs={"tune": job(template=True)}), *live))
    assert [each.rule for each in refusals] == ["stops-unfinished-job"]


def test_plan_and_the_comment_show_it(tmp_path, capsys):
    old, new = tmp_path / "old.yaml", tmp_path / "new.yaml"
    old.write_text(documents.dump([cluster(team={"groups": ["ml"]})]))
    team = {"groups": ["ml"], "selfService": True}
    new.write_text(documents.dump([cluster(team=team, jobs={"tune": job(template=True)})]))

    def printed(*words):
        assert main(["plan", str(new), *words]) == 0
        return capsys.readouterr().out

    assert "tune (template)" in printed()
    for words in ((), ("--base", str(old))):
        assert [each["template"] for each in json.loads(printed("--format", "json", *words))["jobs"]] == [
            True
        ]
    comment = printed("--base", str(old), "--format", "markdown")
    assert "Adds template `tune`" in comment
    assert "without a review" in comment.partition("### Access")[2].partition("###")[0]


def test_a_component_registers_nothing_for_one(register):
    from trainstack import GpuPool, Scheduler, Team, TrainingRuntime, TrainJob

    def program():
        pool, team = (
            GpuPool("h100", allocatable={"cpu": 8, "memory": "64Gi", GPU: 8}, nodes=1),
            Team("research"),
        )
        scheduler = Scheduler("main", kind="kueue", cluster={"name": "sandbox"}, pools=[pool], teams=[team])
        runtime = TrainingRuntime("torch", scheduler=scheduler, pool=pool, recipe="torch")
        assert TrainJob("tune", team=team, runtime=runtime, template=True).gpus == 8

    kinds = {each.type for each in register(program)}
    assert "trainstack:index:TrainJob" in kinds
    assert not any(each.startswith("kubernetes:") and each.endswith(":TrainJob") for each in kinds)


def test_self_service_needs_groups_that_hold_only_people():
    assert rules(plan(cluster(team={"selfService": True})), "note") == {"self-service-without-groups"}
    everyone = {"selfService": True, "groups": ["system:authenticated"]}
    assert rules(plan(cluster(team=everyone))) == {"self-service-for-controllers"}
