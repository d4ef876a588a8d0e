"""Register what jobs stand on: node pools, operators, teams and queues."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

import pulumi
from pulumi import Resource

from trainstack.clouds import CLOUDS
from trainstack.clouds.node_groups import labels
from trainstack.clouds.pool import Pool
from trainstack.clouds.protocol import NodeGroups, OutputOf
from trainstack.engine import operators
from trainstack.engine.applier import Applier
from trainstack.engine.connection import in_sandbox, is_served
from trainstack.kube import names
from trainstack.kube.names import NOT_KNOWN
from trainstack.kube.objects import annotation, reference
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Read
from trainstack.plan import Plan
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.cluster import ClusterSpec

#: By ("pools" | "teams", name), the component that a hand-composed program has for it.
Parents = Mapping[tuple[str, str], Resource]


@dataclass
class Foundation:
    """What must exist before a runtime or a job, and outlast it."""

    operators: list[Resource]
    #: By namespace; under None, what the jobs of every namespace need.
    needs: dict[str | None, list[Resource]] = field(default_factory=lambda: defaultdict(list))
    #: By name, the teams' cluster-wide queues.
    queues: dict[str, Resource] = field(default_factory=dict)
    #: By reference, all of the scheduler's objects.
    of_scheduler: dict[str, pulumi.CustomResource] = field(default_factory=dict)
    #: By name, the namespaces that the stack makes.
    namespaces: dict[str, Resource] = field(default_factory=dict)


def register(applier: Applier, plan: Plan, parents: Parents, read: Read) -> Foundation:
    """Register the platform in the order that its parts need."""
    nodes = [*_node_pools(applier, plan, parents), *_node_objects(applier, plan, parents)]
    foundation = Foundation(operators.register(applier, plan, nodes))
    foundation.needs[None] += foundation.operators
    for team in plan.spec.teams:
        foundation.needs[plan.spec.namespace(team)] += applier.inputs.dependencies(("teams", team))
    if plan.spec.manage == "all":
        _teams(applier, plan, parents, foundation, read)
        _queues(applier, plan, foundation, read)
    return foundation


def _node_pools(applier: Applier, plan: Plan, parents: Parents) -> list[Resource]:
    # A rehearsal has its nodes already, and must create nothing in a cloud.
    if plan.spec.manage == "jobs" or in_sandbox():
        return []
    guard = applier.hooks.guard_nodes
    binding = pulumi.ResourceHookBinding(before_delete=[guard], before_update=[guard])
    groups = []
    for pool in plan.cloud_pools:
        name = pool.name
        parent = parents.get(("pools", name), applier.root)
        own = pulumi.ResourceOptions(
            parent=parent,
            hooks=binding,
            provider=_cloud_provider(plan.spec.cluster, [parent, applier.root]),
            # A GpuPool is no child of its Scheduler. The provider is, and has the Scheduler's dependencies.
            depends_on=[applier.provider, *applier.inputs.dependencies(("cluster",), ("pools", name))],
        )
        groups.append(create_node_pool(applier.prefix, plan.spec.cluster, pool, own))
    return groups


def _node_objects(applier: Applier, plan: Plan, parents: Parents) -> list[Resource]:
    """Register the objects that make nodes, such as Karpenter's. Editing one makes its nodes drift."""
    if plan.spec.manage == "jobs":
        return []
    made: list[Resource] = []
    for name, manifests in plan.node_objects.items():
        parent = parents.get(("pools", name), applier.root)
        needs = applier.inputs.dependencies(("pools", name))
        for manifest in manifests:
            made.append(
                applier.apply(manifest, parent, needs, {"before_update": [applier.hooks.guard_nodes]})
            )
            needs = made[-1:]
    return made


def _teams(applier: Applier, plan: Plan, parents: Parents, foundation: Foundation, read: Read) -> None:
    made: dict[str, Resource] = {}
    # A team may live in a namespace that another team creates.
    for team in sorted(plan.teams, key=lambda team: not plan.spec.teams[team].create_namespace):
        parent, home = parents.get(("teams", team), applier.root), foundation.needs[plan.spec.namespace(team)]
        given = applier.inputs.dependencies(("teams", team))
        for manifest in filter(is_served, plan.teams[team]):
            if manifest["kind"] == "Namespace":
                cleanup = {"after_delete": [applier.hooks.delete_namespace]}
                namespace = applier.apply(manifest, parent, given, cleanup, retain_on_delete=True)
                foundation.namespaces[manifest["metadata"]["name"]] = namespace
                home.append(namespace)
            elif "roleRef" in manifest:
                # Only an administrator may bind a role that does not exist, as in a preview it does not yet.
                metadata = manifest["metadata"] | {"name": manifest["roleRef"]["name"]}
                role = {**manifest, "kind": manifest["roleRef"]["kind"], "metadata": metadata}
                stored = read([Query.of(role)])
                is_new = stored.visible and not stored.get(role)
                applier.apply(manifest, parent, [*home, made[reference(role)]], skips_dry_run=is_new)
            else:
                made[reference(manifest)] = applier.apply(manifest, parent, home)


def _queues(applier: Applier, plan: Plan, foundation: Foundation, read: Read) -> None:
    """Register the scheduler's objects, each after those that it refers to.

    Each edge is direct: Pulumi does not order two deletions through a resource that stays. A scheduler may
    hold an object until what refers to it has gone, so the wrong order hangs the `up`.
    """
    before = list(foundation.operators)
    scheduler = SCHEDULERS[plan.spec.scheduler.kind]
    # The comparison has asked for these, so it costs no request.
    stored = read(map(Query.of, plan.queues))
    entangled = scheduler.entangled(plan.queues, stored) if stored.visible else {}
    kinds = {kind.name: kind for kind in scheduler.kinds}
    referred_to = [name for name, kind in kinds.items() if kind.is_referred_to]
    for kind in referred_to:
        of_kind = {
            reference(m): applier.apply(m, applier.root, before) for m in plan.queues if m["kind"] == kind
        }
        foundation.of_scheduler |= of_kind
        before += of_kind.values()
    for manifest in (m for m in plan.queues if m["kind"] not in referred_to):
        namespace = annotation(manifest, names.FOR_NAMESPACE)
        needs = foundation.needs[namespace]
        options: dict[str, Any] = {}
        if fixed := kinds[manifest["kind"]].fixed_field:
            options = {"replace_on_changes": [".".join(fixed)]}
        after = before + (needs if namespace else [])
        if (field := kinds[manifest["kind"]].parent_field) and (parent := dig(manifest, *field)):
            after.append(foundation.of_scheduler[f"{manifest['kind']}/{parent}"])
        if reference(manifest) in entangled:
            applier.untangle(manifest, entangled[reference(manifest)])
        made = applier.apply(manifest, applier.root, after, **options)
        needs.append(made)
        foundation.of_scheduler[reference(manifest)] = made
        if namespace and "namespace" not in manifest["metadata"]:
            foundation.queues[manifest["metadata"]["name"]] = made


def _node_groups(cluster: ClusterSpec) -> NodeGroups:
    node_groups = CLOUDS[cluster.cloud].node_groups
    assert node_groups, "the plan refuses `nodeGroup` on such a cloud"
    return node_groups


def cloud_sdk(cluster: ClusterSpec) -> ModuleType:
    """Import the cloud's Pulumi package.

    Raises RunError if its extra is not installed.
    """
    extra = _node_groups(cluster).extra
    try:
        return import_module(f"pulumi_{extra}")
    except ModuleNotFoundError:
        message = f"`nodeGroup` on {cluster.cloud} needs pulumi-{extra}: pip install 'trainstack[{extra}]'"
        raise pulumi.RunError(message) from None


def _cloud_provider(
    cluster: ClusterSpec, components: list[pulumi.Resource]
) -> pulumi.ProviderResource | None:
    """Return the cloud's provider of the first component that was given one."""
    for component in components:
        if given := component.get_provider(f"{_node_groups(cluster).extra}:index:Provider"):
            return given
    return None


def create_node_pool(
    prefix: str, cluster: ClusterSpec, pool: Pool, opts: pulumi.ResourceOptions
) -> pulumi.Resource:
    """Register the pool's cloud resources, and return the one that holds its nodes."""
    # The name is the pool's, since nodes carry it as a label; so a replacement must delete first.
    guarded = opts.merge(pulumi.ResourceOptions(delete_before_replace=True))
    # A resource such as a launch template disturbs no node until the group takes it up, so only the group is guarded.
    unguarded = copy.copy(opts)
    unguarded.hooks = None

    made: dict[str, pulumi.Resource] = {}
    cloud = _node_groups(cluster)
    described = cloud.resources(cluster, pool, labels(pool, cloud))
    for resource in described:
        ignored = pulumi.ResourceOptions(ignore_changes=list(resource.ignore_changes))
        made[resource.kind] = attrgetter(resource.kind)(cloud_sdk(cluster))(
            f"{prefix}-{pool.name}",
            **_as_input(resource.inputs, made),
            opts=(guarded if resource.holds_nodes else unguarded).merge(ignored),
        )
    return next(made[resource.kind] for resource in described if resource.holds_nodes)


def _as_input(value: Any, made: dict[str, pulumi.Resource]) -> Any:
    """Put Outputs in place of the references to other resources, and of a preview's stand-ins."""
    if isinstance(value, dict):
        return {key: _as_input(item, made) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_input(item, made) for item in value]
    if isinstance(value, OutputOf):
        # The engine hands every number over as a float.
        output = getattr(made[value.kind], value.name)
        return output.apply(lambda known: str(int(known)) if isinstance(known, int | float) else known)
    # A provider neither validates nor looks up Pulumi's own unknown.
    return (
        pulumi.Output.from_input(pulumi.UNKNOWN) if isinstance(value, str) and value == NOT_KNOWN else value
    )
