"""Kueue's admission: flavors, quota and borrowing. Follows pkg/scheduler/flavorassigner."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

from trainstack.findings import Finding, KeyPath, Manifest, Rule, suggest
from trainstack.kube import names, pods
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, describe, parse, spell
from trainstack.schedulers.refusals import EXCEEDS_QUOTA, NO_FLAVOR, QUEUE_UNUSABLE, UNCOVERED
from trainstack.trainer.build import TRAINER_PATH, Build, PodSet

#: A flavor and a resource.
Key = tuple[str, str]
Amount = int | float
_QUEUE_LABEL: KeyPath = ("metadata", "labels", names.KUEUE_QUEUE)
_TOPOLOGY_REQUESTS = tuple(
    f"kueue.x-k8s.io/podset-{k}-topology" for k in ("required", "preferred", "unconstrained")
)


@dataclass(eq=False)
class Account:
    """A ClusterQueue or a Cohort."""

    spec: Manifest
    parent: "Account | None" = None
    #: Its own nominal quota and what its children lend.
    quota: dict[Key, int] = field(default_factory=dict)
    borrowing: dict[Key, int] = field(default_factory=dict)
    lending: dict[Key, int] = field(default_factory=dict)
    used: dict[Key, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tables = {"nominalQuota": self.quota, "borrowingLimit": self.borrowing, "lendingLimit": self.lending}
        for group in self.spec.get("resourceGroups", ()):
            for flavor in group["flavors"]:
                for resource in flavor["resources"]:
                    for name in tables.keys() & resource.keys():
                        tables[name][flavor["name"], resource["name"]] = parse(resource[name])

    def kept(self, key: Key) -> int:
        """The quota that it never lends."""
        return max(0, self.quota.get(key, 0) - self.lending[key]) if key in self.lending else 0

    def most(self, key: Key) -> Amount:
        quota = self.quota.get(key, 0)
        if not self.parent:
            return quota
        return min(self.kept(key) + self.parent.most(key), quota + self.borrowing.get(key, inf))

    def available(self, key: Key) -> Amount:
        quota, used = self.quota.get(key, 0), self.used.get(key, 0)
        if not self.parent:
            return quota - used
        kept = self.kept(key)
        allowed = quota - max(kept, used) + self.borrowing.get(key, inf)
        return max(0, kept - used) + min(self.parent.available(key), allowed)

    def ancestors(self) -> list["Account"]:
        chain, account = [], self.parent
        while account:
            chain.append(account)
            account = account.parent
        return chain

    def charge(self, key: Key, nanos: int) -> None:
        before = self.used.get(key, 0)
        self.used[key] = before + nanos
        if self.parent:
            self.parent.charge(key, max(0, before + nanos - self.kept(key)) - max(0, before - self.kept(key)))


@dataclass(slots=True)
class Admission:
    account: Account
    #: Per pod set, the specs of the flavors that it was given.
    flavors: dict[str, list[Manifest]]
    charges: dict[Key, int]
    now: bool = False

    def commit(self) -> None:
        for key, nanos in self.charges.items():
            self.account.charge(key, nanos)


class Kueue:
    def __init__(self, objects: dict[str, list[Manifest]]) -> None:
        def specs(kind: str) -> dict[str, Manifest]:
            return {m["metadata"]["name"]: m.get("spec", {}) for m in objects.get(kind, ())}

        self.flavors, self.topologies = specs("ResourceFlavor"), specs("Topology")
        self.priorities = specs("WorkloadPriorityClass")
        self.namespaces = {
            m["metadata"]["name"]: m["metadata"].get("labels", {}) for m in objects.get("Namespace", ())
        }
        self.local_queues = {
            (m["metadata"].get("namespace"), m["metadata"]["name"]): m.get("spec", {})
            for m in objects.get("LocalQueue", ())
        }
        self.queues = {name: Account(spec) for name, spec in specs("ClusterQueue").items()}
        self._link({name: Account(spec) for name, spec in specs("Cohort").items()})
        settings = dig(next(iter(objects.get("Configuration", ())), None), "resources") or {}
        self._exempt = tuple(settings.get("excludeResourcePrefixes", ()))
        self._ignores_uncovered = settings.get("quotaCheckStrategy") == "IgnoreUndeclared"

    def _link(self, cohorts: dict[str, Account]) -> None:
        for account in [*cohorts.values(), *self.queues.values()]:
            name = (
                account.spec.get("cohortName") or account.spec.get("cohort") or account.spec.get("parentName")
            )
            parent = cohorts.setdefault(name, Account({})) if name else None
            if (
                parent
                and account is not parent
                and account not in (above := parent.ancestors())
                and len(above) < 20
            ):
                account.parent = parent
        for account in sorted([*cohorts.values(), *self.queues.values()], key=lambda a: -len(a.ancestors())):
            for key, nanos in account.quota.items():
                if account.parent:
                    account.parent.quota[key] = account.parent.quota.get(key, 0) + nanos - account.kept(key)

    def _local_queue(self, namespace: str, name: str) -> Manifest | None:
        return self.local_queues.get((namespace, name), self.local_queues.get((None, name)))

    def queue_of(self, build: Build) -> str | None:
        """The LocalQueue of a job: its label, else the one named default."""
        name = dig(build.job, "metadata", "labels", names.KUEUE_QUEUE)
        return name or (None if self._local_queue(build.namespace, "default") is None else "default")

    def most(self, build: Build, queue: str, resource: str) -> int | None:
        """The most of a resource that the job's queue can grant in any one flavor."""
        account = self.queues.get(dig(self._local_queue(build.namespace, queue), "clusterQueue"))
        limits = [int(account.most(key)) for key in account.quota if key[1] == resource] if account else []
        return max(limits, default=None)

    def admit(self, build: Build, queue: str) -> Admission | Finding | str:
        """An admission, now or later; why there will never be one; or what is missing to tell."""
        local = self._local_queue(build.namespace, queue)
        if local is None:
            here = [name for namespace, name in self.local_queues if namespace in (None, build.namespace)]
            if names.is_placeholder(queue) or not (
                here or queue in self.queues or any(n == queue for _, n in self.local_queues)
            ):
                return f"LocalQueue {queue}"
            remedy = suggest(queue, here) if here else f"create it in namespace {build.namespace}"
            return _refusal(
                QUEUE_UNUSABLE, build, f"namespace {build.namespace} has no LocalQueue {queue!r}", remedy
            )
        name = local.get("clusterQueue", "")
        if not self.queues:
            return f"ClusterQueue {name}"
        if problem := self._unusable(build, local, name):
            return _refusal(QUEUE_UNUSABLE, build, *problem)
        account = self.queues[name]
        admission = self._assign(build, name, account.available)
        if isinstance(admission, Admission):
            admission.now = True
            return admission
        admission = self._assign(build, name, account.most)
        return admission if isinstance(admission, Admission) else admission()

    def _unusable(self, build: Build, local: Manifest, name: str) -> tuple[str, str] | None:
        if name not in self.queues:
            return f"the LocalQueue points at ClusterQueue {name!r}, which is missing", suggest(
                name, self.queues
            )
        spec = self.queues[name].spec
        if {local.get("stopPolicy", "None"), spec.get("stopPolicy", "None")} != {"None"}:
            return f"a stopPolicy holds back ClusterQueue {name} or its LocalQueue", "remove the stopPolicy"
        if "namespaceSelector" not in spec:
            return (
                f"ClusterQueue {name} has no namespaceSelector, so it admits none",
                "add namespaceSelector: {}",
            )
        selector, own = spec["namespaceSelector"], {"kubernetes.io/metadata.name": build.namespace}
        keys = {*selector.get("matchLabels", ()), *(e["key"] for e in selector.get("matchExpressions", ()))}
        known = build.namespace in self.namespaces or (
            keys <= own.keys() and "namespace" in build.job["metadata"]
        )
        if known and not pods.selects(selector, self.namespaces.get(build.namespace, {}) | own):
            return (
                f"ClusterQueue {name} does not select namespace {build.namespace}",
                "widen its namespaceSelector",
            )
        for group in spec.get("resourceGroups", ()):
            for flavor in group["flavors"]:
                if self.flavors and flavor["name"] not in self.flavors:
                    message = f"ClusterQueue {name} is inactive: ResourceFlavor {flavor['name']!r} is missing"
                    return message, suggest(flavor["name"], self.flavors)
        priority = dig(build.job, "metadata", "labels", names.KUEUE_PRIORITY)
        if priority and self.priorities and priority not in self.priorities:
            return f"WorkloadPriorityClass {priority!r} is missing", suggest(priority, self.priorities)
        return None

    def _assign(
        self, build: Build, name: str, limit: Callable[[Key], Amount]
    ) -> Admission | Callable[[], Finding]:
        """All pod sets are charged at once; each takes the first flavor that fits, per resource group.

        A failure is returned unworded, as most are only a job that has to wait.
        """
        account = self.queues[name]
        admission = Admission(account, {}, {})
        groups = account.spec.get("resourceGroups", ())
        for pod_set in build.pod_sets:
            left = {
                r: n * pod_set.pods
                for r, n in pod_set.requests.items()
                if n and not r.startswith(self._exempt)
            }
            admission.flavors[pod_set.name] = []
            for group in groups:
                covered = group["coveredResources"]
                wanted = {resource: left.pop(resource) for resource in covered if resource in left}
                if "pods" in covered:
                    wanted["pods"] = pod_set.pods * UNIT
                if wanted and (failure := self._pick(build, name, pod_set, group, wanted, admission, limit)):
                    return failure
            if left and not self._ignores_uncovered:
                return _later(
                    UNCOVERED,
                    build,
                    f"ClusterQueue {name} does not cover {', '.join(left)}, which {pod_set.name} requests",
                )
        return admission

    def _pick(
        self,
        build: Build,
        name: str,
        pod_set: PodSet,
        group: Manifest,
        wanted: dict[str, int],
        admission: Admission,
        limit: Callable[[Key], Amount],
    ) -> Callable[[], Finding] | None:
        reasons: list[str] = []
        short: list[tuple[Key, int]] = []
        for entry in group["flavors"]:
            flavor = entry["name"]
            if reason := self._ineligible(pod_set, flavor, group):
                reasons.append(f"flavor {flavor} {reason}")
                continue
            totals = {(flavor, r): admission.charges.get((flavor, r), 0) + n for r, n in wanted.items()}
            over = next(((key, nanos) for key, nanos in totals.items() if nanos > limit(key)), None)
            if not over:
                admission.charges |= totals
                admission.flavors[pod_set.name].append(self.flavors.get(flavor, {}))
                return None
            short.append(over)
        if not short:
            return _later(
                NO_FLAVOR,
                build,
                f"no flavor of ClusterQueue {name} takes {pod_set.name}: {'; '.join(reasons)}",
            )

        def refusal() -> Finding:
            key, nanos = min(short, key=lambda entry: entry[1] - limit(entry[0]))
            return EXCEEDS_QUOTA.at(
                (*TRAINER_PATH, "numNodes"),
                f"needs {describe(key[1], nanos)}; ClusterQueue {name} can grant {spell(int(limit(key)))} "
                f"of flavor {key[0]}, borrowing included",
                f"raise that quota to {spell(nanos)}, or shrink the job",
                subject=build.job,
            )

        return refusal

    def _ineligible(self, pod_set: PodSet, name: str, group: Manifest) -> str | None:
        flavor, pod = self.flavors.get(name), pod_set.pod
        if flavor is None:
            return None
        if reason := pods.unselected(pod, flavor.get("nodeLabels", {}), known_keys_only=True):
            return reason
        tolerations = [*pod.get("tolerations", ()), *flavor.get("tolerations", ())]
        if taint := pods.untolerated(flavor.get("nodeTaints", ()), tolerations):
            return f"has the taint {pods.spell_taint(taint)}, which the pod does not tolerate"
        annotations = pod_set.metadata("annotations")
        request = next((key for key in _TOPOLOGY_REQUESTS if key in annotations), None)
        topology = flavor.get("topologyName")
        if request and not topology:
            return "has no topology, and the pod asks for one"
        if (
            topology
            and not request
            and not all(dig(self.flavors, f["name"], "topologyName") for f in group["flavors"])
        ):
            return "takes only pods that ask for a topology"
        if request and request != _TOPOLOGY_REQUESTS[2] and topology in self.topologies:
            levels = [level["nodeLabel"] for level in self.topologies[topology].get("levels", ())]
            if annotations[request] not in levels:
                return f"has no topology level {annotations[request]}"
        return None


def _refusal(rule: Rule, build: Build, message: str, remedy: str | None = None) -> Finding:
    return rule.at(_QUEUE_LABEL, message, remedy, subject=build.job)


def _later(rule: Rule, build: Build, message: str) -> Callable[[], Finding]:
    return lambda: _refusal(rule, build, message)
