"""The operators that a cluster needs, as Helm releases."""

from trainstack.operators.charts import HelmRelease, scheduler_version
from trainstack.operators.selection import releases

__all__ = ["HelmRelease", "releases", "scheduler_version"]
