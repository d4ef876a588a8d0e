"""Register what jobs stand on: node pools, operators, teams and queues."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi
from pulumi import Resource

from trainstack.engine import node_pools, operators
from trainstack.engine.applier import Applier
from trainstack.engine.connection import in_sandbox, is_served
from trainstack.kube import names
from trainstack.kube.objects import annotation, reference
from trainstack.kube.pods import dig
from trainstack.plan import Plan
from trainstack.runs import upgrade
from trainstack.schedulers import SCHEDULERS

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


def register(applier: Applier, plan: Plan, parents: Parents) -> Foundation:
    """Register the platform in the order that its parts need."""
    nodes = [*_node_pools(applier, plan, parents), *_node_objects(applier, plan, parents)]
    foundation = Foundation(_operators(applier, plan, nodes))
    foundation.needs[None] += foundation.operators
    for team in plan.spec.teams:
        foundation.needs[plan.spec.namespace(team)] += applier.inputs.dependencies(("teams", team))
    if plan.spec.manage == "all":
        _teams(applier, plan, parents, foundation)
        _queues(applier, plan, foundation)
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
            provider=node_pools.provider(plan.spec.cluster, [parent, applier.root]),
            # A GpuPool is no child of its Scheduler. The provider is, and waits for what that waits for.
            depends_on=[applier.provider, *applier.inputs.dependencies(("cluster",), ("pools", name))],
        )
        groups.append(node_pools.create(applier.prefix, plan.spec.cluster, pool, own))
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


def _operators(applier: Applier, plan: Plan, nodes: list[Resource]) -> list[Resource]:
    # A rehearsal runs the upstream operators already.
    releases = [
        replace(release, values=applier.inputs.restore(release.values))
        for release in plan.releases
        if release.local or not in_sandbox()
    ]
    binding = pulumi.ResourceHookBinding(before_delete=[applier.hooks.guard_operator])
    needs = [*nodes, *applier.inputs.dependencies(("operators",))]
    options = pulumi.ResourceOptions(
        parent=applier.root, provider=applier.provider, depends_on=needs, hooks=binding
    )
    notes = upgrade.rehearsal_notes(plan) if in_sandbox() else []
    noted = [applier.apply(note, applier.root, needs) for note in notes]
    return [*(operators.install(applier.prefix, releases, applier.hooks, options) or nodes), *noted]


def _teams(applier: Applier, plan: Plan, parents: Parents, foundation: Foundation) -> None:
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
            else:
                applier.apply(manifest, parent, home)


def _queues(applier: Applier, plan: Plan, foundation: Foundation) -> None:
    """Register the scheduler's objects, each after those that it refers to.

    Each edge is direct: Pulumi does not order two deletions through a resource that stays. A scheduler may
    hold an object until what refers to it has gone, so the wrong order hangs the `up`.
    """
    before = list(foundation.operators)
    kinds = {kind.name: kind for kind in SCHEDULERS[plan.spec.scheduler.kind].kinds}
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
        made = applier.apply(manifest, applier.root, after, **options)
        needs.append(made)
        foundation.of_scheduler[reference(manifest)] = made
        if namespace and "namespace" not in manifest["metadata"]:
            foundation.queues[manifest["metadata"]["name"]] = made
