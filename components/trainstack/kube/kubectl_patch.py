"""Strategic merge patches of a pod spec, by the schema's merge keys.

Two things differ from kubectl. New items of a list come last, so that a variable can refer to earlier
ones. And a new source for a variable, a volume or a claim displaces the old one, where kubectl would keep
both and the API server refuse them.
"""

from typing import Any

from trainstack.findings import KeyPath, Manifest, suggest
from trainstack.kube import schema
from trainstack.kube.documents import as_typed
from trainstack.kube.schema import INT32, INT64, INT_OR_TEXT, TEXT, Conformer, Fields, ListOf, Mismatch, Shape

_PATCH, _RETAIN, _ORDER = "$patch", "$retainKeys", "$setElementOrder/"
_REPLACE_LIST = {_PATCH: "replace"}
#: Types that hold one source, besides a name.
_ONE_SOURCE = ("EnvVar", "EnvVarSource", "PodResourceClaim", "Volume")


def read(written: Manifest) -> tuple[Manifest, list[Mismatch]]:
    """Check a pod spec patch against the schema, and return a clean copy with the mismatches.

    Unlike in `conform`, nulls and directives stay, and only merge keys are required.
    """
    reader = _PatchReader()
    return reader.read(written, "PodSpec", ()), reader.mismatches


class _PatchReader(Conformer):
    def mapping(self, value: Manifest, shape: Fields, path: KeyPath) -> Manifest:
        plain = {key: item for key, item in value.items() if not key.startswith("$")}
        result = self.fields(plain, shape, path)
        result |= {key: None for key, item in plain.items() if item is None and shape.of(key)}
        for key in [key for key in value if key not in plain]:
            if (directive := self._directive(key, value, shape, (*path, key))) is not None:
                result[key] = directive
        return result

    def _directive(self, key: str, patch: Manifest, shape: Fields, path: KeyPath) -> Any:
        value, ordered = patch[key], shape.shapes.get(key.removeprefix(_ORDER))
        if key == _PATCH:
            if value in ("replace", "delete"):
                return value
            self.refuse(
                path, "$patch is either replace or delete", "write one of those, or remove it to merge"
            )
        elif key == _RETAIN:
            kept = self.read(value, ListOf(TEXT), path) or []
            lost = [
                name for name in patch if name[:1] != "$" and patch[name] is not None and name not in kept
            ]
            if not lost:
                return kept
            self.refuse(path, f"the patch sets {lost[0]}, which $retainKeys leaves out", "list it there")
        elif isinstance(ordered, ListOf) and ordered.merge_key:
            return self.read(value, ordered, path)
        elif key.startswith((_ORDER, "$deleteFromPrimitiveList/")):
            self.refuse(path, f"{key} names no list that is merged", "remove it, and write the whole list")
        else:
            self.refuse(path, f"unknown directive {key!r}", suggest(key, (_PATCH, _RETAIN, _ORDER)))
        return None

    def sequence(self, value: list[Any], shape: ListOf, path: KeyPath, embedded: bool) -> list[Any]:
        items = []
        for index, written in enumerate(value):
            item = self.read(written, shape.item, (*path, index), embedded)
            if item == _REPLACE_LIST:
                items.append(item)
            elif isinstance(item, dict) and (fault := _item_fault(item, written, shape)):
                self.refuse((*path, index), *fault)
            elif item is not None and (not shape.merge_key or shape.merge_key in item):
                items.append(item)
        return items


def _item_fault(item: Manifest, written: Manifest, shape: ListOf) -> tuple[str, str] | None:
    if item.get(_PATCH) == "replace":
        return "in a list, $patch: replace stands for the whole list", "make it an item of its own"
    if _PATCH in item and not shape.merge_key:
        return "this list has no merge key, so a patch replaces it whole", "list the items to keep"
    if shape.merge_key and written.get(shape.merge_key) is None:
        return f"{shape.merge_key} is required here", f"add {shape.merge_key}"
    return None


def apply(pod: Manifest, patch: Manifest) -> Manifest:
    """Apply a patch from `read` to a pod spec.

    What the patch leaves alone is shared with `pod`. A required field that is missing afterwards is empty, as
    Kubernetes decodes it; validation judges that.
    """
    return _merge_mapping(pod, patch, schema.named("PodSpec"))


def _merge(base: Any, patch: Any, shape: Shape) -> Any:
    shape = schema.resolve(shape)
    if isinstance(shape, Fields):
        return _merge_mapping(base or {}, patch, shape)
    if isinstance(shape, ListOf):
        return _merge_list(base or [], patch, shape)
    return patch


def _merge_mapping(base: Manifest, patch: Manifest, shape: Fields) -> Manifest:
    changes = {key: value for key, value in patch.items() if not key.startswith("$")}
    sets_source = shape.name in _ONE_SOURCE and any(
        changes[key] is not None for key in changes.keys() - {"name"}
    )
    if _PATCH in patch:
        # Both `replace` and `delete` drop the base.
        merged = {}
    else:
        kept = patch.get(_RETAIN, changes if sets_source else base)
        merged = {key: value for key, value in base.items() if key in kept}
    if patch.get(_PATCH) == "delete":
        changes = {}
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value, shape.of(key) or TEXT)
    for key, inner in shape.shapes.items():
        if _ORDER + key in patch and key in merged and isinstance(inner, ListOf):
            merged[key] = _in_order(merged[key], patch[_ORDER + key], str(inner.merge_key))
    return merged | {key: _empty(shape.shapes[key]) for key in shape.required if key not in merged}


def _merge_list(base: list[Any], patch: list[Any], shape: ListOf) -> list[Any]:
    given = [item for item in patch if item != _REPLACE_LIST]
    key = shape.merge_key
    if key is None:
        return [_merge(None, item, shape.item) for item in given]
    deleted = {item[key] for item in given if _PATCH in item}
    items = [] if _REPLACE_LIST in patch else [item for item in base if item.get(key) not in deleted]
    # Only the base's items are looked up: a patch may add two ports of one number, for TCP and UDP.
    positions = {item.get(key): index for index, item in reversed(list(enumerate(items)))}
    for item in given:
        if _PATCH in item:
            continue
        if (index := positions.get(item[key])) is None:
            items.append(_merge(None, item, shape.item))
        else:
            items[index] = _merge(items[index], item, shape.item)
    return items


def _in_order(items: list[Manifest], order: list[Manifest], key: str) -> list[Manifest]:
    """The items that `order` names, in that order, and then the rest."""
    ranks = {item.get(key): rank for rank, item in enumerate(order)}
    return sorted(items, key=lambda item: ranks.get(item.get(key), len(order)))


def _empty(shape: Shape) -> Any:
    shape = schema.resolve(shape)
    if isinstance(shape, Fields):
        return _merge_mapping({}, {}, shape)
    if isinstance(shape, ListOf):
        return []
    return 0 if shape in (INT32, INT64, INT_OR_TEXT) else ""


def trace(path: KeyPath, merged: Any, written: Any, shape: Shape = "PodSpec") -> KeyPath:
    """Translate a path in a merged value to the path in one of its sources, for as far as that has it.

    The source is as the user wrote it, and may be malformed.
    """
    shape = schema.resolve(shape)
    if not path:
        return ()
    key = path[0]
    if isinstance(shape, Fields) and isinstance(written, dict) and key in written:
        inner = merged.get(key) if isinstance(merged, dict) else None
        return (key, *trace(path[1:], inner, written[key], shape.of(str(key)) or TEXT))
    if isinstance(shape, ListOf) and isinstance(written, list) and isinstance(key, int) and merged:
        item = merged[key]
        like = [index for index, each in enumerate(written) if _is_source(each, item, shape.merge_key)]
        if like:
            # Of repeated items, the later one is the fault.
            index = key if key in like else like[-1]
            return (index, *trace(path[1:], item, written[index], shape.item))
    return ()


def _is_source(written: Any, item: Any, merge_key: str | None) -> bool:
    """Whether an item of a merged list comes from this written one."""
    if isinstance(item, dict) and isinstance(written, dict):
        # What is nested may have changed its spelling or lost a mismatch, so single values decide.
        keys = [merge_key] if merge_key else [key for key in item if isinstance(item[key], str) and item[key]]
        return all(as_typed(written.get(key)) == as_typed(item.get(key)) for key in keys)
    return bool(as_typed(written) == as_typed(item))


def blame(path: KeyPath, merged: Any, sources: list[Any], shape: Shape = "PodSpec") -> tuple[int, KeyPath]:
    """Find the source that wrote a path: its index, and as much of the path as it has.

    The sources are listed in the order of merging. That is the last to have the whole path, or else the first
    of those that have the most of it.
    """
    traces = [trace(path, merged, source, shape) for source in sources]
    depths = [len(traced) for traced in traces]
    with_whole_path = [index for index, depth in enumerate(depths) if path and depth == len(path)]
    author = with_whole_path[-1] if with_whole_path else depths.index(max(depths))
    return author, traces[author]
