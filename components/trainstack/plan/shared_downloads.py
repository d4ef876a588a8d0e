"""Jobs that would download different things into one folder of a shared volume."""

import json
from collections.abc import Iterator

from trainstack.findings import Finding, Rule
from trainstack.plan.result import JobPlan
from trainstack.runtimes import storage

FOLDER_SHARED = Rule(
    "download-folder-shared",
    "warning",
    "Two jobs download different URIs into one folder. If they overlap, one trains on the other's data.",
    "give each job its own workspace, or its own `subPath` of the volume; or run one `after` the other",
)


class SharedDownloads:
    """Remembers which job last downloads into each folder."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[JobPlan, str]] = {}

    def add(self, job: JobPlan) -> Iterator[Finding]:
        """Note a job's downloads, and find those that replace an earlier job's."""
        if not job.spec.initializer:
            return
        volume, sub_path = storage.at_workspace(job.run.runtime["spec"])
        for kind, source in job.spec.initializer:
            if not (volume and source) or source.storage_uri.startswith("cache:"):
                continue
            folder = json.dumps([job.namespace, {**volume, "name": ""}, sub_path, kind], sort_keys=True)
            other, uri = self._last.get(folder, (job, source.storage_uri))
            self._last[folder] = job, source.storage_uri
            is_ordered = _follows(job, other) or _follows(other, job)
            if uri != source.storage_uri and not is_ordered:
                message = f"{other.name} downloads another URI into the same {storage.MOUNT_PATH}/{kind}"
                yield FOLDER_SHARED.at((*job.path, "initializer", kind, "storageUri"), message)


def _follows(job: JobPlan, other: JobPlan) -> bool:
    return any(each is other for predecessor in job.after for each in predecessor.jobs)
