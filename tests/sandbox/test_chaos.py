"""A seeded sequence of edits, refreshes and killed `up`s loses no run and repeats none."""

import copy
import os
import random
import time
from collections import Counter

import builders
from builders import GPU, job
from rehearsal import Rehearsal, eventually, nodes_of
from trainstack.analysis.verdicts import finished
from trainstack.kube import names
from trainstack.kube.objects import annotation
from trainstack.schedulers.volcano import names as volcano_names

STEPS = 60 if "TRAINSTACK_FULL" in os.environ else 10
SEED = int(os.environ.get("TRAINSTACK_SEED", "1"))


class Scenario:
    def __init__(self, stack, data):
        self.stack, self.data, self.rng = stack, data, random.Random(SEED)
        #: The identity of every run that is going and that nobody has allowed to be stopped.
        self.protected = {}
        #: For every run ever seen, the UID of its TrainJob.
        self.seen = {}
        self.added = self.killed = 0

    def apply(self):
        """An `up`, which half the time is first killed at some point and recovered from."""
        self.stack.write(self.data)
        if self.rng.random() < 0.5:
            process = self.stack.start_up()
            # Kill it after so many of its steps, so that the moment does not depend on the machine.
            steps = self.rng.randint(1, 8)
            for line in process.stdout:
                steps -= any(word in line for word in ("creating", "updating (", "deleting", "replacing"))
                if not steps:
                    break
            time.sleep(self.rng.random() / 20)
            self.killed += process.poll() is None
            self.stack.kill(process)
            self.check()
            self.stack.recover()
        self.stack.up(*(["--refresh"] if self.rng.random() < 0.4 else []))

    def add(self, name):
        self.added += 1
        staged = (
            {"initializer": {"model": {"storageUri": "hf://org/model"}}} if self.rng.random() < 0.4 else {}
        )
        self.data["jobs"][name] = job(resourcesPerNode={GPU: 1}, env={"N": self.added}, **staged)
        self.apply()
        self.protect(name)

    def protect(self, name):
        self.stack.running(name, 1)
        self.protected[name] = self.stack.identity(name)

    def edit_platform(self, runtime):
        self.data["runtimes"][runtime] |= {
            "env": {"EDIT": self.rng.randint(0, 999)},
            "maxRestarts": self.rng.randint(1, 5),
        }
        self.data["teams"]["research"] = {"quota": {"h100": self.rng.randint(48, 64)}}
        self.data["trainer"]["version"] = self.rng.choice(["2.2", "2.3"])
        self.apply()

    def refused_edit(self, name):
        edited = copy.deepcopy(self.data)
        entry = edited["jobs"].pop(name)
        edited["jobs"] |= self.rng.choice([{}, {f"{name}-new": entry}, {name: entry | {"args": ["--more"]}}])
        assert f"{name} has not finished" in self.stack.write(edited).up(fails=True)

    def allowed_restart(self, name):
        self.data["allowStop"] = [self.stack.token(name)]
        del self.protected[name]
        self.rerun(name)

    def rerun(self, name):
        self.data["jobs"][name]["run"] = self.data["jobs"][name].get("run", 1) + 1
        self.apply()
        self.protect(name)

    def finish(self, name):
        del self.protected[name]
        self.stack.end(name)
        self.apply()

    def clean_up(self, name):
        self.stack.run("kubectl", "delete", "trainjob", "-n", "research", name)
        self.stack.write(self.data).pulumi("refresh", "--yes", "--skip-preview")
        self.apply()

    def remove(self, name):
        del self.data["jobs"][name]
        self.apply()

    def step(self):
        """Do one of the things that can be done now, and return its name."""
        going, over = self.protected.keys(), self.data["jobs"].keys() - self.protected.keys()
        subjects = [
            *[(self.add, {f"job-{self.added + 1}"})] * 2,
            (self.edit_platform, {"torch"}),
            (self.refused_edit, going),
            (self.allowed_restart, going),
            (self.finish, going),
            (self.rerun, over),
            (self.remove, over),
            (self.clean_up, over & self.stack.jobs().keys()),
        ]
        action, among = self.rng.choice([pair for pair in subjects if pair[1]])
        action(self.rng.choice(sorted(among)))
        return action.__name__

    def check(self):
        jobs = self.stack.jobs()
        assert {name: self.stack.identity(name) for name in self.protected} == self.protected
        for name, each in jobs.items():
            uid = each["metadata"]["uid"]
            assert self.seen.setdefault((name, annotation(each, names.REVISION)), uid) == uid, (
                f"{name} ran twice"
            )
        return jobs


def test_random_edits_and_kills(start_sandbox, tmp_path):
    data = builders.cluster("volcano", "2.3", jobs={})
    stack = Rehearsal(start_sandbox(nodes_of(builders.plan(data)), ["volcano"], []), tmp_path)
    scenario, done = Scenario(stack, data), Counter()
    for step in range(STEPS):
        action = scenario.step()
        print(step, action, flush=True)
        done[action] += 1
        jobs = scenario.check()
        assert {name for name, each in jobs.items() if not finished(each)} == scenario.protected.keys()
    print(dict(done), f"{scenario.killed} killed, {len(scenario.seen)} runs")
    assert scenario.killed
    stack.write(scenario.data).quiet()
    eventually(
        lambda: (
            {group["metadata"]["name"] for group in stack.list(volcano_names.API, "PodGroup")} <= jobs.keys()
        )
    )
