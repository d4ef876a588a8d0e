"""A cluster of given objects, and what the components would find on it."""

import copy
from pathlib import Path

from builders import plan
from trainstack.kube import names
from trainstack.kube.objects import reference
from trainstack.live.reader import Reader
from trainstack.live.stack import ClusterFile
from trainstack.plan import plan_source
from trainstack.runs import comparison, history
from trainstack.runs.program import Program
from trainstack.runs.recorder import Recorder
from trainstack.spec import revision
from trainstack.spec.source import Source

OWNER = "stack:project/stack/p"
NOW = "2027-01-02T16:40:00Z"
COMPLETE = {"conditions": [{"type": "Complete", "status": "True", "lastTransitionTime": NOW}]}
FAILED = {"conditions": [{"type": "Failed", "status": "True", "lastTransitionTime": NOW}]}


def _patched(live, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _patched(live.setdefault(key, {}), value)
        elif value is None:
            live.pop(key, None)
        else:
            live[key] = value
    return live


class Objects:
    def __init__(self, *manifests, kubernetes="1.34"):
        self.manifests, self.written, self.kubernetes = list(manifests), [], kubernetes

    def version(self):
        return self.kubernetes

    def patch(self, wanted, patch):
        live = self.get(wanted)
        self.written += [patch] if live else []
        return live and _patched(live, patch)

    def create(self, wanted):
        self.written.append(wanted)
        self.manifests.append(_patched(copy.deepcopy(wanted), {"metadata": {"creationTimestamp": NOW}}))
        return wanted

    def get(self, wanted):
        return next((m for m in self.manifests if reference(m) == reference(wanted)), None)

    def list(self, api_version, kind, namespace=None, fieldSelector="", labelSelector="", **selectors):
        name = (
            fieldSelector.removeprefix("metadata.name=")
            if fieldSelector.startswith("metadata.name=")
            else None
        )
        return [
            m
            for m in self.manifests
            if m["kind"] == kind
            and namespace in (None, m["metadata"].get("namespace"))
            and name in (None, m["metadata"]["name"])
            and (kind != "ConfigMap" or not labelSelector or labelSelector in m["metadata"].get("labels", ()))
        ]


def cluster_file(data, planned=None):
    """What the commands take, for a file that no Pulumi project has."""
    return ClusterFile(Path("/cluster.yaml"), Source(copy.deepcopy(data)), planned or plan(data))


def compared(data, *live, program=None, kubernetes="1.34"):
    """What the components would find, on a cluster of these objects."""
    read, program = Reader(Objects(*live, kubernetes=kubernetes)).snapshot, program or Program()

    def replan(renames):
        return plan_source(Source(copy.deepcopy(data)), renames=renames)

    wanted, past = comparison.read(plan(data), replan, OWNER, read)
    return comparison.compare(wanted, past, comparison.snapshot_for(wanted, past, read, program), program)


def errors(found):
    return [each for each in found.findings if each.severity == "error"]


def deployed(data, *before, status=None, owner=OWNER):
    """The objects of jobs that an `up` of the file leaves on a cluster, with the record of runs.

    `status` is that of each TrainJob that it submits, or of each by name.
    """
    found, api = compared(data, *before), Objects(*copy.deepcopy(before))
    assert not errors(found)
    recorder = Recorder(
        api, found.history if owner == OWNER else history.read(found.plan, owner, Reader(api).snapshot)
    )
    recorder.begin([])
    replaced = [each.due.replaces for each in found.jobs.values() if each.due and each.due.replaces]
    for live in (*found.leaving, *replaced):
        recorder.deleting(live, NOW)
        api.manifests.remove(api.get(live.manifest))
    for each in (each for each in found.jobs.values() if each.due):
        for made in copy.deepcopy(each.due.run.manifests):
            marks = made["metadata"].setdefault("annotations", {})
            marks[names.OWNER], made["metadata"]["creationTimestamp"] = owner, NOW
            if made["kind"] == "TrainingRuntime":
                marks[names.SPEC_HASH] = revision.digest(made["spec"])
            if made["kind"] == "TrainJob":
                made["metadata"]["uid"] = f"uid-{reference(made)}"
                made["status"] = (status or {}).get(
                    each.job.name, status if "conditions" in (status or {}) else {}
                )
            api.manifests += [] if api.get(made) else [made]
        recorder.submitted([each.due.entry])
    return api.manifests


def without_jobs(objects):
    """The objects after someone has deleted every TrainJob."""
    return [each for each in objects if each["kind"] != "TrainJob"]
