"""trainstack schema"""

import argparse
import json

from trainstack.output import json_schema

#: The models that are items of lists, and so are written whole in one file.
_IN_LISTS = ("Taint", "EnvObject")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare nothing: `schema` takes no arguments."""


def run(args: argparse.Namespace) -> int:
    """Print the JSON Schema of a cluster file."""
    schema = json_schema.of_cluster_file()
    # An included file may hold any part of a cluster or of an entry, and keys that only hold anchors.
    del schema["required"]
    for name, model in schema["$defs"].items():
        if name not in _IN_LISTS:
            model.pop("required", None)
    schema["patternProperties"] = {r"^(x-|\.)": {}}
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2))
    return 0
