"""A stand-in for Pulumi's engine and its Kubernetes provider, under which the real TrainingPlatform runs.

It has a state, steps, hooks, `--target`, reads and `destroy`. There is no event loop and no thread: a piece of
work is done when another needs its result, and the rest in a random order.
"""

import fnmatch
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from inspect import isawaitable
from types import SimpleNamespace

import pulumi

import trainstack

#: The engine of the command that is running.
engine = None


class Task:
    """Stands for a future, an Output and a step."""

    def __init__(self, work):
        self._work, self._is_done, self._value = work, False, None
        engine.pending.append(self)

    def result(self):
        if self._work:
            work, self._work = self._work, None
            self._value, self._is_done = work(), True
        assert self._is_done, "a piece of work waits for itself"
        return self._value

    def done(self):
        return self._is_done

    def __await__(self):
        return self.result()
        yield


def wait(value):
    if not isawaitable(value):
        return value
    try:
        value.__await__().send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError(f"{value} needs an event loop")


def ensure_future(work):
    if isinstance(work, Task):
        return work
    engine.coroutines.append(work)
    return Task(lambda: wait(work))


class Output:
    def __init__(self, resources, value, is_known=True):
        self._value = value

    @staticmethod
    def from_input(value):
        return Output((), ensure_future(value))

    def future(self):
        return self._value

    def is_known(self):
        return True

    def apply(self, function):
        return Output((), Task(lambda: function(wait(self._value))))


class _Part:
    """What a step gives: awaiting it takes the step."""

    def __init__(self, step, key):
        self._step, self._key = step, key

    def __await__(self):
        return self._step.result().get(self._key)
        yield


def _plain(value):
    """Inputs with their Outputs resolved. The parts that have none are shared."""
    if isinstance(value, Output):
        return _plain(wait(value.future()))
    if isinstance(value, dict) and "ownerReferences" in value.get("metadata", ()):
        [owner] = value["metadata"]["ownerReferences"]
        owners = [owner | {"uid": _plain(owner["uid"])}]
        return value | {"metadata": value["metadata"] | {"ownerReferences": owners}}
    return value


class Resource:
    def __init__(self, kind, name, inputs, options):
        self.name = f"{kind}::{name}"
        self.step = step = Task(lambda: engine.register(self.name, _plain(inputs), options))
        self.urn = Output((), step)
        for key in ("id", "kind", "metadata", "output"):
            setattr(self, key, Output((), _Part(step, key)))


@dataclass(frozen=True)
class Stored:
    """A resource in the state."""

    inputs: dict
    outputs: dict
    needs: tuple = ()
    #: By moment, the names of its hooks.
    hooks: dict = field(default_factory=dict)
    is_retained: bool = False
    is_read: bool = False


class Engine:
    """One preview, `up` or `destroy`. It changes `state`, which has each Stored by its name."""

    def __init__(self, state, api, rng, *, destroys, target, is_preview):
        self.state, self.api, self.rng = dict(state) if is_preview else state, api, rng
        self.destroys, self.target, self.is_preview = destroys, target, is_preview
        self.pending, self.coroutines, self.hooks, self.registered = [], [], {}, set()

    def run(self, program):
        global engine
        engine = self
        try:
            program()
            while self.pending:
                batch, self.pending = self.pending, []
                self.rng.shuffle(batch)
                for task in batch:
                    task.result()
            self._delete_the_rest()
        finally:
            for each in self.coroutines:
                each.close()

    def _is_targeted(self, name):
        return not self.target or fnmatch.fnmatchcase(name, self.target)

    def register(self, name, inputs, options):
        assert name not in self.registered, f"duplicate resource {name}"
        self.registered.add(name)
        given = _plain(wait(options.depends_on)) or ()
        needs = [each for each in given if isinstance(each, Resource)]
        for each in needs:
            each.step.result()
        old = self.state.get(name)
        if options.id:
            if not (live := self.api.get(inputs)):
                raise pulumi.RunError(f"resource {options.id} does not exist")
            return self._store(name, Stored(inputs, live | {"id": name}, is_read=True))
        if old and old.is_read and not self.destroys:
            inputs, old = inputs if self._is_targeted(name) else old.inputs, None
        elif self.destroys or not self._is_targeted(name):
            return old.outputs if old else {}
        if skipped := [each.name for each in needs if each.name not in self.state]:
            raise pulumi.RunError(f"{name} depends on {skipped}, which was not specified in --target list")
        hooks = {
            moment: [each.name for each in bound]
            for moment, bound in vars(options.hooks or Options()).items()
        }
        new = Stored(inputs, {}, tuple(each.name for each in needs), hooks, bool(options.retain_on_delete))
        if old:
            for path in options.ignore_changes or ():
                new = replace(new, inputs=_with(new.inputs, _keys(path), _at(old.inputs, _keys(path))))
            if new.inputs == old.inputs:
                return self._store(name, replace(new, outputs=old.outputs))
            paths = map(_keys, options.replace_on_changes or ())
            if any(_at(old.inputs, keys) != _at(new.inputs, keys) for keys in paths):
                self._delete(name)
                old = None
        return self._write(name, old, new)

    def _write(self, name, old, new):
        step = "update" if old else "create"
        self._call(f"before_{step}", name, new, old and old.inputs, new.inputs)
        if "kind" not in new.inputs:
            outputs = old.outputs if old else {"output": new.inputs["input"]}
        else:
            outputs = new.inputs if self.is_preview else self.api.apply(new.inputs, old and old.inputs)
        has_id = old or not self.is_preview
        outputs = self._store(name, replace(new, outputs=outputs | {"id": name if has_id else None}))
        self._call(f"after_{step}", name, new, old and old.inputs, new.inputs)
        return outputs

    def _store(self, name, stored):
        if stored != self.state.get(name):
            if not self.is_preview:
                self.api.before_write()
            self.state[name] = stored
        return stored.outputs

    def _delete(self, name):
        old = self.state[name]
        self._call("before_delete", name, old, old.inputs, None)
        if not self.is_preview:
            if "kind" in old.inputs and not (old.is_retained or old.is_read):
                self.api.delete(old.inputs)
            self.api.before_write()
        del self.state[name]
        self._call("after_delete", name, old, old.inputs, None)

    def _delete_the_rest(self):
        """Delete what the program no longer has, each after what depends on it."""
        doomed = [
            name
            for name in self.state
            if self.destroys or (name not in self.registered and self._is_targeted(name))
        ]
        while doomed:
            needed = {each for name in doomed for each in self.state[name].needs}
            name = self.rng.choice([name for name in doomed if name not in needed])
            self._delete(name)
            doomed.remove(name)

    def _call(self, moment, name, stored, old_inputs, new_inputs):
        for hook in map(self.hooks.__getitem__, stored.hooks.get(moment, ())):
            if hook.in_preview or not self.is_preview:
                wait(
                    hook.action(
                        SimpleNamespace(urn=name, name=name, old_inputs=old_inputs, new_inputs=new_inputs)
                    )
                )


def refresh(state, api):
    """Drop from the state what is no longer on the cluster."""
    for name, stored in list(state.items()):
        if "kind" in stored.inputs and not api.get(stored.inputs):
            del state[name]


def _keys(path):
    dotted, _, quoted = path.partition('["')
    return [*dotted.split("."), *filter(None, [quoted.removesuffix('"]')])]


def _at(value, keys):
    for key in keys:
        value = (value or {}).get(key)
    return value


def _with(whole, keys, value):
    if not keys:
        return value
    part = _with((whole or {}).get(keys[0]), keys[1:], value)
    return {key: each for key, each in {**(whole or {}), keys[0]: part}.items() if each is not None}


class Hook:
    def __init__(self, name, action, options=None):
        self.name, self.action, self.in_preview = name, action, bool(options and options.on_dry_run)
        engine.hooks[name] = self


class Options(SimpleNamespace):
    """An option that is not given is None."""

    def __getattr__(self, name):
        return None


class _Provider:
    def __init__(self):
        self.urn = Output((), Task(lambda: "provider"))


class _Connection:
    blind_because = ""

    def __init__(self, cluster):
        self.api = engine.api

    def require(self):
        return self.api

    def bind(self, name, parent):
        pass

    def provider(self, *arguments):
        return _Provider()


async def _call_here(function, *arguments):
    return function(*arguments)


async def _nothing(*arguments, **options):
    pass


def install(monkeypatch, plan_source):
    """Put the stand-in in Pulumi's place. The preflight, which needs a real API server, is left out."""
    trainstack.TrainingPlatform  # noqa: B018 - imports the modules that are patched below
    quiet = SimpleNamespace(info=lambda text: None, warn=lambda text: None)
    of_pulumi = {
        "CustomResource": Resource,
        "Stash": lambda name, input, opts: Resource("Stash", name, {"input": input}, opts),
        "Output": Output,
        "ResourceOptions": Options,
        "ResourceHook": Hook,
        "ErrorHook": Hook,
        "ResourceHookBinding": SimpleNamespace,
        "get_project": lambda: "project",
        "get_stack": lambda: "stack",
        "log": quiet,
    }
    for name, value in of_pulumi.items():
        monkeypatch.setattr(pulumi, name, value)
    monkeypatch.setattr(pulumi.runtime, "is_dry_run", lambda: engine.is_preview)
    monkeypatch.setattr(pulumi, "require_pulumi_version", lambda versions: None)
    for method in ("__init__", "register_outputs"):
        monkeypatch.setattr(pulumi.ComponentResource, method, lambda *arguments: None)
    of_trainstack = {
        "asyncio": SimpleNamespace(
            ensure_future=ensure_future,
            sleep=lambda seconds, result=None: Task(lambda: result),
            wait=_nothing,
            Lock=nullcontext,
            get_running_loop=lambda: SimpleNamespace(time=float),
        ),
        "ThreadPoolExecutor": lambda workers: nullcontext(SimpleNamespace(map=map)),
        "in_thread": _call_here,
        "wait": wait,
        "Connection": _Connection,
        "Preflight": lambda *arguments, **options: None,
        "plan_source": plan_source,
        "in_sandbox": lambda: True,
        "is_mocked": lambda: False,
        "is_protected": lambda component: False,
        "_command_line": lambda: {
            "destroy" if engine.destroys else "up",
            *["--target"] * bool(engine.target),
        },
    }
    modules = [each for name, each in sys.modules.items() if name.startswith("trainstack.")]
    for name, value in of_trainstack.items():
        users = [each for each in modules if name in vars(each)]
        assert users, f"no module has {name}"
        for module in users:
            monkeypatch.setattr(module, name, value)
