"""The options of torchrun, accelerate, deepspeed and mpirun, against the pods that the job has."""

import re

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.commands import VARIABLE_NOT_SET, instead_of
from trainstack.findings import Finding, Rule, Severity
from trainstack.kube.quantity import counted
from trainstack.trainer import commands, launchers, shell
from trainstack.trainer.build import LAUNCHER, NODE, Build, PodSet
from trainstack.trainer.checks import Findings, job_check
from trainstack.trainer.launchers import DeepSpeed, Launcher, Mpirun, Setting, Torchrun
from trainstack.trainer.wrappers import VARIABLE_PREFIX

LAUNCHER_OPTION_INVALID = Rule(
    "launcher-option-invalid",
    "error",
    "The launcher cannot read one of its options, or has no script, and exits at once.",
    "correct the option; torchrun needs none, as it reads Trainer's variables",
)
NODE_COUNT_MISMATCH = Rule(
    "node-count-mismatch",
    "error",
    "The launcher expects another number of nodes than the job has pods. A flag wins over Trainer's "
    "variable. A warning where the pods would run, but not together.",
    "remove the option, or make it agree with numNodes",
    reads=("counts",),
)
NODE_RANK_FIXED = Rule(
    "node-rank-fixed",
    "error",
    "Every pod runs the same command, so a node rank that is written out leaves the other ranks unfilled.",
    "remove the option, or give it $(PET_NODE_RANK)",
    reads=("counts",),
)
RENDEZVOUS_LOCAL = Rule(
    "rendezvous-local",
    "error",
    "Each pod holds a rendezvous of its own, and waits there for the others until it times out.",
    "remove the rendezvous options, or meet at $(PET_MASTER_ADDR):$(PET_MASTER_PORT)",
    reads=("counts",),
)

_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3}|0\.0\.0\.0|\[?::1\]?)(:.*)?", re.IGNORECASE)
_REFERENCE = re.compile(r"\$[({]?(\w+)")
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
_NEED_NO_FORWARDING = ("OMPI_", "PRTE_", "PMIX_", "NVIDIA_", "JOB_COMPLETION_INDEX", VARIABLE_PREFIX)
#: Signs that a worker saves its variables for its logins.
_SAVES_VARIABLES = re.compile(r"export -p|declare -[px]|\b(print)?env\b|environ|SetEnv|bashrc|profile")


@job_check
def launcher_contradicts_job(build: Build, cluster: Cluster) -> Findings:
    # Without spec.trainer nothing is injected, which has a rule of its own.
    if not build.lead or build.trainer is None:
        return
    found = commands.read(build, build.lead).launchers
    for launcher in found:
        judge = _Judge(build, build.lead, launcher, is_only=len(found) == 1)
        if unreadable := list(judge.unreadable_options(cluster)):
            yield from unreadable
        elif isinstance(launcher, Torchrun):
            yield from judge.rendezvous(launcher)
        elif isinstance(launcher, DeepSpeed):
            yield from judge.deepspeed(launcher)


class _Judge:
    """Holds one launcher against the job. `is_only` is False where another may do the training."""

    def __init__(self, build: Build, lead: PodSet, launcher: Launcher, *, is_only: bool) -> None:
        self.build, self.lead, self.launcher, self.is_only = build, lead, launcher, is_only

    def _finding(
        self, rule: Rule, setting: Setting, message: str, remedy: str | None = None, *, fails: bool = True
    ) -> Finding:
        # Args alone go to the image's entrypoint, which may do anything with them.
        is_certain = fails and self.launcher.certain and commands.stated(self.build, self.lead, "command")
        place = commands.place(self.build, self.lead, setting.source)
        return rule.on(*place, message, remedy, "error" if is_certain else "warning")

    def unreadable_options(self, cluster: Cluster) -> Findings:
        launcher = self.launcher
        for setting in launchers.unreadable(launcher):
            reference = _REFERENCE.search(setting.text)
            name = next(iter(shell.unset_in(setting.word)), reference[1] if reference else None)
            if name and name in commands.variables(self.build, self.lead):
                message = f"no shell expands {setting}, so the launcher gets it as written"
                yield self._finding(LAUNCHER_OPTION_INVALID, setting, message, f"write $({name})")
            elif name and (name in commands.PER_JOB_VARIABLES or not cluster.is_unfilled(setting.text)):
                message = f"{setting.source} is given {name}, which nothing sets"
                yield self._finding(VARIABLE_NOT_SET, setting, message, instead_of(self.build, name))
            elif not cluster.is_unfilled(setting.text):
                yield self._finding(LAUNCHER_OPTION_INVALID, setting, f"the launcher cannot read {setting}")
        if isinstance(launcher, Torchrun) and not launcher.has_script:
            remedy = "name the script; after sh -c, the whole line must be one item"
            yield self._finding(LAUNCHER_OPTION_INVALID, Setting(""), "torchrun is given no script", remedy)
        if isinstance(launcher, Mpirun) and self.build.policy != "mpi" and not launcher.own_hosts:
            yield from self._alone(Setting(""), "mpirun has no hostfile", "use an MPI runtime")

    def _alone(self, setting: Setting, cause: str, remedy: str | None = None) -> Findings:
        if self.lead.pods > 1 and self.is_only:
            message = f"{cause}, so each of the {self.lead.pods} pods would train alone"
            yield self._finding(NODE_COUNT_MISMATCH, setting, message, remedy, fails=False)

    def rendezvous(self, launcher: Torchrun) -> Findings:
        pods, nodes, address = self.lead.pods, launcher.nodes, launcher.address
        if self.build.policy == "mpi" or not (bounds := launchers.node_range(nodes)):
            return
        least, most = bounds
        is_static, is_c10d = launcher.backend == "static", launcher.backend == "c10d"
        # A static rendezvous is not elastic: it waits for the most.
        needed = most if is_static else least
        is_local = address.word.startswith(shell.OWN_HOST) or bool(_LOOPBACK.fullmatch(address.text))
        is_local = is_local and (is_static or is_c10d)
        # Pods of other jobs may come to a rendezvous elsewhere.
        own_names = (commands.FIRST_POD, f"{self.build.name}-")
        is_own = is_local or address.text.startswith(own_names) or not address.source
        has = f"the job has {counted(pods, 'pod')}"

        if needed > pods:
            message = f"{nodes} makes {launcher.name} wait for {needed} nodes, and {has}"
            yield self._finding(NODE_COUNT_MISMATCH, nodes, message, fails=is_own)
        elif is_local and needed > 1:
            cause = str(address) if address.source else "no address"
            if "rdzv" in address.source.lower() and "backend" in address.source.lower():
                cause = "the c10d backend and no --rdzv-endpoint"
            elif "standalone" in address.source.lower():
                cause = address.source
            message = f"with {cause}, each of the {pods} pods waits for the others at its own address"
            # Pods on one node's network share its loopback.
            yield self._finding(
                RENDEZVOUS_LOCAL, address, message, fails=not self.lead.pod.get("hostNetwork")
            )
        elif is_local:
            yield from self._alone(
                nodes if nodes.is_flag else address, f"{launcher.name} meets no other node"
            )
        elif most < pods:
            message = f"{nodes} leaves {launcher.name} room for {counted(most, 'node')}, and {has}"
            # Under a static rendezvous a rank past the last fails. Under the others it is a spare.
            fails = is_static and is_own and address.is_known and launcher.node_rank.source == "PET_NODE_RANK"
            yield self._finding(NODE_COUNT_MISMATCH, nodes, message, fails=fails)
        elif is_static and (rank := launcher.node_rank.number) is not None and (pods > 1 or rank):
            setting = launcher.node_rank if launcher.node_rank.source else nodes
            message = f"every pod would take node rank {rank}, and {has}"
            yield self._finding(NODE_RANK_FIXED, setting, message, fails=pods > 1 or is_own)
        elif is_c10d and needed > 1 and shell.OWN_HOST in launcher.run_id.word:
            message = f"{launcher.run_id.source} differs from pod to pod, so they never join one rendezvous"
            yield self._finding(RENDEZVOUS_LOCAL, launcher.run_id, message, "give all pods the same id")

    def deepspeed(self, launcher: DeepSpeed) -> Findings:
        mounts = [mount["mountPath"] for mount in (self.lead.node or {}).get("volumeMounts", ())]
        # It looks for /job/hostfile by itself.
        may_have_hostfile = any(path.split("/")[:2] == ["", "job"] for path in mounts)
        if (
            launcher.has_hostfile
            or may_have_hostfile
            or commands.read(self.build, self.lead).mentions("/job")
        ):
            return
        is_mpi = self.build.policy == "mpi"
        remedy = "add --hostfile=/etc/mpi/hostfile" if is_mpi else "start the program with torchrun"
        if (launcher.nodes.number or 0) > 1:
            message = f"deepspeed refuses {launcher.nodes} without a hostfile"
            # An earlier program may write one.
            calls = commands.read(self.build, self.lead).script.calls
            runs_scripts = any(
                call.program.endswith(".sh") or call.words[-1].endswith(".sh") for call in calls
            )
            yield self._finding(NODE_COUNT_MISMATCH, launcher.nodes, message, remedy, fails=not runs_scripts)
        elif not is_mpi:
            yield from self._alone(Setting(""), "deepspeed has no hostfile", remedy)
        elif self.is_only and self.build.main is not self.lead:
            message = "deepspeed has no hostfile, so it would leave the workers idle"
            yield self._finding(NODE_COUNT_MISMATCH, Setting(""), message, remedy, fails=False)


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
