"""What a container's command line reveals. A script hides the rest, so these only ever soften a finding."""

import re

from trainstack.core.findings import Manifest
from trainstack.core.trainer.build import TRAINER, Build, PodSet

_OWN_RENDEZVOUS = re.compile(r"--(rdzv.endpoint|master.addr|main_process_ip|standalone)|\bMASTER_ADDR=")
_OWN_PROCESS_COUNT = re.compile(r"--(nproc.per.node|num_processes|num_gpus)[= ](?!\S*PET_|auto)")
_OWN_HOSTS = re.compile(r" --?(hostfile|machinefile|host|H)[ =](?!/etc/mpi/|\S*OMPI_MCA)")
_PLAIN_PYTHON = re.compile(r"(\S*/)?python[0-9.]* (?!.*(torch\.distributed|torchrun))", re.DOTALL)


def _main_container(pod_set: PodSet) -> Manifest:
    return pod_set.node or next(iter(pod_set.pod["containers"]), {})


def written(pod_set: PodSet) -> str:
    """The command and args of the main container, as the runtime has them."""
    node = _main_container(pod_set)
    return " ".join([*node.get("command", ()), *node.get("args", ())])


def final(build: Build, pod_set: PodSet) -> str:
    """The same, after the job's."""
    node = _main_container(pod_set)
    given = (build.trainer or {}) if pod_set.step == TRAINER else {}
    return " ".join(word for key in ("command", "args") for word in given.get(key) or node.get(key, ()))


def finds_its_peers(build: Build, pod_set: PodSet) -> bool:
    """Whether it names its own rendezvous, and so has no use for Trainer's."""
    command = final(build, pod_set)
    if "PET_MASTER_ADDR" in command:
        return False
    return "MASTER_ADDR" in pod_set.env or bool(_OWN_RENDEZVOUS.search(command))


def lists_its_hosts(build: Build) -> bool:
    """Whether mpirun is given other hosts than those in Trainer's hostfile."""
    return any(_OWN_HOSTS.search(final(build, pod_set)) for pod_set in build.pod_sets)


def counts_its_processes(build: Build, pod_set: PodSet) -> bool:
    """Whether it gives torchrun a process count, or runs without torchrun."""
    command = final(build, pod_set)
    return bool(_OWN_PROCESS_COUNT.search(command) or _PLAIN_PYTHON.match(command))
