"""Jobs that are accepted, and whose ranks then do not get what they need to find each other."""

from functools import cache

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Finding, KeyPath, Manifest, Rule, Severity
from trainstack.kube import names
from trainstack.kube.pods import dig
from trainstack.kube.quantity import gpus
from trainstack.trainer import commands, policies, stages, torchtune
from trainstack.trainer.build import INITIALIZERS, JOB_SET, NODE, TRAINER, TRAINER_PATH, Build, PodSet
from trainstack.trainer.checks import Findings, job_check, runtime_check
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
        by_name = ("resourcesPerNode", "image") if build.release.overrides_mpi_workers else ()
        return [key for key in asked if key not in ("numNodes", "numProcPerNode", *as_nodes, *by_name)]
    default = dig(build.runtime, "spec", "mlPolicy", "numNodes")
    nodes = asked.pop("numNodes", default if default != 1 else None)
    return [*(["numNodes"] if nodes not in (None, main.pods) else []), *asked]


TRAINER_STEP_MISSING = Rule(
    "trainer-step-missing",
    "error",
    "No replicatedJob is the trainer step, so the job's settings and the policy's variables reach no pod.",
    f"put the label {names.ANCESTOR}: trainer on the Job template's metadata",
)


@runtime_check
def trainer_step_missing(build: Build, cluster: Cluster) -> Findings:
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
        yield TRAINER_STEP_MISSING.on(
            build.runtime, stray[0], f"the trainer step's label is {stray[1]}, so {effect}", None, severity
        )
    else:
        message = f"no replicatedJob has the trainer step's label, so {effect}"
        yield TRAINER_STEP_MISSING.on(build.runtime, main.path, message, severity=severity)


INITIALIZER_STEP_MISSING = Rule(
    "initializer-step-missing",
    "error",
    "An initializer lacks its step's label, so it never learns the job's storageUri, env or Secret.",
    f"put the label {names.ANCESTOR} on the Job template's metadata",
)


@job_check
def initializer_step_missing(build: Build, cluster: Cluster) -> Findings:
    for kind, source in build.job["spec"].get("initializer", {}).items():
        step = INITIALIZERS[kind]
        pod_set = build.pod_set(step)
        if source and pod_set and not any(each.step == step for each in build.pod_sets):
            path, where = _stray_label(build, step) or (pod_set.path, "missing")
            message = f"the {step} step's label is {where}, so the job's initializer.{kind} would be ignored"
            remedy = f"put the label {names.ANCESTOR}: {step} on the Job template's metadata"
            yield INITIALIZER_STEP_MISSING.on(build.runtime, path, message, remedy)


TRAINER_BLOCK_OMITTED = Rule(
    "trainer-block-omitted",
    "error",
    "Before 2.4, Torch, JAX and XGBoost inject nothing without spec.trainer, and the processes never form a group.",
    "add spec.trainer to the job, even just trainer: {}",
)


@job_check
def trainer_block_omitted(build: Build, cluster: Cluster) -> Findings:
    lead = build.lead
    if build.trainer is not None or not (lead and build.policy and _rendezvous(build)):
        return
    reserved = POLICIES[build.policy].reserved_env
    several_processes = gpus(lead.requests) > 1 or build.settings.get("numProcPerNode", 1) not in (1, "auto")
    if (lead.pods > 1 or several_processes) and not any(name in lead.env for name in reserved):
        message = f"the job has no spec.trainer, so its pods get none of {', '.join(reserved)}"
        yield TRAINER_BLOCK_OMITTED.on(
            build.job, ("spec",), message, severity=_unless_self_wired(build, lead)
        )


def _unless_self_wired(build: Build, lead: PodSet) -> Severity:
    return "error" if lead.pods > 1 and not commands.finds_its_peers(build, lead) else "warning"


RENDEZVOUS_UNRESOLVABLE = Rule(
    "rendezvous-unresolvable",
    "error",
    "Trainer points the ranks at JOB-node-0-0.JOB, and this JobSet gives no pod that name.",
    "name the trainer replicatedJob node, and keep JobSet's default network",
)


@runtime_check
def rendezvous_unresolvable(build: Build, cluster: Cluster) -> Findings:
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
        yield RENDEZVOUS_UNRESOLVABLE.on(
            build.runtime, where, message, remedy, _unless_self_wired(build, lead)
        )


HOST_NETWORK_DNS = Rule(
    "host-network-dns",
    "warning",
    "A pod on the host's network asks the node's resolver, which seldom knows the names of its peers.",
    "set dnsPolicy: ClusterFirstWithHostNet",
)


@runtime_check
def host_network_dns(build: Build, cluster: Cluster) -> Findings:
    if not build.policy:
        return
    for pod_set in build.pod_sets:
        pod = pod_set.pod
        meets_peers = pod_set.step == TRAINER or pod_set.name == NODE
        if meets_peers and pod.get("hostNetwork") and pod.get("dnsPolicy", "ClusterFirst") == "ClusterFirst":
            message = f"{pod_set.name} has hostNetwork, and so does not use the cluster's DNS"
            yield HOST_NETWORK_DNS.on(build.runtime, (*pod_set.pod_path, "hostNetwork"), message)


RESERVED_ENV = Rule(
    "reserved-env",
    "error",
    "A job or a runtime sets a variable that the ML policy owns.",
    "remove the variable: Trainer sets it from numNodes and numProcPerNode",
    without_runtime="likely",
)


@runtime_check
def reserved_env(build: Build, cluster: Cluster) -> Findings:
    owners = _owners(policies.plugin(build.release, build.policy) if build.policy else None)

    def problem(subject: Manifest, path: KeyPath, name: str, certain: bool) -> Finding:
        message = f"{name} is reserved by Trainer's {owners[name].title} plugin"
        # Manifests do not show whether the status server is on.
        severity: Severity = "error" if certain and owners[name] is not STATUS_SERVER else "warning"
        return RESERVED_ENV.on(subject, path, message, severity=severity)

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


ENV_CLAIMED_TWICE = Rule(
    "env-claimed-twice",
    "error",
    "Two active plugins reserve the same variable, so its value would depend on their order.",
    "use only one of the plugins",
)


@runtime_check
def env_claimed_twice(build: Build, cluster: Cluster) -> Findings:
    if not build.policy:
        return
    for name, owners in policies.clashes(POLICIES[build.policy], STATUS_SERVER).items():
        message = f"{name} is claimed by both {' and '.join(owners)}"
        yield ENV_CLAIMED_TWICE.on(build.runtime, ("spec", "mlPolicy"), message)


CONTROLLER_CANNOT_BUILD = Rule(
    "controller-cannot-build",
    "error",
    "The Trainer controller panics or fails for ever on this job.",
    "set the missing field",
    effect="never-starts",
    reads=("counts",),
)


@runtime_check
def controller_cannot_build(build: Build, cluster: Cluster) -> Findings:
    if build.policy == "flux" and build.asked("numNodes") is None and build.release.needs_trainer_block:
        message = "a Flux job without numNodes panics the controller"
        yield CONTROLLER_CANNOT_BUILD.on(build.job, TRAINER_PATH, message, "set trainer.numNodes")
    if build.policy == "jax" and not build.lead and build.release.jax_needs_trainer_step:
        message = "a JAX runtime without a trainer step panics the controller"
        yield CONTROLLER_CANNOT_BUILD.on(
            build.runtime, JOB_SET, message, f"label its Job template {names.ANCESTOR}: trainer"
        )
    if build.settings.get("mpiImplementation") == "":
        path = ("spec", "mlPolicy", "mpi", "mpiImplementation")
        yield CONTROLLER_CANNOT_BUILD.on(
            build.runtime, path, "an empty mpiImplementation fails every reconcile", "write OpenMPI"
        )


PORT_OVERWRITTEN = Rule(
    "port-overwritten",
    "warning",
    "Before 2.4, Trainer replaces the training container's first unnamed port with its rendezvous port.",
    "give the port a name",
)


@runtime_check
def port_overwritten(build: Build, cluster: Cluster) -> Findings:
    lead = build.lead
    if lead and lead.node and (port := policies.overwritten_port(build)):
        message = f"port {port} has no name and would become {policies.PORT}"
        yield PORT_OVERWRITTEN.on(build.runtime, (*lead.container_path(lead.node), "ports"), message)


JAX_REPLICAS_UNWIRED = Rule(
    "jax-replicas-unwired",
    "warning",
    "A JAX trainer of several replicas gets no JAX_* variables. Only on TPUs does JAX find its peers without them.",
    "remove replicas, and use numNodes",
)


@runtime_check
def jax_replicas_unwired(build: Build, cluster: Cluster) -> Findings:
    lead = build.lead
    if build.policy == "jax" and lead and lead.replicas > 1 and "google.com/tpu" not in lead.requests:
        message = f"{lead.name} has {lead.replicas} replicas, so its pods are not told their coordinator"
        yield JAX_REPLICAS_UNWIRED.on(build.runtime, (*lead.path, "replicas"), message)


INITIALIZER_UNORDERED = Rule(
    "initializer-unordered",
    "warning",
    "The job asks for a dataset or model, and training does not wait for its download.",
    "make the trainer depend on the initializer being Complete",
)


@job_check
def initializer_unordered(build: Build, cluster: Cluster) -> Findings:
    lead = build.lead
    for kind in build.job["spec"].get("initializer", ()):
        name = INITIALIZERS[kind]
        if (
            lead
            and build.pod_set(name)
            and stages.predecessors(build.pod_sets)[lead.name].get(name) != "Complete"
        ):
            yield INITIALIZER_UNORDERED.on(
                build.runtime, lead.path, f"{lead.name} starts before {name} has finished"
            )


TORCHTUNE_LORA_IGNORED = Rule(
    "torchtune-lora-ignored",
    "error",
    "The arguments ask for LoRA, QLoRA or DoRA, and `tune run` would start a full fine-tune.",
    "run a lora_finetune recipe with a LoRA config",
)


@job_check
def torchtune_lora_ignored(build: Build, cluster: Cluster) -> Findings:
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
        yield TORCHTUNE_LORA_IGNORED.on(build.job, (*TRAINER_PATH, "args"), message, remedy)
