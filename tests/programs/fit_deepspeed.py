"""Fits a line under ZeRO stage 2. DeepSpeed finds its peers through MPI."""

import socket

import deepspeed
import torch
from reporting import report

# On a CPU it would spend minutes compiling this, and need a compiler.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(0)
model = torch.nn.Linear(4, 1, bias=False)
config = {
    "train_micro_batch_size_per_gpu": 8,
    "zero_optimization": {"stage": 2},
    "zero_allow_untested_optimizer": True,
}
engine, *_ = deepspeed.initialize(
    model=model, optimizer=torch.optim.SGD(model.parameters(), lr=0.5), config=config
)
for _ in range(40):
    # Each rank sees one feature, so only together do they find all four weights.
    x = torch.zeros(8, 4)
    x[:, rank] = torch.randn(8)
    engine.backward((engine(x).squeeze() - x @ torch.tensor([1.0, 2.0, 3.0, 4.0])).square().mean())
    # Unlike NCCL, gloo will not gather into a tensor that tracks gradients.
    with torch.no_grad():
        engine.step()
report(rank=rank, host=socket.gethostname(), weights=model.weight[0].tolist())
