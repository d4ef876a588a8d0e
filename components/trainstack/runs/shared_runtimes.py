"""Compare a shared runtime with the cluster: whether it takes its edit now, or must stay as it is."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from trainstack.findings import Finding, Manifest, Rule, has_errors
from trainstack.kube.objects import manifest
from trainstack.kube.pods import dig
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs import history
from trainstack.runs.dependents import holds, is_outdated
from trainstack.runs.history import History
from trainstack.runs.platform import not_ours
from trainstack.spec import revision

RUNTIME_HELD = Rule(
    "shared-runtime-held",
    "warning",
    "Jobs submitted by hand use a shared runtime, and editing it could stop them; the edit waits.",
    "run `pulumi up` again once they have finished, or declare the runtime under a new name",
)

#: The parts of a runtime's JobSet that the API server keeps from changing.
FIXED_JOB_SET_FIELDS = ("network", "successPolicy", "failurePolicy", "startupPolicy", "volumeClaimPolicies")
_MOST_LISTED = 10


@dataclass(frozen=True)
class SharedRuntime:
    """What to register for a declared runtime."""

    #: The ConfigMaps of its `files`.
    files: list[Manifest]
    #: The live runtimes that must stay as they are: a team's copy by its namespace, and the shared one by None.
    held: dict[str | None, Manifest] = field(default_factory=dict)
    outdated: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: By namespace, its live objects there that jobs need. They stay even where it no longer serves.
    in_use: dict[str, list[Manifest]] = field(default_factory=dict)


def contents(config_map: Manifest) -> Manifest:
    """A ConfigMap's `data` and `binaryData`."""
    return {key: config_map[key] for key in ("data", "binaryData") if key in config_map}


def _file_stubs(plan: Plan, name: str, past: History) -> list[Manifest]:
    """The ConfigMaps of its `files`, with those of earlier files if it may have to stay as it is."""
    published = plan.published[name]
    is_used = any(
        job.uses(each) for job in past.jobs.values() for each in (published.shared, *published.copies)
    )
    config_maps = revision.files_names(f"{name}-runtime")
    if not (is_used or has_errors(plan.runtime_findings[name])):
        planned = {each["metadata"]["name"] for each in plan.runtime_files.get(name, ())}
        config_maps = config_maps[: max(len(planned), 1)]
    return [
        manifest("v1", "ConfigMap", config_map, namespace=namespace)
        for namespace in history.namespaces(plan)
        for config_map in config_maps
    ]


def queries(plan: Plan, name: str, past: History, secrets: list[Manifest]) -> list[Query]:
    """The queries whose answers `compare` needs."""
    if plan.spec.manage == "jobs":
        return []
    wanted = (*plan.published[name].manifests, *secrets, *_file_stubs(plan, name, past))
    return list(map(Query.of, wanted))


def compare(
    plan: Plan,
    name: str,
    past: History,
    snapshot: Snapshot,
    secrets: list[Manifest],
    *,
    has_submitted_job: bool,
) -> SharedRuntime:
    """Decide whether a shared runtime takes its edit now: a queue may stop a job whose runtime changes."""
    published, path, files = plan.published[name], ("runtimes", name), plan.runtime_files.get(name, [])
    runtimes = [published.shared, *published.copies]
    users = [job for job in past.jobs.values() if any(map(job.uses, runtimes))]
    findings = plan.runtime_findings[name]
    is_faulty = has_errors(findings)
    if has_submitted_job or users:
        findings = [replace(f, severity="warning") if f.severity == "error" else f for f in findings]
    if plan.spec.manage == "jobs":
        return SharedRuntime([], findings=findings)
    findings = findings + not_ours(path, [*published.manifests, *secrets, *files], past.permissions, snapshot)
    stubs = _file_stubs(plan, name, past)
    in_use = _in_use([*secrets, *stubs, *published.copies], past, snapshot)
    outdated, holders, is_stuck = [], [], False
    for wanted in runtimes:
        if (live := snapshot.get(wanted)) and is_outdated(wanted, live):
            outdated.append(live)
            # Trainer does not let a runtime go, to be made anew, while even a finished job refers to it.
            cannot_go = bool(live["metadata"].get("finalizers")) and _needs_replacing(wanted, live)
            holders += [job for job in users if job.uses(wanted) and (cannot_go or not job.finished)]
            is_stuck |= cannot_go
    if not outdated or not (holders or is_faulty):
        return SharedRuntime(files, outdated=outdated, findings=findings, in_use=in_use)
    if holders:
        listed = ", ".join(f"{job.namespace}/{job.name}" for job in holders[:_MOST_LISTED])
        message = f"the shared runtime stays as it is while {listed} use it; new declared jobs get the edit"
        remedy = (
            "delete those TrainJobs once they have finished, and run `pulumi up` again" if is_stuck else None
        )
        findings.append(RUNTIME_HELD.at(path, message, remedy))
    found = ((stub, snapshot.get(stub)) for stub in stubs)
    kept = [stub | contents(each) for stub, each in found if each and past.permissions.made(each)]
    # The runtime and its copies mount the same files, so they take an edit together.
    held = {live["metadata"].get("namespace"): live for live in outdated}
    return SharedRuntime(kept, held=held, findings=findings, in_use=in_use)


def _in_use(parts: list[Manifest], past: History, snapshot: Snapshot) -> dict[str, list[Manifest]]:
    """By namespace, those of a runtime's parts that the cluster has and that some job needs.

    What is not there is not made, or anyone could get a Secret by submitting a job that names it.
    """
    found = defaultdict(list)
    for live in filter(None, map(snapshot.get, parts)):
        namespace, name = live["metadata"]["namespace"], live["metadata"]["name"]
        if past.permissions.made(live) and (namespace, live["kind"], name) in past.needed:
            found[namespace].append(live)
    return dict(found)


def _needs_replacing(wanted: Manifest, live: Manifest) -> bool:
    ours, theirs = (dig(each, "spec", "template", "spec") or {} for each in (wanted, live))
    loses_rules = dig(theirs, "failurePolicy", "rules") and not dig(ours, "failurePolicy", "rules")
    return bool(loses_rules) or any(not holds(theirs.get(key), ours.get(key)) for key in FIXED_JOB_SET_FIELDS)
