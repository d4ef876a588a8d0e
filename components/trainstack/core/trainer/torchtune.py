"""Trainer's special case for the command `tune run`: it picks a config from the runtime's name."""

from collections.abc import Iterator

from trainstack.core.findings import KeyPath
from trainstack.core.trainer import policies
from trainstack.core.trainer.build import TRAINER_PATH, Build

MODELS = ("llama3.2-1b", "llama3.2-3b", "llama3.3-70b", "qwen2.5-1.5b")
_MULTI_NODE_MODEL = "llama3.3-70b"
_MANAGED_ARGUMENTS = ("output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir")


def model_of(runtime_name: str) -> str | None:
    model = runtime_name.partition("-")[2]
    return model if model in MODELS else None


def _enabled(args: list[str], setting: str) -> bool:
    pairs = (arg.partition("=") for arg in args)
    return any(setting in name and value.strip().lower() == "true" for name, _, value in pairs)


def refusals(build: Build) -> Iterator[tuple[KeyPath, str, str]]:
    trainer = build.trainer or {}
    model = model_of(build.job["spec"]["runtimeRef"]["name"])
    nodes, args = trainer.get("numNodes", 1), trainer.get("args", [])
    nodes_path, args_path = (*TRAINER_PATH, "numNodes"), (*TRAINER_PATH, "args")
    if not model:
        remedy = f"name the runtime torchtune-MODEL, with one of {', '.join(MODELS)}; or give a full command"
        yield ("spec", "runtimeRef", "name"), "`tune run` takes its model from the runtime's name", remedy
    elif nodes > 1 and model != _MULTI_NODE_MODEL:
        yield nodes_path, f"Trainer tunes {model} on one node only", "set numNodes to 1"
    if build.release.textual_process_count and "numNodes" not in trainer:
        yield TRAINER_PATH, "the webhook panics on numProcPerNode without numNodes", "set numNodes"
    qlora = _enabled(args, "model.quantize_base") and not _enabled(args, "model.use_dora")
    one_device = (
        trainer.get("numProcPerNode") == 1 or policies.counted_gpus(policies.consulted_resources(build)) == 1
    )
    if qlora and nodes == 1 and model and model.startswith("qwen"):
        yield args_path, f"QLoRA is not available for {model}", "remove model.quantize_base"
    elif qlora and nodes == 1 and model and model.startswith("llama3.2") and not one_device:
        yield args_path, f"QLoRA of {model} runs on one GPU only", "ask for one GPU"
    if build.release.strict_inputs:
        if nodes > 1 and (qlora or any("model.lora_attn_modules" in arg for arg in args)):
            yield nodes_path, "LoRA runs on one node only", "set numNodes to 1"
        for index, arg in enumerate(args):
            if (key := arg.partition("=")[0]) in _MANAGED_ARGUMENTS:
                yield (*args_path, index), f"{key} belongs to the runtime", "remove the argument"
