"""Try an operation again while the cluster refuses it for a passing reason."""

import asyncio
import re

import pulumi

#: Refusals that pass once a webhook serves, or its cache has caught up. Ready pods come before either.
_TRANSIENT = re.compile(
    "failed calling webhook|conversion webhook|must be created before|unable to find queue|with state `Open`"
    "|no matches for kind|PriorityClass .* not found|the object has been modified"
)
_TRIES = 20


async def is_transient(args: pulumi.ErrorHookArgs) -> bool:
    """Decide whether the engine should try a failed operation again, and pause first if so."""
    tries = len(args.errors)
    if not 0 < tries < _TRIES or not _TRANSIENT.search(args.errors[0]):
        return False
    await asyncio.sleep(min(tries, 10))
    return True
