"""Put placeholders on a sandbox."""

from collections.abc import Iterable
from pathlib import Path

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.live import kubeconfig
from trainstack.live.api import Api
from trainstack.plan import Plan
from trainstack.runs.claims import STORAGE_CLASSES
from trainstack.runs.preflight import placeholders, storage


def make(sandbox_kubeconfig: Path, plan: Plan | None) -> list[Manifest]:
    """Create what the plan's jobs name and the sandbox lacks, and a default StorageClass. Returns the former."""
    api = Api(kubeconfig.load(str(sandbox_kubeconfig), None, "sandbox"))
    if not any(map(storage.is_default, api.list(STORAGE_CLASSES.api_version, STORAGE_CLASSES.kind))):
        _create_missing(api, [placeholders.default_storage_class()])
    return _create_missing(api, placeholders.of_plan(plan) if plan else [])


def _create_missing(api: Api, wanted: Iterable[Manifest]) -> list[Manifest]:
    """A placeholder gains the keys that it lacks. Whatever else exists is the user's, and stays as it is."""
    created = []
    for each in wanted:
        live = api.get(each)
        if live is None:
            api.create(each)
            created.append(each)
        elif "data" in each and annotation(live, names.PLACEHOLDER):
            api.patch(live, {"data": each["data"] | live.get("data", {})})
    return created
