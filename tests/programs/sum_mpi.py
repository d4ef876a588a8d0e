"""Sums the ranks, and reports where each ran and with which of the named variables."""

import os
import socket
import sys

from mpi4py import MPI
from reporting import report

world = MPI.COMM_WORLD
own = {
    "host": socket.gethostname(),
    "sum": world.allreduce(world.rank + 1),
    "cores": len(os.sched_getaffinity(0)),
    "env": {name: os.environ.get(name) for name in sys.argv[1:]},
}
if ranks := world.gather(own):
    report(version=MPI.get_vendor()[1], ranks=ranks)
