"""A stack of a Pulumi project, as its files describe it."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trainstack.findings import BadValue, suggest
from trainstack.kube import documents
from trainstack.kube.pods import value_at
from trainstack.spec import revision
from trainstack.spec.committed import git_environment


@dataclass(frozen=True)
class ProjectStack:
    """A stack whose `trainstack:spec` names a cluster file."""

    #: The folder of Pulumi.yaml.
    root: Path
    project: str
    name: str
    file: Path
    #: What Pulumi.yaml and Pulumi.STACK.yaml hold.
    project_settings: Any
    settings: Any

    @classmethod
    def find(cls, root: Path, name: str) -> Self:
        """Read a stack of the project in a folder. Raises BadValue, Invalid and OSError."""
        if not (root / "Pulumi.yaml").is_file():
            raise BadValue("there is no Pulumi.yaml here", "run this in the project's folder")
        project = read_settings(root / "Pulumi.yaml")
        configs = stack_files(root)
        if name not in configs:
            raise BadValue(f"the project has no Pulumi.{name}.yaml", suggest(name, configs))
        settings = read_settings(configs[name])
        spec = value_at(settings, ["config", "trainstack:spec"])
        if not isinstance(spec, str):
            raise BadValue(f"{configs[name]} names no cluster file", "set `trainstack:spec` under `config`")
        return cls(root, str(value_at(project, ["name"])), name, root / spec, project, settings)

    @property
    def label(self) -> str:
        """A name for the stack's own objects on the cluster, which no other stack's is."""
        readable = re.sub("[^a-z0-9]+", "-", self.name.lower())[:30].strip("-")
        return f"{readable}-{revision.digest([self.project, self.name])[:6]}".lstrip("-")

    def commit(self) -> str | None:
        """The commit that is checked out; None if there is none, or if the files differ from it."""
        answers = [
            subprocess.run(
                ["git", *words], cwd=self.root, env=git_environment(), capture_output=True, text=True
            )
            for words in (("rev-parse", "HEAD"), ("status", "--porcelain"))
        ]
        head, changes = answers
        return None if head.returncode or changes.returncode or changes.stdout else head.stdout.strip()


def read_settings(path: Path) -> Any:
    """Read one of Pulumi's files. Raises Invalid and OSError."""
    return next(iter(documents.parse(path.read_bytes(), str(path))), None)


def settings_folder(root: Path) -> Path:
    """The folder of a project's Pulumi.STACK.yaml files."""
    return root / str(value_at(read_settings(root / "Pulumi.yaml"), ["stackConfigDir"]) or "")


def stack_files(root: Path) -> dict[str, Path]:
    """By stack, its Pulumi.STACK.yaml."""
    found = sorted(settings_folder(root).glob("Pulumi.*.yaml"))
    return {each.name.removeprefix("Pulumi.").removesuffix(".yaml"): each for each in found}
