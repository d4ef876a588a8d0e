"""Teams that have had other names: what their submitted jobs and their queues keep of those."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from trainstack.schedulers.platform import Platform
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec


@dataclass(frozen=True)
class Renames:
    """What a cluster shows of renamed teams. A cluster file alone shows none."""

    #: By namespace, the names that its teams may have had.
    former: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The namespace, name and revision of each run that was submitted to those namespaces.
    submitted: Set[tuple[str, str, str]] = frozenset()
    #: By team, the former name that its queues keep. No job can be moved out of the queue that it runs in.
    queue_names: Mapping[str, str] = field(default_factory=dict)

    def team_of(self, namespace: str, name: str, job: JobSpec) -> str:
        """Return the team's name that the job was submitted under, if only that differs; else today's."""
        teams = (job.team, *self.former[namespace]) if namespace in self.former else ()
        matches = (each for each in teams if (namespace, name, _revision_in(each, job)) in self.submitted)
        return next(matches, job.team)

    def revision(self, namespace: str, name: str, job: JobSpec) -> str:
        """Return the job's revision, which a rename of its team does not change."""
        return _revision_in(self.team_of(namespace, name, job), job)

    def queue_name(self, team: str) -> str:
        """Return the name that the scheduler knows a team by."""
        return self.queue_names.get(team, team)

    def for_scheduler(self, platform: Platform) -> Platform:
        """Return the platform with each team under that name."""
        if not self.queue_names:
            return platform
        spec = platform.spec
        teams = {
            self.queue_name(name): team.model_copy(update={"namespace": spec.namespace(name)})
            for name, team in spec.teams.items()
        }
        return replace(platform, spec=spec.model_copy(update={"teams": teams}))


def _revision_in(team: str, job: JobSpec) -> str:
    return revision.revision(job if team == job.team else job.model_copy(update={"team": team}))
