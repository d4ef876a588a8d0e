"""`trainstack usage` over a record of 100,000 runs in the sandbox, against kubectl fetching that record."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import ROOT, report

from trainstack.kube import names
from trainstack.kube.objects import manifest
from trainstack.live.api import Api, find_target
from trainstack.live.reader import Reader
from trainstack.runs import record
from trainstack.sandbox import Sandbox
from trainstack.spec.cluster import ClusterSpec
from trainstack.status.ledger import Ledger
from trainstack.status.run_usage import RunUsage, Span

RUNS, YEAR_BEGAN, YEAR_SECONDS = 100_000, 1_767_225_600, 365 * 86_400


def store_runs(api: Api) -> None:
    """Write both copies of a year's runs and of their usage."""
    rng, usages, entries = random.Random(0), [], []
    for index in range(RUNS):
        start = YEAR_BEGAN + rng.randrange(YEAR_SECONDS)
        end, name = start + rng.randrange(60, 86_400), f"sweep-lr-3e-4-seed-{index}"
        span = Span(start, end, "h100", 8, 1, 55.04)
        usages.append(RunUsage("research", name, start, "research", (span,), end, end))
        times = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(each)) for each in (start, end))
        entries.append(record.Entry("research", name, f"{index:010x}", 1, "complete", *times, "research"))
    api.create(manifest("v1", "Namespace", "research"))
    Ledger(["research"], Reader(api).snapshot, with_home=True).save(api, usages)
    for number, first in enumerate(range(0, RUNS, record.PAGE_ENTRIES), start=1):
        data = {each.key: each.text for each in entries[first : first + record.PAGE_ENTRIES]}
        for place in ("research", record.PLATFORM_HOME):
            api.create(record.page("stack:bench", place, number) | {"data": data})


def seconds_of(box: Sandbox, *commands: list[str]) -> float:
    began = time.perf_counter()
    for words in commands:
        box.run(words, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(Path(folder))
        try:
            box.up([], [], [])
            store_runs(Api(find_target(ClusterSpec(name="sandbox", kubeconfig=str(box.kubeconfig)))))
            fetch = [
                ["kubectl", "get", "configmaps", "-A", "-l", each, "-o", "json"]
                for each in (names.RECORD, names.USAGE)
            ]
            for options in (["--since", "2026-12-01"], ["--by", "job", "--format", "csv"]):
                ours = [sys.executable, "-m", "trainstack", "usage", "stacks/sandbox.yaml", *options]
                pairs = [(seconds_of(box, ours), seconds_of(box, *fetch)) for _ in range(3)]
                report(f"usage {' '.join(options)}", *map(statistics.median, zip(*pairs, strict=True)), 3)
        finally:
            box.down()


if __name__ == "__main__":
    main()
