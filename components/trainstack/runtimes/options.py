"""A runtime's or a job's options, as patches of a pod template."""

from trainstack.findings import Manifest
from trainstack.kube import expansion, patch, pods
from trainstack.spec.jobs import PodOptions, SecretKey, Volume
from trainstack.trainer.build import NODE


def env(literals: dict[str, str] | None, secrets: dict[str, SecretKey] | None) -> list[Manifest]:
    """Make a container's `env` from literal values and keys of Secrets.

    Secrets come first, so that a literal can refer to one. An empty value is left out: a queue's controller
    may drop it.
    """
    secrets = secrets or {}
    from_secrets: list[Manifest] = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret.name, "key": secret.key}}}
        for name, secret in secrets.items()
    ]
    return from_secrets + [
        {"name": name, "value": expansion.escape(value)} if value else {"name": name}
        for name, value in (literals or {}).items()
        if name not in secrets
    ]


def patched(options: PodOptions) -> Manifest:
    """What the podSpec sets on the training container."""
    if not options.pod_spec:
        return {}
    pod_patch, _ = patch.read(options.pod_spec)
    written = pods.named(pod_patch.get("containers"), NODE) or {}
    cleared: Manifest = {key: [] for key in ("command", "args") if key in written and not written[key]}
    container = pods.named(patch.apply({}, pod_patch)["containers"], NODE) or {}
    return cleared | {key: value for key, value in container.items() if value}


def _volume(name: str, volume: Volume) -> Manifest:
    sources = {
        "persistentVolumeClaim": volume.claim_name and {"claimName": volume.claim_name},
        "secret": volume.secret and {"secretName": volume.secret},
        "configMap": volume.config_map and {"name": volume.config_map},
        "hostPath": None if volume.host_path is None else {"path": volume.host_path},
        "emptyDir": volume.empty_dir,
    }
    return {"name": name, **{kind: source for kind, source in sources.items() if source is not None}}


def identity(options: PodOptions) -> Manifest:
    """The service account and pull secrets, as fields for every pod of the job, initializers included."""
    pod: Manifest = {}
    if options.service_account:
        pod["serviceAccountName"] = options.service_account
    if options.image_pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in options.image_pull_secrets]
    return pod


def mounts(options: PodOptions) -> Manifest:
    """The pod spec patch that mounts `volumes` in the training container."""
    if not options.volumes:
        return {}
    mounted = [
        {"name": name, "mountPath": volume.mount_path, **({"readOnly": True} if volume.read_only else {})}
        for name, volume in options.volumes.items()
    ]
    return {
        "containers": [{"name": "node", "volumeMounts": mounted}],
        "volumes": [_volume(name, volume) for name, volume in options.volumes.items()],
    }
