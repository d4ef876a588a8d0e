apiVersion: v1
kind: Namespace
metadata:
  name: research
  annotations:
    trainstack.dev/namespace: research
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: system
  annotations:
    trainstack.dev/pool: system
spec:
  nodeLabels:
    node.kubernetes.io/instance-type: m7i.2xlarge
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
  annotations:
    trainstack.dev/pool: h100
spec:
  nodeLabels:
    node.kubernetes.io/instance-type: p5.48xlarge
    nodeGroup: gpu-worker
  nodeTaints:
  - key: dedicated
    value: worker-workload
    effect: NoSchedule
  - key: dedicated
    value: worker-workload
    effect: NoExecute
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: trainstack
spec:
  resourceGroups:
  - coveredResources:
    - cpu
    - ephemeral-storage
    - hugepages-2Mi
    - memory
    - nvidia.com/gpu
    - vpc.amazonaws.com/efa
    flavors:
    - name: system
      resources:
      - name: cpu
        nominalQuota: 8410m
      - name: ephemeral-storage
        nominalQuota: 449Gi
      - name: hugepages-2Mi
        nominalQuota: "0"
      - name: memory
        nominalQuota: 32389Mi
      - name: nvidia.com/gpu
        nominalQuota: "0"
      - name: vpc.amazonaws.com/efa
        nominalQuota: "0"
    - name: h100
      resources:
      - name: cpu
        nominalQuota: 1535600m
      - name: ephemeral-storage
        nominalQuota: 3592Gi
      - name: hugepages-2Mi
        nominalQuota: 82048Mi
      - name: memory
        nominalQuota: 15449808Mi
      - name: nvidia.com/gpu
        nominalQuota: "32"
      - name: vpc.amazonaws.com/efa
        nominalQuota: "256"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: research
  annotations:
    trainstack.dev/namespace: research
spec:
  cohortName: trainstack
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: research
  resourceGroups:
  - coveredResources:
    - cpu
    - ephemeral-storage
    - hugepages-2Mi
    - memory
    - nvidia.com/gpu
    - vpc.amazonaws.com/efa
    flavors:
    - name: system
      resources:
      - name: cpu
        nominalQuota: "0"
      - name: ephemeral-storage
        nominalQuota: "0"
      - name: hugepages-2Mi
        nominalQuota: "0"
      - name: memory
        nominalQuota: "0"
      - name: nvidia.com/gpu
        nominalQuota: "0"
      - name: vpc.amazonaws.com/efa
        nominalQuota: "0"
    - name: h100
      resources:
      - name: cpu
        nominalQuota: "0"
      - name: ephemeral-storage
        nominalQuota: "0"
      - name: hugepages-2Mi
        nominalQuota: "0"
      - name: memory
        nominalQuota: "0"
      - name: nvidia.com/gpu
        nominalQuota: "32"
        borrowingLimit: "16"
      - name: vpc.amazonaws.com/efa
        nominalQuota: "0"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: research
  annotations:
    trainstack.dev/namespace: research
spec:
  clusterQueue: research
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: research
  namespace: research
  annotations:
    trainstack.dev/namespace: research
spec:
  clusterQueue: research
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: torch-distributed
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
      replicatedJobs:
      - name: node
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                containers:
                - name: node
                  image: pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  resources:
                    requests:
                      cpu: "189"
                      memory: 1879Gi
                      nvidia.com/gpu: "8"
                      vpc.amazonaws.com/efa: "32"
                      hugepages-2Mi: 5Gi
                    limits:
                      cpu: "189"
                      memory: 1879Gi
                      nvidia.com/gpu: "8"
                      vpc.amazonaws.com/efa: "32"
                      hugepages-2Mi: 5Gi
                  env:
                  - name: FI_PROVIDER
                    value: efa
                  - name: FI_EFA_FORK_SAFE
                    value: "1"
                  - name: FI_EFA_USE_DEVICE_RDMA
                    value: "1"
                  securityContext:
                    capabilities:
                      add:
                      - IPC_LOCK
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                  nodeGroup: gpu-worker
                tolerations:
                - key: dedicated
                  value: worker-workload
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: worker-workload
                  effect: NoExecute
                  operator: Equal
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            backoffLimit: 0
  mlPolicy:
    torch: {}
    numNodes: 1
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: llama-sft-f5dc19dfa7
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/job: llama-sft
    trainstack.dev/revision: f5dc19dfa7
    trainstack.dev/pool: h100
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
      replicatedJobs:
      - name: node
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                containers:
                - name: node
                  image: pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  resources:
                    requests:
                      cpu: "189"
                      memory: 1879Gi
                      nvidia.com/gpu: "8"
                      vpc.amazonaws.com/efa: "32"
                      hugepages-2Mi: 5Gi
                    limits:
                      cpu: "189"
                      memory: 1879Gi
                      nvidia.com/gpu: "8"
                      vpc.amazonaws.com/efa: "32"
                      hugepages-2Mi: 5Gi
                  env:
                  - name: FI_PROVIDER
                    value: efa
                  - name: FI_EFA_FORK_SAFE
                    value: "1"
                  - name: FI_EFA_USE_DEVICE_RDMA
                    value: "1"
                  securityContext:
                    capabilities:
                      add:
                      - IPC_LOCK
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                  nodeGroup: gpu-worker
                tolerations:
                - key: dedicated
                  value: worker-workload
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: worker-workload
                  effect: NoExecute
                  operator: Equal
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            backoffLimit: 0
  mlPolicy:
    torch: {}
    numNodes: 4
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: llama-sft
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    trainstack.dev/revision: f5dc19dfa7
    trainstack.dev/run: "1"
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: llama-sft-f5dc19dfa7
  trainer:
    numNodes: 4
    image: registry.example.com/ml/sft:1.4
    command:
    - torchrun
    - train.py
    env:
    - name: LR
      value: "3e-4"
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: probe-1e412ae364
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/job: probe
    trainstack.dev/revision: 1e412ae364
    trainstack.dev/pool: h100
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
      replicatedJobs:
      - name: node
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                containers:
                - name: node
                  image: pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  resources:
                    requests:
                      cpu: "47"
                      memory: 469Gi
                      nvidia.com/gpu: "2"
                    limits:
                      cpu: "47"
                      memory: 469Gi
                      nvidia.com/gpu: "2"
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                  nodeGroup: gpu-worker
                tolerations:
                - key: dedicated
                  value: worker-workload
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: worker-workload
                  effect: NoExecute
                  operator: Equal
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            backoffLimit: 0
  mlPolicy:
    torch: {}
    numNodes: 1
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: probe
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    trainstack.dev/revision: 1e412ae364
    trainstack.dev/run: "1"
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: probe-1e412ae364
  trainer:
    numNodes: 1
    image: registry.example.com/ml/probe:0.3
    command:
    - torchrun
    - probe.py
