"""The difference of two specs, key by key.

It walks the models with no list of their keys, so a new key shows up by itself.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeGuard

from pydantic import BaseModel

from trainstack import secrets
from trainstack.findings import KeyPath, Manifest
from trainstack.spec import revision
from trainstack.spec.fields import Taint
from trainstack.spec.jobs import Workspace

#: Mappings whose order means something.
_ORDERED = ("topology",)


class Edit(NamedTuple):
    """One key whose value differs.

    A value is a scalar, a list of scalars, an empty mapping, or None where the key is not set. Credentials
    are hidden, so the two values may read alike.
    """

    path: KeyPath
    before: Any
    after: Any


def between(old: Any, new: Any, path: KeyPath = (), *, is_secret: bool = False) -> Iterator[Edit]:
    """Yield the edits that turn one value of a spec into another. None stands for one that is not there."""
    old_parts, new_parts = _parts(old, beside=new), _parts(new, beside=old)
    if old_parts is None and new_parts is None:
        if not (old == new and isinstance(old, bool) == isinstance(new, bool)):
            yield Edit(path, _shown(old, is_secret), _shown(new, is_secret))
    elif (
        old is not None
        and new is not None
        and (None in (old_parts, new_parts) or _is_list(old) != _is_list(new))
    ):
        yield from between(old, None, path, is_secret=is_secret)
        yield from between(None, new, path, is_secret=is_secret)
    elif not (old_parts or new_parts):
        if (old is None) != (new is None):
            yield Edit(path, None if old is None else {}, None if new is None else {})
    else:
        old_parts, new_parts = old_parts or {}, new_parts or {}
        if _is_list(new) or (path and path[-1] in _ORDERED):
            yield from _reordering(old_parts, new_parts, path)
        is_model = isinstance(old, BaseModel) or isinstance(new, BaseModel)
        for key in {**new_parts, **old_parts}:
            was, now = old_parts.get(key), new_parts.get(key)
            if was is not now:
                hides = key == "kubeconfig" if is_model else _hides(key, was, now, within_secret=is_secret)
                yield from between(was, now, (*path, key), is_secret=hides)


def of_files(entry: KeyPath, *config_maps: Manifest | None) -> Iterator[Edit]:
    """Yield the edit of what an entry's `files` hold, as the hashes of their old and new ConfigMap."""
    old, new = (each and (each.get("data"), each.get("binaryData")) for each in config_maps)
    if old and new and old != new:
        yield Edit((*entry, "files", "contents"), revision.digest(old), revision.digest(new))


def _is_list(value: Any) -> TypeGuard[list[Any]]:
    return isinstance(value, list)


def _is_nested(value: Any) -> bool:
    """Whether it is a list that has more than scalars."""
    return _is_list(value) and any(
        isinstance(item, BaseModel | dict | list) and not isinstance(item, Taint) for item in value
    )


@cache
def _fields(model: type[BaseModel]) -> list[tuple[str, str, Any]]:
    """Each field's name, key and default."""
    return [
        (name, field.alias or name, field.get_default(call_default_factory=True))
        for name, field in model.model_fields.items()
    ]


def _parts(value: Any, *, beside: Any) -> Mapping[Any, Any] | None:
    """What a value is made of, by key; None for one that is compared whole."""
    if isinstance(value, dict):
        return value
    if isinstance(value, Workspace):
        # A key that is left out has the runtime's value, and not its default.
        return value.model_dump(by_alias=True, exclude_unset=True)
    if isinstance(value, BaseModel):
        # The defaults of what is added or removed as a whole are no news.
        return {
            key: getattr(value, name)
            for name, key, default in _fields(type(value))
            if beside is not None or getattr(value, name) != default
        }
    if not (_is_nested(value) or (_is_list(value) and _is_nested(beside))):
        return None
    # Kubernetes' lists of containers, variables and volumes read best by name.
    names = [item.get("name") if isinstance(item, dict) else None for item in value]
    if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return {item["name"]: {k: v for k, v in item.items() if k != "name"} for item in value}
    return dict(enumerate(value))


def _reordering(old: Mapping[Any, Any], new: Mapping[Any, Any], path: KeyPath) -> Iterator[Edit]:
    if [key for key in old if key in new] != [key for key in new if key in old]:
        yield Edit(path, list(old), list(new))


def _hides(key: str | int, *values: Any, within_secret: bool) -> bool:
    """Whether what stands under a key that the user chose is a credential, and not the name of one."""
    if isinstance(key, int):
        items = (value for value in values if isinstance(value, dict))
        return (
            any(_hides(str(each.get("name")), each, within_secret=False) for each in items) or within_secret
        )
    if key == "valueFrom" or key.endswith(("Name", "Ref", "Path")):
        return False
    # A variable has its value directly, under `value`, or as one of a sweep's.
    plain = (value.get("value") if isinstance(value, dict) else value for value in values)
    scalars = (each for value in plain for each in (value if _is_list(value) else [value]))
    return (
        within_secret
        or secrets.is_secret_name(key)
        or any(secrets.is_credential(key, each) for each in scalars)
    )


def _shown(value: Any, is_secret: bool) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if is_secret:
        return secrets.HIDDEN
    if _is_list(value):
        return secrets.concealed_words([str(item) if isinstance(item, Taint) else item for item in value])
    return secrets.concealed(value) if isinstance(value, str) else value
