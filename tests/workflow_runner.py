"""Runs a repository's workflows as GitHub's runner would: their conditions, their variables and their own scripts.

Other people's actions and the clouds have stand-ins here. A login hands out a token of the sandbox, but only
for a role that trusts the run's OIDC subject.
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

import psutil
import yaml

import github_api

ON_MAIN, ON_PULL_REQUEST = "ref:refs/heads/main", "pull_request"
#: trainstack and Pulumi are installed already.
_INSTALLERS = ("actions/setup-python", "pulumi/actions")
_AWS = """#!{python}
import argparse, os, pathlib, sys
parser = argparse.ArgumentParser()
for option in ("--name", "--alias", "--kubeconfig", "--profile"):
    parser.add_argument(option)
args, words = parser.parse_known_args()
assert words == ["eks", "update-kubeconfig"], words
login = pathlib.Path(os.environ["RUNNER_TEMP"]).parent / (args.profile or os.environ["AWS_SESSION_TOKEN"]) / args.name
login.exists() or sys.exit("aws: no such profile or cluster")
pathlib.Path(args.kubeconfig).write_text(login.read_text().replace("THE-CONTEXT", args.alias))
"""


def git(folder, *words):
    words = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def evaluate(expression, contexts):
    """The value of an expression of the kinds that our workflows have: `a.b`, `a == 'b'`, `a != b` and `&&`."""

    def value(term):
        if term.startswith("'"):
            return term.strip("'")
        found = contexts
        assert term.partition(".")[0] in contexts, term
        for key in term.split("."):
            found = found.get(key, "") if isinstance(found, dict) else ""
        return found

    for clause in expression.split("&&"):
        match clause.split():
            case [term]:
                result = value(term)
            case [left, "==" | "!=" as operator, right]:
                result = (value(left) == value(right)) == (operator == "==")
            case _:
                raise AssertionError(f"this runner cannot evaluate {clause}")
        if not result:
            break
    return result


def filled(values, contexts):
    def fill(text):
        return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], contexts)), str(text))

    return {name: fill(text) for name, text in (values or {}).items()}


@dataclass
class Run:
    """One run of a workflow."""

    #: The jobs that were not skipped.
    jobs: list = field(default_factory=list)
    failed: bool = False
    log: str = ""
    summary: str = ""
    #: Of the last step.
    seconds: float = 0


class Hub:
    """A repository on GitHub, with its settings and its runners, and a person's clone of it."""

    def __init__(self, folder, api, env):
        self.folder, self.api, self.clone = folder, api, folder / "training"
        self.vars, self.secrets = {}, {}
        #: By cloud identity: the OIDC subject that it trusts, its cluster's name, and its kubeconfig.
        self.roles = {}
        tools = folder / "tools"
        tools.mkdir()
        for name, text in {
            "pip": "#!/bin/sh",
            "uv": "#!/bin/sh",
            "aws": _AWS.format(python=sys.executable),
        }.items():
            (tools / name).write_text(text)
            (tools / name).chmod(0o755)
        self.env = env | {
            "PATH": os.pathsep.join([str(tools), str(Path(sys.executable).parent), env["PATH"]])
        }
        git(folder, "init", "--bare", "--initial-branch", "main", "origin")
        git(folder, "clone", "origin", self.clone)
        git(self.clone, "switch", "--orphan", "main")
        self._runs, self._pulls = 0, {}

    def write(self, files):
        for name, data in files.items():
            (self.clone / name).parent.mkdir(parents=True, exist_ok=True)
            (self.clone / name).write_text(
                data if isinstance(data, str) else yaml.safe_dump(data, sort_keys=False)
            )

    def push(self, files=None, branch="main"):
        """Commit the clone with these files to a branch, and return the commit."""
        git(self.clone, "switch", "-C", branch) if branch != "main" else None
        self.write(files or {})
        git(self.clone, "add", "--all")
        git(self.clone, "commit", "--allow-empty", "--message", "edit")
        git(self.clone, "push", "--force", "origin", branch)
        commit = git(self.clone, "rev-parse", "HEAD")
        git(self.clone, "switch", "main")
        return commit

    def merge(self, branch):
        git(self.clone, "merge", "--no-ff", "--no-edit", branch)
        git(self.clone, "push", "origin", "main")

    def review(self, branch, *, from_fork=False):
        """Run the review of a branch's pull request, and return the run with the comment that it has then."""
        number = self._pulls.setdefault(branch, len(self._pulls) + 1)
        head = {"sha": git(self.clone, "rev-parse", branch), "repo": {"full_name": github_api.REPOSITORY}}
        head["repo"]["full_name"] += "-fork" * from_fork
        pull = {"number": number, "head": head, "base": {"sha": git(self.clone, "rev-parse", "main")}}
        self.api.refusal = (403, "Resource not accessible by integration") if from_fork else None
        run = self.run("trainstack.yml", "pull_request", {"pull_request": pull})
        self.api.refusal = None
        return run, "".join(each["body"] for each in self.api.comments if each["thread"] == number)

    def run(self, workflow, event, payload=None, *, sha=None, kill_when=None):
        """Run a workflow for an event on `sha`, by default main's. The runner dies once `kill_when` is true."""
        text = git(self.folder / "origin", "show", f"main:.github/workflows/{workflow}")
        definition = yaml.safe_load(text)
        # YAML 1.1 reads the key `on` as true.
        assert event in definition[True]
        self._runs += 1
        github = {"event_name": event, "event": payload or {}, "repository": github_api.REPOSITORY}
        contexts = {
            "github": github | {"token": github_api.TOKEN},
            "vars": self.vars,
            "secrets": self.secrets,
        }
        run = Run()
        for name, job in definition["jobs"].items():
            if evaluate(job.get("if", "'yes'"), contexts):
                run.jobs.append(name)
                job = {"permissions": definition["permissions"], **job}
                _Job(self, run, job, contexts | {"steps": {}}, sha or "main", kill_when).run_all()
        assert "Traceback" not in run.log, run.log
        return run


class _Job:
    """A job on a runner of its own."""

    def __init__(self, hub, run, job, contexts, sha, kill_when):
        self.hub, self.run, self.job, self.contexts = hub, run, job, contexts
        self.sha, self.kill_when = sha, kill_when
        self.home = Path(mkdtemp(dir=hub.folder))
        self.workspace = self.home / "workspace"
        for folder in (self.workspace, self.home / "temp"):
            folder.mkdir()
        self.pull = contexts["github"]["event"].get("pull_request")
        (self.home / "event").write_text(json.dumps(contexts["github"]["event"]))
        self.env = hub.env | filled(job.get("env"), contexts)
        self.env |= {
            "RUNNER_TEMP": str(self.home / "temp"),
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": hub.api.url,
            "GITHUB_SERVER_URL": hub.api.url,
            "GITHUB_RUN_ID": str(hub._runs),
            "GITHUB_REPOSITORY": github_api.REPOSITORY,
            "GITHUB_EVENT_NAME": contexts["github"]["event_name"],
            "GITHUB_EVENT_PATH": str(self.home / "event"),
        }

    def run_all(self):
        for step in self.job["steps"]:
            is_due = evaluate(step.get("if", "'yes'"), self.contexts)
            if is_due and not self.step(step, self.contexts) and not step.get("continue-on-error"):
                self.run.failed = True
                return

    def step(self, step, contexts):
        """Run a step, and return whether it has succeeded."""
        if "run" in step:
            return self.script(step, contexts)
        action, inputs = step["uses"].partition("@")[0], filled(step.get("with"), contexts)
        if action.startswith("./"):
            definition = yaml.safe_load((self.workspace / action / "action.yml").read_text())
            defaults = filled(
                {name: each.get("default") for name, each in definition["inputs"].items()}, contexts
            )
            return all(self.step(each, {"inputs": defaults | inputs}) for each in definition["runs"]["steps"])
        stand_ins = {
            "actions/checkout": self.checkout,
            "aws-actions/configure-aws-credentials": self.assume_role,
            "google-github-actions/auth": self.impersonate,
            "google-github-actions/get-gke-credentials": self.get_gke_credentials,
        }
        return action in _INSTALLERS or stand_ins[action](inputs)

    def script(self, step, contexts):
        assert "${{" not in step["run"], "an expression in a script would make code of a value"
        files = {
            name: self.home / name for name in ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "log")
        }
        for path in files.values():
            path.write_text("")
        env = self.env | {name: str(path) for name, path in files.items()} | filled(step.get("env"), contexts)
        began = time.monotonic()
        with files["log"].open("w") as log:
            process = psutil.Popen(
                ["bash", "-e", "-c", step["run"]], cwd=self.workspace, env=env, stdout=log, stderr=log
            )
            while self.kill_when and process.poll() is None and not self.kill_when():
                time.sleep(0.02)
            if self.kill_when and process.poll() is None:
                for each in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
            status = process.wait(timeout=600)
        self.run.seconds = time.monotonic() - began
        self.run.log += files["log"].read_text()
        self.run.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        variables, outputs = (
            dict(line.split("=", 1) for line in files[name].read_text().splitlines())
            for name in ("GITHUB_ENV", "GITHUB_OUTPUT")
        )
        self.env |= variables
        self.contexts["steps"][step.get("id")] = {"outputs": outputs}
        return status == 0

    def checkout(self, inputs):
        git(self.home, "clone", self.hub.folder / "origin", self.workspace)
        git(self.workspace, "checkout", "--detach", inputs.get("ref") or self.sha)
        if self.pull:
            git(self.workspace, "merge", "--no-ff", "--no-edit", self.pull["head"]["sha"])
        return True

    def login(self, identity):
        """The cluster and the kubeconfig of an identity; None unless the run has an OIDC token that it trusts."""
        is_fork = self.pull and self.pull["head"]["repo"]["full_name"] != github_api.REPOSITORY
        has_token = self.job["permissions"].get("id-token") == "write" and not is_fork
        trusted, *access = self.hub.roles[identity]
        self.run.log += f"logging in as {identity}\n"
        return access if has_token and trusted == (ON_PULL_REQUEST if self.pull else ON_MAIN) else None

    def assume_role(self, inputs):
        assert re.fullmatch(r"[a-z-]+-\d", inputs["aws-region"])
        if not (access := self.login(inputs["role-to-assume"])):
            return False
        profile = inputs.get("aws-profile")
        self.env |= {} if profile else {"AWS_SESSION_TOKEN": "a-session"}
        (self.home / (profile or "a-session")).mkdir()
        (self.home / (profile or "a-session") / access[0]).write_text(access[1])
        return True

    def impersonate(self, inputs):
        assert inputs["workload_identity_provider"]
        self.google = self.login(inputs["service_account"])
        (self.workspace / "gha-creds-1.json").write_text("{}")
        return bool(self.google)

    def get_gke_credentials(self, inputs):
        if not (self.google and self.google[0] == inputs["cluster_name"] and inputs["location"]):
            return False
        path = self.workspace / "gha-kubeconfig-1"
        path.write_text(self.google[1].replace("THE-CONTEXT", inputs["context_name"]))
        self.env["KUBECONFIG"] = str(path)
        return True
