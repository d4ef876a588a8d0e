"""Try an operation again while the cluster refuses it for a passing reason."""

import asyncio
import re
from collections.abc import Awaitable, Callable

import pulumi

#: Refusals that pass once a webhook serves, or its cache has caught up. Ready pods come before either.
_TRANSIENT = re.compile(
    "failed calling webhook|conversion webhook|must be created before|unable to find queue|with state `Open`"
    "|no matches for kind|PriorityClass .* not found|the object has been modified"
    # Kueue's, until it has noticed Trainer's CRDs, and then the runtime.
    "|unsupported runtime: |runtime '.*' not found"
    # Volcano's, while a queue and its parent are made, changed or deleted at the same time.
    "|parent queue |child queues|its ancestor's capability|descendants' max capability|sum of children's"
)
_TRIES = 20


def while_transient(webhook_advice: str | None) -> Callable[[pulumi.ErrorHookArgs], Awaitable[bool]]:
    """Make an error hook that pauses and asks for another try.

    It gives the advice if a webhook never answers.
    """

    async def try_again(args: pulumi.ErrorHookArgs) -> bool:
        tries = len(args.errors)
        if not tries or not _TRANSIENT.search(args.errors[0]):
            return False
        if tries < _TRIES:
            await asyncio.sleep(min(tries, 10))
            return True
        if webhook_advice and re.search("failed calling webhook|conversion webhook", args.errors[0]):
            pulumi.log.warn(f"a webhook did not answer in {tries} tries: {webhook_advice}")
        return False

    return try_again
