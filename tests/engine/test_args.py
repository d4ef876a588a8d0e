"""The components' arguments are typed: mypy accepts what the manual shows, and refuses mistakes."""

import re
import subprocess
import sys

from builders import ROOT, tool

CALLS = """
from typing import assert_type
import pulumi
import trainstack
from trainstack import GpuPool, Scheduler, Team, TrainingPlatform, TrainingRuntime, TrainJob

text = pulumi.Output.from_input("x")
words, variables = ["a"], {"A": "b"}
pool = GpuPool("p", machine=text, nodes=1, taints=[{"key": "k", "effect": "NoSchedule"}], node_group={"roleArn": text})
team = Team("t", quota={"p": 8}, create_namespace=False)
main = Scheduler("s", cluster={"name": text}, pools=[pool], teams=[team], kind="kueue", podsReadyTimeout="1h")
torch = TrainingRuntime("r", scheduler=main, pool=pool, recipe="torch", command=words, env=variables)
job = TrainJob("j", team=team, runtime=torch, numNodes=2, args=["--lr", 0.1, text], env={"A": text, "B": 1})
TrainJob("j", team=team, runtime=torch, setup=text, files={"/a": "a", "/b": {"path": text, "exclude": ["c"]}})
TrainJob("j", team=team, runtime=torch, files={"/a": {"git": "u", "commit": text, "secret_ref": {"name": "s"}}})
platform = TrainingPlatform("p", {"cluster": {"name": "c"}, "jobs": {"j": {"team": "t", "runtime": "r"}}})
assert_type(job.pods, int)
assert_type(job.job_name, pulumi.Output[str])
assert_type(team.namespace_name, pulumi.Output[str])
assert_type(platform.jobs["j"]["gpus"], int)
assert_type(platform.provider, pulumi.ProviderResource)

GpuPool("p", nodes=1, tains=["a:NoSchedule"])  # refused
GpuPool("p", machine="m")  # refused
GpuPool("p", nodes=1, node_group={"disk": 1})  # refused
Team("t", quota={"p": "many"})  # refused
Scheduler("s", cluster={"name": "c"}, pools=[], teams=[], kind="kew")  # refused
Scheduler("s", cluster={"name": "c", "clod": "eks"}, pools=[], teams=[])  # refused
Scheduler("s", cluster={"name": "c"}, pools=[], teams=[], jobs={})  # refused
TrainingRuntime("r", scheduler=main, pool="p")  # refused
TrainJob("j", team=team, runtime=torch, command=7)  # refused
TrainJob("j", team=team, runtime=torch, initializer={"model": {"uri": "x"}})  # refused
TrainJob("j", team=team, runtime=torch, files={"/a": {"git": "u", "branch": "main"}})  # refused
TrainingPlatform("p", {"cluster": {"name": "c", "clod": "eks"}})  # refused
platform.jobs["j"]["gpu"]  # refused
trainstack.Job  # refused
"""


def test_the_types_are_those_of_the_models():
    assert (ROOT / "components/trainstack/args.py").read_text() == tool("write_args").source(), (
        "run `make args`"
    )


def released(path):
    words = ["git", "-C", ROOT, "show", f"321e5ef:{path}"]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def test_mypy_refuses_the_mistakes_and_nothing_else(tmp_path):
    manuals = released("docs/components.md") + (ROOT / "docs/components.md").read_text()
    programs = [
        CALLS,
        released("examples/by-hand/__main__.py"),
        (ROOT / "examples/by-hand/__main__.py").read_text(),
        "# mypy: disable-error-code=import-not-found\n" + (ROOT / "examples/eks/__main__.py").read_text(),
        *re.findall(r"(?ms)^```python\n(.*?)^```$", manuals),
    ]
    files = [tmp_path / f"program{index}.py" for index in range(len(programs))]
    for file, text in zip(files, programs, strict=True):
        file.write_text(text)
    words = [sys.executable, "-m", "mypy", *files, "components/trainstack/__init__.py"]
    output = subprocess.run(words, cwd=ROOT, capture_output=True, text=True).stdout
    refused = {("0", str(number)) for number, line in enumerate(CALLS.split("\n"), 1) if "# refused" in line}
    assert set(re.findall(r"program(\d+)\.py:(\d+): error", output)) == refused, output
