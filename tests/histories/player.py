"""Make up a history step by step, play it on a cluster, and have the model check each step.

A driver is the cluster. It has `api`, which lists objects, and the methods `run` a Command, `start`, `end`,
`create` and `delete`.
"""

import copy
import json
import random
import re
from collections import Counter
from dataclasses import replace

import builders
from histories import files
from histories.files import File
from histories.model import JUST_ARCHIVED, Command, Model, require

_MOST_JOBS = 4
#: An error's place, its message, and its fix.
_ERROR = re.compile(r"jobs\.(\w+)\b[^\n]*\n\s*fix: ([^\n]*)")


class Player:
    def __init__(self, driver, seed):
        self.driver, self.model, self.rng, self.seed = driver, Model(), random.Random(seed), seed
        #: The files of two people, of whom the first is at work.
        self.checkouts = [File(), File()]
        #: The files of all green `up`s of the whole stack.
        self.good = []
        #: How many runs were submitted when the last of those ended.
        self.submitted_when_good = 0
        #: Whether Pulumi's state has the last good file's platform, and whether it has a deleted namespace.
        self.has_platform = self.needs_refresh = False
        self.log, self.counts, self.jobs_added, self.steps = [], Counter(), 0, 0

    def fork(self, seed):
        """Return a player that goes on from here in its own way, on a copy of the cluster."""
        other = copy.copy(self)
        other.driver, other.model = self.driver.fork(), self.model.fork()
        other.rng, other.seed, other.counts = random.Random(seed), seed, Counter()
        other.checkouts, other.good, other.log = list(self.checkouts), list(self.good), list(self.log)
        return other

    def play(self, steps):
        for _ in range(steps):
            self.steps += 1
            try:
                self._choose(self._actions())()
            except Exception as error:
                error.add_note("\n  ".join([f"in step {self.steps} of history {self.seed}:", *self.log]))
                raise
        return self

    def _choose(self, weighted):
        weights, choices = zip(*(each for each in weighted if each[0]), strict=True)
        return self.rng.choices(choices, weights)[0]

    def _say(self, words):
        self.log.append(f"{self.steps}: {words}")

    def _actions(self):
        live, file = self.model.live, self.checkouts[0]
        running = [each for each in live if each.has_started and not each.outcome]
        deletable = [each for each in live if self._is_recorded(each)]
        copiable = [each for each in running if not each.claim]
        spaces = sorted({each.place.namespace for each in live}) if deletable == live else []
        pick = self.rng.choice
        yield {0: 40, 1: 12, _MOST_JOBS: 0}.get(len(file.jobs), 3), self.add_job
        yield 24, self.edit
        yield 3 * bool(self.good), self.up
        yield 5 * (len(self.good) > 1), self.revert
        yield 4 * bool(self.good), self.change_checkout
        yield 1.5 * self.has_platform, self.destroy
        yield min(7 * len(running), 20), lambda: self.end(running)
        yield 4 * bool(deletable), lambda: self.delete_job(pick(deletable))
        yield 1 * bool(spaces), lambda: self.delete_namespace(pick(spaces))
        yield 3 * bool(copiable and not self.model.copies), lambda: self.copy_job(pick(copiable))
        yield 4 * bool(self.model.copies), self.end_or_delete_copy

    def _is_recorded(self, submission):
        """False where a kill came between a TrainJob's creation or deletion and the record's note of it.

        Nothing but the TrainJob then knows of the run, so no history deletes it by hand.
        """
        metadata = submission.manifest["metadata"]
        key = (
            f"{metadata['namespace']}.{metadata['name']}.{metadata['annotations']['trainstack.dev/revision']}"
        )
        if self.has_platform:
            return True
        pages = self.driver.api.list("v1", "ConfigMap", "kube-system")
        owner = metadata["annotations"]["trainstack.dev/owner"]
        ours = (each for each in pages if owner in each["metadata"].get("annotations", {}).values())
        texts = [text for page in ours if (text := page.get("data", {}).get(key))]
        return any(json.loads(text).get("outcome") != "stopped" for text in texts)

    # What happens on the cluster.

    def end(self, running):
        for each in self.rng.sample(running, self.rng.randint(1, len(running))):
            self.finish(each, self.rng.choice(["complete", "complete", "failed"]))

    def finish(self, submission, outcome):
        self._say(f"{submission.token} ends as {outcome}")
        self.driver.end(submission.manifest, outcome)
        submission.outcome = outcome
        self.counts[outcome] += 1

    def delete_job(self, submission):
        self._say(f"someone deletes {submission.token}")
        self.driver.delete(submission.manifest)
        self.model.deleted_by_hand(submission)
        self.counts["deleted job"] += 1

    def delete_namespace(self, name):
        self._say(f"someone deletes namespace {name}")
        self.driver.delete({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self.model.namespace_deleted(name)
        self.has_platform, self.needs_refresh = False, True
        self.counts["deleted namespace"] += 1

    def copy_job(self, submission):
        self._say(f"someone copies {submission.token}")
        job = self.driver.api.get(submission.manifest)
        kept = {key: job["metadata"].get(key, {}) for key in ("namespace", "labels", "annotations")}
        spec = {key: job["spec"][key] for key in ("runtimeRef", "trainer")}
        made = self.driver.create(
            builders.manifest(builders.API, "TrainJob", f"copy-{self.steps}", kept, spec=spec)
        )
        self.driver.start(made)
        self.model.copies[made["metadata"]["uid"]] = made
        self.counts["copy"] += 1

    def end_or_delete_copy(self):
        [(uid, job)] = self.model.copies.items()
        if uid in self.model.finished_copies:
            self._delete_copy()
        else:
            self._say("the copy ends")
            self.driver.end(job, "complete")
            self.model.finished_copies.add(uid)

    def _delete_copy(self):
        self._say("someone deletes the copy")
        self.driver.delete(self.model.copies.popitem()[1])

    # What people do with the file.

    def add_job(self):
        self.jobs_added += 1
        self.checkouts[0] = files.with_new_job(self.checkouts[0], self.jobs_added, self.rng)
        self._say(f"add {self.checkouts[0].jobs[-1]}")
        self.up()

    def edit(self):
        for _ in range(self.rng.choice([1, 1, 2])):
            edits = files.edits(self.checkouts[0], self.rng)
            words, self.checkouts[0] = self._choose((weight, rest) for weight, *rest in edits)
            self._say(words)
        self.up()

    def revert(self):
        back = self.rng.randint(2, min(len(self.good), 5))
        self.checkouts[0] = self.good[-back]
        self._say(f"revert to {self.checkouts[0]}")
        self.up()

    def change_checkout(self):
        self.checkouts.reverse()
        if self.rng.random() < 0.4:
            self.checkouts[0] = self.good[-1]
        self._say(f"go to the other checkout, with {self.checkouts[0]}")
        self.up()

    def up(self):
        rng, file = self.rng, self.checkouts[0]
        command = Command(file, previews=rng.random() < 0.1, refreshes=rng.random() < 0.1)
        if self.has_platform and rng.random() < 0.15:
            # Only a job of a team that exists can be targeted.
            last = self.good[-1]
            spaces = [[team.namespace for team in each.teams] for each in (file, last)]
            changed = [job for job in file.jobs if job != last.job(job.id)]
            if changed and spaces[0] == spaces[1]:
                command = replace(command, target=rng.choice(changed))
        self._carry_through(command)

    def destroy(self):
        self.checkouts[0] = self.good[-1]
        self._carry_through(Command(self.good[-1], "destroy", previews=self.rng.random() < 0.1))

    def _carry_through(self, command):
        """Run the command. After a refusal or a kill, do one of the things that a user would."""
        result = self.run(self._maybe_killed(command))
        chance = self.rng.random()
        if result.status == "refused" and chance < 0.6:
            result = self.follow_fix(command, result, may_be_killed=True)
        elif result.status == "refused" and chance < 0.9:
            self.go_back()
        if result.status == "killed" and self.rng.random() < 0.4:
            self.go_back()

    def _maybe_killed(self, command):
        if self.model.objections(command) or self.rng.random() > 0.25:
            return command
        return replace(command, previews=False, killed_at=self.rng.random())

    def follow_fix(self, command, refusal, *, may_be_killed=False):
        """Do what a refusal says. The command must then go through."""
        file, output, copies = command.file, refusal.output, self.model.copies
        before = (Command(file, command.verb, command.target), dict(copies))
        if JUST_ARCHIVED in output:
            command = replace(command, target=None)
        for listed in re.findall(r"allowStop: \[(.*?)\]", output):
            file = replace(file, allow_stop=tuple(dict.fromkeys([*file.allow_stop, *listed.split(", ")])))
        for name, fix in _ERROR.findall(output):
            job = next(job for job in file.jobs if job.name == name)
            file = file.with_job(job, run=max([job.run, *map(int, re.findall(r"`run: (\d+)`", fix))]))
        if re.search(r"delete (trainjob -n \w+ |\w+/)copy-", output):
            self._delete_copy()
        self._say(f"follow the fix, to {file}")
        target = command.target and file.job(command.target.id)
        self.checkouts[0], command = file, Command(file, command.verb, target)
        result = self.run(self._maybe_killed(command) if may_be_killed else command)
        # The file is checked before Pulumi's steps are, and a `destroy` is refused for one kind of reason at a time.
        has_next_reason = command.verb == "destroy" or JUST_ARCHIVED in result.output
        if result.status == "refused" and has_next_reason and (command, copies) != before:
            return self.follow_fix(command, result)
        require(result.status != "refused", f"the fix does not work:\n{output}\nIt gives:\n{result.output}")
        self.counts["fix"] += 1
        return result

    def go_back(self):
        """The last good file is green, but for runs that were started since, as by a killed `up`."""
        self.checkouts[0] = file = self.good[-1] if self.good else File()
        self._say("go back to the last good file")
        command = Command(file)
        result = self.run(command)
        if result.status == "refused":
            earlier = self.model.submissions[: self.submitted_when_good]
            for each, reason in self.model.objections(command):
                # A run that was to make way for a held one may have ended first.
                was_to_go = each.token in file.allow_stop
                require(each not in earlier or was_to_go, f"the last good file is red: {each} {reason}")
            self.follow_fix(command, result)
        self.counts["back"] += 1

    def run(self, command):
        """Run a command under the model's eyes."""
        if self.needs_refresh:
            command = replace(command, refreshes=True)
        self._say(" ".join(["pulumi", *command.words]))
        known = len(self.model.submissions)
        result = self.model.check(command, self.driver.api, self.driver.run)
        self.log[-1] += f": {result.status}"
        self.counts.update([f"{command.verb} {result.status}", *["target"] * bool(command.target)])
        jobs = self.driver.api.list(builders.API, "TrainJob")
        if any("trainstack.dev/archived" in each["metadata"]["annotations"] for each in jobs):
            self.counts["archived"] += 1
        is_whole = result.status == "green" and command.verb == "up" and not command.target
        for each in self.model.live if is_whole else self.model.submissions[known:]:
            # A killed `up` may have left a job without its PodGroup.
            if not (each.has_started or (result.status == "killed" and each.claim)):
                self.driver.start(each.manifest)
                each.has_started = True
        if is_whole:
            self.good.append(command.file)
            self.submitted_when_good = len(self.model.submissions)
            self.has_platform, self.needs_refresh = True, False
        elif result.status == "killed" or (result.status, command.verb) == ("green", "destroy"):
            self.has_platform = False
        return result
