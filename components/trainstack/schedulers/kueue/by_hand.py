"""What in a job that is submitted by hand would hang it under Kueue, or take it past its quota."""

from collections.abc import Iterator
from dataclasses import replace

from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.admission_policy import PolicyFault, field, literal, patch
from trainstack.schedulers.kueue import names, releases
from trainstack.schedulers.platform import Destination, Platform, is_rationed
from trainstack.trainer import templates
from trainstack.trainer.build import NODE

_NAMES_QUEUE = f"{literal(names.QUEUE_LABEL)} in {field('metadata.labels', '{}')}"
_PATCHED_POD = (
    "runtimePatches[].trainingRuntimeSpec.template.spec.replicatedJobs[].template.spec.template.spec"
)
#: The zero values that people and the SDK write, by their path in the spec; [] stands for each item.
_ZERO_VALUES = {
    "initializer.dataset.env": "[]",
    "initializer.model.env": "[]",
    "trainer.env": "[]",
    "trainer.command": "[]",
    "trainer.args": "[]",
    "trainer.resourcesPerNode.requests": "{}",
    "trainer.resourcesPerNode.limits": "{}",
    "initializer.dataset.env[].value": '""',
    "initializer.model.env[].value": '""',
    "trainer.env[].value": '""',
    f"{_PATCHED_POD}.containers[].env[].value": '""',
    f"{_PATCHED_POD}.containers[].volumeMounts[].readOnly": "false",
    f"{_PATCHED_POD}.volumes[].persistentVolumeClaim.readOnly": "false",
}


def cure_of_zero_value(path: str) -> str:
    """Say how to submit a job without the zero value at a path such as spec.trainer.env."""
    if path.startswith("spec.initializer.") and path.endswith(".env"):
        return 'leave it out; in the Kubeflow SDK, give the initializer an option such as ignore_patterns=["*.md"]'
    return "leave it out, or give it a value"


def of_team(platform: Platform, team: str) -> Iterator[PolicyFault]:
    """The faults that a job in the team's namespace can have on any runtime."""
    # In a namespace of ours, Kueue gives a job that names no queue the LocalQueue `default`.
    has_default_queue = platform.spec.teams[team].create_namespace
    has_quota = any(is_rationed(platform, team, pool) for pool in platform.pools.values())
    is_lossy = (platform.scheduler_version or releases.LAST_LOSSY) <= releases.LAST_LOSSY
    if is_lossy and platform.release.patch_field == "runtimePatches":
        for path, zero in _ZERO_VALUES.items():
            fault = _zero_value(f"spec.{path}", zero)
            # Otherwise a job may stay outside Kueue, which then never writes it.
            is_always_queued = has_default_queue or has_quota
            yield fault if is_always_queued else replace(fault, found=f"{_NAMES_QUEUE} && {fault.found}")
    if has_quota and not has_default_queue:
        yield _no_queue(team)


def _zero_value(path: str, zero: str) -> PolicyFault:
    shown = path.replace(_PATCHED_POD, "runtimePatches[]...")
    message = (
        f"{shown} is {zero}, which Kueue drops and Trainer will not let change, "
        f"so the job would stay suspended for good: {cure_of_zero_value(path)}"
    )
    mend = None if "[]" in path else f"[{patch('remove', path.split('.'))}]"
    return PolicyFault(_equals(path, zero), literal(message), mend)


def _equals(path: str, value: str, start: str = "object") -> str:
    """The CEL for whether any field at the path has the value."""
    items, is_list, rest = path.partition("[].")
    if not is_list:
        return f"{field(path, 'null', start)} == {value}"
    item = f"item{path.count('[]')}"
    return f"{field(items, '[]', start)}.exists({item}, {_equals(rest, value, item)})"


def _no_queue(team: str) -> PolicyFault:
    label = literal({names.QUEUE_LABEL: team})
    message = (
        f"a job that names no queue would bypass the quota of team {team}: add the label "
        f"{names.QUEUE_LABEL}: {team}; in the Kubeflow SDK, options=[Labels({label})]"
    )
    one_more = patch("add", ("metadata", "labels", names.QUEUE_LABEL), literal(team))
    mend = f"[has(object.metadata.labels) ? {one_more} : {patch('add', ('metadata', 'labels'), label)}]"
    return PolicyFault(f"!({_NAMES_QUEUE})", literal(message), mend)


def of_runtime(platform: Platform, destination: Destination, spec: Manifest) -> Iterator[PolicyFault]:
    """The resourcesPerNode for which Kueue would charge fewer GPUs than the pods get.

    Kueue sizes a job with the code of Trainer 2.2, whatever the release that builds its pods.
    """
    release, pool, mpi = platform.release, destination.pool, templates.mpi(spec)
    if not is_rationed(platform, str(destination.team), pool):
        return
    gpu, overrides = (
        str(pool.gpu_resource),
        "has(object.spec.trainer) && has(object.spec.trainer.resourcesPerNode)",
    )
    if mpi is not None and not mpi.get("runLauncherAsNode"):
        if release.overrides_mpi_workers:
            message = (
                "Kueue would charge resourcesPerNode to the launcher while the workers get it, and so miscount "
                "the quota: leave it out, or use a runtime with runLauncherAsNode"
            )
            yield PolicyFault(overrides, literal(message))
        return
    containers = (pods.named(templates.pod(job)["containers"], NODE) for job in templates.jobs(spec))
    gpus = max((quantity.gpus(pods.real_requests(container or {})) for container in containers), default=0)
    if gpus and release.merges_resources:
        sides = (field(f"spec.trainer.resourcesPerNode.{side}", "{}") for side in ("limits", "requests"))
        unnamed = " && ".join(f"!({literal(gpu)} in {side})" for side in sides)
        message = (
            f"resourcesPerNode names no GPUs, so each pod would keep the runtime's {gpus} and Kueue would charge "
            f"none to the quota: add {gpu}: {gpus} to its requests and limits"
        )
        yield PolicyFault(f"{overrides} && {unnamed}", literal(message))
