"""The scenarios of tests/scenarios.py on each real scheduler that reclaims, step by step.

Before each step the analysis is given the cluster as it is, as under `plan --live`. After it, the cluster
must come to rest at an outcome that the analysis allows.
"""

import os
import time
from collections import Counter, defaultdict
from itertools import tee

import pytest

import scenarios
from rehearsal import JOB_SET, Rehearsal, eventually, nodes_of
from scenarios import RECLAIMING, STEPS, Outcome, Scenario
from trainstack.cli.sandbox import scheduler_values
from trainstack.kube.objects import condition
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable

FULL = "TRAINSTACK_FULL" in os.environ
FIRST_SEED = int(os.environ.get("TRAINSTACK_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + (100 if FULL else 12))
#: Those that follow have pods of mixed sizes.
MIXED_SEEDS = range(SEEDS.stop, SEEDS.stop + (51 if FULL else 0))
AT_ONCE = 17
#: How long no pod must change for a step to be over, and for an outcome that is not allowed to be final.
REST_SECONDS, PATIENCE_SECONDS = 3, 30
EXIT_CODE = "sandbox.trainstack.dev/exit-code"


def batches():
    for index, kind in enumerate(RECLAIMING):
        for sizes, every_seed in (("like", SEEDS), ("mixed", MIXED_SEEDS)):
            seeds = every_seed[index :: len(RECLAIMING)]
            for start in range(0, len(seeds), AT_ONCE):
                yield pytest.param(kind, seeds[start : start + AT_ONCE], id=f"{kind}-{sizes}-{seeds[start]}")


class Bench:
    """Plays scenarios in step on one cluster."""

    def __init__(self, cluster, batch):
        self.cluster, self.batch, self.tally, self.failures = cluster, batch, Counter(), []
        #: By job, its pods that have a node.
        self.pods = {}
        self.finished = set()

    def play_step(self):
        reader = Reader(self.cluster.api)
        steps = {each: each.next_step() for each in self.batch}
        choices = {each: each.choices(step, reader.snapshot(each.queries())) for each, step in steps.items()}
        before = self.pods
        for scenario, step in steps.items():
            self._act(scenario, step)

        def rank(scenario):
            """The place of the cluster's outcome among the choices; None if it is none of them."""
            choices[scenario], untried = tee(choices[scenario])
            outcome = self._outcome(scenario, before)
            return next((index for index, each in enumerate(untried) if each == outcome), None)

        self._rest(lambda: all(rank(each) is not None for each in self.batch))
        for scenario, step in steps.items():
            outcome, place = self._outcome(scenario, before), rank(scenario)
            expected = next(choices[scenario])
            verdict = scenario.plan().jobs[step.job].report.verdict
            scenario.record(step, outcome)
            if any(map(scenario.is_protected, outcome.evicted)):
                self._fail(scenario, "a protected job was evicted")
            elif place is None or (
                step.event == "arrives" and step.job in outcome.running ^ expected.running
            ):
                self._fail(scenario, f"expected {expected}")
            elif step.event == "arrives":
                verdict = (
                    "never" if verdict == "never" else "starts" if step.job in outcome.running else "waits"
                )
                self.tally.update({verdict: 1, "reclaims": bool(outcome.evicted), "other choices": place > 0})
            else:
                self.tally.update({"finishes": 1})
            self.tally["victims"] += len(outcome.evicted)

    def _fail(self, scenario, why):
        self.failures.append(f"{scenario}\n  {why}")
        self.batch = [each for each in self.batch if each is not scenario]

    def _act(self, scenario, step):
        if step.event == "finishes":
            self.finished.add(step.job)
            for pod in self.pods[step.job].values():
                self.cluster.api.patch(pod, {"metadata": {"annotations": {EXIT_CODE: "0"}}})
            return

        def submitted():
            # The webhooks learn of a new runtime a moment after it is made.
            try:
                self.cluster.api.create(scenario.plan().jobs[step.job].run.job)
            except Unreachable as error:
                return print(error)
            return True

        eventually(submitted)

    def _rest(self, is_allowed):
        """Wait until no pod changes any more, and for longer if the outcome is not allowed."""
        seen, since = None, time.monotonic()
        while True:
            listed = self.cluster.list("v1", "Pod", fieldSelector="status.phase!=Succeeded")
            state = {(pod["metadata"]["uid"], pod["status"]["phase"]) for pod in listed}
            if state != seen:
                seen, since = state, time.monotonic()
            self.pods = defaultdict(dict)
            for pod in listed:
                if pod["spec"].get("nodeName") and pod["status"]["phase"] != "Failed":
                    self.pods[pod["metadata"]["labels"][JOB_SET]][pod["metadata"]["uid"]] = pod
            rested = time.monotonic() - since
            if rested > PATIENCE_SECONDS or (rested > REST_SECONDS and is_allowed()):
                return
            time.sleep(0.75)

    def _outcome(self, scenario, before):
        """What runs now, and what lost its pods. A job that has only some of them shows under another name."""
        running, evicted = set(), set()
        for name, entry in scenario.jobs.items():
            now, earlier = set(self.pods.get(name, ())), set(before.get(name, ()))
            if now and not (scenario.may_strand and len(now) < entry["numNodes"]):
                is_whole = len(now) == entry["numNodes"] and (now >= earlier or now.isdisjoint(earlier))
                running.add(name if is_whole else f"part of {name}")
            if name in scenario.running and name not in self.finished and not earlier <= now:
                evicted.add(name)
        return Outcome(frozenset(running), frozenset(evicted))


@pytest.mark.parametrize(("kind", "seeds"), list(batches()))
def test_the_scheduler_starts_and_evicts_as_the_analysis_says(start_sandbox, kind, seeds):
    batch = [Scenario(kind, seed, mixed=seed in MIXED_SEEDS) for seed in seeds]
    whole, objects = scenarios.platform(batch)
    cluster = Rehearsal(start_sandbox(nodes_of(whole), [kind], chart_values=scheduler_values(whole)))
    cluster.apply(*objects)
    bench = Bench(cluster, batch)
    for _ in range(STEPS):
        bench.play_step()
    print(f"\n{kind}, {len(batch)} scenarios: {dict(sorted(bench.tally.items()))}")
    failed = [name for name, job in cluster.jobs().items() if condition(job, "Failed")]
    cluster.box.down()
    assert not bench.failures, "\n\n".join(bench.failures)
    assert not failed
    assert bench.tally["reclaims"]
