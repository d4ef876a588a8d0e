"""Stand-ins for what a cluster file refers to, so that a rehearsal finds what the real cluster would have."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from trainstack.findings import Manifest
from trainstack.kube import names, references
from trainstack.kube.objects import Identity, annotation, identity, manifest
from trainstack.live import kubeconfig
from trainstack.live.api import Api
from trainstack.plan import Plan
from trainstack.plan.result import with_runs
from trainstack.preflight import named_objects
from trainstack.runs.claims import STORAGE_CLASSES

_TEXT = "placeholder"
_DEFAULT_CLASS = "sandbox"
_BODIES: dict[str, Manifest] = {
    references.CLAIM: {
        "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    },
    "CSIDriver": {"spec": {"attachRequired": False, "volumeLifecycleModes": ["Ephemeral", "Persistent"]}},
    "PriorityClass": {"value": 0},
    "RuntimeClass": {"handler": _TEXT},
    "StorageClass": {"provisioner": "sandbox.trainstack.dev/folder"},
}


def default_storage_class() -> Manifest:
    """A default class, as nearly every real cluster has one."""
    made = _placeholder("StorageClass", None, _DEFAULT_CLASS)
    made["metadata"]["annotations"][named_objects.IS_DEFAULT] = "true"
    return made


def of_plan(plan: Plan) -> list[Manifest]:
    """The objects that the plan's jobs name and the plan does not make, after the namespaces that hold them."""
    keys: dict[Identity, list[str]] = defaultdict(list)
    for job in (job for job in with_runs(plan.checked) if job.report.accepted):
        for need in named_objects.needs(job):
            keys[need.identity] += (key for key, _ in need.reference.keys)
        for claim in named_objects.claims_to_be_made(job, job.run.claims):
            if claim.class_name:
                keys["StorageClass", None, claim.class_name] = []
    of_templates = (each for job in with_runs(plan.templates.values()) for each in job.run.manifests)
    for made in (*plan.platform_manifests, *plan.manifests, *of_templates):
        keys.pop(identity(made), None)
    namespaces = dict.fromkeys(namespace for _, namespace, _ in keys if namespace)
    return [
        *(manifest("v1", "Namespace", name, annotations={names.PLACEHOLDER: "true"}) for name in namespaces),
        *(_placeholder(*each, *wanted) for each, wanted in keys.items()),
    ]


def _placeholder(kind: str, namespace: str | None, name: str, *keys: str) -> Manifest:
    value = b64encode(_TEXT.encode()).decode() if kind == "Secret" else _TEXT
    body = {"data": dict.fromkeys(keys, value)} if keys else _BODIES.get(kind, {})
    marks = {names.PLACEHOLDER: "true"}
    return manifest(references.API_VERSIONS[kind], kind, name, namespace=namespace, annotations=marks, **body)


def make(sandbox_kubeconfig: Path, plan: Plan | None) -> list[Manifest]:
    """Create what the plan's jobs name and the sandbox lacks, and a default StorageClass. Returns the former."""
    api = Api(kubeconfig.load(str(sandbox_kubeconfig), None, "sandbox"))
    if not any(map(named_objects.is_default, api.list(STORAGE_CLASSES.api_version, STORAGE_CLASSES.kind))):
        _create_missing(api, [default_storage_class()])
    return _create_missing(api, of_plan(plan) if plan else [])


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
