"""Jobs that are accepted, and whose ranks then do not get what they need to find each other."""

from trainstack.core import gang, names
from trainstack.core.cluster import Cluster
from trainstack.core.findings import Severity
from trainstack.core.quantity import gpus
from trainstack.core.rules.check import Problem, Problems, check
from trainstack.core.trainer import policies
from trainstack.core.trainer.build import JOB_SET, NODE, TRAINER, TRAINER_PATH, Build
from trainstack.core.trainer.policies import POLICIES, STATUS_SERVER


def _rendezvous(build: Build) -> bool:
    return bool(build.policy and POLICIES[build.policy].rendezvous)


@check(
    "trainer-step-missing", "error", f"put the label {names.ANCESTOR}: trainer on the Job template's metadata"
)
def trainer_step_missing(build: Build, cluster: Cluster) -> Problems:
    """No replicatedJob is the trainer step, so the job's settings and the policy's variables reach no pod."""
    if build.lead or not build.main:
        return
    # MPI finds its workers by name, and gives them the node count, and as nodes the resources and env.
    applied = {"numNodes", "numProcPerNode"} if build.policy == "mpi" else set()
    applied |= {"resourcesPerNode", "env"} if build.settings.get("runLauncherAsNode") else set()
    ignored = [key for key in build.trainer or () if key not in applied]
    if ignored or _rendezvous(build):
        misplaced = next(
            (p for p in build.pod_sets if p.metadata("labels").get(names.ANCESTOR) == TRAINER), None
        )
        effect = (
            f"the job's {', '.join(ignored)} would be ignored" if ignored else "no variables are injected"
        )
        if misplaced:
            path = (*misplaced.pod_path[:-1], "metadata", "labels", names.ANCESTOR)
            yield Problem(
                build.runtime, path, f"the trainer step's label is on the pod template, so {effect}"
            )
        else:
            message = f"no replicatedJob has the trainer step's label, so {effect}"
            yield Problem(build.runtime, build.main.path, message, severity=None if ignored else "warning")


@check("trainer-block-omitted", "error", "add spec.trainer to the job, even just trainer: {}")
def trainer_block_omitted(build: Build, cluster: Cluster) -> Problems:
    """Without spec.trainer, Torch, JAX and XGBoost inject nothing, and the processes never form a group."""
    lead = build.lead
    if build.trainer is None and lead and _rendezvous(build) and (lead.pods > 1 or gpus(lead.requests) > 1):
        assert build.policy
        reserved = POLICIES[build.policy].reserved_env
        if not any(name in lead.env for name in reserved):
            message = f"the job has no spec.trainer, so its pods get none of {', '.join(reserved)}"
            yield Problem(build.job, ("spec",), message, severity=None if lead.pods > 1 else "warning")


@check(
    "rendezvous-unresolvable",
    "error",
    "name the trainer replicatedJob node, and keep JobSet's default network",
    of_runtime=True,
)
def rendezvous_unresolvable(build: Build, cluster: Cluster) -> Problems:
    """Trainer points the ranks at JOB-node-0-0.JOB, and this JobSet gives no pod that name."""
    lead, network = build.lead, build.job_set.get("network", {})
    if not (lead and _rendezvous(build)):
        return
    severity: Severity | None = None if lead.pods > 1 else "warning"
    address = "the rendezvous address JOB-node-0-0.JOB does not resolve"
    if lead.name != NODE:
        yield Problem(
            build.runtime,
            (*lead.path, "name"),
            f"the trainer is named {lead.name!r}, so {address}",
            None,
            severity,
        )
    if network.get("subdomain", build.name) != build.name and not names.is_placeholder(network["subdomain"]):
        path = (*JOB_SET, "network", "subdomain")
        yield Problem(
            build.runtime,
            path,
            f"the subdomain is {network['subdomain']!r}, so {address}",
            "remove subdomain",
            severity,
        )
    if network.get("enableDNSHostnames") is False:
        path = (*JOB_SET, "network", "enableDNSHostnames")
        yield Problem(
            build.runtime, path, f"DNS hostnames are off, so {address}", "remove enableDNSHostnames", severity
        )
    if lead.job["spec"].get("completionMode", "Indexed") != "Indexed":
        path = (*lead.path, "template", "spec", "completionMode")
        yield Problem(
            build.runtime, path, f"the pods have no index, so {address}", "remove completionMode", severity
        )


@check(
    "reserved-env",
    "error",
    "remove the variable: Trainer sets it from numNodes and numProcPerNode",
    of_runtime=True,
)
def reserved_env(build: Build, cluster: Cluster) -> Problems:
    """A job or a runtime sets a variable that the ML policy owns."""
    plugins = [POLICIES[build.policy]] if build.policy else []
    for plugin in (*plugins, STATUS_SERVER):
        reserved, owner = plugin.reserved_env, f"is reserved by Trainer's {plugin.title} plugin"
        severity: Severity | None = "warning" if plugin is STATUS_SERVER else None
        for index, entry in enumerate(build.trainer.get("env", ()) if build.trainer else ()):
            if entry["name"] in reserved:
                yield Problem(
                    build.job, (*TRAINER_PATH, "env", index), f"{entry['name']} {owner}", None, severity
                )
        for pod_set in build.pod_sets:
            for index, entry in enumerate(pod_set.node.get("env", ()) if pod_set.node else ()):
                if entry["name"] in reserved and pod_set.node:
                    path = (*pod_set.container_path(pod_set.node), "env", index)
                    yield Problem(build.runtime, path, f"{entry['name']} {owner}", None, severity)


@check("env-claimed-twice", "error", "use only one of the plugins", of_runtime=True)
def env_claimed_twice(build: Build, cluster: Cluster) -> Problems:
    """Two active plugins reserve the same variable, so its value would depend on their order."""
    for name, owners in (
        policies.clashes(POLICIES[build.policy], STATUS_SERVER).items() if build.policy else ()
    ):
        yield Problem(
            build.runtime, ("spec", "mlPolicy"), f"{name} is claimed by both {' and '.join(owners)}"
        )


@check("controller-cannot-build", "error", "set the missing field", blocks=True)
def controller_cannot_build(build: Build, cluster: Cluster) -> Problems:
    """The Trainer controller panics or fails for ever on this job."""
    if build.policy == "flux" and build.asked("numNodes") is None:
        yield Problem(
            build.job,
            TRAINER_PATH,
            "a Flux job without numNodes panics the controller",
            "set trainer.numNodes",
        )
    if build.policy == "jax" and not build.lead and build.release.jax_needs_trainer_step:
        message = "a JAX runtime without a trainer step panics the controller"
        yield Problem(build.runtime, JOB_SET, message, f"label its Job template {names.ANCESTOR}: trainer")
    if build.settings.get("mpiImplementation") == "":
        path = ("spec", "mlPolicy", "mpi", "mpiImplementation")
        yield Problem(
            build.runtime, path, "an empty mpiImplementation fails every reconcile", "write OpenMPI"
        )


@check("port-overwritten", "warning", "give the port a name", of_runtime=True)
def port_overwritten(build: Build, cluster: Cluster) -> Problems:
    """Trainer replaces the training container's first unnamed port with its rendezvous port."""
    lead = build.lead
    if lead and lead.node and "ports" in lead.node and _rendezvous(build):
        port = next((port for port in lead.node["ports"] if not port.get("name")), None)
        if port and port["containerPort"] != policies.PORT:
            message = f"port {port['containerPort']} has no name and would become {policies.PORT}"
            yield Problem(build.runtime, (*lead.container_path(lead.node), "ports"), message)


@check("initializer-unordered", "warning", "make the trainer depend on the initializer being Complete")
def initializer_unordered(build: Build, cluster: Cluster) -> Problems:
    """The job asks for a dataset or model, and training does not wait for its download."""
    for kind in build.job["spec"].get("initializer", ()):
        name, lead = f"{kind}-initializer", build.lead
        if (
            lead
            and build.pod_set(name)
            and gang.predecessors(build.pod_sets)[lead.name].get(name) != "Complete"
        ):
            yield Problem(build.runtime, lead.path, f"{lead.name} starts before {name} has finished")
