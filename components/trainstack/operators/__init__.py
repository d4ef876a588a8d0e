"""The operators that a cluster needs, as Helm releases."""

from trainstack.operators.charts import Release, scheduler_version
from trainstack.operators.rules import RULES
from trainstack.operators.selection import releases

__all__ = ["RULES", "Release", "releases", "scheduler_version"]
