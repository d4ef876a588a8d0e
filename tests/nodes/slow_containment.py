"""A cluster has no way out, changes no setting of the machine, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from builders import ROOT
from nodes import cluster, keeper
from rehearsal import eventually

pytestmark = pytest.mark.xdist_group("workloads")

#: Prints where the cluster is, once a pod runs on it.
HOLDS_A_CLUSTER = """
import time
from nodes import cluster
with cluster.running() as bare:
    overrides = '--overrides={"spec": {"tolerations": [{"operator": "Exists"}]}}'
    run = ["kubectl", "run", "pod", "--image=registry.k8s.io/pause", overrides]
    cluster.eventually(lambda: not bare.run(run, capture_output=True).returncode)
    bare.run(["kubectl", "wait", "pod/pod", "--for=condition=Ready", "--timeout=120s"], capture_output=True, check=True)
    print("RESULT", bare.folder, bare.keeper_pid, flush=True)
    time.sleep(600)
"""
#: These count things, or are new at each reading.
_NOT_SETTINGS = (
    "-nr",
    "-state",
    "/nr",
    "ns_last_pid",
    "/random/",
    "/quota/",
    "_count",
    "nr_pdflush",
    "perf_event_max_sample_rate",
    "stat_refresh",
)


def machine():
    """Its kernel settings, mounts and network devices."""
    settings = {}
    for path in [*Path("/proc/sys").rglob("*"), *Path("/sys/module").glob("*/parameters/hashsize")]:
        if path.is_file() and not any(part in str(path) for part in _NOT_SETTINGS):
            try:
                settings[str(path)] = path.read_text()
            except OSError:
                continue
    return settings, Path("/proc/self/mountinfo").read_text(), set(psutil.net_if_addrs())


def living(processes):
    """The name of each process that has not ended. Any of them may end while it is looked at."""
    names = {}
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            if each.is_running() and each.status() != psutil.STATUS_ZOMBIE:
                names[each] = each.name()
    return names


@pytest.mark.parametrize("with_keeper", [False, True])
def test_nothing_outlives_a_kill(with_keeper):
    before = machine()
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-c", HOLDS_A_CLUSTER]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as tests:
        try:
            _, folder, keeper_pid = next(line for line in tests.stdout if line.startswith("RESULT")).split()
            folder = Path(folder)
            processes = living(psutil.Process(tests.pid).children(recursive=True))
            assert {"kubelet", "containerd", "sleep"} <= set(processes.values())
            assert keeper.cgroups_of(folder)
            assert machine() == before
            for each, name in processes.items():
                if name in ("kubelet", "kube-apiserver"):
                    routes = [
                        line.split()[1]
                        for line in Path(f"/proc/{each.pid}/net/route").read_text().splitlines()
                    ]
                    assert "00000000" not in routes, "a default route"
            if with_keeper:
                os.kill(int(keeper_pid), signal.SIGKILL)
        finally:
            tests.kill()

    eventually(lambda: not living(processes))
    if with_keeper:
        # The next keeper removes what this one could not.
        subprocess.run([sys.executable, "-P", cluster.HERE / "keeper.py"], input=b"", capture_output=True)
    eventually(lambda: not folder.exists())
    assert keeper.cgroups_of(folder) == []
    assert machine() == before
