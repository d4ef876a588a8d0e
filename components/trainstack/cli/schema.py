"""trainstack schema"""

import argparse
import json

from trainstack.clouds import CLOUDS
from trainstack.schedulers import SCHEDULERS
from trainstack.spec import catalog
from trainstack.spec.cluster import Spec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare nothing: `schema` takes no arguments."""


def run(args: argparse.Namespace) -> int:
    """Print the JSON Schema of a cluster file."""
    schema = Spec.model_json_schema()
    models = schema["$defs"]
    models["ClusterSpec"]["properties"]["cloud"]["enum"] = list(CLOUDS)
    models["SchedulerSpec"]["properties"]["kind"]["enum"] = list(SCHEDULERS)
    models["RuntimeSpec"]["properties"]["recipe"]["enum"] = catalog.listing("runtimes")
    models["TeamSpec"]["type"] = ["object", "null"]
    # An included file may hold any part of a cluster, and keys that only hold anchors.
    del schema["required"]
    schema["patternProperties"] = {r"^(x-|\.)": {}}
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2))
    return 0
