"""How the parts of a cluster file must relate, and what the API server would refuse of the objects around the jobs."""

import json
import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from pydantic.alias_generators import to_camel

from trainstack import rulebook
from trainstack.clouds import CLOUDS
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Manifest, Rule, Severity, dotted, suggest
from trainstack.kube import pods, quantity
from trainstack.kube.quantity import counted
from trainstack.kube.validation import validate
from trainstack.kube.validation.faults import LABEL_KEY
from trainstack.operators.charts import typed
from trainstack.runtimes.sizing import Runtime
from trainstack.runtimes.storage import STORAGE_CONFLICT
from trainstack.schedulers import SCHEDULERS, those_with
from trainstack.schedulers.platform import Platform, gpu_limits
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.schedulers.queues import CANNOT_RECLAIM
from trainstack.spec import fences
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec, PodOptions
from trainstack.trainer import templates
from trainstack.trainer.admission import SCHEMA
from trainstack.trainer.build import PodSet

UNKNOWN_NAME = Rule(
    "unknown-name", "error", "A name refers to nothing that is declared or shipped.", "use a known name"
)
UNSUPPORTED = Rule(
    "unsupported",
    "error",
    "The chosen Trainer release or scheduler lacks the recipe, policy or setting.",
    "choose a release or scheduler that has it",
)
NO_EFFECT = Rule("no-effect", "error", "A key would change nothing where it stands.", "remove it")
POOLS_OVERLAP = Rule(
    "pools-overlap",
    "warning",
    "Pods meant for one pool can land on the nodes of another, outside that one's quota.",
    "give the pool a label that no other has",
)
QUOTA_EXCEEDS_POOL = Rule(
    "quota-exceeds-pool",
    "warning",
    "The teams' quotas add up to more than the pool has. Under reclaim this is an error.",
    "lower them, or add nodes",
)
QUOTA_NOT_ENFORCED = Rule(
    "quota-not-enforced",
    "warning",
    "The scheduler has no queues, so quotas have no effect.",
    "use a scheduler that has queues",
)
NAME_COLLISION = Rule(
    "name-collision", "error", "Two declarations yield the same Kubernetes object.", "rename one"
)
DISK_ASSUMED = Rule(
    "disk-size-assumed",
    "warning",
    "The job requests ephemeral storage, and nothing says how large the nodes' disks are.",
    "state ephemeral-storage in the pool's allocatable",
)
WORKSPACE_CLASS = Rule(
    "workspace-not-shared",
    "warning",
    "Several nodes need a ReadWriteMany workspace, which a cloud's default storage class cannot make.",
    "set workspace.storageClass or workspace.claimName",
)
NO_DEFAULT_CLASS = Rule(
    "no-default-storage-class",
    "warning",
    "A claim names no storage class, on a cloud whose new clusters have no default one; it would stay Pending.",
    "set workspace.storageClass or workspace.claimName, or mark a StorageClass as the default",
)
EARLIER_RUNTIME = Rule(
    "stays-on-earlier-runtime",
    "note",
    "A job keeps the runtime that it was submitted with; edits reach its next run.",
    "raise the job's `run` to start it again on the new one",
)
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


def under(path: KeyPath, findings: Iterable[Finding]) -> list[Finding]:
    """The findings, with the path put before each one's own."""
    return [replace(finding, path=(*path, *finding.path)) for finding in findings]


def unknown(path: KeyPath, noun: str, name: str, known: Collection[str]) -> Finding:
    """The finding for a name that refers to nothing, with the nearest known one as its fix."""
    return UNKNOWN_NAME.at(path, f"there is no {noun} {name!r}", suggest(name, known))


def quotas(platform: Platform, scheduler: BatchScheduler, broken: Collection[KeyPath]) -> Iterator[Finding]:
    """Find quotas that name no pool, that nothing enforces, or that add up to more than the pool has."""
    yield from scheduler.remarks(platform)
    teams = platform.spec.teams
    for name, team in teams.items():
        for key, amounts in (("quota", team.quota or {}), ("borrow", team.borrow)):
            for pool in amounts:
                path = ("teams", name, key, pool)
                if pool not in platform.pools and ("pools", pool) not in broken:
                    yield unknown(path, "pool", pool, platform.pools)
                elif pool in platform.pools and not platform.pools[pool].gpu_resource:
                    yield QUOTA_NOT_ENFORCED.at(
                        path, f"quotas count GPUs, and pool {pool} has none", "remove it"
                    )
        if (team.quota or team.borrow) and not scheduler.enforces_quota:
            message = f"scheduler {platform.spec.scheduler.kind} does not enforce quotas"
            yield QUOTA_NOT_ENFORCED.at(("teams", name, "quota"), message)
    for name, each in platform.pools.items():
        shares = {team: own for team, spec in teams.items() if (own := gpu_limits(spec, name)[0])}
        if each.gpu_resource and (promised := sum(shares.values())) > each.gpus:
            message = f"quotas promise {' + '.join(map(str, shares.values()))} GPUs of pool {name}, which has {each.gpus}"
            remedy = f"lower them, or raise pools.{name}.nodes to {-(-promised // each.gpus_per_node)}"
            path = ("teams", list(shares)[-1], "quota", name)
            # Reclaim guarantees each quota, and could not keep these.
            severity: Severity = "error" if platform.spec.scheduler.reclaim else "warning"
            yield QUOTA_EXCEEDS_POOL.at(path, message, remedy, severity=severity)


def overlap(platform: Platform, pool: Pool) -> Iterator[Finding]:
    """Find other pools whose nodes would take this pool's pods too."""
    pod = {"nodeSelector": pool.selector}
    for other in platform.pools.values():
        useful = other is not pool and other.gpu_resource == pool.gpu_resource
        if (
            useful
            and not pods.unselected(pod, other.labels)
            and not pods.untolerated(other.node_group.taints, pool.tolerations)
        ):
            yield POOLS_OVERLAP.at(
                ("pools", pool.name, "labels"), f"the pods of pool {pool.name} also fit pool {other.name}"
            )


def lost_nodes(
    platform: Platform, scheduler: BatchScheduler, path: KeyPath, options: PodOptions
) -> Iterator[Finding]:
    """Refuse a `lostNodeSeconds` that the scheduler cannot honour."""
    if options.lost_node_seconds is None:
        return
    path = (*path, "lostNodeSeconds")
    if scheduler.frees_lost_pods:
        yield from scheduler.refuse_lost_nodes(platform, path)
    else:
        message = f"scheduler {platform.spec.scheduler.kind} cannot remove the pods of a silent node"
        yield UNSUPPORTED.at(path, message, f"use {those_with('frees_lost_pods')}, or remove the key")


def topology(
    platform: Platform, scheduler: BatchScheduler, path: KeyPath, options: PodOptions, pool: Pool
) -> Iterator[Finding]:
    """Refuse a `topology` that the scheduler cannot honour, or whose level the pool lacks."""
    if options.topology:
        level = options.topology.required or options.topology.preferred or ""
        if not scheduler.knows_topology:
            message = f"scheduler {platform.spec.scheduler.kind} cannot place by topology"
            yield UNSUPPORTED.at((*path, "topology"), message, f"use {those_with('knows_topology')}")
        elif level not in pool.spec.topology:
            remedy = f"list it in pools.{pool.name}.topology, with the number of nodes in one domain"
            yield UNKNOWN_NAME.at(
                (*path, "topology"), f"pool {pool.name} has no topology level {level!r}", remedy
            )


def gang_policies(
    platform: Platform, scheduler: BatchScheduler, path: KeyPath, spec: Manifest
) -> Iterator[Finding]:
    """Refuse a podGroupPolicy that is not for the cluster's scheduler."""
    for policy in spec.get("podGroupPolicy", ()):
        if policy != scheduler.gang_policy:
            message = f"the runtime asks for {policy} gangs, and the cluster's scheduler is {platform.spec.scheduler.kind}"
            yield UNSUPPORTED.at(
                (*path, "podGroupPolicy", policy), message, "remove podGroupPolicy: it is derived for you"
            )


def job_settings(platform: Platform, path: KeyPath, job: JobSpec) -> Iterator[Finding]:
    """Refuse an unknown priority, keys that the platform cannot serve, and labels that a scheduler owns."""
    priorities = platform.spec.scheduler.priorities
    if job.priority and job.priority not in priorities:
        remedy = suggest(job.priority, priorities) if priorities else "declare it in scheduler.priorities"
        yield UNKNOWN_NAME.at((*path, "priority"), f"there is no priority {job.priority!r}", remedy)
    yield from fences.priority_faults(platform.spec, path, job)
    if job.preemptible and not platform.spec.scheduler.reclaim:
        remedy = "set scheduler.reclaim: true, or remove this"
        yield NO_EFFECT.at((*path, "preemptible"), "without reclaim no job is evicted", remedy)
    if job.active_deadline_seconds and not platform.release.deadlines:
        yield UNSUPPORTED.at(
            (*path, "activeDeadlineSeconds"),
            f"Trainer {platform.release.minor} has no deadlines",
            "use 2.2 or later",
        )
    reserved = {label for scheduler in SCHEDULERS.values() for label in scheduler.job_labels}
    for key in sorted(reserved.intersection(job.labels or ())):
        yield NAME_COLLISION.at(
            (*path, "labels", key), f"{key} is set for you", "use the job's team and priority"
        )


def ignored_rules(path: KeyPath, ignore: list[str] | None) -> Iterator[Finding]:
    """Refuse an entry of `ignore` that names no rule, and so would silence nothing."""
    for index, name in enumerate(ignore or ()):
        if name not in rulebook.rules():
            yield unknown((*path, "ignore", index), "rule", name, rulebook.rules())


def unused_job_keys(path: KeyPath, job: JobSpec) -> Iterator[Finding]:
    """Refuse a job's keys that would have no effect."""
    yield from ignored_rules(path, job.ignore)
    if "wait_seconds" in job.model_fields_set and not job.wait_for:
        yield NO_EFFECT.at((*path, "waitSeconds"), "nothing is waited for", "add `waitFor`, or remove this")
    if job.initializer and not (job.initializer.dataset or job.initializer.model):
        yield NO_EFFECT.at((*path, "initializer"), "there is neither a dataset nor a model to download")


def unused_platform_keys(spec: Spec, scheduler: BatchScheduler) -> Iterator[Finding]:
    """Refuse keys of the scheduler, pools, teams, operators and `ignore` that would have no effect."""
    yield from ignored_rules((), spec.ignore)
    if spec.scheduler.version and spec.scheduler.kind == "none":
        yield NO_EFFECT.at(("scheduler", "version"), "there is no batch scheduler to have a version")
    for key in sorted(spec.scheduler.model_fields_set.difference(scheduler.settings)):
        if readers := [name for name, other in SCHEDULERS.items() if key in other.settings]:
            yield NO_EFFECT.at(("scheduler", to_camel(key)), f"this applies only to {' and '.join(readers)}")
    for name, pool in spec.pools.items():
        offering = [cloud for cloud in CLOUDS if pool.provisioner in CLOUDS[cloud].provisioners]
        if spec.cluster.cloud not in offering:
            yield NO_EFFECT.at(
                ("pools", name, "provisioner"), f"this applies only on {' and '.join(offering)}"
            )
    for name, team in spec.teams.items():
        if team.formerly in spec.teams:
            message = f"there is still a team {team.formerly}, so this is not its new name"
            yield NO_EFFECT.at(("teams", name, "formerly"), message)
    for name, operator in spec.operators.items():
        if not operator.installed or name == "jobset":
            continue
        for key in ("values", "chart", "repository", "pool"):
            if getattr(operator, key):
                yield NO_EFFECT.at(("operators", name, key), f"{name} is installed already, and left alone")


def volumes(path: KeyPath, options: PodOptions, runtime: Runtime) -> Iterator[Finding]:
    """Refuse a volume that would replace one which the recipe needs elsewhere."""
    if not options.volumes:
        return
    needed = {
        mount["name"]: mount["mountPath"]
        for mount in pods.dig(templates.trainer(runtime.base.spec), "volumeMounts") or ()
    }
    for name, volume in options.volumes.items():
        if runtime.base.recipe and needed.get(name, volume.mount_path) != volume.mount_path:
            message = f"the recipe has a volume named {name} at {needed[name]}, which this would replace"
            yield STORAGE_CONFLICT.at((*path, "volumes", name), message, "rename the volume")


def file_mounts(spec: Manifest, mounts: Iterable[tuple[KeyPath, str]]) -> Iterator[Finding]:
    """Refuse files that would displace a volume, each other, or the container's root."""
    taken = {"/": "the image"}
    for mount in pods.dig(templates.trainer(spec), "volumeMounts") or ():
        taken[posixpath.normpath(mount["mountPath"])] = f"volume {mount['name']}"
    for origin, mount_path in mounts:
        if mount_path in taken:
            message = f"{taken[mount_path]} is mounted at {mount_path} already"
            yield STORAGE_CONFLICT.at(origin, message, "mount the files elsewhere, or in a folder below it")
        taken[mount_path] = "another entry of `files`"


def job_storage(
    path: KeyPath, cloud: str, pool: Pool, nodes: int, pod_sets: list[PodSet], claims: list[Manifest]
) -> Iterator[Finding]:
    """Warn of a disk whose size is a guess, and of a shared claim in the default storage class."""
    if "ephemeral-storage" not in pool.spec.allocatable and not pool.spec.node_group and pool.machine:
        asked = max((pod_set.requests.get("ephemeral-storage", 0) for pod_set in pod_sets), default=0)
        if asked > 10 * quantity.GI:
            message = f"the pods need {quantity.spell(asked)} of disk, and the size of pool {pool.name}'s is a guess"
            yield DISK_ASSUMED.at((*path, "resourcesPerNode", "ephemeral-storage"), message)
    for claim in (claim for claim in claims if "storageClassName" not in claim["spec"]):
        if "ReadWriteMany" in claim["spec"].get("accessModes", ()):
            message = f"{counted(nodes, 'node')} share /workspace through the default storage class"
            yield WORKSPACE_CLASS.at((*path, "workspace"), message)
        elif CLOUDS[cloud].lacks_default_storage_class:
            message = f"claim {claim['metadata']['name']} needs a default storage class, which a new cluster on {cloud} lacks"
            yield NO_DEFAULT_CLASS.at((*path, "workspace"), message)


def platform_refusals(platform: Platform, scheduler: BatchScheduler, queues: list[Manifest]) -> list[Finding]:
    """Refuse the pools' keys and the scheduler's objects.

    While one is refused, `up` submits no job.
    """
    findings = [*_pool_keys(platform.spec), *scheduler.refuse_platform(platform, queues)]
    return list(dict.fromkeys(findings))


def refuses_a_claim(claims: list[Manifest]) -> bool:
    """Whether one of a job's claims would be refused."""
    return any(validate(claim["spec"], "PersistentVolumeClaimSpec") for claim in claims)


def _pool_keys(spec: Spec) -> Iterator[Finding]:
    for name, pool in spec.pools.items():
        keys: list[tuple[KeyPath, str]] = [(("taints", i), taint.key) for i, taint in enumerate(pool.taints)]
        for section in ("labels", "topology", "allocatable"):
            keys += [((section, key), key) for key in getattr(pool, section)]
        for path, key in keys:
            for fault in LABEL_KEY.faults(key, "pools", name, *path):
                yield SCHEMA.at(fault.path, fault.message, fault.remedy)


def reclaim_findings(platform: Platform) -> Iterator[Finding]:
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


def preemptible_warnings(path: KeyPath, job: JobSpec, gpus: int) -> Iterator[Finding]:
    """Warn of a preemptible job that has nothing to borrow."""
    if job.preemptible and not gpus:
        yield BORROWS_NOTHING.at((*path, "preemptible"), "the job has no GPUs, and so borrows none")
