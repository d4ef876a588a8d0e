"""Read one context out of kubeconfig files or text."""

import json
import os
from base64 import b64decode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from trainstack.live.snapshot import Unreachable
from trainstack.spec.source import is_kubeconfig_text

_SECTIONS = ("context", "cluster", "user")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_MALFORMED = "the kubeconfig is malformed or unreadable"


class NoSuchContext(Unreachable):
    """The kubeconfig is sound, and lacks the context."""


class _Model(BaseModel):
    model_config = ConfigDict(
        frozen=True, coerce_numbers_to_str=True, alias_generator=lambda name: name.replace("_", "-")
    )

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class ApiServer(_Model):
    """Where an API server is, and how to recognise it."""

    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = Field("", repr=False)
    extensions: list[dict[str, Any]] = Field([], repr=False)

    def authority(self) -> bytes:
        """The certificates to trust, as PEM; empty for the system's."""
        return _inline_or_file(self.certificate_authority_data, self.certificate_authority)


class Variable(_Model):
    """An environment variable of a credential plugin."""

    name: str
    value: str = ""


class CredentialPlugin(_Model):
    """A program that prints credentials."""

    api_version: str = Field(alias="apiVersion")
    command: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")


class User(_Model):
    """How to log in, and whom to act as."""

    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: CredentialPlugin | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    def key_pair(self) -> bytes:
        """The client certificate and its key, as PEM; empty without one."""
        certificate = _inline_or_file(self.client_certificate_data, self.client_certificate)
        return certificate and certificate + b"\n" + _inline_or_file(self.client_key_data, self.client_key)


@dataclass(frozen=True)
class Target:
    """One context of a kubeconfig; never whichever happens to be current."""

    context: str
    cluster: ApiServer
    user: User = field(repr=False)
    #: A kubeconfig of this context alone.
    text: str = field(repr=False)
    #: The file that holds all of it, if one does, spelt as it was listed.
    path: str | None = None
    #: Whether kubectl, given no kubeconfig, finds this very cluster and user under the context's name.
    is_ambient: bool = False


class _File(NamedTuple):
    #: As it was listed. None for text.
    path: str | None
    #: By section and name.
    entries: dict[tuple[str, str], dict[str, Any]]
    current_context: str | None


def load(kubeconfig: str | None, context: str | None, default_context: str = "") -> Target:
    """Find a context in text, in a list of paths, or else where kubectl looks. Raises Unreachable."""
    if kubeconfig and is_kubeconfig_text(kubeconfig):
        # Text that a program hands over describes the one cluster that it made.
        given = _parse(kubeconfig)
        return _select([given], context or given.current_context or default_context)
    listed = (kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = {each: Path(os.path.expanduser(each)) for each in listed}
    files = [_parse(path)._replace(path=each) for each, path in paths.items() if os.path.isfile(path)]
    # kubectl leaves a `~` in KUBECONFIG to the shell.
    needs_shell = bool(os.environ.get("KUBECONFIG")) and any(each.startswith("~") for each in listed)
    return _select(files, context or default_context, are_kubectls=not (kubeconfig or needs_shell))


def clusters(path: Path) -> list[ApiServer]:
    """Every cluster of one file. Raises Unreachable."""
    entries = _parse(path).entries
    return [_validate(ApiServer, body) for (section, _), body in entries.items() if section == "cluster"]


def _inline_or_file(encoded: str, path: str) -> bytes:
    return Path(path).read_bytes() if path and not encoded else b64decode(encoded)


def _parse(source: Path | str) -> _File:
    path = source if isinstance(source, Path) else None
    try:
        document = yaml.load(path.read_bytes() if path else str(source), yaml.CSafeLoader) or {}
        entries = {
            (section, str(entry["name"])): _with_absolute_paths(entry.get(section) or {}, path)
            for section in _SECTIONS
            for entry in document.get(f"{section}s") or ()
        }
        return _File(None, entries, document.get("current-context"))
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError, OSError):
        # A parser's message quotes the line, which may hold a token.
        raise Unreachable(f"{_MALFORMED}: {path}" if path else _MALFORMED) from None


def _with_absolute_paths(entry: dict[str, Any], file: Path | None) -> dict[str, Any]:
    """Resolve an entry's paths against the folder of its own file."""
    folder = file.absolute().parent if file else Path()
    resolved = {key: str(folder / entry[key]) for key in _PATH_KEYS if entry.get(key)}
    plugin = entry.get("exec") or {}
    if file and os.sep in plugin.get("command", ""):
        return {**entry, **resolved, "exec": {**plugin, "command": str(folder / plugin["command"])}}
    return {**entry, **resolved}


def _select(files: list[_File], context: str, *, are_kubectls: bool = False) -> Target:
    home = next((file for file in files if ("context", context) in file.entries), None)
    if home is None:
        raise NoSuchContext(f"the kubeconfig has no context {context!r}")
    named = home.entries["context", context]
    keys = [("context", context), ("cluster", str(named.get("cluster", "")))]
    keys += [("user", str(named["user"]))] if named.get("user") else []
    # kubeadm gives every cluster the same names, so a file that is complete is not mixed with others.
    is_complete = all(key in home.entries for key in keys)
    bodies, is_ambient = {}, are_kubectls
    for key in keys:
        section, name = key
        first = next((file for file in files if key in file.entries), None)
        if first is None:
            raise Unreachable(f"context {context} names the {section} {name!r}, which the kubeconfig lacks")
        bodies[section] = (home if is_complete else first).entries[key]
        is_ambient &= bodies[section] == first.entries[key]
    cluster, user = _validate(ApiServer, bodies["cluster"]), _validate(User, bodies.get("user", {}))
    sections = {f"{section}s": [{"name": name, section: bodies[section]}] for section, name in keys}
    document = {"apiVersion": "v1", "kind": "Config", "current-context": context, **sections}
    text = json.dumps(document, sort_keys=True, default=str)
    return Target(context, cluster, user, text, home.path if is_complete else None, is_ambient)


def _validate(model: type[_Model], body: dict[str, Any]) -> Any:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise Unreachable(f"{_MALFORMED}: see `{key}` of its {model.__name__.lower()}") from None
