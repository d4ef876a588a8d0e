"""Overlays and sibling folders define one name several times. A job takes the nearest definition."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import PurePath

from trainstack.manifests.objects import Object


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
