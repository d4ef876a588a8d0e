"""`setup`: where it is rendered, where it is refused, and the script that runs it."""

import signal

import pytest

from builders import GPU, RECIPES, cluster, job, mpi_spec, plan, rules
from scripted_pods import ScriptedJob, sh
from trainstack.kube import expansion, pods
from trainstack.runtimes import launch_rules
from trainstack.runtimes.launch_script import SETUP_STATUS
from trainstack.trainer import templates, wrappers

TEXT = "echo $(nproc) $$ 'it''s' 5$é\npip install -r requirements.txt"
COMMAND = {"command": ["torchrun", "train.py"]}


def planned(runtime=None, **keys):
    return plan(cluster("none", runtime=runtime, jobs={"j": job(numNodes=2, **keys)}))


def setups(result):
    """For each kind of training pod, the text that its script gets, or None."""
    run, found = result.jobs["j"].run, []
    for stage in templates.jobs(spec := run.runtime["spec"]):
        if templates.runs_code(spec, stage):
            container = templates.pod(stage)["containers"][0]
            variable = pods.named(container.get("env"), "TRAINSTACK_SETUP")
            command = (templates.step(stage) and run.job["spec"]["trainer"].get("command")) or container[
                "command"
            ]
            assert not variable or wrappers.unwrap(command).copies
            found.append(variable and expansion.expand(variable["value"], lambda _: "expanded"))
    return found


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_training_pod_gets_it_as_typed(recipe):
    keys = {} if recipe == "torchtune" else COMMAND
    result = planned({"recipe": recipe}, setup=TEXT, **keys)
    assert setups(result) == [TEXT] * (2 if recipe in ("mpi", "deepspeed") else 1)
    assert rules(result) == rules(planned({"recipe": recipe}, **keys))


@pytest.mark.parametrize(("own", "expected"), [({}, "a"), ({"setup": "b"}, "b"), ({"setup": ""}, None)])
def test_a_jobs_replaces_its_runtimes(own, expected):
    assert setups(planned({"recipe": "torch", "setup": "a"}, **COMMAND, **own)) == [expected]


def test_workers_of_a_spec_of_ones_own_get_it_if_they_state_a_command():
    keys = {"command": ["mpirun", "train"], "setup": "a", "resourcesPerNode": {GPU: 1}}
    stated = mpi_spec(worker={"container": {"command": ["/usr/sbin/sshd", "-De"]}})
    assert setups(planned({"spec": stated}, **keys)) == ["a", "a"]
    assert "setup-not-run" in rules(planned({"spec": mpi_spec()}, **keys), "error")


def test_workers_get_the_jobs_variables_for_it_where_trainer_gives_them_only_to_the_launcher():
    spec = mpi_spec(worker={"container": {"command": ["/usr/sbin/sshd", "-De"]}})
    spec["mlPolicy"]["mpi"]["runLauncherAsNode"] = False
    keys = {"env": {"PIP_INDEX_URL": "mirror"}, "secretEnv": {"TOKEN": {"name": "index", "key": "token"}}}
    runtime = {"spec": spec, "env": {"TOKEN": "none"}}
    result = planned(runtime, command=["mpirun", "train"], setup="a", resourcesPerNode={GPU: 1}, **keys)
    run = result.jobs["j"].run
    of_worker = launch_rules.mpi_worker(run.runtime["spec"])["env"]
    of_job = run.job["spec"]["trainer"]["env"]
    assert len(of_job) == 2
    assert [pods.named(of_worker, each["name"]) for each in of_job] == of_job


@pytest.mark.parametrize("text", ["cp a $(TARGET)/lib", 'true\necho "it\'s" "$(TARGET)" "it\'s"'])
def test_a_reference_in_kubernetes_spelling_is_refused_as_the_shell_would_go_on_without_it(text):
    [finding] = planned(setup=text, **COMMAND).findings
    assert (finding.severity, finding.dotted_path) == ("error", "jobs.j.setup")
    assert "${TARGET}" in finding.remedy


@pytest.mark.parametrize(
    "text",
    [
        "make CC='$(CXX)' -I'$(TOP)'",
        'make "CC=\\$(CXX)"',
        "echo $((GPUS)) $(R RHOME) $(pwd)",
        "# not $(LR)\ntrue",
    ],
)
def test_the_shells_own_brackets_are_not(text):
    assert planned(setup=text, **COMMAND).findings == []


@pytest.mark.parametrize(
    "keys",
    [{}, {"podSpec": {"containers": [{"name": "node", **COMMAND}]}}, {**COMMAND, "env": {"log.level": "1"}}],
)
def test_a_setup_that_would_not_run_is_refused(keys):
    [finding] = planned(setup="a", **keys).findings
    assert (finding.rule, finding.severity, finding.dotted_path) == ("setup-not-run", "error", "jobs.j.setup")


def test_too_long_a_text_is_refused_and_a_credential_warned_of():
    assert rules(planned(setup="x" * 30_001, **COMMAND)) == {"invalid-value"}
    assert rules(planned(setup="pip install -i https://me:q7Zk2Xw9@example.com a", **COMMAND)) == {
        "literal-credential"
    }


@pytest.fixture
def sft(tmp_path):
    with ScriptedJob(tmp_path) as scripted:
        yield scripted


@pytest.mark.parametrize("shell", ["/bin/sh", "bash"])
def test_it_runs_once_before_all_copies_of_the_command(sft, shell):
    command = sh('cat prepared; echo "${TRAINSTACK_SETUP-}${LEFT-}"')
    pod = sft.start(command, copies=2, shell=shell, setup="echo once >>prepared; export LEFT=1; cd /")
    assert (pod.status(), pod.read("out").split()) == (0, ["once"] * 2)


@pytest.mark.parametrize(
    ("setup", "code"), [("exit 7", 7), ("false\ntrue", 1), ("false | cat", 1), ("absent", 127)]
)
def test_its_failure_ends_the_pod_at_once_and_is_named(sft, setup, code):
    pod = sft.start(sh("echo trained"), setup=setup, hold_seconds=600, has_workspace=True, restarts_free=True)
    assert (pod.status(), pod.read("out")) == (SETUP_STATUS, "")
    assert pod.read("message") == f"trainstack: the setup ended with exit status {code}\n"


def test_sigterm_ends_it_and_is_no_success_and_no_failure_of_its_own(sft):
    pod = sft.start(sh("echo trained"), setup="echo began; sleep 600", restarts_free=True).says("began")
    pod.process.send_signal(signal.SIGTERM)
    assert (pod.status(), pod.read("out"), pod.read("message")) == (143, "began\n", "")


def test_its_time_does_not_count_against_the_first_progress(sft):
    pod = sft.start(
        sh("sleep 0.5; echo step"), setup="sleep 4", progress={"every": "1m", "firstWithin": "2s"}
    )
    assert pod.status() == 0
