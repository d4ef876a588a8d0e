"""A member's day with a template, on pods that execute: a run that is drained, ten more, and copying the results out."""

import json
import re
import shutil

from members import Member, by_name
from rehearsal import eventually, nodes_of
from training import Training
from trainstack.kube import documents
from trainstack.plan import plan_file

RATES = [f"{tenths}e-4" for tenths in range(11, 21)]


class Researcher:
    """Runs one template of a deployed file, with no more than a member's rights."""

    def __init__(self, start_sandbox, folder, cluster_file, template):
        [data] = documents.parse(cluster_file.read_bytes(), str(cluster_file))
        data["teams"]["research"] |= {"groups": ["system:serviceaccounts:research"], "selfService": True}
        data["jobs"] = {template: data["jobs"][template] | {"template": True}}
        [code] = data["jobs"][template]["files"].values()
        shutil.copytree(cluster_file.parent / code, folder / "stacks" / code)
        box = start_sandbox(nodes_of(plan_file(cluster_file)), ["kueue"], execute=True)
        self.stack, self.template = Training(box, folder).write(data), template
        self.stack.up()
        self.member = Member(self.stack)
        #: What every run gets.
        self.options = []

    def run(self, *words):
        """Submit a copy, and return its name."""
        return self.member.trainstack("run", self.template, *self.options, *words).split()[-1]

    def drained(self, has_saved, *words):
        """Run a copy, drain one of its nodes once its log shows a checkpoint, and return its name and whole log."""
        name, stack = self.run(*words), self.stack
        stack.wait(name, lambda: re.search(has_saved, stack.logs(name)) or stack.ending(name))
        assert not stack.ending(name), stack.logs(name)
        node = stack.pods(name)[0]["spec"]["nodeName"]
        stack.run("kubectl", "drain", node, "--delete-emptydir-data")
        stack.run("kubectl", "uncordon", node)
        eventually(lambda: stack.restarts(name), 120)
        log = self.member.trainstack("logs", name, "--follow")
        assert stack.ending(name) == "Complete", log
        return name, log

    def ten_more(self, *words):
        """Run a copy for each of ten learning rates, and return their names once all are complete."""
        *rates, last = RATES
        names = [self.run("--env", f"LR={rate}", *words) for rate in rates]
        for name in names:
            self.stack.results(name)
        self.member.trainstack(
            "run", self.template, *self.options, "--env", f"LR={last}", *words, "--name", "last", "--follow"
        )
        return [*names, "last"]

    def copy(self, name, path):
        """Bring a path of a job's workspace to this machine."""
        self.member.trainstack("cp", f"{name}:{path}", f"{name}-{path}")
        return self.stack.folder / f"{name}-{path}"

    def assert_counted_and_no_change(self, names):
        user = "system:serviceaccount:research:default"
        assert {
            name: (job["state"], job["user"]) for name, job in by_name(self.member).items()
        } == dict.fromkeys(names, ("complete", user))
        rows = json.loads(self.member.trainstack("usage", "--by", "job", "--format", "json"))["rows"]
        assert {row["job"] for row in rows if row["gpuHours"] and row["user"] == user} == set(names)
        self.stack.quiet()
