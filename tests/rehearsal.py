"""A Pulumi project and its cluster in the sandbox, for tests."""

import json
import re
import shutil
import subprocess
import time
from contextlib import suppress

import psutil
import yaml

import builders
from trainstack.clouds import resolution
from trainstack.findings import Invalid
from trainstack.kube import documents
from trainstack.live.api import Api, find_target
from trainstack.live.snapshot import Unreachable
from trainstack.plan import plan_file
from trainstack.preflight import placeholders
from trainstack.spec.cluster import ClusterSpec

JOB_SET = "jobset.sigs.k8s.io/jobset-name"
STAGE = "jobset.sigs.k8s.io/replicatedjob-name"


def nodes_of(plan):
    return [node for pool in plan.pools.values() for node in resolution.nodes(pool)]


def eventually(condition, seconds=90, pause=0.25, describe=str):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s {describe()}"
        time.sleep(pause)
    return result


class Rehearsal:
    context = "sandbox"
    seconds_for_a_command = 900

    def __init__(self, box, folder=None, stack="test"):
        self.box, self.folder, self.stack = box, folder, stack
        self.api = Api(find_target(ClusterSpec(name=self.context, kubeconfig=str(box.kubeconfig))))

    def write(self, cluster=None, program=None, *, with_placeholders=True):
        stacks = self.folder / "stacks"
        stacks.mkdir(parents=True, exist_ok=True)
        shutil.copy(builders.ROOT / "Pulumi.yaml", self.folder)
        (stacks / "__main__.py").write_text(program or (builders.ROOT / "stacks/__main__.py").read_text())
        (stacks / f"Pulumi.{self.stack}.yaml").write_text("config:\n  trainstack:spec: stacks/cluster.yaml\n")
        (stacks / "cluster.yaml").write_text(documents.dump([cluster or {}]))
        if with_placeholders:
            plan = None
            with suppress(Invalid):
                plan = plan_file(stacks / "cluster.yaml")
            # A test may have begun an outage.
            with suppress(Unreachable):
                placeholders.make(self.box.kubeconfig, plan)
        return self

    def run(self, *words, fails=False, **options):
        """The command's output, once its exit status is as expected."""
        result = self.box.run(
            words,
            cwd=self.folder,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=self.seconds_for_a_command,
            **options,
        )
        assert fails is None or bool(result.returncode) == fails, result.stdout
        # A failed job's last lines may hold one. They come after a bar, or in JSON's quotes.
        assert not re.search(r'(?m)^[^|"\n]*Traceback', result.stdout), result.stdout
        return result.stdout

    def pulumi(self, *words, **options):
        return self.run("pulumi", *words, "-s", self.stack, "--non-interactive", **options)

    def up(self, *words, **options):
        return self.pulumi("up", "--yes", "--skip-preview", *words, **options)

    def start_up(self):
        return self.start("up", "--yes", "--skip-preview")

    def start(self, *words):
        words = ["pulumi", *words, "-s", self.stack, "--non-interactive"]
        return self.box.popen(
            words, cwd=self.folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def kill(self, process):
        """As a lost CI runner would: the engine, the program and the provider at once, without warning."""
        with suppress(psutil.NoSuchProcess):
            engine = psutil.Process(process.pid)
            for each in [engine, *engine.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.communicate()

    def recover(self):
        """Pulumi's own steps after a killed update."""
        self.pulumi("cancel", "--yes", fails=None)
        self.pulumi("refresh", "--yes", "--skip-preview", "--clear-pending-creates")

    def destroy(self, **options):
        return self.pulumi("destroy", "--yes", **options)

    def quiet(self):
        self.pulumi("preview", "--expect-no-changes")

    def steps(self):
        """What a preview would do, as sorted (operation, kind) pairs."""
        output = self.pulumi("preview", "--json")
        steps = json.loads(output[output.index("{") :])["steps"]
        return sorted(
            (step["op"], step["urn"].split("::")[2].rpartition(":")[2])
            for step in steps
            if step["op"] != "same"
        )

    def apply(self, *manifests, flags=(), **options):
        text = documents.dump(list(manifests))
        return self.run("kubectl", "apply", "--server-side", *flags, "-f", "-", input=text, **options)

    def submit(self, *jobs):
        """Trainer's webhook learns of a new runtime a moment after it is made."""

        def accepted():
            output = self.apply(*jobs, fails=None)
            assert "must be created before" in output or "rror" not in output, output
            return "rror" not in output

        eventually(accepted)

    def list(self, api_version, kind, namespace=None, **selectors):
        return list(self.api.list(api_version, kind, namespace, **selectors))

    def jobs(self, namespace=None):
        return {job["metadata"]["name"]: job for job in self.list(builders.API, "TrainJob", namespace)}

    def pods(self, name, namespace=None):
        found = self.list("v1", "Pod", namespace, labelSelector=f"{JOB_SET}={name}")
        return [pod for pod in found if not pod["metadata"].get("deletionTimestamp")]

    def running(self, name, count, namespace=None):
        """The job's running pods, once there are so many; initializers aside."""

        def ready():
            pods = [p for p in self.pods(name, namespace) if p["status"]["phase"] == "Running"]
            pods = [p for p in pods if not p["metadata"]["labels"][STAGE].endswith("initializer")]
            return pods if len(pods) == count else None

        return eventually(ready)

    def identity(self, name, namespace=None):
        """The UIDs of the TrainJob and of its pods: unchanged if the run was left alone."""
        pods = {pod["metadata"]["uid"] for pod in self.pods(name, namespace)}
        return self.jobs(namespace)[name]["metadata"]["uid"], pods

    def end(self, name, namespace=None, code=0):
        """Let the job's pods exit, and wait until Trainer has seen it."""

        def ended():
            for pod in self.pods(name, namespace):
                if pod["status"]["phase"] == "Running":
                    self.api.patch(
                        pod, {"metadata": {"annotations": {"sandbox.trainstack.dev/exit-code": str(code)}}}
                    )
            conditions = self.jobs(namespace)[name].get("status", {}).get("conditions", [])
            return any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)

        eventually(ended)

    def delete_jobs(self, *selection):
        """Delete the TrainJobs that these words of kubectl's select, and wait until all they owned is gone.

        Not in the foreground: Trainer makes a new JobSet for as long as the TrainJob is there.
        """
        self.run("kubectl", "delete", "trainjobs", *selection)
        self.wait_for_garbage_collector()

    def wait_for_garbage_collector(self):
        """Wait until no JobSet, Job, pod or Workload is left of a TrainJob that is gone."""

        def leftovers():
            owned = [
                *self.list("jobset.x-k8s.io/v1alpha2", "JobSet"),
                *self.list("batch/v1", "Job"),
                *self.list("v1", "Pod", labelSelector=JOB_SET),
                *self.list("kueue.x-k8s.io/v1beta2", "Workload"),
            ]
            uids = {each["metadata"]["uid"] for each in (*owned, *self.list(builders.API, "TrainJob"))}
            return [
                f"{each['kind']}/{each['metadata']['name']}"
                for each in owned
                for owner in each["metadata"].get("ownerReferences", ())
                if owner["uid"] not in uids
            ]

        eventually(lambda: not leftovers(), describe=leftovers)

    def token(self, name, namespace=None):
        metadata = self.jobs(namespace)[name]["metadata"]
        return f"{metadata['namespace']}/{name}@{metadata['annotations']['trainstack.dev/revision']}"

    def started(self, data):
        """Deploy the cluster file, and return each job's identity once its pods run."""
        self.write(data).up()
        for name, entry in data["jobs"].items():
            self.running(name, entry.get("numNodes", 1))
        return {name: self.identity(name) for name in data["jobs"]}

    def claims(self, namespace="research"):
        """By name, the UIDs of the claims that are not being deleted."""
        found = [claim["metadata"] for claim in self.list("v1", "PersistentVolumeClaim", namespace)]
        return {each["name"]: each["uid"] for each in found if "deletionTimestamp" not in each}

    @staticmethod
    def claim_of(pod):
        [source] = [
            v["persistentVolumeClaim"] for v in pod["spec"]["volumes"] if "persistentVolumeClaim" in v
        ]
        return source["claimName"]

    def kubeconfig_of_member(self, namespace):
        """A kubeconfig for a ServiceAccount of the namespace; its group is `system:serviceaccounts:NAMESPACE`."""
        config = yaml.safe_load(self.box.kubeconfig.read_text())
        config["users"][0]["user"] = {
            "token": self.run("kubectl", "create", "token", "default", "-n", namespace).strip()
        }
        path = self.folder / "member.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path
