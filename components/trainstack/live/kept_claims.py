"""The claims that outlive their jobs."""

from collections.abc import Mapping
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import annotation
from trainstack.live.observation import Observation
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Denied, Query


@dataclass(frozen=True)
class KeptClaim:
    """A claim that only its user deletes."""

    name: str
    namespace: str
    job: str
    size: str
    #: Whether a pod that has not ended mounts it.
    in_use: bool
    #: The command that deletes it.
    delete: str


def read(reader: Reader, namespaces: Mapping[str, Observation]) -> list[KeptClaim]:
    """List the kept claims of these namespaces, and those of removed teams if the user may look."""
    everywhere = Query("v1", "PersistentVolumeClaim", labels=names.KEPT)
    try:
        claims = reader.snapshot([everywhere]).list(everywhere)
    except Denied:
        queries = [everywhere._replace(namespace=each) for each in namespaces]
        claims = reader.snapshot(queries).list(*queries)
    return [_describe(claim, namespaces.get(claim["metadata"]["namespace"])) for claim in claims]


def _describe(claim: Manifest, observation: Observation | None) -> KeptClaim:
    metadata = claim["metadata"]
    name, namespace = metadata["name"], metadata["namespace"]
    pods = [pod for pod in observation.pods if name in pod.claims] if observation else []
    in_use = any(pod.is_active for pod in pods)
    # Kubernetes keeps a claim for as long as a pod names it, even one that has ended.
    ended = [] if in_use else [f"pod/{pod.name}" for pod in pods]
    return KeptClaim(
        name=name,
        namespace=namespace,
        job=annotation(claim, names.FOR_JOB) or metadata["labels"].get(JOB_SET_LABEL, ""),
        size=claim["spec"]["resources"]["requests"]["storage"],
        in_use=in_use,
        delete=" ".join([f"kubectl delete -n {namespace} pvc/{name}", *ended]),
    )
