"""A ConfigMap of the runs that a stack has submitted to a namespace.

Pulumi forgets a TrainJob that someone deletes, and would submit it again. This remembers it.
"""

from collections import defaultdict

from trainstack.core import revision
from trainstack.core.findings import Manifest
from trainstack.core.runs import LiveJob
from trainstack.live.api import Api
from trainstack.render.platform import manifest


def config_map(owner: str, namespace: str) -> Manifest:
    """Without data: Pulumi owns the object, and hooks own its entries."""
    return manifest("v1", "ConfigMap", f"trainstack-runs-{revision.digest(owner)}", namespace=namespace)


def read(api: Api, owner: str, namespace: str) -> dict[str, dict[str, int]]:
    """By job name, each submitted revision with its `run`."""
    records: dict[str, dict[str, int]] = defaultdict(dict)
    for key, run in (api.get(config_map(owner, namespace)) or {}).get("data", {}).items():
        name, _, job_revision = key.partition(".")
        records[name][job_revision] = int(run) if run.isdecimal() else 1
    return records


def everywhere(api: Api, owner: str) -> dict[str, str]:
    """By `name.revision`, the namespace that each of the stack's runs was submitted to."""
    name = config_map(owner, "")["metadata"]["name"]
    found = api.list("v1", "ConfigMap", fieldSelector=f"metadata.name={name}")
    return {key: each["metadata"]["namespace"] for each in found for key in each.get("data", ())}


def record(api: Api, owner: str, job: LiveJob) -> None:
    api.patch(config_map(owner, job.namespace), {"data": {f"{job.name}.{job.revision}": str(job.run)}})


def forget(api: Api, owner: str, namespace: str, name: str, job_revision: str) -> None:
    api.patch(config_map(owner, namespace), {"data": {f"{name}.{job_revision}": None}})
