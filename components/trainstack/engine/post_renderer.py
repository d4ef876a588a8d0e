"""The executable that Helm runs as its post-renderer.

Helm passes it no arguments and no virtual environment, so it is a script that names this machine's Python.
Its path is an input of each release, and is relative to the project so that every machine has the same.
"""

import os
import shlex
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

import pulumi

_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json")
_CODE = (
    "import sys; from trainstack.operators.post_render import amend; "
    "sys.stdout.buffer.write(amend(sys.stdin.buffer.read().decode()).encode())"
)


def project_root() -> Path | None:
    """The Pulumi project's folder, if this program runs inside it, as the provider then does too."""
    # Pulumi tells a package no root, and starts it in the program's folder.
    root = Path(pulumi.get_root_directory() or ".").resolve()
    is_project = any((root / name).is_file() for name in _PROJECT_FILES)
    return root if is_project and Path().resolve().is_relative_to(root) else None


def path() -> Path:
    """Where the script is written: in the project, or in the user's cache if there is none to write in."""
    if root := project_root():
        folder = root / ".trainstack"
        # Another user may have made the folder, as root does in a container.
        if os.access(folder if folder.exists() else root, os.W_OK):
            return folder / "post-render"
    import platformdirs

    return platformdirs.user_cache_path("trainstack") / "helm" / "post-render"


def write(script: Path) -> None:
    """Write the script, in a folder that git ignores."""
    packages = os.pathsep.join(map(os.path.abspath, sys.path))
    command = shlex.join([sys.executable, "-P", "-c", _CODE])
    script.parent.mkdir(parents=True, exist_ok=True)
    (script.parent / ".gitignore").write_text("*\n")
    # Another stack's Helm may be running the old one.
    with NamedTemporaryFile("w", dir=script.parent, delete=False) as new:
        new.write(f"#!/bin/sh\nexport PYTHONPATH={shlex.quote(packages)}\nexec {command}\n")
    os.chmod(new.name, 0o755)
    os.replace(new.name, script)
