"""Amend a chart's manifests, so that Helm can upgrade and uninstall the release without harm.

This is Helm's post-renderer. It edits YAML nodes and not values: Helm and Python do not read every scalar
alike, and a node keeps its spelling.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

#: The last line of every amended manifest. It tells our records among Helm's, even a pending one.
CLOSING_LINE = "# Rendered for trainstack\n"
_KEEP = ("metadata", "annotations", "helm.sh/resource-policy")
_CHECKSUM = ("spec", "template", "metadata", "annotations", "trainstack.dev/config-checksum")
_SEPARATOR = re.compile(r"^(---(?:[ \t]+#[^\n]*)?[ \t\r]*\n)", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:#[^\n]*\n)*")


def amend(manifests: str) -> str:
    """Return the manifests with our amendments. Amending them again changes nothing."""
    texts = _SEPARATOR.split(manifests.removesuffix(CLOSING_LINE))
    # Every second text is a separator.
    documents = {index: yaml.compose(texts[index], yaml.CSafeLoader) for index in range(0, len(texts), 2)}
    objects = {index: each for index, each in documents.items() if each}
    config_maps = {
        _text(each, "metadata", "name"): each
        for each in objects.values()
        if _text(each, "kind") == "ConfigMap"
    }
    for index, original in objects.items():
        if (amended := _amended(original, config_maps)) is not original:
            comments = _LEADING_COMMENTS.match(texts[index])
            texts[index] = (comments[0] if comments else "") + _written(amended)
    return "".join(texts).removesuffix("\n") + "\n" + CLOSING_LINE


def _amended(node: Node, config_maps: Mapping[str, Node]) -> Node:
    match _text(node, "kind"):
        case "CustomResourceDefinition":
            # Deleting a CRD deletes all its objects.
            return _with(node, _KEEP, "keep")
        case "ClusterRole" if isinstance(_at(node, "aggregationRule"), MappingNode):
            # Kubernetes writes the role again while its parts are deleted, and Helm would wait for it to go.
            return _with(node, _KEEP, "keep")
        case "Secret" if _awaits_certificate(node):
            # Each upgrade would write the empty values over the certificate that the operator has made.
            return _without(node, "data")
        case "Deployment":
            # Most controllers read their configuration only when they start.
            names = sorted(set(_config_map_names(_at(node, "spec", "template"))) & set(config_maps))
            contents = [_at(config_maps[name], key) for name in names for key in ("data", "binaryData")]
            if settings := "".join(_written(each) for each in contents if each):
                return _with(node, _CHECKSUM, hashlib.sha256(settings.encode()).hexdigest())
    return node


def _awaits_certificate(secret: Node) -> bool:
    """Whether a Secret has only empty values, for a certificate. One with a type must have its keys."""
    keys = [key.value for key, _ in _entries(_at(secret, "data"))]
    return (
        _text(secret, "type") in ("", "Opaque")
        and any(key.endswith((".crt", ".pem")) for key in keys)
        and not any(_text(secret, "data", key) for key in keys)
    )


def _config_map_names(node: Node | None) -> Iterator[str]:
    """The ConfigMaps that a pod mounts, or takes variables from."""
    for item in node.value if isinstance(node, SequenceNode) else ():
        yield from _config_map_names(item)
    for key, value in _entries(node):
        if key.value in ("configMap", "configMapRef", "configMapKeyRef"):
            yield _text(value, "name")
        yield from _config_map_names(value)


def _entries(node: Node | None) -> list[tuple[Node, Node]]:
    return node.value if isinstance(node, MappingNode) else []


def _at(node: Node | None, *path: str) -> Node | None:
    for step in path:
        # Of a key that is given twice, Helm takes the last.
        node = next((value for key, value in reversed(_entries(node)) if key.value == step), None)
    return node


def _text(node: Node | None, *path: str) -> str:
    found = _at(node, *path)
    return str(found.value) if isinstance(found, ScalarNode) else ""


def _without(node: Node | None, name: str) -> MappingNode:
    return MappingNode("tag:yaml.org,2002:map", [each for each in _entries(node) if each[0].value != name])


def _with(node: Node | None, path: tuple[str, ...], text: str) -> Node:
    """Copy a node, with the text at the path. A copy, since an alias may share what is on the way."""
    if not path:
        return ScalarNode("tag:yaml.org,2002:str", text, style='"')
    copy = _without(node, path[0])
    copy.value.append(
        (ScalarNode("tag:yaml.org,2002:str", path[0]), _with(_at(node, path[0]), path[1:], text))
    )
    return copy


def _written(node: Node) -> str:
    return str(yaml.serialize(node, Dumper=yaml.CSafeDumper, width=2**30, allow_unicode=True))
