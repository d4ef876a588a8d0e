"""A TrainJob as an entry of the cluster file's `jobs`, a sweep's jobs as that sweep, and a runtime's `spec`."""

from collections.abc import Container, Iterator
from math import prod

from trainstack.findings import Manifest
from trainstack.kube import expansion, names, pods, quantity
from trainstack.kube.merge import merge, nest
from trainstack.kube.pods import dig
from trainstack.manifests.importing.pools import follows_pool, matches_one_taint
from trainstack.runtimes.launch_rules import COUNT_PROCESSES
from trainstack.schedulers import SCHEDULERS
from trainstack.spec import job_names, sweeps
from trainstack.trainer import policies, templates
from trainstack.trainer.build import NODE, Build, PodSet

_SCHEDULERS_PREFIXES = (
    *(f"{group}/" for each in SCHEDULERS.values() for group, _ in each.shapes),
    *(label for each in SCHEDULERS.values() for label in each.job_labels),
)
_KUBECTL_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
_Variables = tuple[dict[str, str], dict[str, Manifest], list[Manifest]]


def entry(build: Build, runtime: str, resources: dict[str, str] | None, *, queued: bool) -> Manifest:
    """Write a TrainJob as an entry of `jobs`."""
    spec, trainer = build.job["spec"], build.trainer or {}
    processes = trainer.get("numProcPerNode") if build.policy in COUNT_PROCESSES else None
    defined = _defined(build)
    literals, secrets, others = _split_env(trainer.get("env", []), defined)
    labels = build.job["metadata"].get("labels", {})
    job = {
        "team": build.namespace,
        "runtime": runtime,
        "numNodes": trainer.get("numNodes") or _nodes(build),
        "numProcPerNode": processes if isinstance(processes, int) else None,
        "resourcesPerNode": resources,
        "image": trainer.get("image"),
        "command": _typed(trainer.get("command", []), defined),
        "args": _typed(trainer.get("args", []), defined),
        "env": literals,
        "secretEnv": secrets,
        "podSpec": others and {"containers": [{"name": NODE, "env": others}]},
        "initializer": {
            kind: _source(source)
            for kind, source in spec.get("initializer", {}).items()
            if "storageUri" in source
        },
        "labels": {key: value for key, value in labels.items() if not key.startswith(_SCHEDULERS_PREFIXES)},
        "activeDeadlineSeconds": spec.get("activeDeadlineSeconds"),
        # In a queue that holds jobs back, suspend is that queue's own state.
        "suspend": spec.get("suspend") and not queued,
    }
    return _without_empty(job)


def verbatim_words(build: Build) -> Manifest:
    """The command or args that an entry cannot spell.

    They go into the runtime's spec, which is not escaped.
    """
    trainer, defined = build.trainer or {}, _defined(build)
    return {key: trainer[key] for key in ("command", "args") if _typed(trainer.get(key, []), defined) is None}


def left_out(build: Build) -> Iterator[str]:
    """Describe each part of a TrainJob that its entry has no place for."""
    spec, metadata = build.job["spec"], build.job["metadata"]
    if annotations := [key for key in metadata.get("annotations", ()) if key != _KUBECTL_ANNOTATION]:
        yield f"its annotations {', '.join(annotations)}"
    if build.asked("numProcPerNode") and build.policy not in COUNT_PROCESSES:
        yield "numProcPerNode, which its ML policy ignores"
    if "generateName" in metadata:
        yield "generateName, for which a fixed name stands"
    for kind, source in spec.get("initializer", {}).items():
        if "storageUri" not in source:
            yield f"its {kind} initializer, which has no storageUri"
        for variable in _split_source_env(source)[2]:
            yield f"the {kind} initializer's variable {variable['name']}; set it in the runtime's spec"


def _nodes(build: Build) -> int:
    spec = build.runtime["spec"]
    pairs = zip(build.pod_sets, templates.jobs(spec), strict=True)
    return sum(pod_set.pods for pod_set, job in pairs if templates.is_node(spec, job))


def _source(source: Manifest) -> Manifest:
    literals, secrets, _ = _split_source_env(source)
    return _without_empty({**source, "env": literals, "secretEnv": secrets})


def _defined(build: Build) -> set[str]:
    """The variables that a `$(NAME)` in the training container can refer to."""
    node = (build.lead and build.lead.node) or {}
    listed = {entry["name"] for owner in (node, build.trainer or {}) for entry in owner.get("env", ())}
    injected = policies.plugin(build.release, build.policy).reserved_env if build.policy else ()
    return {*listed, *injected, "JOB_COMPLETION_INDEX"}


def _typed(words: list[str], defined: Container[str]) -> list[str | None] | None:
    """The words as the cluster file spells them, or None if it cannot spell them all."""
    typed = [expansion.unescape(word, defined) for word in words]
    return None if None in typed else typed


def _split_source_env(source: Manifest) -> _Variables:
    env = source.get("env", [])
    return _split_env(env, {"STORAGE_URI", *(entry["name"] for entry in env)})


def _split_env(env: list[Manifest], defined: Container[str]) -> _Variables:
    """Literal values, keys of Secrets, and the entries that stay as they are."""
    literals, secrets, others = {}, {}, []
    for variable in env:
        origin = variable.get("valueFrom")
        secret = origin.get("secretKeyRef") if isinstance(origin, dict) else None
        typed = expansion.unescape(variable.get("value", ""), defined)
        if origin is None and typed is not None:
            literals[variable["name"]] = typed
        elif isinstance(secret, dict) and secret.keys() == {"name", "key"}:
            secrets[variable["name"]] = secret
        else:
            others.append(variable)
    return literals, secrets, others


def _without_empty(fields: Manifest) -> Manifest:
    return {key: value for key, value in fields.items() if value}


def with_sweeps_folded(jobs: dict[str, Manifest]) -> dict[str, Manifest]:
    """Return the entries with those of a sweep as one, wherever it yields exactly the same jobs."""
    groups: dict[tuple[str, str], dict[str, Manifest]] = {}
    for key, entry in jobs.items():
        if name := entry.get("labels", {}).get(names.SWEEP):
            groups.setdefault((entry["team"], name), {})[key] = entry
    result = dict(jobs)
    for (team, name), members in groups.items():
        own_key = job_names.qualified(team, name) if name in result else name
        if own_key not in result and (sweep := _as_one(name, members)):
            for key in members:
                del result[key]
            result[own_key] = sweep
    return result


def _as_one(name: str, members: dict[str, Manifest]) -> Manifest | None:
    """The entry of a sweep; None if a combination is missing, or if the jobs differ in anything else."""
    chosen = [_values(name, key, entry) for key, entry in members.items()]
    rests = [_without(entry, values) for entry, values in zip(members.values(), chosen, strict=True)]
    if not chosen[0] or any(each.keys() != chosen[0].keys() for each in chosen):
        return None
    sweep = {variable: list(dict.fromkeys(each[variable] for each in chosen)) for variable in chosen[0]}
    is_whole = prod(map(len, sweep.values())) == len(members)
    return {**rests[0], "sweep": sweep} if is_whole and all(rest == rests[0] for rest in rests) else None


def _values(sweep: str, key: str, entry: Manifest) -> dict[str, str]:
    """The variables that a job is named after. A sweep puts them first in `env`."""
    env = list(entry.get("env", {}).items())
    candidates = (dict(env[:count]) for count in range(1, len(env) + 1))
    return next(
        (each for each in candidates if sweeps.member_name(sweep, each) == job_names.name_of(key)), {}
    )


def _without(entry: Manifest, values: dict[str, str]) -> Manifest:
    """The entry less what its sweep adds."""
    env = {variable: value for variable, value in entry.get("env", {}).items() if variable not in values}
    labels = {label: value for label, value in entry["labels"].items() if label != names.SWEEP}
    return _without_empty(entry | {"env": env, "labels": labels})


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


def runtime_spec(build: Build, scheduler: str, *, bake_resources: bool) -> Manifest:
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
    return _without_empty({**metadata, "labels": labels})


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
