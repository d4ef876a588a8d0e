"""Every rule, for the reference page and for checking names that users give."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module

from trainstack.findings import Rule

#: The packages that declare rules.
_PACKAGES = (
    *("kube", "trainer", "spec", "clouds", "runtimes", "schedulers", "operators"),
    *("analysis", "plan", "manifests", "runs", "preflight", "review", "one_off"),
)


def declared_in(package: str) -> Iterator[Rule]:
    """The rules that a package's modules hold as constants, imported ones too."""
    root = import_module(f"trainstack.{package}")
    for module in pkgutil.walk_packages(root.__path__, f"{root.__name__}."):
        yield from (value for value in vars(import_module(module.name)).values() if isinstance(value, Rule))


@cache
def rules() -> dict[str, Rule]:
    """Every rule, by name."""
    return {rule.name: rule for package in _PACKAGES for rule in declared_in(package)}
