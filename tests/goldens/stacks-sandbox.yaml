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
  name: torch-distributed-cc3e50c906
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torch-distributed-cc3e50c906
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
              - action: FailJob
                onPodConditions:
                - type: DisruptionTarget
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
    name: torch-distributed-cc3e50c906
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
  name: torch-distributed-28342ad07c-files
  namespace: research
  annotations:
    trainstack.dev/runtime: torch-distributed-28342ad07c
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
  name: torch-distributed-28342ad07c
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torch
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torch-distributed-28342ad07c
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
                    name: torch-distributed-28342ad07c-files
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
  name: tiny-lm
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: research
  annotations:
    trainstack.dev/revision: d96c514e4a
spec:
  runtimeRef:
    kind: TrainingRuntime
    name: torch-distributed-28342ad07c
  trainer:
    numNodes: 2
    command:
    - /bin/sh
    - -c
    - eval "${TRAINSTACK_GUARD:?}"
    - trainstack-guard
    - torchrun
    - train.py
