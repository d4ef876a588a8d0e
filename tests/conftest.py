import asyncio
import json
import os
import signal
from types import SimpleNamespace

import pulumi
import pytest
from pulumi.runtime.mocks import MockMonitor

from trainstack.cli import main

# No test, and no program that one starts, asks GitHub for Pulumi's releases.
os.environ["TRAINSTACK_PULUMI_SOURCE"] = "build"

# `nohup` and a shell's `&` ignore these, and every program that a test starts would inherit that.
# A handler is not inherited, so those programs begin as a container's do.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, json=lambda: json.loads(out))

    return run


class Echo(pulumi.runtime.Mocks):
    def new_resource(self, args):
        return args.name, args.inputs

    def call(self, args):
        return {}


class Recorder(MockMonitor):
    def RegisterResource(self, request):
        if request.type != "pulumi:pulumi:Stack":
            self.requests.append(request)
        return super().RegisterResource(request)


@pytest.fixture
def register():
    """Runs a program under Pulumi's mocks, and returns what it registered."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    monitor = Recorder(Echo())
    monitor.requests = []
    pulumi.runtime.set_mocks(Echo(), project="project", stack="stack", preview=True, monitor=monitor)

    def run(program):
        monitor.requests.clear()
        pulumi.runtime.test(lambda: program() and None)()
        return list(monitor.requests)

    run.requests = monitor.requests
    yield run
    asyncio.set_event_loop(None)
    loop.close()
