"""The operators that a cluster needs, as Helm releases."""

from trainstack.render.operators.charts import Release, scheduler_version
from trainstack.render.operators.rules import RULES
from trainstack.render.operators.selection import releases

__all__ = ["RULES", "Release", "releases", "scheduler_version"]
