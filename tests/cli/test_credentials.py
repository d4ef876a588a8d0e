"""A credential that is written out gets a warning, and no output has it."""

import time

import pulumi
import pytest

import trainstack
from builders import cluster, job, plan, replicated, runtime, runtime_spec, train_job
from made_up_cluster import Objects, compared, deployed, errors
from trainstack.kube import documents
from trainstack.live.reader import Reader

VALUE = "q7Zk2Xw9Lm4Pv8Rt1Yb6Nc3Hd5Jf0GsAeUi"
NAMES = "HF_TOKEN HF_TOKEN_READ GITHUB_PAT WANDB_KEY DB_PASS PGPASSWORD TOKEN_FOR_HUB MY_KEY apiKey"
COMMANDS = [
    f"git clone https://{VALUE}@github.com/a/b",
    f"pip install -i https://me:{VALUE}@example.com/simple x",
    f"wandb login {VALUE}",
    f"wandb login --relogin {VALUE}",
    f"train --wandb_key {VALUE}",
    f"train --hub.token={VALUE}",
    f"env HF_TOKEN_WRITE={VALUE} train",
    f"docker login -u me -p {VALUE}",
    f"curl -u me:{VALUE} example.com",
    f"aws configure set aws_secret_access_key {VALUE}",
]
TEXTS = [
    *(
        prefix + VALUE
        for prefix in ("hf_", "ghp_", "glpat-", "sk-", "sk-ant-", "xoxb-", "Authorization: Basic ")
    ),
    f'{{"api_key": "{VALUE}"}}',
    f"https://example.com/data?sv=1&sig={VALUE}",
]
WRITTEN = [
    *({"env": {name: VALUE}} for name in NAMES.split()),
    *({"env": {"EXTRA": text}} for text in TEXTS),
    *({"command": command.split()} for command in COMMANDS),
    *({"command": ["sh", "-c", f"{command} && train"]} for command in COMMANDS),
    {"env": {"AWS_SECRET_ACCESS_KEY": f"/{VALUE}/x2Y"}},
    {"podSpec": {"containers": [{"name": "node", "env": [{"name": "MY_KEY", "value": VALUE}]}]}},
    {"initializer": {"model": {"storageUri": "hf://a/b", "env": {"HF_TOKEN": VALUE}}}},
]


@pytest.fixture
def outputs(cli, tmp_path):
    """All that `plan` prints of a job with these keys, in every format."""

    def run(keys):
        old, new = tmp_path / "old.yaml", tmp_path / "new.yaml"
        old.write_text(documents.dump([cluster(jobs={"j": job()})]))
        new.write_text(documents.dump([cluster(jobs={"j": job(**keys)})]))
        runs = [
            cli("plan", *files, "--expand", "--format", form)
            for files in ([new], [new, "--base", old], [old, "--base", new])
            for form in ("text", "json", "markdown")
        ]
        return "".join(each.out + each.err for each in runs)

    return run


@pytest.mark.parametrize("keys", WRITTEN, ids=str)
def test_a_credential_is_warned_of_and_never_printed(outputs, keys):
    [finding] = [f for f in plan(cluster(jobs={"j": job(**keys)})).findings if f.rule == "literal-credential"]
    assert (finding.severity, finding.path[2]) == ("warning", *keys)
    assert "secretEnv" in finding.remedy
    assert VALUE[:8] not in outputs(keys)


@pytest.mark.parametrize(
    "sweep",
    [{"DB_PASSWORD": ["hunter2x"]}, {"HF_TOKEN": [VALUE], "LR": [1, 2]}, {"A": [f"hf_{VALUE}"]}],
    ids=str,
)
def test_a_swept_credential_is_an_error_and_no_name_shows_it(outputs, sweep):
    result = plan(cluster(jobs={"j": job(sweep=sweep)}))
    assert {(f.rule, f.severity) for f in result.findings} == {("literal-credential", "error")}
    assert "secretEnv" in result.findings[0].remedy
    for ignore in ([], ["literal-credential"]):
        text = outputs({"sweep": sweep, "workspace": {}, "ignore": ignore}).lower()
        assert ("literal-credential]" in text) != bool(ignore)
        assert "j-xxxxx" in text
        assert "hunter2x" not in text
        assert VALUE[:6].lower() not in text


def test_a_submitted_sweep_of_a_credential_blocks_no_up():
    sweep = {"DB_PASSWORD": ["hunter2x"]}
    live = deployed(cluster(jobs={"a": job(sweep=sweep, ignore=["literal-credential"])}))
    data = cluster(jobs={"a": job(sweep=sweep)})
    assert errors(compared(data))
    assert not errors(compared(data, *live))


def test_a_job_with_a_swept_credential_keeps_its_name():
    assert list(plan(cluster(jobs={"a": job(sweep={"DB_PASSWORD": ["hunter2x"]})})).jobs) == [
        "a-db-password-hunter2x-t2pvz"
    ]


@pytest.mark.parametrize(
    "keys",
    [
        {"secretEnv": {"HF_TOKEN": VALUE}},
        {"env": f"HF_TOKEN={VALUE}"},
        {"env": {f"HF_TOKEN={VALUE}": None}},
        {"sweep": {"PASSWORD": [VALUE * 9] * 2}},
    ],
)
def test_an_error_does_not_quote_a_credential(outputs, keys):
    text = outputs(keys)
    assert "invalid-value" in text
    assert VALUE[:8] not in text


def test_ordinary_settings_are_no_credentials(outputs):
    pairs = (
        "MAX_TOKENS=4096 TOKENIZERS_PARALLELISM=false EOS_TOKEN=</s> PAD_TOKEN=eos TOKEN_BUDGET=10B TEXT_KEY=text_v2"
        " HF_TOKEN_PATH=/var/run/token SECRET_NAME=hub2prod FORWARD_PASS=fused TOKEN_DROP=1e-4 CACHE_KEY=9f8a7b6c5d"
        " HF_HUB_DISABLE_IMPLICIT_TOKEN=1 GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/key.json HF_TOKEN=$(OTHER)"
        " REPO=ssh://git@github.com/a/b DATA=abfss://container@account.example.com/x MODEL=hf_llama_3_8b"
    )
    env = dict(pair.split("=") for pair in pairs.split())
    script = "wandb login $KEY && train --token $HF_TOKEN --max_tokens 5"
    script += " --pad_token eos --input_key question --use_auth_token train.json"
    keys = {"env": env, "command": ["sh", "-c", script]}
    assert "literal-credential" not in outputs(keys)
    [report] = [each.report for each in plan(cluster(jobs={"j": job(**keys)})).jobs.values()]
    assert env.items() <= report.pod_sets[0].env.items()


def test_render_prints_what_is_applied_and_warns(cli, tmp_path):
    data = cluster(runtime={"recipe": "torch", "env": {"HF_TOKEN": VALUE}})
    (tmp_path / "c.yaml").write_text(documents.dump([data]))
    result = cli("render", tmp_path / "c.yaml")
    assert VALUE in result.out
    assert "runtimes.torch.env.HF_TOKEN" in result.err
    assert VALUE not in result.err


def test_the_previews_words_have_no_credential(register, monkeypatch):
    said = []
    for level in ("info", "warn"):
        monkeypatch.setattr(pulumi.log, level, said.append)
    # On a cluster that can be seen, and is empty, the job is a new one.
    monkeypatch.setattr("trainstack.engine.deployment.Reader", lambda api: Reader(Objects()))
    monkeypatch.setattr("trainstack.engine.deployment.Deployment._check_new_runs", lambda *_: None)
    keys = {"command": ["train", "--wandb_key", VALUE], "env": {"HF_TOKEN": pulumi.Output.secret(VALUE)}}
    register(lambda: trainstack.TrainingPlatform("p", cluster(jobs={"j": job(**keys)})))
    assert VALUE not in "".join(said)
    assert "runs `train --wandb_key '(hidden)'`" in "".join(said)
    assert "".join(said).count("literal-credential") == 1


@pytest.mark.parametrize("form", ["text", "json", "sarif", "github"])
@pytest.mark.parametrize("broken", ["", "\n  - [", "flow"])
def test_check_prints_no_credential(cli, tmp_path, form, broken):
    env = [{"name": "HF_TOKEN", "value": VALUE}, {"value": 8675309123, "name": "DB_PASSWORD"}]
    container = {"env": env[:1], "command": ["sh", "-c", f"wandb login {VALUE}; torchrun --nnodes=9 t.py"]}
    manifests = [runtime(runtime_spec(replicated(container=container))), train_job(), train_job("b", env=env)]
    text = "\n---\n".join(map(str, manifests)) if broken == "flow" else documents.dump(manifests)
    (tmp_path / "m.yaml").write_text(
        text.replace(f"value: {VALUE}", f"value: {VALUE}: x") if "[" in broken else text
    )
    result = cli("check", tmp_path / "m.yaml", "--format", form)
    assert result.status == 1
    assert VALUE[:8] not in result.out
    assert "8675309123" not in result.out


@pytest.mark.parametrize("unit", ["key=", "token=", "--key ", "login ", "a", "eyJ", "://a:", "sk-", "curl "])
def test_a_long_text_is_read_in_linear_time(unit):
    from trainstack import secrets

    start = time.process_time()
    secrets.concealed_settings("key " + unit * (200_000 // len(unit)))
    assert time.process_time() - start < 5
