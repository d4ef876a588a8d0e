"""Fits a line with DDP, and waits to be drained at each of the steps in DRAINS.

A rank that gets SIGTERM drops its connections, takes a while to end, and exits 0. So its peer crashes first.
"""

import os
import signal
import time
from pathlib import Path

import torch
from reporting import report


def leave(*_):
    os.closerange(3, 1024)
    time.sleep(float(os.environ["LEAVING_SECONDS"]))
    os._exit(0)


torch.distributed.init_process_group("gloo")
rank, checkpoint = torch.distributed.get_rank(), Path("/workspace/checkpoint.pt")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
first = 0
if checkpoint.exists():
    first, weights = torch.load(checkpoint)
    model.load_state_dict(weights)
for step in range(first, 40):
    if step > first and str(step) in os.environ["DRAINS"].split():
        signal.signal(signal.SIGTERM, leave)
        report(waiting=step)
        try:
            while True:
                torch.distributed.all_reduce(torch.zeros(1))
                time.sleep(0.2)
        except RuntimeError:
            Path(f"/workspace/crashed-{step}").touch()
            os._exit(1)
    x = torch.zeros(8, 2)
    x[:, rank] = torch.randn(8, generator=torch.Generator().manual_seed(2 * step + rank))
    model.zero_grad()
    (model(x).squeeze() - x @ torch.tensor([3.0, -2.0])).square().mean().backward()
    model.module.weight.data -= 0.3 * model.module.weight.grad
    if rank == 0:
        torch.save((step + 1, model.state_dict()), checkpoint)
    torch.distributed.barrier()
report(
    first=first, weights=model.module.weight[0].tolist(), crashes=len([*Path("/workspace").glob("crashed-*")])
)
torch.distributed.destroy_process_group()
