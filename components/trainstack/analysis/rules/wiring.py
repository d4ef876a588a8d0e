"""Jobs that are accepted, and whose ranks then do not get what they need to find each other."""

from functools import cache

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.rules.check import Problem, Problems, check
from trainstack.findings import KeyPath, Manifest, Severity
from trainstack.kube import names
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.trainer import commands, policies, stages, torchtune
from trainstack.trainer.build import INITIALIZERS, JOB_SET, NODE, TRAINER, TRAINER_PATH, Build, PodSet
from trainstack.trainer.policies import POLICIES, STATUS_SERVER, Plugin


def _rendezvous(build: Build) -> bool:
    return bool(build.policy and POLICIES[build.policy].rendezvous)


def _stray_label(build: Build, step: str) -> tuple[KeyPath, str] | None:
    """Where the step's label is, if it is somewhere that Trainer does not read, and what that place is called."""
    for pod_set in build.pod_sets:
        if pod_set.metadata("labels").get(names.ANCESTOR) == step:
            return (*pod_set.pod_path[:-1], "metadata", "labels", names.ANCESTOR), "on the pod template"
        if dig(pod_set.job, "metadata", "annotations", names.ANCESTOR) == step:
            return (*pod_set.path, "template", "metadata", "annotations", names.ANCESTOR), "an annotation"
    for owner, path in (("runtime", ("metadata",)), ("JobSet template", ("spec", "template", "metadata"))):
        if dig(build.runtime, *path, "labels", names.ANCESTOR) == step:
            return (*path, "labels", names.ANCESTOR), f"on the {owner}"
    return None


def _ignored_settings(build: Build, main: PodSet) -> list[str]:
    """What the job and the runtime ask of a trainer step, and do not get without one."""
    asked = dict(build.trainer or {})
    if build.policy == "mpi":
        # MPI finds its workers by name. They get the counts and, as nodes, the resources and env.
        as_nodes = ("resourcesPerNode", "env") if build.settings.get("runLauncherAsNode") else ()
        return [key for key in asked if key not in ("numNodes", "numProcPerNode", *as_nodes)]
    default = dig(build.runtime, "spec", "mlPolicy", "numNodes")
    nodes = asked.pop("numNodes", default if default != 1 else None)
    return [*(["numNodes"] if nodes not in (None, main.pods) else []), *asked]


@check(
    "trainer-step-missing",
    "error",
    f"put the label {names.ANCESTOR}: trainer on the Job template's metadata",
    of_runtime=True,
)
def trainer_step_missing(build: Build, cluster: Cluster) -> Problems:
    """No replicatedJob is the trainer step, so the job's settings and the policy's variables reach no pod."""
    if build.lead or not (main := build.main):
        return
    ignored, stray = _ignored_settings(build, main), _stray_label(build, TRAINER)
    severity: Severity = "error"
    if ignored:
        effect = f"{', '.join(ignored)} would be ignored"
    elif _rendezvous(build):
        effect = "no variables are injected"
        if not (stray or main.pods > 1) or commands.finds_its_peers(build, main):
            severity = "warning"
    elif stray:
        effect, severity = "a job's image and command would be ignored", "warning"
    else:
        return
    if stray:
        yield Problem(
            build.runtime, stray[0], f"the trainer step's label is {stray[1]}, so {effect}", None, severity
        )
    else:
        message = f"no replicatedJob has the trainer step's label, so {effect}"
        yield Problem(build.runtime, main.path, message, severity=severity)


@check("initializer-step-missing", "error", f"put the label {names.ANCESTOR} on the Job template's metadata")
def initializer_step_missing(build: Build, cluster: Cluster) -> Problems:
    """An initializer lacks its step's label, so it never learns the job's storageUri, env or Secret."""
    for kind, source in build.job["spec"].get("initializer", {}).items():
        step = INITIALIZERS[kind]
        pod_set = build.pod_set(step)
        if source and pod_set and not any(each.step == step for each in build.pod_sets):
            path, where = _stray_label(build, step) or (pod_set.path, "missing")
            message = f"the {step} step's label is {where}, so the job's initializer.{kind} would be ignored"
            remedy = f"put the label {names.ANCESTOR}: {step} on the Job template's metadata"
            yield Problem(build.runtime, path, message, remedy)


@check("trainer-block-omitted", "error", "add spec.trainer to the job, even just trainer: {}")
def trainer_block_omitted(build: Build, cluster: Cluster) -> Problems:
    """Without spec.trainer, Torch, JAX and XGBoost inject nothing, and the processes never form a group."""
    lead = build.lead
    if build.trainer is not None or not (lead and build.policy and _rendezvous(build)):
        return
    reserved = POLICIES[build.policy].reserved_env
    several_processes = gpus(lead.requests) > 1 or build.settings.get("numProcPerNode", 1) not in (1, "auto")
    if (lead.pods > 1 or several_processes) and not any(name in lead.env for name in reserved):
        message = f"the job has no spec.trainer, so its pods get none of {', '.join(reserved)}"
        yield Problem(build.job, ("spec",), message, severity=_unless_self_wired(build, lead))


def _unless_self_wired(build: Build, lead: PodSet) -> Severity:
    return "error" if lead.pods > 1 and not commands.finds_its_peers(build, lead) else "warning"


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
    causes: list[tuple[KeyPath, str, str]] = []
    if lead.name != NODE:
        causes.append(((*lead.path, "name"), f"the trainer is named {lead.name!r}", "name it node"))
    subdomain = network.get("subdomain")
    if subdomain and subdomain != build.name and not names.is_placeholder(build.name):
        causes.append(
            ((*JOB_SET, "network", "subdomain"), f"the subdomain is {subdomain!r}", "remove subdomain")
        )
    if network.get("enableDNSHostnames") is False:
        path = (*JOB_SET, "network", "enableDNSHostnames")
        causes.append((path, "DNS hostnames are off", "remove enableDNSHostnames"))
    if lead.job["spec"].get("completionMode", "Indexed") != "Indexed":
        path = (*lead.path, "template", "spec", "completionMode")
        causes.append((path, "the pods have no index", "remove completionMode"))
    for where, cause, remedy in causes:
        message = f"{cause}, so the rendezvous address JOB-node-0-0.JOB does not resolve"
        yield Problem(build.runtime, where, message, remedy, _unless_self_wired(build, lead))


@check("host-network-dns", "warning", "set dnsPolicy: ClusterFirstWithHostNet", of_runtime=True)
def host_network_dns(build: Build, cluster: Cluster) -> Problems:
    """A pod on the host's network asks the node's resolver, which seldom knows the names of its peers."""
    for pod_set in build.pod_sets if build.policy else ():
        pod = pod_set.pod
        meets_peers = pod_set.step == TRAINER or pod_set.name == NODE
        if meets_peers and pod.get("hostNetwork") and pod.get("dnsPolicy", "ClusterFirst") == "ClusterFirst":
            message = f"{pod_set.name} has hostNetwork, and so does not use the cluster's DNS"
            yield Problem(build.runtime, (*pod_set.pod_path, "hostNetwork"), message)


@check(
    "reserved-env",
    "error",
    "remove the variable: Trainer sets it from numNodes and numProcPerNode",
    of_runtime=True,
)
def reserved_env(build: Build, cluster: Cluster) -> Problems:
    """A job or a runtime sets a variable that the ML policy owns."""
    owners = _owners(POLICIES[build.policy] if build.policy else None)

    def problem(subject: Manifest, path: KeyPath, name: str, certain: bool) -> Problem:
        message = f"{name} is reserved by Trainer's {owners[name].title} plugin"
        # Manifests do not show whether the status server is on.
        severity: Severity = "error" if certain and owners[name] is not STATUS_SERVER else "warning"
        return Problem(subject, path, message, severity=severity)

    for index, entry in enumerate(build.trainer.get("env", ()) if build.trainer else ()):
        if entry["name"] in owners:
            yield problem(build.job, (*TRAINER_PATH, "env", index), entry["name"], certain=True)
    for pod_set in build.pod_sets:
        for index, entry in enumerate(pod_set.node.get("env", ()) if pod_set.node else ()):
            if entry["name"] in owners and pod_set.node:
                # Where Trainer injects nothing, the runtime's value stands, and may be all that it needs.
                injected = build.policy == "mpi" or (build.trainer is not None and pod_set is build.lead)
                path = (*pod_set.container_path(pod_set.node), "env", index)
                yield problem(build.runtime, path, entry["name"], certain=injected)


@cache
def _owners(policy: Plugin | None) -> dict[str, Plugin]:
    return {name: plugin for plugin in (STATUS_SERVER, policy) if plugin for name in plugin.reserved_env}


@check("env-claimed-twice", "error", "use only one of the plugins", of_runtime=True)
def env_claimed_twice(build: Build, cluster: Cluster) -> Problems:
    """Two active plugins reserve the same variable, so its value would depend on their order."""
    if not build.policy:
        return
    for name, owners in policies.clashes(POLICIES[build.policy], STATUS_SERVER).items():
        message = f"{name} is claimed by both {' and '.join(owners)}"
        yield Problem(build.runtime, ("spec", "mlPolicy"), message)


@check("controller-cannot-build", "error", "set the missing field", blocks=True, of_runtime=True)
def controller_cannot_build(build: Build, cluster: Cluster) -> Problems:
    """The Trainer controller panics or fails for ever on this job."""
    if build.policy == "flux" and build.asked("numNodes") is None:
        message = "a Flux job without numNodes panics the controller"
        yield Problem(build.job, TRAINER_PATH, message, "set trainer.numNodes")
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
    lead = build.lead
    for kind in build.job["spec"].get("initializer", ()):
        name = INITIALIZERS[kind]
        if (
            lead
            and build.pod_set(name)
            and stages.predecessors(build.pod_sets)[lead.name].get(name) != "Complete"
        ):
            yield Problem(build.runtime, lead.path, f"{lead.name} starts before {name} has finished")


@check("torchtune-lora-ignored", "error", "run a lora_finetune recipe with a LoRA config")
def torchtune_lora_ignored(build: Build, cluster: Cluster) -> Problems:
    """The arguments ask for LoRA, QLoRA or DoRA, and `tune run` would start a full fine-tune."""
    if build.policy != "torch" or not build.lead:
        return
    words = commands.started(build, build.lead).command
    if words[:2] != policies.TORCHTUNE_COMMAND or not (setting := torchtune.lora_setting(words)):
        return
    remedy = None
    if build.asked("command") == policies.TORCHTUNE_COMMAND:
        full = not torchtune.trainer_picks_lora(build)
        remedy = (
            "give model.lora_attn_modules in the job's own args, on one node; "
            "or, under the torchtune recipe, remove the command"
        )
    else:
        full = any(word.startswith("full_finetune") for word in words)
    if full:
        message = f"{setting} is a LoRA setting, and the job would run a full fine-tune"
        yield Problem(build.job, (*TRAINER_PATH, "args"), message, remedy)
