"""The difference of two specs, key by key.

It walks the models with no list of their keys, so a new key shows up by itself.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple, TypeGuard

from pydantic import BaseModel

from trainstack import secrets
from trainstack.findings import KeyPath, Manifest
from trainstack.plan.result import Plan
from trainstack.review.baseline import Baseline
from trainstack.runs.live_job import files_hash
from trainstack.spec.cluster import Spec
from trainstack.spec.fields import Taint
from trainstack.spec.jobs import Workspace
from trainstack.spec.source import Source

#: Mappings whose order means something.
_ORDERED = ("topology",)
Consequence = Literal["stops", "access", "money", "other"]
#: The gravest first.
ORDER: tuple[Consequence, ...] = ("stops", "access", "money", "other")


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


def of_files(entry: KeyPath, *runtimes: Manifest) -> Iterator[Edit]:
    """Yield the edit of what an entry's `files` hold, as the hashes that its old and its new runtime have."""
    old, new = map(files_hash, runtimes)
    if old and new and old != new:
        yield Edit((*entry, "files", "contents"), old, new)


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


def of_platform(earlier: Baseline, plan: Plan, source: Source) -> Iterator[Edit]:
    """Yield the edits of the platform. Without an earlier plan, every key that is set is one."""
    base, new = earlier.plan, _platform_of(plan.spec, source)
    old = None
    if base:
        renamed = renamed_teams(base.spec, new)
        yield from (Edit(("teams", now, "name"), was, now) for was, now in renamed.items())
        teams = dict(base.spec.teams)
        for was, now in renamed.items():
            # It has the namespace that it had, although that may have to be written out now.
            teams[now] = teams.pop(was).model_copy(update={"namespace": new.teams[now].namespace})
        old = _platform_of(base.spec, earlier.source or Source()).model_copy(update={"teams": teams})
    yield from between(old, new)
    if not base:
        return
    # No release is chosen while a pool is broken.
    if _has_all_pools(base, earlier.source) and _has_all_pools(plan, source):
        yield from between(_releases(base), _releases(plan), ("operators",))
    for name, config_maps in plan.runtime_files.items():
        # Without a local file, the edit of a commit says it all.
        if config_maps and base.runtime_files.get(name):
            yield from of_files(("runtimes", name), base.runtimes[name], plan.runtimes[name])


def renamed_teams(old: Spec, new: Spec) -> dict[str, str]:
    """Map each team that is gone to the new one that has its namespace, and so its jobs."""
    gone = {old.namespace(name): name for name in old.teams if name not in new.teams}
    added = {new.namespace(name): name for name in new.teams if name not in old.teams}
    return {name: added[namespace] for namespace, name in gone.items() if namespace in added}


def _platform_of(spec: Spec, source: Source) -> Spec:
    """The spec with no jobs but its templates, and with charts relative to the cluster file, which may be in any checkout."""
    folder = source.folder_of(())
    operators = {
        name: each.model_copy(update={"chart": each.chart and os.path.relpath(each.chart, folder)})
        for name, each in spec.operators.items()
    }
    return spec.model_copy(update={"jobs": spec.templates, "operators": operators})


def _has_all_pools(plan: Plan, source: Source | None) -> bool:
    return source is None or len(plan.pools) == len(source.data.get("pools", ()))


def _releases(plan: Plan) -> dict[str, dict[str, str]]:
    return {each.operator: {"release": each.version} for each in plan.releases}


class Meaning(NamedTuple):
    """The consequence of editing some keys, and the words for it."""

    #: Patterns of a path without its entry's name: pools.nodes stands for every pool's. Keys below match too.
    keys: str
    consequence: Consequence
    words: str = ""
    applies: Callable[[Edit], bool] = lambda edit: True


def _turned_on(edit: Edit) -> bool:
    return edit.after is True


def _unset(edit: Edit) -> bool:
    return edit.after is None


def _not_kept(edit: Edit) -> bool:
    """Without its own `disposable: false`, a job has its runtime's."""
    return edit.after is True or edit.before is False


def _lowered(edit: Edit) -> bool:
    return bool(edit.after < edit.before)


def _gains_items(edit: Edit) -> bool:
    return bool(set(edit.after or ()) - set(edit.before or ()))


def _of_pods(keys: str) -> str:
    return " ".join(f"{section}.{key}" for section in ("jobs", "runtimes") for key in keys.split())


#: The first that applies counts.
_MEANINGS = (
    Meaning("allowStop", "stops", "these runs may be stopped", _gains_items),
    Meaning("manage", "stops", "the stack gives up the platform", lambda edit: edit.after == "jobs"),
    Meaning("scheduler.kind", "stops", "refused while a job is in a queue"),
    Meaning("scheduler.reclaim", "stops", "preemptible jobs can be evicted", _turned_on),
    Meaning("operators.release", "stops", "it is uninstalled", lambda edit: edit.after is None),
    Meaning("jobs.suspend", "stops", "its pods are deleted", _turned_on),
    Meaning(_of_pods("workspace.disposable"), "stops", "the claim may be deleted with its job", _not_kept),
    Meaning("pools.spot", "stops", "the cloud can take its nodes from running jobs", _turned_on),
    Meaning("pools.nodes", "stops", "it loses nodes", _lowered),
    Meaning("teams.groups", "access", "these groups can submit, watch and delete its jobs"),
    Meaning("teams.selfService", "access", "its groups can run their own code without a review", _turned_on),
    Meaning("teams.selfService", "access"),
    Meaning("teams.jobsFrom", "access", "any file can now declare its jobs", _unset),
    Meaning("teams.jobsFrom", "access", "which files can declare its jobs"),
    Meaning("teams.priorities", "access", "its jobs can now take any priority", _unset),
    Meaning("teams.priorities", "access", "which priorities its jobs can take"),
    Meaning("runtimes.teams", "access", "these teams can use it, and get its secrets and files"),
    Meaning("teams.namespace teams.createNamespace adopt", "access"),
    Meaning("cluster.name cluster.context cluster.kubeconfig", "access"),
    Meaning(
        "pools.nodeGroup.roleArn pools.nodeGroup.serviceAccount pools.nodeGroup.securityGroups", "access"
    ),
    Meaning("operators.repository operators.chart", "access", "a chart runs with the cluster's rights"),
    Meaning(_of_pods("serviceAccount imagePullSecrets secretEnv envFrom initializer.*.secret*"), "access"),
    Meaning(
        _of_pods("volumes.*.secret volumes.*.hostPath volumes.*.csi volumes.*.nfs *.claimName"), "access"
    ),
    Meaning(
        _of_pods("*.host[PIN]* *.securityContext *.serviceAccountName *.secretName *.secret*Ref"), "access"
    ),
    Meaning(_of_pods("files.*.git filesImage"), "access", "it gets the repository's credentials, if any"),
    Meaning("pools.price pools.nodes pools.nodeGroup.minNodes teams.quota teams.borrow", "money"),
    Meaning(
        "pools.machine pools.provisioner pools.taints pools.labels pools.topology pools.nodeGroup",
        "stops",
        "unfinished jobs may lose their nodes",
    ),
    Meaning("pools.spot", "money"),
)


@lru_cache(maxsize=4096)
def _candidates(key: str) -> list[Meaning]:
    return [
        meaning
        for meaning in _MEANINGS
        if any(fnmatchcase(f"{key}.", f"{pattern}.*") for pattern in meaning.keys.split())
    ]


def meaning_of(edit: Edit, entry_depth: int, *, can_stop: bool) -> Meaning | None:
    """Look up what an edit means. Its entry's path has `entry_depth` keys, and a new entry cannot stop anything."""
    key = ".".join(map(str, (edit.path[0], *edit.path[entry_depth:])))
    for meaning in _candidates(key):
        if (can_stop or meaning.consequence != "stops") and meaning.applies(edit):
            return meaning
    return None
