"""Move a finding about a rendered manifest to the place in the cluster file that caused it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import kubectl_patch
from trainstack.kube.pods import value_at
from trainstack.runtimes.options import env_from, pod_metadata
from trainstack.runtimes.sizing import Runtime
from trainstack.runtimes.storage import numbered_volume
from trainstack.spec.jobs import JobSpec, PodOptions, SourceSpec
from trainstack.trainer import templates
from trainstack.trainer.build import NODE

_JOBS = ("spec", "template", "spec", "replicatedJobs")
_CLAIMS = ("spec", "template", "spec", "volumeClaimPolicies")
#: From a replicatedJob to its pod spec.
_POD = ("template", "spec", "template", "spec")
_POD_DEPTH = len(_JOBS) + 1 + len(_POD)
#: The key of an entry under `volumes`, by the field that it fills.
_VOLUME_KEYS = {"persistentVolumeClaim": "claimName"}


def _entry(manifest: Manifest, path: KeyPath, field: str) -> tuple[str | None, KeyPath]:
    """The name of the item of the list `field` that the path leads through, and the rest of the path."""
    end = path.index(field) + 2 if field in path[:-1] else 0
    item = value_at(manifest, path[:end]) if end else None
    return item.get("name") if isinstance(item, dict) else None, path[end:]


def _variable(manifest: Manifest, path: KeyPath, options: PodOptions | SourceSpec) -> KeyPath | None:
    name, rest = _entry(manifest, path, "env")
    if name and name in (options.env or ()):
        return ("env", name)
    return ("secretEnv", name, *rest[2:]) if name and name in (options.secret_env or ()) else None


def _env_from(manifest: Manifest, path: KeyPath, options: PodOptions) -> KeyPath | None:
    end = path.index("envFrom") + 2 if "envFrom" in path[:-1] else 0
    entry, written = value_at(manifest, path[:end]), env_from(options)
    return ("envFrom", written.index(entry), *path[end:]) if end and entry in written else None


def _pod_metadata(path: KeyPath, options: PodOptions) -> KeyPath | None:
    in_pod = path[_POD_DEPTH - 1 :] if path[:4] == _JOBS else ()
    for field, given in pod_metadata(options).items():
        if in_pod[:2] == ("metadata", field) and (len(in_pod) == 2 or in_pod[2] in given):
            return (f"pod{field.capitalize()}", *in_pod[2:])
    return None


def _option(manifest: Manifest, path: KeyPath, options: PodOptions) -> KeyPath | None:
    """The option that put a variable, a volume, an image or a resource there."""
    for field in ("volumes", "volumeMounts"):
        name, rest = _entry(manifest, path, field)
        if name and name in (options.volumes or ()):
            is_verbatim = not {"emptyDir", "csi", "nfs"}.isdisjoint(rest)
            inner = rest if is_verbatim else [_VOLUME_KEYS.get(str(key), key) for key in rest[:1]]
            return ("volumes", name, *inner)
        for key, volume in (options.volumes or {}).items():
            if name and volume.workspace_of and name.startswith(numbered_volume(key, "")):
                return ("volumes", key, "workspaceOf")
    if path[-1:] == ("claimName",):
        # The workspace's volume has a name of ours, also where it repeats one of the user's for an initializer.
        claim = value_at(manifest, path)
        if options.workspace and options.workspace.claim_name == claim:
            return ("workspace", "claimName")
        for key, volume in (options.volumes or {}).items():
            if volume.claim_name == claim:
                return ("volumes", key, "claimName")
    if path[-1:] == ("image",) and options.image is not None and value_at(manifest, path) == options.image:
        return ("image",)
    if (
        path[-1:] == ("serviceAccountName",)
        and value_at(manifest, path) == options.service_account is not None
    ):
        return ("serviceAccount",)
    secret, _ = _entry(manifest, path, "imagePullSecrets")
    if secret and secret in (pull_secrets := options.image_pull_secrets or []):
        return ("imagePullSecrets", pull_secrets.index(secret))
    is_word_list = path[-1:] in (("command",), ("args",)) and getattr(options, str(path[-1]))
    if is_word_list and _entry(manifest, path, "containers")[0] == NODE:
        return path[-1:]
    if path[-2:-1] in (("requests",), ("limits",)) and path[-1] in (options.resources_per_node or ()):
        return ("resourcesPerNode", path[-1])
    if path[: len(_CLAIMS)] == _CLAIMS and options.workspace:
        return ("workspace", "size") if path[-1] == "storage" else ("workspace",)
    return (
        _variable(manifest, path, options)
        or _env_from(manifest, path, options)
        or _pod_metadata(path, options)
    )


def _own_path(manifest: Manifest, path: KeyPath, runtime: Runtime) -> KeyPath:
    """The path in the runtime's own spec. Deriving may have dropped a replicatedJob, so names are matched."""
    if path[:4] != _JOBS or len(path) == 4:
        return path
    order = [job["name"] for job in templates.jobs(runtime.base.spec)]
    name = value_at(manifest, path[:5])["name"]
    return (*_JOBS, order.index(name), *path[5:]) if name in order else path


def _written_pods(
    manifest: Manifest, path: KeyPath, runtime: Runtime, job: tuple[KeyPath, JobSpec] | None
) -> Iterator[tuple[KeyPath, Any]]:
    """What the user wrote of the pod at this path, in the order of merging, each with its place."""
    place = ("runtimes", runtime.name)
    if not runtime.base.recipe:
        own = _own_path(manifest, path, runtime)[:_POD_DEPTH]
        yield (*place, *own), value_at({"spec": runtime.declared.spec}, own)
    if templates.runs_code(manifest["spec"], value_at(manifest, path[:5])):
        if runtime.declared.pod_spec:
            yield (*place, "podSpec"), runtime.declared.pod_spec
        if job and job[1].pod_spec:
            yield (*job[0], "podSpec"), job[1].pod_spec


def _in_pool(manifest: Manifest, path: KeyPath, runtime: Runtime) -> KeyPath | None:
    """The key of the pool that gave the pod a label to select or a toleration."""
    pool, inner = runtime.pool, path[_POD_DEPTH:]
    if inner[:1] == ("nodeSelector",) and inner[1:] and inner[1] in pool.selector:
        return ("pools", pool.name, *(("labels", inner[1]) if inner[1] in pool.spec.labels else ("machine",)))
    declared = [taint.toleration() for taint in pool.spec.taints]
    if (
        inner[:1] == ("tolerations",)
        and (toleration := value_at(manifest, path[: _POD_DEPTH + 2])) in declared
    ):
        return ("pools", pool.name, "taints", declared.index(toleration))
    return None


def _in_runtime(
    manifest: Manifest, path: KeyPath, runtime: Runtime, job: tuple[KeyPath, JobSpec] | None
) -> KeyPath:
    """The place of a path of a rendered runtime."""
    place = ("runtimes", runtime.name)
    written, is_exact = None, False
    if path[:4] == _JOBS and path[5:_POD_DEPTH] == _POD:
        inner, sources = path[_POD_DEPTH:], list(_written_pods(manifest, path, runtime, job))
        if sources:
            index, known = kubectl_patch.blame(
                inner, value_at(manifest, path[:_POD_DEPTH]), [pod for _, pod in sources]
            )
            # Where no source has any of the path, the last one is the likeliest cause.
            start = sources[index if known else -1][0]
            written = (*start, *known, *inner[len(known) :])
            # Options are applied after a spec of the user's own, and before any podSpec.
            is_exact = len(known) == len(inner) > 0 and start[-1] == "podSpec" and "resources" not in inner
    if written and is_exact:
        return written
    if (
        job
        and path[-1:] == ("priorityClassName",)
        and job[1].priority == value_at(manifest, path) is not None
    ):
        return ("scheduler", "priorities", str(job[1].priority))
    if job and (option := _option(manifest, path, job[1])):
        return (*job[0], *option)
    if option := _option(manifest, path, runtime.declared):
        return (*place, *option)
    otherwise = ("recipe",) if runtime.base.recipe else _own_path(manifest, path, runtime)
    return _in_pool(manifest, path, runtime) or written or (*place, *otherwise)


def to_runtime(finding: Finding, runtime: Runtime) -> Finding:
    """Move a finding about a shared runtime to the key of the cluster file that caused it."""
    assert finding.subject is not None
    return replace(finding, path=_in_runtime(finding.subject, finding.path, runtime, None), subject=None)


def to_job(finding: Finding, entry: KeyPath, job: JobSpec, runtime: Runtime) -> Finding:
    """Move a finding about a job's objects to the key that caused it, in the job, its runtime or its pool."""
    subject, path = finding.subject or {}, finding.path
    if subject.get("kind") == "TrainingRuntime":
        return replace(finding, path=_in_runtime(subject, path, runtime, (entry, job)), subject=None)
    inner: KeyPath = ()
    if path[:2] == ("spec", "initializer"):
        source = getattr(job.initializer, str(path[2]), None) if path[2:] else None
        variable = source and _variable(subject, path, source)
        inner = (*path[1:3], *variable) if variable else path[1:]
    elif path[:2] == ("spec", "trainer"):
        inner = _option(subject, path, job) or path[2:3]
    elif path[:2] == ("metadata", "labels") and path[-1] in (job.labels or ()):
        inner = path[1:]
    return replace(finding, path=(*entry, *inner), subject=None)
