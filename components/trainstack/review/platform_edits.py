"""What differs outside `jobs`: the edited keys, and what changes with no key of its own."""

import os
from collections.abc import Iterator

from trainstack.plan.result import Plan
from trainstack.review import edits
from trainstack.review.baseline import Baseline
from trainstack.review.edits import Edit
from trainstack.spec.cluster import Spec
from trainstack.spec.source import Source


def between(earlier: Baseline, plan: Plan, source: Source) -> Iterator[Edit]:
    """Yield the edits of the platform. Without an earlier plan, every key that is set is one."""
    base, new = earlier.plan, plan.spec.model_copy(update={"jobs": {}})
    old = None
    if base:
        renamed = renamed_teams(base.spec, new)
        yield from (Edit(("teams", now, "name"), was, now) for was, now in renamed.items())
        teams = dict(base.spec.teams)
        for was, now in renamed.items():
            # It has the namespace that it had, although that may have to be written out now.
            teams[now] = teams.pop(was).model_copy(update={"namespace": new.teams[now].namespace})
        old = base.spec.model_copy(update={"jobs": {}, "teams": teams})
    for edit in edits.between(old, new):
        if edit.path[0] == "operators" and edit.path[2:] == ("chart",):
            # These were made absolute, and the two files may be in different checkouts.
            edit = Edit(edit.path, _relative(edit.before, earlier.source), _relative(edit.after, source))
            if edit.before == edit.after:
                continue
        yield edit
    if not base:
        return
    # No release is chosen while a pool is broken.
    if _has_all_pools(base, earlier.source) and _has_all_pools(plan, source):
        yield from edits.between(_releases(base), _releases(plan), ("operators",))
    for name, config_maps in plan.runtime_files.items():
        # Each team's namespace has the same one.
        if config_maps and base.runtime_files.get(name):
            yield from edits.of_files(("runtimes", name), base.runtime_files[name][0], config_maps[0])


def renamed_teams(old: Spec, new: Spec) -> dict[str, str]:
    """Map each team that is gone to the new one that has its namespace, and so its jobs."""
    gone = {old.namespace(name): name for name in old.teams if name not in new.teams}
    added = {new.namespace(name): name for name in new.teams if name not in old.teams}
    return {name: added[namespace] for namespace, name in gone.items() if namespace in added}


def _relative(path: str | None, source: Source | None) -> str | None:
    return os.path.relpath(path, source.folder_of(())) if path and source else path


def _has_all_pools(plan: Plan, source: Source | None) -> bool:
    return source is None or len(plan.pools) == len(source.data.get("pools", ()))


def _releases(plan: Plan) -> dict[str, dict[str, str]]:
    return {each.operator: {"release": each.version} for each in plan.releases}
