"""Each rule about manifests: a case where it fires, and the nearest one where it is quiet."""

from collections.abc import Callable
from typing import NamedTuple

import pytest

from analysis.test_surroundings import CASES as SURROUNDINGS
from builders import (
    GPU,
    STEP,
    check,
    manifest,
    mpi_spec,
    node,
    replicated,
    resources,
    rules,
    runtime,
    runtime_spec,
    train_job,
)
from command_cases import COMMAND_RULES
from trainstack import rulebook
from trainstack.kube import documents
from trainstack.schedulers.kueue import names as kueue_names
from trainstack.schedulers.volcano import names as volcano_names
from trainstack.trainer import policies

EFA = "vpc.amazonaws.com/efa"
ALL = ("error", "warning", "note")
QUEUED = {"labels": {kueue_names.QUEUE_LABEL: "q"}}
TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
VOLCANO = {"schedulerName": "volcano"}
AFTER_MODEL = [{"name": "model-initializer", "status": "Complete"}]
SSHD = {"command": ["/usr/sbin/sshd", "-De"]}
CLAIMS = {"resourceClaims": [{"name": "card", "resourceClaimTemplateName": "one-card"}]}
CLAIM = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
MIG = "nvidia.com/mig-1g.10gb"


def pair(*jobs, job=None, more=(), **spec):
    return [runtime(runtime_spec(*jobs, **spec)), job or train_job(), *more]


def mpi(job=None, **spec):
    return [runtime(mpi_spec(**spec)), job or train_job()]


def gang(*jobs, policy="volcano", **keys):
    return pair(*(jobs or [replicated(pod=VOLCANO)]), podGroupPolicy={policy: {}}, **keys)


def initializer(**keys):
    return replicated("model-initializer", "model-initializer", **keys)


def patched(pod, target="node", metadata=None):
    entry = {"name": target, "template": {"spec": {"template": {"spec": pod}}}}
    patch = {
        "manager": "example.com/me",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [entry]}}},
    }
    return train_job(metadata=metadata, spec={"runtimePatches": [patch]})


def kueue(gpus=8, covered=("cpu", "memory", GPU), flavor=None, name="q", **spec):
    quotas = [{"name": each, "nominalQuota": gpus if each == GPU else "1000Gi"} for each in covered]
    groups = [{"coveredResources": list(covered), "flavors": [{"name": "f", "resources": quotas}]}]
    return [
        manifest(kueue_names.API, "ResourceFlavor", "f", spec=flavor or {}),
        manifest(
            kueue_names.API,
            "ClusterQueue",
            "cq",
            spec={"namespaceSelector": {}, "resourceGroups": groups, **spec},
        ),
        manifest(kueue_names.API, "LocalQueue", name, spec={"clusterQueue": "cq"}),
    ]


def queued(*jobs, **settings):
    return pair(*jobs, job=train_job(metadata=QUEUED), more=kueue(**settings))


def limit_range(**item):
    return manifest("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", **item}]})


def alone(*jobs, **spec):
    return [runtime(runtime_spec(*jobs, **spec))]


def asking(**trainer):
    return pair(job=train_job(**trainer))


def without_trainer():
    return train_job(spec={"trainer": None})


def only_if(condition, value):
    """The value, or an empty one of its type."""
    return value if condition else type(value)()


class Case(NamedTuple):
    rule: str
    #: From "has the fault" to manifests.
    make: Callable[[bool], list]
    severity: str
    #: Of `check`.
    options: dict


CASES = []


def fires(rule, severity="error", **options):
    def register(make):
        CASES.append(Case(rule, make, severity, options))
        return make

    return register


# Admission


@fires("refused-by-schema")
def a_field_of_an_older_release(fault):
    return pair(policy={"torch": only_if(fault, {"numProcPerNode": 2})})


@fires("refused-by-schema")
def a_quoted_number(fault):
    return asking(numNodes="2" if fault else 2)


@fires("refused-by-schema")
def a_capital_in_the_name(fault):
    return pair(job=train_job("Tune" if fault else "tune"))


@fires("refused-by-schema")
def an_underscore_in_a_runtimes_name(fault):
    return [runtime(name="llama3_2" if fault else "llama3.2")]


@fires("refused-by-webhook")
def replicas_on_the_trainer_step(fault):
    return pair(replicated(replicas=2 if fault else 1))


@fires("refused-by-webhook")
def torchtune_on_another_runtime(fault):
    return asking(command=["tune", "run" if fault else "ls"])


@fires("refused-by-webhook")
def a_manager_without_a_domain(fault):
    return asking(spec={"runtimePatches": [{"manager": "me" if fault else "example.com/me"}]})


@fires("multiple-ml-policies")
def two_ml_policies(fault):
    return pair(policy={"jax": {}, **only_if(fault, {"xgboost": {}})})


@fires("runtime-not-found")
def a_runtime_of_the_other_kind(fault):
    return [runtime(kind="TrainingRuntime" if fault else "ClusterTrainingRuntime"), train_job()]


@fires("undecided", "note")
def no_nodes(fault):
    return pair(more=only_if(not fault, [node("a")]))


# JobSet


@fires("name-too-long")
def a_long_name(fault):
    return pair(job=train_job("x" * (49 if fault else 48)))


@fires("name-too-long")
def a_second_digit_in_the_pod_index(fault):
    return pair(job=train_job("x" * 48, numNodes=11 if fault else 10))


@fires("name-too-long")
def a_long_generated_name(fault):
    return [runtime(), train_job() | {"metadata": {"generateName": "x" * (44 if fault else 43)}}]


@fires("name-too-long")
def a_long_name_under_flux(fault):
    return pair(policy={"flux": {}}, job=train_job("x" * (48 if fault else 47)))


@fires("name-too-long")
def a_name_twice_in_the_coordinators_address(fault):
    job = train_job("x" * (27 if fault else 26))
    return pair(job=job, job_set={"coordinator": {"replicatedJob": "node"}})


@fires("name-too-long")
def a_long_claim_name(fault):
    claim = "c" * (59 if fault else 58)
    mounting = replicated(container={"volumeMounts": [{"name": claim, "mountPath": "/data"}]})
    policy = {
        "templates": [{"metadata": {"name": claim}, "spec": CLAIM}],
        "retentionPolicy": {"whenDeleted": "Delete"},
    }
    return pair(mounting, job_set={"volumeClaimPolicies": [policy]})


@fires("refused-by-jobset")
def a_dependency_listed_later(fault):
    jobs = [initializer(), replicated(dependsOn=AFTER_MODEL)]
    return pair(*(reversed(jobs) if fault else jobs))


@fires("refused-by-jobset")
def an_unknown_failure_reason(fault):
    reason = "OOMKilled" if fault else "PodFailurePolicy"
    rule = {"name": "", "action": "FailJobSet", "onJobFailureReasons": [reason]}
    return pair(job_set={"failurePolicy": {"rules": [rule]}})


@fires("refused-by-jobset")
def a_dash_in_a_failure_rules_name(fault):
    rule = {"name": "on-oom" if fault else "onOom", "action": "FailJobSet"}
    return pair(job_set={"failurePolicy": {"rules": [rule]}})


@fires("refused-by-jobset")
def a_coordinator_beyond_the_pods(fault):
    return pair(job_set={"coordinator": {"replicatedJob": "node", "podIndex": 2 if fault else 1}})


@fires("num-nodes-not-positive")
def zero_nodes(fault):
    return asking(numNodes=0 if fault else 1)


@fires("patch-target-missing")
def a_patch_of_a_misspelt_container(fault):
    return pair(job=patched({"containers": [{"name": "nod" if fault else "node"}]}))


@fires("patch-target-missing")
def a_patch_of_a_misspelt_replicated_job(fault):
    return pair(job=patched({}, "nodes" if fault else "node"))


# Pods


@fires("invalid-pod")
def a_mount_without_its_volume(fault):
    return pair(replicated(pod=only_if(fault, {"volumes": []})))


@fires("invalid-pod")
def a_pod_failure_policy_under_job_sets_default_restart_policy(fault):
    policy = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    return pair(
        replicated(spec={"podFailurePolicy": policy}, pod=only_if(not fault, {"restartPolicy": "Never"}))
    )


@fires("container-cannot-start")
def an_image_with_a_scheme(fault):
    return pair(job=train_job(image=("https://" if fault else "") + "ghcr.io/org/train:1"))


@fires("invalid-pod")
def an_underscore_in_a_volumes_name(fault):
    return pair(job=patched({"volumes": [{"name": "my_data" if fault else "my-data", "emptyDir": {}}]}))


@fires("invalid-pod")
def an_effect_in_the_clouds_spelling(fault):
    toleration = {"key": "a", "effect": "NO_SCHEDULE" if fault else "NoSchedule"}
    return pair(replicated(pod={"tolerations": [toleration]}))


@fires("invalid-pod")
def an_operator_in_lower_case_in_a_runtime_alone(fault):
    return alone(replicated(pod={"tolerations": [{"key": "a", "operator": "exists" if fault else "Exists"}]}))


@fires("invalid-pod")
def no_image_in_a_patched_container(fault):
    container = {"image": "" if fault else "example.com/train:1"}
    return pair(replicated(container=container), job=patched({"containers": [{"name": "node"}]}))


@fires("invalid-pod")
def a_claim_that_the_pod_lacks(fault):
    return pair(
        replicated(container={"resources": {"claims": [{"name": "card"}]}}, pod=only_if(not fault, CLAIMS))
    )


@fires("priority-class-missing", "warning")
def a_misspelt_priority_class(fault):
    priority = manifest("scheduling.k8s.io/v1", "PriorityClass", "hi" if fault else "high")
    return pair(replicated(pod={"priorityClassName": "high"}), more=[priority])


@fires("object-too-large", "error")
def a_variable_that_etcd_cannot_store(fault):
    return pair(replicated(container={"env": [{"name": "A", "value": "x" * (2_000_000 if fault else 9)}]}))


@fires("value-too-long", "warning")
def a_variable_that_linux_cannot_pass(fault):
    return pair(
        replicated(container={"env": [{"name": "A", "value": "x" * (140_000 if fault else 130_000)}]})
    )


@fires("negative-priority", "error")
def a_priority_that_is_no_label(fault):
    priority = manifest("scheduling.k8s.io/v1", "PriorityClass", "idle", value=-10 if fault else 0)
    return pair(replicated(pod={"priorityClassName": "idle"}), more=[priority])


@fires("runtime-class-missing", "warning")
def a_misspelt_runtime_class(fault):
    given = manifest("node.k8s.io/v1", "RuntimeClass", "nvdia" if fault else "nvidia")
    return pair(replicated(pod={"runtimeClassName": "nvidia"}), more=[given])


@fires("runtime-class-conflict", "error")
def a_runtime_class_against_the_flavor(fault):
    scheduling = {"nodeSelector": {"pool": "lab" if fault else "gpu"}}
    given = manifest("node.k8s.io/v1", "RuntimeClass", "nvidia", scheduling=scheduling)
    queues = kueue(flavor={"nodeLabels": {"pool": "gpu"}})
    pod = {"runtimeClassName": "nvidia"}
    return pair(replicated(pod=pod), job=train_job(metadata=QUEUED), more=[given, *queues])


@fires("claim-not-shareable", "error")
def a_claim_of_one_pod(fault):
    modes = ["ReadWriteOncePod" if fault else "ReadWriteMany"]
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec={"accessModes": modes})
    volumes = [{"name": "shm", "persistentVolumeClaim": {"claimName": "data"}}]
    return pair(replicated(pod={"volumes": volumes}), more=[claim])


@fires("shm-too-small", "warning")
def several_gpus_without_shared_memory(fault):
    return pair(replicated(container={"resources": resources(2 if fault else 1), "volumeMounts": []}))


@fires("mesh-injection", "warning")
def a_namespace_in_the_mesh(fault):
    namespace = manifest("v1", "Namespace", "default", {"labels": {"istio-injection": "enabled"}})
    labels = only_if(not fault, {"sidecar.istio.io/inject": "false"})
    return pair(replicated(metadata={"labels": labels}), more=[namespace])


@fires("tolerations-replaced", "warning")
def a_patch_with_fewer_tolerations(fault):
    job = patched({"tolerations": [{"key": "spot"}, *only_if(not fault, [TAINT])]})
    return pair(replicated(pod={"tolerations": [TAINT]}), job=job)


@fires("tolerations-replaced", "warning")
def a_flavor_with_fewer_tolerations(fault):
    flavor = {"tolerations": [{"key": "spot"}, *only_if(not fault, [TAINT])]}
    return queued(replicated(pod={"tolerations": [TAINT]}), flavor=flavor)


@fires("tolerations-replaced")
def a_flavor_that_drops_the_toleration_of_its_own_taint(fault):
    flavor = {"nodeTaints": [TAINT], "tolerations": only_if(fault, [{"key": "spot"}])}
    return queued(replicated(pod={"tolerations": [TAINT]}), flavor=flavor)


# Resources


@fires("invalid-resources")
def a_gpu_request_without_a_limit(fault):
    return pair(replicated(container={"resources": {"requests" if fault else "limits": {GPU: 1}}}))


@fires("invalid-resources")
def the_same_in_a_runtime_alone(fault):
    return a_gpu_request_without_a_limit(fault)[:1]


@fires("invalid-resources", version="2.2")
def a_request_that_replaces_the_limit(fault):
    return asking(resourcesPerNode={"requests" if fault else "limits": {GPU: 1}})


@fires("invalid-resources")
def a_limit_merged_over_a_smaller_request(fault):
    return asking(resourcesPerNode={"limits": {GPU: 2 if fault else 1}})


@fires("limit-range-exceeded")
def more_than_the_limit_range(fault):
    return pair(more=[limit_range(max={"cpu": 3 if fault else 4})])


@fires("memory-without-unit")
def millibytes(fault):
    return asking(resourcesPerNode=resources(memory="512m" if fault else "512Mi"))


@fires("dra-claim-erased")
def resources_over_a_claim(fault):
    claiming = replicated(container={"resources": {"claims": [{"name": "card"}]}}, pod=CLAIMS)
    return pair(claiming, job=train_job(**only_if(fault, {"resourcesPerNode": resources(0)})))


@fires("devices-dropped", version="2.2")
def resources_that_replace_efa(fault):
    job = train_job(resourcesPerNode=resources(**only_if(not fault, {EFA: 4})))
    return pair(replicated(container={"resources": resources(**{EFA: 4})}), job=job)


@fires("resources-ignored")
def resources_without_an_ml_policy(fault):
    spec = runtime_spec(policy={})
    if fault:
        del spec["mlPolicy"]
    return [runtime(spec), train_job(resourcesPerNode=resources(2))]


@fires("process-count-mismatch")
def an_override_without_the_gpus(fault):
    return asking(resourcesPerNode=resources(0 if fault else 1))


@fires("process-count-mismatch")
def mig_slices(fault):
    job = train_job(**only_if(not fault, {"numProcPerNode": 1}))
    return pair(replicated(container={"resources": resources(0, **{MIG: 1})}), job=job)


@fires("process-count-mismatch", "warning")
def claimed_gpus(fault):
    claiming = replicated(container={"resources": resources(0) | {"claims": [{"name": "card"}]}}, pod=CLAIMS)
    return pair(claiming, job=train_job(**only_if(not fault, {"numProcPerNode": 1})))


@fires("process-count-mismatch", "warning")
def a_second_resource_with_gpu_in_its_name(fault):
    return mpi(
        train_job(resourcesPerNode={"requests": {}, "limits": only_if(fault, {"a.io/gpumem": 9}) | {GPU: 1}})
    )


@fires("no-gpu-requested", "warning")
def no_gpu_on_gpu_nodes(fault):
    container = {"resources": resources(0 if fault else 1)}
    return pair(replicated(container=container, pod={"nodeSelector": {"pool": "gpu"}}))


@fires("fast-network-unused", "warning")
def efa_nodes_and_no_request(fault):
    container = {"resources": resources(4, **only_if(not fault, {EFA: 1}))}
    return pair(replicated(container=container), more=[node(name, **{EFA: 1}) for name in "ab"])


@fires("initializer-holds-gpu", "warning")
def a_gpu_in_the_initializer(fault):
    return pair(initializer(container={"resources": resources(1 if fault else 0)}), replicated())


# Wiring


@fires("trainer-step-missing")
def the_label_on_the_pod(fault):
    return pair(replicated(step=None if fault else "trainer", metadata={"labels": {STEP: "trainer"}}))


@fires("trainer-step-missing")
def the_label_on_the_pod_of_a_runtime_alone(fault):
    return the_label_on_the_pod(fault)[:1]


@fires("trainer-step-missing")
def the_label_on_the_runtime(fault):
    spec = runtime_spec(replicated(step=None if fault else "trainer"), policy={"xgboost": {}})
    return [runtime(spec, labels={STEP: "trainer"}), without_trainer()]


@fires("trainer-step-missing")
def a_command_for_an_unlabelled_launcher(fault):
    return mpi(train_job(**only_if(fault, {"command": ["mpirun"]})), launcher={"step": None})


@fires("initializer-step-missing", version="2.2")
def an_initializers_label_on_its_pod(fault):
    step = "model-initializer"
    download = replicated(step, None if fault else step, metadata={"labels": {STEP: step}})
    job = train_job(spec={"initializer": {"model": {"storageUri": "hf://org/model"}}})
    return pair(download, replicated(dependsOn=AFTER_MODEL), job=job)


@fires("trainer-block-omitted")
def torch_without_a_trainer_block(fault):
    return pair(policy={"numNodes": 2, "torch": {}}, job=without_trainer() if fault else train_job())


@fires("trainer-block-omitted", version="2.2")
def jax_without_a_trainer_block(fault):
    return pair(policy={"numNodes": 2 if fault else 1, "jax": {}}, job=without_trainer())


@fires("rendezvous-unresolvable")
def a_trainer_not_named_node(fault):
    return pair(replicated("worker" if fault else "node"))


@fires("rendezvous-unresolvable")
def another_subdomain(fault):
    return pair(job_set={"network": {"subdomain": "other" if fault else "tune"}})


@fires("host-network-dns", "warning")
def host_network_without_cluster_dns(fault):
    return pair(
        replicated(pod={"hostNetwork": True, **only_if(not fault, {"dnsPolicy": "ClusterFirstWithHostNet"})})
    )


@fires("reserved-env")
def a_reserved_variable(fault):
    return asking(env=[{"name": "PET_NNODES" if fault else "PET_MAX_RESTARTS", "value": "a"}])


@fires("controller-cannot-build")
def flux_without_num_nodes(fault):
    return pair(policy={"flux": {}}, job=train_job(spec=only_if(fault, {"trainer": {}})))


@fires("controller-cannot-build", version="2.2")
def jax_without_a_trainer_step(fault):
    return pair(replicated(step=None if fault else "trainer"), policy={"jax": {}})


@fires("controller-cannot-build")
def an_empty_mpi_implementation(fault):
    spec = mpi_spec()
    spec["mlPolicy"]["mpi"]["mpiImplementation"] = "" if fault else "OpenMPI"
    return [runtime(spec)]


@fires("port-overwritten", "warning")
def an_unnamed_port(fault):
    return pair(
        replicated(container={"ports": [{"containerPort": 80, **only_if(not fault, {"name": "web"})}]})
    )


@fires("initializer-unordered", "warning", version="2.2")
def training_beside_the_download(fault):
    job = train_job(spec={"initializer": {"model": {}}})
    return pair(initializer(), replicated(dependsOn=only_if(not fault, AFTER_MODEL)), job=job)


# MPI


@fires("mpi-names-wrong")
def workers_not_named_node(fault):
    workers = replicated("worker" if fault else "node", None, container=SSHD)
    success = {"successPolicy": {"operator": "All", "targetReplicatedJobs": ["launcher"]}}
    return pair(workers, replicated("launcher"), policy={"mpi": {}}, job_set=success)


@fires("mpi-names-wrong", "warning")
def a_workers_container_not_named_node(fault):
    return mpi(worker={"container": only_if(fault, {"name": "sshd"})})


@fires("mpi-command-replaces-sshd")
def a_command_for_labelled_workers(fault):
    return mpi(train_job(command=["mpirun"]), worker={"step": "trainer" if fault else None})


@fires("mpi-command-replaces-sshd", version="2.1")
def args_for_labelled_workers(fault):
    job = train_job(args=["train.py" if fault else "mpirun train.py || /usr/sbin/sshd -De"])
    return mpi(job, worker={"step": "trainer", "container": SSHD})


@fires("mpi-workers-not-overridden")
def gpus_for_the_launcher_only(fault):
    return mpi(train_job(resourcesPerNode=resources(8)), as_node=not fault)


@fires("mpi-workers-not-overridden", "warning")
def an_image_for_the_launcher_only(fault):
    return mpi(train_job(image="example.com/train:2" if fault else "example.com/train:1"))


@fires("mpi-never-completes")
def no_success_policy(fault):
    return mpi(job_set={} if fault else None)


@fires("mpi-extra-pods", "warning")
def one_mpi_node(fault):
    return mpi(train_job(numNodes=1 if fault else 2))


@fires("mpi-extra-pods")
def several_launchers(fault):
    spec = mpi_spec()
    spec["mlPolicy"]["numNodes"] = 4 if fault else 1
    return [runtime(spec)]


# Gangs


@fires("gang-waits-on-itself")
def an_initializer_in_the_gang(fault):
    return gang(initializer(pod=only_if(fault, VOLCANO)), replicated(pod=VOLCANO, dependsOn=AFTER_MODEL))


@fires("gang-waits-on-itself")
def an_initializer_that_coscheduling_no_longer_sees(fault):
    training = replicated(pod={"schedulerName": "second"}, dependsOn=only_if(fault, AFTER_MODEL))
    return gang(initializer(), training, policy="coscheduling")


@fires("gang-waits-on-itself")
def stages_under_the_default_schedulers_coscheduling(fault):
    return gang(initializer(), replicated(dependsOn=only_if(fault, AFTER_MODEL)), policy="coscheduling")


@fires("gang-waits-on-itself")
def startup_in_order(fault):
    startup = {"startupPolicy": {"startupPolicyOrder": "InOrder" if fault else "AnyOrder"}}
    return gang(initializer(pod=VOLCANO), replicated(pod=VOLCANO), job_set=startup)


@fires("gang-waits-on-itself")
def a_launcher_that_waits_for_its_workers(fault):
    launcher = {"pod": VOLCANO, "dependsOn": only_if(fault, [{"name": "node", "status": "Ready"}])}
    return mpi(worker={"pod": VOLCANO}, launcher=launcher, podGroupPolicy={"volcano": {}})


@fires("gang-waits-on-itself")
def an_own_pod_group_larger_than_the_job(fault):
    group = manifest(volcano_names.API, "PodGroup", "g", spec={"minMember": 3 if fault else 2})
    return pair(
        replicated(pod=VOLCANO, metadata={"annotations": {volcano_names.MEMBER_ANNOTATION: "g"}}),
        more=[group],
    )


@fires("gang-without-scheduler")
def no_scheduler_name(fault):
    return gang(replicated(pod=only_if(not fault, VOLCANO)))


@fires("two-gang-policies")
def both_gang_policies(fault):
    return pair(
        replicated(pod=VOLCANO), podGroupPolicy={"volcano": {}, **only_if(fault, {"coscheduling": {}})}
    )


@fires("gang-size-wrong", "warning")
def replicas_in_the_gang(fault):
    return gang(replicated("cache", None, replicas=2 if fault else 1, pod=VOLCANO), replicated(pod=VOLCANO))


@fires("gang-resources-wrong", "warning", version="2.1")
def an_override_that_the_gang_misses(fault):
    return gang(job=train_job(resourcesPerNode=resources(2 if fault else 1)))


@fires("gang-resources-wrong", "warning")
def a_gang_of_limits_only(fault):
    return gang(
        replicated(pod=VOLCANO, container={"resources": {"limits": {GPU: 1}} if fault else resources()})
    )


@fires("queue-misplaced")
def a_volcano_queue_on_the_job(fault):
    return gang(
        job=train_job(metadata={"annotations": only_if(fault, {volcano_names.QUEUE_ANNOTATION: "q"})})
    )


@fires("queue-misplaced")
def a_kueue_queue_as_an_annotation(fault):
    return asking(metadata={"annotations" if fault else "labels": QUEUED["labels"]})


@fires("topology-hard-by-default", "warning")
def an_empty_network_topology(fault):
    policy = {"volcano": {"networkTopology": only_if(not fault, {"mode": "soft"})}}
    return pair(replicated(pod=VOLCANO), podGroupPolicy=policy)


# Lifecycle


@fires("ttl-reruns-job")
def a_ttl_on_the_job_set(fault):
    return pair(job_set=only_if(fault, {"ttlSecondsAfterFinished": 0}))


@fires("ttl-reruns-job", "warning")
def a_ttl_on_an_awaited_job(fault):
    ttl = {"ttlSecondsAfterFinished": 60}
    return pair(initializer(spec=only_if(fault, ttl)), replicated(dependsOn=AFTER_MODEL, spec=ttl))


@fires("kueue-version-mismatch", version="2.1", kueue=(0, 17, 3))
def a_newer_kueue(fault):
    return asking(metadata=only_if(fault, QUEUED))


@fires("kueue-drops-zero-value")
def an_empty_variable(fault):
    return asking(metadata=QUEUED, env=[{"name": "A", **only_if(fault, {"value": ""})}])


@fires("kueue-drops-zero-value")
def read_only_false_where_it_is_no_pointer(fault):
    claim = {"persistentVolumeClaim": {"claimName": "data", "readOnly": False}}
    driver = {"csi": {"driver": "example.com", "readOnly": False}}
    return pair(job=patched({"volumes": [{"name": "data", **(claim if fault else driver)}]}, metadata=QUEUED))


@fires("kueue-drops-zero-value")
def an_empty_list_in_a_security_context(fault):
    context = {"runAsNonRoot": False, **only_if(fault, {"supplementalGroups": []})}
    return pair(job=patched({"securityContext": context}, metadata=QUEUED))


@fires("claim-blocks-resume")
def a_queued_job_with_a_claim_template(fault):
    mounting = replicated(container={"volumeMounts": [{"name": "work", "mountPath": "/work"}]})
    retention = only_if(not fault, {"retentionPolicy": {"whenDeleted": "Delete"}})
    claims = [{"templates": [{"metadata": {"name": "work"}, "spec": CLAIM}], **retention}]
    return pair(mounting, job=train_job(metadata=QUEUED), job_set={"volumeClaimPolicies": claims})


@fires("kueue-undercharges", "warning")
def resources_that_only_the_runtime_has(fault):
    return asking(metadata=QUEUED, resourcesPerNode={"limits": {GPU: 1}} if fault else resources())


@fires("kueue-assigns-no-flavor", "warning")
def pods_without_requests(fault):
    container = {"resources": only_if(not fault, resources())}
    return queued(replicated(container=container), flavor={"nodeLabels": {"pool": "a100"}})


@fires("kueue-stages-time-out", "note")
def stages_under_kueue(fault):
    return queued(initializer(), replicated(dependsOn=only_if(fault, AFTER_MODEL)))


@fires("kueue-evicts-training", "error")
def a_stage_after_training_under_kueue(fault):
    after = [{"name": "node", "status": "Complete" if fault else "Ready"}]
    return queued(replicated(), replicated("export", None, dependsOn=after))


@fires("ranks-restart-alone", "note")
def a_large_job_without_restarts(fault):
    return pair(job=train_job(numNodes=16), job_set={"failurePolicy": {"maxRestarts": 0 if fault else 1}})


# Nodes and queues


@fires("no-node-matches")
def an_untolerated_taint(fault):
    return pair(
        replicated(pod={"tolerations": only_if(not fault, [TAINT])}), more=[node("a", taints=[TAINT])]
    )


@fires("no-node-matches")
def a_toleration_lost_to_a_flavor(fault):
    return [*a_flavor_with_fewer_tolerations(fault), node("a", taints=[TAINT])]


@fires("pod-exceeds-node")
def gpus_that_fit_only_in_total(fault):
    job = train_job(numNodes=1, resourcesPerNode=resources(5 if fault else 4))
    return pair(job=job, more=[node("a"), node("b")])


@fires("pod-exceeds-node")
def nodes_that_advertise_no_gpu(fault):
    return pair(more=[node("a", **{GPU: 0 if fault else 2})])


@fires("gang-exceeds-pool")
def pods_that_fit_only_in_total(fault):
    job = train_job(numNodes=4 if fault else 3, resourcesPerNode=resources(3))
    return pair(job=job, more=[node(name) for name in "abc"])


@fires("gang-exceeds-domain")
def a_gang_across_racks(fault):
    nodes = [node(name, {"rack": name if fault else "one"}, **{GPU: 1}) for name in "ab"]
    return pair(replicated(metadata={"annotations": {kueue_names.REQUIRED_TOPOLOGY: "rack"}}), more=nodes)


@fires("queue-unusable")
def a_misspelt_local_queue(fault):
    return queued(name="queue" if fault else "q")


@fires("queue-unusable")
def no_namespace_selector(fault):
    return queued(**only_if(fault, {"namespaceSelector": None}))


@fires("queue-unusable")
def a_stopped_queue(fault):
    return queued(stopPolicy="Hold" if fault else "None")


@fires("queue-unusable")
def a_closed_volcano_queue(fault):
    return gang(
        more=[
            manifest(volcano_names.API, "Queue", "default", status={"state": "Closed" if fault else "Open"})
        ]
    )


@fires("gang-exceeds-quota")
def a_small_cluster_queue(fault):
    return queued(gpus=1 if fault else 2)


@fires("gang-exceeds-quota")
def a_small_volcano_queue(fault):
    return gang(
        more=[manifest(volcano_names.API, "Queue", "default", spec={"capability": {GPU: 1 if fault else 2}})]
    )


@fires("resource-not-covered")
def a_resource_that_a_limit_range_adds(fault):
    return [*queued(), limit_range(defaultRequest={"ephemeral-storage" if fault else "cpu": 1})]


@fires("no-flavor-matches")
def a_flavors_untolerated_taint(fault):
    return queued(flavor={"nodeTaints": only_if(fault, [TAINT])})


@fires("xgboost-workers-missing")
def one_xgboost_worker_for_several_gpus(fault):
    job = train_job(command=["python", "train.py"], resourcesPerNode=resources(4 if fault else 1))
    return pair(policy={"xgboost": {}}, job=job)


@fires("torchtune-lora-ignored")
def lora_arguments_for_a_full_fine_tune(fault):
    recipe = "full_finetune_distributed" if fault else "lora_finetune_distributed"
    return pair(job=train_job(command=["tune", "run", recipe], args=["model.lora_rank=8"]))


# A job without its runtime


@fires("name-too-long")
def a_long_name_alone(fault):
    return a_long_name(fault)[1:]


@fires("invalid-resources", version="2.2")
def a_request_without_a_limit_alone(fault):
    return a_request_that_replaces_the_limit(fault)[1:]


@fires("invalid-resources", "warning")
def a_request_whose_limit_the_runtime_may_have(fault):
    return a_request_that_replaces_the_limit(fault)[1:]


@fires("kueue-drops-zero-value")
def read_only_false_alone(fault):
    return read_only_false_where_it_is_no_pointer(fault)[1:]


@fires("gang-exceeds-quota", "warning")
def a_small_queue_without_the_runtime(fault):
    return [train_job(metadata=QUEUED, resourcesPerNode=resources(5 if fault else 4)), *kueue(gpus=8)]


# Queues that are invalid, inactive or beyond the model


def kueue_settings(**settings):
    text = documents.dump([{"integrations": {"frameworks": [kueue_names.TRAIN_JOB_INTEGRATION]}, **settings}])
    return manifest("v1", "ConfigMap", "kueue", data={"controller_manager_config.yaml": text})


def admission_check(name, controller):
    return manifest(kueue_names.API, "AdmissionCheck", name, spec={"controllerName": controller})


def topology(*levels):
    return manifest(
        kueue_names.API, "Topology", "t", spec={"levels": [{"nodeLabel": each} for each in levels]}
    )


def placed_by_topology(annotations, *more, nodes=1, tolerations=()):
    flavor = {"nodeLabels": {"pool": "gpu"}, "topologyName": "t", "tolerations": list(tolerations)}
    pods = replicated(metadata={"annotations": annotations})
    return pair(pods, job=train_job(metadata=QUEUED, numNodes=nodes), more=[*kueue(flavor=flavor), *more])


def labelled_node(labels, taints=()):
    size = {"cpu": 64, "memory": "500Gi", GPU: 8}
    labels = {"pool": "gpu", "kubernetes.io/hostname": "a", **labels}
    return manifest(
        "v1", "Node", "a", {"labels": labels}, spec={"taints": list(taints)}, status={"allocatable": size}
    )


def volcano_queue(name, **spec):
    return manifest(volcano_names.API, "Queue", name, spec=spec)


IN_RACK = {kueue_names.REQUIRED_TOPOLOGY: "rack"}


@fires("queue-unusable")
def a_borrowing_limit_outside_a_cohort(fault):
    manifests = queued(**only_if(not fault, {"cohortName": "all"}))
    manifests[3]["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["borrowingLimit"] = 1
    return manifests


@fires("queue-unusable")
def a_flavor_without_a_covered_resource(fault):
    manifests = queued()
    manifests[3]["spec"]["resourceGroups"][0]["coveredResources"] += only_if(fault, [EFA])
    return manifests


@fires("queue-unusable")
def cohorts_in_a_cycle(fault):
    parents = {"a": {"parentName": "b"}, "b": only_if(fault, {"parentName": "a"})}
    cohorts = [manifest(kueue_names.API, "Cohort", name, spec=spec) for name, spec in parents.items()]
    return [*queued(cohortName="a"), *cohorts]


@fires("queue-unusable")
def a_missing_admission_check(fault):
    strategy = {"admissionChecks": [{"name": "scale" if fault else "scale-up"}]}
    check = admission_check("scale-up", kueue_names.PROVISIONING_CONTROLLER)
    return [*queued(admissionChecksStrategy=strategy), check]


@fires("queue-unusable")
def a_topology_with_a_level_below_the_host(fault):
    levels = ["rack", "kubernetes.io/hostname"]
    return placed_by_topology(IN_RACK, topology(*(reversed(levels) if fault else levels)))


@fires("queue-unusable")
def a_volcano_queue_with_a_child(fault):
    return gang(more=[volcano_queue("default"), volcano_queue("b", parent="default" if fault else "root")])


@fires("queue-unusable")
def a_child_counts_only_with_the_hierarchy_on(fault):
    text = documents.dump([{"tiers": [{"plugins": [{"name": "capacity", "enableHierarchy": fault}]}]}])
    settings = manifest("v1", "ConfigMap", "volcano", data={"volcano-scheduler.conf": text})
    return gang(more=[volcano_queue("default"), volcano_queue("b", parent="default"), settings])


@fires("gang-exceeds-quota")
def a_siblings_guarantee(fault):
    siblings = [
        volcano_queue("default", parent="top"),
        volcano_queue("b", parent="top", guarantee={"resource": {GPU: 7}}),
    ]
    top = volcano_queue("top", capability={GPU: 8 if fault else 9})
    return gang(job=train_job(numNodes=2), more=[top, *siblings])


@fires("gang-exceeds-quota")
def credits_charged_for_each_gpu(fault):
    credits = {"input": GPU, "strategy": "Retain", "outputs": {"cpu": "2000Gi" if fault else "1"}}
    return [*queued(), kueue_settings(resources={"transformations": [credits]})]


@fires("kueue-never-admits")
def train_jobs_left_out_of_kueue(fault):
    settings = kueue_settings(**only_if(fault, {"integrations": {"frameworks": ["batch/job"]}}))
    return pair(job=train_job(metadata=QUEUED, spec={"suspend": True}), more=[*kueue(), settings])


@fires("kueue-never-admits")
def no_queue_where_kueue_manages_every_job(fault):
    return pair(more=[*kueue(), kueue_settings(manageJobsWithoutQueueName=fault)])


@fires("kueue-never-admits", kueue=(0, 18, 1))
def more_pod_sets_than_a_workload_holds(fault):
    stages = [replicated(f"stage-{n}", None, container={"resources": {}}) for n in range(10 if fault else 9)]
    return queued(replicated(), *stages)


@fires("kueue-topology-invalid")
def a_required_and_a_preferred_level(fault):
    return placed_by_topology(
        IN_RACK | only_if(fault, {kueue_names.PREFERRED_TOPOLOGY: "rack"}), topology("rack")
    )


@fires("kueue-topology-invalid")
def pods_that_make_no_whole_slices(fault):
    slices = {kueue_names.SLICE_TOPOLOGY: "rack", kueue_names.SLICE_SIZE: "2"}
    return placed_by_topology(slices, topology("rack"), nodes=3 if fault else 4)


@fires("kueue-topology-lacks-nodes")
def a_node_without_a_wider_level(fault):
    node = labelled_node({"rack": "r", **only_if(not fault, {"block": "b"})})
    return placed_by_topology(IN_RACK, topology("block", "rack"), node)


@fires("kueue-topology-lacks-nodes")
def a_gpu_taint_that_only_the_api_server_tolerates(fault):
    node = labelled_node({"rack": "r"}, [{"key": GPU, "effect": "NoSchedule"}])
    tolerations = only_if(not fault, [{"key": GPU, "operator": "Exists"}])
    return placed_by_topology(
        IN_RACK, topology("rack", "kubernetes.io/hostname"), node, tolerations=tolerations
    )


@fires("not-modelled", "note")
def a_field_of_a_later_kueue(fault):
    return queued(**({"quotaOracle": {"url": "x"}} if fault else {"queueingStrategy": "StrictFIFO"}))


@fires("not-modelled", "note")
def a_volcano_queue_bound_to_node_groups(fault):
    return gang(
        more=[volcano_queue("default", weight=2, affinity=only_if(fault, {"nodeGroupAffinity": {"a": 1}}))]
    )


@fires("not-modelled", "note")
def a_spread_that_must_hold(fault):
    spread = {
        "maxSkew": 1,
        "topologyKey": "zone",
        "whenUnsatisfiable": "DoNotSchedule" if fault else "ScheduleAnyway",
    }
    return pair(replicated(pod={"topologySpreadConstraints": [spread]}))


@fires("not-modelled", "note")
def a_scheduler_that_we_do_not_know(fault):
    return pair(replicated(pod={"schedulerName": "yunikorn" if fault else "default-scheduler"}))


@fires("jax-replicas-unwired", "warning", version="2.4")
def several_jax_replicas(fault):
    return pair(replicated(replicas=2 if fault else 1), policy={"jax": {}})


@fires("kueue-mischarges-mpi", "warning", version="2.4")
def queued_workers_beside_a_launcher_that_is_no_node(fault):
    return [*mpi(train_job(metadata=QUEUED, resourcesPerNode=resources(2)), as_node=not fault), *kueue()]


@fires("kueue-drops-patch-field", version="2.4")
def a_queued_patch_of_the_scheduler(fault):
    pod = only_if(fault, {"schedulerName": "default-scheduler"})
    return pair(job=patched(pod, metadata=QUEUED), more=kueue())


@fires("kueue-drops-patch-field", version="2.4")
def a_patch_of_resources(fault):
    pod = {"containers": [{"name": "node", "resources": resources(2)}]}
    return pair(job=patched(pod, metadata=only_if(fault, QUEUED)), more=kueue())


@fires("not-modelled", "note", version="2.4")
def claims_behind_a_feature_gate(fault):
    return asking(resourceClaimsPerNode=only_if(fault, CLAIMS["resourceClaims"]))


def test_what_is_not_modelled_takes_back_starts_and_no_error():
    pod = {
        "affinity": {
            "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}
        }
    }

    def verdict(pod, nodes):
        manifests = pair(replicated(pod=pod), job=train_job(numNodes=nodes), more=[labelled_node({})])
        return check(*manifests).jobs[0].report.verdict

    assert [verdict({}, 1), verdict(pod, 1), verdict(pod, 9)] == ["starts", "unknown", "never"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.rule}:{case.make.__name__}")
def test_fires_on_the_fault_and_is_quiet_without(case):
    faulty, sound = check(*case.make(True), **case.options), check(*case.make(False), **case.options)
    assert case.rule in rules(faulty, case.severity)
    assert case.rule not in rules(sound, *ALL)
    assert not rules(sound, "error")
    assert all(finding.line and finding.remedy for finding in faulty.findings)


def test_every_rule_about_a_job_has_a_case():
    about_jobs = {
        rule.name for package in ("analysis", "schedulers") for rule in rulebook.declared_in(package)
    }
    about_jobs -= {rule for _, rule, _ in SURROUNDINGS.values()}
    about_jobs -= COMMAND_RULES
    # Real shells judge this one, in test_lost_status.py.
    about_jobs -= {"exit-status-lost"}
    # These need a cluster file, and have their cases in tests/schedulers/test_reclaim.py.
    about_jobs -= {"reclaim-unsupported", "reclaim-blind-to-nodes", "no-fair-sharing"}
    # tests/runtimes/test_recovery_keys.py has this one.
    about_jobs -= {"lost-pods-stay"}
    # tests/schedulers/test_kai.py has these.
    about_jobs -= {
        "kai-quota-uncounted",
        "kai-preemptible-by-default",
        "kai-annotation-invalid",
        "kai-borrow-is-quota",
    }
    assert about_jobs - {case.rule for case in CASES} == {"env-claimed-twice"}


OWN_RENDEZVOUS = {"command": ["torchrun", "--rdzv-endpoint=etcd:2379", "train.py"]}
LEGITIMATE = {
    "a runtime that leaves the image to its jobs": alone(replicated(container={"image": None})),
    "a runtime that leaves a volume to its jobs": alone(replicated(pod={"volumes": []})),
    "a rendezvous of its own": pair(replicated("worker", container=OWN_RENDEZVOUS)),
    "a rendezvous of its own and no trainer block": pair(
        replicated(container=OWN_RENDEZVOUS), policy={"numNodes": 2, "torch": {}}, job=without_trainer()
    ),
    "variables of its own and no trainer block": pair(
        replicated(container={"env": [{"name": "PET_NNODES", "value": "2"}]}),
        policy={"numNodes": 2, "torch": {}},
        job=without_trainer(),
    ),
    "one process on a MIG slice": pair(
        replicated(container={"resources": resources(0, **{MIG: 1})}),
        job=train_job(command=["python3", "a.py"]),
    ),
    "a plain runtime of the job's size without a step": pair(
        replicated(step=None, spec={"parallelism": 2}), policy={}
    ),
    "MPI with a hostfile of its own": alone(
        replicated("worker", None, container=SSHD),
        replicated("launcher", container={"command": ["mpirun", "--hostfile", "/tmp/hosts", "./bench"]}),
        policy={"mpi": {}},
    ),
    "workers that end by themselves": mpi(worker={"container": {"command": ["/wait.sh"]}}, job_set={}),
    "a job applied to its queue's namespace": [
        *queued()[:-1],
        manifest(kueue_names.API, "LocalQueue", "q", {"namespace": "research"}, spec={"clusterQueue": "cq"}),
    ],
}


@pytest.mark.parametrize("name", LEGITIMATE)
def test_an_unusual_shape_that_works_is_no_error(name):
    assert not rules(check(*LEGITIMATE[name]), "error")


def test_a_fault_is_shown_where_it_was_written():
    def paths(*manifests):
        return [finding.dotted_path for finding in check(*manifests).findings if finding.severity == "error"]

    mount = {"name": "data", "mountPath": "/data"}
    [in_patch] = paths(*pair(job=patched({"containers": [{"name": "node", "volumeMounts": [mount]}]})))
    assert in_patch.startswith("spec.runtimePatches[0]")
    assert in_patch.endswith("containers[0].volumeMounts[0].name")
    unlimited = replicated(container={"resources": {"requests": {EFA: 1}}})
    [in_runtime] = paths(*pair(unlimited, job=train_job(resourcesPerNode=resources())))
    assert in_runtime.endswith(f"containers[0].resources.requests.{EFA}")
    assert paths(*a_long_generated_name(fault=True)) == ["metadata.generateName"]


def test_a_name_claimed_by_two_plugins(monkeypatch):
    assert "env-claimed-twice" not in rules(check(*pair()))
    greedy = policies.Plugin("Greedy", ("KUBEFLOW_TRAINER_SERVER_URL",))
    monkeypatch.setitem(policies.POLICIES, "torch", greedy)
    [finding] = [f for f in check(*pair()).findings if f.rule == "env-claimed-twice"]
    assert finding.message == "KUBEFLOW_TRAINER_SERVER_URL is claimed by both Greedy and status server"


def test_kueue_borrowing_follows_lending_and_borrowing_limits():
    def verdicts(lends, borrows, *sizes):
        flavor, ours, local = kueue(gpus=2, cohortName="all")
        other = kueue(gpus=6, cohortName="all")[1] | {"metadata": {"name": "other"}}
        ours["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["borrowingLimit"] = borrows
        other["spec"]["resourceGroups"][0]["flavors"][0]["resources"][2]["lendingLimit"] = lends
        jobs = [train_job(f"j{index}", QUEUED, numNodes=size) for index, size in enumerate(sizes)]
        result = check(runtime(), flavor, ours, local, other, *jobs, *(node(name) for name in "abcd"))
        return [checked.report.verdict for checked in result.jobs]

    assert verdicts(3, 9, 6, 5, 1) == ["never", "starts", "waits"]
    assert verdicts(6, 1, 4, 2, 1, 1) == ["never", "starts", "starts", "waits"]


def test_volcano_withholds_other_queues_guarantees():
    def verdict(guarantee):
        queues = [
            manifest(volcano_names.API, "Queue", "default"),
            manifest(volcano_names.API, "Queue", "other", spec={"guarantee": {"resource": {GPU: guarantee}}}),
        ]
        return check(*gang(), node("a"), *queues).jobs[0].report.verdict

    assert (verdict(2), verdict(3)) == ("starts", "never")


def test_zero_replicas_are_one():
    [checked] = check(*pair(replicated("cache", None, replicas=0), replicated())).jobs
    assert checked.report.pod_sets[0].pods == 1
