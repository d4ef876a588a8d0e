"""A cluster of given objects, and what the components would find on it."""

from types import SimpleNamespace

from builders import plan
from trainstack.kube.objects import reference
from trainstack.live.reader import Reader
from trainstack.runs import comparison, history, reruns
from trainstack.runs import submission as submissions
from trainstack.runs.permissions import Permissions

OWNER = "stack:project/stack/p"
COMPLETE = {"conditions": [{"type": "Complete", "status": "True"}]}


class Objects:
    def __init__(self, *manifests):
        self.manifests, self.written = manifests, []

    def patch(self, wanted, patch):
        self.written.append(patch)

    def get(self, wanted):
        return next((m for m in self.manifests if reference(m) == reference(wanted)), None)

    def list(self, api_version, kind, namespace=None, **selectors):
        return [
            m
            for m in self.manifests
            if m["kind"] == kind and namespace in (None, m["metadata"].get("namespace"))
        ]


def compared(data, *live, secret=None, **options):
    """What the components would find, on a cluster of these objects."""
    wanted, read = plan(data), Reader(Objects(*live)).snapshot
    allowed = Permissions.of(OWNER, wanted.spec)
    past = history.read(wanted, allowed, read(history.queries(wanted, allowed)))
    stack = comparison.compare(wanted, past, read(comparison.queries(wanted, allowed)), **options)
    return SimpleNamespace(
        history=past,
        platform=stack.findings,
        removals=list(reruns.refuse_removals(wanted, past)),
        submissions={
            name: submissions.compare(
                wanted, each, past, stack, read(submissions.queries(wanted, each, past, secret)), secret
            )
            for name, each in wanted.jobs.items()
        },
    )
