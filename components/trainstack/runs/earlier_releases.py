"""All that we know of what earlier releases stored: 0.1 (format 1) and commit b544b8b (format 2).

The rest of the package sees their stacks through these functions, as if today's release had made them.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from trainstack.findings import KeyPath, Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge
from trainstack.kube.names import JOB_SET_LABEL
from trainstack.kube.objects import annotation, manifest, reference
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.runs.live_job import LiveJob, files_hash, mounted_by, owner_of, run_number
from trainstack.runs.record import Entry, Key, Outcome
from trainstack.runtimes import storage
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec

#: A deletion fails unless the hooks that Pulumi's state names for it are registered. The retired hooks do nothing.
RETIRED_HOOKS = ("forget", "clear-archive")
#: A retired hook that does what `guard` does.
RETIRED_GUARD = "guard-kept"
#: On a pinned runtime of format 2: the entries of the runs that used it, as `NAME.REVISION=RUN`.
RUNS = "trainstack.dev/runs"
#: On an anchor of format 2: the names that its namespace's teams have had.
_TEAMS = "trainstack.dev/teams"
_OUTCOMES: dict[str, Outcome] = {"complete": "complete", "failed": "failed"}


def anchor(owner: str, namespace: str | None) -> Manifest:
    """The ConfigMap that a namespace's jobs depend on. Both releases kept the record of runs in it."""
    return manifest("v1", "ConfigMap", f"trainstack-runs-{revision.digest(owner)}", namespace=namespace)


def queries(owner: str, namespaces: Iterable[str]) -> list[Query]:
    """The queries whose answers `entries` needs. The last finds namespaces that the file no longer has."""
    return [Query.of(anchor(owner, each)) for each in (*namespaces, None)]


def entries(owner: str, namespaces: Iterable[str], snapshot: Snapshot) -> Iterator[Entry]:
    """Read an earlier record, in which an entry is `NAME.REVISION: RUN`, or `RUN complete` or `RUN failed`."""
    *in_plan, everywhere = queries(owner, namespaces)
    anchors = snapshot.list(*in_plan, *snapshot.allowed([everywhere]))
    for namespace, live in {each["metadata"]["namespace"]: each for each in anchors}.items():
        for key, value in (live.get("data") or {}).items():
            (name, _, run_revision), (run, _, outcome) = key.partition("."), value.partition(" ")
            team = annotation(live, _TEAMS) or ""
            yield Entry(namespace, name, run_revision, run_number(run), _OUTCOMES.get(outcome), team=team)


def traced_entries(runtime: Manifest, claims: Mapping[Key, list[Manifest]]) -> Iterator[Entry]:
    """The runs that a pinned runtime names. The runtime was kept after their TrainJobs were deleted."""
    listed = (annotation(runtime, RUNS) or "").split()
    if job := annotation(runtime, names.FOR_JOB):
        listed = [f"{job}.{annotation(runtime, names.REVISION)}={annotation(runtime, names.RUN)}"]
    namespace = runtime["metadata"]["namespace"]
    for each in listed:
        key, _, run = each.partition("=")
        name, _, run_revision = key.partition(".")
        entry = Entry(namespace, name, run_revision, run_number(run), files=files_hash(runtime))
        # Format 1 made the runtime before the job, and a killed `up` may have got no further.
        yield replace(
            entry, claims=mounted_claims(runtime, claims.get((namespace, name), [])), stray=bool(job)
        )


def is_for_one_job(runtime: Manifest) -> bool:
    """Whether the object is a pinned runtime of format 1, which gave each job its own."""
    return runtime["kind"] == "TrainingRuntime" and bool(annotation(runtime, names.FOR_JOB))


def is_unmarked(claim: Manifest) -> bool:
    """Whether format 1 made the claim, which would be deleted with its job or its JobSet."""
    return not annotation(claim, names.VOLUME) and not dig(claim, "metadata", "labels", names.KEPT)


def with_todays_marks(claim: Manifest, job: str) -> Manifest:
    """Return a job's claim, marked as the job's and as kept if format 1 made it."""
    if not is_unmarked(claim):
        return claim
    # JobSet names a claim TEMPLATE-JOB. Under Trainer 2.1 we made the workspace's, and no other.
    volume = claim["metadata"]["name"].removesuffix(f"-{job}") if job_set_of(claim) else storage.VOLUME
    marks = {"labels": {names.KEPT: "true"}, "annotations": {names.FOR_JOB: job, names.VOLUME: volume}}
    marked: Manifest = merge(claim, {"metadata": marks})
    return marked


def unretained(claims: Iterable[Manifest], owner: str) -> set[str]:
    """The references of the claims that format 1 registered to be deleted with their jobs."""
    return {reference(each) for each in claims if owner_of(each) == owner and is_unmarked(each)}


def job_set_of(claim: Manifest) -> str:
    """The JobSet that made a claim from a template, as format 1 had it do; empty if none did."""
    return dig(claim, "metadata", "labels", JOB_SET_LABEL) or ""


def mounted_claims(runtime: Manifest | None, claims: list[Manifest]) -> tuple[str, ...]:
    """The names of those of a job's claims that a run on the runtime mounts, by name or from a template."""
    mounted = mounted_by(runtime) if claims else set()
    has_templates = dig(runtime, "spec", "template", "spec", "volumeClaimPolicies")
    found = (
        each for each in claims if each["metadata"]["name"] in mounted or (has_templates and job_set_of(each))
    )
    return tuple(each["metadata"]["name"] for each in found)


def claims_to_free(claims: Iterable[Manifest], owner: str) -> Iterator[tuple[Manifest, Manifest]]:
    """List the jobs' claims that Kubernetes would delete with a JobSet, each with the patch that prevents it."""
    for claim in claims:
        metadata = claim["metadata"]
        if job_set_of(claim) and (metadata.get("ownerReferences") or owner_of(claim) != owner):
            annotations = {**metadata["annotations"], names.OWNER: owner}
            patch = {"labels": metadata["labels"], "annotations": annotations, "ownerReferences": None}
            yield claim, {"metadata": patch}


def is_deleted_in_foreground(train_job: Manifest) -> bool:
    """Whether Pulumi would wait for the job's pods, during which Trainer starts a failed job again and again."""
    return annotation(train_job, names.DELETION_POLICY) is None


def possible_revisions(
    job: JobSpec, entry_name: str, teams: Collection[str], other_names: Collection[str]
) -> Iterator[str]:
    """The revisions that the job would have had in one of the teams, and under one of the other names.

    An entry of an earlier record has no `work` to know it by. A revision depends on the name of a job or its
    sweep only through the references to its secret Outputs.
    """
    written = revision.definition(job)
    text, secret = json.dumps(written), revision.secret_name(("jobs", entry_name))
    has_secrets = secret in text or "secret-" in text
    for name in other_names if has_secrets else [entry_name]:
        renamed = text.replace(secret, revision.secret_name(("jobs", name)))
        for path in _secret_paths(written) if has_secrets else ():
            key, other_key = (revision.secret_key(("jobs", each, *path)) for each in (entry_name, name))
            renamed = renamed.replace(key, other_key).replace(key.upper(), other_key.upper())
        yield from (revision.digest(json.loads(renamed) | {"team": team}) for team in teams)


def _secret_paths(written: Manifest) -> Iterator[KeyPath]:
    """Where a job's definition may have had a secret Output."""
    yield ("image",)
    yield from ((key, index) for key in ("command", "args") for index in range(len(written.get(key) or ())))
    yield from (("env", name) for name in written.get("secretEnv") or ())
    for kind, source in (written.get("initializer") or {}).items():
        yield from (("initializer", kind, key) for key in ("storageUri", "storage_uri"))
        yield from (("initializer", kind, "env", name) for name in source.get("secretEnv", ()))


def lacks_variables(job: LiveJob, variables: Iterable[str]) -> bool:
    """Whether a sweep's job was submitted without one of the variables, which an earlier record does not say."""
    env = dig(job.manifest, "spec", "trainer", "env") or ()
    return not set(variables) <= {each["name"] for each in env}
