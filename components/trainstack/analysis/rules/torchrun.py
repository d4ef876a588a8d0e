"""The options of torchrun, accelerate and deepspeed, against the pods that the job has."""

import re

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.commands import VARIABLE_NOT_SET, instead_of
from trainstack.findings import Finding, Rule
from trainstack.kube.quantity import counted
from trainstack.trainer import commands, launchers, shell
from trainstack.trainer.build import Build, PodSet
from trainstack.trainer.checks import Findings, job_check
from trainstack.trainer.launchers import DeepSpeed, Launcher, Mpirun, Setting, Torchrun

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
