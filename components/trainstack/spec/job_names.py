"""How a job is written in the file, and found by name. Names are unique only within a team.

A key under `jobs` is NAME or TEAM/NAME, and so is a reference to a job or a sweep.
"""

from typing import Any, Generic, TypeVar

from trainstack.findings import BadValue, suggest

T = TypeVar("T")


def qualified(team: str, name: str) -> str:
    """Spell a job's name with its team's."""
    return f"{team}/{name}"


def name_of(key: object) -> str:
    """Return the NAME of a key or a reference."""
    return str(key).rpartition("/")[2]


def team_of(key: object, entry: Any = None) -> str:
    """Return the TEAM of a key, or else the `team` of its entry, which may be malformed. Empty if neither says."""
    written = entry.get("team") if isinstance(entry, dict) else None
    return str(key).rpartition("/")[0] or (str(written) if isinstance(written, str | int) else "")


class JobNames(Generic[T]):
    """An index from the names of jobs and sweeps to whatever is kept of each job."""

    def __init__(self) -> None:
        self._jobs: dict[str, dict[str, list[T]]] = {}

    def add(self, team: str, name: str, job: T) -> None:
        """Let the team's name stand for the job too. A sweep's name stands for several."""
        self._jobs.setdefault(name, {}).setdefault(team, []).append(job)

    def teams_with(self, name: str) -> list[str]:
        """List the teams that have a job or a sweep of that name."""
        return list(self._jobs.get(name, ()))

    def find(self, reference: str, own_team: str | None = None) -> list[T]:
        """Return the jobs that NAME or TEAM/NAME stands for. A bare name is looked up in `own_team` first.

        Raises BadValue if the reference names nothing, or jobs of several teams.
        """
        team, name = team_of(reference), name_of(reference)
        by_team = self._jobs.get(name, {})
        choices = [qualified(each, name) for each in by_team]
        if not by_team or (team and team not in by_team):
            raise BadValue(f"there is no job {reference!r}", suggest(reference, choices or self._jobs))
        if (chosen := team or own_team) in by_team:
            return by_team[str(chosen)]
        if len(by_team) > 1:
            raise BadValue(f"{len(by_team)} teams have a job {name!r}", f"write {' or '.join(choices[:30])}")
        [jobs] = by_team.values()
        return jobs
