"""A repository that `init` has started, set up as docs/deploy.md says, whose cluster is a sandbox."""

import re
import subprocess

import yaml

from rehearsal import Rehearsal, nodes_of
from trainstack.cli.sandbox import scheduler_values
from trainstack.plan import plan_file
from workflow_runner import ON_MAIN, ON_PULL_REQUEST, Hub

PASSPHRASE = "sandbox"
_OPERATORS = ("trainer", "nvidia-device-plugin", "efa-device-plugin")
_SETTINGS = ("TRAINSTACK_SANDBOX", "KUBECONFIG", "PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE")


def job(team="research", **keys):
    one_gpu = {"nvidia.com/gpu": 1}
    return {
        "team": team,
        "runtime": "torch-distributed",
        "resourcesPerNode": one_gpu,
        "command": ["true"],
        **keys,
    }


class Repository(Hub):
    """The workflows know nothing of the sandbox: they have only the kubeconfig that their login writes."""

    def __init__(self, folder, api, box, scheduler="kueue"):
        self.box, self.scheduler = box, scheduler
        super().__init__(
            folder, api, {name: value for name, value in box.env().items() if name not in _SETTINGS}
        )
        self.cli("init", "--stack", "prod", "--scheduler", scheduler)
        self.edit("stacks/prod.yaml", lambda data: data.pop("jobs"))

    def start_cluster(self):
        """Say where the cluster is and what it has, and start it."""

        def describe(data):
            data["cluster"] |= {"location": "us-east-1a", "context": "admin@prod"}
            data["operators"] = {name: {"installed": True} for name in (*_OPERATORS, self.scheduler)}

        self.edit("stacks/prod.yaml", describe)
        plan = plan_file(self.clone / "stacks/prod.yaml")
        self.box.up(nodes_of(plan), [self.scheduler], ["admin@prod"], chart_values=scheduler_values(plan))
        self.cluster = Rehearsal(self.box, self.clone, "prod")

    def cli(self, *words):
        done = subprocess.run(
            ["trainstack", *words], cwd=self.clone, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def edit(self, name, change):
        data = yaml.safe_load((self.clone / name).read_text())
        change(data)
        self.write({name: data})

    def grant(self, purpose, stack, *options):
        """Give a new identity exactly the rights that `rights` prints, and let the workflow log in as it."""
        account = f"{purpose}-{stack}"
        self.cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
        user = f"system:serviceaccount:default:{account}"
        printed = self.cli("rights", purpose, "--stack", stack, "--user", user, *options)
        self.cluster.apply(*yaml.safe_load_all(printed))
        config = yaml.safe_load(self.box.kubeconfig.read_text())
        config["users"][0]["user"] = {
            "token": self.cluster.run("kubectl", "create", "token", account).strip()
        }
        config["contexts"] = [config["contexts"][0] | {"name": "THE-CONTEXT"}]
        is_deploy = purpose == "deploy"
        self.roles[account] = (ON_MAIN if is_deploy else ON_PULL_REQUEST, "prod", yaml.safe_dump(config))
        self.vars[f"TRAINSTACK_{stack.upper()}_{'DEPLOYER' if is_deploy else 'REVIEWER'}"] = account
        return user

    def make_state(self, stack):
        self.cluster.run("pulumi", "stack", "init", stack, "--no-select")
        self.vars["PULUMI_BACKEND_URL"] = self.box.env()["PULUMI_BACKEND_URL"]
        self.secrets["PULUMI_CONFIG_PASSPHRASE"] = PASSPHRASE

    def deploy(self, event="push", stack="prod", *, fails=False, **options):
        run = self.run(f"deploy-{stack}.yml", event, **options)
        assert run.failed == fails, run.log
        return run

    def tick(self, stack="prod", **options):
        return self.deploy("schedule", stack, **options)

    def locks(self):
        return list(self.box.home.glob("*/pulumi/.pulumi/locks/**/*.json"))

    def all_that_is_stored(self):
        """What a run could write: Pulumi's state, the cluster's ConfigMaps and jobs, and GitHub."""
        state = {path: path.stat().st_mtime_ns for path in self.box.home.glob("*/pulumi/.pulumi/**/*")}
        objects = (*self.cluster.list("v1", "ConfigMap"), *self.cluster.jobs().values())
        assert state
        return (
            state,
            {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in objects},
            len(self.api.writes),
        )

    def assert_idle(self, stack="prod"):
        before = self.all_that_is_stored()
        run = self.tick(stack)
        assert "**Nothing to do.**" in run.summary, run.summary
        assert self.all_that_is_stored() == before
        print(f"a timed run with nothing to do took {run.seconds:.1f} s")
        return run


def submitted(run):
    """The jobs that a run's summary lists as submitted."""
    return re.findall(r"(?m)^[\w-]+/[\w-]+$", run.summary.partition("### Submitted")[2].partition("###")[0])
