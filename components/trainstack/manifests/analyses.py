"""The Nodes, queues and PodGroups that a job meets. Where several have one name, it takes the nearest."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import PurePath

from trainstack import limits, schedulers
from trainstack.analysis.cluster import Cluster, Versions
from trainstack.analysis.verdicts import Analysis
from trainstack.findings import Finding, Invalid
from trainstack.kube.documents import INPUT_LIMIT
from trainstack.manifests import templates
from trainstack.manifests.objects import TRAINER_GROUP, Object
from trainstack.trainer.releases import Release

#: The kinds with which a namespace refuses pods.
_POLICY_KINDS = ("Namespace", "ResourceQuota", "LimitRange")


@lru_cache(maxsize=1024)
def _lineage(file: str) -> tuple[PurePath, ...]:
    path = PurePath(os.path.abspath(file))
    return (path, *path.parents)


class Namesakes:
    """Objects of the same name, from different files."""

    def __init__(self, objects: Iterable[Object]) -> None:
        self._by_place: dict[PurePath, Object] = {}
        # The shallowest is written last and wins. Within a file the last one does, as with kubectl apply.
        for each in sorted(objects, key=lambda each: -len(_lineage(each.document.file))):
            self._by_place.update(dict.fromkeys(_lineage(each.document.file), each))

    def nearest(self, job: Object) -> Object:
        """The one whose file is closest to the job's in the tree of folders."""
        for place in _lineage(job.document.file):
            if place in self._by_place:
                return self._by_place[place]
        return next(iter(self._by_place.values()))


def _system(each: Object) -> str:
    if each.kind == "Namespace":
        return f"Namespace {each.name}"
    # A quota is judged with the defaults that LimitRanges give.
    if each.kind == "LimitRange":
        return "ResourceQuota"
    return each.group.removeprefix("config.") or each.kind


def _too_many_overlays(ways: int, objects: int) -> Finding:
    message = f"{ways:,} overlays x {objects:,} Nodes, queues and their like make more than {limits.OVERLAY_OBJECTS:,}"
    return INPUT_LIMIT.at((), message, "check a few folders at a time")


class Analyses:
    """Gives each job the analysis of the Nodes, queues and PodGroups that it would meet."""

    def __init__(self, loaded: list[Object], release: Release, versions: Versions) -> None:
        self._release, self._versions = release, versions
        by_identity: dict[object, list[Object]] = defaultdict(list)
        self._queue_namespaces: dict[str, set[str | None]] = defaultdict(set)
        team_queues = {kind.name for kind in schedulers.kinds() if kind.is_namespaced and kind.is_team_queue}
        for each in loaded:
            if each.group != TRAINER_GROUP:
                by_identity[each.group, each.kind, each.namespace, each.name].append(each)
            if each.kind in team_queues:
                self._queue_namespaces[each.name].add(each.namespace)
        self._agreed: list[Object] = []
        self._disputed: list[Namesakes] = []
        for first, *others in by_identity.values():
            if all(other.manifest == first.manifest for other in others):
                self._agreed.append(first)
            else:
                self._disputed.append(Namesakes([first, *others]))
        unread = {_system(each) for each in loaded if each.unfilled or not each.manifest}
        self._unread_policies = [
            each for each in loaded if each.kind in _POLICY_KINDS and _system(each) in unread
        ]
        self._analyses: dict[tuple[Object, ...], Analysis] = {}
        #: By file of a job or a runtime, the nearest of each object that is defined twice.
        self._chosen: dict[str, tuple[Object, ...]] = {}
        ways: dict[tuple[Object, ...], tuple[Object, ...]] = {}
        for each in loaded:
            if each.group == TRAINER_GROUP and each.document.file not in self._chosen:
                chosen = tuple(namesakes.nearest(each) for namesakes in self._disputed)
                self._chosen[each.document.file] = ways.setdefault(chosen, chosen)
                if len(ways) * len(by_identity) > limits.OVERLAY_OBJECTS:
                    raise Invalid([each.locate(_too_many_overlays(len(ways), len(by_identity)))])

    def of(self, each: Object) -> Analysis:
        """The analysis for a job or a runtime, with the nearest of each object that is defined twice.

        Jobs that meet the same objects share an analysis, and so compete for quota and nodes.
        """
        chosen = self._chosen[each.document.file]
        if chosen not in self._analyses:
            self._analyses[chosen] = Analysis(self._cluster([*self._agreed, *chosen]))
        return self._analyses[chosen]

    def _cluster(self, objects: list[Object]) -> Cluster:
        # With one object unreadable, the rest of its system would give false alarms, so it is left out too.
        unknown = {_system(each) for each in objects if each.unfilled or not each.manifest}
        known = (each.manifest for each in objects if each.manifest and _system(each) not in unknown)
        return Cluster(self._release, known, versions=self._versions, is_unfilled=templates.is_unfilled)

    def hides_policy(self, namespace: str) -> bool:
        """Whether an object that may refuse the namespace's pods was given, and had to be left out."""
        homes = (
            each.name if each.kind == "Namespace" else each.namespace or "default"
            for each in self._unread_policies
        )
        return any(home == namespace or templates.is_unfilled(home) for home in homes)

    def namespace_of_queue(self, name: str | None) -> str | None:
        """Find the namespace of a queue, unless it is one that a job in `default` would find."""
        namespaces = self._queue_namespaces.get(name or "", set())
        return None if namespaces & {None, "default"} else min(filter(None, namespaces), default=None)
