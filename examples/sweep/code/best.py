"""Print the best result of the sweep. Each job's workspace is in a folder with that job's name."""

import json
from pathlib import Path

results = {path.parent.name: json.loads(path.read_text()) for path in Path("/results").glob("*/result.json")}
job = min(results, key=lambda name: results[name]["loss"])
best = results[job]
print(f"best of {len(results)}: {job}, with LR={best['LR']} HIDDEN={best['HIDDEN']} loss={best['loss']:.4f}")
