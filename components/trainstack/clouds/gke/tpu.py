"""TPU slices of several hosts, which work only as a whole."""

import re
from collections.abc import Iterator
from math import prod

from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, KeyPath, Rule

PARTIAL_SLICE = Rule(
    "partial-tpu-slice",
    "error",
    "A job takes part of a TPU slice of several hosts, and would wait for the others for ever.",
    "run a pod on every host of the slice",
    effect="never-starts",
)


def findings(path: KeyPath, pool: Pool, accelerators: int) -> Iterator[Finding]:
    """Compare the chips that a job takes with the pool's slices."""
    topology = pool.labels.get("cloud.google.com/gke-tpu-topology", "")
    if not pool.gpus_per_node or not re.fullmatch(r"[1-9][0-9]*(x[1-9][0-9]*)+", topology):
        return
    chips = prod(map(int, topology.split("x")))
    if chips > pool.gpus_per_node and accelerators % chips:
        message = (
            f"the job takes {accelerators} chips, and the {chips} of a {topology} slice work only together"
        )
        remedy = f"set numNodes to {chips // pool.gpus_per_node}, with all {pool.gpus_per_node} chips of each"
        yield PARTIAL_SLICE.at((*path, "numNodes"), message, remedy)
