"""docs/tutorial.md, command by command. test_install.py has the installation, its one `bash` block."""

import os
import re
import subprocess
import sys
from pathlib import Path

from builders import ROOT

STEPS = re.findall(r"(?ms)^```(sh|console)\n(.*?)^```$", (ROOT / "docs/tutorial.md").read_text())


def pattern(shown):
    """A line of `...` stands for any lines, and `...` within a line for any text."""
    return "".join(
        r"(?:.*\n)*?"
        if line == "..."
        else ".*".join(map(re.escape, re.split(r"(?<!\.)\.{3}(?!\.)", line))) + "\n"
        for line in shown
    )


def test_the_tutorial_does_what_it_says(new_sandbox, tmp_path):
    (tmp_path / "gitconfig").write_text("[user]\nname = reader\nemail = reader@example.com\n")
    env = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "TRAINSTACK_SANDBOX_HOME": str(new_sandbox().home),
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
    }
    # Each block starts in the folder that the one before it ended in.
    last_folder = tmp_path / "last-folder"
    last_folder.write_text(str(tmp_path))
    assert len(STEPS) > 10
    for kind, text in STEPS:
        lines = text.splitlines()
        script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
        done = subprocess.run(
            ["sh", "-c", script] if kind == "console" else ["sh", "-ec", f"{text}pwd > '{last_folder}'"],
            cwd=last_folder.read_text().strip(),
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=3600 if "sandbox up" in text else 300,
        )
        printed = "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())
        if kind == "console":
            shown = [line for line in lines if not line.startswith("$ ")]
            assert re.fullmatch(pattern(shown), printed), f"{text}\nprinted\n{printed}"
        else:
            assert done.returncode == 0, f"{text}\nprinted\n{printed}"
