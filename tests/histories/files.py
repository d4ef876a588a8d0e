"""Cluster files as their authors mean them, and the edits that they make."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import builders
from builders import GPU


class Run(NamedTuple):
    """What the user means by one run. No name, team or namespace is a part of it."""

    job: int
    value: str | None
    edit: int
    number: int


class Place(NamedTuple):
    """Where a TrainJob is. The name is that of its entry in the file."""

    namespace: str
    name: str
    value: str | None


class Team(NamedTuple):
    name: str
    namespace: str


@dataclass(frozen=True)
class Job:
    #: Stays through every edit. The TrainJob shows it in a variable.
    id: int
    name: str
    #: An index of `File.teams`.
    team: int = 0
    edit: int = 0
    run: int = 1
    sweep: tuple[str, ...] = ()
    #: The `id` of a job.
    after: int | None = None
    #: `workspace`, or `download`, which has one too, and under Volcano a PodGroup of its own.
    storage: str | None = None


@dataclass(frozen=True)
class File:
    jobs: tuple[Job, ...] = ()
    teams: tuple[Team, ...] = (Team("vision", "research"), Team("speech", "other"))
    allow_stop: tuple[str, ...] = ()
    #: Stands for the runtime's settings, a quota and Trainer's version.
    platform: int = 0

    def runs_of(self, job):
        """By place, the runs of a job or a sweep."""
        namespace = self.teams[job.team].namespace
        return {
            Place(namespace, job.name, value): Run(job.id, value, job.edit, job.run)
            for value in job.sweep or [None]
        }

    def runs(self):
        return {place: run for job in self.jobs for place, run in self.runs_of(job).items()}

    def job(self, job_id):
        return next((job for job in self.jobs if job.id == job_id), None)

    def with_job(self, job, **changes):
        return replace(
            self, jobs=tuple(replace(job, **changes) if each is job else each for each in self.jobs)
        )

    def data(self, scheduler):
        """The file as YAML would give it."""
        teams = {team.name: {"namespace": team.namespace} for team in self.teams}
        if scheduler != "none":
            teams[self.teams[0].name]["quota"] = {"h100": 28 + self.platform}
            teams[self.teams[1].name]["quota"] = {"h100": 28}
        return builders.cluster(
            scheduler,
            "2.2" if self.platform == 2 else "2.3",
            runtime={"recipe": "torch", "env": {"SETTING": self.platform}, "maxRestarts": 1 + self.platform},
            teams=teams,
            jobs={job.name: self._entry(job) for job in self.jobs},
            allowStop=list(self.allow_stop),
        )

    def _entry(self, job):
        entry = builders.job(
            team=self.teams[job.team].name,
            run=job.run,
            env={"JOB": job.id, "EDIT": job.edit},
            resourcesPerNode={GPU: 1},
            maxRestarts=0,
        )
        if job.sweep:
            entry["sweep"] = {"N": list(job.sweep)}
        if before := self.job(job.after):
            entry["after"] = [f"{self.teams[before.team].name}/{before.name}"]
        if job.storage == "workspace":
            entry["workspace"] = {}
        if job.storage == "download":
            entry["initializer"] = {"model": {"storageUri": "hf://org/model"}}
        return entry


def with_new_job(file, job_id, rng):
    job = Job(
        job_id,
        f"j{job_id}",
        team=rng.choice([0, 0, 1]),
        sweep=rng.choice([(), (), ("a", "b")]),
        after=rng.choice([None, None, *(each.id for each in file.jobs[-1:])]),
        storage=rng.choice([None, None, "workspace", "workspace", "download"]),
    )
    return replace(file, jobs=(*file.jobs, job))


def edits(file, rng):
    """List the edits that can be made, each with its weight, its words and the file that it gives."""
    first, second = file.teams
    renamed = first._replace(name=_other(first.name, "vision", "robots"))
    moved = first._replace(namespace=_other(first.namespace, "research", "moved"))
    yield 2, "rename a team", replace(file, teams=(renamed, second))
    yield 1, "give a team another namespace", replace(file, teams=(moved, second))
    yield 2, "edit the platform", replace(file, platform=(file.platform + rng.randint(1, 2)) % 3)
    if file.allow_stop:
        yield 3, "empty allowStop", replace(file, allow_stop=())
    if not file.jobs:
        return
    job = rng.choice(file.jobs)
    name = _other(job.name, f"j{job.id}", f"k{job.id}")
    yield 4, f"remove {job.name}", replace(file, jobs=tuple(each for each in file.jobs if each is not job))
    yield 3, f"edit {job.name}", file.with_job(job, edit=1 - job.edit)
    yield 5, f"raise the run of {job.name}", file.with_job(job, run=job.run + 1)
    yield 3, f"rename {job.name} to {name}", file.with_job(job, name=name)
    yield 2, f"move {job.name} to the other team", file.with_job(job, team=1 - job.team)
    if job.run > 1:
        yield 4, f"lower the run of {job.name}", file.with_job(job, run=job.run - 1)
    if job.sweep:
        values = tuple(sorted(rng.sample("abc", rng.randint(1, 3))))
        yield 5, f"sweep {job.name} over {values}", file.with_job(job, sweep=values)
    # Only an older job can come first, so there is no cycle.
    if older := [each for each in file.jobs if each.id < job.id]:
        after = None if job.after else rng.choice(older).id
        yield 1, f"put {job.name} after job {after}", file.with_job(job, after=after)


def _other(now, one, another):
    return another if now == one else one
