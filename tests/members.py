"""A team member who submits with the Kubeflow SDK and kubectl, and a platform to do it on."""

import json

import yaml
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import (
    CustomTrainerContainer,
    HuggingFaceDatasetInitializer,
    Initializer,
    TrainerClient,
)
from kubeflow.trainer.options import Name

import builders
from builders import replicated
from rehearsal import eventually
from trainstack.kube import documents

IMAGE = "example.com/train:1"


def platform(scheduler, quota=16, version="2.3", **team):
    """Three nodes with EFA, of which the team may use two; a runtime that downloads first; and another team."""
    download = replicated("dataset-initializer", "dataset-initializer")
    mount = {"name": "initializer", "mountPath": "/workspace"}
    train = replicated(
        container={"resources": builders.resources(8)},
        dependsOn=[{"name": "dataset-initializer", "status": "Complete"}],
    )
    for stage in (download, train):
        pod = stage["template"]["spec"]["template"]["spec"]
        pod["containers"][0]["volumeMounts"].append(mount)
        pod["volumes"].append({"name": "initializer", "emptyDir": {}})
    return {
        "cluster": {"name": "sandbox", "cloud": "eks"},
        "trainer": {"version": version},
        "scheduler": {"kind": scheduler},
        "pools": {
            "system": {"machine": "m7i.2xlarge", "nodes": 1},
            "h100": {"machine": "p5.48xlarge", "nodes": 3, "price": 80},
        },
        "teams": {
            "research": {
                "groups": ["system:serviceaccounts:research"],
                **({"quota": {"h100": quota}} if quota else {}),
                **team,
            },
            "other": {},
        },
        "runtimes": {
            "torch": {"pool": "h100", "recipe": "torch"},
            "staged": {"pool": "h100", "spec": builders.runtime_spec(download, train)},
        },
    }


class Member:
    """Someone of team research, with a real token."""

    def __init__(self, stack):
        self.stack = stack
        eventually(lambda: stack.list("v1", "ServiceAccount", "research"))
        self.kubeconfig = str(stack.kubeconfig_of_member("research"))
        settings = KubernetesBackendConfig(config_file=self.kubeconfig, namespace="research")
        self.sdk = TrainerClient(backend_config=settings)

    def train(self, name, runtime="torch", initializer=None, options=(), **trainer):
        """Submit with the SDK, and return the API server's words if it refuses."""

        def answer():
            try:
                container = CustomTrainerContainer(image=IMAGE, **trainer)
                self.sdk.train(runtime, initializer, container, [Name(name), *options])
            except RuntimeError as error:
                message = json.loads(error.__cause__.body)["message"]
                # Trainer's webhook learns of a new runtime a moment after it is made.
                return "must be created before" not in message and [message]
            return [None]

        return eventually(answer)[0]

    def kubectl(self, *words, **options):
        return self.stack.run("kubectl", "--kubeconfig", self.kubeconfig, "-n", "research", *words, **options)

    def file(self):
        """The stack's cluster file, with the member's credentials."""
        data = yaml.safe_load((self.stack.folder / "stacks/cluster.yaml").read_text())
        data["cluster"]["kubeconfig"] = self.kubeconfig
        (self.stack.folder / "stacks/member.yaml").write_text(documents.dump([data]))
        return "stacks/member.yaml"

    def trainstack(self, command, *words, **options):
        return self.stack.run("trainstack", command, self.file(), *words, **options)

    def status(self):
        return json.loads(self.trainstack("status", "--format", "json"))

    def try_job(self, runtime="torch", spec=None, metadata=None, output="", **trainer):
        """What kubectl says to a dry run of a TrainJob."""
        job = builders.train_job(
            metadata=metadata, spec={"runtimeRef": {"name": runtime}, **(spec or {})}, **trainer
        )
        return self.kubectl(
            "create",
            "--dry-run=server",
            f"--output={output}",
            "-f",
            "-",
            input=documents.dump([job]),
            fails=None,
        )

    def is_refused(self, words, *job, **keys):
        """Wait for a refusal: the API server takes a second to compile a new policy."""
        return eventually(
            lambda: words in self.try_job(*job, **keys), 20, describe=lambda: self.try_job(*job, **keys)
        )

    def is_taken(self, *job, **keys):
        return eventually(
            lambda: "created" in self.try_job(*job, **keys), 20, describe=lambda: self.try_job(*job, **keys)
        )


def dataset(**options):
    return Initializer(dataset=HuggingFaceDatasetInitializer("hf://owner/data", **options))


def by_name(member):
    return {job["name"]: job for job in member.status()["jobs"]}
