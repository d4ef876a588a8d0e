"""The driver of a cluster that is a dict, on which the real TrainingPlatform runs under `stand_in`."""

import copy
import random
from datetime import UTC, datetime
from functools import lru_cache

import pulumi

import trainstack
from histories import stand_in
from histories.model import Broken, Result, require
from trainstack.plan import plan_source
from trainstack.runs import archive

_START = 1_800_000_000
#: An `up` that makes a platform writes about so many times, and most write far less, so most kills come early.
_MOST_WRITES, _EARLINESS = 40, 2.5


class Killed(BaseException):
    pass


def moment_after(writes):
    """The `killed_at` of a command that is killed after so many writes."""
    return ((writes + 0.5) / _MOST_WRITES) ** (1 / _EARLINESS)


def _key(manifest):
    return manifest["metadata"].get("namespace"), manifest["metadata"]["name"]


def _merged(live, patch):
    """A merge patch that leaves both of its arguments as they are."""
    result = dict(live)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            is_mapping = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = _merged(result[key], value) if is_mapping else value
    return result


class Api:
    """An API server with Trainer's webhook and finalizer, and a garbage collector. No object is changed in place."""

    def __init__(self):
        #: By kind, and then by namespace and name.
        self.objects = {"Namespace": {(None, "kube-system"): {"metadata": {"name": "kube-system"}}}}
        #: Each write takes a second.
        self.clock = 0
        self.writes_left = None

    def before_write(self, manifest=None):
        # No guard reads the pages of usage, so a kill just before one is the same as a kill at the next write.
        if manifest and "trainstack.dev/usage" in manifest["metadata"].get("labels", ()):
            return
        if self.writes_left == 0:
            raise Killed
        self.writes_left = self.writes_left and self.writes_left - 1
        self.clock += 1

    @property
    def now(self):
        return datetime.fromtimestamp(_START + self.clock, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def get(self, manifest):
        return self.objects.get(manifest["kind"], {}).get(_key(manifest))

    def version(self):
        return "1.34"

    def list(self, api_version, kind, namespace=None, fieldSelector="", labelSelector="", **options):
        field, _, name = fieldSelector.partition("=")
        label = labelSelector if kind == "ConfigMap" else ""
        return [
            each
            for key, each in self.objects.get(kind, {}).items()
            if namespace in (None, key[0])
            and (field != "metadata.name" or key[1] == name)
            and (not label or label in each["metadata"].get("labels", ()))
        ]

    def contents(self, namespace):
        return [each for kind in self.objects for each in self.list("", kind, namespace)]

    def _put(self, manifest):
        self.objects.setdefault(manifest["kind"], {})[_key(manifest)] = manifest
        return manifest

    def create(self, manifest):
        self.before_write(manifest)
        namespace, name = _key(manifest)
        if namespace and (None, namespace) not in self.objects["Namespace"]:
            return None
        require(not self.get(manifest), f"{manifest['kind']} {name} is created twice")
        if manifest["kind"] == "TrainJob":
            if not (runtime := self._runtime_of(manifest)):
                raise pulumi.RunError(f"the runtime of {name} must be created before it")
            self._put(
                _merged(runtime, {"metadata": {"finalizers": ["trainer.kubeflow.org/resource-in-use"]}})
            )
        made = {"uid": f"uid-{self.clock}", "creationTimestamp": self.now, "generation": 1}
        # The recorder goes on writing to the data of a page that it has made.
        own = {"data": dict(manifest["data"])} if "data" in manifest else {}
        return self._put(_merged(manifest, {"metadata": made}) | own)

    def _runtime_of(self, job):
        key = job["metadata"]["namespace"], job["spec"]["runtimeRef"]["name"]
        return self.objects.get("TrainingRuntime", {}).get(key)

    def patch(self, manifest, patch):
        self.before_write(manifest)
        live = self.get(manifest)
        return live and self._put(_merged(live, patch))

    def apply(self, manifest, earlier):
        """Make or update an object as the provider does, which drops the marks that it no longer writes."""
        if not (live := self.get(manifest)):
            if made := self.create(manifest):
                return made
            raise pulumi.RunError(f"namespace {_key(manifest)[0]} is not found")
        if manifest["kind"] == "TrainJob" and any(
            live["spec"][key] != manifest["spec"][key] for key in ("runtimeRef", "trainer")
        ):
            raise pulumi.RunError(f"the spec of {_key(manifest)} is immutable")
        dropped = {
            key: dict.fromkeys(earlier["metadata"][key])
            for key in ("annotations", "labels")
            if earlier and key in earlier["metadata"] and key in live["metadata"]
        }
        self.before_write()
        return self._put(_merged(_merged(live, {"metadata": dropped}), manifest))

    def delete(self, manifest):
        self.before_write()
        if not (live := self.get(manifest)):
            return
        kind, (_, name) = live["kind"], _key(live)
        if live["metadata"].get("finalizers"):
            raise Broken(f"deleting runtime {name} hangs, as a job refers to it")
        del self.objects[kind][_key(live)]
        if kind == "Namespace":
            for each in self.contents(name):
                del self.objects[each["kind"]][_key(each)]
        if kind == "TrainJob":
            self.objects.get("PodGroup", {}).pop(_key(live), None)
            runtime = self._runtime_of(live)
            if not any(self._runtime_of(each) is runtime for each in self.list("", "TrainJob")):
                self._put(_merged(runtime, {"metadata": {"finalizers": None}}))


class MadeUp:
    def __init__(self, scheduler):
        self.scheduler, self.api, self.state = scheduler, Api(), {}

    def fork(self):
        other = copy.copy(self)
        other.api, other.state = copy.copy(self.api), dict(self.state)
        other.api.objects = {kind: dict(of_kind) for kind, of_kind in self.api.objects.items()}
        return other

    def run(self, command):
        if command.refreshes:
            stand_in.refresh(self.state, self.api)
        try:
            if command.previews:
                self._run(command, is_preview=True)
            if command.killed_at is not None:
                self.api.writes_left = int(_MOST_WRITES * command.killed_at**_EARLINESS)
            self._run(command, is_preview=False)
        except pulumi.RunError as error:
            return Result("refused", str(error))
        except Killed:
            stand_in.refresh(self.state, self.api)
            return Result("killed")
        finally:
            self.api.writes_left = None
        return Result("green")

    def _run(self, command, *, is_preview):
        engine = stand_in.Engine(
            self.state,
            self.api,
            random.Random(self.api.clock),
            destroys=command.verb == "destroy",
            target=command.target and command.words[-1],
            is_preview=is_preview,
        )
        engine.plans = _plans(command.file, self.scheduler)
        engine.run(lambda: trainstack.TrainingPlatform("platform", command.file.data(self.scheduler)))

    def start(self, job):
        self.api.patch(job, {"status": {"jobsStatus": [{"name": "node", "active": 1, "ready": 1}]}})

    def end(self, job, outcome):
        condition = {"type": outcome.title(), "status": "True", "lastTransitionTime": self.api.now}
        self.api.patch(job, {"status": {"jobsStatus": None, "conditions": [condition]}})

    def create(self, job):
        return self.api.create(job)

    def delete(self, manifest):
        self.api.delete(manifest)


@lru_cache(maxsize=64)
def _plans(file, scheduler):
    """The plans of a file so far, by the renames that they were made with."""
    return {}


def _plan_once(source, *, renames):
    plans, key = (
        stand_in.engine.plans,
        (str(renames.former), frozenset(renames.submitted), str(renames.queue_names)),
    )
    if key not in plans:
        plans[key] = plan_source(source, renames=renames)
    return plans[key]


def install(monkeypatch):
    _plans.cache_clear()
    stand_in.install(monkeypatch, _plan_once)
    monkeypatch.setattr(archive, "BATCH", 2)
