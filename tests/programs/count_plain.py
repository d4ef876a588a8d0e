"""Sums this pod's half of 0 to 99, and reports the text that it was given."""

import os
import sys

from reporting import report

index = int(os.environ["JOB_COMPLETION_INDEX"])
report(
    sum=sum(range(index, 100, 2)),
    args=sys.argv[1:],
    env={k: v for k, v in os.environ.items() if k[:2] == "T_"},
)
