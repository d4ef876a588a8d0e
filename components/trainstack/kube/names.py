"""Kubernetes' rules for names, and the labels and annotations that several layers share."""

import re

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
RFC_1035_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
DNS_SUBDOMAIN = re.compile(r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
LABEL_KEY = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
)
ENV_NAME = re.compile(r"[ -<>-~]+")

TRAINER_API = "trainer.kubeflow.org/v1alpha1"
RUNTIME_KINDS = ("TrainingRuntime", "ClusterTrainingRuntime")
ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
FRAMEWORK = "trainer.kubeflow.org/framework"
#: On the Jobs, pods and claims that a JobSet makes: its name, which is the TrainJob's.
JOB_SET_LABEL = "jobset.sigs.k8s.io/jobset-name"
#: On a pod: the replicatedJob that it is of, and which restart of the gang.
STAGE_LABEL = "jobset.sigs.k8s.io/replicatedjob-name"
ATTEMPT_LABEL = "jobset.sigs.k8s.io/restart-attempt"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
HOSTNAME = "kubernetes.io/hostname"


#: Rules to silence for one manifest, separated by commas.
IGNORE = "trainstack.dev/ignore"
#: The project and stack that made an object.
OWNER = "trainstack.dev/owner"
#: On a TrainJob and the objects that exist for it alone: the hash of the job's definition.
REVISION = "trainstack.dev/revision"
RUN = "trainstack.dev/run"
#: A label on the TrainJobs of a sweep: its name.
SWEEP = "trainstack.dev/sweep"
#: A label on a one-off job and on all that it needs: the name under which it was run. Members may write no others.
ONE_OFF = "trainstack.dev/one-off"
#: How the names of its runtime, files and claims begin. Trainer counts the dashes in the name of a torchtune runtime.
ONE_OFF_PREFIX = "oneoff."
#: On a one-off TrainJob: who submitted it, as the API server knows them.
RUN_BY = "trainstack.dev/run-by"
#: What an object serves, so that its deletion can be checked against running jobs.
FOR_JOB = "trainstack.dev/job"
FOR_NAMESPACE = "trainstack.dev/namespace"
FOR_POOL = "trainstack.dev/pool"
#: On a pinned runtime and on the ConfigMap of its `files`: the runtime's name.
FOR_RUNTIME = "trainstack.dev/runtime"
PRIORITY = "trainstack.dev/priority"
#: On an object that `sandbox up` made in place of a real one. Any stack may take it over.
PLACEHOLDER = "sandbox.trainstack.dev/placeholder"
#: On a TrainJob: its own namespace and name, which a copy under another name does not have.
IDENTITY = "trainstack.dev/identity"
#: How Pulumi's provider deletes an object. By default it is in the foreground.
DELETION_POLICY = "pulumi.com/deletionPropagationPolicy"
#: A label on the pages of the record of runs.
RECORD = "trainstack.dev/record"
#: On the first of those: how many pages there are, and the parts of the platform that no object shows.
PAGES = "trainstack.dev/pages"
PLATFORM = "trainstack.dev/platform"
#: A label on those pages of the record that hold usage.
USAGE = "trainstack.dev/usage"
#: A label on a claim that outlives its job.
KEPT = "trainstack.dev/kept"
#: On a claim: which of its job's volumes it is, so that the next run finds it.
VOLUME = "trainstack.dev/volume"
#: On a pod: the hash of its `files`.
FILES = "trainstack.dev/files"
#: On a TrainJob whose `allowStop` entry was there before it: the number that its own entry ends with.
STOP_SERIAL = "trainstack.dev/stop-serial"
#: On a TrainJob: the queue that its own PodGroup names, which nothing else of the job shows.
GROUP_QUEUE = "trainstack.dev/group-queue"
#: On a TrainJob: the team's name that its revision is a hash of, for a record that a kill has left behind it.
SUBMITTED_AS = "trainstack.dev/submitted-as"
#: On a TrainJob: its `expectedDuration`, for the forecasts of those whose cluster file does not have the job.
EXPECTED_DURATION = "trainstack.dev/expected-duration"
#: On a TrainJob that was submitted with `--target`, so that Pulumi's state may not know what it depends on.
TARGETED = "trainstack.dev/targeted"
#: On a pinned runtime that was edited by hand and restored: its generation after that.
GENERATION = "trainstack.dev/generation"
#: On an object of finished jobs that has left Pulumi's state: the stack that still looks after it.
ARCHIVED = "trainstack.dev/archived"
#: The hash of a runtime's spec as rendered, to tell an edit from the API server's defaults.
SPEC_HASH = "trainstack.dev/spec-hash"

#: What stands for an Output that a preview does not know yet. It is valid as an image, a name and a URI.
NOT_KNOWN = "not-known-yet"
#: Put in place of a template expression that would not parse as YAML.
UNEXPANDED = "__unexpanded__"
_PLACEHOLDER = re.compile(
    rf"{UNEXPANDED}|" r"\$\{|\{\{|^\$[A-Za-z_]\w*$|^\$\(\w+\)$|<[\w -]+>|__[A-Z][A-Z0-9_]*__"
)


def is_placeholder(value: object) -> bool:
    """Whether a template engine or a reader has yet to fill the value in."""
    return isinstance(value, str) and bool(_PLACEHOLDER.search(value[:1000]))


#: The device class of an NVLink channel, and the resource that a queue counts channels as. A node has one.
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
CHANNEL_RESOURCE = "nvidia.com/compute-domain-channel"
