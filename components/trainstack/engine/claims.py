"""Register the claims that hold what jobs write."""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi import Resource

from trainstack.engine.applier import Applier, annotated
from trainstack.findings import Manifest
from trainstack.kube.objects import reference
from trainstack.runs import claims
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob, mounted_by


class RegisteredClaims:
    """Registers claims.

    Pulumi forgets a kept one, and never deletes it.
    """

    def __init__(self, applier: Applier, anchors: Mapping[str, Resource]) -> None:
        """`anchors` has the namespaces' anchors as they come to be registered."""
        self._applier, self._anchors = applier, anchors
        self._registered: dict[str, pulumi.CustomResource] = {}
        #: The namespaces and names of the claims that the pods of finished jobs still refer to.
        self._referred_to: set[tuple[str, str]] = set()

    def note_staying(self, job: LiveJob) -> None:
        """Learn of a TrainJob that this `up` leaves on the cluster."""
        if job.finished:
            self._referred_to.update((job.namespace, name) for name in mounted_by(job.runtime))

    def register(
        self,
        claim: Manifest,
        parent: Resource,
        needs: Sequence[Resource],
        aliases: Sequence[pulumi.Alias] = (),
    ) -> pulumi.CustomResource:
        """Register a claim, unless that is done: two runs of a job may have mounted the same."""
        if reference(claim) in self._registered:
            return self._registered[reference(claim)]
        is_kept = claims.is_kept(claim)
        self._registered[reference(claim)] = resource = self._applier.apply(
            # A claim may be bound only once a pod uses it.
            annotated(claim, {"pulumi.com/skipAwait": "true"}),
            parent,
            needs,
            {"before_delete": []} if is_kept else None,
            ignore_changes=["spec"],
            retain_on_delete=is_kept,
            aliases=list(aliases),
        )
        return resource

    def keep_left(self, history: History, parent: Resource, aliases: Sequence[pulumi.Alias] = ()) -> None:
        """Register once more the claims of earlier runs that Pulumi must not delete now.

        An earlier release's state would delete kept ones with their jobs. And Kubernetes holds a disposable one for
        as long as another job's finished pods name it, so the `up` would hang.
        """
        for (namespace, _), left in history.claims.items():
            # Under `--target`, the engine refuses what is registered before its earlier dependencies.
            needs = [self._anchors[namespace]] if namespace in self._anchors else []
            for claim in left:
                is_named = (namespace, claim["metadata"]["name"]) in self._referred_to
                is_held = (
                    is_named and claims.is_disposable(claim) and "deletionTimestamp" not in claim["metadata"]
                )
                if is_held or reference(claim) in history.unretained:
                    self.register(claims.kept_as_it_is(claim), parent, needs, aliases)
