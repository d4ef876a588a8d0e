"""Jobs that run again, cannot resume, or restart badly."""

from trainstack.analysis.cluster import Cluster
from trainstack.findings import Rule
from trainstack.kube.pods import dig
from trainstack.trainer.build import JOB_SET, Build
from trainstack.trainer.checks import Findings, job_check, runtime_check

_LARGE_GANG = 8


TTL_RERUNS_JOB = Rule(
    "ttl-reruns-job",
    "error",
    "When a TTL deletes the JobSet, Trainer before 2.4 creates it again and the training reruns.",
    "remove ttlSecondsAfterFinished, and delete old TrainJobs instead",
)


@runtime_check
def ttl_reruns_job(build: Build, cluster: Cluster) -> Findings:
    key = "ttlSecondsAfterFinished"
    if key in build.job_set and build.release.ttl_reruns:
        which = f"a {build.release.ttl_reruns} job"
        yield TTL_RERUNS_JOB.on(build.runtime, (*JOB_SET, key), f"{which} would run again after every expiry")
    for pod_set in build.pod_sets:
        # While a JobSet runs, it makes any Job that it finds missing.
        if key in pod_set.job["spec"] and any(
            p.waits_for.get(pod_set.name) == "Complete" for p in build.pod_sets
        ):
            message = f"{pod_set.name} would run again after every expiry, for as long as the training lasts"
            yield TTL_RERUNS_JOB.on(
                build.runtime, (*pod_set.path, "template", "spec", key), message, "remove it", "warning"
            )


CLAIM_BLOCKS_RESUME = Rule(
    "claim-blocks-resume",
    "error",
    "JobSet defaults a claim's retentionPolicy, and then refuses the update that resumes the job without it.",
    "add retentionPolicy: {whenDeleted: Retain}",
    effect="never-starts",
)


@runtime_check
def claim_blocks_resume(build: Build, cluster: Cluster) -> Findings:
    for index, policy in enumerate(build.job_set.get("volumeClaimPolicies", ())):
        if "retentionPolicy" not in policy:
            held = cluster.holds_back(build) or build.job["spec"].get("suspend")
            message = "without a retentionPolicy, a job that is queued or suspended can never be resumed"
            path = (*JOB_SET, "volumeClaimPolicies", index)
            yield CLAIM_BLOCKS_RESUME.on(build.runtime, path, message, severity=None if held else "note")


RANKS_RESTART_ALONE = Rule(
    "ranks-restart-alone",
    "note",
    "By default containers restart one at a time, and a large job's ranks then keep missing each other.",
    "use restartPolicy: Never, backoffLimit: 0 and failurePolicy.maxRestarts",
    reads=("counts",),
)


@job_check
def ranks_restart_alone(build: Build, cluster: Cluster) -> Findings:
    main = build.main
    if not (build.policy and main and main.pods >= _LARGE_GANG):
        return
    if not dig(build.job_set, "failurePolicy", "maxRestarts") and main.job["spec"].get("backoffLimit") != 0:
        yield RANKS_RESTART_ALONE.on(
            build.runtime, main.pod_path, f"a lost pod of {main.name} restarts alone, not with its gang"
        )
