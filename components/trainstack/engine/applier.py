"""One manifest as one Pulumi resource.

Users' state holds the logical names, and the inputs that trigger a replacement. They must not change.
"""

from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from trainstack.engine import internals, writes
from trainstack.engine.hooks import Hooks
from trainstack.engine.inputs import Inputs, secret_data
from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge, nest
from trainstack.kube.objects import annotation, reference
from trainstack.kube.objects import manifest as make_manifest
from trainstack.spec import revision

_FORCE = "pulumi.com/patchForce"
_APPLY = {"pulumi.com/patchFieldManager": writes.MANAGER, _FORCE: "true"}


def annotated(manifest: Manifest, annotations: Mapping[str, Any]) -> Manifest:
    """Return a copy of the manifest with more annotations."""
    result: Manifest = merge(manifest, nest(dict(annotations), "metadata", "annotations"))
    return result


@dataclass(frozen=True)
class Applier:
    """Registers the Kubernetes objects of one root component."""

    #: The root component's name, with which every logical name starts.
    prefix: str
    root: pulumi.Resource
    owner: str
    provider: pulumi.ProviderResource
    hooks: Hooks
    inputs: Inputs

    def replace_outdated(self, outdated: list[Manifest]) -> None:
        """Have these live objects deleted just before their successors are created."""
        self.hooks.outdated |= {reference(live): live for live in outdated}

    def untangle(self, wanted: Manifest, earlier: list[Manifest]) -> None:
        """Have the `earlier` writes made just before Pulumi's write of an object."""
        steps = [annotated(each, self._marks(each)) for each in (*earlier, wanted)]
        self.hooks.entangled[reference(wanted)] = steps

    def _marks(self, manifest: Manifest) -> dict[str, Any]:
        return {**_APPLY, names.OWNER: annotation(manifest, names.OWNER) or self.owner}

    def secret(
        self,
        owner: tuple[str, str],
        namespace: str,
        marks: dict[str, str],
        parent: pulumi.Resource,
        needs: Sequence[pulumi.Resource],
        **options: Any,
    ) -> list[pulumi.Resource]:
        """Register the Secret for a job's or a runtime's secret Outputs, if it has any."""
        values = self.inputs.secrets.get(owner)
        if not values:
            return []
        name, data = revision.secret_name(owner), secret_data(values)
        manifest = make_manifest("v1", "Secret", name, namespace=namespace, annotations=marks, data=data)
        return [self.apply(manifest, parent, needs, additional_secret_outputs=["data"], **options)]

    def apply(
        self,
        manifest: Manifest,
        parent: pulumi.Resource,
        depends_on: Sequence[pulumi.Resource] | Awaitable[Sequence[pulumi.Resource]],
        hooks: Mapping[str, Any] | None = None,
        *,
        skips_dry_run: bool = False,
        **options: Any,
    ) -> pulumi.CustomResource:
        """Register the object, marked as this stack's and with its deletion guarded.

        With `skips_dry_run`, a preview does not put it to the API server.
        """
        if self.is_archived(manifest):
            return self._archived(manifest, parent)
        hooks = dict(hooks or {})
        annotations = self._marks(manifest)
        if reference(manifest) in self.hooks.entangled:
            hooks["before_create"] = hooks["before_update"] = [self.hooks.untangle]
            # A preview stores nothing, so the server would judge it beside its relatives as they were.
            skips_dry_run = True
        if reference(manifest) in self.hooks.outdated:
            hooks["before_create"] = [self.hooks.clear_way, *hooks.get("before_create", ())]
            # The provider previews a replacement as a patch of the old object, which the server would refuse.
            skips_dry_run = True
        if reference(manifest) in self.hooks.leftovers.archive.with_any_mark:
            hooks["before_create"] = [self.hooks.take_back, *hooks.get("before_create", ())]
        if skips_dry_run and pulumi.runtime.is_dry_run():
            # The provider sends nothing while an input is unknown.
            annotations[_FORCE] = pulumi.UNKNOWN
        binding = pulumi.ResourceHookBinding(
            **{"before_delete": [self.hooks.guard], "on_error": [self.hooks.retry], **hooks}
        )
        # A replacement has the same name. Made first, it would be the very object that is then deleted.
        options["delete_before_replace"] = True
        options["depends_on"] = list(depends_on) if isinstance(depends_on, Sequence) else depends_on
        with internals.without_stack_traces():
            resource = pulumi.CustomResource(
                *self._type_and_name(manifest),
                self.inputs.restore(annotated(manifest, annotations)),
                pulumi.ResourceOptions(parent=parent, provider=self.provider, hooks=binding, **options),
            )
        self.hooks.registered[reference(manifest)] = manifest, resource
        return resource

    def is_archived(self, manifest: Manifest) -> bool:
        """Whether the object is one of finished jobs that Pulumi no longer manages."""
        return reference(manifest) in self.hooks.leftovers.archive.kept

    def _archived(self, manifest: Manifest, parent: pulumi.Resource) -> pulumi.CustomResource:
        """Have Pulumi let go of an object, or return the provider in its place once Pulumi has.

        Pulumi stops managing what a program reads, and drops it from the state once it is no longer read.
        Neither the reading nor the dropping counts as a change.
        """
        leftovers, metadata = self.hooks.leftovers, manifest["metadata"]
        if leftovers.is_marked(manifest):
            return self.provider
        options = pulumi.ResourceOptions(
            parent=parent,
            provider=self.provider,
            id=f"{metadata['namespace']}/{metadata['name']}",
            additional_secret_outputs=["spec"] if self.inputs.hidden else None,
        )
        # Without a kind, the provider parses its whole schema for each object. A claim may be unbound.
        stub = make_manifest(
            manifest["apiVersion"],
            manifest["kind"],
            metadata["name"],
            namespace=metadata["namespace"],
            annotations={"pulumi.com/skipAwait": "true"},
        )
        resource = pulumi.CustomResource(*self._type_and_name(manifest), stub, options)
        leftovers.mark_once_read(leftovers.archive.kept[reference(manifest)], resource)
        return resource

    def _type_and_name(self, manifest: Manifest) -> tuple[str, str]:
        metadata = manifest["metadata"]
        api_version = manifest["apiVersion"] if "/" in manifest["apiVersion"] else "core/v1"
        name = "/".join(filter(None, (self.prefix, metadata.get("namespace"), metadata["name"])))
        return f"kubernetes:{api_version}:{manifest['kind']}", name
