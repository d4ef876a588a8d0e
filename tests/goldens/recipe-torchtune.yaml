apiVersion: v1
kind: Namespace
metadata:
  name: research
  annotations:
    trainstack.dev/namespace: research
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainstack-research
  namespace: research
rules:
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  - pods/log
  - events
  - persistentvolumeclaims
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods/exec
  verbs:
  - get
  - create
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  - localqueues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.run.ai
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trainstack-research
  namespace: research
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trainstack-research
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: ml
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainstack-research
rules:
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - clustertrainingruntimes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - queues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.run.ai
  resources:
  - queues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  - cohorts
  - resourceflavors
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainstack-research
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainstack-research
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: ml
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
  annotations:
    trainstack.dev/priority: urgent
value: 100
preemptionPolicy: Never
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: torchtune
  labels:
    trainer.kubeflow.org/framework: torchtune
  annotations:
    trainstack.dev/pool: h100
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
      replicatedJobs:
      - name: dataset-initializer
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: dataset-initializer
          spec:
            template:
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
              spec:
                containers:
                - name: dataset-initializer
                  image: ghcr.io/kubeflow/trainer/dataset-initializer:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    _folder=$1 _record=${1%/*}/.${1##*/}-source; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    if [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ] && [ "$(cat "$_record" 2>/dev/null)" = "$_source" ]; then
                      echo "$_folder holds this download already; delete $_record to repeat it"
                      exit 0
                    fi
                    rm -f "$_record" || exit
                    trap 'exit 143' TERM
                    "$@" & wait $! || exit
                    case $STORAGE_URI in cache:*) exit 0;; esac
                    [ -d "$_folder" ] && sync -f "$_folder" && printf '%s\n' "$_source" >"$_record"
                    exit 0
                  - trainstack-download
                  - /workspace/dataset
                  - python
                  - -m
                  - pkg.initializers.dataset
                  resources:
                    requests:
                      cpu: 500m
                      memory: 2Gi
                  env:
                  - name: STORAGE_URI
                    value: hf://tatsu-lab/alpaca
                  volumeMounts:
                  - name: initializer
                    mountPath: /workspace
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
                  operator: Equal
      - name: model-initializer
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: model-initializer
          spec:
            template:
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
              spec:
                containers:
                - name: model-initializer
                  image: ghcr.io/kubeflow/trainer/model-initializer:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    _folder=$1 _record=${1%/*}/.${1##*/}-source; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    if [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ] && [ "$(cat "$_record" 2>/dev/null)" = "$_source" ]; then
                      echo "$_folder holds this download already; delete $_record to repeat it"
                      exit 0
                    fi
                    rm -f "$_record" || exit
                    trap 'exit 143' TERM
                    "$@" & wait $! || exit
                    case $STORAGE_URI in cache:*) exit 0;; esac
                    [ -d "$_folder" ] && sync -f "$_folder" && printf '%s\n' "$_source" >"$_record"
                    exit 0
                  - trainstack-download
                  - /workspace/model
                  - python
                  - -m
                  - pkg.initializers.model
                  resources:
                    requests:
                      cpu: 500m
                      memory: 2Gi
                  env:
                  - name: STORAGE_URI
                    value: hf://meta-llama/Llama-3.2-1B-Instruct
                  volumeMounts:
                  - name: initializer
                    mountPath: /workspace
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
                  operator: Equal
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
                  image: ghcr.io/kubeflow/trainer/torchtune-trainer:v2.3.0
                  command:
                  - tune
                  - run
                  - --nnodes=$(PET_NNODES)
                  - --nproc_per_node=$(PET_NPROC_PER_NODE)
                  - --rdzv_endpoint=$(PET_MASTER_ADDR):$(PET_MASTER_PORT)
                  - full_finetune_distributed
                  - --config
                  - llama3_2/1B_full
                  - dataset=torchtune.datasets.alpaca_dataset
                  - dataset.source=parquet
                  - dataset.data_dir=/workspace/dataset/data
                  - checkpointer.checkpoint_dir=/workspace/model
                  - output_dir=/workspace/output
                  - tokenizer.path=/workspace/model/original/tokenizer.model
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: initializer
                    mountPath: /workspace
                  resources:
                    requests:
                      cpu: "189"
                      memory: 1848Gi
                      nvidia.com/gpu: "8"
                      vpc.amazonaws.com/efa: "32"
                      hugepages-2Mi: 5Gi
                    limits:
                      cpu: "189"
                      memory: 1848Gi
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
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
                  operator: Equal
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            backoffLimit: 0
        dependsOn:
        - name: dataset-initializer
          status: Complete
        - name: model-initializer
          status: Complete
      volumeClaimPolicies:
      - templates:
        - metadata:
            name: initializer
            labels:
              trainstack.dev/kept: "true"
          spec:
            accessModes:
            - ReadWriteOnce
            resources:
              requests:
                storage: 100Gi
        retentionPolicy:
          whenDeleted: Retain
  mlPolicy:
    torch: {}
    numNodes: 1
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: train-workspace
  namespace: research
  labels:
    trainstack.dev/kept: "true"
  annotations:
    trainstack.dev/job: train
    trainstack.dev/volume: initializer
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: 100Gi
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torchtune-14e0464fdd
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torchtune
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torchtune-14e0464fdd
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
        rules:
        - name: trainstackInterrupted
          action: RestartJobSetAndIgnoreMaxRestarts
          onJobFailureReasons:
          - PodFailurePolicy
      replicatedJobs:
      - name: dataset-initializer
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: dataset-initializer
          spec:
            template:
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
              spec:
                containers:
                - name: dataset-initializer
                  image: ghcr.io/kubeflow/trainer/dataset-initializer:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    _folder=$1 _record=${1%/*}/.${1##*/}-source; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    if [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ] && [ "$(cat "$_record" 2>/dev/null)" = "$_source" ]; then
                      echo "$_folder holds this download already; delete $_record to repeat it"
                      exit 0
                    fi
                    rm -f "$_record" || exit
                    trap 'exit 143' TERM
                    "$@" & wait $! || exit
                    case $STORAGE_URI in cache:*) exit 0;; esac
                    [ -d "$_folder" ] && sync -f "$_folder" && printf '%s\n' "$_source" >"$_record"
                    exit 0
                  - trainstack-download
                  - /workspace/dataset
                  - python
                  - -m
                  - pkg.initializers.dataset
                  resources:
                    requests:
                      cpu: 500m
                      memory: 2Gi
                  env:
                  - name: STORAGE_URI
                    value: hf://tatsu-lab/alpaca
                  volumeMounts:
                  - name: initializer
                    mountPath: /workspace
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
                  operator: Equal
                volumes:
                - name: initializer
                  persistentVolumeClaim:
                    claimName: train-workspace
      - name: model-initializer
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: model-initializer
          spec:
            template:
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
              spec:
                containers:
                - name: model-initializer
                  image: ghcr.io/kubeflow/trainer/model-initializer:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    _folder=$1 _record=${1%/*}/.${1##*/}-source; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    if [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ] && [ "$(cat "$_record" 2>/dev/null)" = "$_source" ]; then
                      echo "$_folder holds this download already; delete $_record to repeat it"
                      exit 0
                    fi
                    rm -f "$_record" || exit
                    trap 'exit 143' TERM
                    "$@" & wait $! || exit
                    case $STORAGE_URI in cache:*) exit 0;; esac
                    [ -d "$_folder" ] && sync -f "$_folder" && printf '%s\n' "$_source" >"$_record"
                    exit 0
                  - trainstack-download
                  - /workspace/model
                  - python
                  - -m
                  - pkg.initializers.model
                  resources:
                    requests:
                      cpu: 500m
                      memory: 2Gi
                  env:
                  - name: STORAGE_URI
                    value: hf://meta-llama/Llama-3.2-1B-Instruct
                  volumeMounts:
                  - name: initializer
                    mountPath: /workspace
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
                  operator: Equal
                volumes:
                - name: initializer
                  persistentVolumeClaim:
                    claimName: train-workspace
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
                  image: ghcr.io/kubeflow/trainer/torchtune-trainer:v2.3.0
                  command:
                  - tune
                  - run
                  - --nnodes=$(PET_NNODES)
                  - --nproc_per_node=$(PET_NPROC_PER_NODE)
                  - --rdzv_endpoint=$(PET_MASTER_ADDR):$(PET_MASTER_PORT)
                  - full_finetune_distributed
                  - --config
                  - llama3_2/1B_full
                  - dataset=torchtune.datasets.alpaca_dataset
                  - dataset.source=parquet
                  - dataset.data_dir=/workspace/dataset/data
                  - checkpointer.checkpoint_dir=/workspace/model
                  - output_dir=/workspace/output
                  - tokenizer.path=/workspace/model/original/tokenizer.model
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: initializer
                    mountPath: /workspace
                  resources:
                    requests:
                      cpu: "189"
                      memory: 1848Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "189"
                      memory: 1848Gi
                      nvidia.com/gpu: "8"
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: initializer
                  persistentVolumeClaim:
                    claimName: train-workspace
                nodeSelector:
                  node.kubernetes.io/instance-type: p5.48xlarge
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
                  operator: Equal
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            backoffLimit: 0
            podFailurePolicy:
              rules:
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
                  status: "True"
        dependsOn:
        - name: dataset-initializer
          status: Complete
        - name: model-initializer
          status: Complete
  mlPolicy:
    torch: {}
    numNodes: 1
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
  namespace: research
  annotations:
    trainstack.dev/revision: feb5f5de82
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: torchtune-14e0464fdd
  trainer:
    numNodes: 1
