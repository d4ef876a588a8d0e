"""Whether a job and its recipe's image suit its pool's processors, accelerators and networks."""

from collections.abc import Iterator

from trainstack.analysis.verdicts import Report
from trainstack.clouds import CLOUDS, nvlink
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import pods, quantity
from trainstack.kube.quantity import Resources
from trainstack.plan.rules import UNSUPPORTED
from trainstack.plan.run import Run
from trainstack.runtimes.recipes import Base, StockImage
from trainstack.runtimes.sizing import Runtime, Sized
from trainstack.schedulers import those_with
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import BatchScheduler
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


def pools_on_request(platform: Platform, scheduler: BatchScheduler) -> Iterator[Finding]:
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
    image = _stock_images_in_use(runtime.base, job, sized.spec)
    if image:
        requests = {name: amount for each in report.pod_sets for name, amount in each.requests.items()}
        yield from _image_findings(path, image, pool, requests)


def slow_network(
    path: KeyPath,
    runtime: Runtime,
    job: JobSpec,
    sized: Sized,
    destination: Destination,
    run: Run,
    scheduler: BatchScheduler,
) -> Iterator[Finding]:
    """Find why a job's nodes would talk over something slower than their pool offers."""
    pool, spec = runtime.pool, run.runtime["spec"]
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
    image = _stock_images_in_use(runtime.base, job, spec)
    if sized.slow_network:
        yield SLOW_NETWORK.at(path, message, sized.slow_network)
    elif image and pool.network.libraries:
        remedy = f"set `image` to one with {pool.network.libraries}"
        yield SLOW_NETWORK.at((*path, "image"), f"{message}, in the recipe's own image {image.name}", remedy)


def _stock_images_in_use(base: Base, job: JobSpec, spec: Manifest) -> StockImage | None:
    """Give the recipe's own image if the job trains in it.

    `spec` is that of its pinned runtime.
    """
    image = job.image or pods.dig(templates.trainer(spec), "image")
    return base.image if base.image and base.image.name == image else None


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
