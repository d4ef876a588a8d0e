"""Refuse an upgrade of Trainer under jobs that the new release would build differently.

Trainer applies a job's whole JobSet again whenever the job is suspended or resumed, and a JobSet's pods
cannot change. Such a job can then neither start nor be stopped by its queue.
"""

from collections.abc import Iterator

from trainstack.findings import Finding, Manifest, Rule
from trainstack.kube.objects import manifest
from trainstack.live.snapshot import Query, Snapshot
from trainstack.plan import Plan
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.trainer import model, policies, releases
from trainstack.trainer.build import Build
from trainstack.trainer.releases import Release

STRANDS_JOB = Rule(
    "upgrade-strands-job",
    "error",
    "The new Trainer builds an unfinished job differently, and could neither resume nor suspend it.",
    "wait for the job, keep the version, or name the run in allowStop",
)

#: From 2.2 the chart publishes its version in this ConfigMap.
_PUBLIC, _VERSION_KEY = "kubeflow-trainer-public", "kubeflow_trainer_version"
#: A rehearsal installs no chart, and leaves the ConfigMap here.
_REHEARSAL_NAMESPACE = "kube-system"
#: Where there is no ConfigMap, the CRD that came with 2.4 tells that release from those before it.
_NEWEST_CRD = Query(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", name="optimizationjobs.trainer.kubeflow.org"
)
_WITHOUT_CRD, _WITH_CRD = releases.RELEASES["2.3"], releases.RELEASES["2.4"]


def _is_newer(release: Release, than: Release) -> bool:
    return releases.numbers(release.minor) > releases.numbers(than.minor)


def queries(plan: Plan) -> list[Query]:
    """What `refusals` needs of the cluster.

    Nothing, unless the stack installs Trainer.
    """
    chart = next((each for each in plan.releases if each.operator == "trainer"), None)
    if not chart:
        return []
    homes = (chart.namespace, _REHEARSAL_NAMESPACE)
    return [*(Query("v1", "ConfigMap", namespace, _PUBLIC) for namespace in homes), _NEWEST_CRD]


def installed(plan: Plan, snapshot: Snapshot) -> Release:
    """The release that runs on the cluster now."""
    found = snapshot.list(*snapshot.allowed(queries(plan)))
    for each in found:
        if stated := releases.find(each.get("data", {}).get(_VERSION_KEY, "")):
            return stated
    has_crd = any(each["kind"] == _NEWEST_CRD.kind for each in found)
    return _WITH_CRD if has_crd else _WITHOUT_CRD


def rehearsal_notes(plan: Plan) -> list[Manifest]:
    """What a rehearsal leaves in the chart's place, so that the next `up` finds the upgrade done."""
    wanted = releases.find(plan.spec.trainer.version)
    if not (wanted and queries(plan) and _is_newer(wanted, _WITHOUT_CRD)):
        return []
    data = {_VERSION_KEY: f"v{wanted.latest}"}
    return [manifest("v1", "ConfigMap", _PUBLIC, namespace=_REHEARSAL_NAMESPACE, data=data)]


def refusals(plan: Plan, past: History, snapshot: Snapshot) -> Iterator[Finding]:
    """Refuse the upgrade once for each protected job that it would strand, whoever submitted that."""
    old, new = installed(plan, snapshot), releases.find(plan.spec.trainer.version)
    # Across a change of the patch field, one release cannot read the other's jobs.
    if not (new and queries(plan) and _is_newer(new, old)) or old.patch_field != new.patch_field:
        return
    for job in filter(past.permissions.forbids_stopping, past.jobs.values()):
        if reason := why_stranded(job, old, new):
            message = (
                f"{job.namespace}/{job.name} has not finished, and Trainer {new.minor} could neither resume "
                f"nor suspend it: {reason}"
            )
            remedy = f"keep version {old.minor} for now; {past.permissions.stop_remedy(job)}"
            yield STRANDS_JOB.at(("trainer", "version"), message, remedy)


def why_stranded(job: LiveJob, old: Release, new: Release) -> str | None:
    """What the new release would change in the pods that the old one built; None if nothing."""
    if job.runtime is None:
        return "its runtime is gone, so its pods may differ"
    before, after = (model.predict(release, job.runtime, job.manifest) for release in (old, new))
    return _difference(before, after)


def _difference(before: Build, after: Build) -> str | None:
    """The first way in which two releases' pods differ."""
    for old, new in zip(before.pod_sets, after.pod_sets, strict=True):
        if changed := [name for name in old.env | new.env if old.env.get(name) != new.env.get(name)]:
            return f"it sets {', '.join(changed)} in {old.name}"
        if old.pod != new.pod:
            return f"it gives {old.name} other resources"
    if (port := policies.overwritten_port(before)) != policies.overwritten_port(after):
        return f"it keeps the unnamed port {port}"
    return None
