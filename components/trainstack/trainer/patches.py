"""A TrainJob's podTemplateOverrides or runtimePatches, in one form."""

from collections.abc import Iterator
from dataclasses import dataclass

from trainstack.findings import KeyPath, Manifest
from trainstack.kube.pods import dig


@dataclass(frozen=True, slots=True)
class JobPatch:
    """A TrainJob's change to one replicatedJob of its runtime."""

    target: str
    #: A patch of the replicatedJob's Job template.
    job_template: Manifest
    #: Where the patch's pod template is in the TrainJob.
    path: KeyPath

    @property
    def pod(self) -> Manifest:
        """The part of the patch that applies to the pod spec."""
        return dig(self.job_template, "spec", "template", "spec") or {}


def of(spec: Manifest) -> Iterator[JobPatch]:
    """The patches in a TrainJob's spec, in the order in which Trainer applies them."""
    for index, entry in enumerate(spec.get("podTemplateOverrides", ())):
        template = {key: entry[key] for key in ("metadata", "spec") if key in entry}
        for target in entry["targetJobs"]:
            yield JobPatch(
                target["name"], {"spec": {"template": template}}, ("spec", "podTemplateOverrides", index)
            )
    inner = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
    for index, entry in enumerate(spec.get("runtimePatches", ())):
        for position, target in enumerate(dig(entry, *inner) or ()):
            path = ("spec", "runtimePatches", index, *inner, position, "template", "spec", "template")
            yield JobPatch(target["name"], target.get("template", {}), path)


def job_set_annotations(runtime_spec: Manifest, spec: Manifest) -> dict[str, str]:
    """The JobSet's annotations: the runtime template's, then those that the TrainJob's spec adds.

    The TrainJob's own metadata is not among them.
    """
    annotations = {
        **(dig(runtime_spec, "template", "metadata", "annotations") or {}),
        **spec.get("annotations", {}),
    }
    for entry in spec.get("runtimePatches", ()):
        annotations |= dig(entry, "trainingRuntimeSpec", "template", "metadata", "annotations") or {}
    return annotations
