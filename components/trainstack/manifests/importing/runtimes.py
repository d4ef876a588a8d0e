"""A runtime's `spec` for the cluster file, as one job sees it."""

from trainstack.findings import Manifest
from trainstack.kube import pods, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.pods import dig
from trainstack.manifests.importing.jobs import verbatim_words
from trainstack.manifests.importing.pools import follows_pool, matches_one_taint
from trainstack.schedulers import SCHEDULERS
from trainstack.trainer import templates
from trainstack.trainer.build import NODE, Build, PodSet


def resources_per_node(build: Build) -> dict[str, str] | None:
    """The job's resources as the cluster file's `resourcesPerNode`, or None if that would change the pods."""
    asked = build.asked("resourcesPerNode")
    if not isinstance(asked, dict):
        return {}
    spec = build.runtime["spec"]
    flat: dict[str, str] = asked.get("limits", {}) | asked.get("requests", {})
    for pod_set, job in zip(build.pod_sets, templates.jobs(spec), strict=True):
        written = pods.named(pod_set.template["spec"]["containers"], NODE) or {}
        ours = quantity.parse_all(flat) if templates.is_node(spec, job) else {}
        limits = quantity.parse_all(dig(pod_set.node, "resources", "limits"))
        same_requests = pods.real_requests(written) | ours == pods.real_requests(pod_set.node or {})
        if not same_requests or not ours.items() <= limits.items():
            return None
    return flat


def spec(build: Build, scheduler: str, *, bake_resources: bool) -> Manifest:
    """The runtime with the job's patches applied, less what the pool and the scheduler now supply."""
    written = build.runtime["spec"]
    jobs = [
        _without_queue(
            templates.with_pod({**job, "template": pod_set.job}, _pod(build, pod_set, bake_resources))
        )
        for pod_set, job in zip(build.pod_sets, templates.jobs(written), strict=True)
    ]
    result = templates.with_jobs(written, jobs)
    result["template"].pop("metadata", None)
    if metadata := _job_set_metadata(build):
        result["template"] = {"metadata": metadata, **result["template"]}
    # The cluster file takes only a number here. Trainer 2.1 takes the same words from the runtime.
    if build.policy == "torch" and isinstance(processes := build.asked("numProcPerNode"), str):
        result = merge(result, nest(processes, "mlPolicy", "torch", "numProcPerNode"))
    if settings := dig(result.pop("podGroupPolicy", None), scheduler):
        result["podGroupPolicy"] = {scheduler: settings}
    return result


def _pod(build: Build, pod_set: PodSet, bake_resources: bool) -> Manifest:
    assert build.main
    pod, main = dict(pod_set.pod if bake_resources else pod_set.template["spec"]), build.main.pod
    if follows_pool(build, pod_set):
        of_pool = [toleration for toleration in main.get("tolerations", ()) if matches_one_taint(toleration)]
        pod["tolerations"] = [each for each in pod.get("tolerations", ()) if each not in of_pool]
        if pod.get("nodeSelector") == main.get("nodeSelector"):
            pod.pop("nodeSelector", None)
    if pod_set is build.lead and (words := verbatim_words(build)):
        pod = merge(pod, {"containers": [{"name": NODE, **words}]})
    if build.pod_group:
        pod.pop("schedulerName", None)
    return {key: value for key, value in pod.items() if value != []}


def _without_queue(job: Manifest) -> Manifest:
    """The replicatedJob without the pods' labels that the job's team and its keys now set."""
    template = dict(job["template"]["spec"]["template"])
    metadata = _without_job_labels(template.pop("metadata", {}))
    return templates.with_pod_template(job, {"metadata": metadata, **template} if metadata else template)


def _without_job_labels(metadata: Manifest) -> Manifest:
    reserved = {label for scheduler in SCHEDULERS.values() for label in scheduler.job_labels}
    labels = {key: value for key, value in metadata.get("labels", {}).items() if key not in reserved}
    return {key: value for key, value in {**metadata, "labels": labels}.items() if value}


def _job_set_metadata(build: Build) -> Manifest:
    """The runtime's, then the job's. The team now names the queue."""
    job = build.job["spec"]
    metadata = dig(build.runtime, "spec", "template", "metadata") or {}
    metadata = merge(metadata, {kind: job[kind] for kind in ("labels", "annotations") if kind in job})
    for entry in job.get("runtimePatches", ()):
        metadata = merge(metadata, dig(entry, "trainingRuntimeSpec", "template", "metadata") or {})
    queue_keys = {scheduler.queue_annotation for scheduler in SCHEDULERS.values()}
    metadata["annotations"] = {
        key: value for key, value in metadata.get("annotations", {}).items() if key not in queue_keys
    }
    return _without_job_labels(metadata)
