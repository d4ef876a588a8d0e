"""A first run waits for SIGTERM, saves and exits 0 at once. The next finds what it saved."""

import os
import signal
import time
from pathlib import Path

from reporting import report

saved = Path("/workspace/saved")


def save(*_):
    saved.write_text("step 7")
    os._exit(0)


if not saved.exists():
    signal.signal(signal.SIGTERM, save)
    report(stalled=7)
    time.sleep(600)
report(resumed=saved.read_text())
