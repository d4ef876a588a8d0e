"""The operators that a cluster needs, as Helm releases."""

from trainstack.operators.charts import Release, scheduler_version
from trainstack.operators.selection import releases

__all__ = ["Release", "releases", "scheduler_version"]
