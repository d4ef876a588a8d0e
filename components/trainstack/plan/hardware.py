"""Whether a job suits its pool's processors, accelerators and networks."""

from collections.abc import Iterator

from trainstack.analysis.verdicts import Report
from trainstack.clouds import CLOUDS
from trainstack.findings import Finding, KeyPath, Rule
from trainstack.kube import pods, quantity
from trainstack.plan.rules import UNSUPPORTED
from trainstack.plan.run import Run
from trainstack.runtimes import channels, stock_images
from trainstack.runtimes.sizing import Runtime, Sized
from trainstack.schedulers import those_with
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import Scheduler
from trainstack.spec.jobs import JobSpec
from trainstack.trainer import templates

SLOW_NETWORK = Rule(
    "fast-network-lost",
    "warning",
    "A job of several nodes would use TCP although its pool has a fast network.",
    "attach it",
)


def pools_on_request(platform: Platform, scheduler: Scheduler) -> Iterator[Finding]:
    """Refuse a pool whose nodes come only on request, under a scheduler that makes no such request."""
    for name, pool in platform.pools.items():
        if pool.on_request and not scheduler.requests_nodes:
            message = f"scheduler {platform.spec.scheduler.kind} cannot ask for {pool.spec.provisioner} nodes"
            yield UNSUPPORTED.at(
                ("pools", name, "provisioner"), message, f"use {those_with('requests_nodes')}"
            )


def job_findings(
    path: KeyPath, cloud: str, runtime: Runtime, job: JobSpec, sized: Sized, report: Report
) -> Iterator[Finding]:
    """Find where a job does not suit its pool's processors or accelerators."""
    pool = runtime.pool
    yield from CLOUDS[cloud].job_findings(path, pool, report.gpus)
    image = stock_images.in_use(runtime.base, job, sized.spec)
    if image:
        requests = {name: amount for each in report.pod_sets for name, amount in each.requests.items()}
        yield from stock_images.findings(path, image, pool, requests)


def slow_network(
    path: KeyPath,
    runtime: Runtime,
    job: JobSpec,
    sized: Sized,
    destination: Destination,
    run: Run,
    scheduler: Scheduler,
) -> Iterator[Finding]:
    """Find why a job's nodes would talk over something slower than their pool offers."""
    pool, spec = runtime.pool, run.runtime["spec"]
    uses_gpus = any(quantity.gpus(pods.pod_requests(templates.pod(each))) for each in templates.jobs(spec))
    if destination.nodes == 1 or not uses_gpus:
        return
    if pool.nvlink_level:
        if not channels.claims_channel(spec):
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
    image = stock_images.in_use(runtime.base, job, spec)
    if sized.slow_network:
        yield SLOW_NETWORK.at(path, message, sized.slow_network)
    elif image and pool.network.libraries:
        remedy = f"set `image` to one with {pool.network.libraries}"
        yield SLOW_NETWORK.at((*path, "image"), f"{message}, in the recipe's own image {image.name}", remedy)
