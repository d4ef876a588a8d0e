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
  name: torch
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
  mlPolicy:
    torch: {}
    numNodes: 1
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-d8cda7a9fc
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torch-d8cda7a9fc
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
                  - name: TRAINSTACK_GUARD
                    value: |
                      unset TRAINSTACK_GUARD
                      _hold=70
                      _began=0; read _began _ 2>/dev/null </proc/uptime
                      exec 3<&0
                      _env="/usr/bin/env --default-signal=INT,QUIT"
                      case $1 in *=*) _env=;; *) $_env /bin/sh -c : 2>/dev/null || _env=;; esac
                      _stop=0
                      trap '_stop=143 _woken=1; kill -TERM $! 2>/dev/null' TERM
                      for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \$! 2>/dev/null" $_sig; done
                      (trap - INT QUIT; exec $_env "$@") <&3 3<&- &
                      until _woken=; wait $!; _code=$?; [ -z "$_woken" ]; do :; done
                      if [ $_code != 0 -a $_stop = 0 ]; then
                        _now=$_hold; read _now _ 2>/dev/null </proc/uptime
                        _limit=$((${_now%.*} - ${_began%.*} + 10))
                        [ $_hold -le $_limit ] || _hold=$_limit
                        echo "trainstack: exit status $_code; waiting $_hold s in case another pod was interrupted" >&2
                        (PATH=$PATH:/usr/bin:/bin; exec sleep $_hold) <&- >&- 2>&- &
                        [ $_stop != 0 ] || wait $!
                        kill $! 2>/dev/null
                      fi
                      exit $((_code ? _code : _stop))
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
            podFailurePolicy:
              rules:
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
                  status: "True"
  mlPolicy:
    torch: {}
    numNodes: 2
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
  namespace: research
  annotations:
    trainstack.dev/revision: a46bfc685e
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: torch-d8cda7a9fc
  trainer:
    numNodes: 2
    command:
    - /bin/sh
    - -c
    - eval "${TRAINSTACK_GUARD:?}"
    - trainstack-guard
    - torchrun
    - train.py
