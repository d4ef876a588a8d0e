"""A run's init containers for `files`, as plain processes in a folder that stands for the pod's root."""

import os
import subprocess
from base64 import b64decode

from trainstack.kube import expansion
from trainstack.trainer import templates


class LocalPod:
    def __init__(self, root, runtime, config_maps):
        self.root, self.spec = root, templates.pod_specs(runtime)[0]
        self.config_maps = {each["metadata"]["name"]: each for each in config_maps}
        (root / "trainstack/code").mkdir(parents=True)

    def initialize(self, secret=None, edit=str):
        """Run the containers in turn, and return the exit status and the output. `edit` changes their scripts."""
        output = ""
        for container in self.spec["initContainers"]:
            if container["name"].startswith("trainstack-"):
                done = self._run(container, secret or {}, edit)
                output += done.stdout
                if done.returncode:
                    return done.returncode, output
        return 0, output

    def _run(self, container, secret, edit):
        volumes = {each["name"]: each for each in self.spec["volumes"]}
        for mount in container["volumeMounts"]:
            if source := volumes[mount["name"]].get("configMap"):
                folder = self.root / mount["mountPath"].lstrip("/")
                folder.mkdir(parents=True, exist_ok=True)
                for key, text in self.config_maps[source["name"]]["binaryData"].items():
                    (folder / key).write_bytes(b64decode(text))
        env = {"PATH": os.defpath, "HOME": str(self.root), "GIT_CONFIG_NOSYSTEM": "1"}
        for entry in container.get("env", ()):
            value = entry.get("value") or secret.get(entry["valueFrom"]["secretKeyRef"]["key"])
            env |= {entry["name"]: value} if value else {}
        shell, option, script, *rest = (expansion.expand(word, env.get) for word in container["command"])
        placed = [f"{self.root}{word}" if word.startswith("/trainstack/") else word for word in rest]
        words = [*os.environ.get("TRAINSTACK_SHELL", shell).split(), option, edit(script), *placed]
        return subprocess.run(words, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def at(self, mount_path):
        """What the training container has at a mount path."""
        [mount] = [
            each for each in self.spec["containers"][0]["volumeMounts"] if each["mountPath"] == mount_path
        ]
        return self.root / "trainstack/code" / mount["subPath"]
