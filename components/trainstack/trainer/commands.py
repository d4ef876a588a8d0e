"""What a container's command line reveals. A script hides the rest, so these only ever soften a finding."""

import re

from trainstack.findings import Manifest, Rule
from trainstack.trainer import wrappers
from trainstack.trainer.build import TRAINER, Build, PodSet

XGBOOST_WORKERS_MISSING = Rule(
    "xgboost-workers-missing",
    "error",
    "XGBoost waits for a worker per GPU, and nothing starts that many in a pod, so the job hangs. "
    "A warning for an entrypoint, which may start them.",
    "ask for one GPU per pod; or state the command in a cluster file, under the xgboost recipe",
)

_OWN_RENDEZVOUS = re.compile(r"--(rdzv.endpoint|master.addr|main_process_ip|standalone)|\bMASTER_ADDR=")
_OWN_PROCESS_COUNT = re.compile(r"--(nproc.per.node|num_processes|num_gpus)[= ](?!\S*PET_|auto)")
_OWN_HOSTS = re.compile(r" --?(hostfile|machinefile|host|H)[ =](?!/etc/mpi/|\S*OMPI_MCA)")
_OWN_TASK_ID = re.compile(r"\bDMLC_TASK_ID=")
_PLAIN_PYTHON = re.compile(r"(\S*/)?python[0-9.]* (?!.*(torch\.distributed|torchrun))", re.DOTALL)


def _main_container(pod_set: PodSet) -> Manifest:
    return pod_set.node or next(iter(pod_set.pod["containers"]), {})


def written(pod_set: PodSet) -> str:
    """The command and args of the main container, as the runtime has them."""
    node = _main_container(pod_set)
    return " ".join(wrappers.unwrap([*node.get("command", ()), *node.get("args", ())]).command)


def started(build: Build, pod_set: PodSet) -> wrappers.Unwrapped:
    """The words that the main container runs, after the job's, and without our wrapper."""
    node = _main_container(pod_set)
    given = (build.trainer or {}) if pod_set.step == TRAINER else {}
    return wrappers.unwrap(
        [word for key in ("command", "args") for word in given.get(key) or node.get(key, ())]
    )


def final(build: Build, pod_set: PodSet) -> str:
    """The same as one line."""
    return " ".join(started(build, pod_set).command)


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


def numbers_its_workers(words: list[str]) -> bool:
    """Whether it sets DMLC_TASK_ID, and so starts XGBoost's workers itself."""
    return any(map(_OWN_TASK_ID.search, words))


def fails_on_sigterm(words: list[str]) -> bool:
    """Whether it is known never to exit 0 on SIGTERM.

    torchrun raises, whatever its workers do. `tune run` is torchrun, or else runs a recipe in its own
    process, and the built-in recipes do not handle the signal.
    """
    program = words[0].rpartition("/")[2]
    if program == "tune" and words[1:2] == ["run"]:
        return not any(word.endswith(".py") for word in words)
    return program == "torchrun" or wrappers.unwrap(words).copies is not None
