"""Fits a line with DDP, a step every half second, until rank 0 finds /workspace/enough."""

import time
from pathlib import Path

import torch
from reporting import report

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
step, is_enough = 0, torch.zeros(1)
while not is_enough:
    step += 1
    # Each rank sees one feature, so only together do they find both weights.
    x = torch.zeros(32, 2)
    x[:, rank] = torch.randn(32)
    optimizer.zero_grad()
    (model(x).squeeze() - x @ torch.tensor([3.0, -2.0])).square().mean().backward()
    optimizer.step()
    if step == 50:
        report(training=True)
    if step >= 50:
        time.sleep(0.5)
        is_enough[0] = Path("/workspace/enough").exists()
        torch.distributed.broadcast(is_enough, 0)
report(weights=[round(weight, 2) for weight in model.module.weight[0].tolist()])
torch.distributed.destroy_process_group()
