"""The CPU environments that take the place of the recipes' stock images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

#: Of the images of Trainer's initializers.
_INITIALIZER_ENTRYPOINTS = [("python", "-m", f"pkg.initializers.{kind}") for kind in ("dataset", "model")]


@dataclass(frozen=True)
class Packages:
    """What is installed into an environment's prefix.

    Any change makes a new entry in the cache.
    """

    name: str
    conda: tuple[str, ...]
    #: Arguments of `pip install`, which runs after conda's packages, with the prefix first on PATH.
    pip: tuple[str, ...] = ()
    #: Imported once after the install. That tests it, and compiles what read-only containers could not.
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    """What a container finds in place of its image.

    `{prefix}` in a path or a value is the prefix.
    """

    #: The image names that it serves, as shell patterns. One without a tag matches every tag.
    patterns: tuple[str, ...]
    #: What to install, or a folder that the user has filled. Its bin/ leads PATH.
    source: Packages | Path
    #: The name and home of each user besides root, by uid.
    users: Mapping[int, tuple[str, str]] = field(default_factory=dict)
    working_dir: str = "/"
    #: The image's ENTRYPOINT and CMD. Where both are empty, a container has to state a command.
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    #: Text by path. One in the prefix only replaces a file that is there.
    files: Mapping[str, str] = field(default_factory=dict)
    #: The prefix's programs that are also in /usr/sbin.
    system_programs: tuple[str, ...] = ()

    def command_line(self, command: Sequence[str], args: Sequence[str]) -> list[str]:
        """What runs, given a container's `command` and `args`."""
        if self.entrypoint and tuple(command[-3:]) in _INITIALIZER_ENTRYPOINTS:
            # A script that goes on to the image's own entrypoint reaches what stands in for that.
            command = [*command[:-3], *self.entrypoint]
        return [*command, *args] if command else [*self.entrypoint, *(args or self.command)]


# Every stock image that has Python has pip, which a `setup` may need.
_PYTHON = ("python=3.12", "pip")

# The MPI operator's convention: user 1000, and sshd on port 2222.
_MPI = Environment(
    patterns=("mpioperator/openmpi",),
    source=Packages("mpi", (*_PYTHON, "openmpi=4.1", "openssh", "mpi4py", "numpy"), imports=("numpy",)),
    users={1000: ("mpiuser", "/home/mpiuser")},
    working_dir="/home/mpiuser",
    # Every rank would report that InfiniBand's libraries are missing.
    variables={"OMPI_MCA_mca_base_component_show_load_errors": "0"},
    files={
        # A login starts with sshd's own PATH, which has to find Open MPI's daemon in the prefix.
        "/home/mpiuser/.sshd_config": (
            "Port 2222\nHostKey /home/mpiuser/.ssh/id_rsa\nStrictModes no\nPidFile /tmp/sshd.pid\n"
            "SetEnv PATH={prefix}/bin:/usr/local/bin:/usr/bin:/bin\n"
        ),
        "{prefix}/etc/ssh_config": "Port 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
    },
    system_programs=("sshd",),
)

STOCK = (
    Environment(
        patterns=("pytorch/pytorch", "public.ecr.aws/deep-learning-containers/pytorch-training"),
        source=Packages(
            "torch",
            (*_PYTHON, "pytorch 2.* cpu_generic*", "numpy"),
            imports=("torch.distributed.run", "torch._dynamo"),
        ),
        working_dir="/workspace",
    ),
    _MPI,
    replace(
        _MPI,
        patterns=("ghcr.io/kubeflow/trainer/deepspeed-runtime",),
        source=Packages(
            "deepspeed",
            (*_PYTHON, "openmpi=4.1", "openssh", "mpi4py", "pytorch 2.10.* cpu_generic*", "numpy"),
            pip=("deepspeed==0.18.7",),
            imports=("deepspeed",),
        ),
    ),
    Environment(
        patterns=("ghcr.io/kubeflow/trainer/torchtune-trainer",),
        # The versions in Trainer's image.
        source=Packages(
            "torchtune",
            (*_PYTHON, "pytorch 2.9.* cpu_generic*", "numpy"),
            pip=("torchtune==0.6.1", "torchao==0.15.0"),
            imports=("torchtune.training",),
        ),
        working_dir="/workspace",
    ),
    Environment(
        patterns=("nvcr.io/nvidia/jax",),
        source=Packages("jax", (*_PYTHON, "jax", "jaxlib * cpu*"), imports=("jax",)),
    ),
    Environment(
        patterns=("ghcr.io/kubeflow/trainer/xgboost-runtime",),
        # The version in Trainer's image. conda-forge's workers are refused at the tracker's port.
        source=Packages(
            "xgboost", (*_PYTHON, "numpy", "scipy"), pip=("xgboost-cpu==3.0.2",), imports=("xgboost",)
        ),
        working_dir="/workspace",
    ),
    Environment(patterns=("python",), source=Packages("plain", _PYTHON), command=("python3",)),
    # It fetches the `files` that name a repository, here with this machine's git.
    Environment(patterns=("alpine/git",), source=Path("/usr"), entrypoint=("git",)),
)

BY_NAME = {each.source.name: each for each in STOCK if isinstance(each.source, Packages)}


def environment_of(image: str, own: Mapping[str, str]) -> Environment | None:
    """The environment that runs an image.

    `own` maps the user's patterns to prefixes, and comes first. A user's prefix may also be the name of a
    stock environment, such as `torch`.
    """
    stock = next((each for each in STOCK if any(matches(image, name) for name in each.patterns)), None)
    for pattern, prefix in own.items():
        if matches(image, pattern):
            return BY_NAME.get(prefix) or _in_prefix(Path(prefix), stock)
    return stock


def _in_prefix(prefix: Path, stock: Environment | None) -> Environment:
    """A user's own environment. A stock image keeps its users and files, which its recipe counts on."""
    environment = replace(stock, source=prefix) if stock else Environment((), prefix)
    entrypoint = prefix / "bin" / "entrypoint"
    return (
        replace(environment, entrypoint=(str(entrypoint),), command=())
        if entrypoint.exists()
        else environment
    )


def matches(image: str, pattern: str) -> bool:
    """Whether the pattern fits the image, with or without its digest, its tag and Docker Hub's name."""
    tagged = image.partition("@")[0]
    repository, _, tag = tagged.rpartition(":")
    untagged = repository if repository and "/" not in tag else tagged
    short_names = (name.removeprefix("docker.io/").removeprefix("library/") for name in (tagged, untagged))
    return any(fnmatchcase(name, pattern) for name in (image, tagged, untagged, *short_names))
