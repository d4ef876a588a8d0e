"""Fits a line with DDP and momentum, and resumes from /workspace. A first run stalls at step STALL_AT."""

import os
import time
from pathlib import Path

import torch
from reporting import report

torch.distributed.init_process_group("gloo")
rank, checkpoint = torch.distributed.get_rank(), Path("/workspace/checkpoint.pt")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
first = 0
if checkpoint.exists():
    first, weights, momentum = torch.load(checkpoint)
    model.load_state_dict(weights)
    optimizer.load_state_dict(momentum)
for step in range(first, 40):
    if step and not first and step == int(os.environ.get("STALL_AT", 0)):
        report(stalled=step)
        time.sleep(600)
    # Each rank sees one feature, so only together do they find both weights.
    x = torch.zeros(8, 2)
    x[:, rank] = torch.randn(8, generator=torch.Generator().manual_seed(2 * step + rank))
    optimizer.zero_grad()
    (model(x).squeeze() - x @ torch.tensor([3.0, -2.0])).square().mean().backward()
    optimizer.step()
    if rank == 0:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").rename(checkpoint)
    torch.distributed.barrier()
report(rank=rank, first=first, weights=model.module.weight[0].tolist())
torch.distributed.destroy_process_group()
