"""Documents to objects whose fields have the types that the model expects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from trainstack.checking.reading import Document
from trainstack.core import cluster, documents, names, shapes
from trainstack.core.analysis import UNDECIDED
from trainstack.core.findings import Finding, Invalid, KeyPath, Manifest, Rule, suggest
from trainstack.core.shapes import Fields, Misfit
from trainstack.core.trainer import schema
from trainstack.core.trainer.admission import SCHEMA
from trainstack.core.trainer.releases import RELEASES, Release

UNQUOTED = Rule(
    "unquoted-text",
    "warning",
    "Text such as 3e-4, 010 or on is unquoted. trainstack reads it as typed; kubectl does not, and the server refuses it.",
    "put it in quotes",
)
RULES = [UNQUOTED]

TRAINER_GROUP = "trainer.kubeflow.org"
TRAINER_KINDS = {
    "TrainJob": schema.train_job,
    "TrainingRuntime": schema.runtime,
    "ClusterTrainingRuntime": schema.runtime,
}
#: Where text that looks like a placeholder is a shell's, or cannot change a verdict.
_FREE_TEXT = (
    "command",
    "args",
    "env",
    "image",
    "storageUri",
    "lifecycle",
    "generateName",
    "status",
    "managedFields",
)


@dataclass(slots=True, eq=False)
class Object:
    document: Document
    group: str
    kind: str
    name: str
    namespace: str | None
    #: None where the server would refuse it, or too much of it is not filled in.
    manifest: Manifest | None
    refused: bool = False
    #: Some of its values are placeholders.
    unsure: bool = False

    def locate(self, finding: Finding) -> Finding:
        line = documents.line_of(self.document.data, finding.path)
        return replace(finding, file=self.document.file, line=line, subject=None)

    def ignores(self, rule: str) -> bool:
        metadata = self.document.data.get("metadata")
        annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
        return (
            isinstance(annotations, dict)
            and rule in str(annotations.get(names.IGNORE)).replace(",", " ").split()
        )


def load(document: Document, release: Release) -> tuple[Object | None, list[Finding]]:
    """No object for a kind that has no bearing on training. Findings are not yet located."""
    data = document.data
    if data.get("kind") == "ConfigMap" and (inner := _kueue_settings(document)):
        return load(inner, release)
    folded = {key.lower(): value for key, value in data.items()}
    group, kind = cluster.group_and_kind(
        {"apiVersion": folded.get("apiversion", ""), "kind": folded.get("kind")}
    )
    findings = []
    if group == TRAINER_GROUP or (kind in TRAINER_KINDS and (not group or "kubeflow" in group)):
        if kind not in TRAINER_KINDS:
            findings.append(
                SCHEMA.at(("kind",), f"Trainer has no kind {kind!r}", suggest(kind, TRAINER_KINDS))
            )
        elif folded.get("apiversion") != names.TRAINER_API:
            findings.append(
                SCHEMA.at(("apiVersion",), f"{kind} is not served there", f"write {names.TRAINER_API}")
            )
        group, shape = (
            TRAINER_GROUP,
            TRAINER_KINDS[kind](release) if kind in TRAINER_KINDS else Fields(open=True),
        )
    elif (group, kind) in cluster.SHAPES and "kind" in data and "apiVersion" in data:
        shape = cluster.SHAPES[group, kind]
    else:
        return None, []
    manifest, misfits = shapes.conform(data, shape)
    metadata = data.get("metadata") if isinstance(data.get("metadata"), dict) else {}
    prefix = _text(metadata, "generateName")
    name = _text(metadata, "name") or (f"{prefix}xxxxx" if prefix else None)
    if not name and group == TRAINER_GROUP and manifest:
        misfits.append(Misfit("invalid", ("metadata",), "name is required here", "add name"))
    gaps = [misfit.path for misfit in misfits if misfit.kind in ("placeholder", "missing-part")]
    gaps += _placeholders(data, ()) if document.templated else ()
    partial = document.partial or any(misfit.kind == "missing-part" for misfit in misfits)
    findings += _findings(
        data, kind, release, [m for m in misfits if not (partial and "is required" in m.message)]
    )
    unusable = (
        partial
        or any(misfit.kind == "invalid" for misfit in misfits)
        or kind not in (*TRAINER_KINDS, *(k for _, k in cluster.SHAPES))
    )
    if gaps or partial:
        message = f"{kind} {name or ''} has unexpanded placeholders, so not everything can be checked"
        findings.append(UNDECIDED.at(gaps[0] if gaps else (), message, "check the expanded output too"))
    if manifest and name and not unusable and "metadata" in manifest:
        manifest["metadata"]["name"] = name
    refused = any(finding.severity == "error" for finding in findings)
    loaded = Object(
        document,
        group,
        kind,
        name or "",
        _text(metadata, "namespace"),
        None if unusable else manifest,
        refused,
        bool(gaps or partial),
    )
    return loaded, findings


def _text(mapping: Any, key: str) -> str | None:
    value = documents.as_typed(mapping.get(key))
    return value if isinstance(value, str) else None


def _findings(data: Manifest, kind: str, release: Release, misfits: list[Misfit]) -> Iterator[Finding]:
    elsewhere: dict[str, set[KeyPath]] = {}
    if kind in TRAINER_KINDS and any(misfit.kind == "invalid" for misfit in misfits):
        for other in RELEASES.values():
            if other is not release:
                elsewhere[other.minor] = {m.path for m in shapes.conform(data, TRAINER_KINDS[kind](other))[1]}
    for misfit in misfits:
        if misfit.kind == "unquoted":
            yield UNQUOTED.at(misfit.path, misfit.message, misfit.remedy)
        elif misfit.kind in ("invalid", "quoted"):
            prefixes = {misfit.path[:n] for n in range(len(misfit.path) + 1)}
            fine = [minor for minor, paths in elsewhere.items() if not prefixes & paths]
            remedy = (
                f"Trainer {release.minor} does not take this, and {fine[0]} does: remove it, or pass --trainer {fine[0]}"
                if fine
                else misfit.remedy
            )
            yield SCHEMA.at(misfit.path, misfit.message, remedy)


def _placeholders(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key not in _FREE_TEXT and (*path, key) not in (
                ("metadata", "name"),
                ("metadata", "annotations"),
            ):
                yield from [(*path, key)] if names.is_placeholder(key) else _placeholders(item, (*path, key))
    elif names.is_placeholder(value):
        yield path


def _kueue_settings(document: Document) -> Document | None:
    """Kueue's configuration, which can exempt resources from quota, is YAML inside a ConfigMap."""
    entries = document.data.get("data")
    text = entries.get("controller_manager_config.yaml") if isinstance(entries, dict) else None
    try:
        inner = documents.parse(text, document.file) if isinstance(text, str) else []
    except Invalid:
        return None
    is_settings = inner and isinstance(inner[0], documents.Map) and inner[0].get("kind") == "Configuration"
    return Document(document.file, inner[0]) if is_settings else None
