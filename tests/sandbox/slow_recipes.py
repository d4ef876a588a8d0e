"""torchtune, DeepSpeed and Open MPI 5, whose environments are too large for `make test`. Run by `make recipes`."""

import json
import re
import subprocess
from dataclasses import replace

import pytest

from training import PROGRAMS, SHARED, Training, job, mpi_job
from trainstack.sandbox.images import BY_NAME
from trainstack.sandbox.install import environment_prefix

#: The vocabulary is the bytes and the special tokens. QLoRA's blocks have to fit each shard.
SIZES = {
    "vocab_size": 320,
    "num_layers": 1,
    "num_heads": 2,
    "num_kv_heads": 2,
    "embed_dim": 256,
    "intermediate_dim": 256,
    "max_seq_len": 512,
}


def tune_job(component, *args, **keys):
    """The recipe's own command, with arguments for a tiny model on a CPU."""
    model = [
        f"model._component_=torchtune.models.qwen2.{component}",
        *(f"model.{k}={v}" for k, v in SIZES.items()),
    ]
    training = [
        "device=cpu",
        "tokenizer.special_tokens_path=/workspace/model/tokenizer.json",
        "dtype=fp32",
        "seed=0",
        "batch_size=1",
        "max_steps_per_epoch=10",
        "optimizer.lr=0.003",
    ]
    env = {"PYTHONPATH": "/app/cpu_only", "HF_HUB_OFFLINE": "1"}
    return job("torchtune-qwen2.5-1.5b", args=[*model, *training, *args], env=env, workspace=SHARED, **keys)


LORA = ["model.lora_rank=4", "gradient_accumulation_steps=1", "lr_scheduler.num_warmup_steps=1"]
JOBS = {
    "mpi5": mpi_job("mpi"),
    "deepspeed": job("deepspeed", "mpirun", "python", "fit_deepspeed.py", gpus=2),
    "full": tune_job("qwen2", numNodes=1, gpus=2),
    "lora": tune_job("lora_qwen2", *LORA),
    "qlora": tune_job("lora_qwen2", *LORA, "model.quantize_base=True", numNodes=1),
    "sharded-qlora": tune_job("lora_qwen2", *LORA, "model.quantize_base=True"),
    "dora": tune_job("lora_qwen2", *LORA, "model.use_dora=True", numNodes=1),
}


@pytest.fixture(scope="module")
def training(start_sandbox, tmp_path_factory):
    # In place of the initializers' downloads: an image that copies its files into the workspace.
    downloads = tmp_path_factory.mktemp("downloads")
    python = environment_prefix(BY_NAME["torchtune"].source) / "bin/python"
    subprocess.run([python, PROGRAMS / "tiny_qwen.py", downloads / "files", json.dumps(SIZES)], check=True)
    (downloads / "bin").mkdir()
    (downloads / "bin/entrypoint").write_text(
        "#!/bin/sh\ncase $HOSTNAME in *-model-*) part=model;; *) part=dataset;; esac\n"
        f'cp -r "{downloads}/files/$part" /workspace\n'
    )
    (downloads / "bin/entrypoint").chmod(0o755)
    mpi4 = BY_NAME["mpi"].source
    mpi5 = replace(
        mpi4, name="mpi5", conda=tuple(re.sub("^openmpi.*", "openmpi=5", each) for each in mpi4.conda)
    )
    images = {"*-initializer": downloads, "mpioperator/openmpi": environment_prefix(mpi5)}
    return Training.start(start_sandbox, tmp_path_factory.mktemp("project"), JOBS, images=images)


def test_open_mpi_5_runs_ranks_on_both_pods_with_the_jobs_variables(training):
    training.assert_mpi_job("mpi5", version=5)


def test_deepspeed_ranks_learn_together(training):
    results = training.results("deepspeed")
    print(*results, sep="\n")
    assert (
        sorted(each["host"] for each in results)
        == ["deepspeed-launcher-0-0"] * 2 + ["deepspeed-node-0-0"] * 2
    )
    assert [each["weights"] for each in results] == [pytest.approx([1, 2, 3, 4], abs=0.01)] * 4


@pytest.mark.parametrize("name", ["full", "lora", "qlora", "sharded-qlora", "dora"])
def test_torchtune_lowers_the_loss_and_saves_to_the_workspace(training, name):
    training.results(name)
    [claim] = (folder for key, folder in training.box.claims().items() if key.startswith(f"research/{name}-"))
    [log] = (claim / "output/logs").glob("*.txt")
    losses = [float(text) for text in re.findall(r"loss:(\S+)", log.read_text())]
    saved = sorted(file.name for file in (claim / "output/epoch_0").glob("*.safetensors"))
    print(f"{name}: loss {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps; saved {saved}")
    assert losses[-1] < losses[0] - 0.5
    assert "model-00001-of-00001.safetensors" in saved
    assert ("adapter_model.safetensors" in saved) == (name != "full")
