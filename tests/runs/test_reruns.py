"""No sequence of files submits an ended run again, and a run resumes only where the one before did not complete."""

import pulumi
import pytest

from builders import cluster, job, plan
from made_up_cluster import COMPLETE, FAILED, OWNER, compared, deployed, errors, without_jobs
from trainstack.engine.inputs import Inputs
from trainstack.kube import names
from trainstack.output import preview
from trainstack.runs import earlier_releases
from trainstack.runs.live_job import mounted_by
from trainstack.runs.states import New, Recorded

TEAMS = {"research": {}, "vision": {}}


def file(allowStop=(), teams=TEAMS, **jobs):
    return cluster(teams=teams, jobs=jobs, allowStop=list(allowStop))


def token(live, name="sft"):
    return compared(file(), *live).history.jobs["research", name].token


def refusals(data, live):
    return [(each.rule, each.dotted_path) for each in errors(compared(data, *live))]


DONE = deployed(file(sft=job()), status=COMPLETE)
REMOVED = deployed(file(), *DONE)


@pytest.mark.parametrize("live", [DONE, REMOVED])
@pytest.mark.parametrize(
    "edited",
    [
        file(renamed=job()),
        file(sft=job(team="vision")),
        file(renamed=job(team="vision")),
        file(teams={"science": {}}, sft=job(team="science")),
        file(teams={"science": {"namespace": "research"}}, renamed=job(team="science")),
        file(teams={"research": {"namespace": "other"}}, sft=job()),
        file(sft=job(numNodes=2)),
        file([token(DONE)], sft=job(numNodes=2)),
        file([token(DONE)], renamed=job()),
    ],
)
def test_a_finished_job_does_not_run_again_until_its_run_is_raised(edited, live):
    [(name, entry)] = edited["jobs"].items()
    assert refusals(edited, live) == [("reruns-finished-job", f"jobs.{name}")]
    assert refusals(edited | {"jobs": {name: entry | {"run": 2}}}, live) == []


def test_a_removed_job_that_is_declared_again_is_told_when_it_ran():
    found = compared(file(sft=job()), *REMOVED)
    [note] = found.findings
    assert isinstance(found.jobs["sft"].state, Recorded)
    assert note.message == "run 1 of sft completed on 2027-01-02 at 16:40 UTC, and will not run again"
    assert "`run: 2`" in note.remedy


def test_going_back_to_an_earlier_run_submits_nothing_and_keeps_a_later_one_that_has_finished():
    finished = compared(file(sft=job()), *deployed(file(sft=job(run=2)), *DONE, status=COMPLETE))
    assert (errors(finished), finished.leaving, finished.jobs["sft"].kept.job.run) == ([], [], 2)
    assert "`run: 3`" in finished.findings[0].remedy

    running = deployed(file(sft=job(run=2)), *DONE)
    assert refusals(file(sft=job()), running) == [("stops-unfinished-job", "jobs.sft")]
    stopped = deployed(file([token(running)], sft=job()), *running)
    assert without_jobs(stopped) == stopped
    assert isinstance(compared(file(sft=job(run=2)), *stopped).jobs["sft"].state, New)


def with_secrets(name, register):
    """A file whose job has secret Outputs, as a program's spec has it once they are resolved."""
    secret = lambda: pulumi.Output.secret("x")  # noqa: E731
    found = []

    def program():
        keys = {"image": secret(), "env": {"TOKEN": secret()}, "args": ["--key", secret()]}
        found.append(Inputs().resolve(file(**{name: job(**keys)})))

    register(program)
    return found[0]


@pytest.mark.parametrize("is_earlier_record", [False, True])
def test_a_job_with_secret_outputs_is_known_under_a_new_name(register, is_earlier_record):
    before = with_secrets("sft", register)
    live = deployed(before, status=COMPLETE)
    if is_earlier_record:
        live = [
            earlier_releases.anchor(OWNER, "research")
            | {"data": {f"sft.{plan(before).jobs['sft'].run.revision}": "1"}}
        ]
    assert refusals(with_secrets("renamed", register), live) == [("reruns-finished-job", "jobs.renamed")]


def test_the_same_definition_is_new_work_with_other_code_or_another_predecessor(tmp_path):
    script = tmp_path / "train.py"
    shipped = job(files={"/app/train.py": str(script)})
    script.write_text("first")
    done = deployed(file(one=shipped), status=COMPLETE)
    removed = deployed(file(), *done)
    assert refusals(file(two=shipped), removed)
    script.write_text("second")
    assert refusals(file(two=shipped), done)
    assert not refusals(file(two=shipped), removed)

    def evaluated(model):
        results = {"results": {"mountPath": "/results", "workspaceOf": model}}
        return file(
            **{model: job(args=[model], workspace={}), f"eval-{model}": job(after=[model], volumes=results)}
        )

    live = deployed(evaluated("a"), *deployed(evaluated("a"), status=COMPLETE), status=COMPLETE)
    assert not refusals(evaluated("b"), live)


def kept(**keys):
    return job(workspace=keys.pop("workspace", {}), **keys)


@pytest.mark.parametrize(
    ("status", "resume", "is_deleted", "claim"),
    [
        (COMPLETE, None, False, "sft-workspace-run-2"),
        (COMPLETE, True, False, "sft-workspace"),
        (FAILED, None, False, "sft-workspace"),
        (FAILED, None, True, "sft-workspace"),
        (FAILED, False, False, "sft-workspace-run-2"),
        (None, None, False, "sft-workspace"),
        (None, None, True, "sft-workspace-run-2"),
    ],
)
def test_a_run_resumes_only_after_one_that_failed_or_was_stopped(status, resume, is_deleted, claim):
    live = deployed(file(sft=kept()), *deployed(file(sft=kept()), status=status))
    workspace = {} if resume is None else {"resume": resume}
    reader = job(after=["sft"], volumes={"v": {"mountPath": "/v", "workspaceOf": "sft"}})
    data = file([token(live)], sft=kept(run=2, workspace=workspace), reader=reader)
    found = compared(data, *(without_jobs(live) if is_deleted else live))
    assert [mounted_by(each.new.run.runtime) for each in found.jobs.values()] == [{claim}, {claim}]
    [note] = [each.rule for each in found.jobs["sft"].findings if each.severity == "note"]
    assert note == ("mounts-kept-claim" if claim == "sft-workspace" else "gets-fresh-claim")
    words = "resumes from the workspace" if claim == "sft-workspace" else "gets a fresh workspace"
    assert words in preview.changed_jobs(found.plan, list(found.jobs.values()))


def test_the_preview_says_that_a_rerun_mounts_an_existing_claim_as_it_is():
    first = file(sft=kept(workspace={"claimName": "shared"}))
    second = file(sft=kept(workspace={"claimName": "shared"}, run=2))
    for found, is_rerun in (
        (compared(first), False),
        (compared(second, *deployed(first, status=COMPLETE)), True),
    ):
        words = preview.changed_jobs(found.plan, list(found.jobs.values()))
        assert ("mounts claim shared as it is" in words) == is_rerun


def test_a_reader_gets_the_workspace_of_the_run_that_the_file_declares():
    live = deployed(file(sft=kept()), status=FAILED)
    for run in (2, 3):
        live = deployed(file(sft=kept(run=run)), *live, status=COMPLETE)
    reader = job(after=["sft"], volumes={"v": {"mountPath": "/v", "workspaceOf": "sft"}})
    mounted = [
        mounted_by(compared(file(sft=kept(run=run), reader=reader), *live).jobs["reader"].due.run.runtime)
        for run in (2, 3)
    ]
    assert mounted == [{"sft-workspace"}, {"sft-workspace-run-3"}]


def test_a_claim_that_no_run_has_had_is_taken_and_one_from_before_the_record_is_not():
    live = deployed(file(sft=kept()), status=COMPLETE)
    [unused] = [
        each for each in deployed(file(sft=kept(run=2)), *live) if each["metadata"]["name"].endswith("run-2")
    ]
    assert mounted_by(compared(file(sft=kept(run=2)), *live, unused).jobs["sft"].new.run.runtime) == {
        "sft-workspace-run-2"
    }
    claims = [each for each in live if each["kind"] == "PersistentVolumeClaim"]
    [fresh] = mounted_by(compared(file(sft=kept()), *claims).jobs["sft"].new.run.runtime)
    assert fresh.startswith("sft-workspace-")


def test_resume_is_no_part_of_a_run_and_cannot_go_with_a_disposable_workspace():
    revisions = {
        plan(file(sft=kept(workspace={"size": "1Gi"} | keys))).jobs["sft"].run.revision
        for keys in ({}, {"resume": False})
    }
    assert len(revisions) == 1
    findings = plan(file(sft=kept(workspace={"resume": True, "disposable": True}))).findings
    assert ("storage-conflict", "jobs.sft.workspace.resume") in [
        (each.rule, each.dotted_path) for each in findings
    ]


def test_an_edit_of_files_is_told_for_finished_jobs_and_for_a_sweep_that_is_widened(tmp_path):
    script = tmp_path / "train.py"

    def sweep(*seeds):
        return file(sft=job(files={"/app/train.py": str(script)}, sweep={"SEED": list(seeds)}))

    script.write_text("first")
    live = deployed(sweep(1, 2), status=COMPLETE)
    assert not compared(sweep(1, 2, 3), *live).findings
    script.write_text("second")
    assert [each.rule for each in compared(sweep(1, 2), *live).findings] == ["files-changed-since-run"]
    assert ("sweep-mixes-files", "warning") in [
        (each.rule, each.severity) for each in compared(sweep(1, 2, 3), *live).findings
    ]


def test_a_run_that_another_stack_has_ended_is_not_repeated():
    other = "stack:training/earlier/platform"
    left = [
        each
        for each in deployed(file(sft=job()), status=COMPLETE, owner=other)
        if each["kind"] == "ConfigMap"
    ]
    [refusal] = errors(compared(file(sft=job()), *left))
    assert f"`adopt: [{other}]`, or set `run: 2`" in refusal.remedy
    assert isinstance(compared(file(sft=job()) | {"adopt": [other]}, *left).jobs["sft"].state, Recorded)
    assert not refusals(file(sft=job(run=2)), left)


def test_a_run_does_not_pass_over_its_last_claim_because_that_is_still_an_earlier_stacks():
    failed = deployed(file(sft=job(workspace={})), status=FAILED)
    [claim] = (each for each in failed if each["kind"] == "PersistentVolumeClaim")
    claim["metadata"]["annotations"][names.OWNER] = "stack:training/earlier/platform"
    rerun = file(sft=job(workspace={}, run=2))
    assert refusals(rerun, failed) == [("owned-by-another", "jobs.sft.workspace")]
    adopting = compared(rerun | {"adopt": ["PersistentVolumeClaim/research/sft-workspace"]}, *failed)
    assert not errors(adopting)
    assert mounted_by(adopting.jobs["sft"].new.run.runtime) == {"sft-workspace"}
