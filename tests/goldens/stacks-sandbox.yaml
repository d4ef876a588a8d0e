apiVersion: v1
kind: Namespace
metadata:
  name: research
  annotations:
    trainstack.dev/namespace: research
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: trainstack-team-research
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values:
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
  validations:
  - expression: '!(object.?spec.?initializer.?dataset.?env.orValue(null) == [])'
    messageExpression: '"spec.initializer.dataset.env is [], which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out; in the Kubeflow SDK, give the initializer an option such as ignore_patterns=[\"*.md\"]"'
  - expression: '!(object.?spec.?initializer.?model.?env.orValue(null) == [])'
    messageExpression: '"spec.initializer.model.env is [], which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out; in the Kubeflow SDK, give the initializer an option such as ignore_patterns=[\"*.md\"]"'
  - expression: '!(object.?spec.?trainer.?env.orValue(null) == [])'
    messageExpression: '"spec.trainer.env is [], which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?trainer.?command.orValue(null) == [])'
    messageExpression: '"spec.trainer.command is [], which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?trainer.?args.orValue(null) == [])'
    messageExpression: '"spec.trainer.args is [], which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?trainer.?resourcesPerNode.?requests.orValue(null) == {})'
    messageExpression: '"spec.trainer.resourcesPerNode.requests is {}, which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?trainer.?resourcesPerNode.?limits.orValue(null) == {})'
    messageExpression: '"spec.trainer.resourcesPerNode.limits is {}, which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?initializer.?dataset.?env.orValue([]).exists(item1, item1.?value.orValue(null) == ""))'
    messageExpression: '"spec.initializer.dataset.env[].value is \"\", which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?initializer.?model.?env.orValue([]).exists(item1, item1.?value.orValue(null) == ""))'
    messageExpression: '"spec.initializer.model.env[].value is \"\", which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?trainer.?env.orValue([]).exists(item1, item1.?value.orValue(null) == ""))'
    messageExpression: '"spec.trainer.env[].value is \"\", which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?runtimePatches.orValue([]).exists(item4, item4.?trainingRuntimeSpec.?template.?spec.?replicatedJobs.orValue([]).exists(item3, item3.?template.?spec.?template.?spec.?containers.orValue([]).exists(item2, item2.?env.orValue([]).exists(item1, item1.?value.orValue(null) == "")))))'
    messageExpression: '"spec.runtimePatches[]....containers[].env[].value is \"\", which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?runtimePatches.orValue([]).exists(item4, item4.?trainingRuntimeSpec.?template.?spec.?replicatedJobs.orValue([]).exists(item3, item3.?template.?spec.?template.?spec.?containers.orValue([]).exists(item2, item2.?volumeMounts.orValue([]).exists(item1, item1.?readOnly.orValue(null) == false)))))'
    messageExpression: '"spec.runtimePatches[]....containers[].volumeMounts[].readOnly is false, which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
  - expression: '!(object.?spec.?runtimePatches.orValue([]).exists(item3, item3.?trainingRuntimeSpec.?template.?spec.?replicatedJobs.orValue([]).exists(item2, item2.?template.?spec.?template.?spec.?volumes.orValue([]).exists(item1, item1.?persistentVolumeClaim.?readOnly.orValue(null) == false))))'
    messageExpression: '"spec.runtimePatches[]....volumes[].persistentVolumeClaim.readOnly is false, which Kueue drops and Trainer will not let change, so the job would stay suspended for good: leave it out, or give it a value"'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trainstack-team-research
spec:
  policyName: trainstack-team-research
  validationActions:
  - Deny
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
    - hugepages-1Gi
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
      - name: hugepages-1Gi
        nominalQuota: 1Pi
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
      - name: hugepages-1Gi
        nominalQuota: 1Pi
      - name: hugepages-2Mi
        nominalQuota: 337936Mi
      - name: memory
        nominalQuota: 15193920Mi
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
    - hugepages-1Gi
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
      - name: hugepages-1Gi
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
      - name: hugepages-1Gi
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
                  image: public.ecr.aws/deep-learning-containers/pytorch-training:2.9.0-gpu-py312-cu130-ubuntu22.04-ec2
                  terminationMessagePolicy: FallbackToLogsOnError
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
                  lifecycle:
                    preStop:
                      sleep:
                        seconds: 5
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
                terminationGracePeriodSeconds: 35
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
    expression: object.spec.runtimeRef.name == "torch-distributed" && object.?spec.?runtimeRef.?kind.orValue("ClusterTrainingRuntime") == "ClusterTrainingRuntime"
  validations:
  - expression: '!(request.namespace in ["research"] && (has(object.spec.trainer) && has(object.spec.trainer.resourcesPerNode) && !("nvidia.com/gpu" in object.?spec.?trainer.?resourcesPerNode.?limits.orValue({})) && !("nvidia.com/gpu" in object.?spec.?trainer.?resourcesPerNode.?requests.orValue({}))))'
    messageExpression: '"resourcesPerNode names no GPUs, so each pod would keep the runtime''s 8 and Kueue would charge none to the quota: add nvidia.com/gpu: 8 to its requests and limits"'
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
kind: TrainingRuntime
metadata:
  name: torch-distributed-0c9f1a8c7a
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torch-distributed-0c9f1a8c7a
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
                      _hold=90 _restarts_free=yes _exhausted_status=212 _message_file=/dev/termination-log _workspace='' _pods=0 _every='' _pattern=''
                      _stat() {
                      read -r _line <"/proc/$1/stat" || return 1
                      _name=${_line#*\(}; _name=${_name%\)*}; set -- ${_line##*\) }
                      _parent=$2 _reaped=$9 _caught=${32}; [ $1 != Z ]
                      }
                      _any() { for _p; do _stat $_p && return 0; done; return 1; }
                      _scan() {
                      _tree=
                      for _p in /proc/[0-9]*; do
                      _p=${_p#/proc/}
                      case "$_helpers " in *" $_p "*) ;; *) _stat $_p && _tree="$_tree $_parent:$_p";; esac
                      done
                      }
                      _classify() {
                      _exe=; read -r _ _ _ _ _ _exe <"/proc/$1/maps"
                      case ${_exe##*/} in sh|bash|dash|ash|zsh|ksh|busybox) _kind=shell;; *) _kind=program;; esac
                      case $_name in tini|dumb-init|catatonit|docker-init|time|timeout|uv|conda) _kind=prefix;; make) _kind=shell _caught=0;; esac
                      case $_exe in */busybox) case $_tree in *" $1:"*) ;; *) _kind=program;; esac;; esac
                      }
                      _clock() { _now=; read -r _now _ 2>/dev/null </proc/uptime; _now=${_now%.*}; }
                      _nap() { sleep 0.1 || sleep 1; }
                      _has() { for _tool; do command -v $_tool >/dev/null || return 1; done; }
                      _say() { printf 'trainstack: %s\n' "$1" >&7; }
                      _give_reason() {
                      [ ! -f "$_message_file" ] || printf 'trainstack: %s\n' "$1" 2>/dev/null >"$_message_file"
                      _say "$1"
                      }
                      _ignore_signals() { trap '' HUP INT QUIT TERM USR1 USR2 PIPE; }
                      _helper() {
                      (_ignore_signals; export LC_ALL=C; exec </dev/null >/dev/null 2>&1 3<&- 5>&- 6>&- 7>&-; "$@") &
                      _helpers="$_helpers $!"
                      }
                      _is_lost() {
                      kill -0 $1 && return 1
                      for _p in $(jobs -pr); do [ $_p = $1 ] && return 0; done; return 1
                      } 2>/dev/null
                      _join() {
                      _status=143
                      until _woken=; ${2:-false} || _is_lost $1 || { wait $1 2>/dev/null; _status=$?; [ -z "$_woken" ]; }; do :; done
                      }
                      _await() { while _any "$@"; do _nap; done; }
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
                      _classify $_pid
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
                      read -r _own _ </proc/self/stat || { kill -TERM $_pids; return 0; }
                      _scan; _sort $_self
                      if [ "$_savers" ]; then _shells="$_shells $_exits"; else _traps="$_traps $_exits"; fi
                      kill -STOP $_shells
                      _due="$_others $_savers"
                      if [ "$_traps" ]; then
                      kill -STOP $_due; sleep 0.1; _work; _before=$_done
                      kill -TERM $_traps; sleep 1; _work
                      _due=; for _pid in $_others; do _sent $_pid || _due="$_due $_pid"; done
                      _unsent=; for _pid in $_savers; do _sent $_pid || _unsent="$_unsent $_pid"; done
                      if _any $_traps && ! _sent $_shells; then
                      _spared=$_due _due=
                      [ "$_done" = "$_before" ] || _unsent=
                      fi
                      kill -TERM $_due $_unsent; kill -CONT $_others $_savers
                      else kill -TERM $_due; fi
                      while _any $_spared && _any $_traps; do sleep 1; done; kill -TERM $_spared
                      _await $_savers $_others
                      kill -TERM $_shells; kill -CONT $_shells; _await $_shells $_traps
                      for _i in 0.1 0.4 0.5 1 2 3 3; do _any $_readers && sleep $_i; done
                      }
                      _measure_node() {
                      _shortage=
                      while read -r _key _kib _; do
                      [ "$_key" = MemAvailable: ] && [ $_kib -lt 102400 ] && _shortage=memory
                      done </proc/meminfo
                      set -- $(stat -f -c '%a %b' "$_message_file")
                      [ $# = 2 ] && [ $(($1 * 10)) -lt $2 ] && _shortage=disk
                      }
                      _exit_if_exhausted() {
                      _measure_node 2>/dev/null
                      [ "$_shortage" -a "$_shortage" != "$_first_shortage" ] || return 0
                      exec 7>&5
                      _give_reason "the pod was stopped after its node ran out of $_shortage"
                      _exit $_exhausted_status
                      }
                      _on_term() {
                      _woken=1
                      [ $_stop = 0 ] || return 0
                      _stop=143
                      kill -STOP $_witnesses 2>/dev/null
                      kill -KILL $_holder 2>/dev/null
                      [ "$_pids" ] || return 0
                      [ -z "$_restarts_free" ] || _exit_if_exhausted
                      _terminate >/dev/null 2>&1 & _stopper=$!
                      }
                      _become_command() {
                      trap - INT QUIT
                      _env="/usr/bin/env --default-signal=INT,QUIT"
                      case $1 in *=*) _env=;; *) $_env /bin/sh -c : 2>/dev/null || _env=;; esac
                      if [ "$_every" ]; then
                      export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}" PYTHONFAULTHANDLER="${PYTHONFAULTHANDLER-1}"
                      ulimit -S -c 0
                      fi
                      PATH=$_path
                      exec $_env "$@" <&3 >&6 2>&7 3<&- 5>&- 6>&- 7>&-
                      }
                      _start_command() {
                      _rank=0 _devices=${CUDA_VISIBLE_DEVICES:+$CUDA_VISIBLE_DEVICES,}
                      while [ $_rank -lt $_copies -a $_stop = 0 ]; do
                      _device=${_devices%%,*} _devices=${_devices#*,}
                      (
                      [ $_copies = 1 ] || export DMLC_TASK_ID=$((DMLC_TASK_ID * _copies + _rank)) CUDA_VISIBLE_DEVICES="${_device:-$_rank}"
                      _become_command "$@"
                      ) &
                      _pids="$_pids $!" _rank=$((_rank + 1))
                      done
                      }
                      _is_hung() { [ "$_alarm" -a $_stop = 0 ]; }
                      _is_over() { [ "$_alarm" -o $_stop != 0 ]; }
                      _await_copies() {
                      while [ "$_pids" ] && [ $_code = 0 -o $_stop != 0 ]; do
                      _is_hung && return 0
                      sleep 1 & wait $! 2>/dev/null
                      _alive=
                      for _pid in $_pids; do
                      if kill -0 $_pid 2>/dev/null; then _alive="$_alive $_pid"; else _join $_pid; _code=$((_status ? _status : _code)); fi
                      done
                      _pids=$_alive
                      done
                      kill -TERM $_pids 2>/dev/null
                      }
                      _hold_failure() {
                      _clock; _blind=$((${_now:-$_hold} - ${_began:-0} + 10))
                      [ $_blind -le $_hold ] || _blind=$_hold
                      if [ "$_attendant" ]; then
                      _length="at most $_hold"; _helper _await_peers $_blind
                      else
                      _length=$_blind; _helper exec sleep $_blind
                      fi
                      _holder=$!
                      _say "exit status $_code; waiting $_length s in case another pod was interrupted"
                      _join $_holder _is_over
                      }
                      _exit() {
                      exec 2>/dev/null
                      kill -KILL $_helpers
                      [ -z "$_local" ] || rm -rf "$_local"
                      exit $1
                      }
                      _path=$PATH PATH=$PATH:/usr/bin:/bin
                      _code=0 _stop=0 _copies=1 _self= _pids= _helpers= _witnesses= _alarm= _local=
                      _stopper= _holder= _watcher= _attendant= _saver= _tees= _recorders=
                      [ "$0" != trainstack-workers ] || { _copies=$1; shift; }
                      exec 3<&0 5>&2 6>&1 7>&2
                      trap _on_term TERM
                      for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \$_pids 2>/dev/null" $_sig; done
                      read -r _self _ 2>/dev/null </proc/self/stat
                      _clock; _began=$_now
                      [ -z "$_restarts_free" ] || { _measure_node 2>/dev/null; _first_shortage=$_shortage; }
                      [ -z "$_every$_workspace" ] || _make_local_folder
                      if [ "$_every" -a -z "$_file" ] || { [ "$_workspace" ] && [ ! -t 1 ]; }; then _record_output; fi
                      if [ "$_workspace" -a "$_tees" ]; then _helper _keep_saving_logs; _saver=$!; fi
                      [ -z "$_every" ] || trap '_woken=1 _alarm=1' ALRM
                      if [ "$_workspace" -a $_pods -gt 1 ] && _has sleep mkdir; then _helper _attend; _attendant=$! _witnesses=$!; fi
                      [ -z "$_every" ] || _start_watch
                      _start_command "$@"
                      if [ $_copies = 1 -a "$_pids" ]; then _join $_pids _is_hung; _code=$_status; else _await_copies; fi
                      _pids=
                      exec 2>/dev/null
                      kill -STOP $_watcher
                      if [ $_code != 0 -a $_stop = 0 -a $_hold != 0 ] && ! _is_hung; then _hold_failure; fi
                      if _is_hung; then _end_hang; fi
                      [ -z "$_stopper" ] || _join $_stopper
                      if [ "$_attendant" -a $_code$_stop = 00 ]; then kill -STOP $_attendant; _helper _within 3 _answer $_attempt; _join $!; fi
                      [ -z "$_tees" ] || _flush_output
                      if [ "$_saver" ]; then
                      kill -STOP $_saver; _helper _within 5 _save_logs; _join $!
                      [ $_status = 0 ] || _say "this attempt's logs could not be saved in $_logs"
                      fi
                      _exit $((_code ? _code : _stop))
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
            podFailurePolicy:
              rules:
              - action: Count
                onExitCodes:
                  operator: In
                  values:
                  - 212
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
                  status: "True"
                - type: TerminatedByKueue
                  status: "True"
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
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: torch-distributed-0c9f1a8c7a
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
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tiny-lm-workspace
  namespace: research
  labels:
    trainstack.dev/kept: "true"
  annotations:
    trainstack.dev/job: tiny-lm
    trainstack.dev/volume: initializer
spec:
  accessModes:
  - ReadWriteMany
  resources:
    requests:
      storage: 1Gi
  storageClassName: efs
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: torch-distributed-7df43630c2-files
  namespace: research
  annotations:
    trainstack.dev/runtime: torch-distributed-7df43630c2
data:
  2e22f53236-train.py: |
    """Trains a small character-level language model on every rank that torchrun starts.

    A run that is interrupted resumes from its checkpoint, and ends with the same weights as one that is not.
    """

    import codecs
    import contextlib
    import hashlib
    import io
    import os
    import time
    from pathlib import Path

    import torch
    import torch.distributed as dist
    from torch import nn

    STEPS = int(os.environ.get("STEPS", "200"))
    LEARNING_RATE = float(os.environ.get("LR", "3e-3"))
    #: Seconds to wait after each step, to leave time for interrupting the run.
    STEP_PAUSE = float(os.environ.get("STEP_PAUSE", "0"))
    SAVE_EVERY = int(os.environ.get("SAVE_EVERY", "20"))
    CHECKPOINT = Path(os.environ.get("CHECKPOINT", "/workspace/checkpoint.pt"))

    CONTEXT = 12
    BATCH = 32


    def corpus() -> str:
        """The Zen of Python, which needs no download."""
        with contextlib.redirect_stdout(io.StringIO()):
            import this
        return codecs.decode(this.s, "rot13")


    def new_model(letters: int) -> nn.Module:
        """Predicts a character from the CONTEXT before it. Every rank starts with the same weights."""
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Embedding(letters, 16),
            nn.Flatten(),
            nn.Linear(16 * CONTEXT, 128),
            nn.GELU(),
            nn.Linear(128, letters),
        )


    def batch(tokens: torch.Tensor, step: int) -> tuple[torch.Tensor, torch.Tensor]:
        """This rank's examples. They follow from the step, so a resumed run sees the same ones."""
        windows = tokens.unfold(0, CONTEXT + 1, 1)
        generator = torch.Generator().manual_seed(step)
        picks = torch.randint(len(windows), (dist.get_world_size(), BATCH), generator=generator)
        own = windows[picks[dist.get_rank()]]
        return own[:, :-1], own[:, -1]


    def average(tensor: torch.Tensor) -> None:
        """Replace a tensor by its mean over the ranks."""
        dist.all_reduce(tensor)
        tensor /= dist.get_world_size()


    def save(state: dict[str, object]) -> None:
        """Through a rename, so that a kill never leaves half a checkpoint."""
        draft = CHECKPOINT.with_suffix(".draft")
        torch.save(state, draft)
        draft.replace(CHECKPOINT)


    def main() -> None:
        dist.init_process_group("gloo")
        torch.set_num_threads(1)
        rank = dist.get_rank()
        text = corpus()
        letters = sorted(set(text))
        tokens = torch.tensor([letters.index(letter) for letter in text])
        model = new_model(len(letters))
        optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)

        done = 0
        if CHECKPOINT.exists():
            saved = torch.load(CHECKPOINT)
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            done = saved["step"]
        beginning = f"resumes after step {done}" if done else "starts"
        print(f"rank {rank} of {dist.get_world_size()} {beginning}", flush=True)

        for step in range(done + 1, STEPS + 1):
            inputs, targets = batch(tokens, step)
            loss = nn.functional.cross_entropy(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            # Not DistributedDataParallel: it regroups its sums after a first step, which a resume would shift.
            for tensor in (loss.detach(), *(parameter.grad for parameter in model.parameters())):
                average(tensor)
            optimizer.step()
            if rank == 0:
                is_checkpoint = step % SAVE_EVERY == 0 or step == STEPS
                if is_checkpoint:
                    save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()})
                if is_checkpoint or step == 1:
                    print(f"step {step} loss {loss.item():.4f}", flush=True)
            time.sleep(STEP_PAUSE)

        weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        print(f"rank {rank} weights {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}", flush=True)
        if rank == 0:
            print(f"checkpoint {CHECKPOINT}", flush=True)
        dist.destroy_process_group()


    if __name__ == "__main__":
        main()
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-distributed-7df43630c2
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torch-distributed-7df43630c2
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
                  image: public.ecr.aws/deep-learning-containers/pytorch-training:2.9.0-gpu-py312-cu130-ubuntu22.04-ec2
                  terminationMessagePolicy: FallbackToLogsOnError
                  volumeMounts:
                  - name: shm
                    mountPath: /dev/shm
                  - name: initializer
                    mountPath: /workspace
                  - name: trainstack-files-0
                    mountPath: /app
                  workingDir: /app
                  resources:
                    requests:
                      cpu: "23"
                      memory: 231Gi
                      nvidia.com/gpu: "1"
                      vpc.amazonaws.com/efa: "4"
                      hugepages-2Mi: 640Mi
                    limits:
                      cpu: "23"
                      memory: 231Gi
                      nvidia.com/gpu: "1"
                      vpc.amazonaws.com/efa: "4"
                      hugepages-2Mi: 640Mi
                  env:
                  - name: FI_PROVIDER
                    value: efa
                  - name: FI_EFA_FORK_SAFE
                    value: "1"
                  - name: FI_EFA_USE_DEVICE_RDMA
                    value: "1"
                  - name: TRAINSTACK_POD
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.name
                  - name: TRAINSTACK_JOB
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-name']
                  - name: TRAINSTACK_ATTEMPT
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/restart-attempt']
                  - name: TRAINSTACK_RUN
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
                  - name: TRAINSTACK_GUARD
                    value: |
                      unset TRAINSTACK_GUARD
                      _hold=90 _restarts_free=yes _exhausted_status=212 _message_file=/dev/termination-log _workspace=/workspace/.trainstack _pods=2 _every='' _pattern=''
                      _stat() {
                      read -r _line <"/proc/$1/stat" || return 1
                      _name=${_line#*\(}; _name=${_name%\)*}; set -- ${_line##*\) }
                      _parent=$2 _reaped=$9 _caught=${32}; [ $1 != Z ]
                      }
                      _any() { for _p; do _stat $_p && return 0; done; return 1; }
                      _scan() {
                      _tree=
                      for _p in /proc/[0-9]*; do
                      _p=${_p#/proc/}
                      case "$_helpers " in *" $_p "*) ;; *) _stat $_p && _tree="$_tree $_parent:$_p";; esac
                      done
                      }
                      _classify() {
                      _exe=; read -r _ _ _ _ _ _exe <"/proc/$1/maps"
                      case ${_exe##*/} in sh|bash|dash|ash|zsh|ksh|busybox) _kind=shell;; *) _kind=program;; esac
                      case $_name in tini|dumb-init|catatonit|docker-init|time|timeout|uv|conda) _kind=prefix;; make) _kind=shell _caught=0;; esac
                      case $_exe in */busybox) case $_tree in *" $1:"*) ;; *) _kind=program;; esac;; esac
                      }
                      _clock() { _now=; read -r _now _ 2>/dev/null </proc/uptime; _now=${_now%.*}; }
                      _nap() { sleep 0.1 || sleep 1; }
                      _has() { for _tool; do command -v $_tool >/dev/null || return 1; done; }
                      _say() { printf 'trainstack: %s\n' "$1" >&7; }
                      _give_reason() {
                      [ ! -f "$_message_file" ] || printf 'trainstack: %s\n' "$1" 2>/dev/null >"$_message_file"
                      _say "$1"
                      }
                      _ignore_signals() { trap '' HUP INT QUIT TERM USR1 USR2 PIPE; }
                      _helper() {
                      (_ignore_signals; export LC_ALL=C; exec </dev/null >/dev/null 2>&1 3<&- 5>&- 6>&- 7>&-; "$@") &
                      _helpers="$_helpers $!"
                      }
                      _is_lost() {
                      kill -0 $1 && return 1
                      for _p in $(jobs -pr); do [ $_p = $1 ] && return 0; done; return 1
                      } 2>/dev/null
                      _join() {
                      _status=143
                      until _woken=; ${2:-false} || _is_lost $1 || { wait $1 2>/dev/null; _status=$?; [ -z "$_woken" ]; }; do :; done
                      }
                      _await() { while _any "$@"; do _nap; done; }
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
                      _classify $_pid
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
                      read -r _own _ </proc/self/stat || { kill -TERM $_pids; return 0; }
                      _scan; _sort $_self
                      if [ "$_savers" ]; then _shells="$_shells $_exits"; else _traps="$_traps $_exits"; fi
                      kill -STOP $_shells
                      _due="$_others $_savers"
                      if [ "$_traps" ]; then
                      kill -STOP $_due; sleep 0.1; _work; _before=$_done
                      kill -TERM $_traps; sleep 1; _work
                      _due=; for _pid in $_others; do _sent $_pid || _due="$_due $_pid"; done
                      _unsent=; for _pid in $_savers; do _sent $_pid || _unsent="$_unsent $_pid"; done
                      if _any $_traps && ! _sent $_shells; then
                      _spared=$_due _due=
                      [ "$_done" = "$_before" ] || _unsent=
                      fi
                      kill -TERM $_due $_unsent; kill -CONT $_others $_savers
                      else kill -TERM $_due; fi
                      while _any $_spared && _any $_traps; do sleep 1; done; kill -TERM $_spared
                      _await $_savers $_others
                      kill -TERM $_shells; kill -CONT $_shells; _await $_shells $_traps
                      for _i in 0.1 0.4 0.5 1 2 3 3; do _any $_readers && sleep $_i; done
                      }
                      _measure_node() {
                      _shortage=
                      while read -r _key _kib _; do
                      [ "$_key" = MemAvailable: ] && [ $_kib -lt 102400 ] && _shortage=memory
                      done </proc/meminfo
                      set -- $(stat -f -c '%a %b' "$_message_file")
                      [ $# = 2 ] && [ $(($1 * 10)) -lt $2 ] && _shortage=disk
                      }
                      _exit_if_exhausted() {
                      _measure_node 2>/dev/null
                      [ "$_shortage" -a "$_shortage" != "$_first_shortage" ] || return 0
                      exec 7>&5
                      _give_reason "the pod was stopped after its node ran out of $_shortage"
                      _exit $_exhausted_status
                      }
                      _on_term() {
                      _woken=1
                      [ $_stop = 0 ] || return 0
                      _stop=143
                      kill -STOP $_witnesses 2>/dev/null
                      kill -KILL $_holder 2>/dev/null
                      [ "$_pids" ] || return 0
                      [ -z "$_restarts_free" ] || _exit_if_exhausted
                      _terminate >/dev/null 2>&1 & _stopper=$!
                      }
                      _kept=524288
                      _within() {
                      sleep $1 & _timer=$!
                      shift; "$@" & _task=$!
                      while kill -0 $_task && kill -0 $_timer; do _nap; done
                      kill -KILL $_timer
                      if kill -0 $_task; then kill -KILL $_task; return 124; fi
                      wait $_task
                      }
                      _count() {
                      if [ "$_pattern" ]; then tr '\r\0' '\n\n' <"$1" | grep -Ec -e "$_pattern"; else wc -c <"$1"; fi
                      }
                      _record() {
                      exec <"$1.copy"
                      _size=0 _dropped=0
                      while dd bs=16384 count=64 >>"$1"; do
                      _before=$_size; _size=$(wc -c <"$1")
                      [ $_size != $_before ] || return 0
                      [ $_size -gt $((2 * _kept)) ] || continue
                      tail -c $_kept "$1" >"$1.new" || break
                      _size=$_kept _dropped=$((_dropped + $(_count "$1") - $(_count "$1.new")))
                      mv -f "$1.new" "$1" && echo $_dropped >"$1.dropped" || break
                      done
                      rm -f "$1" "$1.new"
                      cat
                      }
                      _make_local_folder() {
                      for _local in /dev/shm /tmp; do
                      _local=$_local/.trainstack-$TRAINSTACK_POD-$_self-$_began
                      mkdir -m 700 "$_local" 2>/dev/null && return 0
                      done
                      _local=; return 1
                      }
                      _record_stream() {
                      : >"$_local/$1"
                      _helper _record "$_local/$1"; _recorders="$_recorders $!"
                      (_ignore_signals; exec tee "$_local/$1.copy" <"$_local/$1.pipe" >&$2 2>/dev/null 3<&- 5>&- 6>&- 7>&-) &
                      _helpers="$_helpers $!" _tees="$_tees $!"
                      }
                      _record_output() {
                      [ "$_local" ] && _has sleep tee dd wc tail mv rm cat || return 1
                      mkfifo "$_local/out.pipe" "$_local/out.copy" "$_local/err.pipe" "$_local/err.copy" 2>/dev/null || return 1
                      _record_stream out 1; _record_stream err 2
                      exec 6>"$_local/out.pipe" 7>"$_local/err.pipe"
                      }
                      _is_written_to() {
                      for _fd in /proc/[0-9]*/fd/[12]; do
                      [ $_fd -ef "$_local/out.pipe" -o $_fd -ef "$_local/err.pipe" ] && return 0
                      done; return 1
                      }
                      _cut_off_output() { sleep 3; _is_written_to || sleep 12; kill -KILL $_tees; }
                      _flush_output() {
                      exec 6>&1 7>&5
                      _helper _cut_off_output
                      for _pid in $_tees $_recorders; do _join $_pid; done
                      }
                      _member=${TRAINSTACK_POD%-*}
                      _logs=$_workspace/logs/$_member
                      _roll=$_workspace/roll-call/$TRAINSTACK_JOB
                      _attempt=$TRAINSTACK_RUN/$TRAINSTACK_ATTEMPT
                      _save_logs() {
                      mkdir -p "$_logs" && cd "$_logs" || return 1
                      for _stream in out err; do
                      [ -e "$_local/$_stream" ] || continue
                      tail -c $_kept "$_local/$_stream" >"attempt-$TRAINSTACK_ATTEMPT-${TRAINSTACK_POD##*-}.$_stream" || return 1
                      done
                      ls -t attempt-* | tail -n +11 | while read -r _old; do rm -f "$_old"; done
                      }
                      _keep_saving_logs() {
                      _saved=
                      while sleep 15; do
                      _sizes=$(wc -c "$_local/out" "$_local/err")
                      [ "$_sizes" = "$_saved" ] || { _save_logs && _saved=$_sizes; }
                      done
                      }
                      _answer() { echo "$1" >"$_roll/answers/$_member"; }
                      _attend() {
                      mkdir -p "$_roll/answers"; true >>"$_roll/call"
                      read -r _of _caller _past_hang <"$_roll/call"
                      if [ "$_of ${_caller%-*}" = "$_attempt $_member" -a "$_caller" != "$TRAINSTACK_POD" ]; then true >"$_roll/call"; fi
                      _answered=
                      while sleep 1; do
                      read -r _of _caller _hang <"$_roll/call" && [ "$_of" = "$_attempt" ] || continue
                      [ "$_hang" ] || _past_hang=
                      [ "$_hang" = "$_past_hang" ] || [ -z "$_every" ] || _declare_hang "$_hang"
                      [ "$_caller" = "$_answered" ] || { _answer "$_caller" && _answered=$_caller; }
                      done
                      }
                      _call() { mkdir -p "$_roll/answers" && echo "$_attempt $TRAINSTACK_POD $1" >"$_roll/call"; }
                      _call_first() {
                      read -r _of _caller _ <"$_roll/call" && [ "$_of" = "$_attempt" -a "$_caller" != "$TRAINSTACK_POD" ] && return 3
                      _call
                      }
                      _await_answers() {
                      while _present=0; do
                      for _answer_file in "$_roll"/answers/*; do
                      read -r _name <"$_answer_file" && case $_name in "$TRAINSTACK_POD"|"$_attempt") _present=$((_present + 1));; esac
                      done
                      [ $_present -lt $_pods ] || return 0
                      sleep 0.5 || sleep 1
                      done
                      }
                      _await_peers() {
                      _within 3 _call_first
                      case $? in
                      0) _within $_hold _await_answers;;
                      3) sleep $_hold;;
                      *) sleep $1;;
                      esac
                      }
                      _become_command() {
                      trap - INT QUIT
                      _env="/usr/bin/env --default-signal=INT,QUIT"
                      case $1 in *=*) _env=;; *) $_env /bin/sh -c : 2>/dev/null || _env=;; esac
                      if [ "$_every" ]; then
                      export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}" PYTHONFAULTHANDLER="${PYTHONFAULTHANDLER-1}"
                      ulimit -S -c 0
                      fi
                      PATH=$_path
                      exec $_env "$@" <&3 >&6 2>&7 3<&- 5>&- 6>&- 7>&-
                      }
                      _start_command() {
                      _rank=0 _devices=${CUDA_VISIBLE_DEVICES:+$CUDA_VISIBLE_DEVICES,}
                      while [ $_rank -lt $_copies -a $_stop = 0 ]; do
                      _device=${_devices%%,*} _devices=${_devices#*,}
                      (
                      [ $_copies = 1 ] || export DMLC_TASK_ID=$((DMLC_TASK_ID * _copies + _rank)) CUDA_VISIBLE_DEVICES="${_device:-$_rank}"
                      _become_command "$@"
                      ) &
                      _pids="$_pids $!" _rank=$((_rank + 1))
                      done
                      }
                      _is_hung() { [ "$_alarm" -a $_stop = 0 ]; }
                      _is_over() { [ "$_alarm" -o $_stop != 0 ]; }
                      _await_copies() {
                      while [ "$_pids" ] && [ $_code = 0 -o $_stop != 0 ]; do
                      _is_hung && return 0
                      sleep 1 & wait $! 2>/dev/null
                      _alive=
                      for _pid in $_pids; do
                      if kill -0 $_pid 2>/dev/null; then _alive="$_alive $_pid"; else _join $_pid; _code=$((_status ? _status : _code)); fi
                      done
                      _pids=$_alive
                      done
                      kill -TERM $_pids 2>/dev/null
                      }
                      _hold_failure() {
                      _clock; _blind=$((${_now:-$_hold} - ${_began:-0} + 10))
                      [ $_blind -le $_hold ] || _blind=$_hold
                      if [ "$_attendant" ]; then
                      _length="at most $_hold"; _helper _await_peers $_blind
                      else
                      _length=$_blind; _helper exec sleep $_blind
                      fi
                      _holder=$!
                      _say "exit status $_code; waiting $_length s in case another pod was interrupted"
                      _join $_holder _is_over
                      }
                      _exit() {
                      exec 2>/dev/null
                      kill -KILL $_helpers
                      [ -z "$_local" ] || rm -rf "$_local"
                      exit $1
                      }
                      _path=$PATH PATH=$PATH:/usr/bin:/bin
                      _code=0 _stop=0 _copies=1 _self= _pids= _helpers= _witnesses= _alarm= _local=
                      _stopper= _holder= _watcher= _attendant= _saver= _tees= _recorders=
                      [ "$0" != trainstack-workers ] || { _copies=$1; shift; }
                      exec 3<&0 5>&2 6>&1 7>&2
                      trap _on_term TERM
                      for _sig in HUP INT QUIT USR1 USR2; do trap "_woken=1; kill -$_sig \$_pids 2>/dev/null" $_sig; done
                      read -r _self _ 2>/dev/null </proc/self/stat
                      _clock; _began=$_now
                      [ -z "$_restarts_free" ] || { _measure_node 2>/dev/null; _first_shortage=$_shortage; }
                      [ -z "$_every$_workspace" ] || _make_local_folder
                      if [ "$_every" -a -z "$_file" ] || { [ "$_workspace" ] && [ ! -t 1 ]; }; then _record_output; fi
                      if [ "$_workspace" -a "$_tees" ]; then _helper _keep_saving_logs; _saver=$!; fi
                      [ -z "$_every" ] || trap '_woken=1 _alarm=1' ALRM
                      if [ "$_workspace" -a $_pods -gt 1 ] && _has sleep mkdir; then _helper _attend; _attendant=$! _witnesses=$!; fi
                      [ -z "$_every" ] || _start_watch
                      _start_command "$@"
                      if [ $_copies = 1 -a "$_pids" ]; then _join $_pids _is_hung; _code=$_status; else _await_copies; fi
                      _pids=
                      exec 2>/dev/null
                      kill -STOP $_watcher
                      if [ $_code != 0 -a $_stop = 0 -a $_hold != 0 ] && ! _is_hung; then _hold_failure; fi
                      if _is_hung; then _end_hang; fi
                      [ -z "$_stopper" ] || _join $_stopper
                      if [ "$_attendant" -a $_code$_stop = 00 ]; then kill -STOP $_attendant; _helper _within 3 _answer $_attempt; _join $!; fi
                      [ -z "$_tees" ] || _flush_output
                      if [ "$_saver" ]; then
                      kill -STOP $_saver; _helper _within 5 _save_logs; _join $!
                      [ $_status = 0 ] || _say "this attempt's logs could not be saved in $_logs"
                      fi
                      _exit $((_code ? _code : _stop))
                  securityContext:
                    capabilities:
                      add:
                      - IPC_LOCK
                restartPolicy: Never
                volumes:
                - name: shm
                  emptyDir:
                    medium: Memory
                - name: initializer
                  persistentVolumeClaim:
                    claimName: tiny-lm-workspace
                - name: trainstack-files-0
                  configMap:
                    name: torch-distributed-7df43630c2-files
                    items:
                    - key: 2e22f53236-train.py
                      path: train.py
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
                  trainstack.dev/files: d6ff6d298a
            backoffLimit: 0
            podFailurePolicy:
              rules:
              - action: Count
                onExitCodes:
                  operator: In
                  values:
                  - 212
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
                  status: "True"
                - type: TerminatedByKueue
                  status: "True"
  mlPolicy:
    torch: {}
    numNodes: 2
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: tiny-lm
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    trainstack.dev/revision: d96c514e4a
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: torch-distributed-7df43630c2
  trainer:
    numNodes: 2
    command:
    - /bin/sh
    - -c
    - eval "${TRAINSTACK_GUARD:?}"
    - trainstack-guard
    - torchrun
    - train.py
