"""Documents to objects whose fields have the types that the model expects."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from trainstack import rulebook
from trainstack.analysis import cluster
from trainstack.analysis.verdicts import UNDECIDED
from trainstack.findings import Finding, Invalid, KeyPath, Manifest, Rule, has_errors, suggest
from trainstack.kube import documents, names
from trainstack.kube.names import RUNTIME_KINDS
from trainstack.kube.schema import ANY, Fields, Mismatch, conform
from trainstack.manifests import templates
from trainstack.manifests.reading import Document
from trainstack.schedulers import SCHEDULERS
from trainstack.spec.source import INVALID_VALUE
from trainstack.trainer import schema
from trainstack.trainer.admission import SCHEMA
from trainstack.trainer.releases import RELEASES, Release

UNQUOTED = Rule(
    "unquoted-text",
    "warning",
    "Text such as 3e-4, 010 or on is unquoted. trainstack reads it as typed; kubectl does not, and the server refuses it.",
    "put it in quotes",
)

TRAINER_GROUP = "trainer.kubeflow.org"
TRAINER_KINDS = {"TrainJob": schema.train_job, **dict.fromkeys(RUNTIME_KINDS, schema.runtime)}
#: Where text that looks like a placeholder is a shell's or Kubernetes', or cannot change a verdict.
_FREE_TEXT = {
    "command",
    "args",
    "env",
    "image",
    "storageUri",
    "subPathExpr",
    "lifecycle",
    "status",
    "managedFields",
}
#: What to write in place of a field that a later Trainer dropped.
_SUCCESSORS: dict[KeyPath, str] = {
    ("spec", "podTemplateOverrides"): "use runtimePatches",
    ("spec", "labels"): "set them in a runtimePatches entry",
    ("spec", "annotations"): "set them in a runtimePatches entry",
}


@dataclass(slots=True, eq=False)
class Object:
    """A Kubernetes object of the input, with the document that it was read from."""

    document: Document
    group: str
    kind: str
    name: str
    namespace: str | None
    #: None where its shape is wrong, or too much of it is not filled in.
    manifest: Manifest | None = None
    refused: bool = False
    #: Where it has placeholders. The empty path stands for anywhere.
    unfilled: list[KeyPath] = field(default_factory=list)

    def locate(self, finding: Finding) -> Finding:
        """Give a finding about this object its file and line."""
        data, path = self.document.data, finding.path
        if path == ("metadata", "name") and not _text(data.get("metadata"), "name"):
            path = ("metadata", "generateName")
        line = documents.line_of(data, path)
        path = (*self.document.nested_at, *path)
        return replace(finding, path=path, file=self.document.file, line=line, subject=None)

    def ignores(self, rule: str) -> bool:
        """Whether the object's annotation silences the rule."""
        return rule in self.ignored

    @property
    def ignored(self) -> list[str]:
        """The rules that its annotation silences."""
        metadata = self.document.data.get("metadata")
        annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
        return (_text(annotations, names.IGNORE) or "").replace(",", " ").split()


def load(document: Document, release: Release) -> tuple[Object | None, list[Finding]]:
    """Check a document against its kind's schema, and return the object with its findings.

    A kind that has no bearing on training gives no object. The findings have no file or line yet.
    """
    data = document.data
    if data.get("kind") == "ConfigMap" and (inner := _scheduler_settings(document)):
        # Its findings would have lines of the inner text, and the scheduler is the judge of it.
        return load(inner, release)[0], []
    identity = _identify(data, release)
    if identity is None:
        return None, []
    group, kind, shape, findings = identity
    name = _name(data.get("metadata"))
    loaded = Object(document, group, kind, name or "", _text(data.get("metadata"), "namespace"))
    manifest, mismatches = conform(data, shape)
    if kind in TRAINER_KINDS and manifest:
        mismatches += _misnamed(loaded)

    loaded.unfilled = [
        mismatch.path for mismatch in mismatches if mismatch.kind in ("placeholder", "missing-part")
    ]
    if document.templated:
        loaded.unfilled += _placeholders(data, ())
    partial = document.partial or any(mismatch.kind == "missing-part" for mismatch in mismatches)
    if partial:
        loaded.unfilled.append(())
        mismatches = [mismatch for mismatch in mismatches if not mismatch.is_absence]
    findings += _findings(data, kind, release, mismatches)
    if loaded.unfilled:
        reason = document.partial or "has unexpanded placeholders"
        message = f"{kind} {reason}, so not everything can be checked"
        findings.append(UNDECIDED.at(loaded.unfilled[0], message, "check the expanded output too"))

    loaded.refused = document.refused or has_errors(findings)
    findings += _unknown_rules(loaded)
    known_kind = group != TRAINER_GROUP or kind in TRAINER_KINDS
    if (
        manifest
        and known_kind
        and not partial
        and not any(mismatch.kind == "invalid" for mismatch in mismatches)
    ):
        loaded.manifest = manifest
        if name and "metadata" in manifest:
            manifest["metadata"]["name"] = name
    return loaded, findings


def _unknown_rules(each: Object) -> Iterator[Finding]:
    for name in each.ignored:
        if name not in rulebook.rules() and not templates.has_placeholder(name):
            path = ("metadata", "annotations", names.IGNORE)
            yield INVALID_VALUE.at(path, f"there is no rule {name!r}", suggest(name, rulebook.rules()))


def _identify(data: Manifest, release: Release) -> tuple[str, str, Fields, list[Finding]] | None:
    """The group, kind and shape. A Trainer object is known by a misspelt header too, and told so."""
    folded = {key.lower(): value for key, value in data.items()}
    api_version = folded.get("apiversion", "")
    group, kind = cluster.group_and_kind({"apiVersion": api_version, "kind": folded.get("kind")})
    if kind in TRAINER_KINDS and (not group or "kubeflow" in group):
        findings = []
        if api_version != names.TRAINER_API and not templates.has_placeholder(str(api_version)):
            message = f"{kind} is not served as {api_version}" if api_version else "apiVersion is required"
            findings.append(SCHEMA.at(("apiVersion",), message, f"write {names.TRAINER_API}"))
        return TRAINER_GROUP, kind, TRAINER_KINDS[kind](release), findings
    if group == TRAINER_GROUP and folded.get("kind") is None:
        return group, "manifest", Fields({"*": ANY}), [SCHEMA.at((), "kind is required here", "add kind")]
    if group == TRAINER_GROUP:
        return group, kind, Fields({"*": ANY}), [_unknown_kind(kind, release)]
    if "kind" in data and "apiVersion" in data and (shape := cluster.shape_of(group, kind)):
        return group, kind, shape, []
    return None


def _unknown_kind(kind: str, release: Release) -> Finding:
    message = f"Trainer {release.minor} has no kind {kind!r}"
    if get_close_matches(kind[:100].lower(), [known.lower() for known in TRAINER_KINDS], cutoff=0.75):
        return SCHEMA.at(("kind",), message, suggest(kind, TRAINER_KINDS))
    return UNDECIDED.at(("kind",), f"passed over: {message}", "none, if it is of a later release")


def _text(mapping: Any, key: str) -> str | None:
    value = documents.as_typed(mapping.get(key)) if isinstance(mapping, dict) else None
    return value if isinstance(value, str) else None


def _name(metadata: Any) -> str | None:
    """The API server cuts generateName to 58 characters, and adds five."""
    prefix = _text(metadata, "generateName")
    return _text(metadata, "name") or (f"{prefix[:58]}xxxxx" if prefix else None)


def _misnamed(each: Object) -> Iterator[Mismatch]:
    """Find a missing or invalid name or namespace.

    A TrainJob's name has stricter rules, which come with its admission.
    """
    if not each.name:
        yield Mismatch("invalid", ("metadata",), "name is required here", "add name", is_absence=True)
    checks = [("namespace", each.namespace, names.DNS_LABEL)]
    if each.kind in RUNTIME_KINDS:
        checks.append(("name", each.name, names.DNS_SUBDOMAIN))
    for key, value, pattern in checks:
        if value and not pattern.fullmatch(value) and not templates.has_placeholder(value):
            remedy = "use lower-case letters, digits and inner dashes"
            yield Mismatch("invalid", ("metadata", key), f"{value!r} is not a valid {key}", remedy)


def _findings(data: Manifest, kind: str, release: Release, mismatches: list[Mismatch]) -> Iterator[Finding]:
    faults_by_release: dict[str, set[KeyPath]] = {}
    if kind in TRAINER_KINDS and any(mismatch.kind == "invalid" for mismatch in mismatches):
        for other in RELEASES.values():
            _, others = conform(data, TRAINER_KINDS[kind](other))
            faults_by_release[other.minor] = {mismatch.path for mismatch in others}
    for mismatch in mismatches:
        if mismatch.kind == "unquoted":
            yield UNQUOTED.at(mismatch.path, mismatch.message, mismatch.remedy)
        elif mismatch.kind in ("invalid", "quoted"):
            remedy = mismatch.remedy
            prefixes = {mismatch.path[:length] for length in range(len(mismatch.path) + 1)}
            takers = [minor for minor, at in faults_by_release.items() if not prefixes & at]
            # Where this release's schema takes it too, the fault is not one of releases.
            if takers and release.minor not in takers:
                instead = _SUCCESSORS.get(mismatch.path, "remove it")
                remedy = (
                    f"Trainer {release.minor} does not take this: {instead}, or pass --trainer {takers[0]}"
                )
            yield SCHEMA.at(mismatch.path, mismatch.message, remedy)


def _placeholders(value: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(value, dict):
        for key, item in value.items():
            if templates.has_placeholder(key):
                yield (*path, key)
            elif key == "annotations" and isinstance(item, dict):
                # Annotations hold prose and templates for other programs. Only a whole value counts.
                yield from ((*path, key, name) for name in item if _is_one_placeholder(item[name]))
            elif key not in _FREE_TEXT:
                yield from _placeholders(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _placeholders(item, (*path, index))
    elif isinstance(value, str) and templates.has_placeholder(value):
        yield path


def _is_one_placeholder(value: Any) -> bool:
    return names.is_placeholder(value) and not any(mark in value for mark in '\n"')


def _scheduler_settings(document: Document) -> Document | None:
    """Read a scheduler's configuration, which is YAML inside a ConfigMap."""
    for file in (scheduler.config_file for scheduler in SCHEDULERS.values() if scheduler.config_file):
        try:
            found = documents.parse(_text(document.data.get("data"), file.key) or "", document.file)
        except Invalid:
            return None
        if found and isinstance(found[0], documents.Map):
            found[0].update(apiVersion=file.api_version, kind="Configuration")
            return Document(document.file, found[0])
    return None
