"""Whether Kueue admits a job: its LocalQueue, its ClusterQueue, and the quota of that."""

from collections.abc import Hashable, Iterator, Sequence
from math import inf
from typing import cast

from trainstack.findings import Finding, Manifest, suggest
from trainstack.kube import pods
from trainstack.kube.names import FOR_POOL, is_placeholder
from trainstack.kube.objects import annotation
from trainstack.kube.placement import NodeGroup
from trainstack.kube.quantity import is_accelerator
from trainstack.schedulers.kueue import names, preemption, refusals, releases
from trainstack.schedulers.kueue.accounts import Account, Amount, Assigner, Assignment, Limit, open_accounts
from trainstack.schedulers.kueue.model import (
    SHAPES,
    Configuration,
    Flavor,
    FlavorResource,
    LocalQueue,
    QuotaSpec,
)
from trainstack.schedulers.queues import (
    Answer,
    Choice,
    ClusterView,
    Evictable,
    Granted,
    NeverAdmitted,
    Queues,
    Running,
    Undecided,
    Waits,
    priority_values,
)
from trainstack.trainer.build import Build, PodSet

_NAME_LABEL = "kubernetes.io/metadata.name"


class KueueQueues(Queues):
    """Kueue's queues on one cluster, with the quota that admitted jobs hold."""

    owns_suspend = True

    def __init__(self, cluster_view: ClusterView) -> None:
        super().__init__(cluster_view)
        self.version = cluster_view.version or releases.assumed(cluster_view.release)
        self._specs = specs = {
            kind: {
                each["metadata"]["name"]: each.get("spec", {}) for each in cluster_view.of_kind(group, kind)
            }
            for group, kind in SHAPES
            if group == names.GROUP
        }
        self._defects: dict[str, refusals.Defect | None] = {}
        self.flavors = {name: Flavor.parse(spec) for name, spec in specs["ResourceFlavor"].items()}
        self._priorities = list(specs["WorkloadPriorityClass"])
        self._priority_values = priority_values(cluster_view.of_kind(names.GROUP, "WorkloadPriorityClass"))
        #: By namespace and name. A manifest without a namespace goes wherever it is applied.
        self._local_queues = {
            (each["metadata"].get("namespace"), each["metadata"]["name"]): LocalQueue.parse(
                each.get("spec", {})
            )
            for each in cluster_view.of_kind(names.GROUP, "LocalQueue")
        }
        self._accounts = open_accounts(
            queues={name: QuotaSpec.parse(spec) for name, spec in specs["ClusterQueue"].items()},
            cohorts={name: QuotaSpec.parse(spec) for name, spec in specs["Cohort"].items()},
        )
        given = cluster_view.of_kind(names.CONFIG_GROUP, "Configuration")
        self._settings = given[0] if given else {}
        self.configuration = configuration = Configuration.parse(self._settings)
        self._candidates: dict[Running, preemption.Candidate] = {}
        #: The trees of cohorts in which some queue takes its quota back.
        self._reclaiming = {each.root for each in self._accounts.values() if each.spec.reclaims}
        # Without the configuration, a queue or a cohort that has a weight is taken to mean it.
        weighted = (*specs["ClusterQueue"].values(), *specs["Cohort"].values())
        settings = [self._settings] if given else weighted
        self._shares_fairly = any(
            "fairSharing" in each and pods.dig(each, "fairSharing", "enable") is not False
            for each in settings
        )
        #: By Topology, its node labels.
        self.levels = {
            name: [level["nodeLabel"] for level in spec.get("levels", ())]
            for name, spec in specs["Topology"].items()
        }
        self._assigner = Assigner(self.flavors, self.levels, configuration)
        pools = {group.name: group for group in cluster_view.node_groups if group.pool}
        #: The GPUs that there are behind each flavor of a declared pool with a topology.
        self._on_nodes: dict[FlavorResource, int] = {
            (flavor["metadata"]["name"], resource): pool.count * nanos
            for flavor in cluster_view.of_kind(names.GROUP, "ResourceFlavor")
            if (pool := pools.get(annotation(flavor, FOR_POOL) or "")) and pool.domains
            for resource, nanos in pool.allocatable.items()
            if is_accelerator(resource)
        }
        #: Whether a job that is slow to become ready is evicted; None if that is not known.
        self.evicts_slow_jobs = configuration.waits_for_pods
        if self.evicts_slow_jobs is None:
            if cluster_view.is_declared or self.version >= releases.FIRST_WAITING_BY_DEFAULT:
                self.evicts_slow_jobs = True
            elif given:
                self.evicts_slow_jobs = False

    @property
    def is_lossy(self) -> bool:
        """Whether this release drops a job's zero values, and replaces its tolerations with a flavor's."""
        return self.version <= releases.LAST_LOSSY

    def _local_queue(self, namespace: str, name: str) -> LocalQueue | None:
        return self._local_queues.get((namespace, name)) or self._local_queues.get((None, name))

    def queue_of(self, build: Build) -> str | None:
        if named := build.labels.get(names.QUEUE_LABEL):
            return named
        return names.DEFAULT_QUEUE if self._local_queue(build.namespace, names.DEFAULT_QUEUE) else None

    def _account_of(self, build: Build) -> Account | None:
        local = self._local_queue(build.namespace, self.queue_of(build) or "")
        return self._accounts.get(local.cluster_queue) if local else None

    def cluster_queue_of(self, build: Build) -> QuotaSpec | None:
        """The spec of the job's ClusterQueue, or None if that is not known."""
        account = self._account_of(build)
        return account.spec if account else None

    def flavors_of(self, build: Build) -> dict[str, list[Flavor]] | None:
        """By pod set, the known flavors that it gets on an empty cluster; None if it gets no admission."""
        local = self._local_queue(build.namespace, self.queue_of(build) or "")
        if not local or not self._accounts or self._refuse_queue(build, local):
            return None
        account = self._accounts[local.cluster_queue]
        assignment = self._assigner.assign(build.pod_sets, account.spec, account.most)
        if not isinstance(assignment, Assignment):
            return None
        return {pod_set: self._known(flavors) for pod_set, flavors in assignment.flavors.items()}

    def _known(self, flavors: list[str]) -> list[Flavor]:
        return [self.flavors[name] for name in flavors if name in self.flavors]

    def admit(self, build: Build, queue: str, training: Sequence[PodSet]) -> Answer:
        if queue == names.SUSPENDED_QUEUE:
            return Waits("it is suspended")
        local = self._local_queue(build.namespace, queue)
        if local is None:
            return self._without_local_queue(build, queue)
        if not self._accounts:
            return Undecided(f"ClusterQueue {local.cluster_queue}")
        if finding := self._refuse_queue(build, local):
            return NeverAdmitted(finding)
        name, account = local.cluster_queue, self._accounts[local.cluster_queue]
        # We wrote a cluster file's queues, and know what each of their fields does.
        if not self.cluster_view.is_declared:
            assignment = self._assigner.assign(build.pod_sets, account.spec, account.most)
            if answer := refusals.undecided(
                build, name, account.spec, assignment, self._specs, self._settings
            ):
                return answer
        now = self._assigner.assign(build.pod_sets, account.spec, self._within_nodes(account.available))
        if isinstance(now, Assignment):
            charges: dict[Hashable, int] = {(name, key): nanos for key, nanos in now.charges.items()}
            return Granted(charges, self._as_admitted(build, now))
        ever = self._assigner.assign(build.pod_sets, account.spec, self._within_nodes(account.most))
        if not isinstance(ever, Assignment) and self._on_nodes:
            # If only the nodes are too few, packing says so better.
            ever = self._assigner.assign(build.pod_sets, account.spec, account.most)
        if isinstance(ever, Assignment):
            return Waits(f"the quota of ClusterQueue {name} is in use", self._as_admitted(build, ever))
        return NeverAdmitted(refusals.of_assignment(build, name, ever))

    def _within_nodes(self, limit: Limit) -> Limit:
        """Lower a limit to what a flavor's nodes have: Kueue passes over a topology in which the pods do not fit."""
        return (lambda key: min(limit(key), self._on_nodes.get(key, inf))) if self._on_nodes else limit

    def hold(self, granted: Granted) -> None:
        self._charge(granted, +1)

    def release(self, granted: Granted) -> None:
        self._charge(granted, -1)

    def _charge(self, granted: Granted, sign: int) -> None:
        for charged, nanos in granted.charges.items():
            queue, key = cast(tuple[str, FlavorResource], charged)
            self._accounts[queue].charge(key, sign * nanos)

    def _under_reclaim(self, build: Build) -> Account | None:
        """The job's ClusterQueue, if some queue of its cohort takes quota back."""
        account = self._account_of(build) if self._reclaiming else None
        return account if account and account.root in self._reclaiming else None

    def is_preemptible(self, build: Build) -> bool:
        if not (account := self._under_reclaim(build)):
            return False
        return any(account.spec.borrowing_limit.get(key) != 0 for key in account.spec.nominal)

    def may_evict(self, build: Build) -> bool:
        # A queue that may not borrow does so all the same once its quota is below what it holds.
        account = self._under_reclaim(build)
        return self.is_preemptible(build) or bool(account and account.borrows(account.used))

    def strands(self, build: Build) -> bool:
        return bool(self._under_reclaim(build)) and not self.sees_nodes(build)

    def priority(self, build: Build) -> int:
        named = build.labels.get(names.PRIORITY_LABEL)
        return self._priority_values.get(named, 0) if named else super().priority(build)

    def line_of(self, build: Build) -> Hashable:
        return self._account_of(build)

    def precedence(self, granted: Granted) -> float:
        """Follows pkg/scheduler: a job that would not borrow goes first, or with fair sharing the least share."""
        charged = cast(list[tuple[str, FlavorResource]], list(granted.charges))
        if not charged:
            return 0
        account = self._accounts[charged[0][0]]
        *_, below_root = [account, *account.ancestors()[:-1]]
        self.hold(granted)
        precedence = below_root.share if self._shares_fairly else account.borrows(key for _, key in charged)
        self.release(granted)
        return precedence

    def reserved_by(self, build: Build) -> Granted | None:
        """Follows pkg/scheduler: a job no larger than its queue's own quota, if that queue cannot take it back."""
        local, account = (
            self._local_queue(build.namespace, self.queue_of(build) or ""),
            self._account_of(build),
        )
        if local is None or account is None or account.spec.reclaims:
            return None
        spec = account.spec
        wanted = self._assigner.assign(
            build.pod_sets, spec, lambda key: max(spec.nominal.get(key, 0), account.available(key))
        )
        if not isinstance(wanted, Assignment):
            return None
        charges: dict[Hashable, int] = {}
        for key, nanos in wanted.charges.items():
            ceiling = spec.nominal.get(key, 0) + spec.borrowing_limit.get(key, inf)
            charges[local.cluster_queue, key] = int(max(0, min(nanos, ceiling - account.used.get(key, 0))))
        return Granted(charges)

    def asks_again(self, lost: Granted) -> bool:
        """Follows pkg/scheduler: the scan goes on after the flavor that was lost, and begins anew only after the last."""
        charged = cast(list[tuple[str, FlavorResource]], list(lost.charges))
        return self.version < releases.FIRST_RESUMING_SCAN or all(
            any(group.flavors[-1:] == (flavor,) for group in self._accounts[queue].spec.groups)
            for queue, (flavor, _) in charged
        )

    def sees_nodes(self, build: Build) -> bool:
        return any(each.topology for flavors in (self.flavors_of(build) or {}).values() for each in flavors)

    def victims(
        self, build: Build, queue: str, training: Sequence[PodSet], running: Evictable
    ) -> Iterator[Running]:
        account = self._account_of(build)
        if account is None or not account.spec.reclaims:
            return
        by_account = running.grouped(lambda each: self._candidate(each).account)
        in_order = preemption.by_share if self._shares_fairly else preemption.by_ownership
        taken: set[Running] = set()
        for claim in self._claims(build, account):
            candidates = {
                holder: (self._candidate(each) for each in jobs if each not in taken)
                for holder, jobs in by_account.items()
            }
            for victim in in_order(claim, candidates):
                taken.add(victim)
                yield victim

    def _candidate(self, running: Running) -> preemption.Candidate:
        if running in self._candidates:
            return self._candidates[running]
        account = self._account_of(running.build)
        assert account, "a job that was admitted has a queue"
        charges = cast(dict[tuple[str, FlavorResource], int], running.charges)
        held = {key: nanos for (_, key), nanos in charges.items()}
        candidate = preemption.Candidate(running.turn, running, account, held)
        return self._candidates.setdefault(running, candidate)

    def _claims(self, build: Build, account: Account) -> Iterator[preemption.QuotaRequest]:
        """What the job would ask of each flavor in which evictions could make room, in Kueue's order."""
        tried: set[str] = set()

        def limit(key: FlavorResource) -> Amount:
            return 0 if key[0] in tried else account.most(key) - account.used.get(key, 0)

        while isinstance(wanted := self._assigner.assign(build.pod_sets, account.spec, limit), Assignment):
            short = frozenset(key for key, nanos in wanted.charges.items() if nanos > account.available(key))
            if not (short or (wanted.charges and self.sees_nodes(build))):
                return
            # With quota enough it is the nodes that lack room, and then everything is contested.
            yield preemption.QuotaRequest(account, wanted.charges, short or frozenset(wanted.charges))
            tried.update(flavor for flavor, _ in wanted.charges)

    def _as_admitted(self, build: Build, assignment: Assignment) -> dict[str, Manifest]:
        """Each pod spec with its flavors' node labels and tolerations."""
        admitted = {}
        for pod_set in build.pod_sets:
            pod, flavors = pod_set.pod, self._known(assignment.flavors[pod_set.name])
            for flavor in flavors:
                pod = {**pod, "nodeSelector": {**pod.get("nodeSelector", {}), **flavor.node_labels}}
            if added := [toleration for flavor in flavors for toleration in flavor.tolerations]:
                kept = [] if self.is_lossy else pod.get("tolerations", [])
                pod = {**pod, "tolerations": [*kept, *added]}
            admitted[pod_set.name] = pod
        return admitted

    def _without_local_queue(self, build: Build, queue: str) -> NeverAdmitted | Undecided:
        """A refusal where the input shows that the queue is misnamed or misplaced, and not merely left out."""
        here = [name for namespace, name in self._local_queues if namespace in (None, build.namespace)]
        elsewhere = queue in self._accounts or any(name == queue for _, name in self._local_queues)
        if is_placeholder(queue) or not (here or elsewhere):
            return Undecided(f"LocalQueue {queue}")
        remedy = suggest(queue, here) if here else f"create it in namespace {build.namespace}"
        return NeverAdmitted(
            refusals.unusable(build, f"namespace {build.namespace} has no LocalQueue {queue!r}", remedy)
        )

    def _refuse_queue(self, build: Build, local: LocalQueue) -> Finding | None:
        """Why the ClusterQueue behind a LocalQueue admits nothing of this job's."""
        name = local.cluster_queue
        if name not in self._accounts:
            message = f"the LocalQueue points at ClusterQueue {name!r}, which is missing"
            return refusals.unusable(build, message, suggest(name, self._accounts))
        spec = self._accounts[name].spec
        if local.is_stopped or spec.is_stopped:
            message = f"a stopPolicy holds back ClusterQueue {name} or its LocalQueue"
            return refusals.unusable(build, message, "remove the stopPolicy")
        if spec.namespace_selector is None:
            message = f"ClusterQueue {name} has no namespaceSelector, so it admits none"
            return refusals.unusable(build, message, "add namespaceSelector: {}")
        if self.excludes(spec.namespace_selector, build):
            message = f"ClusterQueue {name} does not select namespace {build.namespace}"
            return refusals.unusable(build, message, "widen its namespaceSelector")
        # What is wrong with a cluster file's queues is reported at the keys that cause it.
        if name not in self._defects and not self.cluster_view.is_declared:
            self._defects[name] = next(refusals.defects(name, spec, self._specs), None)
        if defect := self._defects.get(name):
            return refusals.unusable(build, *defect)
        priority = build.labels.get(names.PRIORITY_LABEL)
        if priority and self._priorities and priority not in self._priorities:
            return refusals.unusable(
                build, f"WorkloadPriorityClass {priority!r} is missing", suggest(priority, self._priorities)
            )
        return None

    def knows_namespace(self, selector: Manifest, build: Build) -> bool:
        """Whether enough is known of the job's namespace to try the selector on it."""
        keys = {
            *selector.get("matchLabels", ()),
            *(each["key"] for each in selector.get("matchExpressions", ())),
        }
        name_suffices = keys <= {_NAME_LABEL} and "namespace" in build.job["metadata"]
        return name_suffices or build.namespace in self.cluster_view.namespaces

    def excludes(self, selector: Manifest, build: Build) -> bool:
        """Whether the selector is known to rule out the job's namespace."""
        labels = {**self.cluster_view.namespaces.get(build.namespace, {}), _NAME_LABEL: build.namespace}
        return self.knows_namespace(selector, build) and not pods.selects(selector, labels)

    def required_level(self, build: Build, group: NodeGroup) -> str | None:
        return build.main.metadata("annotations").get(names.REQUIRED_TOPOLOGY) if build.main else None

    def unseen_placement(self, build: Build) -> str | None:
        return "its ResourceFlavors" if not self.flavors and self.queue_of(build) else None

    def quota(self, build: Build, resource: str) -> int | None:
        account = self._account_of(build)
        if account is None:
            return None
        pod = build.main.pod if build.main else {}
        ruled_out = {
            name
            for name, flavor in self.flavors.items()
            if pods.unselected(pod, flavor.node_labels, known_keys_only=True)
        }
        usable = (key for key in account.quota if key[1] == resource and key[0] not in ruled_out)
        return max((int(account.most(key)) for key in usable), default=None)

    def choices(self, build: Build, resource: str) -> list[Choice]:
        account, main = self._account_of(build), build.main
        terms = pods.dig(main and main.pod, *pods.REQUIRED_AFFINITY, "nodeSelectorTerms") or ()
        listed = {
            e["key"] for term in terms for e in term.get("matchExpressions", ()) if e["operator"] == "In"
        }
        if not (account and main and listed):
            return []
        found = [
            Choice(
                flavor.node_labels,
                int(account.most((name, resource))) if (name, resource) in account.quota else None,
            )
            for name in account.spec.flavors
            if (flavor := self.flavors.get(name))
            and not listed.isdisjoint(flavor.node_labels)
            and not pods.unselected(main.pod, flavor.node_labels, known_keys_only=True)
        ]
        return found if found[1:] else []

    def not_imported(self, build: Build) -> Iterator[str]:
        if priority := build.labels.get(names.PRIORITY_LABEL):
            yield f"its priority {priority}; declare it in scheduler.priorities"
        if build.job["spec"].get("managedBy") == names.MULTI_KUEUE:
            yield "managedBy"
