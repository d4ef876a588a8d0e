"""Pulumi components for GPU training on Kubernetes with Kubeflow Trainer v2."""

from importlib import import_module
from typing import TYPE_CHECKING

from trainstack import collector

__all__ = ["GpuPool", "Scheduler", "Team", "TrainJob", "TrainingPlatform", "TrainingRuntime"]

_MODULES = {
    "GpuPool": "gpu_pool",
    "Scheduler": "scheduler",
    "Team": "team",
    "TrainJob": "train_job",
    "TrainingPlatform": "training_platform",
    "TrainingRuntime": "training_runtime",
}

if TYPE_CHECKING:
    from trainstack.gpu_pool import GpuPool
    from trainstack.scheduler import Scheduler
    from trainstack.team import Team
    from trainstack.train_job import TrainJob
    from trainstack.training_platform import TrainingPlatform
    from trainstack.training_runtime import TrainingRuntime
else:
    # Hidden from type checkers, which would otherwise accept any name.
    def __getattr__(name):
        """Load a component on first use, so that the command line never imports pulumi."""
        if name in _MODULES:
            with collector.paused():
                return getattr(import_module(f"trainstack.{_MODULES[name]}"), name)
        raise AttributeError(f"module 'trainstack' has no attribute {name!r}")
