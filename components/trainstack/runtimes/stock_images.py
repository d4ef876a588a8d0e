"""Where a recipe's own image does not suit the pool's hardware."""

from collections.abc import Iterator

from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Manifest, Rule
from trainstack.kube import pods, quantity
from trainstack.kube.quantity import Resources
from trainstack.runtimes.recipes import Base, StockImage
from trainstack.spec.jobs import JobSpec
from trainstack.trainer import templates

UNSUITED = Rule(
    "stock-image-unsuited",
    "error",
    "The recipe's own image has no build for the pool's processors, or no support for its accelerators.",
    "set `image` on the job or its runtime",
    effect="never-starts",
)


def in_use(base: Base, job: JobSpec, spec: Manifest) -> StockImage | None:
    """Give the recipe's own image if the job trains in it.

    `spec` is that of its pinned runtime.
    """
    image = job.image or pods.dig(templates.trainer(spec), "image")
    return base.image if base.image and base.image.name == image else None


def findings(path: KeyPath, image: StockImage, pool: Pool, requests: Resources) -> Iterator[Finding]:
    """Check the image against the pool, for pods that request so much."""
    if pool.labels.get("kubernetes.io/arch", pool.machine and pool.machine.arch) == "arm64" and not image.arm:
        message = f"{image.name} has no build for the Arm processors of pool {pool.name}"
        yield UNSUITED.at((*path, "image"), message, "set `image` to one built for linux/arm64")
    others = [
        name for name in requests if quantity.is_accelerator(name) and not name.startswith("nvidia.com/")
    ]
    if image.cuda and others:
        message = f"{image.name} is built for NVIDIA's GPUs, and would leave {others[0]} unused"
        yield UNSUITED.at((*path, "image"), message, "set `image` to one with that accelerator's SDK")
