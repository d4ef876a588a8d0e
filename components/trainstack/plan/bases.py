"""A runtime's starting point and its podSpec patches, each checked against the Trainer release."""

from typing import Any

from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import pod_shapes, shapes
from trainstack.plan import rules
from trainstack.runtimes import recipes
from trainstack.runtimes.recipes import Base
from trainstack.schedulers.platform import Platform
from trainstack.schedulers.protocol import Scheduler
from trainstack.spec import catalog
from trainstack.spec.jobs import RuntimeSpec
from trainstack.trainer import admission, policies, releases, schema


def _conform(path: KeyPath, value: Any, shape: shapes.Fields) -> tuple[Any, list[Finding]]:
    conformed, misfits = shapes.conform(value, shape)
    # Quoting is no fault here, since rendering writes each value with its field's type.
    faults = [misfit for misfit in misfits if misfit.kind not in ("unquoted", "quoted")]
    return conformed, [admission.SCHEMA.at((*path, *m.path), m.message, m.remedy) for m in faults]


def patches(path: KeyPath, pod_spec: Manifest | None) -> tuple[list[Manifest], list[Finding]]:
    if not pod_spec:
        return [], []
    patch, findings = _conform((*path, "podSpec"), pod_spec, pod_shapes.POD_PATCH)
    return [patch], findings


def base(platform: Platform, scheduler: Scheduler, name: str, declared: RuntimeSpec) -> Base | list[Finding]:
    if declared.recipe is not None:
        return _recipe(platform, name, declared.recipe)
    path = ("runtimes", name, "spec")
    spec, findings = _conform(path, declared.spec, schema.runtime_spec(platform.release))
    findings = findings or list(rules.gang_policies(platform, scheduler, path, spec))
    return findings or recipes.from_spec(spec, catalog.load("defaults"))


def _recipe(platform: Platform, runtime: str, name: str) -> Base | list[Finding]:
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
    return recipes.from_recipe(name, recipe, catalog.load("defaults"), runtime, exact)
