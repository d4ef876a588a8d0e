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
  name: deepspeed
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
                  - name: FI_PROVIDER
                    value: efa
                  - name: FI_EFA_FORK_SAFE
                    value: "1"
                  - name: FI_EFA_USE_DEVICE_RDMA
                    value: "1"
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
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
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
                    [ "$TRAINSTACK_POD" ] || trap 'exit 143' TERM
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
                tolerations:
                - key: dedicated
                  value: gpu
                  effect: NoSchedule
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
            parallelism: 1
  mlPolicy:
    mpi:
      mpiImplementation: OpenMPI
      runLauncherAsNode: true
      sshAuthMountPath: /home/mpiuser/.ssh
    numNodes: 1
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: deepspeed-f6d28ea226
  namespace: research
  labels:
    trainer.kubeflow.org/framework: deepspeed
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: deepspeed-f6d28ea226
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
              - action: Count
                onExitCodes:
                  operator: In
                  values:
                  - 212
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
                  image: ghcr.io/kubeflow/trainer/deepspeed-runtime:v2.3.0
                  command:
                  - /bin/sh
                  - -c
                  - |
                    (umask 077; export -p >/dev/shm/pod.env) || exit
                    [ "$TRAINSTACK_POD" ] || trap 'exit 143' TERM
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
  mlPolicy:
    mpi:
      mpiImplementation: OpenMPI
      runLauncherAsNode: true
      sshAuthMountPath: /home/mpiuser/.ssh
    numNodes: 1
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
  namespace: research
  annotations:
    trainstack.dev/revision: 411fd42473
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: deepspeed-f6d28ea226
  trainer:
    numNodes: 2
    command:
    - /bin/sh
    - -c
    - eval "${TRAINSTACK_GUARD:?}"
    - trainstack-guard
    - mpirun
    - python3
    - train.py
