"""mpirun's options, against Trainer's hostfile and what the workers' sshd passes on."""

import re

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Rule, Severity
from trainstack.kube.quantity import counted
from trainstack.trainer import commands, shell
from trainstack.trainer.build import LAUNCHER, NODE, Build, PodSet
from trainstack.trainer.checks import Findings, job_check
from trainstack.trainer.launchers import Mpirun
from trainstack.trainer.wrappers import SCRIPT_VARIABLE

MPI_SLOTS_EXCEEDED = Rule(
    "mpi-slots-exceeded",
    "error",
    "mpirun is asked for more ranks than the hostfile has slots for, and starts none.",
    "remove the count, so that mpirun fills the slots; or raise numNodes or numProcPerNode",
    reads=("counts", "resources"),
)
MPI_ENV_NOT_FORWARDED = Rule(
    "mpi-env-not-forwarded",
    "error",
    "sshd starts the workers' ranks without the container's variables. An error where the ranks' command "
    "stops without one.",
    "pass each variable to mpirun with -x NAME",
)

#: Open MPI passes these on by itself, or the container runtime or our script reads them before any rank starts.
_NEED_NO_FORWARDING = ("OMPI_", "PRTE_", "PMIX_", "NVIDIA_", "JOB_COMPLETION_INDEX", SCRIPT_VARIABLE)
#: Signs that a worker saves its variables for its logins.
_SAVES_VARIABLES = re.compile(r"export -p|declare -[px]|\b(print)?env\b|environ|SetEnv|bashrc|profile")


@job_check
def mpirun_contradicts_job(build: Build, cluster: Cluster) -> Findings:
    launcher, workers = build.pod_set(LAUNCHER), build.pod_set(NODE)
    if build.policy != "mpi" or not launcher or not isinstance(slots := build.processes, int):
        return
    is_node = bool(build.settings.get("runLauncherAsNode"))
    hosts = (workers.pods if workers else 0) + (launcher.pods if is_node else 0)
    for mpirun in commands.read(build, launcher).launchers:
        if not isinstance(mpirun, Mpirun):
            continue
        is_certain = (
            mpirun.certain and not mpirun.own_hosts and bool(commands.stated(build, launcher, "command"))
        )
        if hosts and not mpirun.own_hosts:
            yield from _slots_exceeded(
                build, launcher, mpirun, hosts, slots, "error" if is_certain else "warning"
            )
        ranks = mpirun.ranks.number if mpirun.ranks else None
        stays_here = is_node and ranks and ranks <= (slots if mpirun.fills_hosts else 1)
        if workers and not stays_here:
            yield from _not_forwarded(build, launcher, workers, mpirun, is_certain=is_certain)


def _slots_exceeded(
    build: Build, launcher: PodSet, mpirun: Mpirun, hosts: int, slots: int, severity: Severity
) -> Findings:
    ranks, per_host = mpirun.ranks, mpirun.per_host
    if ranks and ranks.number is None:
        return
    total, each = (ranks and ranks.number) or 0, (per_host and per_host.number) or 0
    hostfile = f"the hostfile has {counted(hosts, 'host')} of {counted(slots, 'slot')}"
    if ranks and per_host and each and total > each * hosts:
        # Oversubscribing does not lift this limit.
        setting = ranks
        message = f"mpirun is to start {total} ranks, at most {each} on each of {counted(hosts, 'host')}"
    elif mpirun.oversubscribes:
        return
    elif ranks and total > slots * hosts:
        setting, message = ranks, f"mpirun is to start {total} ranks, and {hostfile}"
    elif per_host and each > slots and not 0 < total <= slots:
        setting, message = per_host, f"mpirun is to start {each} ranks on a host, and {hostfile}"
    else:
        return
    yield MPI_SLOTS_EXCEEDED.on(*commands.place(build, launcher, setting.source), message, None, severity)


def _not_forwarded(
    build: Build, launcher: PodSet, workers: PodSet, mpirun: Mpirun, *, is_certain: bool
) -> Findings:
    if mpirun.forwards is None:
        return
    sshd = commands.read(build, workers)
    saves_variables = any(map(_SAVES_VARIABLES.search, sshd.words))
    calls = sshd.script.calls
    if saves_variables and any(call.open_env for call in calls):
        return
    arriving = mpirun.forwards | (commands.variables(build, workers).keys() if saves_variables else set())
    defined = {**commands.variables(build, launcher), **mpirun.call.env}
    lost = [name for name in defined if name not in arriving and not name.startswith(_NEED_NO_FORWARDING)]
    if not lost:
        return

    rank = commands.of_rank(mpirun.program, frozenset(lost))
    needed = rank.needs(lost)
    # A variable that the launcher's shell or the kubelet puts into the command has done its work.
    command = commands.read(build, launcher)
    read = {name for call in rank.script.calls for word in call.words for name in shell.unset_in(word)}
    doubtful = [
        name
        for name in lost
        if name in read or not re.search(rf"\$[({{]?{re.escape(name)}\b", " ".join(command.words))
    ]
    names = needed or [name for name in doubtful if not rank.mentions(f"{name}=")]
    if not names:
        return
    # An entrypoint or a script of the workers' image may hand the variables over.
    runs_scripts = any(word.endswith(".sh") for call in calls for word in call.words)
    is_bare_sshd = any(call.program == "sshd" for call in calls) and not runs_scripts
    severity: Severity = "error" if needed and is_certain and is_bare_sshd else "warning"
    message = f"the workers' ranks {'need and ' * bool(needed)}do not get {', '.join(names[:10])}"
    remedy = f"add {' '.join(f'-x {name}' for name in names[:10])} to mpirun"
    place = commands.place(build, launcher, shell.program(mpirun.call.words[0]))
    yield MPI_ENV_NOT_FORWARDED.on(*place, message, remedy, severity)
