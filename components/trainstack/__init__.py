"""Pulumi components for GPU training on Kubernetes with Kubeflow Trainer v2."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainstack.engine.components import (
        GpuPool,
        Scheduler,
        Team,
        TrainingPlatform,
        TrainingRuntime,
        TrainJob,
    )

__all__ = ["GpuPool", "Scheduler", "Team", "TrainJob", "TrainingPlatform", "TrainingRuntime"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line never imports pulumi.
    if name in __all__:
        return getattr(import_module("trainstack.engine.components"), name)
    raise AttributeError(f"module 'trainstack' has no attribute {name!r}")
