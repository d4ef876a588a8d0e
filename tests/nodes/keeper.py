"""Holds a cluster's namespaces for as long as its standard input is open, and then removes what is left.

However the tests end, the pipe closes. Every process, mount and network device goes with the namespaces;
only a folder and the nodes' cgroups need removing. If the keeper is killed too, the next one does that.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

PREFIX = "trainstack-nodes-"
CGROUPS = Path("/sys/fs/cgroup")
#: bash reaps the orphans that it inherits. It ends when its input does, which is the keeper's.
_FIRST_PROCESS = "mount -t tmpfs tmpfs /run && read -r pid _ </proc/self/stat && mount -t proc proc /proc && echo $pid && read -r"


def cgroup_parents():
    """The cgroups under which nodes get theirs, one in each hierarchy."""
    if (CGROUPS / "cgroup.controllers").exists():
        # In version 2, a cgroup that has processes can pass no controller on.
        return [CGROUPS]
    own = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [CGROUPS / (names.removeprefix("name=") or "unified") / path.lstrip("/") for _, names, path in own]


def cgroups_of(folder):
    """The cgroups of the cluster that lives in a folder, innermost first."""
    tops = [top for parent in cgroup_parents() for top in parent.glob(f"{folder.name}-*")]
    return [Path(path) for top in tops for path, _, _ in os.walk(top, topdown=False)]


def _remove(folder):
    # The kernel takes a moment to empty them.
    deadline = time.monotonic() + 60
    while (left := cgroups_of(folder)) and time.monotonic() < deadline:
        for cgroup in left:
            with suppress(OSError):
                cgroup.rmdir()
        time.sleep(0.1)
    shutil.rmtree(folder)


def _remove_abandoned():
    for held in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/held"):
        with suppress(OSError), held.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _remove(held.parent)


def main():
    """Print the cluster's folder and the id of its first process, and wait."""
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=PREFIX))
    with (folder / "new").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (folder / "new").rename(folder / "held")
        try:
            print(folder, flush=True)
            namespaces = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--net"]
            subprocess.run([*namespaces, "bash", "-c", _FIRST_PROCESS], stdin=sys.stdin)
        finally:
            _remove(folder)


if __name__ == "__main__":
    main()
