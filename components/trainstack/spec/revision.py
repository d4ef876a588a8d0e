"""What identifies one run of a job. Users' clusters store these values, so they never change."""

from __future__ import annotations

import json
import re
from hashlib import sha256
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from trainstack import limits
from trainstack.findings import KeyPath
from trainstack.kube import quantity
from trainstack.spec.job_names import name_of
from trainstack.trainer import torchtune

if TYPE_CHECKING:
    from trainstack.spec.jobs import JobSpec

#: These can change under a running job.
IN_PLACE = {"suspend", "labels", "wait_for", "wait_seconds", "ignore", "after", "expected_duration"}
#: The keys of a workspace that say what becomes of its claim, and nothing of the run.
_OF_THE_CLAIM = {"disposable", "resume"}
_NOT_HASHED: dict[str, Any] = {**dict.fromkeys(IN_PLACE, True), "workspace": _OF_THE_CLAIM}

#: A `secret_key` as a value holds it, or as the name of a variable does.
_SECRET_STAND_IN = re.compile("secret-[0-9a-f]{10}|SECRET_[0-9A-F]{10}")

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(value: Any) -> str:
    """A hash of plain data, in ten hexadecimal digits."""
    return sha256(_encode(value).encode()).hexdigest()[:10]


def definition(job: JobSpec) -> dict[str, Any]:
    """The keys of a job that identify a run, as its author wrote them.

    Runtimes, pools and versions are left out, so their edits restart nothing.
    """
    written = job.model_dump(by_alias=True, exclude_defaults=True, exclude=_NOT_HASHED)
    if job.resources_per_node:
        written["resourcesPerNode"] = quantity.parse_all(job.resources_per_node)
    if job.workspace and set() < job.workspace.model_fields_set <= _OF_THE_CLAIM:
        # Marking a workspace that the job inherits is no other run.
        del written["workspace"]
    if any(volume.workspace_of for volume in (job.volumes or {}).values()):
        # Like `after`, such a volume must go when its job leaves the file, and that is no other run.
        own = {name: each for name, each in written.pop("volumes").items() if "workspaceOf" not in each}
        written |= {"volumes": own} if own else {}
    if job.files:
        written["files"] = {
            mount: _local_name(source.path) if source.path else written["files"][mount]
            for mount, source in job.files.items()
        }
    return written


def _local_name(path: str) -> str:
    """What a local entry of `files` counts as. `exclude` is left out, as the files' contents are."""
    # An absolute path differs from one checkout to the next.
    return PurePath(path).name if PurePath(path).is_absolute() else path


def revision(job: JobSpec) -> str:
    """The hash of a job's definition.

    A job with another revision is another run.
    """
    return digest(definition(job))


def work(job: JobSpec, entry: str) -> str:
    """The hash of what a run does, whatever its name and its team, and however its numbers are spelt.

    `entry` is the name of the job or of its sweep, which the references to secret Outputs depend on.
    """
    written = definition(job)
    del written["team"]
    written["env"] = {name: _as_number(value) for name, value in written.get("env", {}).items()}
    written["reads"] = sorted(filter(None, (volume.workspace_of for volume in (job.volumes or {}).values())))
    own_secret = secret_name(("jobs", entry))

    def nameless(value: Any) -> Any:
        if isinstance(value, dict):
            is_reference = value.get("name") == own_secret
            return {} if is_reference else {nameless(key): nameless(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(nameless, value))
        return _SECRET_STAND_IN.sub("secret", value) if isinstance(value, str) else value

    return digest(nameless(written))


def _as_number(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def secret_key(path: KeyPath) -> str:
    """The hash that stands for the secret Output at a path. It is the same whether or not a job's key names its team."""
    return digest((path[0], name_of(path[1]), *path[2:]) if path[0] == "jobs" else path)


def runtime_name(runtime: str, content: object) -> str:
    """The name of a pinned runtime: an unchanging copy of a runtime, which the jobs of one shape share.

    Trainer reads a torchtune model from the last two of exactly three parts.
    """
    model, hashed = torchtune.model_of(runtime), digest(content)
    return f"torchtune.{hashed}-{model}" if model else f"{runtime[:200].rstrip('.-')}-{hashed}"


def token(namespace: str, name: str, job_revision: str, serial: str | None = None) -> str:
    """The `allowStop` entry that names a run.

    `serial` tells it from an earlier run of the same revision.
    """
    return f"{namespace}/{name}@{job_revision}" + (f".{serial}" if serial else "")


def files_names(owner: str, count: int = limits.CONFIG_MAPS) -> list[str]:
    """The names of the ConfigMaps with the `files` of a pinned or shared runtime; by default, all that it may have."""
    return [f"{owner[:240]}-files" + (f"-{index + 1}" if index else "") for index in range(count)]


def domain_name(job: str, job_revision: str) -> str:
    """The ComputeDomain of a run."""
    return f"{job}-{job_revision}"


def secret_name(owner: KeyPath) -> str:
    """The name of the Secret for the secret Outputs of ("jobs" | "runtimes", key)."""
    return f"{name_of(owner[1])}-{str(owner[0]).removesuffix('s')}-secrets"
