"""Tie a stack to its record of runs, and hand the recorder each run that Pulumi creates."""

import asyncio
from collections.abc import Callable

import pulumi

from trainstack.engine import internals, writes
from trainstack.engine.waiting import in_thread
from trainstack.runs.history import History
from trainstack.runs.record import Entry
from trainstack.runs.recorder import Recorder

#: The least time between two writes. Until its entry is written, a TrainJob is its own record.
_PAUSE_SECONDS = 0.2


class Binding:
    """Remembers in Pulumi's state where the record's home is, so that a record which is lost is missed."""

    def __init__(
        self, name: str, parent: pulumi.Resource, home: str, begin_record: Callable[[], None]
    ) -> None:
        """Register the binding. If it is new, it is to `home`, and `begin_record` is called before it is stored."""
        created = []

        async def before_create(_: pulumi.ResourceHookArgs) -> None:
            created.append(True)
            await in_thread(begin_record)

        hook = pulumi.ResourceHook(
            f"{name}-begin-record", before_create, pulumi.ResourceHookOptions(on_dry_run=True)
        )
        options = pulumi.ResourceOptions(
            parent=parent, ignore_changes=["input"], hooks=pulumi.ResourceHookBinding(before_create=[hook])
        )
        # A Stash keeps the value that it was created with. One that the engine skips has no id.
        self._stash = stash = pulumi.Stash(f"{name}-record", input=home, opts=options)
        has_id = bool(internals.wait(stash.id.future()))
        #: The home that an earlier `up` has bound the stack to; None if none has.
        self.home: str | None = internals.wait(stash.output.future()) if has_id and not created else None

    def refuse_if_lost(self, history: History) -> None:
        """Raise RunError if the record's home is gone, and some namespace has no copy either."""
        unknown = [each for each in history.namespaces if not history.copies[each].is_whole]
        if history.copies[history.home].is_whole or not unknown:
            return
        is_readable = history.copies[history.home].is_readable
        cause = "has been deleted" if is_readable else "may not be read"
        mend = "" if is_readable else f"get the right to read and write ConfigMaps in {self.home}; or "
        raise pulumi.RunError(
            f"the record of runs in namespace {self.home} {cause}, so a job of namespace {', '.join(unknown)} "
            "that has ended and is no longer on the cluster would run again\n"
            f"  fix: {mend}remove such jobs from the file, and begin a new record with "
            f"`pulumi state delete '{internals.wait(self._stash.urn.future())}'`"
        )


class Batches:
    """Enters runs as soon as Pulumi has them, or with the next write if one has just been made."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._pending: list[Entry] = []
        self._turn = asyncio.Lock()
        self._next_write = 0.0

    async def enter(self, entry: Entry) -> None:
        """Return once the entry is written."""
        loop = asyncio.get_running_loop()
        self._pending.append(entry)
        async with self._turn:
            if self._pending:
                await asyncio.sleep(self._next_write - loop.time())
                batch, self._pending = self._pending, []
                with writes.explained("write the record of runs"):
                    await in_thread(self.recorder.submitted, batch)
                self._next_write = loop.time() + _PAUSE_SECONDS
