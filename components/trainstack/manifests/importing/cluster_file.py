"""Jobs, runtimes and teams from manifests, with a list of what could not be carried over."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trainstack.analysis.cluster import Cluster
from trainstack.analysis.verdicts import Report
from trainstack.findings import Manifest
from trainstack.kube import expansion, names, pods, quantity
from trainstack.kube.pods import dig
from trainstack.kube.quantity import counted, spell_all
from trainstack.manifests.importing import jobs
from trainstack.manifests.importing.pools import Pools, unique
from trainstack.manifests.join import JoinedJob, Result
from trainstack.manifests.objects import TRAINER_KINDS
from trainstack.schedulers import SCHEDULERS
from trainstack.schedulers.queues import Choice, preemptible_queue
from trainstack.spec import job_names, revision
from trainstack.trainer import templates
from trainstack.trainer.build import Build, PodSet
from trainstack.trainer.releases import Release

_NO_JOB = {"metadata": {"name": ""}, "spec": {}}


class _Item(NamedTuple):
    """A job on its runtime, or a runtime that no job uses."""

    build: Build
    cluster: Cluster
    report: Report | None = None

    @property
    def scheduler(self) -> str | None:
        """The scheduler that admits the job from a queue, else the one that places its gang."""
        if self.report and self.cluster.holds_back(self.build):
            holders = (name for name, queues in self.cluster.queues.items() if queues.owns_suspend)
            return next(name for name in holders if self.cluster.queues[name].queue_of(self.build))
        return self.build.pod_group.scheduler if self.build.pod_group else None

    @property
    def is_preemptible(self) -> bool:
        """Whether the job is in a queue that `scheduler.reclaim` would make for preemptible jobs."""
        if not (self.scheduler and self.report and self.report.queue):
            return False
        is_named_so = self.report.queue.endswith(preemptible_queue(""))
        return is_named_so and self.cluster.queues[self.scheduler].is_preemptible(self.build)


class Importer:
    """Builds a cluster file from checked manifests, and lists what it leaves out."""

    def __init__(self, result: Result, release: Release) -> None:
        self._result, self._release = result, release
        self._pools = Pools()
        self._runtimes: dict[str, Manifest] = {}
        #: A runtime's name in the cluster file, by its digest. Jobs' patches can make several of one.
        self._variants: dict[str, str] = {}
        self._teams: dict[str, Manifest] = {}
        self._jobs: dict[str, Manifest] = {}
        #: By team and pool, the most GPUs that its preemptible jobs can have.
        self._most_borrowing: dict[tuple[str, str], int] = {}
        #: By namespace and name, what `check` says of each job that was carried over.
        self.reports: dict[tuple[str, str], Report] = {}
        self.left_out: list[str] = []

    def cluster_file(self) -> Manifest:
        """Convert every job and runtime, and return the cluster file's data."""
        items = list(self._items())
        votes = Counter(item.scheduler for item in items if item.scheduler)
        scheduler = votes.most_common(1)[0][0] if votes else "none"
        for item in items:
            self._add(item, scheduler)
        self._list_the_rest()
        for (name, pool), most in self._most_borrowing.items():
            team = self._teams[name]
            team.setdefault("borrow", {})[pool] = max(most - team.get("quota", {}).get(pool, 0), 0)
        reclaim = {"reclaim": True} if any(item.is_preemptible for item in items) else {}
        installed = ["trainer", "jobset", *([scheduler] if votes else [])]
        return {
            "cluster": {"name": "imported", "cloud": "generic"},
            "trainer": {"version": self._release.minor},
            "scheduler": {"kind": scheduler, **reclaim},
            "operators": {name: {"installed": True} for name in installed},
            "pools": {name: pool.declaration() for name, pool in self._pools.inferred.items()},
            "teams": self._teams,
            "runtimes": self._runtimes,
            "jobs": jobs.with_sweeps_folded(self._jobs),
        }

    def _items(self) -> Iterator[_Item]:
        used = set()
        for checked in self._result.jobs:
            job, runtime = checked.job, checked.runtime
            if job.document.nested_at:
                continue
            usable = checked.report.accepted and checked.report.pod_sets
            if (
                not (usable and job.manifest and runtime and runtime.manifest)
                or job.unfilled
                or runtime.unfilled
            ):
                self.left_out.append(f"TrainJob {job.name}: {_obstacle(checked)}")
                continue
            used.add(runtime)
            analysis = self._result.analyses.of(job)
            yield _Item(analysis.predict(runtime.manifest, job.manifest), analysis.cluster, checked.report)
        for runtime in self._result.runtimes:
            if runtime in used:
                continue
            if runtime.unfilled:
                self.left_out.append(f"{runtime.kind} {runtime.name}: it is not fully expanded")
            elif not runtime.manifest or not templates.jobs(runtime.manifest["spec"]):
                self.left_out.append(f"{runtime.kind} {runtime.name}: it is invalid; see `trainstack check`")
            else:
                analysis = self._result.analyses.of(runtime)
                yield _Item(analysis.predict(runtime.manifest, _NO_JOB), analysis.cluster)

    def _add(self, item: _Item, scheduler: str) -> None:
        build = item.build
        title = build.name or build.runtime["metadata"]["name"]
        if (build.namespace, build.name) in self.reports:
            self.left_out.append(f"TrainJob {build.namespace}/{build.name}: another job has its name")
            return
        if item.scheduler not in (None, scheduler):
            self.left_out.append(
                f"{title}: its scheduler {item.scheduler}; a cluster has one, here {scheduler}"
            )
        quotas = {
            self._pools.pool_for(build, item.cluster.node_groups, each.labels): each.quota
            for each in _choices(item)
        }
        pool = list(quotas) if len(quotas) > 1 else next(iter(quotas))
        resources = jobs.resources_per_node(build)
        spec = jobs.runtime_spec(build, scheduler, bake_resources=resources is None)
        runtime = self._declare(build.runtime, {"pool": pool, **_framework(build), "spec": spec})
        if item.report is None:
            return
        team = self._teams.setdefault(build.namespace, {"createNamespace": False})
        for name, nanos in quotas.items():
            if nanos and item.is_preemptible:
                self._most_borrowing[build.namespace, name] = nanos // quantity.UNIT
            elif nanos:
                team.setdefault("quota", {})[name] = nanos // quantity.UNIT
        key = job_names.qualified(build.namespace, build.name) if build.name in self._jobs else build.name
        self._jobs[key] = jobs.entry(build, runtime, resources, queued=item.cluster.holds_back(build))
        self._jobs[key] |= {"preemptible": True} if item.is_preemptible else {}
        self.reports[build.namespace, build.name] = item.report
        self.left_out += (f"{title}: {what}" for what in jobs.left_out(build))
        for queues in item.cluster.queues.values():
            self.left_out += (f"{title}: {what}" for what in queues.not_imported(build))
        if item.report.queue:
            self.left_out.append(f"{title}: its queue {item.report.queue}; the team's queue takes its place")
        if item.scheduler == scheduler and build.pod_group and build.pod_group.scheduler != scheduler:
            self.left_out.append(
                f"{title}: its {build.pod_group.scheduler} gang; {scheduler.capitalize()} alone admits it"
            )

    def _declare(self, original: Manifest, declared: Manifest) -> str:
        wanted = original["metadata"]["name"]
        key = revision.digest([wanted, declared])
        if key not in self._variants:
            self._variants[key] = name = unique(wanted, self._runtimes)
            self._runtimes[name] = declared
            if original["kind"] == "TrainingRuntime":
                self.left_out.append(f"TrainingRuntime {wanted}: its namespace; every team can now use it")
            labels = dig(original, "metadata", "labels") or {}
            if labels.keys() - {names.FRAMEWORK} or dig(original, "metadata", "annotations"):
                self.left_out.append(f"{original['kind']} {wanted}: its own labels and annotations")
        return self._variants[key]

    def _list_the_rest(self) -> None:
        for name, pool in self._pools.inferred.items():
            if not pool.nodes:
                self.left_out.append(
                    f"pools.{name}: no Node matches, so its size is only what the jobs need; set machine and nodes"
                )
        for each in self._result.objects:
            if any((each.group, each.kind) in scheduler.shapes for scheduler in SCHEDULERS.values()):
                self.left_out.append(
                    f"{each.kind} {each.name}: queues and gangs are derived from teams; only GPU limits were kept"
                )
            elif each.kind not in (*TRAINER_KINDS, "Node"):
                self.left_out.append(f"{each.kind} {each.name}: keep managing it yourself")


def _framework(build: Build) -> Manifest:
    """The runtime's label for the Kubeflow SDK, where its ML policy would give another."""
    label = dig(build.runtime, "metadata", "labels", names.FRAMEWORK)
    return {"framework": label} if label and label != (build.policy or "plain") else {}


def _obstacle(checked: JoinedJob) -> str:
    if not checked.report.accepted:
        return "it would be refused; see `trainstack check`"
    if checked.job.unfilled or (checked.runtime and checked.runtime.unfilled):
        return "it or its runtime is not fully expanded"
    if not checked.runtime:
        return "its runtime was not given"
    return "it makes no pods; see `trainstack check`"


def _choices(item: _Item) -> list[Choice]:
    """Where the job's queue may send it, in order, with the most GPUs that it can grant there."""
    assert item.build.main
    if not item.scheduler:
        return [Choice({}, None)]
    resource = next(filter(quantity.is_accelerator, item.build.main.requests), "")
    queues = item.cluster.queues[item.scheduler]
    return queues.choices(item.build, resource) or [Choice({}, queues.quota(item.build, resource))]


def differences(before: Report, after: Report) -> Iterator[str]:
    """Describe each way in which a job's pods differ between two reports."""
    planned = {pod_set.name: pod_set for pod_set in after.pod_sets}
    for old in before.pod_sets:
        new = planned.get(old.name)
        if new is None:
            yield f"{old.name} is no longer made"
            continue
        if new.pods != old.pods:
            yield f"{old.name} has {counted(new.pods, 'pod')}, not {old.pods}"
        new_traits = _traits(new)
        for trait, values in _traits(old).items():
            if keys := _differing(values, new_traits[trait]):
                yield f"{old.name} differs in its {trait}: {', '.join(keys)}"


def _traits(pod_set: PodSet) -> dict[str, Mapping[str, object]]:
    return {
        "requests": spell_all(pod_set.requests),
        "nodeSelector": pod_set.pod.get("nodeSelector", {}),
        "tolerations": {
            pods.spell_taint({"key": "*", "effect": "*", **each}): each.get("operator") or "Equal"
            for each in pod_set.pod.get("tolerations", ())
        },
        # One meaning has several spellings: `$$x` and `$x` both arrive as `$x`.
        "env": {name: expansion.unescape(text, pod_set.env) or text for name, text in pod_set.env.items()},
    }


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
