"""From a cluster file to a plan: read it, render it, and analyse exactly what was rendered."""

from pathlib import Path

from trainstack.plan.planner import Planner, plan_source
from trainstack.plan.result import DeclaredJob, JobPlan, Plan
from trainstack.spec.source import read

__all__ = ["DeclaredJob", "JobPlan", "Plan", "Planner", "plan_file", "plan_source"]


def plan_file(path: str | Path) -> Plan:
    """Read a cluster file and plan it.

    Raises OSError if the file cannot be read, and Invalid if too little of it is usable.
    """
    return plan_source(read(Path(path)))
