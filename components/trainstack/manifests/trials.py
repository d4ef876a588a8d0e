"""The TrainJob that a Katib Experiment makes for each trial. Follows Katib v0.19."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from trainstack.analysis.verdicts import UNDECIDED
from trainstack.findings import Finding, Invalid, KeyPath, Rule, suggest
from trainstack.kube import documents, names
from trainstack.kube.documents import Map, as_typed
from trainstack.manifests import templates
from trainstack.manifests.reading import Document

INVALID_TRIAL = Rule(
    "invalid-trial-template",
    "error",
    "Katib refuses the Experiment, or the API server refuses the TrainJob of each trial.",
    "correct the trial template",
    effect="refused",
)

_TEMPLATE: KeyPath = ("spec", "trialTemplate")
_PARAMETER = re.compile(r"\$\{trialParameters\.([^{}]+)\}")
#: A TrainJob's numbers and booleans that one may want to vary. Katib fills in a trialSpec's text as text.
_NOT_TEXT: tuple[KeyPath, ...] = (
    ("spec", "trainer", "numNodes"),
    ("spec", "trainer", "numProcPerNode"),
    ("spec", "activeDeadlineSeconds"),
)


def _at(value: Any, *path: str | int) -> Any:
    """The value under the keys of a document that has not been checked against any shape."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return as_typed(value)


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _located(document: Document, finding: Finding) -> Finding:
    line = documents.line_of(document.data, finding.path)
    return replace(finding, path=(*document.nested_at, *finding.path), file=document.file, line=line)


def of(given: list[Document]) -> Iterator[tuple[Document | None, list[Finding]]]:
    """Make one trial's TrainJob of each Experiment that runs them, and find the faults of its template."""
    for experiment in given:
        data = experiment.data
        if data.get("kind") != "Experiment" or not str(data.get("apiVersion")).startswith("kubeflow.org/"):
            continue
        template = _template(experiment, given)
        if isinstance(template, Finding):
            yield None, [_located(experiment, template)]
        elif template and template.data.get("kind") == "TrainJob":
            is_whole = not (experiment.partial or template.partial)
            faults = list(_faults(experiment, template)) if is_whole else []
            yield replace(template, data=_named(template.data, data), refused=bool(faults)), faults


def _template(experiment: Document, given: Iterable[Document]) -> Document | Finding | None:
    """The trial's manifest, from the Experiment itself or from the ConfigMap that it names."""
    spec = _at(experiment.data, *_TEMPLATE, "trialSpec")
    if isinstance(spec, Map):
        return replace(experiment, data=spec, templated=True, nested_at=(*_TEMPLATE, "trialSpec"))
    source = _at(experiment.data, *_TEMPLATE, "configMap")
    if not isinstance(source, dict):
        return None
    name, key = _at(source, "configMapName"), str(_at(source, "templatePath"))
    for each in given:
        data = each.data
        is_named = data.get("kind") == "ConfigMap" and _at(data, "metadata", "name") == name
        is_there = is_named and _at(data, "metadata", "namespace") in (
            None,
            _at(source, "configMapNamespace"),
        )
        if not is_there or not isinstance(text := _at(data, "data", key), str):
            continue
        # Blank lines give the text of a block the lines that it has in its file.
        if parsed := _parse("\n" * data["data"].lines[key] + text, each.file):
            return replace(each, data=parsed, templated=True, nested_at=("data", key))
    message = f"the trial template {key} of ConfigMap {name} was not given, or is not YAML"
    return UNDECIDED.at((*_TEMPLATE, "configMap"), message, "pass that ConfigMap too")


def _parse(text: str, file: str) -> Map | None:
    # Inside brackets, YAML cannot hold a parameter's braces until Katib has filled it in.
    for attempt in (text, templates.mask(text)[0]):
        try:
            return next((each for each in documents.parse(attempt, file) if isinstance(each, Map)), None)
        except Invalid:
            continue
    return None


def _copy(mapping: Any, line: int) -> Map:
    copy = Map(mapping if isinstance(mapping, Map) else {})
    copy.line, copy.lines = getattr(mapping, "line", line), dict(getattr(mapping, "lines", {}))
    return copy


def _named(template: Map, experiment: Map) -> Map:
    """A trial has its Experiment's namespace, and its name with eight more characters."""
    job = _copy(template, template.line)
    job["metadata"] = metadata = _copy(template.get("metadata"), template.line)
    name = _at(experiment, "metadata", "name") or f"{_at(experiment, 'metadata', 'generateName') or ''}xxxxx"
    metadata.update(name=f"{name}-xxxxxxxx", namespace=_at(experiment, "metadata", "namespace"))
    if ignored := _at(experiment, "metadata", "annotations", names.IGNORE):
        metadata["annotations"] = annotations = _copy(metadata.get("annotations"), template.line)
        annotations[names.IGNORE] = f"{ignored},{annotations.get(names.IGNORE, '')}"
    return job


def _texts(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in children:
            yield from _texts(key, (*path, key))
            yield from _texts(item, (*path, key))


def _faults(experiment: Document, template: Document) -> Iterator[Finding]:
    for fault in _faults_of_template(experiment, template):
        yield _located(template, fault)
    texts = [text for _, text in _texts(template.data)]
    used = {name for text in texts for name in _PARAMETER.findall(text)}
    is_masked = any(names.UNEXPANDED in text for text in texts)
    searched = [str(_at(each, "name")) for each in _items(_at(experiment.data, "spec", "parameters"))]
    for index, parameter in enumerate(_items(_at(experiment.data, *_TEMPLATE, "trialParameters"))):
        path = (*_TEMPLATE, "trialParameters", index)
        name, reference = str(_at(parameter, "name")), str(_at(parameter, "reference"))
        if name not in used and not is_masked and not templates.is_unfilled(name):
            message = f"the trial template does not use the parameter {name}"
            remedy = f"write ${{trialParameters.{name}}} in it, or remove the parameter"
            yield _located(experiment, INVALID_TRIAL.at((*path, "name"), message, remedy))
        # A reference such as ${trialSpec.Name} is to the trial itself.
        if (
            searched
            and reference not in searched
            and not any(map(templates.is_unfilled, (reference, *searched)))
        ):
            message = f"spec.parameters has no {reference!r}"
            yield _located(
                experiment, INVALID_TRIAL.at((*path, "reference"), message, suggest(reference, searched))
            )


def _faults_of_template(experiment: Document, template: Document) -> Iterator[Finding]:
    declared = [
        str(_at(each, "name")) for each in _items(_at(experiment.data, *_TEMPLATE, "trialParameters"))
    ]
    for key in ("name", "namespace"):
        if _at(template.data, "metadata", key):
            yield INVALID_TRIAL.at(("metadata", key), f"Katib sets each trial's {key} itself", "remove it")
    is_inline = template.nested_at[:2] == _TEMPLATE
    for path, text in _texts(template.data):
        for name in _PARAMETER.findall(text):
            if name not in declared and not any(map(templates.is_unfilled, declared)):
                yield INVALID_TRIAL.at(path, f"trialParameters has no {name!r}", suggest(name, declared))
            elif is_inline and path in _NOT_TEXT:
                message = f"Katib fills a trialSpec in with text, and {path[-1]} takes a number"
                remedy = "write a number, or move the template into a ConfigMap and leave this unquoted"
                yield INVALID_TRIAL.at(path, message, remedy)
