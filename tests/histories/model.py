"""What should happen to runs, in the manual's terms. It calls none of trainstack's code, and looks only at the cluster."""

from dataclasses import dataclass, replace

from builders import API
from histories.files import File, Job, Place, Run

_OURS = "trainstack.dev/"
_WATCHED = (
    (API, "TrainJob"),
    (API, "TrainingRuntime"),
    (API, "ClusterTrainingRuntime"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Namespace"),
)
#: What Pulumi cannot do between the two `up`s that archive a job.
JUST_ARCHIVED = "has just been archived"


class Broken(AssertionError):
    """A promise does not hold."""


def require(condition, promise):
    if not condition:
        raise Broken(promise)


@dataclass(frozen=True)
class Command:
    file: File
    verb: str = "up"
    #: The only job that is to be submitted.
    target: Job | None = None
    previews: bool = False
    refreshes: bool = False
    #: How far it gets before it is killed, from 0 to 1.
    killed_at: float | None = None

    @property
    def words(self):
        words = [self.verb, *["--skip-preview"] * (not self.previews), *["--refresh"] * self.refreshes]
        if job := self.target:
            name = f"{job.name}-n-*" if job.sweep else job.name
            words += ["--target", f"**:TrainJob::platform/{self.file.teams[job.team].namespace}/{name}"]
        return words


@dataclass(frozen=True)
class Result:
    #: green, refused or killed.
    status: str
    output: str = ""


@dataclass
class Submission:
    """A TrainJob that an `up` has created."""

    run: Run
    place: Place
    manifest: dict
    #: The UID of its workspace's claim.
    claim: str | None
    is_live: bool = True
    has_started: bool = False
    #: complete, failed, stopped by an `up`, or deleted by hand before its end.
    outcome: str | None = None
    #: Whether an `up` has seen it complete or fail; None if one may have.
    was_seen: bool | None = False

    @property
    def uid(self):
        return self.manifest["metadata"]["uid"]

    @property
    def token(self):
        metadata = self.manifest["metadata"]
        marks = metadata["annotations"]
        serial = marks.get(f"{_OURS}stop-serial")
        token = f"{metadata['namespace']}/{metadata['name']}@{marks[f'{_OURS}revision']}"
        return f"{token}.{serial}" if serial else token

    @property
    def has_ended(self):
        return self.outcome not in (None, "stopped")

    def is_known_as(self, outcome):
        """Whether an `up` that begins now can know that it ended so; None if it may."""
        return self.outcome == outcome and (self.is_live or self.was_seen)

    def __str__(self):
        return f"{self.run} at {self.place}"


class Model:
    """Follows a history, and raises Broken at the first step that goes wrong."""

    def __init__(self):
        self.submissions = []
        #: By UID, the TrainJobs that someone has copied with kubectl, and those of them that have finished.
        self.copies, self.finished_copies = {}, set()
        #: By UID, the namespace of each claim that a run has mounted.
        self.claims = {}

    def fork(self):
        other = Model()
        other.submissions = [replace(each) for each in self.submissions]
        other.copies, other.finished_copies = dict(self.copies), set(self.finished_copies)
        other.claims = dict(self.claims)
        return other

    @property
    def live(self):
        return [each for each in self.submissions if each.is_live]

    def deleted_by_hand(self, submission):
        submission.is_live, submission.outcome = False, submission.outcome or "deleted"

    def namespace_deleted(self, namespace):
        for each in (each for each in self.live if each.place.namespace == namespace):
            self.deleted_by_hand(each)
        self.copies = {
            uid: job for uid, job in self.copies.items() if job["metadata"]["namespace"] != namespace
        }
        self.claims = {uid: home for uid, home in self.claims.items() if home != namespace}

    def objections(self, command):
        """List why the command must be refused: each submission that stands in its way, with the reason."""
        file, runs = command.file, command.file.runs()
        found = [(each, "would be stopped") for each in self._unallowed_stops(command) if each.has_started]
        live = {each.place: each.run for each in self.live}
        ended = [each for each in self.submissions if each.has_ended]
        done = {(each.place, each.run) for each in ended}
        for place, run in runs.items():
            if live.get(place) != run and (place, run) not in done:
                for each in ended:
                    if each.run == run or (each.place == place and each.run.number >= run.number):
                        found.append((each, f"would be run again by {file.job(run.job).name}"))
        return found

    def _unallowed_stops(self, command):
        runs = command.file.runs() if command.verb == "up" else {}
        return [
            each
            for each in self.live
            if not each.outcome
            and runs.get(each.place) != each.run
            and each.token not in command.file.allow_stop
        ]

    def may_be_refused(self, command):
        """Whether there is a reason that depends on more than the model knows, such as when a pod gets its node."""
        if command.verb == "destroy":
            return bool(self.copies or self._unallowed_stops(command))
        spaces = {team.namespace for team in command.file.teams}
        running = (job for uid, job in self.copies.items() if uid not in self.finished_copies)
        return bool(self._unallowed_stops(command)) or any(
            job["metadata"]["namespace"] not in spaces for job in running
        )

    def _is_due(self, file, place, run):
        """Whether an `up` of the whole file submits a declared run; None if it may."""
        if self._declared(place, run):
            return False
        before = file.job(file.job(run.job).after)
        answers = [
            bool(found := self._declared(*each)) and found.is_known_as("complete")
            for each in (file.runs_of(before).items() if before else ())
        ]
        return False if False in answers else None if None in answers else True

    def _declared(self, place, run):
        """The submission that stands for a declared run, unless that is yet to be submitted."""
        mine = (each for each in self.submissions if (each.place, each.run) == (place, run))
        return next((each for each in mine if each.outcome != "stopped"), None)

    def check(self, command, api, run_command):
        """Have the command run, hold what it has done against the promises, and return its result."""
        objections, before = self.objections(command), _objects(api)
        may_be_refused = objections or self.may_be_refused(command)
        runs = command.file.runs() if command.verb == "up" else {}
        targeted = command.file.runs_of(command.target) if command.target else runs
        due = {place: self._is_due(command.file, place, run) for place, run in targeted.items()}

        result = run_command(command)

        after = _objects(api)
        require(after.keys() >= self.claims.keys(), "a kept claim is lost")
        require(after.keys() >= self.copies.keys(), "someone else's job is lost")
        self._check_departures(command, after, runs)
        self._check_arrivals(command.file, after, due)
        if result.status == "refused":
            is_too_early = command.target and JUST_ARCHIVED in result.output
            require(may_be_refused or is_too_early, f"a good file is refused:\n{result.output}")
            changed = _versions(before) ^ _versions(after)
            require(not changed, f"a refusal has changed {sorted(changed)}:\n{result.output}")
        if result.status == "green":
            require(not objections, f"it is green, although {[f'{each} {why}' for each, why in objections]}")
            self._check_complete(command, runs, due)
        for each in (each for each in self.live if each.outcome and not each.was_seen):
            each.was_seen = True if result.status == "green" else None
        return result

    def _check_departures(self, command, objects, runs):
        protected = {each.uid for each in self._unallowed_stops(command) if each.has_started}
        for each in (each for each in self.live if each.uid not in objects):
            require(each.uid not in protected, f"a protected run is lost: {each}")
            require(runs.get(each.place) != each.run, f"a declared run is lost: {each}")
            each.is_live, each.was_seen, each.outcome = False, True, each.outcome or "stopped"

    def _check_arrivals(self, file, objects, due):
        known = {each.uid for each in self.submissions} | self.copies.keys()
        for job in (job for uid, job in objects.items() if job["kind"] == "TrainJob" and uid not in known):
            env = {each["name"]: each.get("value") for each in job["spec"]["trainer"]["env"]}
            declared = file.job(int(env["JOB"]))
            require(declared, f"{job['metadata']['name']} is submitted, and not declared")
            place = Place(job["metadata"]["namespace"], declared.name, env.get("N"))
            run = Run(declared.id, place.value, int(env["EDIT"]), declared.run)
            new = Submission(run, place, job, _claim_of(job, objects))
            repeated = next((each for each in self.submissions if each.has_ended and each.run == run), None)
            require(not repeated, f"an ended run is submitted again: {repeated}, now at {place}")
            require(due.get(place, False) is not False, f"a run is submitted out of turn: {new}")
            require(bool(new.claim) == bool(declared.storage), f"{new} has the claim {new.claim}")
            if new.claim:
                self._check_workspace(new)
                self.claims[new.claim] = place.namespace
            self.submissions.append(new)

    def _check_workspace(self, new):
        """A run resumes from its own claim, or from that of a run before that failed or was stopped."""
        earlier = [each for each in self.submissions if each.place == new.place]
        before = ([each for each in earlier if each.run == new.run] or earlier or [None])[-1]
        is_fresh = new.claim not in self.claims
        if before and before.claim not in self.claims:
            # Its namespace was deleted, and a later run may have made a claim of the same name.
            require(
                is_fresh or new.claim in (each.claim for each in earlier),
                f"{new} has another job's workspace",
            )
            return
        resumes = bool(before) and (before.outcome == "stopped" or before.is_known_as("failed"))
        has_resumed = bool(before) and new.claim == before.claim
        allowed = {True: has_resumed, False: is_fresh, None: has_resumed or is_fresh}[resumes]
        require(allowed, f"{new} must {'resume' if resumes else 'get a fresh workspace'}, after {before}")

    def _check_complete(self, command, runs, due):
        """A green command has done all that the file asks for."""
        for place in (place for place, is_due in due.items() if is_due):
            require(self._declared(place, runs[place]), f"a run is not submitted: {runs[place]} at {place}")
        for each in () if command.target else self.live:
            run = runs.get(each.place)
            # An earlier run stays while the next is held. One that has finished stays if there is no next.
            may_stay = run and (run == each.run or each.outcome or not self._declared(each.place, run))
            require(may_stay, f"a run has left the file, and is still there: {each}")


def _objects(api):
    """By UID, the objects of the stack that matter to runs."""
    listed = (each for kind in _WATCHED for each in api.list(*kind))
    return {
        each["metadata"]["uid"]: each
        for each in listed
        if f"{_OURS}owner" in each["metadata"].get("annotations", ())
        and "deletionTimestamp" not in each["metadata"]
    }


def _versions(objects):
    return {
        (each["kind"], each["metadata"]["name"], uid, each["metadata"].get("generation"))
        for uid, each in objects.items()
    }


def _claim_of(job, objects):
    """The UID of the claim that a TrainJob's pods mount."""
    namespace = job["metadata"]["namespace"]
    named = {
        (each["kind"], each["metadata"]["name"]): each
        for each in objects.values()
        if each["metadata"].get("namespace") == namespace
    }
    runtime = named.get(("TrainingRuntime", job["spec"]["runtimeRef"]["name"]))
    require(runtime, f"{job['metadata']['name']} has no runtime")
    for stage in runtime["spec"]["template"]["spec"]["replicatedJobs"]:
        for volume in stage["template"]["spec"]["template"]["spec"].get("volumes", ()):
            if source := volume.get("persistentVolumeClaim"):
                claim = named.get(("PersistentVolumeClaim", source["claimName"]))
                require(claim, f"{job['metadata']['name']} mounts a claim that does not exist")
                return claim["metadata"]["uid"]
    return None
