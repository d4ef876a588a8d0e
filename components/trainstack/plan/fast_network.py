"""Keep a pool's fast network for a job that is submitted by hand and sets its own resources."""

from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube import pods, quantity
from trainstack.kube.admission_policy import Fault, field, literal, patch
from trainstack.kube.quantity import Resources
from trainstack.runtimes.sizing import Runtime
from trainstack.trainer import model
from trainstack.trainer.build import NODE
from trainstack.trainer.releases import Release

NOT_BY_HAND = Rule(
    "shared-runtime-without-network",
    "note",
    "A job that is submitted by hand cannot get the pool's fast network, or only by asking for it.",
    "declare such jobs in the cluster file",
)

_PER_NODE = ("spec", "trainer", "resourcesPerNode")
_LIMITS = field("spec.trainer.resourcesPerNode.limits", "{}")
_REQUESTS = field("spec.trainer.resourcesPerNode.requests", "{}")


def faults(release: Release, runtime: Runtime, spec: Manifest) -> tuple[list[Fault], list[Finding]]:
    """Return the ways in which a job on the shared runtime would lose the network, and what the plan says."""
    pool, path = runtime.pool, ("runtimes", runtime.name)
    subject = f"jobs submitted by hand to {runtime.name}"
    findings = []
    if pool.nvlink_level:
        message = f"{subject} get no ComputeDomain, so NVLink does not join their nodes"
        findings.append(NOT_BY_HAND.at(path, message))
    if not (pool.network and pool.gpus_per_node):
        return [], findings
    overriding = {"metadata": {"name": "job"}, "spec": {"trainer": {"resourcesPerNode": {}}}}
    main = model.predict(release, {"spec": spec}, overriding).main
    if not (main and main.node and (gpus := quantity.gpus(main.requests))):
        return [], findings
    attachment = pool.network.attach(pool, min(gpus, pool.gpus_per_node))
    if isinstance(attachment, str):
        message = f"{subject} use TCP, not {pool.network.title}, however many GPUs they ask for"
        return [], [*findings, NOT_BY_HAND.at(path, message, f"on the runtime, {attachment}")]
    lost = _lost(release, pool, gpus, pods.real_requests(main.node)) if main.resized else {}
    if lost and not release.merges_resources:
        message = (
            f"on Trainer {release.minor}, {subject} lose {pool.network.title} if they set resourcesPerNode, "
            "so those of several nodes must repeat its resources there"
        )
        findings.append(NOT_BY_HAND.at(path, message, "use Trainer 2.3 or later, which merges resources"))
    return [_fault(runtime, asked, resources) for asked, resources in lost.items()], findings


def _share(pool: Pool, gpus: int) -> Resources:
    """The resources of the network that go with so many GPUs."""
    assert pool.network
    attachment = pool.network.attach(pool, gpus)
    if isinstance(attachment, str):
        return {}
    return pods.real_requests(pods.named(pods.dig(attachment, "spec", "containers"), NODE) or {})


def _lost(release: Release, pool: Pool, usual_gpus: int, written: Resources) -> dict[int, Resources]:
    """By the GPUs that a job asks for, the network's resources of which it would get less than its share."""
    usual, kept, lost = _share(pool, usual_gpus), written if release.merges_resources else {}, {}
    for gpus in range(1, pool.gpus_per_node + 1):
        # An amount that the runtime's author chose stands for any number of GPUs.
        due = {
            name: nanos if written.get(name) == usual.get(name) else written.get(name, 0)
            for name, nanos in _share(pool, gpus).items()
            if name in usual
        }
        if short := {name: nanos for name, nanos in due.items() if nanos > kept.get(name, 0)}:
            lost[gpus] = short
    return lost


def _fault(runtime: Runtime, gpus: int, lost: Resources) -> Fault:
    """A job of several nodes and so many GPUs on each is silent on a resource. Any amount, even 0, is its choice."""
    pool, amounts = runtime.pool, quantity.spell_all(lost)
    assert pool.network
    found = (
        f"{field('spec.trainer.numNodes', str(runtime.num_nodes))} > 1"
        f" && string({_LIMITS}[?{literal(pool.gpu_resource)}].orValue(dyn(0))) == {literal(str(gpus))}"
        f" && {literal(list(amounts))}.exists(name, !(name in {_LIMITS}))"
    )
    listed = ", ".join(f"{name}: {amount}" for name, amount in amounts.items())
    message = (
        f"with this resourcesPerNode the pods would not get their share of {pool.network.title}: "
        f"add {listed} to its requests and limits"
    )
    steps = [
        f"(has(object.spec.trainer.resourcesPerNode.requests) ? [] : [{patch('add', (*_PER_NODE, 'requests'), '{}')}])"
    ]
    for name, amount in amounts.items():
        both = (patch("add", (*_PER_NODE, side, name), literal(amount)) for side in ("requests", "limits"))
        steps.append(f"({literal(name)} in {_LIMITS} ? [] : [{', '.join(both)}])")
    if any(name.startswith("hugepages-") for name in amounts):
        # Kubernetes takes hugepages only beside one of them.
        message += ", beside cpu or memory"
        has_either = f'["cpu", "memory"].exists(name, name in {_LIMITS} || name in {_REQUESTS})'
        steps.append(
            f"({has_either} ? [] : [{patch('add', (*_PER_NODE, 'requests', 'cpu'), literal('100m'))}])"
        )
    return Fault(found, literal(message), " + ".join(steps))
