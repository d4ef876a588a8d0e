"""Jobs, runtimes and teams from manifests, with a list of what could not be carried over."""

from collections import Counter
from collections.abc import Iterator

from trainstack.checking.join import Result
from trainstack.checking.objects import TRAINER_GROUP
from trainstack.core import names, pods, quantity, revision
from trainstack.core.findings import Manifest
from trainstack.core.pods import dig
from trainstack.core.trainer.build import NODE, Build
from trainstack.importing.pools import Pools, liftable, unique
from trainstack.render import templates

_QUEUE_KINDS = ("Queue", "ClusterQueue", "LocalQueue", "ResourceFlavor", "Cohort", "PodGroup")


class Importer:
    def __init__(self, result: Result) -> None:
        self._result, self._cluster = result, result.analysis.cluster
        self._pools = Pools(self._cluster.node_groups)
        self._runtimes: dict[str, Manifest] = {}
        self._variants: dict[str, str] = {}
        self._teams: dict[str, Manifest] = {}
        self._jobs: dict[str, Manifest] = {}
        self.left_out: list[str] = []

    def cluster_file(self) -> Manifest:
        builds = list(self._builds())
        kinds = Counter(filter(None, map(self._scheduler, builds)))
        scheduler = kinds.most_common(1)[0][0] if kinds else "none"
        for build in builds:
            if (own := self._scheduler(build)) not in (None, scheduler):
                self.left_out.append(
                    f"{build.name}: its scheduler {own}; a cluster has one, here {scheduler}"
                )
            self._add(build, scheduler)
        self._list_the_rest()
        installed = ["trainer", "jobset", *([scheduler] if scheduler != "none" else [])]
        return {
            "cluster": {"name": "imported", "cloud": "generic"},
            "trainer": {"version": self._cluster.release.minor},
            "scheduler": {"kind": scheduler},
            "operators": {name: {"installed": True} for name in installed},
            "pools": {name: pool.declaration() for name, pool in self._pools.lifted.items()},
            "teams": self._teams,
            "runtimes": self._runtimes,
            "jobs": self._jobs,
        }

    def _builds(self) -> Iterator[Build]:
        used = set()
        for checked in self._result.jobs:
            job, runtime = checked.job, checked.runtime
            if not checked.report.accepted:
                self.left_out.append(f"TrainJob {job.name}: it would be refused; see `trainstack check`")
            elif (
                not (job.manifest and runtime and runtime.manifest and checked.report.pod_sets)
                or job.unsure
                or runtime.unsure
            ):
                self.left_out.append(
                    f"TrainJob {job.name}: its runtime was not given, or placeholders are unexpanded"
                )
            else:
                used.add(runtime)
                yield self._result.analysis.predict(runtime.manifest, job.manifest)
        for each in self._result.objects:
            if each.group == TRAINER_GROUP and each.kind != "TrainJob" and each not in used:
                if each.manifest and not each.unsure and templates.jobs(each.manifest["spec"]):
                    yield self._result.analysis.predict(each.manifest, {"metadata": {"name": ""}, "spec": {}})
                else:
                    self.left_out.append(
                        f"{each.kind} {each.name}: it is invalid, or placeholders are unexpanded"
                    )

    def _scheduler(self, build: Build) -> str | None:
        if build.name and self._cluster.kueue.queue_of(build):
            return "kueue"
        return build.pod_group.scheduler if build.pod_group else None

    def _add(self, build: Build, scheduler: str) -> None:
        assert build.main
        if build.name in self._jobs:
            self.left_out.append(f"TrainJob {build.namespace}/{build.name}: another job has its name")
            return
        pool, resources = self._pools.of(build.main, build.pod_sets), _per_node(build)
        declared = {"pool": pool, "spec": _spec(build, scheduler, bake_resources=resources is None)}
        wanted = build.runtime["metadata"]["name"]
        key = revision.digest([wanted, declared])
        if key not in self._variants:
            self._variants[key] = name = unique(wanted, self._runtimes)
            self._runtimes[name] = declared
        if build.name:
            self._teams.setdefault(build.namespace, {"createNamespace": False})
            self._carry_quota(build, pool)
            self._jobs[build.name] = self._job(build, self._variants[key], resources)

    def _job(self, build: Build, runtime: str, resources: dict[str, str] | None) -> Manifest:
        spec, trainer, metadata = build.job["spec"], build.trainer or {}, build.job["metadata"]
        nodes = sum(
            p.pods
            for p, job in zip(build.pod_sets, templates.jobs(build.runtime["spec"]), strict=True)
            if templates.is_node(build.runtime["spec"], job)
        )
        processes = trainer.get("numProcPerNode")
        job = {
            "team": build.namespace,
            "runtime": runtime,
            "numNodes": trainer.get("numNodes", nodes),
            "numProcPerNode": processes if isinstance(processes, int) else None,
            "resourcesPerNode": resources,
            **{key: trainer.get(key) for key in ("image", "command", "args")},
            **self._env(build.name, trainer.get("env", [])),
            "initializer": {
                kind: self._source(build.name, source)
                for kind, source in spec.get("initializer", {}).items()
                if "storageUri" in source
            },
            "labels": {
                k: v for k, v in metadata.get("labels", {}).items() if not k.startswith("kueue.x-k8s.io/")
            },
            "activeDeadlineSeconds": spec.get("activeDeadlineSeconds"),
            "suspend": spec.get("suspend") and not self._cluster.kueue.queue_of(build),
        }
        lost = {
            f"numProcPerNode: {processes}": isinstance(processes, str) and processes != "auto",
            "its annotations": set(metadata.get("annotations", ()))
            - {"kubectl.kubernetes.io/last-applied-configuration"},
            "its priority": names.KUEUE_PRIORITY in metadata.get("labels", ()),
            "its JobSet labels and annotations": spec.get("labels") or spec.get("annotations"),
            "managedBy": "multikueue" in spec.get("managedBy", ""),
            "generateName, for which a fixed name stands": "generateName" in metadata,
            "an initializer without storageUri": len(job["initializer"] or ())
            < len(spec.get("initializer", ())),
        }
        self.left_out += (f"{build.name}: {what}" for what, present in lost.items() if present)
        return {key: value for key, value in job.items() if value}

    def _source(self, name: str, source: Manifest) -> Manifest:
        carried = {**source, **self._env(name, source.get("env", []))}
        return {key: value for key, value in carried.items() if value}

    def _env(self, name: str, env: list[Manifest]) -> Manifest:
        literals, secrets = {}, {}
        for entry in env:
            secret = (
                dig(entry, "valueFrom", "secretKeyRef") if isinstance(entry.get("valueFrom"), dict) else None
            )
            if "valueFrom" not in entry:
                literals[entry["name"]] = entry.get("value", "")
            elif isinstance(secret, dict):
                secrets[entry["name"]] = {key: secret.get(key) for key in ("name", "key")}
            else:
                self.left_out.append(
                    f"{name}: the variable {entry['name']}; set its valueFrom in the job's podSpec"
                )
        return {"env": literals, "secretEnv": secrets}

    def _carry_quota(self, build: Build, pool: str) -> None:
        """The most GPUs that the job's queue can grant becomes the team's quota of the pool."""
        assert build.main
        resource = next((name for name in build.main.requests if quantity.is_accelerator(name)), None)
        most = None
        if queue := self._cluster.kueue.queue_of(build):
            most = self._cluster.kueue.most(build, queue, resource or "")
        elif build.pod_group and build.pod_group.queue in self._cluster.volcano.queues:
            capability = dig(self._cluster.volcano.queues[build.pod_group.queue], "spec", "capability")
            most = quantity.parse_all(capability).get(resource or "")
        if most:
            self._teams[build.namespace].setdefault("quota", {})[pool] = most // quantity.UNIT

    def _list_the_rest(self) -> None:
        for name, pool in self._pools.lifted.items():
            if not pool.nodes:
                self.left_out.append(
                    f"pools.{name}: no Nodes were given, so its size is only what the jobs need; set machine and nodes"
                )
        for each in self._result.objects:
            if each.kind in _QUEUE_KINDS:
                self.left_out.append(
                    f"{each.kind} {each.name}: queues and gangs are derived from teams; only GPU limits were kept"
                )
            elif each.group != TRAINER_GROUP and each.kind != "Node":
                self.left_out.append(f"{each.kind} {each.name}: keep managing it yourself")


def _per_node(build: Build) -> dict[str, str] | None:
    """The job's resources as `resourcesPerNode`, or None if that would not give the same pods."""
    asked = build.asked("resourcesPerNode")
    if not isinstance(asked, dict):
        return {}
    flat = asked.get("limits", {}) | asked.get("requests", {})
    for pod_set, job in zip(build.pod_sets, templates.jobs(build.runtime["spec"]), strict=True):
        written = pods.named(pod_set.template["spec"]["containers"], NODE) or {}
        ours = quantity.parse_all(flat) if templates.is_node(build.runtime["spec"], job) else {}
        limits = quantity.parse_all(dig(pod_set.node, "resources", "limits"))
        same = pods.real_requests(written) | ours == pods.real_requests(pod_set.node or {})
        if not same or not ours.items() <= limits.items():
            return None
    return dict(flat)


def _spec(build: Build, scheduler: str, *, bake_resources: bool) -> Manifest:
    """The runtime with the job's patches applied, less what the pool and the scheduler now supply."""
    assert build.main
    selector, tolerations = build.main.pod.get("nodeSelector", {}), build.main.pod.get("tolerations", [])
    jobs = []
    for pod_set, job in zip(build.pod_sets, templates.jobs(build.runtime["spec"]), strict=True):
        pod = dict(pod_set.pod if bake_resources else pod_set.template["spec"])
        if pod.get("nodeSelector", {}) == selector:
            pod["nodeSelector"] = None
            pod["tolerations"] = [
                t for t in pod.get("tolerations", ()) if not (t in tolerations and liftable(t))
            ]
        if build.pod_group:
            pod["schedulerName"] = None
        pod = {key: value for key, value in pod.items() if value not in (None, [])}
        jobs.append(templates.with_pod({**job, "template": pod_set.job}, pod))
    spec = templates.with_jobs(build.runtime["spec"], jobs)
    if annotations := dig(spec, "template", "metadata", "annotations"):
        kept = {key: value for key, value in annotations.items() if key != names.VOLCANO_QUEUE}
        spec["template"]["metadata"] = {**spec["template"]["metadata"], "annotations": kept}
    settings = dig(spec.pop("podGroupPolicy", None), scheduler)
    return spec | ({"podGroupPolicy": {scheduler: settings}} if settings else {})
