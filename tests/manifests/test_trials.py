"""TrainJobs inside Katib Experiments."""

import pytest

from builders import GPU, manifest, node, runtime, train_job
from trainstack.kube import documents

RATE = "${trialParameters.rate}"


def trial(metadata=None, **trainer):
    job = train_job(**{"command": ["torchrun", "train.py", f"--lr={RATE}"], **trainer})
    return {**job, "metadata": metadata or {}}


def experiment(name="sweep", reference="lr", **source):
    template = {"trialParameters": [{"name": "rate", "reference": reference}], **source}
    spec = {"parameters": [{"name": "lr"}], "trialTemplate": template}
    return manifest("kubeflow.org/v1beta1", "Experiment", name, {"namespace": "research"}, spec=spec)


def in_config_map(job):
    source = {"configMapName": "trials", "configMapNamespace": "kubeflow", "templatePath": "job.yaml"}
    data = {"job.yaml": documents.dump([job])}
    return experiment(configMap=source), manifest(
        "v1", "ConfigMap", "trials", {"namespace": "kubeflow"}, data=data
    )


@pytest.fixture
def checked(cli, tmp_path):
    """The jobs, and each error's rule with the text of its line."""

    def run(*manifests):
        text = documents.dump([runtime(), node("a"), *manifests])
        (tmp_path / "all.yaml").write_text(text)
        result = cli("check", tmp_path / "all.yaml", "--format", "json").json()
        errors = [each for each in result["findings"] if each["severity"] == "error"]
        return result["jobs"], [
            (each["rule"], text.splitlines()[each["line"] - 1].strip()) for each in errors
        ]

    return run


@pytest.mark.parametrize("nest", [lambda job: [experiment(trialSpec=job)], in_config_map])
def test_a_trial_is_checked_as_a_job_at_its_own_lines(checked, nest):
    [job], errors = checked(*nest(trial()))
    assert (job["name"], job["namespace"], job["verdict"], errors) == (
        "sweep-xxxxxxxx",
        "research",
        "starts",
        [],
    )
    [job], errors = checked(*nest(trial(resourcesPerNode={"requests": {GPU: 3}})))
    assert job["verdict"] == "never"
    assert ("invalid-resources", f"{GPU}: 3") in errors


def test_a_searched_amount_is_unknown(checked):
    [job], errors = checked(experiment(trialSpec=trial(resourcesPerNode={"limits": {GPU: RATE}})))
    assert (job["verdict"], errors) == ("unknown", [])


def test_a_searched_number_works_only_from_a_config_map(checked):
    [job], errors = checked(*in_config_map(trial(numNodes=RATE)))
    assert (job["verdict"], errors) == ("unknown", [])
    [job], errors = checked(experiment(trialSpec=trial(numNodes=RATE)))
    assert (job["verdict"], errors) == ("never", [("invalid-trial-template", f"numNodes: {RATE}")])


@pytest.mark.parametrize(
    ("faulty", "line"),
    [
        (experiment(trialSpec=trial({"name": "mine"})), "name: mine"),
        (experiment(trialSpec=trial(args=["${trialParameters.rat}"])), "- ${trialParameters.rat}"),
        (experiment(trialSpec=trial(command=["torchrun", "train.py"])), "- name: rate"),
        (experiment(trialSpec=trial(), reference="rate"), "reference: rate"),
    ],
)
def test_what_katib_refuses(checked, faulty, line):
    [job], errors = checked(faulty)
    assert (job["verdict"], errors) == ("never", [("invalid-trial-template", line)])


@pytest.mark.parametrize(
    "source", [{"trialSpec": {"kind": "Job"}}, {"trialSpec": "x"}, {"configMap": {}}, {}]
)
def test_other_experiments_are_passed_over(checked, source):
    assert checked(experiment(**source)) == ([], [])


def test_import_leaves_the_trials_to_katib(cli, tmp_path):
    (tmp_path / "all.yaml").write_text(documents.dump([runtime(), experiment(trialSpec=trial())]))
    result = cli("import", tmp_path / "all.yaml")
    assert documents.parse(result.out, "out")[0]["jobs"] == {}
    assert "Experiment" in result.err
