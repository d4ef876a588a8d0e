"""The sandbox's private copy of a stack's configuration."""

from pathlib import Path

import yaml

from .layout import write_atomically

PLACEHOLDER = "sandbox-placeholder"

# These would point the default Kubernetes provider at a real cluster.
_WITHHELD = {"kubernetes:kubeconfig", "kubernetes:cluster", "kubernetes:context"}


def private_copy(original: str, previous: str) -> str:
    """The `config` of the user's file, with the salt of the previous copy.

    The user's secrets provider and environments stay behind, so secrets cannot be read and get a placeholder.
    Working on YAML nodes keeps scalars as typed: 2.10 does not become 2.1.
    """
    entries = _entries(yaml.compose(previous), "encryptionsalt")
    for key, config in _entries(yaml.compose(original), "config"):
        if isinstance(config, yaml.MappingNode):
            kept = [(name, _without_secrets(value)) for name, value in config.value]
            config.value = [(name, value) for name, value in kept if name.value not in _WITHHELD]
            entries.append((key, config))
    text: str = yaml.serialize(yaml.MappingNode("tag:yaml.org,2002:map", entries))
    return text


def refresh(original: Path, copy: Path) -> None:
    """Copy again when the user's file has changed.

    Until then, what `pulumi config set` wrote stays.
    """
    text = original.read_text() if original.exists() else ""
    seen = copy.with_suffix(".source")
    if not (copy.exists() and seen.exists() and seen.read_text() == text):
        write_atomically(copy, private_copy(text, copy.read_text() if copy.exists() else ""))
        write_atomically(seen, text)


def _entries(node: yaml.Node | None, name: str) -> list[tuple[yaml.Node, yaml.Node]]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return [(key, value) for key, value in pairs if key.value == name]


def _without_secrets(node: yaml.Node) -> yaml.Node:
    if isinstance(node, yaml.MappingNode):
        if len(node.value) == 1 and _entries(node, "secure"):
            return yaml.ScalarNode("tag:yaml.org,2002:str", PLACEHOLDER)
        node.value = [(key, _without_secrets(value)) for key, value in node.value]
    elif isinstance(node, yaml.SequenceNode):
        node.value = [_without_secrets(item) for item in node.value]
    return node
