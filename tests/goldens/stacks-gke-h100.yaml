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
  - configmaps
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
  name: ml-research@example.com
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
  - ''
  resources:
  - nodes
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
  name: ml-research@example.com
---
apiVersion: v1
kind: Namespace
metadata:
  name: applied
  annotations:
    trainstack.dev/namespace: applied
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainstack-applied
  namespace: applied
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
  - configmaps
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
  name: trainstack-applied
  namespace: applied
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trainstack-applied
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: ml-applied@example.com
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainstack-applied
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
  - ''
  resources:
  - nodes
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
  name: trainstack-applied
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainstack-applied
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: ml-applied@example.com
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
  annotations:
    trainstack.dev/namespace: research
spec:
  weight: 1
  reclaimable: false
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research-h100
  annotations:
    trainstack.dev/namespace: research
    trainstack.dev/pool: h100
spec:
  weight: 32
  reclaimable: false
  deserved:
    nvidia.com/gpu: "32"
  capability:
    nvidia.com/gpu: "48"
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: applied
  annotations:
    trainstack.dev/namespace: applied
spec:
  weight: 1
  reclaimable: false
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: applied-h100
  annotations:
    trainstack.dev/namespace: applied
    trainstack.dev/pool: h100
spec:
  weight: 24
  reclaimable: false
  deserved:
    nvidia.com/gpu: "24"
  capability:
    nvidia.com/gpu: "32"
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
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
  mlPolicy:
    torch: {}
    numNodes: 1
  podGroupPolicy:
    volcano: {}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-distributed
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
  namespace: research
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
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
    metadata:
      annotations:
        scheduling.volcano.sh/queue-name: research-h100
  mlPolicy:
    torch: {}
    numNodes: 1
  podGroupPolicy:
    volcano: {}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-distributed
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
  namespace: applied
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
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
    metadata:
      annotations:
        scheduling.volcano.sh/queue-name: applied-h100
  mlPolicy:
    torch: {}
    numNodes: 1
  podGroupPolicy:
    volcano: {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: trainstack-runtime-torch-distributed
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values:
        - applied
        - research
    resourceRules:
    - apiGroups:
      - trainer.kubeflow.org
      apiVersions:
      - '*'
      resources:
      - trainjobs
      operations:
      - CREATE
      scope: Namespaced
  matchConditions:
  - name: by-hand
    expression: '!("trainstack.dev/revision" in object.?metadata.?annotations.orValue({}))'
  - name: applies
    expression: object.spec.runtimeRef.name == "torch-distributed"
  validations:
  - expression: '!(request.namespace in ["applied", "research"] && (object.?spec.?runtimeRef.?kind.orValue("ClusterTrainingRuntime") == "ClusterTrainingRuntime" && size(((object.?spec.?runtimePatches.orValue([]).map(entry, entry.?trainingRuntimeSpec.?template.?metadata.?annotations.orValue({})) + [object.?spec.?annotations.orValue({})]).filter(each, "scheduling.volcano.sh/queue-name" in each).map(each, each["scheduling.volcano.sh/queue-name"]))) == 0))'
    messageExpression: '"on ClusterTrainingRuntime torch-distributed the job would bypass its team''s quota: write runtimeRef: {kind: TrainingRuntime, name: torch-distributed}"'
  - expression: '!(request.namespace in ["research"] && (((object.?spec.?runtimePatches.orValue([]).map(entry, entry.?trainingRuntimeSpec.?template.?metadata.?annotations.orValue({})) + [object.?spec.?annotations.orValue({})]).filter(each, "scheduling.volcano.sh/queue-name" in each).map(each, each["scheduling.volcano.sh/queue-name"])).exists(queue, !(queue in ["research-h100"]))))'
    messageExpression: '"the job names a queue that is not its team''s for this runtime: use research-h100"'
  - expression: '!(request.namespace in ["applied"] && (((object.?spec.?runtimePatches.orValue([]).map(entry, entry.?trainingRuntimeSpec.?template.?metadata.?annotations.orValue({})) + [object.?spec.?annotations.orValue({})]).filter(each, "scheduling.volcano.sh/queue-name" in each).map(each, each["scheduling.volcano.sh/queue-name"])).exists(queue, !(queue in ["applied-h100"]))))'
    messageExpression: '"the job names a queue that is not its team''s for this runtime: use applied-h100"'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trainstack-runtime-torch-distributed
spec:
  policyName: trainstack-runtime-torch-distributed
  validationActions:
  - Deny
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: deepspeed-distributed
  labels:
    trainer.kubeflow.org/framework: deepspeed
  annotations:
    trainstack.dev/pool: h100
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
      network:
        publishNotReadyAddresses: true
      successPolicy:
        operator: All
        targetReplicatedJobs:
        - launcher
      replicatedJobs:
      - name: launcher
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                initContainers:
                - name: wait-for-workers
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  command:
                  - bash
                  - -c
                  - |
                    while read -r host _; do
                      if [[ $host =~ -launcher-0-0\. ]]; then
                        until getent hosts "$host" >/dev/null; do sleep 1; done
                      else
                        until (: <>"/dev/tcp/$host/$1") 2>/dev/null; do sleep 1; done
                      fi
                    done <"$0"
                  - /etc/mpi/hostfile
                  - "2222"
                  volumeMounts:
                  - name: mpi-hostfile
                    mountPath: /etc/mpi
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                containers:
                - name: node
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  env:
                  - name: PRTE_MCA_prte_default_hostfile
                    value: /etc/mpi/hostfile
                  - name: PRTE_MCA_plm_ssh_args
                    value: -o ConnectionAttempts=10
                  - name: OMPI_MCA_hwloc_base_binding_policy
                    value: none
                  - name: PRTE_MCA_hwloc_default_binding_policy
                    value: none
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
      - name: node
        template:
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                containers:
                - name: node
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    (umask 077; export -p >/dev/shm/pod.env) || exit
                    trap 'exit 143' TERM
                    /usr/sbin/sshd -De -f /home/mpiuser/.sshd_config \
                      -o 'ForceCommand=. /dev/shm/pod.env; eval "${SSH_ORIGINAL_COMMAND:-sh}"' &
                    wait $!
                  readinessProbe:
                    tcpSocket:
                      port: 2222
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
            parallelism: 1
  mlPolicy:
    mpi:
      mpiImplementation: OpenMPI
      runLauncherAsNode: true
      sshAuthMountPath: /home/mpiuser/.ssh
    numNodes: 1
  podGroupPolicy:
    volcano: {}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: deepspeed-distributed
  labels:
    trainer.kubeflow.org/framework: deepspeed
  annotations:
    trainstack.dev/pool: h100
  namespace: research
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
      network:
        publishNotReadyAddresses: true
      successPolicy:
        operator: All
        targetReplicatedJobs:
        - launcher
      replicatedJobs:
      - name: launcher
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                initContainers:
                - name: wait-for-workers
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  command:
                  - bash
                  - -c
                  - |
                    while read -r host _; do
                      if [[ $host =~ -launcher-0-0\. ]]; then
                        until getent hosts "$host" >/dev/null; do sleep 1; done
                      else
                        until (: <>"/dev/tcp/$host/$1") 2>/dev/null; do sleep 1; done
                      fi
                    done <"$0"
                  - /etc/mpi/hostfile
                  - "2222"
                  volumeMounts:
                  - name: mpi-hostfile
                    mountPath: /etc/mpi
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                containers:
                - name: node
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  env:
                  - name: PRTE_MCA_prte_default_hostfile
                    value: /etc/mpi/hostfile
                  - name: PRTE_MCA_plm_ssh_args
                    value: -o ConnectionAttempts=10
                  - name: OMPI_MCA_hwloc_base_binding_policy
                    value: none
                  - name: PRTE_MCA_hwloc_default_binding_policy
                    value: none
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
      - name: node
        template:
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                containers:
                - name: node
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    (umask 077; export -p >/dev/shm/pod.env) || exit
                    trap 'exit 143' TERM
                    /usr/sbin/sshd -De -f /home/mpiuser/.sshd_config \
                      -o 'ForceCommand=. /dev/shm/pod.env; eval "${SSH_ORIGINAL_COMMAND:-sh}"' &
                    wait $!
                  readinessProbe:
                    tcpSocket:
                      port: 2222
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
            parallelism: 1
    metadata:
      annotations:
        scheduling.volcano.sh/queue-name: research-h100
  mlPolicy:
    mpi:
      mpiImplementation: OpenMPI
      runLauncherAsNode: true
      sshAuthMountPath: /home/mpiuser/.ssh
    numNodes: 1
  podGroupPolicy:
    volcano: {}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: deepspeed-distributed
  labels:
    trainer.kubeflow.org/framework: deepspeed
  annotations:
    trainstack.dev/pool: h100
  namespace: applied
spec:
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
      network:
        publishNotReadyAddresses: true
      successPolicy:
        operator: All
        targetReplicatedJobs:
        - launcher
      replicatedJobs:
      - name: launcher
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                initContainers:
                - name: wait-for-workers
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  command:
                  - bash
                  - -c
                  - |
                    while read -r host _; do
                      if [[ $host =~ -launcher-0-0\. ]]; then
                        until getent hosts "$host" >/dev/null; do sleep 1; done
                      else
                        until (: <>"/dev/tcp/$host/$1") 2>/dev/null; do sleep 1; done
                      fi
                    done <"$0"
                  - /etc/mpi/hostfile
                  - "2222"
                  volumeMounts:
                  - name: mpi-hostfile
                    mountPath: /etc/mpi
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                containers:
                - name: node
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  env:
                  - name: PRTE_MCA_prte_default_hostfile
                    value: /etc/mpi/hostfile
                  - name: PRTE_MCA_plm_ssh_args
                    value: -o ConnectionAttempts=10
                  - name: OMPI_MCA_hwloc_base_binding_policy
                    value: none
                  - name: PRTE_MCA_hwloc_default_binding_policy
                    value: none
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
      - name: node
        template:
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                containers:
                - name: node
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    (umask 077; export -p >/dev/shm/pod.env) || exit
                    trap 'exit 143' TERM
                    /usr/sbin/sshd -De -f /home/mpiuser/.sshd_config \
                      -o 'ForceCommand=. /dev/shm/pod.env; eval "${SSH_ORIGINAL_COMMAND:-sh}"' &
                    wait $!
                  readinessProbe:
                    tcpSocket:
                      port: 2222
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                terminationGracePeriodSeconds: 35
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
            parallelism: 1
    metadata:
      annotations:
        scheduling.volcano.sh/queue-name: applied-h100
  mlPolicy:
    mpi:
      mpiImplementation: OpenMPI
      runLauncherAsNode: true
      sshAuthMountPath: /home/mpiuser/.ssh
    numNodes: 1
  podGroupPolicy:
    volcano: {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: trainstack-runtime-deepspeed-distributed
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values:
        - applied
        - research
    resourceRules:
    - apiGroups:
      - trainer.kubeflow.org
      apiVersions:
      - '*'
      resources:
      - trainjobs
      operations:
      - CREATE
      scope: Namespaced
  matchConditions:
  - name: by-hand
    expression: '!("trainstack.dev/revision" in object.?metadata.?annotations.orValue({}))'
  - name: applies
    expression: object.spec.runtimeRef.name == "deepspeed-distributed"
  validations:
  - expression: '!(request.namespace in ["applied", "research"] && (object.?spec.?runtimeRef.?kind.orValue("ClusterTrainingRuntime") == "ClusterTrainingRuntime" && size(((object.?spec.?runtimePatches.orValue([]).map(entry, entry.?trainingRuntimeSpec.?template.?metadata.?annotations.orValue({})) + [object.?spec.?annotations.orValue({})]).filter(each, "scheduling.volcano.sh/queue-name" in each).map(each, each["scheduling.volcano.sh/queue-name"]))) == 0))'
    messageExpression: '"on ClusterTrainingRuntime deepspeed-distributed the job would bypass its team''s quota: write runtimeRef: {kind: TrainingRuntime, name: deepspeed-distributed}"'
  - expression: '!(request.namespace in ["research"] && (((object.?spec.?runtimePatches.orValue([]).map(entry, entry.?trainingRuntimeSpec.?template.?metadata.?annotations.orValue({})) + [object.?spec.?annotations.orValue({})]).filter(each, "scheduling.volcano.sh/queue-name" in each).map(each, each["scheduling.volcano.sh/queue-name"])).exists(queue, !(queue in ["research-h100"]))))'
    messageExpression: '"the job names a queue that is not its team''s for this runtime: use research-h100"'
  - expression: '!(request.namespace in ["applied"] && (((object.?spec.?runtimePatches.orValue([]).map(entry, entry.?trainingRuntimeSpec.?template.?metadata.?annotations.orValue({})) + [object.?spec.?annotations.orValue({})]).filter(each, "scheduling.volcano.sh/queue-name" in each).map(each, each["scheduling.volcano.sh/queue-name"])).exists(queue, !(queue in ["applied-h100"]))))'
    messageExpression: '"the job names a queue that is not its team''s for this runtime: use applied-h100"'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trainstack-runtime-deepspeed-distributed
spec:
  policyName: trainstack-runtime-deepspeed-distributed
  validationActions:
  - Deny
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-distributed-04ed722e88
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torch-distributed-04ed722e88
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
                  image: registry.example.com/ml/sft:1.4
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  - name: TRAINSTACK_GUARD
                    value: |
                      unset TRAINSTACK_GUARD
                      _hold=70
                      _began=0; read _began _ 2>/dev/null </proc/uptime
                      exec 3<&0
                      _env="/usr/bin/env --default-signal=INT,QUIT"
                      case $1 in *=*) _env=;; *) $_env /bin/sh -c : 2>/dev/null || _env=;; esac
                      _stat() {
                        read -r _line <"/proc/$1/stat" || return 1
                        _name=${_line#*\(}; _name=${_name%\)*}; set -- ${_line##*\) }
                        _parent=$2 _reaped=$9 _caught=${32}; [ $1 != Z ]
                      }
                      _any() { for _p; do _stat $_p && return 0; done; return 1; }
                      _nap() { PATH=$PATH:/usr/bin:/bin sleep $1; }
                      _await() { while _any "$@"; do _nap 0.1 || _nap 1; done; }
                      _scan() { _tree=; for _p in /proc/[0-9]*; do _stat ${_p#/proc/} && _tree="$_tree $_parent:${_p#/proc/}"; done; }
                      _sent() {
                        for _p; do while read -r _key _mask; do
                          [ "$_key" = ShdPnd: ] && [ $((0x${_mask#????????} & 0x4a07)) != 0 ] && return 0
                        done <"/proc/$_p/status"; done; return 1
                      }
                      _reads() {
                        [ -p /proc/$1/fd/0 ] && for _p in $_tree; do for _fd in 1 2 63; do
                          [ /proc/$1/fd/0 -ef /proc/${_p#*:}/fd/$_fd ] && return 0
                        done; done; return 1
                      }
                      _sort() {
                        for _edge in $_tree; do
                          _pid=${_edge#*:}
                          [ ${_edge%:*} = $1 -a $_pid != $_own ] && _stat $_pid || continue
                          _exe=; read -r _ _ _ _ _ _exe <"/proc/$_pid/maps"
                          case ${_exe##*/} in sh|bash|dash|ash|zsh|ksh|busybox) _kind=shell;; *) _kind=program;; esac
                          case $_name in tini|dumb-init|catatonit|docker-init|time|timeout|uv|conda) _kind=prefix;; make) _kind=shell _caught=0;; esac
                          case $_exe in */busybox) case $_tree in *" $_pid:"*) ;; *) _kind=program;; esac;; esac
                          if [ $((_caught & 0x4000)) = 0 ] && _reads $_pid; then _kind=reader; fi
                          case $_kind:$((_caught & 0x4020)) in
                            reader:*) _readers="$_readers $_pid";;
                            shell:16384) _traps="$_traps $_pid";;
                            shell:16416) _exits="$_exits $_pid";;
                            shell:*) _shells="$_shells $_pid";;
                            program:16384|program:16416) _savers="$_savers $_pid"; continue;;
                            program:*) _others="$_others $_pid";;
                          esac
                          _sort $_pid
                        done
                      }
                      _work() {
                        _scan; _done=
                        for _p in $_traps; do _stat $_p && _done="$_done $_reaped"
                          for _edge in $_tree; do [ ${_edge%:*} != $_p ] || _done="$_done $_edge"; done
                        done
                      }
                      _terminate() {
                        trap '' TERM; _readers= _traps= _exits= _shells= _savers= _others= _spared=
                        read -r _own _ </proc/self/stat && _stat $_own || { kill -TERM $_pids; return; }
                        _root=$_parent; _scan; _sort $_root
                        if [ "$_savers" ]; then _shells="$_shells $_exits"; else _traps="$_traps $_exits"; fi
                        kill -STOP $_shells
                        _due="$_others $_savers"
                        if [ "$_traps" ]; then
                          kill -STOP $_due; _nap 0.1; _work; _before=$_done
                          kill -TERM $_traps; _nap 1; _work
                          _due=; for _pid in $_others; do _sent $_pid || _due="$_due $_pid"; done
                          _unsent=; for _pid in $_savers; do _sent $_pid || _unsent="$_unsent $_pid"; done
                          if _any $_traps && ! _sent $_shells; then
                            _spared=$_due _due=
                            [ "$_done" = "$_before" ] || _unsent=
                          fi
                          kill -TERM $_due $_unsent; kill -CONT $_others $_savers
                        else kill -TERM $_due; fi
                        while _any $_spared && _any $_traps; do _nap 1; done; kill -TERM $_spared
                        _await $_savers $_others
                        kill -TERM $_shells; kill -CONT $_shells; _await $_shells $_traps
                        for _i in 0.1 0.4 0.5 1 2 3 3; do _any $_readers && _nap $_i; done
                      }
                      _stop=0 _stopper=
                      _on_term() { _woken=1; [ $_stop = 0 ] || return 0; _stop=143; _terminate >/dev/null 2>&1 & _stopper=$!; }
                      _pids=
                      trap _on_term TERM
                      for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \$_pids 2>/dev/null" $_sig; done
                      (trap - INT QUIT; exec $_env "$@") <&3 3<&- & _pids=$!
                      until _woken=; wait $_pids 2>/dev/null; _code=$?; [ -z "$_woken" ]; do :; done
                      if [ $_code != 0 -a $_stop = 0 ]; then
                        _now=$_hold; read _now _ 2>/dev/null </proc/uptime
                        _limit=$((${_now%.*} - ${_began%.*} + 10))
                        [ $_hold -le $_limit ] || _hold=$_limit
                        echo "trainstack: exit status $_code; waiting $_hold s in case another pod was interrupted" >&2
                        (PATH=$PATH:/usr/bin:/bin; exec sleep $_hold) <&- >&- 2>&- & _pids=$!
                        [ $_stop != 0 ] || wait $_pids
                        kill $_pids 2>/dev/null
                      fi
                      while [ "$_stopper" ] && kill -0 $_stopper 2>/dev/null; do wait $_stopper; done
                      exit $((_code ? _code : _stop))
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
            podFailurePolicy:
              rules:
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
                  status: "True"
    metadata:
      annotations:
        scheduling.volcano.sh/queue-name: research-h100
  mlPolicy:
    torch: {}
    numNodes: 4
  podGroupPolicy:
    volcano: {}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: llama-sft
  namespace: research
  annotations:
    trainstack.dev/revision: f5dc19dfa7
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: torch-distributed-04ed722e88
  trainer:
    numNodes: 4
    image: registry.example.com/ml/sft:1.4
    command:
    - /bin/sh
    - -c
    - eval "${TRAINSTACK_GUARD:?}"
    - trainstack-guard
    - torchrun
    - train.py
    env:
    - name: LR
      value: "3e-4"
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: deepspeed-distributed-e67cc38ed8
  namespace: applied
  labels:
    trainer.kubeflow.org/framework: deepspeed
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: deepspeed-distributed-e67cc38ed8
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
      network:
        publishNotReadyAddresses: true
      successPolicy:
        operator: All
        targetReplicatedJobs:
        - launcher
      replicatedJobs:
      - name: launcher
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                initContainers:
                - name: wait-for-workers
                  image: registry.example.com/ml/ranker:2.0
                  command:
                  - bash
                  - -c
                  - |
                    while read -r host _; do
                      if [[ $host =~ -launcher-0-0\. ]]; then
                        until getent hosts "$host" >/dev/null; do sleep 1; done
                      else
                        until (: <>"/dev/tcp/$host/$1") 2>/dev/null; do sleep 1; done
                      fi
                    done <"$0"
                  - /etc/mpi/hostfile
                  - "2222"
                  volumeMounts:
                  - name: mpi-hostfile
                    mountPath: /etc/mpi
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                containers:
                - name: node
                  image: registry.example.com/ml/ranker:2.0
                  env:
                  - name: PRTE_MCA_prte_default_hostfile
                    value: /etc/mpi/hostfile
                  - name: PRTE_MCA_plm_ssh_args
                    value: -o ConnectionAttempts=10
                  - name: OMPI_MCA_hwloc_base_binding_policy
                    value: none
                  - name: PRTE_MCA_hwloc_default_binding_policy
                    value: none
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                  - name: TRAINSTACK_GUARD
                    value: |
                      unset TRAINSTACK_GUARD
                      _hold=70
                      _began=0; read _began _ 2>/dev/null </proc/uptime
                      exec 3<&0
                      _env="/usr/bin/env --default-signal=INT,QUIT"
                      case $1 in *=*) _env=;; *) $_env /bin/sh -c : 2>/dev/null || _env=;; esac
                      _stat() {
                        read -r _line <"/proc/$1/stat" || return 1
                        _name=${_line#*\(}; _name=${_name%\)*}; set -- ${_line##*\) }
                        _parent=$2 _reaped=$9 _caught=${32}; [ $1 != Z ]
                      }
                      _any() { for _p; do _stat $_p && return 0; done; return 1; }
                      _nap() { PATH=$PATH:/usr/bin:/bin sleep $1; }
                      _await() { while _any "$@"; do _nap 0.1 || _nap 1; done; }
                      _scan() { _tree=; for _p in /proc/[0-9]*; do _stat ${_p#/proc/} && _tree="$_tree $_parent:${_p#/proc/}"; done; }
                      _sent() {
                        for _p; do while read -r _key _mask; do
                          [ "$_key" = ShdPnd: ] && [ $((0x${_mask#????????} & 0x4a07)) != 0 ] && return 0
                        done <"/proc/$_p/status"; done; return 1
                      }
                      _reads() {
                        [ -p /proc/$1/fd/0 ] && for _p in $_tree; do for _fd in 1 2 63; do
                          [ /proc/$1/fd/0 -ef /proc/${_p#*:}/fd/$_fd ] && return 0
                        done; done; return 1
                      }
                      _sort() {
                        for _edge in $_tree; do
                          _pid=${_edge#*:}
                          [ ${_edge%:*} = $1 -a $_pid != $_own ] && _stat $_pid || continue
                          _exe=; read -r _ _ _ _ _ _exe <"/proc/$_pid/maps"
                          case ${_exe##*/} in sh|bash|dash|ash|zsh|ksh|busybox) _kind=shell;; *) _kind=program;; esac
                          case $_name in tini|dumb-init|catatonit|docker-init|time|timeout|uv|conda) _kind=prefix;; make) _kind=shell _caught=0;; esac
                          case $_exe in */busybox) case $_tree in *" $_pid:"*) ;; *) _kind=program;; esac;; esac
                          if [ $((_caught & 0x4000)) = 0 ] && _reads $_pid; then _kind=reader; fi
                          case $_kind:$((_caught & 0x4020)) in
                            reader:*) _readers="$_readers $_pid";;
                            shell:16384) _traps="$_traps $_pid";;
                            shell:16416) _exits="$_exits $_pid";;
                            shell:*) _shells="$_shells $_pid";;
                            program:16384|program:16416) _savers="$_savers $_pid"; continue;;
                            program:*) _others="$_others $_pid";;
                          esac
                          _sort $_pid
                        done
                      }
                      _work() {
                        _scan; _done=
                        for _p in $_traps; do _stat $_p && _done="$_done $_reaped"
                          for _edge in $_tree; do [ ${_edge%:*} != $_p ] || _done="$_done $_edge"; done
                        done
                      }
                      _terminate() {
                        trap '' TERM; _readers= _traps= _exits= _shells= _savers= _others= _spared=
                        read -r _own _ </proc/self/stat && _stat $_own || { kill -TERM $_pids; return; }
                        _root=$_parent; _scan; _sort $_root
                        if [ "$_savers" ]; then _shells="$_shells $_exits"; else _traps="$_traps $_exits"; fi
                        kill -STOP $_shells
                        _due="$_others $_savers"
                        if [ "$_traps" ]; then
                          kill -STOP $_due; _nap 0.1; _work; _before=$_done
                          kill -TERM $_traps; _nap 1; _work
                          _due=; for _pid in $_others; do _sent $_pid || _due="$_due $_pid"; done
                          _unsent=; for _pid in $_savers; do _sent $_pid || _unsent="$_unsent $_pid"; done
                          if _any $_traps && ! _sent $_shells; then
                            _spared=$_due _due=
                            [ "$_done" = "$_before" ] || _unsent=
                          fi
                          kill -TERM $_due $_unsent; kill -CONT $_others $_savers
                        else kill -TERM $_due; fi
                        while _any $_spared && _any $_traps; do _nap 1; done; kill -TERM $_spared
                        _await $_savers $_others
                        kill -TERM $_shells; kill -CONT $_shells; _await $_shells $_traps
                        for _i in 0.1 0.4 0.5 1 2 3 3; do _any $_readers && _nap $_i; done
                      }
                      _stop=0 _stopper=
                      _on_term() { _woken=1; [ $_stop = 0 ] || return 0; _stop=143; _terminate >/dev/null 2>&1 & _stopper=$!; }
                      _pids=
                      trap _on_term TERM
                      for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \$_pids 2>/dev/null" $_sig; done
                      (trap - INT QUIT; exec $_env "$@") <&3 3<&- & _pids=$!
                      until _woken=; wait $_pids 2>/dev/null; _code=$?; [ -z "$_woken" ]; do :; done
                      if [ $_code != 0 -a $_stop = 0 ]; then
                        _now=$_hold; read _now _ 2>/dev/null </proc/uptime
                        _limit=$((${_now%.*} - ${_began%.*} + 10))
                        [ $_hold -le $_limit ] || _hold=$_limit
                        echo "trainstack: exit status $_code; waiting $_hold s in case another pod was interrupted" >&2
                        (PATH=$PATH:/usr/bin:/bin; exec sleep $_hold) <&- >&- 2>&- & _pids=$!
                        [ $_stop != 0 ] || wait $_pids
                        kill $_pids 2>/dev/null
                      fi
                      while [ "$_stopper" ] && kill -0 $_stopper 2>/dev/null; do wait $_stopper; done
                      exit $((_code ? _code : _stop))
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
            podFailurePolicy:
              rules:
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
                  status: "True"
      - name: node
        template:
          spec:
            template:
              spec:
                securityContext:
                  runAsUser: 1000
                  fsGroup: 1000
                containers:
                - name: node
                  image: registry.example.com/ml/ranker:2.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    (umask 077; export -p >/dev/shm/pod.env) || exit
                    trap 'exit 143' TERM
                    /usr/sbin/sshd -De -f /home/mpiuser/.sshd_config \
                      -o 'ForceCommand=. /dev/shm/pod.env; eval "${SSH_ORIGINAL_COMMAND:-sh}"' &
                    wait $!
                  readinessProbe:
                    tcpSocket:
                      port: 2222
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: aperture-devices
                    mountPath: /dev/aperture_devices
                  resources:
                    requests:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                    limits:
                      cpu: "205"
                      memory: 1684Gi
                      nvidia.com/gpu: "8"
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_CROSS_NIC
                    value: "0"
                  - name: NCCL_NET_GDR_LEVEL
                    value: PIX
                  - name: NCCL_SOCKET_IFNAME
                    value: eth0
                  - name: NCCL_P2P_NET_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_PCI_CHUNKSIZE
                    value: "524288"
                  - name: NCCL_P2P_NVL_CHUNKSIZE
                    value: "1048576"
                  - name: CUDA_VISIBLE_DEVICES
                    value: 0,1,2,3,4,5,6,7
                  - name: NCCL_LIB_DIR
                    value: /usr/local/nvidia/lib64
                  - name: NCCL_PROTO
                    value: Simple,LL128
                  - name: NCCL_BUFFSIZE
                    value: "8388608"
                  - name: NCCL_MIN_NCHANNELS
                    value: "4"
                  - name: NCCL_NVLS_ENABLE
                    value: "1"
                  - name: NCCL_NVLSTREE_MAX_CHUNKSIZE
                    value: "131072"
                  - name: NCCL_TUNER_PLUGIN
                    value: libnccl-tuner.so
                  - name: NCCL_TUNER_CONFIG_PATH
                    value: /usr/local/nvidia/lib64/a3plus_tuner_config.textproto
                  - name: NCCL_SHIMNET_GUEST_CONFIG_CHECKER_CONFIG_FILE
                    value: /usr/local/nvidia/lib64/a3plus_guest_config.textproto
                  - name: NCCL_FASTRAK_CTRL_DEV
                    value: eth0
                  - name: NCCL_FASTRAK_IFNAME
                    value: eth1,eth2,eth3,eth4,eth5,eth6,eth7,eth8
                  - name: NCCL_FASTRAK_NUM_FLOWS
                    value: "2"
                  - name: NCCL_FASTRAK_USE_SNAP
                    value: "1"
                  - name: NCCL_FASTRAK_USE_LLCM
                    value: "1"
                  - name: NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY
                    value: /dev/aperture_devices
                  - name: NCCL_FASTRAK_ENABLE_CONTROL_CHANNEL
                    value: "0"
                  - name: NCCL_FASTRAK_ENABLE_HOTPATH_LOGGING
                    value: "0"
                  - name: NCCL_FASTRAK_PLUGIN_ACCEPT_TIMEOUT_MS
                    value: "600000"
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: nvidia-libraries
                  hostPath:
                    path: /home/kubernetes/bin/nvidia
                - name: aperture-devices
                  hostPath:
                    path: /dev/aperture_devices
                - name: host-sys
                  hostPath:
                    path: /sys
                - name: host-proc-sys
                  hostPath:
                    path: /proc/sys
                nodeSelector:
                  node.kubernetes.io/instance-type: a3-megagpu-8g
                  workload: training
                tolerations:
                - key: nvidia.com/gpu
                  value: present
                  effect: NoSchedule
                  operator: Equal
                - key: dedicated
                  value: gpu-workload
                  effect: NoSchedule
                  operator: Equal
                initContainers:
                - name: tcpxo-daemon
                  image: us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21
                  command:
                  - /bin/sh
                  - -c
                  args:
                  - chmod 755 /fts/entrypoint_rxdm_container.sh && exec /fts/entrypoint_rxdm_container.sh --num_hops=2 --num_nics=8
                  startupProbe:
                    exec:
                      command:
                      - cat
                      - /run/health-check
                    periodSeconds: 5
                    failureThreshold: 36
                  securityContext:
                    capabilities:
                      add:
                      - NET_ADMIN
                      - NET_BIND_SERVICE
                  restartPolicy: Always
                  env:
                  - name: LD_LIBRARY_PATH
                    value: /usr/local/nvidia/lib64
                  - name: HEALTH_CHECK_LOG_FILE
                    value: /run/health-check
                  volumeMounts:
                  - name: nvidia-libraries
                    mountPath: /usr/local/nvidia
                  - name: host-sys
                    mountPath: /hostsysfs
                  - name: host-proc-sys
                    mountPath: /hostprocsysfs
                schedulerName: volcano
              metadata:
                labels:
                  sidecar.istio.io/inject: "false"
                annotations:
                  linkerd.io/inject: disabled
                  karpenter.sh/do-not-disrupt: "true"
                  cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
                  networking.gke.io/default-interface: eth0
                  networking.gke.io/interfaces: '[{"interfaceName": "eth0", "network": "default"}, {"interfaceName": "eth1", "network": "gpu-net-1"}, {"interfaceName": "eth2", "network": "gpu-net-2"}, {"interfaceName": "eth3", "network": "gpu-net-3"}, {"interfaceName": "eth4", "network": "gpu-net-4"}, {"interfaceName": "eth5", "network": "gpu-net-5"}, {"interfaceName": "eth6", "network": "gpu-net-6"}, {"interfaceName": "eth7", "network": "gpu-net-7"}, {"interfaceName": "eth8", "network": "gpu-net-8"}]'
                  devices.gke.io/container.tcpxo-daemon: |
                    - path: /dev/nvidia0
                    - path: /dev/nvidia1
                    - path: /dev/nvidia2
                    - path: /dev/nvidia3
                    - path: /dev/nvidia4
                    - path: /dev/nvidia5
                    - path: /dev/nvidia6
                    - path: /dev/nvidia7
                    - path: /dev/nvidiactl
                    - path: /dev/nvidia-uvm
                    - path: /dev/dmabuf_import_helper
            backoffLimit: 0
            podFailurePolicy:
              rules:
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
                  status: "True"
    metadata:
      annotations:
        scheduling.volcano.sh/queue-name: applied-h100
  mlPolicy:
    mpi:
      mpiImplementation: OpenMPI
      runLauncherAsNode: true
      sshAuthMountPath: /home/mpiuser/.ssh
    numNodes: 1
  podGroupPolicy:
    volcano: {}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: ranker-pretrain
  namespace: applied
  annotations:
    trainstack.dev/revision: 07f1dd7d36
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: deepspeed-distributed-e67cc38ed8
  trainer:
    numNodes: 2
    image: registry.example.com/ml/ranker:2.0
    command:
    - /bin/sh
    - -c
    - eval "${TRAINSTACK_GUARD:?}"
    - trainstack-guard
    - mpirun
    - python3
    - pretrain.py
