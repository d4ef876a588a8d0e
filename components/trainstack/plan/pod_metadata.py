"""The pod labels and annotations that a cluster file may not set."""

from collections.abc import Iterator

from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube.pods import dig
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.jobs import PodOptions
from trainstack.trainer import templates

RESERVED = Rule(
    "reserved-pod-key",
    "error",
    "A pod label or annotation is one by which a controller or a scheduler finds and places the job's pods.",
    "remove it, or use a prefix of your own such as example.com/",
)

#: The prefixes of trainstack, Trainer, JobSet, Jobs and gangs, and a Job's labels from before it had one.
_RESERVED = (
    *("trainstack.dev/", "trainer.kubeflow.org/", "jobset.sigs.k8s.io/", "batch.kubernetes.io/"),
    *("scheduling.k8s.io/", "job-name", "controller-uid"),
)
#: By a pod's field, the key that fills it.
_KEYS = {"labels": "podLabels", "annotations": "podAnnotations"}


def refusals(path: KeyPath, options: PodOptions, rendered: Manifest) -> Iterator[Finding]:
    """Refuse the keys that others own, and those that have another value in the rendered runtime's spec."""
    for field, given in (("labels", options.pod_labels), ("annotations", options.pod_annotations)):
        for key, value in (given or {}).items():
            place = (*path, _KEYS[field], key)
            if _is_reserved(key):
                yield RESERVED.at(place, f"{key} belongs to the controllers that make and place the pods")
            elif any(dig(each, field, key) != value for each in _of_pods(rendered)):
                yield RESERVED.at(place, f"{key} is set for you", "remove it")


def _is_reserved(key: str) -> bool:
    """Every scheduler's keys are, since a job can outlast the choice of scheduler."""
    reserved = set(_RESERVED)
    for scheduler in SCHEDULERS.values():
        reserved.update(scheduler.pod_keys, (f"{group}/" for group, _ in scheduler.shapes if group))
    prefix, slash, _ = key.lower().partition("/")
    return key in reserved or (bool(slash) and prefix + slash in reserved)


def _of_pods(spec: Manifest) -> list[Manifest | None]:
    return [dig(job, "template", "spec", "template", "metadata") for job in templates.jobs(spec)]
