"""Fit a network with one hidden layer to a sine wave, and save its validation loss in the workspace."""

import json
import math
import os
import random
from pathlib import Path

STEPS = 4000
rate, hidden = float(os.environ["LR"]), int(os.environ["HIDDEN"])
rng = random.Random(0)
# Each hidden unit has an input weight, a bias and an output weight.
units = [[rng.gauss(0, 1), rng.gauss(0, 1), 0.0] for _ in range(hidden)]


def error_at(x: float) -> float:
    """How far the network's output is from the wave."""
    return sum(out * math.tanh(weight * x + bias) for weight, bias, out in units) - math.sin(3 * x)


for _ in range(STEPS):
    x = rng.uniform(-1, 1)
    step = rate * error_at(x) / hidden
    for unit in units:
        weight, bias, out = unit
        activation = math.tanh(weight * x + bias)
        slope = out * (1 - activation**2)
        unit[:] = weight - step * slope * x, bias - step * slope, out - step * activation

loss = sum(error_at(n / 50) ** 2 for n in range(-50, 51)) / 101
print(f"LR={rate} HIDDEN={hidden} loss={loss:.4f}")
Path("/workspace/result.json").write_text(json.dumps({"LR": rate, "HIDDEN": hidden, "loss": loss}))
