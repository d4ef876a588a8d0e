"""Volcano's API and annotations."""

GROUP = "scheduling.volcano.sh"
API = f"{GROUP}/v1beta1"
#: Its key under podGroupPolicy, and its schedulerName too.
NAME = "volcano"
DEFAULT_QUEUE = "default"

QUEUE_ANNOTATION = f"{GROUP}/queue-name"
MEMBER_ANNOTATION = "scheduling.k8s.io/group-name"
#: On a Job: Volcano then makes a PodGroup of that size for it.
MIN_MEMBER_ANNOTATION = f"{GROUP}/group-min-member"
#: On a pod. With "false" it is never evicted, whatever its queue.
PREEMPTABLE = "volcano.sh/preemptable"
