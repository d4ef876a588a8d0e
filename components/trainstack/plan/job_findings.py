"""What is wrong with a job that is rendered and judged, or with its hardware, in the terms of the cluster file."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from trainstack.analysis.rules.commands import status_lost_in_files
from trainstack.analysis.verdicts import Report
from trainstack.clouds import CLOUDS, nvlink
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Manifest, Rule, has_errors
from trainstack.kube import pods, quantity
from trainstack.kube.quantity import Resources
from trainstack.plan import entries, fallback, growth, pod_metadata, rules, size_limits, teams
from trainstack.plan.renderer import Rendered
from trainstack.plan.result import JobPlan
from trainstack.plan.rules import UNSUPPORTED
from trainstack.runtimes.recipes import StockImage
from trainstack.schedulers import SCHEDULERS, those_with
from trainstack.schedulers.platform import Platform, gpu_limits
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.schedulers.queues import EXCEEDS_QUOTA
from trainstack.spec.cluster import Spec
from trainstack.spec.jobs import JobSpec
from trainstack.trainer import templates

SLOW_NETWORK = Rule(
    "fast-network-lost",
    "warning",
    "A job of several nodes would use TCP although its pool has a fast network.",
    "attach it",
)
IMAGE_UNSUITED = Rule(
    "stock-image-unsuited",
    "error",
    "The recipe's own image has no build for the pool's processors, or no support for its accelerators.",
    "set `image` on the job or its runtime",
    effect="never-starts",
)


def of_keys(cluster: Spec, job: JobPlan, rendered: Rendered) -> list[Finding]:
    """The findings of the analysis and of the rendering, and those of the rules about a job's keys."""
    path, report = job.path, job.report
    spec, runtime, run = rendered.spec, rendered.runtime, rendered.run
    pool, nodes = runtime.pool, rendered.destination.nodes
    build, bundle = report.checked and report.checked.build, rendered.bundle
    return [
        *map(job.blame, growth.explained(_in_team_terms(report, cluster, spec, pool), runtime.pools)),
        *map(job.blame, status_lost_in_files(build, bundle.known) if build and bundle else ()),
        *map(job.blame_sweep, rendered.launch_findings),
        *entries.sweep_warnings(job, runtime),
        *rendered.storage_findings,
        *rules.volumes(path, spec, runtime),
        *rules.unused_job_keys(path, spec),
        *rules.preemptible_warnings(path, spec, report.gpus),
        *pod_metadata.refusals(path, spec, run.runtime["spec"]),
        *rules.job_storage(path, cluster.cluster.cloud, pool, nodes, report.pod_sets, run.claims),
        *fallback.zones(path, pool, run.claims),
    ]


def of_needs(cluster: Spec, job: JobPlan, rendered: Rendered, others: list[Finding]) -> list[Finding]:
    """Where the job lacks its runtime, a workspace or the hardware it needs. With an error here, it never starts.

    A slow network is not worth a word while these or the `others` have an error.
    """
    path, spec, runtime = job.path, rendered.spec, rendered.runtime
    findings = [
        *teams.not_served(path, spec, runtime.declared),
        *rendered.unmounted,
        *size_limits.too_many_volumes(runtime, path, spec),
        *_of_hardware(path, cluster.cluster.cloud, rendered, job.report),
    ]
    if not has_errors([*others, *findings]):
        scheduler = SCHEDULERS[cluster.scheduler.kind]
        findings += _slow_network(path, rendered, scheduler)
    return findings


def _in_team_terms(report: Report, spec: Spec, job: JobSpec, made_for: Pool) -> Iterable[Finding]:
    """Yield the findings, with a queue's refusal as the team's quota; none that only repeats the pool's size."""
    for finding in report.findings:
        if finding.kind is not EXCEEDS_QUOTA:
            yield finding
            continue
        pool = _nearest(spec, job, made_for, report.gpus)
        own, borrow = gpu_limits(spec.teams[job.team], pool)
        lacks_nodes = any(
            other.kind.effect == "no-room" and other.kind is not EXCEEDS_QUOTA for other in report.findings
        )
        if made_for.choices and all(each.gpus < report.gpus for each in made_for.choices):
            yield from () if lacks_nodes else [_beyond_each_pool(finding, made_for, report.gpus)]
        elif spec.scheduler.reclaim and not job.preemptible and report.gpus > own:
            yield _beyond_guarantee(finding, job.team, pool, report.gpus, own, borrow)
        elif borrow is not None and report.gpus > own + borrow:
            message = (
                f"needs {report.gpus} GPUs of pool {pool}; team {job.team} has {own} and may borrow {borrow}"
            )
            remedy = f"raise teams.{job.team}.quota.{pool} to {report.gpus - borrow}, or shrink the job"
            yield replace(finding, message=message, remedy=remedy)
        elif not lacks_nodes:
            yield finding


def _nearest(spec: Spec, job: JobSpec, made_for: Pool, gpus: int) -> str:
    """Of the job's pools that are large enough, that in which its team's limit comes nearest."""

    def limit(pool: Pool) -> int:
        own, borrow = gpu_limits(spec.teams[job.team], pool.name)
        if spec.scheduler.reclaim and not job.preemptible:
            return own
        return pool.gpus if borrow is None else own + borrow

    return max((pool for pool in made_for.choices if pool.gpus >= gpus), key=limit, default=made_for).name


def _beyond_each_pool(finding: Finding, made_for: Pool, gpus: int) -> Finding:
    """The refusal of a gang that its pools would hold only together."""
    sizes = ", ".join(f"{pool.name} has {pool.gpus}" for pool in made_for.choices)
    largest = max(made_for.choices, key=lambda pool: pool.gpus)
    nodes = -(-gpus // (largest.gpus_per_node or 1))
    remedy = f"raise pools.{largest.name}.nodes to {nodes}, or shrink the job"
    return replace(finding, message=f"needs {gpus} GPUs within one pool; {sizes}", remedy=remedy)


def _beyond_guarantee(
    finding: Finding, team: str, pool: str, gpus: int, own: int, borrow: int | None
) -> Finding:
    """The refusal of a protected job under reclaim, which borrows nothing."""
    message = (
        f"needs {gpus} GPUs of pool {pool}; team {team} has {own}, and only a preemptible job may borrow"
    )
    borrowing = "set `preemptible: true`"
    if borrow is not None and gpus > own + borrow:
        borrowing += f" and raise teams.{team}.borrow.{pool} to {gpus - own}"
    remedy = f"{borrowing}, or raise teams.{team}.quota.{pool} to {gpus}, or shrink the job"
    return replace(finding, message=message, remedy=remedy)


def pools_on_request(platform: Platform, scheduler: BatchScheduler) -> Iterator[Finding]:
    """Refuse a pool whose nodes come only on request, under a scheduler that makes no such request."""
    for name, pool in platform.pools.items():
        if pool.on_request and not scheduler.requests_nodes:
            message = f"scheduler {platform.spec.scheduler.kind} cannot ask for {pool.spec.provisioner} nodes"
            yield UNSUPPORTED.at(
                ("pools", name, "provisioner"), message, f"use {those_with('requests_nodes')}"
            )


def _of_hardware(path: KeyPath, cloud: str, rendered: Rendered, report: Report) -> Iterator[Finding]:
    """Find where a job does not suit its pool's processors or accelerators."""
    pool = rendered.runtime.pool
    yield from CLOUDS[cloud].job_findings(path, pool, report.gpus)
    image = _stock_images_in_use(rendered, rendered.sized.spec)
    if image:
        requests = {name: amount for each in report.pod_sets for name, amount in each.requests.items()}
        yield from _image_findings(path, image, pool, requests)


def _slow_network(path: KeyPath, rendered: Rendered, scheduler: BatchScheduler) -> Iterator[Finding]:
    """Find why a job's nodes would talk over something slower than their pool offers."""
    pool, spec, destination = rendered.runtime.pool, rendered.run.runtime["spec"], rendered.destination
    uses_gpus = any(quantity.gpus(pods.pod_requests(templates.pod(each))) for each in templates.jobs(spec))
    if destination.nodes == 1 or not uses_gpus:
        return
    if pool.nvlink_level:
        if not nvlink.claims_channel(spec):
            remedy = f"ask for all {pool.gpus_per_node} GPUs of a node: its one channel goes to one pod"
            yield SLOW_NETWORK.at(
                path, f"its {destination.nodes} nodes would not be joined by NVLink", remedy
            )
        elif (
            scheduler.knows_topology
            and destination.topology
            and destination.topology.required == pool.nvlink_level
        ):
            return
        elif not pool.network:
            remedy = f"keep it within {pool.spec.topology[pool.nvlink_level]} nodes, under a scheduler with topology"
            yield SLOW_NETWORK.at(path, "its nodes in different NVLink domains would use TCP", remedy)
    if not pool.network:
        return
    message = f"its {destination.nodes} nodes would use TCP, not {pool.network.title}"
    image = _stock_images_in_use(rendered, spec)
    if obstacle := rendered.sized.slow_network:
        yield SLOW_NETWORK.at(path, message, obstacle)
    elif image and pool.network.libraries:
        remedy = f"set `image` to one with {pool.network.libraries}"
        yield SLOW_NETWORK.at((*path, "image"), f"{message}, in the recipe's own image {image.name}", remedy)


def _stock_images_in_use(rendered: Rendered, spec: Manifest) -> StockImage | None:
    """Give the recipe's own image if the job trains in it.

    `spec` is that of its pinned runtime.
    """
    stock = rendered.runtime.base.image
    image = rendered.spec.image or pods.dig(templates.trainer(spec), "image")
    return stock if stock and stock.name == image else None


def _image_findings(path: KeyPath, image: StockImage, pool: Pool, requests: Resources) -> Iterator[Finding]:
    """Check the image against the pool, for pods that request so much."""
    if pool.labels.get("kubernetes.io/arch", pool.machine and pool.machine.arch) == "arm64" and not image.arm:
        message = f"{image.name} has no build for the Arm processors of pool {pool.name}"
        yield IMAGE_UNSUITED.at((*path, "image"), message, "set `image` to one built for linux/arm64")
    others = [
        name for name in requests if quantity.is_accelerator(name) and not name.startswith("nvidia.com/")
    ]
    if image.cuda and others:
        message = f"{image.name} is built for NVIDIA's GPUs, and would leave {others[0]} unused"
        yield IMAGE_UNSUITED.at((*path, "image"), message, "set `image` to one with that accelerator's SDK")
