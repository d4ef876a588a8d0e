"""What keeps `scheduler.reclaim` or a job's `preemptible` from taking effect."""

import json
from collections.abc import Iterator
from typing import Any

from trainstack.findings import Finding, KeyPath, Manifest, Rule, dotted
from trainstack.operators.charts import typed
from trainstack.schedulers import SCHEDULERS, those_with
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.queues import CANNOT_RECLAIM
from trainstack.spec.jobs import JobSpec

NOT_CONFIGURED = Rule(
    "reclaim-not-configured",
    "warning",
    "Reclaim needs settings of the scheduler's own, and it is installed already or its `values` replace them.",
    "give the scheduler those settings, and then list this rule in `ignore`",
)
BORROWS_NOTHING = Rule(
    "preemptible-without-gpus",
    "warning",
    "Quotas count only GPUs, so a job without any gains nothing by being preemptible.",
    "remove `preemptible`",
)


def of_platform(platform: Platform) -> Iterator[Finding]:
    """Refuse reclaim under a scheduler that lacks it, and warn where we do not configure one that has it."""
    spec, kind = platform.spec, platform.spec.scheduler.kind
    if not spec.scheduler.reclaim:
        return
    if not SCHEDULERS[kind].reclaims:
        message = f"scheduler {kind} has no quotas to take back"
        yield CANNOT_RECLAIM.at(("scheduler", "reclaim"), message, f"use {those_with('reclaims')}")
        return
    operator = spec.operators.get(kind)
    if operator is None or spec.manage == "jobs":
        return
    needed = _settings(platform)
    if needed and (operator.installed or operator.enabled is False):
        listed = "; ".join(f"{dotted(path)}: {json.dumps(value)}" for path, value in needed.items())
        message = (
            f"trainstack does not configure this {kind}, and the plan assumes that its chart has {listed}"
        )
        yield NOT_CONFIGURED.at(("operators", kind), message)
        return
    for path, value in needed.items():
        if replaced := _replaced(typed(operator.values), path, value):
            message = f"this replaces what reclaim needs, {dotted(path)}: {json.dumps(value)}"
            yield NOT_CONFIGURED.at(("operators", kind, "values", *replaced), message)


def _settings(platform: Platform) -> dict[KeyPath, Any]:
    """By their paths, the values of the scheduler's chart that reclaim adds or changes."""
    spec, pools = platform.spec, list(platform.pools.values())
    scheduler = SCHEDULERS[spec.scheduler.kind]
    anyway = dict(_leaves(scheduler.chart_values(spec.without_reclaim(), pools)))
    return {
        path: value
        for path, value in _leaves(scheduler.chart_values(spec, pools))
        if anyway.get(path) != value
    }


def _leaves(values: Manifest, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in values.items():
        yield from _leaves(value, (*path, key)) if isinstance(value, dict) else [((*path, key), value)]


def _replaced(given: Any, path: KeyPath, wanted: Any) -> KeyPath | None:
    """The path at which the user's values put something else in place of the wanted value, if they do."""
    for depth, key in enumerate(path):
        if not isinstance(given, dict):
            return path[:depth]
        if key not in given:
            return None
        given = given[key]
    return None if given == wanted else path


def job_warnings(path: KeyPath, job: JobSpec, gpus: int) -> Iterator[Finding]:
    """Warn of a preemptible job that has nothing to borrow."""
    if job.preemptible and not gpus:
        yield BORROWS_NOTHING.at((*path, "preemptible"), "the job has no GPUs, and so borrows none")
