"""Tests on real kubelets, which `make nodes` runs. They install what is missing, and never skip."""

import pytest

from nodes.cluster import why_not_here


@pytest.fixture(scope="session", autouse=True)
def _suitable_machine():
    if reason := why_not_here():
        pytest.exit(f"`make nodes` cannot run here: {reason}.", returncode=2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    # The cluster and its logs are gone by the time that anyone reads the failure.
    if report.failed and call.when == "call" and (stack := item.funcargs.get("stack")):
        report.sections.append(("the cluster", stack.troubles()))
    return report
