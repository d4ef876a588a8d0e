"""KAI's APIs, labels and annotations, as of 0.19."""

#: Its key in SCHEDULERS.
NAME = "kai"
SCHEDULER_NAME = "kai-scheduler"

#: Queues and PodGroups kept the API group of Run:ai, from which KAI came.
QUEUE_GROUP = "scheduling.run.ai"
QUEUE_API = f"{QUEUE_GROUP}/v2"
POD_GROUP_API = f"{QUEUE_GROUP}/v2alpha2"
GROUP = "kai.scheduler"
TOPOLOGY_API = f"{GROUP}/v1alpha1"

QUEUE_LABEL = f"{GROUP}/queue"
#: Names the queue where QUEUE_LABEL is absent.
PROJECT_LABEL = "project"
PRIORITY_LABEL = "priorityClassName"
PREEMPTIBILITY_LABEL = f"{GROUP}/preemptibility"
PREEMPTIBLE, PROTECTED = "preemptible", "non-preemptible"

#: On a pod, the PodGroup that KAI has put it in.
POD_GROUP_ANNOTATION = "pod-group-name"
#: On a JobSet, how many of its replicatedJobs must start together. On a Job, how many of its pods.
MIN_MEMBER = f"{GROUP}/batch-min-member"
#: How long a gang may lack pods before KAI evicts the rest. A negative time means for ever.
STALENESS_GRACE = f"{GROUP}/staleness-grace-period"
TOPOLOGY = f"{GROUP}/topology"
REQUIRED_LEVEL = f"{GROUP}/topology-required-placement"
PREFERRED_LEVEL = f"{GROUP}/topology-preferred-placement"

#: Where a job goes that names no queue, and its parent. KAI's chart makes them, unless told not to.
DEFAULT_QUEUE, DEFAULT_PARENT = "default-queue", "default-parent-queue"
#: Before a pool's name, for our Queue of all its GPUs. No team's Queue has a dot in its name.
POOL_QUEUE_PREFIX = "pool."
#: The resources that a Queue's `gpu` counts one for one.
GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
#: In place of a quota or a limit.
UNLIMITED = -1
