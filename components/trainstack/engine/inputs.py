"""Pulumi Outputs in a spec: plain values for the planner, with secrets kept out of it."""

import re
from base64 import b64encode
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import isawaitable
from itertools import islice
from typing import Any

import pulumi
from pydantic.alias_generators import to_camel

from trainstack import limits
from trainstack.engine.internals import is_mocked, wait
from trainstack.findings import KeyPath, dotted
from trainstack.kube.documents import as_typed
from trainstack.kube.names import NOT_KNOWN
from trainstack.kube.pods import dig
from trainstack.runs.program import Program
from trainstack.spec import revision
from trainstack.spec.revision import secret_name

_KUBECONFIG = ("cluster", "kubeconfig")
#: The form of the keys of `Inputs.hidden`.
_STAND_IN = re.compile("secret-[0-9a-f]{10}")


@dataclass
class Inputs(Program):
    """The Outputs that a component was given, and the resources that they came from."""

    #: By the text that stands in for it, each secret or unknown Output.
    hidden: dict[str, pulumi.Output[Any]] = field(default_factory=dict)
    #: For ("jobs" | "runtimes", name), the values of its Secret.
    secrets: dict[KeyPath, dict[str, pulumi.Output[Any]]] = field(default_factory=dict)
    #: Kept as an Output too, so that the provider depends on what made it.
    kubeconfig: pulumi.Output[Any] | None = None
    #: By a job's path, and then by namespace, parts of `hidden`. Two teams' jobs of one name have the same texts.
    _hidden_of_job: dict[KeyPath, dict[str, pulumi.Output[Any]]] = field(default_factory=dict)
    _hidden_in: dict[str, dict[str, pulumi.Output[Any]]] = field(default_factory=dict)
    #: By path, the resources behind the Outputs at or below it.
    _below: dict[KeyPath, set[pulumi.Resource]] = field(default_factory=dict)
    #: By path, the resources behind the Output at exactly that path.
    _at: dict[KeyPath, set[pulumi.Resource]] = field(default_factory=dict)
    #: The paths of the components that have `depends_on`; the root's is empty.
    _ordered: set[KeyPath] = field(default_factory=set)
    _secret_owners: dict[str, KeyPath] = field(default_factory=dict)
    is_mocked: bool = field(default_factory=is_mocked)

    def add_dependencies(self, path: KeyPath, resources: Iterable[pulumi.Resource]) -> None:
        """Record that the value at the path came from these resources."""
        path, found = _in_one_spelling(path), set(resources)
        self._at.setdefault(path, set()).update(found)
        for above in _prefixes(path):
            self._below.setdefault(above, set()).update(found)

    def dependencies(self, *paths: KeyPath) -> list[pulumi.Resource]:
        """List the resources whose Outputs gave any part of the values at these paths."""
        found: set[pulumi.Resource] = set()
        for path in map(_in_one_spelling, paths if self._at else ()):
            found.update(self._below.get(path, ()), *(self._at.get(above, ()) for above in _prefixes(path)))
        return list(found)

    def note_options(self, path: KeyPath, opts: pulumi.ResourceOptions | None) -> None:
        """Record whether the component that declares the path has `depends_on`."""
        if opts and opts.depends_on:
            self._ordered.add(path)

    def has_own_dependencies(self, path: KeyPath) -> bool:
        """Tell whether the component that declares the path has `depends_on`, or takes a resource's Output."""
        return path in self._ordered or self.feeds(path)

    def feeds(self, path: KeyPath) -> bool:
        return bool(self.dependencies(path))

    def precedes(self, path: KeyPath) -> bool:
        return any(above in self._ordered for above in _prefixes(path))

    def has_secret(self, owner: KeyPath) -> bool:
        return owner in self.secrets

    def secret_owner(self, name: str) -> KeyPath | None:
        return self._secret_owners.get(name)

    def stand_ins(self) -> Collection[str]:
        return self.hidden

    def include(self, part: "Inputs") -> None:
        """Take over what a pool's or a team's arguments depend on. They hold no secrets."""
        self._ordered |= part._ordered
        for path, resources in part._at.items():
            self.add_dependencies(path, resources)

    def resolve(self, value: Any, path: KeyPath = ()) -> Any:
        """Await the Outputs, and return a plain copy in which secrets have become references to a Secret."""
        if isinstance(value, pulumi.Output):
            return self._output(value, path)
        if isawaitable(value) or (path == _KUBECONFIG and isinstance(value, Mapping)):
            return self._output(pulumi.Output.from_input(value), path)
        if isinstance(value, Mapping):
            return self._mapping(value, path)
        if isinstance(value, range | Iterator):
            value = _listed(value, path)
        if isinstance(value, list | tuple):
            return [self.resolve(item, (*path, index)) for index, item in enumerate(value)]
        return value

    def _output(self, output: pulumi.Output[Any], path: KeyPath) -> Any:
        known, secret, resources = wait(_facts_of(output))
        self.add_dependencies(path, resources)
        if path == _KUBECONFIG:
            self.kubeconfig = output = output.apply(
                lambda k: k if isinstance(k, str) else pulumi.Output.json_dumps(k)
            )
            return wait(output.future()) if known else NOT_KNOWN
        if known and not secret:
            return self.resolve(wait(output.future()), path)
        if not secret and path[:1] == ("jobs",) and path[2:3] == ("sweep",):
            raise pulumi.RunError(
                f"{dotted(path)}: a sweep's jobs are named after their values, and this one is not known yet\n"
                "  fix: sweep a plain value that selects it, and pass the Output in env"
            )
        if not secret:
            return f"{NOT_KNOWN}://uri" if path[-1] in ("storageUri", "storage_uri") else NOT_KNOWN
        if path[:1] != ("operators",) and not _may_be_secret(path):
            raise pulumi.RunError(
                f"{dotted(path)}: a secret here would be stored in the cluster as plain text\n"
                "  fix: put it in env, command or args, which reach the pod through a Secret"
            )
        text = f"secret-{revision.secret_key(path)}"
        self.hidden[text] = output
        if path[0] == "jobs":
            self._hidden_of_job.setdefault(path[:2], {})[text] = output
        return f"secret://{text}" if path[-1] in ("storageUri", "storage_uri") else text

    def _mapping(self, mapping: Mapping[str, Any], path: KeyPath) -> dict[str, Any]:
        plain = {key: self.resolve(item, (*path, key)) for key, item in mapping.items()}
        if not self.hidden or path[:1] not in (("jobs",), ("runtimes",)) or len(path) not in (2, 4):
            return plain
        references = {}

        def refer(variable: str, text: str) -> None:
            # Not the stand-in itself, which `restore` would replace by the secret.
            key = text.removeprefix("secret-")
            self.secrets.setdefault(path[:2], {})[key] = self.hidden[text]
            self._secret_owners[secret_name(path[:2])] = path[:2]
            references[variable] = {"name": secret_name(path[:2]), "key": key}

        if isinstance(env := plain.get("env"), dict):
            secret_variables = [name for name, text in env.items() if self._hides(text)]
            for variable in secret_variables:
                refer(variable, env.pop(variable))
        for words in (plain[key] for key in ("command", "args") if isinstance(plain.get(key), list)):
            for index, text in enumerate(words):
                if self._hides(text):
                    # The kubelet expands the reference, so the value is in no manifest.
                    variable = text.upper().replace("-", "_")
                    refer(variable, text)
                    words[index] = f"$({variable})"
        if references:
            declared = {**(plain.pop("secret_env", None) or {}), **(plain.get("secretEnv") or {})}
            for variable in references.keys() & declared.keys():
                raise pulumi.RunError(
                    f"{dotted((*path, 'env', variable))}: {variable} is set in both env and secretEnv\n"
                    "  fix: remove one of them"
                )
            plain["secretEnv"] = declared | references
        return plain

    def _hides(self, text: Any) -> bool:
        return isinstance(text, str) and text.removeprefix("secret://") in self.hidden

    def shows_secrets(self, manifests: object) -> bool:
        text = str(manifests) if self.hidden else ""
        return any(each in self.hidden for each in _STAND_IN.findall(text))

    def as_read_back(self, live: Any) -> Any:
        """Mark what was read from the cluster as secret, if it may hold a secret image."""
        return pulumi.Output.secret(live) if self.hidden else live

    def note_namespace(self, job: KeyPath, namespace: str) -> None:
        """Record where the objects of the job at the path go, so that `restore` gives them that job's secrets."""
        if job in self._hidden_of_job:
            self._hidden_in.setdefault(namespace, {}).update(self._hidden_of_job[job])

    def restore(self, whole: Any) -> Any:
        """Put the secret Outputs back into a manifest, or into a chart's values."""
        if not self.hidden:
            return whole
        namespace = dig(whole, "metadata", "namespace") if "apiVersion" in whole else None
        hidden = ChainMap(self._hidden_in.get(namespace or "", {}), self.hidden)

        def restored(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: restored(item) for key, item in value.items()}
            if isinstance(value, list):
                return [restored(item) for item in value]
            return hidden[value.removeprefix("secret://")] if self._hides(value) else value

        return restored(whole)


async def _facts_of(output: pulumi.Output[Any]) -> tuple[bool, bool, set[pulumi.Resource]]:
    """Whether an Output is known, whether it is secret, and the resources behind it."""
    return await output.is_known(), await output.is_secret(), await output.resources()


def _listed(values: Iterable[Any], path: KeyPath) -> list[Any]:
    """The items of a range or a generator, which may have no end."""
    items = list(islice(values, limits.JOBS + 1))
    if len(items) > limits.JOBS:
        raise pulumi.RunError(f"{dotted(path)}: more than {limits.JOBS:,} values\n  fix: list fewer")
    return items


def _prefixes(path: KeyPath) -> list[KeyPath]:
    return [path[:length] for length in range(len(path) + 1)]


def _in_one_spelling(path: KeyPath) -> KeyPath:
    return tuple(to_camel(key) if isinstance(key, str) and "_" in key else key for key in path)


def _may_be_secret(path: KeyPath) -> bool:
    if path[0] not in ("jobs", "runtimes"):
        return False
    inner = path[4:] if path[2:3] == ("initializer",) else path[2:]
    return inner in (("image",), ("storageUri",), ("storage_uri",)) or (
        len(inner) == 2 and inner[0] in ("env", "command", "args")
    )


def secret_data(values: dict[str, pulumi.Output[Any]]) -> dict[str, pulumi.Output[str]]:
    """Encode secret Outputs as the `data` of a Secret."""
    return {
        key: output.apply(lambda value: b64encode(str(as_typed(value)).encode()).decode())
        for key, output in values.items()
    }
