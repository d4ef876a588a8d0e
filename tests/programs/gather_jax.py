"""Gathers a number from each process."""

import os

import jax
from jax.experimental import multihost_utils
from reporting import report

jax.distributed.initialize(
    os.environ["JAX_COORDINATOR_ADDRESS"],
    int(os.environ["JAX_NUM_PROCESSES"]),
    int(os.environ["JAX_PROCESS_ID"]),
)
report(gathered=multihost_utils.process_allgather(jax.numpy.array(10 + jax.process_index())).tolist())
