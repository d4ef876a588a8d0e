"""The fields of Trainer's kinds in each release, in the form that kube/schema.py describes."""

from functools import cache
from typing import Any

from trainstack.kube import schema
from trainstack.kube.schema import ANY, BOOLEAN, INT32, INT64, INT_OR_TEXT, OPEN, TEXT, Fields
from trainstack.trainer.releases import Release

Table = dict[str, Any]


def _resource(spec: Fields | Table) -> Fields:
    status = {"conditions": [{"type": TEXT, "status": TEXT, "*": ANY}], "*": ANY}
    return Fields(
        {"apiVersion": TEXT, "kind": TEXT, "metadata!": "ObjectMeta", "spec!": spec, "status": status}
    )


def _template(spec: Table) -> Table:
    return {"metadata": "TemplateMeta", "spec": spec}


@cache
def runtime_spec(release: Release) -> Fields:
    """The shape of a runtime's spec in this release."""
    torch: Table = {}
    if release.textual_process_count:
        torch |= {"numProcPerNode": INT_OR_TEXT, "elasticPolicy": ANY}
    if release.env_injection:
        torch["envInjection"] = {"targets": [{"containerNames!": [TEXT], "jobName!": TEXT}]}
    policies = {
        "torch": torch,
        "mpi": {
            "mpiImplementation": "OpenMPI|",
            "numProcPerNode": INT32,
            "runLauncherAsNode": BOOLEAN,
            "sshAuthMountPath": TEXT,
        },
        "jax": {},
        "xgboost": {},
        "flux": {"numProcPerNode": INT32},
    }
    gangs = {
        "coscheduling": {"scheduleTimeoutSeconds": INT32},
        "volcano": {"networkTopology": {"mode": "hard|soft", "highestTierAllowed": INT32}},
    }
    return Fields(
        {
            "mlPolicy": {"numNodes": INT32, **{name: policies[name] for name in release.policies}},
            "podGroupPolicy": gangs,
            "template": _template(_job_set(release)),
            **({"scheduling": OPEN} if release.gated_fields else {}),
        }
    )


def _job_set(release: Release) -> Table:
    replicated_job = {
        "name!": TEXT,
        "groupName": TEXT,
        "replicas": INT32,
        "dependsOn": [{"name!": TEXT, "status!": "Ready|Complete"}],
        "template!": "JobTemplateSpec",
    }
    failure_rule = {
        "name!": TEXT,
        "action!": TEXT,
        "onJobFailureMessagePatterns": [TEXT],
        "onJobFailureReasons": [TEXT],
        "targetReplicatedJobs": [TEXT],
    }
    claim = {
        "apiVersion": TEXT,
        "kind": TEXT,
        "metadata": "TemplateMeta",
        "spec": "PersistentVolumeClaimSpec",
        "status": ANY,
    }
    claims = [{"templates": [claim], "retentionPolicy": {"whenDeleted": "Delete|Retain"}}]
    return {
        "replicatedJobs": [replicated_job],
        "coordinator": {"replicatedJob!": TEXT, "jobIndex": INT32, "podIndex": INT32},
        "failurePolicy": {"rules": [failure_rule], "maxRestarts": INT32, "restartStrategy": TEXT},
        "managedBy": TEXT,
        "network": {"enableDNSHostnames": BOOLEAN, "publishNotReadyAddresses": BOOLEAN, "subdomain": TEXT},
        "startupPolicy": {"startupPolicyOrder!": "AnyOrder|InOrder"},
        "successPolicy": {"operator!": "All|Any", "targetReplicatedJobs": [TEXT]},
        "suspend": BOOLEAN,
        "ttlSecondsAfterFinished": INT32,
        **({"volumeClaimPolicies": claims} if release.claim_templates else {}),
        **({"activeDeadlineSeconds": INT64, "scheduling": OPEN} if release.gated_fields else {}),
    }


@cache
def runtime(release: Release) -> Fields:
    """The shape of a TrainingRuntime or ClusterTrainingRuntime in this release."""
    return _resource(runtime_spec(release))


@cache
def train_job(release: Release) -> Fields:
    """The shape of a TrainJob in this release."""
    source = {"storageUri": TEXT, "env": ["EnvVar"], "secretRef": "LocalObjectReference"}
    trainer: Table = {
        "image": TEXT,
        "command": [TEXT],
        "args": [TEXT],
        "env": ["EnvVar"],
        "numNodes": INT32,
        "numProcPerNode": INT_OR_TEXT if release.textual_process_count else INT32,
        "resourcesPerNode": "ResourceRequirements",
    }
    if release.gated_fields:
        trainer["resourceClaimsPerNode"] = [{"name!": TEXT, "resourceClaimTemplateName!": TEXT}]
    fields = {
        "runtimeRef!": {"name!": TEXT, "apiGroup": TEXT, "kind": TEXT},
        "trainer": trainer,
        "initializer": {"dataset": source, "model": source},
        "managedBy": "trainer.kubeflow.org/trainjob-controller|kueue.x-k8s.io/multikueue",
        "suspend": BOOLEAN,
    }
    return _resource(fields | _patch_fields(release))


def _patch_fields(release: Release) -> Table:
    overrides = release.patch_field == "podTemplateOverrides"
    container = {"name!": TEXT, "env": ["EnvVar"], "volumeMounts": ["VolumeMount"]}
    patchable = ["affinity", "imagePullSecrets", "nodeSelector", "schedulingGates"]
    patchable += ["serviceAccountName", "tolerations", "volumes"]
    if not overrides:
        container["securityContext"] = "SecurityContext"
        patchable.append("securityContext")
    if release.strict_inputs:
        patchable.append("terminationGracePeriodSeconds")
    if release.patches_resources:
        container["resources"] = "ResourceRequirements"
        patchable += ["resourceClaims", "schedulerName"]
    pod: Table = {name: schema.named("PodSpec").shapes[name] for name in patchable}
    pod |= {"containers": [container], "initContainers": [container]}

    if overrides:
        entry = {**_template(pod), "targetJobs!": [{"name!": TEXT}]}
        return {"podTemplateOverrides": [entry], "labels": {"*": TEXT}, "annotations": {"*": TEXT}}
    replicated_job = {"name!": TEXT, "template": _template({"template": _template(pod)})}
    job_set = _template({"replicatedJobs": [replicated_job]})
    entry = {"manager!": TEXT, "time": TEXT, "trainingRuntimeSpec": {"template": job_set}}
    return {"runtimePatches": [entry], "activeDeadlineSeconds": INT64}
