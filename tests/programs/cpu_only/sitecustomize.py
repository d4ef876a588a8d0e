"""Takes the calls that need CUDA out of torchtune's distributed recipes, in torchrun's workers."""

import os

if "LOCAL_RANK" in os.environ:
    import torch
    from torchtune import training

    training.get_memory_stats = training.log_memory_stats = training.cleanup_before_training = (
        lambda *_, **__: None
    )
    # The LoRA recipe asks for NCCL by name.
    init_process_group = torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda *_, **__: init_process_group("gloo")
