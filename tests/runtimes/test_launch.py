"""What the training container is started with: wrappers, text, cleared keys, and keys without effect."""

import copy
import os
import random
import signal
import subprocess
import sys
import time

import pytest
import yaml

import builders
from builders import GPU, check, cluster, job, plan, rules, runtime, runtime_spec, train_job
from trainstack.kube import documents, expansion
from trainstack.runtimes import launch_script
from trainstack.runtimes.launch_script import ScriptSettings
from trainstack.trainer import commands, templates, torchtune, wrappers

PYTHON = ["python3", "train.py"]
SECRET = {"name": "keys", "key": "token"}
SHELLS = pytest.mark.parametrize("shell", ["/bin/sh", "bash"])


def planned(recipe="torch", on_runtime=None, name="torch", **keys):
    """A plan with one job, `sft`, on the stock image unless it names another."""
    declared = {"pool": "h100", **({"recipe": recipe} if recipe else {}), **(on_runtime or {})}
    return plan(
        cluster(runtimes={name: declared}, jobs={"sft": {"team": "research", "runtime": name, **keys}})
    )


def container(result):
    """The training container as Trainer makes it, but for the variables."""
    run = result.jobs["sft"].run
    return templates.trainer(run.runtime["spec"]) | run.job["spec"]["trainer"]


def started(result):
    final = container(result)
    return wrappers.unwrap([*final.get("command", ()), *final.get("args", ())])


def errors(result):
    return [(f.rule, f.dotted_path) for f in result.findings if f.severity == "error"]


def kubelet(text, variables):
    """Kubernetes' expansion, byte by byte as it is written there."""
    data, out, at = text.encode(), b"", 0
    while at < len(data):
        following, end = data[at + 1 : at + 2], data.find(b")", at)
        if data[at : at + 1] != b"$" or not following:
            out, at = out + data[at : at + 1], at + 1
        elif following == b"(" and end > 0:
            value = variables.get(data[at + 2 : end].decode())
            out, at = out + (data[at : end + 1] if value is None else value.encode()), end + 1
        else:
            out, at = out + (b"$" if following == b"$" else b"$" + chr(following[0]).encode()), at + 2
    return out.decode(errors="replace")


# The wrappers


def start(shell, program, *args, copies=1, env=None):
    command = [sys.executable, "-uc", "import os, signal, sys, time\n" + program, *args]
    words, script = launch_script.through_variable(launch_script.wrap(command, copies, ScriptSettings()))
    env = {script["name"]: kubelet(script["value"], {}), **(env or {})}
    return subprocess.Popen(
        [shell, *(kubelet(word, {}) for word in words[1:4]), *words[4:]],
        env={**os.environ, "DMLC_TASK_ID": "2", **env},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGQUIT)],
    )


@SHELLS
@pytest.mark.parametrize("status", [0, 3, 130])
def test_arguments_stdin_and_status_pass_through(shell, status):
    args = ["", "a  b", "*", "$HOME", "'\"", "-n", "x\ny"]
    process = start(shell, f"print(sys.argv[1:], input()); sys.exit({status})", *args)
    assert process.communicate("fed\n", 20)[0] == f"{args} fed\n"
    assert process.returncode == status


@SHELLS
@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(
    ("sent", "own", "seen"),
    [("TERM", 0, 143), ("TERM", 7, 7), ("USR1", 0, 0), ("HUP", 0, 0), ("INT", 0, 0), ("QUIT", 0, 0)],
)
def test_a_signal_reaches_the_command_which_has_time_to_save(shell, copies, sent, own, seen):
    program = f"""
assert signal.getsignal(signal.SIG{sent}) != signal.SIG_IGN
def save(*_): time.sleep(0.2); os.write(1, b"saved\\n"); sys.exit({own})
signal.signal(signal.SIG{sent}, save); os.write(1, b"ready\\n"); time.sleep(30)"""
    process = start(shell, program, copies=copies)
    assert [process.stdout.readline() for _ in range(copies)] == ["ready\n"] * copies
    time.sleep(0.05)
    process.send_signal(getattr(signal, f"SIG{sent}"))
    assert process.communicate(timeout=20)[0] == "saved\n" * copies
    assert process.returncode == seen


@SHELLS
@pytest.mark.parametrize(("visible", "devices"), [("", "012"), ("4,5,7", "457")])
def test_each_xgboost_worker_has_its_own_id_and_device(shell, visible, devices):
    program = "os.write(1, '{DMLC_TASK_ID}:{CUDA_VISIBLE_DEVICES} '.format(**os.environ).encode())"
    process = start(shell, program, copies=3, env={"CUDA_VISIBLE_DEVICES": visible})
    assert sorted(process.communicate(timeout=20)[0].split()) == [
        f"{6 + i}:{d}" for i, d in enumerate(devices)
    ]
    assert process.returncode == 0


@SHELLS
def test_one_failing_xgboost_worker_fails_the_pod(shell):
    process = start(shell, "sys.exit(5) if os.environ['DMLC_TASK_ID'] == '7' else time.sleep(60)", copies=3)
    process.communicate(timeout=20)
    assert process.returncode == 5


@pytest.mark.parametrize(
    ("recipe", "on_runtime", "keys", "copies"),
    [
        ("torch", {}, {"command": PYTHON, "image": "a/b:1"}, 1),
        ("jax", {"command": PYTHON}, {"args": ["--fast"]}, 1),
        ("mpi", {}, {"command": ["mpirun", *PYTHON]}, 1),
        ("plain", {}, {"command": PYTHON}, 1),
        ("xgboost", {}, {"command": PYTHON}, 8),
        ("xgboost", {"command": PYTHON}, {"resourcesPerNode": {GPU: 2}}, 2),
        ("xgboost", {}, {"command": PYTHON, "resourcesPerNode": {"cpu": 2}}, 1),
        ("xgboost", {}, {"command": ["sh", "-c", "for i in 0 1; do DMLC_TASK_ID=$i w & done"]}, 1),
        ("torch", {}, {"command": ["python3", *["x"] * 127]}, 1),
        ("torch", {}, {"command": ["torchrun", "train.py"]}, None),
        ("torchtune", {}, {}, 1),
        ("torchtune", {}, {"image": "a/b:1"}, None),
        ("torch", {}, {"args": ["--for-the-entrypoint"]}, None),
        ("torch", {"command": PYTHON}, {"command": []}, None),
        ("torch", {}, {"command": PYTHON, "env": {"log.level": "1"}}, None),
        ("torch", {}, {"podSpec": {"containers": [{"name": "node", "command": PYTHON}]}}, None),
        ("plain", {}, {"command": PYTHON, "image": "a/b:1"}, None),
        ("plain", {"image": "a/b:1", "command": PYTHON}, {}, None),
        (None, {"spec": runtime_spec()}, {"command": PYTHON}, None),
    ],
)
def test_what_is_wrapped(recipe, on_runtime, keys, copies):
    result = planned(recipe, on_runtime, **keys)
    assert not errors(result)
    assert started(result).copies == copies
    if typed := keys.get("command", on_runtime.get("command")):
        assert started(result).command == [*typed, *keys.get("args", ())]


def test_jobs_of_one_size_do_not_share_their_changes():
    jobs = {"cleared": job(command=[], args=[]), "sft": job()}
    result = plan(cluster(runtime={"recipe": "torch", "command": PYTHON, "args": ["-v"]}, jobs=jobs))
    assert started(result) == ([*PYTHON, "-v"], 1)


def test_rules_read_through_the_wrapper():
    report = planned(command=PYTHON).jobs["sft"]
    checked = check(*report.run.manifests)
    build = checked.analyses.of(checked.jobs[0].job).predict(report.run.runtime, report.run.job)
    assert commands.read(build, build.lead).words == ("python3", "train.py")
    assert commands.counts_its_processes(build, build.lead)


# XGBoost and MPI


def test_xgboost_that_cannot_be_wrapped_is_reported_unless_it_has_one_gpu():
    assert rules(planned("xgboost", image="example.com/train:1"), "warning") == {"xgboost-workers-missing"}
    assert not rules(planned("xgboost", image="example.com/train:1", resourcesPerNode={GPU: 1}))
    spec = runtime_spec(
        builders.replicated(container={"resources": builders.resources(4)}), policy={"xgboost": {}}
    )
    assert rules(check(runtime(spec), train_job(command=PYTHON))) == {"xgboost-workers-missing"}
    assert not rules(check(runtime(spec), train_job(command=launch_script.wrap(PYTHON, 4, ScriptSettings()))))
    assert errors(planned(None, {"spec": spec}, command=PYTHON))


def test_xgboost_by_hand_gets_one_gpu_or_a_warning():
    shared = planned("xgboost", command=PYTHON).runtimes["torch"]
    assert templates.trainer(shared["spec"])["resources"]["limits"][GPU] == "1"
    assert not rules(check(shared, train_job(spec={"runtimeRef": {"name": "torch"}}, command=PYTHON)))
    chosen = planned("xgboost", {"resourcesPerNode": {GPU: 4}}, command=PYTHON)
    assert [(f.rule, f.severity) for f in chosen.findings] == [("xgboost-workers-missing", "warning")]


@pytest.mark.parametrize("recipe", ["mpi", "deepspeed"])
def test_the_launcher_configures_both_open_mpis(recipe):
    launcher = planned(recipe, numNodes=2).jobs["sft"].report.pod_sets[0]
    assert launcher.env["PRTE_MCA_prte_default_hostfile"] == launcher.env["OMPI_MCA_orte_default_hostfile"]
    assert "PRTE_MCA_prte_keep_fqdn_hostnames" not in launcher.env
    assert [value for name, value in launcher.env.items() if name.endswith("binding_policy")] == ["none"] * 2


def test_the_launcher_waits_for_its_own_name(tmp_path):
    spec = planned("mpi").jobs["sft"].run.runtime["spec"]
    *command, _, port = templates.pod(templates.jobs(spec)[0])["initContainers"][0]["command"]
    (tmp_path / "hostfile").write_text("sft-launcher-0-0.sft slots=4\n")
    (tmp_path / "getent").write_text(f'#!/bin/sh\ngrep -qs "$2" {tmp_path}/hosts\n')
    (tmp_path / "getent").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen([*command, tmp_path / "hostfile", port], env=env) as waiting:
        time.sleep(0.5)
        early = waiting.poll()
        (tmp_path / "hosts").write_text("sft-launcher-0-0.sft")
        assert (early, waiting.wait(10)) == (None, 0)


# torchtune


@pytest.mark.parametrize(
    "name",
    [
        *("torchtune-llama3.1-8b", "torchtune-7b", "llama3.2-3b", "my-torchtune-llama3.2-3b", "tune-mistral"),
        *("torchtune-qwen2.5-1.5b-lora", "torchtune-llama3-2-3b", "torchtune-llama2", "gemma2", "sft-135m"),
        *("torchtune-llama3.1-1b", "qwen", "torchtune-tinyllama", "acme-8x7b"),
    ],
)
def test_a_name_that_says_another_model_is_an_error_that_lists_the_models(name):
    result = planned("torchtune", name=name)
    assert errors(result) == [("torchtune-model-mismatch", f"runtimes.{name}")]
    assert all(model in result.findings[0].message for model in torchtune.MODELS)
    assert result.jobs["sft"].run


@pytest.mark.parametrize(
    "name",
    ["torchtune", "tune-a100-80gb", "delphi-v2", "torchtune-llama", "llama3.2-1b", "llama3-1b", "phil"],
)
def test_any_other_name_tunes_the_default(name):
    result = planned("torchtune", name=name)
    assert not errors(result)
    assert "llama3_2/1B_full" in started(result).command


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ({"initializer": {"model": {"storageUri": "hf://Qwen/Qwen2.5-7B"}}}, "initializer.model.storageUri"),
        ({"initializer": {"model": {"storageUri": "hf://me/Qwen2.5-1.5B-Instruct-v2"}}}, None),
        ({"initializer": {"model": {"storageUri": "s3://llama-team/7b"}}}, None),
        ({"args": ["--config", "llama3_1/8B_full"]}, "args"),
        ({"args": ["model._component_=torchtune.models.qwen2_5.qwen2_5_7b_base"]}, "args"),
        ({"args": ["model._component_=torchtune.models.qwen2_5.qwen2_5_1_5b_base"]}, None),
    ],
)
def test_a_job_may_not_swap_the_model_that_its_runtime_names(keys, path):
    expected = [("torchtune-model-mismatch", f"jobs.sft.{path}")] if path else []
    assert errors(planned("torchtune", name="torchtune-qwen2.5-1.5b", **keys)) == expected


def test_another_model_takes_a_command_and_a_download():
    own = {"command": ["tune", "run", "full_finetune_distributed", "--config", "llama3_1/8B_full"]}
    download = {"model": {"storageUri": "hf://meta-llama/Llama-3.1-8B"}}
    assert not errors(planned("torchtune", own, "torchtune-llama3.1-8b", initializer=download))
    assert errors(planned("torchtune", own, "torchtune-llama3.1-8b"))


@pytest.mark.parametrize("setting", ["model.lora_rank=8", "model.quantize_base=True", "model.use_dora=True"])
def test_lora_arguments_get_the_lora_recipe_or_an_error(setting):
    name, args = "torchtune-llama3.2-3b", {"args": ["epochs=1", setting]}
    for result in (planned("torchtune", args, name), planned("torchtune", name=name, **args)):
        assert not errors(result)
        assert "lora_finetune_distributed --config llama3_2/3B_lora " in " ".join(started(result).command)
    assert "full_finetune_distributed" in started(planned("torchtune", args, name, args=[])).command
    ignored = [("torchtune-lora-ignored", "jobs.sft.args")]
    assert errors(planned("torchtune", args, name, command=["tune", "run"])) == ignored
    full = ["tune", "run", "full_finetune_single_device", "--config", "llama3_2/3B_full_single_device"]
    assert errors(planned("torchtune", name=name, command=full, **args)) == ignored


def test_qlora_on_one_gpu_gets_the_recipe_for_one_device():
    result = planned("torchtune", args=["model.quantize_base=True"], resourcesPerNode={GPU: 1})
    assert started(result).command[:5] == [
        "tune",
        "run",
        "lora_finetune_single_device",
        "--config",
        "llama3_2/1B_lora",
    ]


def test_trainer_itself_picks_lora_for_a_bare_tune_run():
    keys = {"command": ["tune", "run"], "args": ["model.lora_attn_modules=[q_proj]"]}
    result = planned("torchtune", name="torchtune-llama3.2-1b", **keys)
    assert not errors(result)
    assert container(result)["command"] == ["tune", "run"]


# Keys and text


def test_an_empty_list_clears_what_it_would_inherit():
    own = {"command": ["torchrun", "base.py"], "args": ["--dry-run"]}
    assert started(planned("torch", own, args=[])).command == own["command"]
    assert started(planned("torch", own, command=[])).command == own["args"]
    spec = runtime_spec(builders.replicated(container=own))
    assert started(planned(None, {"spec": spec, "args": []})).command == own["command"]


def node(**keys):
    return {"podSpec": {"containers": [{"name": "node", **keys}]}}


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ({"image": ""}, "image"),
        ({"env": {"A": "1"}, "secretEnv": {"A": SECRET}}, "env.A"),
        ({"image": "a/b:1", **node(image="a/b:2")}, "image"),
        ({"args": ["a"], **node(args=["b"])}, "args"),
        ({"secretEnv": {"A": SECRET}, **node(env=[{"name": "A", "value": "1"}])}, "secretEnv.A"),
    ],
)
def test_a_key_without_effect_is_an_error_and_the_job_still_renders(keys, path):
    for result, owner in ((planned(**keys), "jobs.sft"), (planned("torch", keys), "runtimes.torch")):
        assert errors(result) == [("launch-setting-ignored", f"{owner}.{path}")]
        assert result.jobs["sft"].run


def test_more_keys_without_effect():
    for recipe in ("jax", "xgboost", "plain"):
        result = planned(recipe, command=PYTHON, numProcPerNode=8)
        assert errors(result) == [("launch-setting-ignored", "jobs.sft.numProcPerNode")]
    source = {"storageUri": "hf://a/b", "env": {"A": "1"}, "secretEnv": {"A": SECRET}}
    assert errors(planned(initializer={"model": source}))[0][1] == "jobs.sft.initializer.model.env.A"
    stepless = runtime_spec(builders.replicated(step=None), policy={})
    assert ("launch-setting-ignored", "runtimes.torch.command") in errors(
        planned(None, {"spec": stepless, "command": PYTHON})
    )


def random_texts():
    rng = random.Random(0)
    return [
        "".join(rng.choices(["$", "$", "(", ")", "A", "$(A)", "é"], k=rng.randint(0, 8))) for _ in range(5000)
    ]


def test_any_text_arrives_as_typed_and_import_reverses_that():
    for text in random_texts():
        assert kubelet(expansion.escape(text), {}) == text
        typed = expansion.unescape(text, {"A"})
        if typed is not None and "$é" not in text:
            assert kubelet(expansion.escape(typed), {"A": "1"}) == kubelet(text, {"A": "1"}), text


def test_dollars_are_escaped_wherever_a_user_types_them():
    typed, arrives = "pa$$word $(echo $$) $(A) $$(A)", "pa$$word $(echo $$) 1 $$(A)"
    keys = {"command": [typed], "args": [typed], "env": {"B": typed}}
    for result in (planned(**keys), planned("torch", keys)):
        texts = [*started(result).command, result.jobs["sft"].report.pod_sets[0].env["B"]]
        assert [kubelet(text, {"A": "1"}) for text in texts] == [arrives] * 3
    run = planned(initializer={"model": {"storageUri": "hf://a/b", "env": {"B": typed}}}).jobs["sft"].run
    assert kubelet(run.job["spec"]["initializer"]["model"]["env"][0]["value"], {"A": "1"}) == arrives


def imported(cli, tmp_path, manifests):
    (tmp_path / "in.yaml").write_text(documents.dump(copy.deepcopy(manifests)))
    result = cli("import", tmp_path / "in.yaml")
    assert "changed: " not in result.err
    return plan(yaml.safe_load(result.out))


@pytest.mark.parametrize("recipe", ["torch", "xgboost", "mpi"])
def test_import_of_a_render_starts_the_same_command(cli, tmp_path, recipe):
    before = planned(recipe, numNodes=2, command=["echo", "$$ $(date) $é"], env={"A": "$$"})
    after = imported(cli, tmp_path, before.jobs["sft"].run.manifests)
    assert not errors(after)
    assert container(after) == container(before)


def test_import_keeps_an_escaped_reference_as_it_is(cli, tmp_path):
    env = [{"name": "A", "value": "$$1"}, {"name": "B", "value": "$$(A)"}]
    after = imported(
        cli, tmp_path, [runtime(), train_job("sft", command=["echo", "$$(A)"], args=["$$"], env=env)]
    )
    assert [kubelet(word, {"A": "1"}) for word in started(after).command] == ["echo", "$(A)", "$"]
    assert after.jobs["sft"].report.pod_sets[0].env["B"] == "$$(A)"


def test_a_mig_job_in_a_pool_with_whole_gpus_too_runs_a_process_for_each_slice():
    data = cluster(jobs={"a": job(resourcesPerNode={"nvidia.com/mig-1g.10gb": 1, "cpu": 4})})
    data["pools"]["h100"]["allocatable"]["nvidia.com/mig-1g.10gb"] = 14
    result = plan(data)
    assert result.jobs["a"].run.job["spec"]["trainer"]["numProcPerNode"] == 1
    assert not rules(result, "error")
