"""Register the claims that hold what jobs write."""

from collections.abc import Sequence

import pulumi
from pulumi import Resource

from trainstack.engine.applier import Applier, annotated
from trainstack.findings import Manifest
from trainstack.kube.objects import reference
from trainstack.runs import claims
from trainstack.runs.comparison import Comparison


class Claims:
    """Registers claims.

    Pulumi forgets a kept one, and never deletes it.
    """

    def __init__(self, applier: Applier) -> None:
        self._applier = applier
        self._registered: set[str] = set()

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

    def keep_unretained(
        self, stack: Comparison, parent: Resource, aliases: Sequence[pulumi.Alias] = ()
    ) -> None:
        """Register once more, as retained, the claims that release 0.1's state would delete with their jobs."""
        for namespace, by_job in stack.claims.items():
            for claim in (claim for left in by_job.values() for claim in left):
                is_unretained = claim["metadata"]["name"] in stack.unretained[namespace]
                if is_unretained and reference(claim) not in self._registered:
                    self.register(claims.kept_as_it_is(claim), parent, [], aliases)
