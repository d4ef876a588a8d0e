"""Pods that wait for a scheduler or a controller that the cluster file does not install."""

from collections.abc import Collection, Iterator

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import shared_gpus
from trainstack.kube.pods import pod_requests
from trainstack.schedulers.queues import Queues
from trainstack.spec.cluster import Spec
from trainstack.trainer import templates
from trainstack.trainer.build import JOB_SET

GATE_NOT_LIFTED = Rule(
    "scheduling-gate-not-lifted",
    "error",
    "The pods have a scheduling gate, and nothing that the cluster file installs lifts it.",
    "remove the gate; if a controller of your own lifts it, add this rule to `ignore`",
    effect="never-starts",
)
SCHEDULER_NOT_INSTALLED = Rule(
    "scheduler-not-installed",
    "error",
    "The pods name a scheduler that the cluster file does not install, so they stay Pending.",
    "remove schedulerName, or set scheduler.kind; if the cluster has that scheduler, add this rule to `ignore`",
    effect="never-starts",
)


def scheduler_names(spec: Spec, cluster: Cluster) -> set[str]:
    """The schedulerNames that are answered: the default, the file's scheduler and those among its operators."""
    listed = {name for name, operator in spec.operators.items() if operator.installed or operator.enabled}
    present = (queues for kind, queues in cluster.queues.items() if kind in (spec.scheduler.kind, *listed))
    return {Queues.scheduler_name, *(queues.scheduler_name for queues in present)}


def findings(runtime: Manifest, schedulers: Collection[str]) -> Iterator[Finding]:
    """What the pods of a rendered runtime would wait for in vain."""
    for index, job in enumerate(templates.jobs(runtime["spec"])):
        pod = templates.pod(job)
        path = (*JOB_SET, "replicatedJobs", index, "template", "spec", "template", "spec")
        if gates := pod.get("schedulingGates"):
            message = (
                f"nothing in the cluster file lifts the scheduling gate {gates[0]['name']} of {job['name']}"
            )
            yield GATE_NOT_LIFTED.on(runtime, (*path, "schedulingGates"), message)
        name = pod.get("schedulerName")
        # A share of a GPU comes with a scheduler of its own, which a cluster file cannot declare.
        if name and name not in schedulers and not any(map(shared_gpus.is_scheduler_made, pod_requests(pod))):
            message = f"{job['name']} goes to the scheduler {name}, which the cluster file does not install"
            yield SCHEDULER_NOT_INSTALLED.on(runtime, (*path, "schedulerName"), message)
