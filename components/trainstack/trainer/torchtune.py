"""torchtune's models and arguments, and Trainer's special case for the bare command `tune run`."""

import re
from collections.abc import Iterator
from itertools import pairwise

from trainstack.findings import KeyPath
from trainstack.trainer import policies
from trainstack.trainer.build import TRAINER_PATH, Build

MODELS = ("llama3.2-1b", "llama3.2-3b", "llama3.3-70b", "qwen2.5-1.5b")
_MULTI_NODE_MODEL = "llama3.3-70b"
_MANAGED_ARGUMENTS = ("output_dir", "tokenizer.path", "tokenizer.merges_file", "checkpointer.checkpoint_dir")

_FAMILIES = (
    "llama|qwen|qwq|mistral|mixtral|ministral|gemma|phi|deepseek|falcon|gpt|olmo|smollm|granite|nemotron|"
    "glm|yi|bert|t5|bloom|pythia|vicuna|zephyr|starcoder|internlm|baichuan|kimi|mamba"
)
#: A family and its version, as in llama3.2, Llama-3.2 or llama3_2. Digits that lead up to a `b` are a size.
_FAMILY = re.compile(
    rf"(?<![a-z])((?:code|tiny)?(?:{_FAMILIES}))(?![a-uw-z])"
    r"(?:[-_.]?v?([0-9](?![0-9]*[bm])(?:\.[0-9](?![0-9]*[bm])|[-_][0-9](?![0-9.]*[bm]))?)(?![0-9.]*[0-9][bm]))?"
)
_SIZE = re.compile(r"(?<![a-z0-9])((?:[0-9]x)?[0-9]{1,4}(?:[._][0-9])?b|[0-9]{3}m)(?![a-z0-9])")
#: Settings that only a LoRA model or recipe takes, and the choice of such a model.
_LORA = re.compile(
    r"model\.(lora_\w+|apply_lora_to_\w+|use_dora|quantize_base)(?==)|save_adapter_weights_only(?==[Tt]rue)"
    r"|model(\._component_)?=[\w.]*\.q?[ld]ora_\w+"
)


def model_of(runtime_name: str) -> str | None:
    """The model of a name like torchtune-MODEL. Pinned runtimes are named by it, so it never changes."""
    model = runtime_name.partition("-")[2]
    return model if model in MODELS else None


def tuned_by(runtime_name: str) -> str:
    """The model that the torchtune recipe tunes under this name."""
    return model_of(runtime_name) or MODELS[0]


def names_another(text: str, model: str) -> bool:
    """Whether the text names a model's family, version or size, and that is not the given model's."""
    [(family, version)], size = _FAMILY.findall(model), model.rpartition("-")[2]
    text = text.lower()
    named = _FAMILY.findall(text)
    # A derived model bears two families' names, as in DeepSeek-R1-Distill-Qwen.
    versions = [re.sub("[-_]", ".", number) for name, number in named if name == family]
    sizes = [each.replace("_", ".") for each in _SIZE.findall(_FAMILY.sub("-", text))]
    return (
        bool(named and not versions)
        or not all(map(version.startswith, versions))
        or bool(sizes and size not in sizes)
    )


def model_choices(args: list[str]) -> list[str]:
    """The values of the arguments that replace the config or its model."""
    pairs = [arg.partition("=")[::2] for arg in args] + list(pairwise(args))
    return [value for key, value in pairs if value and key in ("--config", "model", "model._component_")]


def lora_setting(args: list[str]) -> str | None:
    """The first argument that asks for LoRA, QLoRA or DoRA."""
    for arg in args:
        if match := _LORA.match(arg):
            return match[0]
    return next((choice for choice in model_choices(args) if re.search("_q?[ld]ora", choice)), None)


def suited_to(command: list[str], args: list[str], *, one_process: bool) -> list[str]:
    """The recipe's command as it is, or in its LoRA form if the arguments ask for that.

    QLoRA and DoRA are settings of the LoRA config's model, so the arguments themselves turn them on.
    """
    if not lora_setting(args):
        return command
    config = command.index("--config") + 1
    settings = ["--config", command[config].removesuffix("_full") + "_lora", *command[config + 1 :]]
    if one_process and _enabled(args, "model.quantize_base"):
        # FSDP of PyTorch 2.9 fails on quantized weights in a group of one. This recipe takes no torchrun flags.
        return [*policies.TORCHTUNE_COMMAND, "lora_finetune_single_device", *settings]
    return [*command[: config - 2], "lora_finetune_distributed", *settings]


def trainer_picks_lora(build: Build) -> bool:
    """Whether Trainer completes a bare `tune run` with a LoRA recipe. It reads only the job's own args."""
    args = " ".join((build.trainer or {}).get("args", ()))
    quantized = "model.quantize_base" in args and "model.use_dora" not in args
    one_node = build.lead is not None and build.lead.count == 1
    return one_node and (quantized or "model.lora_attn_modules" in args)


def _enabled(args: list[str], setting: str) -> bool:
    pairs = (arg.partition("=") for arg in args)
    return any(setting in name and value.strip().lower() == "true" for name, _, value in pairs)


def refusals(build: Build) -> Iterator[tuple[KeyPath, str, str]]:
    """What Trainer's webhook refuses in a job whose command is a bare `tune run`: path, message and fix."""
    trainer = build.trainer or {}
    model = model_of(build.job["spec"]["runtimeRef"]["name"])
    default = build.lead.pods if build.lead and not build.release.needs_trainer_block else 1
    nodes, args = trainer.get("numNodes", default), trainer.get("args", [])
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
