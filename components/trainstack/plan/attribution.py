"""Move a finding about a rendered manifest to the place in the cluster file that caused it."""

from dataclasses import replace
from typing import Any

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import pods
from trainstack.runtimes.sizing import Runtime
from trainstack.spec.jobs import JobSpec, PodOptions
from trainstack.trainer import templates

_JOBS = ("spec", "template", "spec", "replicatedJobs")


def _at(manifest: Any, path: KeyPath) -> Any:
    try:
        for key in path:
            manifest = manifest[key]
    except (LookupError, TypeError):
        return None
    return manifest


def _option(manifest: Manifest, path: KeyPath, options: PodOptions) -> KeyPath | None:
    """The option that put a variable or a resource there."""
    if path[-2:-1] == ("env",) and (name := pods.dig(_at(manifest, path), "name")):
        return next(
            (
                (k, name)
                for k, v in (("env", options.env), ("secretEnv", options.secret_env))
                if name in (v or ())
            ),
            None,
        )
    if path[-2:-1] in (("requests",), ("limits",)) and path[-1] in (options.resources_per_node or ()):
        return ("resourcesPerNode", path[-1])
    return None


def to_runtime(finding: Finding, runtime: Runtime) -> Finding:
    assert finding.subject is not None
    path, inner = finding.path, _option(finding.subject, finding.path, runtime.declared)
    if inner is None and runtime.base.recipe:
        inner = ("podSpec", *path[9:]) if runtime.declared.pod_spec else ("recipe",)
    if inner is None and path[:4] == _JOBS and len(path) > 4:
        # Deriving may have dropped a replicatedJob, so they are matched by name.
        order = [job["name"] for job in templates.jobs(runtime.base.spec)]
        inner = (*_JOBS, order.index(_at(finding.subject, path[:5])["name"]), *path[5:])
    return replace(finding, path=("runtimes", runtime.name, *(inner or path)), subject=None)


def to_job(finding: Finding, name: str, job: JobSpec, runtime: Runtime) -> Finding:
    subject, path = finding.subject or {}, finding.path
    inner = _option(subject, path, job)
    if inner is None and subject.get("kind") == "TrainingRuntime":
        if not job.pod_spec or len(path) < 9:
            return to_runtime(finding, runtime)
        inner = ("podSpec", *path[9:])
    if inner is None and path[:2] == ("spec", "trainer"):
        inner = path[2:3]
    if inner is None:
        inner = path[1:] if path[:2] == ("spec", "initializer") else ()
    return replace(finding, path=("jobs", name, *inner), subject=None)
