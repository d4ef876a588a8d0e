"""A Pulumi stack on a cluster with real nodes, deployed as a user would."""

from contextlib import contextmanager
from pathlib import Path

import psutil

from builders import GPU
from nodes import cluster
from nodes.node_files import NODES, SERVER
from nodes.programs import CHARTS
from rehearsal import eventually
from training import Training

WORKSPACE = {"size": "1Gi", "storageClass": "shared"}


def cluster_file(scheduler):
    """The nodes of the cluster, two teams and no job. Only the charts' repository is not the default."""
    size = {"cpu": psutil.cpu_count(), "memory": f"{psutil.virtual_memory().total // 2**30 - 1}Gi"}

    def pool(name, **more):
        count = sum(node.pool == name for node in NODES)
        taints = [f"dedicated={name}:NoSchedule"]
        return {"allocatable": size | more, "nodes": count, "labels": {"pool": name}, "taints": taints}

    def team(gpus):
        has_quotas = scheduler in ("kueue", "volcano", "kai")
        return {"quota": {"gpu": gpus}, "borrow": {"gpu": 16 - gpus}} if has_quotas else {}

    return {
        "cluster": {"name": "nodes", "context": cluster.CONTEXT},
        "trainer": {"version": "2.3"},
        "scheduler": {"kind": scheduler},
        "operators": {name: from_our_server(name) for name in ("trainer", scheduler) if name in CHARTS},
        "pools": {"system": pool("system"), "gpu": pool("gpu", **{GPU: 8})},
        "teams": {"research": team(10), "vision": team(6)},
        "runtimes": {"plain": {"recipe": "plain", "pool": "gpu"}},
        "jobs": {},
    }


def from_our_server(operator):
    return {"repository": f"{SERVER}/{operator}"}


def shell_job(script, gpus=1, **keys):
    """A job of one pod."""
    own = {"team": "research", "runtime": "plain", "resourcesPerNode": {GPU: gpus}, "maxRestarts": 0}
    return own | {"command": ["sh", "-c", script], **keys}


class Stack(Training):
    """Its cluster file is `data`, which a test edits before `deploy`."""

    context = cluster.CONTEXT
    # An uninstall that hangs takes Helm 900 s.
    seconds_for_a_command = 480

    def pulumi(self, *words, **options):
        self.write(self.data, with_placeholders=False)
        return super().pulumi(*words, **options)

    def deploy(self):
        """Run `up` with its preview. It must leave nothing for the next one to do."""
        output = self.pulumi("up", "--yes")
        self.quiet()
        return output

    def destroy(self):
        return self.pulumi("destroy", "--yes", "--run-program")

    def wait(self, name, condition):
        return eventually(condition, 240, 1, lambda: self.logs(name))

    def workspace(self, name):
        """The folder that holds the files of a job's workspace."""
        claim = self.wait(
            name,
            lambda: self.list("v1", "PersistentVolumeClaim", fieldSelector=f"metadata.name={name}-workspace"),
        )
        return Path(self.box.folder, "volumes", claim[0]["spec"]["volumeName"])

    def releases(self):
        return sorted(self.run("helm", "list", "--all-namespaces", "--short").split())

    def troubles(self):
        """What to look at when a test has failed."""
        commands = ("get pods -A -o wide", "get trainjobs -A", "events -A --types=Warning")
        shown = [self.run("kubectl", *command.split(), fails=None)[-6000:] for command in commands]
        return "\n".join([*shown, self.box.logs(1)])


@contextmanager
def new_stack(folder, scheduler, *parts):
    """A bare cluster, and a stack for it that is not yet deployed."""
    with cluster.running("trainer", "plain", *({scheduler} & CHARTS.keys()), *parts) as bare:
        stack = Stack(bare, folder)
        stack.data = cluster_file(scheduler)
        stack.write(stack.data, with_placeholders=False)
        stack.run("pulumi", "stack", "init", stack.stack)
        yield stack
