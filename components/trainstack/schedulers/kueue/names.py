"""Kueue's API, labels and annotations."""

GROUP = "kueue.x-k8s.io"
API = f"{GROUP}/v1beta2"
CONFIG_GROUP = f"config.{GROUP}"

QUEUE_LABEL = f"{GROUP}/queue-name"
PRIORITY_LABEL = f"{GROUP}/priority-class"
PREBUILT_WORKLOAD = f"{GROUP}/prebuilt-workload-name"
#: Kueue owns spec.suspend, so a suspended job waits in this queue, which does not exist.
SUSPENDED_QUEUE = "trainstack-suspended"
#: On a Workload that we deactivated, unlike one that a person or Kueue did.
DEACTIVATED_LABEL = "trainstack.dev/deactivated"
#: The LocalQueue of a job that names none.
DEFAULT_QUEUE = "default"
MULTI_KUEUE = f"{GROUP}/multikueue"

REQUIRED_TOPOLOGY = f"{GROUP}/podset-required-topology"
PREFERRED_TOPOLOGY = f"{GROUP}/podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY = f"{GROUP}/podset-unconstrained-topology"
POD_SET_GROUP = f"{GROUP}/podset-group-name"
SLICE_TOPOLOGY = f"{GROUP}/podset-slice-required-topology"
SLICE_SIZE = f"{GROUP}/podset-slice-size"
TOPOLOGY_REQUESTS = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY, UNCONSTRAINED_TOPOLOGY)

PROVISIONING_CONTROLLER = f"{GROUP}/provisioning-request"
TRAIN_JOB_INTEGRATION = "trainer.kubeflow.org/trainjob"
