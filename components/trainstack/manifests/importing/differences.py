"""Where the pods of a planned job differ from those of the manifests that it came from."""

from collections.abc import Iterator, Mapping

from trainstack.analysis.verdicts import Report
from trainstack.kube import expansion, pods
from trainstack.kube.quantity import counted, spell_all
from trainstack.trainer.build import PodSet


def between(before: Report, after: Report) -> Iterator[str]:
    """Describe each way in which a job's pods differ between two reports."""
    planned = {pod_set.name: pod_set for pod_set in after.pod_sets}
    for old in before.pod_sets:
        new = planned.get(old.name)
        if new is None:
            yield f"{old.name} is no longer made"
            continue
        if new.pods != old.pods:
            yield f"{old.name} has {counted(new.pods, 'pod')}, not {old.pods}"
        new_traits = _traits(new)
        for trait, values in _traits(old).items():
            if keys := _differing(values, new_traits[trait]):
                yield f"{old.name} differs in its {trait}: {', '.join(keys)}"


def _traits(pod_set: PodSet) -> dict[str, Mapping[str, object]]:
    return {
        "requests": spell_all(pod_set.requests),
        "nodeSelector": pod_set.pod.get("nodeSelector", {}),
        "tolerations": {
            pods.spell_taint({"key": "*", "effect": "*", **each}): each.get("operator") or "Equal"
            for each in pod_set.pod.get("tolerations", ())
        },
        # One meaning has several spellings: `$$x` and `$x` both arrive as `$x`.
        "env": {name: expansion.unescape(text, pod_set.env) or text for name, text in pod_set.env.items()},
    }


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
