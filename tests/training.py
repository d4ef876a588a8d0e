"""Jobs that really run in the sandbox, on the programs in tests/programs."""

import json
import os
import re

import builders
from builders import GPU
from rehearsal import JOB_SET, Rehearsal, eventually, nodes_of

PROGRAMS = builders.ROOT / "tests/programs"
SHARED = {"storageClass": "shared", "size": "1Gi"}
AWKWARD = 'it\'s "two"\nlines, `id` $HOME pa$$word \\'


def job(runtime, *command, gpus=1, **keys):
    """A job on two pods, in the folder of the programs."""
    return {
        "team": "research",
        "runtime": runtime,
        "numNodes": 2,
        "resourcesPerNode": {GPU: gpus},
        "files": {"/app": str(PROGRAMS)},
        "workingDir": "/app",
        "maxRestarts": 0,
        **({"command": list(command)} if command else {}),
        **keys,
    }


def mpi_job(runtime, **keys):
    """Three ranks in each pod. mpirun sets two of the variables that the pods have too."""
    env = {"TEXT": AWKWARD, "OVERRIDDEN": "the pod's", "OMPI_COMM_WORLD_RANK": "the pod's"}
    shown = [*env, "TOKEN", "FI_EFA_USE_DEVICE_RDMA", "FI_PROVIDER"]
    command = ["mpirun", "-x", "OVERRIDDEN=mpirun's", "python", "sum_mpi.py", *shown]
    return job(
        runtime, *command, gpus=3, env=env, secretEnv={"TOKEN": {"name": "keys", "key": "token"}}, **keys
    )


class Training(Rehearsal):
    @classmethod
    def start(cls, start_sandbox, folder, jobs, **options):
        """One sandbox and one `up` for all the jobs. A runtime's name starts with its recipe's."""
        data = {
            "cluster": {"name": "sandbox", "cloud": "eks"},
            "trainer": {"version": "2.2"},
            "pools": {
                "system": {"machine": "m7i.2xlarge", "nodes": 1},
                "h100": {"machine": "p5.48xlarge", "nodes": 8},
            },
            "teams": {"research": {}},
            "runtimes": {
                each["runtime"]: {"recipe": each["runtime"].partition("-")[0], "pool": "h100"}
                for each in jobs.values()
            },
            "jobs": jobs,
        }
        box = start_sandbox(nodes_of(builders.plan(data)), execute=True, **options)
        training = cls(box, folder).write(data)
        training.data = data
        placeholder = builders.manifest("v1", "Secret", "keys", {"namespace": "research"})
        training.api.patch(placeholder, {"stringData": {"token": "s3cr$t"}})
        training.up()
        return training

    def logs(self, name):
        selector = f"--selector={JOB_SET}={name}"
        return self.box.run(
            ["kubectl", "-n", "research", "logs", selector, "--tail=-1", "--ignore-errors"],
            capture_output=True,
            text=True,
        ).stdout

    def reported(self, name):
        return [json.loads(text) for text in re.findall(r"(?m)^RESULT (.*)$", self.logs(name))]

    def wait(self, name, condition):
        # Long enough to install an environment.
        return eventually(condition, 900, 1, lambda: self.logs(name))

    def ending(self, name):
        conditions = self.jobs()[name].get("status", {}).get("conditions", [])
        return next((c["type"] for c in conditions if c["type"] in ("Complete", "Failed")), None)

    def stalled(self, name, count):
        """The job's pods, once so many processes wait to be interrupted."""
        self.wait(name, lambda: len(self.reported(name)) == count or self.ending(name))
        assert not self.ending(name), self.logs(name)
        return sorted(self.pods(name), key=lambda pod: pod["metadata"]["name"])

    def results(self, name):
        """What the job's last pods reported, once it is complete."""
        assert self.wait(name, lambda: self.ending(name)) == "Complete", self.logs(name)
        return self.reported(name)

    def restarts(self, name):
        [job_set] = self.list("jobset.x-k8s.io/v1alpha2", "JobSet", fieldSelector=f"metadata.name={name}")
        return job_set["status"].get("restarts", 0)

    def evict(self, pod, **options):
        name = pod["metadata"]["name"]
        eviction = json.dumps(builders.manifest("policy/v1", "Eviction", name))
        self.run(
            "kubectl",
            "create",
            "--raw",
            f"/api/v1/namespaces/research/pods/{name}/eviction",
            "-f-",
            input=eviction,
            **options,
        )

    def assert_mpi_job(self, name, version):
        [result] = self.results(name)
        assert result["version"][0] == version
        assert [rank["host"] for rank in result["ranks"]] == [f"{name}-launcher-0-0"] * 3 + [
            f"{name}-node-0-0"
        ] * 3
        for number, rank in enumerate(result["ranks"]):
            assert (rank["sum"], rank["cores"]) == (21, len(os.sched_getaffinity(0)))
            assert rank["env"] == {
                "TEXT": AWKWARD,
                "OVERRIDDEN": "mpirun's",
                "OMPI_COMM_WORLD_RANK": str(number),
                "TOKEN": "s3cr$t",
                "FI_EFA_USE_DEVICE_RDMA": "1",
                "FI_PROVIDER": "efa",
            }
