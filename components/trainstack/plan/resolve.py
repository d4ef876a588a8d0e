"""Resolve what runtimes and jobs stand on: the platform, a runtime's starting point, and podSpec patches."""

from collections.abc import Collection, Iterator

from trainstack import operators
from trainstack.clouds import CLOUDS, NETWORKS, fallback, resolution
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Invalid, KeyPath, Manifest, nearest
from trainstack.kube import kubectl_patch, quantity
from trainstack.kube.schema import Mismatch, conform
from trainstack.plan import growth, rules
from trainstack.plan.rules import UNKNOWN_NAME, UNSUPPORTED, unknown
from trainstack.runtimes import recipes
from trainstack.runtimes.recipes import Base
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.spec import catalog
from trainstack.spec.cluster import PoolSpec, Spec
from trainstack.spec.jobs import PodOptions, RuntimeSpec
from trainstack.spec.source import INVALID_VALUE
from trainstack.trainer import admission, policies, releases, schema, templates


def platform(spec: Spec, broken: Collection[KeyPath]) -> tuple[Platform, list[Finding]]:
    """Pools that cannot be resolved are left out.

    Raises Invalid if nothing can be planned.
    """
    findings = []
    release = releases.find(spec.trainer.version)
    if not release:
        message = f"Trainer {spec.trainer.version} is not supported"
        findings.append(
            UNSUPPORTED.at(("trainer", "version"), message, f"use one of {', '.join(releases.RELEASES)}")
        )
    if spec.cluster.cloud not in CLOUDS:
        findings.append(unknown(("cluster", "cloud"), "cloud", spec.cluster.cloud, CLOUDS))
    if spec.scheduler.kind not in SCHEDULERS:
        findings.append(unknown(("scheduler", "kind"), "scheduler", spec.scheduler.kind, SCHEDULERS))
    if findings or not release:
        raise Invalid(findings)
    resolved = {}
    for name, pool in spec.pools.items():
        if ("machines", pool.machine) not in broken:
            result = _pool(spec, name, pool)
            if isinstance(result, Pool):
                resolved[name] = growth.as_scheduled(spec, result)
                findings += _network(result)
            else:
                findings.append(result)
    lists = (runtime.pools for runtime in spec.runtimes.values())
    resolved = fallback.arranged(resolved, lists, CLOUDS[spec.cluster.cloud])
    return Platform(spec, release, resolved, _scheduler_version(spec)), findings


def _scheduler_version(spec: Spec) -> tuple[int, ...] | None:
    version = operators.scheduler_version(spec, catalog.load("operators"))
    try:
        return releases.numbers(version.partition("-")[0]) if version else None
    except ValueError:
        return None


def _pool(spec: Spec, name: str, pool: PoolSpec) -> Pool | Finding:
    cloud = spec.cluster.cloud
    machine = pool.machine and (spec.machines.get(pool.machine) or catalog.machine(cloud, pool.machine))
    if pool.machine and not machine and not pool.allocatable:
        meant = nearest(pool.machine, [*spec.machines, *catalog.machine_types(cloud)])
        remedy = "state the pool's allocatable, or add it under machines"
        remedy = f"did you mean {meant!r}? Or {remedy}" if meant else remedy
        return UNKNOWN_NAME.at(
            ("pools", name, "machine"), f"the {cloud} catalog has no machine {pool.machine!r}", remedy
        )
    return resolution.resolve(name, pool, machine or None, CLOUDS[cloud])


def _network(pool: Pool) -> Iterator[Finding]:
    path, named = ("pools", pool.name), pool.spec.network or (pool.machine and pool.machine.network)
    if named and named not in (*NETWORKS, "none"):
        yield unknown((*path, "network"), "network", named, [*NETWORKS, "none"])
    wanted = pool.network.interfaces if pool.network else 0
    if pool.spec.networks and len(pool.spec.networks) != wanted:
        message = (
            f"the pool's machines have {wanted} extra NICs, and {len(pool.spec.networks)} networks are listed"
        )
        yield UNSUPPORTED.at((*path, "networks"), message, "list one Network for each NIC, in order")


def _findings(path: KeyPath, mismatches: list[Mismatch]) -> list[Finding]:
    # Quoting is no fault here, since rendering writes each value with its field's type.
    faults = [mismatch for mismatch in mismatches if mismatch.kind not in ("unquoted", "quoted")]
    return [admission.SCHEMA.at((*path, *m.path), m.message, m.remedy) for m in faults]


def patches(path: KeyPath, options: PodOptions) -> tuple[list[Manifest], list[Finding]]:
    """Read the podSpec as a list of patches, and find what the API server would refuse in the options.

    The job is rendered in spite of those: it may have been submitted before they were looked for.
    """
    pod_patch, mismatches = kubectl_patch.read(options.pod_spec) if options.pod_spec else (None, [])
    findings = _findings((*path, "podSpec"), mismatches)
    for name, volume in (options.volumes or {}).items():
        if volume.empty_dir:
            _, mismatches = conform(volume.empty_dir, "EmptyDirVolumeSource")
            findings += _findings((*path, "volumes", name, "emptyDir"), mismatches)
    if options.workspace and not quantity.parse(options.workspace.size):
        message = "a claim cannot have the size 0"
        findings.append(INVALID_VALUE.at((*path, "workspace", "size"), message, "give a size such as 100Gi"))
    return [pod_patch] if pod_patch else [], findings


def spec_mismatches(platform: Platform, path: KeyPath, declared: RuntimeSpec) -> list[Finding]:
    """Find where a spec of the user's own does not match the release's schema."""
    if declared.spec is None:
        return []
    return _findings((*path, "spec"), conform(declared.spec, schema.runtime_spec(platform.release))[1])


def _defaults(platform: Platform, declared: RuntimeSpec) -> Manifest:
    """The shipped defaults, less the annotations that would keep a spot pool's notice from the pods."""
    defaults: Manifest = catalog.load("defaults")
    pools = filter(None, map(platform.pools.get, declared.pools))
    muting = {key for pool in pools if pool.spot_notice for key in pool.spot_notice.muted_by}
    metadata = defaults["podMetadata"]
    annotations = {key: value for key, value in metadata["annotations"].items() if key not in muting}
    return {**defaults, "podMetadata": {**metadata, "annotations": annotations}}


def base(
    platform: Platform, scheduler: BatchScheduler, name: str, declared: RuntimeSpec
) -> Base | list[Finding]:
    """Make a runtime's base from its recipe or its own spec, or return the findings that prevent it.

    Those of `spec_mismatches` are not repeated.
    """
    if declared.spec is None:
        return _recipe(platform, name, declared.recipe or "", _defaults(platform, declared))
    path = ("runtimes", name, "spec")
    spec, mismatches = conform(declared.spec, schema.runtime_spec(platform.release))
    if faults := [finding.path for finding in _findings((), mismatches)]:
        # A mismatch deep in a Job or a claim is left out, as long as every replicatedJob remains.
        is_deep = all(len(fault) > 6 for fault in faults)
        if not is_deep or len(templates.jobs(spec)) != len(templates.jobs(declared.spec)):
            return []
    findings = list(rules.gang_policies(platform, scheduler, path, spec))
    return findings or recipes.from_spec(spec, _defaults(platform, declared))


def _recipe(platform: Platform, runtime: str, name: str, defaults: Manifest) -> Base | list[Finding]:
    path, release = ("runtimes", runtime, "recipe"), platform.release
    if name not in catalog.listing("runtimes"):
        return [rules.unknown(path, "recipe", name, catalog.listing("runtimes"))]
    recipe = catalog.recipe(name)
    for policy in set(policies.declared(recipe["spec"])) - set(release.policies):
        first = next(each.minor for each in releases.RELEASES.values() if policy in each.policies)
        message = f"recipe {name} needs the {policy} policy, which Trainer {release.minor} lacks"
        return [rules.UNSUPPORTED.at(path, message, f"use Trainer {first} or later")]
    version = platform.spec.trainer.version.removeprefix("v")
    exact = version if version.count(".") == 2 else release.latest
    filled = recipes.from_recipe(name, recipe, defaults, runtime, exact)
    plugins = [policies.plugin(release, policy) for policy in policies.declared(recipe["spec"])]
    return recipes.without_variables(filled, {name for plugin in plugins for name in plugin.reserved_env})
