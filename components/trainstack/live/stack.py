"""Compare a cluster file with its cluster without Pulumi, as the stack that deploys the file would."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from trainstack.findings import BadValue, Invalid
from trainstack.kube import documents, names
from trainstack.kube.pods import dig
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Query, Read, Snapshot
from trainstack.plan import Plan, plan_source
from trainstack.runs import comparison, history, record
from trainstack.runs.comparison import Comparison
from trainstack.runs.live_job import owner_of
from trainstack.runs.program import Program
from trainstack.spec.source import Source


@dataclass(frozen=True)
class ClusterFile:
    """A cluster file that was read and planned."""

    path: Path
    source: Source
    plan: Plan
    #: The stack that the user has named: STACK, PROJECT/STACK or PROJECT/STACK/COMPONENT.
    stack: str | None = None


def compare(file: ClusterFile, reader: Reader) -> Comparison:
    """Compare the file with what the user may read of the cluster.

    Raises Unreachable, and BadValue if it is not clear which stack the file is of.
    """
    read = leniently(reader)
    plan, past = comparison.read(
        file.plan, lambda renames: plan_source(file.source, renames=renames), owner_of_file(file, read), read
    )
    return comparison.compare(plan, past, comparison.snapshot_for(plan, past, read, Program()), Program())


def leniently(reader: Reader) -> Read:
    """Read so that what the user may not see looks empty."""
    return lambda queries: replace(reader.snapshot(queries), is_lenient=True)


def owner_of_file(file: ClusterFile, read: Read) -> str:
    """The stack that deploys the file, as its objects name it. Raises BadValue if that is not clear."""
    return _owner(file, _owners_on_cluster(file.plan, read(_traces(file.plan))))


def _traces(plan: Plan) -> list[Query]:
    """The queries for the objects that name the stacks which use the file's namespaces."""
    spaces = history.namespaces(plan)
    is_platform = plan.spec.manage == "all"
    places = [*spaces, *([record.PLATFORM_HOME] if is_platform else [])]
    return [
        *(Query("v1", "ConfigMap", each, labels=names.RECORD, metadata_only=True) for each in places),
        *(
            Query(names.TRAINER_API, kind, each)
            for each in spaces
            for kind in ("TrainJob", "TrainingRuntime")
        ),
        *([Query(names.TRAINER_API, "ClusterTrainingRuntime")] if is_platform else []),
        *(Query("v1", "Namespace", name=each) for each in spaces if is_platform),
    ]


def _owners_on_cluster(plan: Plan, snapshot: Snapshot) -> dict[str, int]:
    """The stacks that have objects there, each with 2 if it has the file's platform, else 1 if it has a job of it."""
    found: dict[str, int] = {}
    for live in snapshot.list(*snapshot.answers):
        metadata, kind = live["metadata"], live["kind"]
        is_its_runtime = kind == "ClusterTrainingRuntime" and metadata["name"] in plan.runtimes
        is_its_job = kind == "TrainJob" and plan.job_named(metadata["namespace"], metadata["name"])
        if owner := owner_of(live):
            found[owner] = max(
                found.get(owner, 0), 2 if is_its_runtime or kind == "Namespace" else bool(is_its_job)
            )
    return found


def _owner(file: ClusterFile, on_cluster: dict[str, int]) -> str:
    """Choose the file's stack: the one that is named, else the one that is configured, else the one that has its objects."""
    if file.stack:
        candidates = [each for each in on_cluster if f"/{file.stack}/" in f"/{each.removeprefix('stack:')}/"]
        if not candidates:
            known = ", ".join(each.removeprefix("stack:") for each in on_cluster) or "none"
            raise BadValue(f"no stack {file.stack} uses the file's namespaces", f"those that do: {known}")
    elif configured := [f"stack:{each}/" for each in _configured(file.path)]:
        candidates = [each for each in on_cluster if each.startswith(tuple(configured))]
    else:
        candidates = [each for each, has_its_objects in on_cluster.items() if has_its_objects]
    best = max(map(on_cluster.__getitem__, candidates), default=0)
    candidates = [each for each in candidates if on_cluster[each] == best]
    if len(candidates) > 1:
        listed = ", ".join(sorted(each.removeprefix("stack:") for each in candidates))
        raise BadValue(f"the file may be that of several stacks: {listed}", "name one with --stack")
    # No object has this owner, as none has for a stack that is yet to be deployed.
    return next(iter(candidates), "stack:")


def _configured(file: Path) -> Iterator[str]:
    """List as PROJECT/STACK the stacks whose `trainstack:spec` is the file."""
    root = next((each for each in file.resolve().parents if (each / "Pulumi.yaml").is_file()), None)
    if root is None:
        return
    project = _settings(root / "Pulumi.yaml")
    for config in (root / str(dig(project, "stackConfigDir") or "")).glob("Pulumi.*.yaml"):
        spec = dig(_settings(config), "config", "trainstack:spec")
        if isinstance(spec, str) and (root / spec).resolve() == file.resolve():
            yield f"{dig(project, 'name')}/{config.name.removeprefix('Pulumi.').removesuffix('.yaml')}"


def _settings(path: Path) -> object:
    """Read one of Pulumi's files. What is wrong with it is for Pulumi to say."""
    with suppress(OSError, Invalid):
        return next(iter(documents.parse(path.read_bytes(), str(path))), None)
    return None
