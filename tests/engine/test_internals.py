"""Pulumi's private names are where we expect them, and one module alone uses them."""

import asyncio
import re
from types import SimpleNamespace

import pulumi
import pytest
from pulumi.runtime import settings, stack

from builders import ROOT
from trainstack.engine import internals


def run_as_a_program(program):
    settings.set_root_resource(None)
    asyncio.get_event_loop().run_until_complete(stack.run_in_stack(program))


def listener(seen):
    return SimpleNamespace(after_last_statement=seen.append, after_last_resource=lambda: seen.append("all"))


def test_the_end_of_a_program_comes_after_its_waits_and_before_its_applies_are_done(register):
    seen = []

    def program():
        assert internals.is_mocked()
        assert internals.at_end_of_program(listener(seen))
        assert internals.at_end_of_program(listener(seen))
        seen.append(internals.wait(pulumi.Output.from_input("awaited").future()))
        pulumi.Output.from_input(asyncio.sleep(0.05, "applied")).apply(seen.append)

    run_as_a_program(program)
    assert seen == ["awaited", None, None, "applied", "all", "all"]
    assert not internals.at_end_of_program(listener(seen))


def test_many_waits_lose_no_callback_and_make_few_of_their_own(register, monkeypatch):
    made, called = [], []

    class Counted(asyncio.Handle):
        def __init__(self, *arguments):
            made.append(None)
            super().__init__(*arguments)

    def program():
        for turn in range(200):
            for index in range(5):
                asyncio.get_running_loop().call_soon(called.append, 5 * turn + index)
            assert internals.wait(asyncio.sleep(0, turn)) == turn

    monkeypatch.setattr(asyncio, "Handle", Counted)
    run_as_a_program(program)
    assert called == list(range(1000))
    assert len(made) < 5000


def test_the_end_of_a_program_is_told_of_its_failure(register):
    seen = []

    def program():
        internals.at_end_of_program(listener(seen))
        raise LookupError

    with pytest.raises(LookupError) as caught:
        run_as_a_program(program)
    assert seen == [caught.value]


def test_one_module_leans_on_them():
    private = re.compile(
        r"from pulumi\.runtime|import pulumi\.runtime|pulumi\.runtime\.(settings|mocks|stack|rpc)"
    )
    sources = (ROOT / "components/trainstack").rglob("*.py")
    leaning = {path.name for path in sources if private.search(path.read_text())}
    # The sandbox's language host and the package's server speak the engine's published protocol.
    assert leaning - {"language_host.py", "server.py"} == {"internals.py"}
