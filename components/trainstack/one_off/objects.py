"""A rendered run as a one-off job's objects: without a stack's marks, and under names that members may write."""

from dataclasses import replace

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.merge import merge, nest
from trainstack.kube.pods import dig
from trainstack.plan.run import Run
from trainstack.runs.submission import NewRun
from trainstack.runtimes import storage
from trainstack.spec import revision
from trainstack.trainer import templates


def labelled(manifest: Manifest, name: str) -> Manifest:
    """The object, marked as part of the one-off job or sweep of that name."""
    marked: Manifest = merge(manifest, nest(name, "metadata", "labels", names.ONE_OFF))
    return marked


def of_run(new: NewRun, name: str, team: str, user: str) -> Run:
    """Make one job of the one-off job or sweep `name`. The jobs of a sweep share what is alike."""
    run = new.run
    renamed = {
        each["metadata"]["name"]: names.ONE_OFF_PREFIX + each["metadata"]["name"] for each in run.claims
    }
    claims = [
        labelled(merge(each, nest(renamed[each["metadata"]["name"]], "metadata", "name")), name)
        for each in run.claims
    ]
    spec = storage.with_claims_renamed(run.runtime["spec"], renamed)
    spec = templates.each(spec, lambda stage: templates.patched(stage, labelled({}, name)))
    # Trainer reads a torchtune model from the end of the runtime's name.
    runtime_name = f"{names.ONE_OFF_PREFIX}{revision.digest(spec)}.{run.runtime['metadata']['name']}"
    run = replace(run, runtime={**run.runtime, "spec": spec}, claims=claims).on_runtime(runtime_name)

    marks = run.job["metadata"]["annotations"] | {
        # Without a revision, every stack takes it for a job that was submitted by hand.
        names.REVISION: None,
        names.RUN_BY: user,
        names.SUBMITTED_AS: team,
        names.GROUP_QUEUE: dig(run.pod_group, "spec", "queue"),
        names.EXPECTED_DURATION: new.expected_duration,
    }
    metadata = run.job["metadata"] | {"annotations": {key: value for key, value in marks.items() if value}}
    return replace(run, job=labelled({**run.job, "metadata": metadata}, name))
