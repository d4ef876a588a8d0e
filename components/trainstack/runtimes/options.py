"""A runtime's or a job's options, as patches of a pod template."""

from trainstack.findings import Manifest
from trainstack.kube import expansion, kubectl_patch, pods
from trainstack.spec.fields import Model
from trainstack.spec.jobs import Csi, Nfs, PodOptions, SecretKey, Volume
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
    pod_patch, _ = kubectl_patch.read(options.pod_spec)
    written = pods.named(pod_patch.get("containers"), NODE) or {}
    cleared: Manifest = {key: [] for key in ("command", "args") if key in written and not written[key]}
    container = pods.named(kubectl_patch.apply({}, pod_patch)["containers"], NODE) or {}
    return cleared | {key: value for key, value in container.items() if value}


def _written(model: Model) -> Manifest:
    """A part of the cluster file that has Kubernetes' own keys, as a manifest has it."""
    return model.model_dump(by_alias=True, exclude_defaults=True)


def env_from(options: PodOptions) -> list[Manifest]:
    """The entries that `envFrom` adds to the training container's."""
    return [_written(source) for source in options.env_from or ()]


def pod_metadata(options: PodOptions) -> Manifest:
    """The labels and annotations of every pod of the job."""
    given = {"labels": options.pod_labels, "annotations": options.pod_annotations}
    return {key: value for key, value in given.items() if value}


def _remote(source: Csi | Nfs, volume: Volume) -> Manifest:
    """The source, read-only if its mount is: some drivers serve no other."""
    return _written(source) | ({"readOnly": True} if volume.read_only else {})


def _mount(name: str, volume: Volume) -> Manifest:
    optional = {"readOnly": volume.read_only, "subPath": volume.sub_path}
    return {"name": name, "mountPath": volume.mount_path} | {k: v for k, v in optional.items() if v}


def _volume(name: str, volume: Volume) -> Manifest:
    sources = {
        "persistentVolumeClaim": volume.claim_name and {"claimName": volume.claim_name},
        "secret": volume.secret and {"secretName": volume.secret},
        "configMap": volume.config_map and {"name": volume.config_map},
        "hostPath": None if volume.host_path is None else {"path": volume.host_path},
        "emptyDir": volume.empty_dir,
        "csi": volume.csi and _remote(volume.csi, volume),
        "nfs": volume.nfs and _remote(volume.nfs, volume),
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
    mounted = [_mount(name, volume) for name, volume in options.volumes.items()]
    return {
        "containers": [{"name": "node", "volumeMounts": mounted}],
        "volumes": [_volume(name, volume) for name, volume in options.volumes.items()],
    }
