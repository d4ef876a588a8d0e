"""Trains a small character-level language model on every rank that torchrun starts.

A run that is interrupted resumes from its checkpoint, and ends with the same weights as one that is not.
"""

import codecs
import contextlib
import hashlib
import io
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

STEPS = int(os.environ.get("STEPS", "200"))
LEARNING_RATE = float(os.environ.get("LR", "3e-3"))
#: Seconds to wait after each step, to leave time for interrupting the run.
STEP_PAUSE = float(os.environ.get("STEP_PAUSE", "0"))
SAVE_EVERY = int(os.environ.get("SAVE_EVERY", "20"))
CHECKPOINT = Path(os.environ.get("CHECKPOINT", "/workspace/checkpoint.pt"))

CONTEXT = 12
BATCH = 32


def corpus() -> str:
    """The Zen of Python, which needs no download."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return codecs.decode(this.s, "rot13")


def new_model(letters: int) -> nn.Module:
    """Predicts a character from the CONTEXT before it. Every rank starts with the same weights."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(letters, 16),
        nn.Flatten(),
        nn.Linear(16 * CONTEXT, 128),
        nn.GELU(),
        nn.Linear(128, letters),
    )


def batch(tokens: torch.Tensor, step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """This rank's examples. They follow from the step, so a resumed run sees the same ones."""
    windows = tokens.unfold(0, CONTEXT + 1, 1)
    generator = torch.Generator().manual_seed(step)
    picks = torch.randint(len(windows), (dist.get_world_size(), BATCH), generator=generator)
    own = windows[picks[dist.get_rank()]]
    return own[:, :-1], own[:, -1]


def average(tensor: torch.Tensor) -> None:
    """Replace a tensor by its mean over the ranks."""
    dist.all_reduce(tensor)
    tensor /= dist.get_world_size()


def save(state: dict[str, object]) -> None:
    """Through a rename, so that a kill never leaves half a checkpoint."""
    draft = CHECKPOINT.with_suffix(".draft")
    torch.save(state, draft)
    draft.replace(CHECKPOINT)


def main() -> None:
    dist.init_process_group("gloo")
    torch.set_num_threads(1)
    rank = dist.get_rank()
    text = corpus()
    letters = sorted(set(text))
    tokens = torch.tensor([letters.index(letter) for letter in text])
    model = new_model(len(letters))
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)

    done = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    beginning = f"resumes after step {done}" if done else "starts"
    print(f"rank {rank} of {dist.get_world_size()} {beginning}", flush=True)

    for step in range(done + 1, STEPS + 1):
        inputs, targets = batch(tokens, step)
        loss = nn.functional.cross_entropy(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        # Not DistributedDataParallel: it regroups its sums after a first step, which a resume would shift.
        for tensor in (loss.detach(), *(parameter.grad for parameter in model.parameters())):
            average(tensor)
        optimizer.step()
        if rank == 0:
            is_checkpoint = step % SAVE_EVERY == 0 or step == STEPS
            if is_checkpoint:
                save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()})
            if is_checkpoint or step == 1:
                print(f"step {step} loss {loss.item():.4f}", flush=True)
        time.sleep(STEP_PAUSE)

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print(f"rank {rank} weights {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}", flush=True)
    if rank == 0:
        print(f"checkpoint {CHECKPOINT}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
