"""The data shipped under recipes/: machines, runtime recipes and operator charts."""

from functools import cache
from pathlib import Path
from typing import Any

from trainstack.kube import documents
from trainstack.spec.cluster import MachineSpec

_PACKAGE = Path(__file__).resolve().parents[1]
#: Inside the package in a wheel; beside `components` in a checkout.
ROOT = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parents[1] / "recipes"


@cache
def load(name: str) -> Any:
    """A shipped file by its path without the ending.

    Callers share the result and must not change it.
    """
    return documents.parse((ROOT / f"{name}.yaml").read_bytes(), f"recipes/{name}.yaml")[0]


@cache
def listing(folder: str) -> list[str]:
    """The names of the shipped files in a folder, without their ending."""
    return sorted(path.stem for path in (ROOT / folder).glob("*.yaml"))


def machine_types(cloud: str) -> dict[str, Any]:
    """A cloud's machines, unvalidated.

    A cloud without a file of its own may use any.
    """
    clouds = [cloud] if cloud in listing("machines") else listing("machines")
    return {name: entry for each in clouds for name, entry in load(f"machines/{each}")["machines"].items()}


def machine(cloud: str, name: str) -> MachineSpec | None:
    """A machine type from the cloud's catalog, or None if it is not listed."""
    entry = machine_types(cloud).get(name)
    return MachineSpec.model_validate(entry) if entry else None


def recipe(name: str) -> dict[str, Any]:
    """A runtime recipe, merged over the one that it extends."""
    own = load(f"runtimes/{name}")
    return {**recipe(own["extends"]), **own} if "extends" in own else dict(own)
