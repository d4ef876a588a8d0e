"""Trains with DDP until the fault in FAULT, and after a restart goes on from its checkpoint for a few steps.

In the folder OUTPUT, it waits for the file `fault`, and makes `resumed` once it has trained on.
"""

import os
import signal
import time
from pathlib import Path

fault, folder, rank = os.environ["FAULT"], Path(os.environ["OUTPUT"]), int(os.environ["RANK"])
checkpoint = folder / "checkpoint.pt"


def strike() -> None:
    """Bring about the fault, if it is one of the program's. All but one are in the rank that does not log."""
    if fault == "all-ranks-sleep" or (fault == "rank-sleeps" and rank == 1):
        time.sleep(3600)
    if fault == "rank-stopped" and rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    if fault.startswith("crash") and rank == 1:
        raise RuntimeError("a true crash")
    while fault == "noise":
        print("retrying the data server")
        time.sleep(0.2)


def train() -> None:
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    first = 0
    if checkpoint.exists():
        first, weights = torch.load(checkpoint)
        model.load_state_dict(weights)
    elif fault == "start-never-ends":
        torch.distributed.barrier()
        if rank == 0:
            torch.save((1, model.state_dict()), checkpoint)
        time.sleep(3600)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(first, first + 3 if first else 1_000_000):
        optimizer.zero_grad()
        model(torch.randn(8, 2)).square().mean().backward()
        optimizer.step()
        if rank == 0:
            torch.save((step + 1, model.state_dict()), folder / "next.pt")
            (folder / "next.pt").replace(checkpoint)
            print("step", step)
            if first and step == first:
                (folder / "resumed").touch()
        # The benchmark asks for the fault. Both ranks must see that at the same step.
        is_due = torch.tensor(int(not first and (folder / "fault").exists()))
        torch.distributed.broadcast(is_due, 0)
        if is_due:
            strike()
        time.sleep(0.25)
    torch.distributed.destroy_process_group()


train()
