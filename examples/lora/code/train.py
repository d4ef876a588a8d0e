"""Fine-tunes a language model with LoRA, resumes from its last checkpoint, and leaves the adapter in the workspace."""

import codecs
import contextlib
import io
import os
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

CHECKPOINTS, ADAPTER = Path("/workspace/checkpoints"), "/workspace/adapter"
CONTEXT = 16


def examples(model: str) -> list[dict[str, list[int]]]:
    """Windows of the Zen of Python, which needs no download. Put your own data here."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    tokens = AutoTokenizer.from_pretrained(model)(codecs.decode(this.s, "rot13"))["input_ids"]
    windows = (tokens[start : start + CONTEXT] for start in range(len(tokens) - CONTEXT))
    return [{"input_ids": window, "labels": window} for window in windows]


def last_checkpoint() -> str | None:
    """The newest checkpoint that is whole. A drain may have cut a later one short."""
    whole = [
        each.parent for each in CHECKPOINTS.glob("checkpoint-*/trainer_state.json") if each.stat().st_size
    ]
    newest = max(whole, key=lambda folder: int(folder.name.removeprefix("checkpoint-")), default=None)
    return newest and str(newest)


def main() -> None:
    set_seed(0)
    name, has_gpu = os.environ["MODEL"], torch.cuda.is_available()
    lora = LoraConfig(
        task_type="CAUSAL_LM", r=int(os.environ.get("LORA_RANK", "8")), target_modules="all-linear"
    )
    settings = TrainingArguments(
        output_dir=str(CHECKPOINTS),
        max_steps=int(os.environ["STEPS"]),
        learning_rate=float(os.environ["LR"]),
        per_device_train_batch_size=4,
        logging_steps=5,
        save_steps=5,
        save_total_limit=2,
        use_cpu=not has_gpu,
        ddp_backend="nccl" if has_gpu else "gloo",
        ddp_find_unused_parameters=False,
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(name), lora)
    trainer = Trainer(model, settings, train_dataset=examples(name))
    checkpoint = last_checkpoint()
    beginning = f"resumes from {checkpoint}" if checkpoint else "starts"
    print(f"rank {settings.process_index} of {settings.world_size} {beginning}", flush=True)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model(ADAPTER)


if __name__ == "__main__":
    main()
