"""Register the claims that hold what jobs write."""

from collections.abc import Mapping, Sequence

import pulumi
from pulumi import Resource

from trainstack.engine.applier import Applier, annotated
from trainstack.findings import Manifest
from trainstack.kube.objects import reference
from trainstack.runs import claims
from trainstack.runs.comparison import Comparison
from trainstack.runs.live_job import LiveJob, mounted_by


class Claims:
    """Registers claims.

    Pulumi forgets a kept one, and never deletes it.
    """

    def __init__(self, applier: Applier, records: Mapping[str, Resource]) -> None:
        """`records` has, by namespace, the records of runs as they come to be registered."""
        self._applier, self._records = applier, records
        self._registered: set[str] = set()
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
        """Register one claim."""
        self._registered.add(reference(claim))
        is_kept = claims.is_kept(claim)
        return self._applier.apply(
            # A claim may be bound only once a pod uses it.
            annotated(claim, {"pulumi.com/skipAwait": "true"}),
            parent,
            needs,
            {"before_delete": []} if is_kept else None,
            ignore_changes=["spec"],
            retain_on_delete=is_kept,
            aliases=list(aliases),
        )

    def keep_left(self, stack: Comparison, parent: Resource, aliases: Sequence[pulumi.Alias] = ()) -> None:
        """Register once more the claims of earlier runs that Pulumi must not delete now.

        Release 0.1's state would delete kept ones with their jobs. And Kubernetes holds a disposable one for as
        long as another job's finished pods name it, so the `up` would hang.
        """
        for namespace, by_job in stack.claims.items():
            # Under `--target`, the engine refuses what is registered before its earlier dependencies.
            needs = [self._records[namespace]] if namespace in self._records else []
            for claim in (claim for left in by_job.values() for claim in left):
                name, is_leaving = claim["metadata"]["name"], "deletionTimestamp" in claim["metadata"]
                is_held = (
                    (namespace, name) in self._referred_to and claims.is_disposable(claim) and not is_leaving
                )
                if (is_held or name in stack.unretained[namespace]) and reference(
                    claim
                ) not in self._registered:
                    self.register(claims.kept_as_it_is(claim), parent, needs, aliases)
