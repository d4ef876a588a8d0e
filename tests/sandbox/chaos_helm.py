"""Seeded kills of `up` at any point of a Helm install or upgrade. Only `make chaos` names this file."""

import random
import time

from sandbox.test_chaos import SEED
from sandbox.test_helm import box, one_chart  # noqa: F401


def test_random_kills_of_helm(one_chart):  # noqa: F811
    stack, rng, left = one_chart, random.Random(SEED), []
    for step in range(8):
        if step % 2 == 0 and step:
            stack.destroy()
        process = stack.declare(f"e{step}").start_up()
        # The first two are killed only once Helm has finished, before Pulumi has recorded that.
        last_status = "deployed" if step < 2 else "pending"
        known = len(stack.statuses())
        while process.poll() is None and not any(last_status in each for each in stack.statuses()[known:]):
            time.sleep(0.02)
        time.sleep(rng.random() if last_status == "pending" else 0)
        stack.kill(process)
        left.append(stack.statuses()[-1])
        stack.recover()
        stack.up()
        assert (stack.edition(), stack.statuses()[-1]) == (f"e{step}", "deployed")
    print(left)
    assert any(status.startswith("pending") for status in left)
    stack.quiet()
