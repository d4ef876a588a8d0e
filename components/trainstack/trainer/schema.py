"""The fields of Trainer's kinds in each release."""

from functools import cache
from typing import Any

from trainstack.kube import pod_shapes as k8s
from trainstack.kube.shapes import ANY, INT_OR_TEXT, INTEGER, TEXT, Fields
from trainstack.trainer.releases import Release


def _resource(spec: Fields) -> Fields:
    status = Fields({"conditions": [Fields(text="type status", open=True)]}, open=True)
    return Fields({"metadata!": k8s.METADATA, "spec!": spec, "status": status}, text="apiVersion kind")


@cache
def runtime_spec(release: Release) -> Fields:
    torch: dict[str, Any] = {}
    if release.textual_process_count:
        torch |= {"numProcPerNode": INT_OR_TEXT, "elasticPolicy": ANY}
    if release.env_injection:
        torch["envInjection"] = Fields({"targets": [Fields({"containerNames!": [TEXT]}, text="jobName!")]})
    policies = {
        "torch": Fields(torch),
        "mpi": Fields(
            {"mpiImplementation": ("OpenMPI", "")},
            integer="numProcPerNode",
            boolean="runLauncherAsNode",
            text="sshAuthMountPath",
        ),
        "jax": Fields(),
        "xgboost": Fields(),
        "flux": Fields(integer="numProcPerNode"),
    }
    topology = Fields({"mode": ("hard", "soft")}, integer="highestTierAllowed")
    gangs = {
        "coscheduling": Fields(integer="scheduleTimeoutSeconds"),
        "volcano": Fields({"networkTopology": topology}),
    }
    return Fields(
        {
            "mlPolicy": Fields({name: policies[name] for name in release.policies}, integer="numNodes"),
            "podGroupPolicy": Fields(gangs),
            "template": Fields({"metadata": k8s.TEMPLATE_METADATA, "spec": _job_set(release)}),
        }
    )


def _job_set(release: Release) -> Fields:
    replicated_job = Fields(
        {
            "dependsOn": [Fields({"status!": ("Ready", "Complete")}, text="name!")],
            "template!": Fields({"metadata": k8s.TEMPLATE_METADATA, "spec!": k8s.JOB_SPEC}),
        },
        text="name! groupName",
        integer="replicas",
    )
    failure_rule = Fields(
        {
            key: [TEXT]
            for key in ("onJobFailureMessagePatterns", "onJobFailureReasons", "targetReplicatedJobs")
        },
        text="name! action!",
    )
    claim = Fields({"metadata": k8s.METADATA}, open=True)
    claims = [
        Fields({"templates": [claim], "retentionPolicy": Fields({"whenDeleted": ("Delete", "Retain")})})
    ]
    return Fields(
        {
            "replicatedJobs": [replicated_job],
            "coordinator": Fields(text="replicatedJob!", integer="jobIndex podIndex"),
            "failurePolicy": Fields({"rules": [failure_rule]}, integer="maxRestarts", text="restartStrategy"),
            "network": Fields(boolean="enableDNSHostnames publishNotReadyAddresses", text="subdomain"),
            "startupPolicy": Fields({"startupPolicyOrder!": ("AnyOrder", "InOrder")}),
            "successPolicy": Fields({"operator!": ("All", "Any"), "targetReplicatedJobs": [TEXT]}),
            **({"volumeClaimPolicies": claims} if release.claim_templates else {}),
        },
        text="managedBy",
        boolean="suspend",
        integer="ttlSecondsAfterFinished",
    )


@cache
def runtime(release: Release) -> Fields:
    return _resource(runtime_spec(release))


@cache
def train_job(release: Release) -> Fields:
    source = Fields({"env": k8s.ENV, "secretRef": k8s.REFERENCE}, text="storageUri")
    trainer = Fields(
        {
            "command": [TEXT],
            "args": [TEXT],
            "env": k8s.ENV,
            "numProcPerNode": INT_OR_TEXT if release.textual_process_count else INTEGER,
            "resourcesPerNode": k8s.RESOURCES,
        },
        text="image",
        integer="numNodes",
    )
    fields = {
        "runtimeRef!": Fields(text="name! apiGroup kind"),
        "trainer": trainer,
        "initializer": Fields({"dataset": source, "model": source}),
        "managedBy": ("trainer.kubeflow.org/trainjob-controller", "kueue.x-k8s.io/multikueue"),
    }
    return _resource(Fields(fields | _patch_fields(release), boolean="suspend"))


def _patch_fields(release: Release) -> dict[str, Any]:
    overrides = release.patch_field == "podTemplateOverrides"
    security = "" if overrides else "securityContext"
    containers = [Fields({"env": k8s.ENV, "volumeMounts": k8s.MOUNTS}, text="name!", any=security)]
    patchable = (
        "affinity imagePullSecrets nodeSelector schedulingGates serviceAccountName tolerations volumes"
    )
    pod = Fields(
        {name: k8s.POD_PATCH.shapes[name] for name in patchable.split()}
        | {"containers": containers, "initContainers": containers},
        any=security,
        integer="terminationGracePeriodSeconds" if release.strict_inputs else "",
    )

    def template(spec: Fields, **more: Any) -> Fields:
        return Fields({"metadata": k8s.TEMPLATE_METADATA, "spec": spec, **more})

    if overrides:
        entry = template(pod, **{"targetJobs!": [Fields(text="name!")]})
        return {"podTemplateOverrides": [entry], "labels": k8s.LABELS, "annotations": k8s.LABELS}
    replicated_job = Fields({"template": template(Fields({"template": template(pod)}))}, text="name!")
    job_set = template(Fields({"replicatedJobs": [replicated_job]}))
    entry = Fields({"trainingRuntimeSpec": Fields({"template": job_set})}, text="manager! time")
    return {"runtimePatches": [entry], "activeDeadlineSeconds": INTEGER}
