"""One manifest as one Pulumi resource.

Users' state holds the logical names, and the inputs that trigger a replacement. They must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from trainstack.core import names
from trainstack.core.findings import Manifest
from trainstack.core.merge import merge, nest
from trainstack.resources.hooks import Hooks
from trainstack.resources.inputs import Inputs

_APPLY = {
    # A fixed manager, so that a later `up` owns what a killed one wrote.
    "pulumi.com/patchFieldManager": "trainstack",
    "pulumi.com/patchForce": "true",
}


def annotated(manifest: Manifest, annotations: Mapping[str, str]) -> Manifest:
    result: Manifest = merge(manifest, nest(dict(annotations), "metadata", "annotations"))
    return result


@dataclass(frozen=True)
class Applier:
    #: The root component's name, with which every logical name starts.
    prefix: str
    root: pulumi.Resource
    owner: str
    provider: pulumi.ProviderResource
    hooks: Hooks
    inputs: Inputs

    def apply(
        self,
        manifest: Manifest,
        parent: pulumi.Resource,
        depends_on: Sequence[pulumi.Resource],
        hooks: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> pulumi.CustomResource:
        """The object is marked as this stack's, and its deletion is guarded."""
        metadata = manifest["metadata"]
        api_version = manifest["apiVersion"] if "/" in manifest["apiVersion"] else "core/v1"
        binding = pulumi.ResourceHookBinding(
            before_delete=[self.hooks.guard], on_error=[self.hooks.retry], **(hooks or {})
        )
        return pulumi.CustomResource(
            f"kubernetes:{api_version}:{manifest['kind']}",
            "/".join(filter(None, (self.prefix, metadata.get("namespace"), metadata["name"]))),
            self.inputs.restore(annotated(manifest, {**_APPLY, names.OWNER: self.owner})),
            pulumi.ResourceOptions(
                parent=parent, provider=self.provider, depends_on=list(depends_on), hooks=binding, **options
            ),
        )
