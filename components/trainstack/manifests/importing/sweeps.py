"""Write the TrainJobs that a sweep made as that sweep again."""

from math import prod

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.spec import job_names, sweeps


def folded(jobs: dict[str, Manifest]) -> dict[str, Manifest]:
    """Return the entries with those of a sweep as one, wherever it yields exactly the same jobs."""
    groups: dict[tuple[str, str], dict[str, Manifest]] = {}
    for key, entry in jobs.items():
        if name := entry.get("labels", {}).get(names.SWEEP):
            groups.setdefault((entry["team"], name), {})[key] = entry
    result = dict(jobs)
    for (team, name), members in groups.items():
        own_key = job_names.qualified(team, name) if name in result else name
        if own_key not in result and (sweep := _as_one(name, members)):
            for key in members:
                del result[key]
            result[own_key] = sweep
    return result


def _as_one(name: str, members: dict[str, Manifest]) -> Manifest | None:
    """The entry of a sweep; None if a combination is missing, or if the jobs differ in anything else."""
    chosen = [_values(name, key, entry) for key, entry in members.items()]
    rests = [_without(entry, values) for entry, values in zip(members.values(), chosen, strict=True)]
    if not chosen[0] or any(each.keys() != chosen[0].keys() for each in chosen):
        return None
    sweep = {variable: list(dict.fromkeys(each[variable] for each in chosen)) for variable in chosen[0]}
    is_whole = prod(map(len, sweep.values())) == len(members)
    return {**rests[0], "sweep": sweep} if is_whole and all(rest == rests[0] for rest in rests) else None


def _values(sweep: str, key: str, entry: Manifest) -> dict[str, str]:
    """The variables that a job is named after. A sweep puts them first in `env`."""
    env = list(entry.get("env", {}).items())
    candidates = (dict(env[:count]) for count in range(1, len(env) + 1))
    return next(
        (each for each in candidates if sweeps.member_name(sweep, each) == job_names.name_of(key)), {}
    )


def _without(entry: Manifest, values: dict[str, str]) -> Manifest:
    """The entry less what its sweep adds."""
    env = {variable: value for variable, value in entry.get("env", {}).items() if variable not in values}
    labels = {label: value for label, value in entry["labels"].items() if label != names.SWEEP}
    return {key: value for key, value in (entry | {"env": env, "labels": labels}).items() if value}
