"""Find where a program in another language declares the component, so that findings can name the line.

The engine does not tell a package that. It starts it in the program's folder.
"""

import re
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from trainstack.findings import Invalid
from trainstack.kube import documents
from trainstack.kube.documents import Map
from trainstack.kube.pods import dig

_YAML_PROGRAMS = ("Main.yaml", "Pulumi.yaml", "Pulumi.yml")
_SOURCE_SUFFIXES = {".ts", ".mts", ".js", ".mjs", ".go", ".cs", ".py"}


def origin(name: str) -> tuple[str, Any]:
    """Return the file that declares the component, and the document that stands for its spec.

    In YAML that is the spec itself, with a line for each key. In other languages it is the line of the call.
    """
    return _in_yaml(name) or _in_source(name) or ("Pulumi.yaml", None)


def _in_yaml(name: str) -> tuple[str, Any] | None:
    for file in _YAML_PROGRAMS:
        with suppress(OSError, Invalid):
            for program in documents.parse(Path(file).read_bytes(), file):
                if found := _spec_in(dig(program, "resources"), name):
                    return file, found
    return None


def _spec_in(resources: Any, name: str) -> Any:
    """Return the component's `spec`, or only the resource's line where that is not written out."""
    if not isinstance(resources, Map):
        return None
    for key, resource in resources.items():
        is_ours = isinstance(resource, Map) and str(resource.get("type")).endswith(":TrainingPlatform")
        if is_ours and resource.get("name", key) == name:
            spec = dig(resource, "properties", "spec")
            return spec if isinstance(spec, Map) else SimpleNamespace(line=resources.lines[key])
    return None


def _in_source(name: str) -> tuple[str, Any] | None:
    """Find the call that has the component's name, or else the only call."""
    calls, named = [], []
    for file in sorted(Path().iterdir()):
        if file.suffix not in _SOURCE_SUFFIXES:
            continue
        with suppress(OSError):
            text = file.read_text(errors="replace")
            for call in re.finditer(r"""TrainingPlatform\(\s*(?:ctx,\s*)?(?:(["'`])(.*?)\1)?""", text):
                place = (file.name, SimpleNamespace(line=text.count("\n", 0, call.start()) + 1))
                calls.append(place)
                if call[2] == name:
                    named.append(place)
    return next((found[0] for found in (named, calls) if len(found) == 1), None)
