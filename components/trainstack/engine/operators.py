"""Register the operators' Helm releases."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pulumi
import pulumi_kubernetes as kubernetes
from pulumi import Resource

from trainstack.engine import post_renderer, writes
from trainstack.engine.applier import Applier
from trainstack.engine.arguments import is_update
from trainstack.engine.connection import in_sandbox
from trainstack.engine.helm_recovery import HelmRecovery
from trainstack.engine.hooks import Hooks, retry_while_transient
from trainstack.engine.waiting import in_thread
from trainstack.findings import Manifest
from trainstack.live import jobs
from trainstack.operators.charts import HelmRelease, upgrade_refusal, why_unavailable
from trainstack.plan import Plan
from trainstack.runs import platform

#: Long enough for an autoscaler to bring up a system node and for it to pull the images.
_TIMEOUT_SECONDS = 900
#: The same, for the pods that an operator makes once Helm has finished.
_OPERAND_SECONDS = 900


def register(applier: Applier, plan: Plan, nodes: list[Resource]) -> list[Resource]:
    """Register the plan's releases after the nodes, and return what must exist before their APIs are used."""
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
    notes = platform.rehearsal_notes(plan) if in_sandbox() else []
    noted = [applier.apply(note, applier.root, needs) for note in notes]
    return [*(install_operators(applier.prefix, releases, applier.hooks, options) or nodes), *noted]


def install_operators(
    prefix: str, releases: Sequence[HelmRelease], hooks: Hooks, opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    """Register the releases, and return what must exist before their APIs are used.

    Call it even with none: releases that are being removed still name the hooks that it registers.

    They are helm.v3.Release, as helm.v4.Chart drops hooks: a webhook's certificate may come from one.
    """
    on_error = [pulumi.ErrorHook(f"{prefix}-operator-retry", retry_while_transient(hooks.webhook_advice))]
    by_name = {release.name: release for release in releases}

    # Pulumi's settings, which have the project's folder, do not reach a hook's thread.
    script = post_renderer.path()

    def hook(name: str, *actions: Callable[[HelmRelease], None]) -> pulumi.ResourceHook:
        async def run(args: pulumi.ResourceHookArgs) -> None:
            release = by_name[(args.new_inputs or {})["name"]]
            with writes.explained(f"install {release.name}"):
                for action in actions:
                    await in_thread(action, release)

        return pulumi.ResourceHook(f"{prefix}-{name}", run)

    before_install = hook("recover-install", hooks.helm.before_install, lambda _: post_renderer.write(script))
    before_upgrade = hook("recover-upgrade", hooks.helm.before_upgrade, lambda _: post_renderer.write(script))
    after_install = hook("await-operands", partial(_await_operands, hooks.helm))
    after_upgrade = hook("await-upgraded-operands", partial(_await_upgraded_operands, hooks.helm))
    previous: list[pulumi.Resource] = []
    for release in releases:
        name = f"{prefix}-{release.operator}"
        needs: list[pulumi.Resource] = []
        for manifest in release.prerequisites:
            needs.append(
                _prerequisite(name, manifest, opts.merge(pulumi.ResourceOptions(depends_on=list(needs))))
            )
        own = pulumi.ResourceOptions(
            # In another namespace too, the new release has the old one's cluster-wide objects.
            delete_before_replace=True,
            depends_on=[*previous, *needs],
            hooks=pulumi.ResourceHookBinding(
                before_create=[before_install],
                before_update=[_upgrade_check(name, release), before_upgrade],
                after_create=[after_install] if release.operands else None,
                after_update=[after_upgrade] if release.operands else None,
                on_error=on_error,
            ),
        )
        registered = _release(name, release, hooks.helm.description(release), opts.merge(own))
        # A destroy or a refresh may be the way out of such a state.
        if is_update():
            registered.id.apply(partial(_refuse_if_lost, hooks.helm))
        previous = [registered]
    return previous


def _refuse_if_lost(helm: HelmRecovery, release_id: str) -> None:
    """Fail for a release that only Pulumi's state has. It has no step to take, so no hook would run.

    The id is unknown for one that is yet to be installed, or that a refresh has just dropped.
    """
    namespace, _, name = release_id.partition("/")
    with writes.explained(f"read Helm's records of {name}"):
        helm.refuse_if_lost(name, namespace)


def _await_operands(helm: HelmRecovery, release: HelmRelease) -> None:
    """Wait for what the release's operator makes, of which Helm knows nothing."""
    api = helm.connection.require()

    def reasons() -> list[str]:
        # The chart's values may turn one off.
        found = filter(None, map(api.get, release.operands))
        return list(filter(None, map(why_unavailable, found)))

    if not jobs.poll(lambda: not reasons(), _OPERAND_SECONDS, pause=1) and (left := reasons()):
        helm.mark_failed(release)
        headline = f"{release.name} is installed, and does not work after {_OPERAND_SECONDS} s"
        raise pulumi.RunError(
            "\n  ".join([headline, *left, f"see `kubectl get pods -n {release.namespace}`"])
        )


def _await_upgraded_operands(helm: HelmRecovery, release: HelmRelease) -> None:
    """Wait so that the next `up` waits again if this one is killed.

    A killed install starts over anyway. After a killed upgrade, a refresh takes the new values for applied.
    """
    with helm.unfinished(release):
        _await_operands(helm, release)


def _release(
    name: str, release: HelmRelease, description: str, opts: pulumi.ResourceOptions
) -> pulumi.CustomResource:
    return kubernetes.helm.v3.Release(
        name,
        name=release.name,
        namespace=release.namespace,
        # Helm never deletes a namespace that it made, so an uninstall takes nothing else in it.
        create_namespace=True,
        chart=_portable(Path(release.chart)) if release.local else release.chart,
        version=None if release.local else release.version,
        repository_opts={"repo": release.repository} if release.repository else None,
        values=release.values,
        description=description,
        # Providers before 4.30 drop nulls without this option, and later ones warn of it on every run.
        allow_null_values=_has_null(release.values) or None,
        postrender=_portable(post_renderer.path()),
        # A failed install would hold on to the release's name, and no retry could have it.
        atomic=True,
        timeout=_TIMEOUT_SECONDS,
        opts=opts,
    )


def _prerequisite(name: str, manifest: Manifest, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    rbac, core, metadata = kubernetes.rbac.v1, kubernetes.core.v1, manifest["metadata"]
    match manifest["kind"]:
        case "Namespace":
            # Like a namespace that Helm makes, it outlasts the release with whatever else is in it.
            kept = pulumi.ResourceOptions(retain_on_delete=True)
            return core.Namespace(name, metadata=metadata, opts=opts.merge(kept))
        case "ResourceQuota":
            return core.ResourceQuota(name, metadata=metadata, spec=manifest["spec"], opts=opts)
        case "ClusterRole":
            return rbac.ClusterRole(name, metadata=metadata, rules=manifest["rules"], opts=opts)
    return rbac.ClusterRoleBinding(
        name, metadata=metadata, role_ref=manifest["roleRef"], subjects=manifest["subjects"], opts=opts
    )


def _has_null(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_null, value.values() if isinstance(value, dict) else value))
    return value is None


def _portable(path: Path) -> str:
    """Relative if inside the project, so that another checkout sees no diff.

    The provider runs in the program's folder.
    """
    root = post_renderer.project_root()
    inside = root and path.resolve().is_relative_to(root)
    return os.path.join(".", os.path.relpath(path.resolve())) if inside else str(path)


def _upgrade_check(name: str, release: HelmRelease) -> pulumi.ResourceHook:
    def check(args: pulumi.ResourceHookArgs) -> None:
        # The provider puts the chart's own version in the inputs, also for a local chart.
        installed, wanted = ((inputs or {}).get("version") for inputs in (args.old_inputs, args.new_inputs))
        known = all(isinstance(version, str) and version for version in (installed, wanted))
        if known and (refusal := upgrade_refusal(release, str(installed), str(wanted))):
            raise pulumi.RunError(refusal)

    return pulumi.ResourceHook(f"{name}-upgrade", check, pulumi.ResourceHookOptions(on_dry_run=True))
