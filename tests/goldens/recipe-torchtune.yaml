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
                    _ask='import hashlib, importlib, os, sys, types, urllib.parse
                    from pkg.initializers.utils import utils
                    action, folder = sys.argv[1:]
                    kind, uri = os.path.basename(folder), urllib.parse.urlparse(os.environ["STORAGE_URI"])
                    module, name = {"hf": ("huggingface", "HuggingFace"), "s3": ("s3", "S3")}[uri.scheme]
                    provider = getattr(importlib.import_module(f"pkg.initializers.{kind}.{module}"), name)()
                    provider.load_config()
                    config, prefix = provider.config, uri.path.lstrip("/")
                    if uri.scheme == "hf":
                        from huggingface_hub import repo_info
                        repository = "/".join((uri.netloc + uri.path).split("/")[:2])
                        print(repo_info(repository, repo_type=kind, token=config.access_token).sha)
                        sys.exit()
                    from pkg.initializers.utils.opendal import S3Storage
                    keys = "endpoint", "access_key_id", "secret_access_key", "region", "role_arn"
                    storage = S3Storage(uri.netloc, **{key: getattr(config, key) for key in keys})
                    objects = (each for each in storage.op.list(prefix, recursive=True) if not each.metadata.is_dir)
                    def digest(each):
                        return hashlib.sha256(repr((each.path, each.metadata.content_length, each.metadata.etag)).encode()).digest()
                    def is_missing(each):
                        path = os.path.join(folder, each.path[len(prefix):].lstrip("/") or os.path.basename(each.path))
                        return not os.path.isfile(path) or os.path.getsize(path) != each.metadata.content_length
                    if action == "version":
                        print(hex(sum(int.from_bytes(digest(each), "big") for each in objects)))
                    else:
                        storage.op = types.SimpleNamespace(list=lambda *_, **__: filter(is_missing, objects), read=storage.op.read)
                        storage.download(prefix, folder, config.ignore_patterns)
                    '
                    _folder=$1 _notes=${1%/*}/.${1##*/}; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    _says() { [ "$(cat "$_notes-$1" 2>/dev/null)" = "$_source" ]; }
                    _is_filled() { [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ]; }
                    _sorted() { LC_ALL=C sort -z "$@"; }
                    _compared() { LC_ALL=C comm -z "$@"; }
                    _listing() { [ ! -d "$_folder" ] || find "$_folder" ! -type d -printf '%s %T@ %P\0' | _sorted; }
                    _clear() {
                      if [ -f "$_notes-files" -a -d "$_folder" -a ! -L "$_folder" -a -z "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        _listing | _compared -12 - "$_notes-files" | cut -z -d ' ' -f 3- | (cd "$_folder" && xargs -0r rm -f --)
                        [ "$(find "$_folder" ! -type d -print -quit)" ] || find "$_folder" -mindepth 1 -type d -delete
                      fi
                      if _is_filled; then
                        _n=1; while [ -e "$_folder.kept-$_n" -o -L "$_folder.kept-$_n" ]; do _n=$((_n + 1)); done
                        mv -T "$_folder" "$_folder.kept-$_n" || return
                        echo "trainstack: what $_folder held is now in $_folder.kept-$_n"
                      fi
                      : >"$_notes-files"
                    }
                    _fetch() {
                      _listing >"$_notes-before" || exit
                      "$@" 9>&- & _pid=$!
                      trap 'kill $_pid; wait $_pid; _stopped=143' TERM
                      wait $_pid; _code=$?
                      _listing | _compared -23 - "$_notes-before" | _sorted -o "$_notes-files" - "$_notes-files"
                      rm -f "$_notes-before"
                      [ -z "$_stopped" ] || exit $_stopped
                      trap 'exit 143' TERM; return $_code
                    }
                    _stopped=; trap 'exit 143' TERM
                    case $STORAGE_URI in cache:*) "$@" & wait $!; exit;; esac
                    command exec 9>>"$_notes-lock"; flock 9 2>/dev/null & wait $!
                    _held="$_folder holds this download already; delete $_notes-source to repeat it"
                    _had=$(head -n 1 "$_notes-version" 2>/dev/null)
                    if _is_filled && _says source && grep -qsxF "run $TRAINSTACK_RUN" "$_notes-version"; then echo "$_held"; exit 0; fi
                    _has=$(python -c "$_ask" version "$_folder" 2>/dev/null) || _has=
                    _changed=; [ -z "$_had" -o -z "$_has" -o "$_had" = "$_has" ] || _changed=1
                    if _is_filled && _says source; then
                      if [ -z "$_changed" ]; then
                        [ "$_had" -a "$_has" ] || echo "trainstack: cannot tell whether the source has changed since the download"
                        [ -f "$_notes-version" ] || echo >"$_notes-version"
                        echo "run $TRAINSTACK_RUN" >>"$_notes-version"; echo "$_held"; exit 0
                      elif [ "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        echo "trainstack: the source has changed, and other jobs may be reading $_folder." \
                          "Once none is, change SOURCE_VERSION or delete $_notes-source" >&2
                        exit 1
                      fi
                    fi
                    _resumes=; if _says begun && [ -z "$_changed" ] && _is_filled; then _resumes=1; fi
                    rm -f "$_notes-source" || exit
                    if [ -z "$_resumes" ]; then
                      rm -f "$_notes-begun" && _clear && echo "$_has" >"$_notes-version" || exit
                      printf '%s\n' "$_source" >"$_notes-begun" || exit
                    fi
                    case $_resumes:${_had:+known}:${_has:+known}:$STORAGE_URI in
                      1:known:known:s3:*) _fetch python -c "$_ask" rest "$_folder" || _fetch "$@" || exit;;
                      *) _fetch "$@" || exit;;
                    esac
                    echo "run $TRAINSTACK_RUN" >>"$_notes-version"
                    [ -d "$_folder" ] && sync -f "$_folder" && mv "$_notes-begun" "$_notes-source"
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
                  - name: TRAINSTACK_RUN
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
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
                    _ask='import hashlib, importlib, os, sys, types, urllib.parse
                    from pkg.initializers.utils import utils
                    action, folder = sys.argv[1:]
                    kind, uri = os.path.basename(folder), urllib.parse.urlparse(os.environ["STORAGE_URI"])
                    module, name = {"hf": ("huggingface", "HuggingFace"), "s3": ("s3", "S3")}[uri.scheme]
                    provider = getattr(importlib.import_module(f"pkg.initializers.{kind}.{module}"), name)()
                    provider.load_config()
                    config, prefix = provider.config, uri.path.lstrip("/")
                    if uri.scheme == "hf":
                        from huggingface_hub import repo_info
                        repository = "/".join((uri.netloc + uri.path).split("/")[:2])
                        print(repo_info(repository, repo_type=kind, token=config.access_token).sha)
                        sys.exit()
                    from pkg.initializers.utils.opendal import S3Storage
                    keys = "endpoint", "access_key_id", "secret_access_key", "region", "role_arn"
                    storage = S3Storage(uri.netloc, **{key: getattr(config, key) for key in keys})
                    objects = (each for each in storage.op.list(prefix, recursive=True) if not each.metadata.is_dir)
                    def digest(each):
                        return hashlib.sha256(repr((each.path, each.metadata.content_length, each.metadata.etag)).encode()).digest()
                    def is_missing(each):
                        path = os.path.join(folder, each.path[len(prefix):].lstrip("/") or os.path.basename(each.path))
                        return not os.path.isfile(path) or os.path.getsize(path) != each.metadata.content_length
                    if action == "version":
                        print(hex(sum(int.from_bytes(digest(each), "big") for each in objects)))
                    else:
                        storage.op = types.SimpleNamespace(list=lambda *_, **__: filter(is_missing, objects), read=storage.op.read)
                        storage.download(prefix, folder, config.ignore_patterns)
                    '
                    _folder=$1 _notes=${1%/*}/.${1##*/}; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    _says() { [ "$(cat "$_notes-$1" 2>/dev/null)" = "$_source" ]; }
                    _is_filled() { [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ]; }
                    _sorted() { LC_ALL=C sort -z "$@"; }
                    _compared() { LC_ALL=C comm -z "$@"; }
                    _listing() { [ ! -d "$_folder" ] || find "$_folder" ! -type d -printf '%s %T@ %P\0' | _sorted; }
                    _clear() {
                      if [ -f "$_notes-files" -a -d "$_folder" -a ! -L "$_folder" -a -z "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        _listing | _compared -12 - "$_notes-files" | cut -z -d ' ' -f 3- | (cd "$_folder" && xargs -0r rm -f --)
                        [ "$(find "$_folder" ! -type d -print -quit)" ] || find "$_folder" -mindepth 1 -type d -delete
                      fi
                      if _is_filled; then
                        _n=1; while [ -e "$_folder.kept-$_n" -o -L "$_folder.kept-$_n" ]; do _n=$((_n + 1)); done
                        mv -T "$_folder" "$_folder.kept-$_n" || return
                        echo "trainstack: what $_folder held is now in $_folder.kept-$_n"
                      fi
                      : >"$_notes-files"
                    }
                    _fetch() {
                      _listing >"$_notes-before" || exit
                      "$@" 9>&- & _pid=$!
                      trap 'kill $_pid; wait $_pid; _stopped=143' TERM
                      wait $_pid; _code=$?
                      _listing | _compared -23 - "$_notes-before" | _sorted -o "$_notes-files" - "$_notes-files"
                      rm -f "$_notes-before"
                      [ -z "$_stopped" ] || exit $_stopped
                      trap 'exit 143' TERM; return $_code
                    }
                    _stopped=; trap 'exit 143' TERM
                    case $STORAGE_URI in cache:*) "$@" & wait $!; exit;; esac
                    command exec 9>>"$_notes-lock"; flock 9 2>/dev/null & wait $!
                    _held="$_folder holds this download already; delete $_notes-source to repeat it"
                    _had=$(head -n 1 "$_notes-version" 2>/dev/null)
                    if _is_filled && _says source && grep -qsxF "run $TRAINSTACK_RUN" "$_notes-version"; then echo "$_held"; exit 0; fi
                    _has=$(python -c "$_ask" version "$_folder" 2>/dev/null) || _has=
                    _changed=; [ -z "$_had" -o -z "$_has" -o "$_had" = "$_has" ] || _changed=1
                    if _is_filled && _says source; then
                      if [ -z "$_changed" ]; then
                        [ "$_had" -a "$_has" ] || echo "trainstack: cannot tell whether the source has changed since the download"
                        [ -f "$_notes-version" ] || echo >"$_notes-version"
                        echo "run $TRAINSTACK_RUN" >>"$_notes-version"; echo "$_held"; exit 0
                      elif [ "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        echo "trainstack: the source has changed, and other jobs may be reading $_folder." \
                          "Once none is, change SOURCE_VERSION or delete $_notes-source" >&2
                        exit 1
                      fi
                    fi
                    _resumes=; if _says begun && [ -z "$_changed" ] && _is_filled; then _resumes=1; fi
                    rm -f "$_notes-source" || exit
                    if [ -z "$_resumes" ]; then
                      rm -f "$_notes-begun" && _clear && echo "$_has" >"$_notes-version" || exit
                      printf '%s\n' "$_source" >"$_notes-begun" || exit
                    fi
                    case $_resumes:${_had:+known}:${_has:+known}:$STORAGE_URI in
                      1:known:known:s3:*) _fetch python -c "$_ask" rest "$_folder" || _fetch "$@" || exit;;
                      *) _fetch "$@" || exit;;
                    esac
                    echo "run $TRAINSTACK_RUN" >>"$_notes-version"
                    [ -d "$_folder" ] && sync -f "$_folder" && mv "$_notes-begun" "$_notes-source"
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
                  - name: TRAINSTACK_RUN
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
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
                  terminationMessagePolicy: FallbackToLogsOnError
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
  name: torchtune-3911555cbd
  namespace: research
  labels:
    trainer.kubeflow.org/framework: torchtune
  annotations:
    trainstack.dev/pool: h100
    trainstack.dev/runtime: torchtune-3911555cbd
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
                    _ask='import hashlib, importlib, os, sys, types, urllib.parse
                    from pkg.initializers.utils import utils
                    action, folder = sys.argv[1:]
                    kind, uri = os.path.basename(folder), urllib.parse.urlparse(os.environ["STORAGE_URI"])
                    module, name = {"hf": ("huggingface", "HuggingFace"), "s3": ("s3", "S3")}[uri.scheme]
                    provider = getattr(importlib.import_module(f"pkg.initializers.{kind}.{module}"), name)()
                    provider.load_config()
                    config, prefix = provider.config, uri.path.lstrip("/")
                    if uri.scheme == "hf":
                        from huggingface_hub import repo_info
                        repository = "/".join((uri.netloc + uri.path).split("/")[:2])
                        print(repo_info(repository, repo_type=kind, token=config.access_token).sha)
                        sys.exit()
                    from pkg.initializers.utils.opendal import S3Storage
                    keys = "endpoint", "access_key_id", "secret_access_key", "region", "role_arn"
                    storage = S3Storage(uri.netloc, **{key: getattr(config, key) for key in keys})
                    objects = (each for each in storage.op.list(prefix, recursive=True) if not each.metadata.is_dir)
                    def digest(each):
                        return hashlib.sha256(repr((each.path, each.metadata.content_length, each.metadata.etag)).encode()).digest()
                    def is_missing(each):
                        path = os.path.join(folder, each.path[len(prefix):].lstrip("/") or os.path.basename(each.path))
                        return not os.path.isfile(path) or os.path.getsize(path) != each.metadata.content_length
                    if action == "version":
                        print(hex(sum(int.from_bytes(digest(each), "big") for each in objects)))
                    else:
                        storage.op = types.SimpleNamespace(list=lambda *_, **__: filter(is_missing, objects), read=storage.op.read)
                        storage.download(prefix, folder, config.ignore_patterns)
                    '
                    _folder=$1 _notes=${1%/*}/.${1##*/}; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    _says() { [ "$(cat "$_notes-$1" 2>/dev/null)" = "$_source" ]; }
                    _is_filled() { [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ]; }
                    _sorted() { LC_ALL=C sort -z "$@"; }
                    _compared() { LC_ALL=C comm -z "$@"; }
                    _listing() { [ ! -d "$_folder" ] || find "$_folder" ! -type d -printf '%s %T@ %P\0' | _sorted; }
                    _clear() {
                      if [ -f "$_notes-files" -a -d "$_folder" -a ! -L "$_folder" -a -z "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        _listing | _compared -12 - "$_notes-files" | cut -z -d ' ' -f 3- | (cd "$_folder" && xargs -0r rm -f --)
                        [ "$(find "$_folder" ! -type d -print -quit)" ] || find "$_folder" -mindepth 1 -type d -delete
                      fi
                      if _is_filled; then
                        _n=1; while [ -e "$_folder.kept-$_n" -o -L "$_folder.kept-$_n" ]; do _n=$((_n + 1)); done
                        mv -T "$_folder" "$_folder.kept-$_n" || return
                        echo "trainstack: what $_folder held is now in $_folder.kept-$_n"
                      fi
                      : >"$_notes-files"
                    }
                    _fetch() {
                      _listing >"$_notes-before" || exit
                      "$@" 9>&- & _pid=$!
                      trap 'kill $_pid; wait $_pid; _stopped=143' TERM
                      wait $_pid; _code=$?
                      _listing | _compared -23 - "$_notes-before" | _sorted -o "$_notes-files" - "$_notes-files"
                      rm -f "$_notes-before"
                      [ -z "$_stopped" ] || exit $_stopped
                      trap 'exit 143' TERM; return $_code
                    }
                    _stopped=; trap 'exit 143' TERM
                    case $STORAGE_URI in cache:*) "$@" & wait $!; exit;; esac
                    command exec 9>>"$_notes-lock"; flock 9 2>/dev/null & wait $!
                    _held="$_folder holds this download already; delete $_notes-source to repeat it"
                    _had=$(head -n 1 "$_notes-version" 2>/dev/null)
                    if _is_filled && _says source && grep -qsxF "run $TRAINSTACK_RUN" "$_notes-version"; then echo "$_held"; exit 0; fi
                    _has=$(python -c "$_ask" version "$_folder" 2>/dev/null) || _has=
                    _changed=; [ -z "$_had" -o -z "$_has" -o "$_had" = "$_has" ] || _changed=1
                    if _is_filled && _says source; then
                      if [ -z "$_changed" ]; then
                        [ "$_had" -a "$_has" ] || echo "trainstack: cannot tell whether the source has changed since the download"
                        [ -f "$_notes-version" ] || echo >"$_notes-version"
                        echo "run $TRAINSTACK_RUN" >>"$_notes-version"; echo "$_held"; exit 0
                      elif [ "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        echo "trainstack: the source has changed, and other jobs may be reading $_folder." \
                          "Once none is, change SOURCE_VERSION or delete $_notes-source" >&2
                        exit 1
                      fi
                    fi
                    _resumes=; if _says begun && [ -z "$_changed" ] && _is_filled; then _resumes=1; fi
                    rm -f "$_notes-source" || exit
                    if [ -z "$_resumes" ]; then
                      rm -f "$_notes-begun" && _clear && echo "$_has" >"$_notes-version" || exit
                      printf '%s\n' "$_source" >"$_notes-begun" || exit
                    fi
                    case $_resumes:${_had:+known}:${_has:+known}:$STORAGE_URI in
                      1:known:known:s3:*) _fetch python -c "$_ask" rest "$_folder" || _fetch "$@" || exit;;
                      *) _fetch "$@" || exit;;
                    esac
                    echo "run $TRAINSTACK_RUN" >>"$_notes-version"
                    [ -d "$_folder" ] && sync -f "$_folder" && mv "$_notes-begun" "$_notes-source"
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
                  - name: TRAINSTACK_RUN
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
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
                    _ask='import hashlib, importlib, os, sys, types, urllib.parse
                    from pkg.initializers.utils import utils
                    action, folder = sys.argv[1:]
                    kind, uri = os.path.basename(folder), urllib.parse.urlparse(os.environ["STORAGE_URI"])
                    module, name = {"hf": ("huggingface", "HuggingFace"), "s3": ("s3", "S3")}[uri.scheme]
                    provider = getattr(importlib.import_module(f"pkg.initializers.{kind}.{module}"), name)()
                    provider.load_config()
                    config, prefix = provider.config, uri.path.lstrip("/")
                    if uri.scheme == "hf":
                        from huggingface_hub import repo_info
                        repository = "/".join((uri.netloc + uri.path).split("/")[:2])
                        print(repo_info(repository, repo_type=kind, token=config.access_token).sha)
                        sys.exit()
                    from pkg.initializers.utils.opendal import S3Storage
                    keys = "endpoint", "access_key_id", "secret_access_key", "region", "role_arn"
                    storage = S3Storage(uri.netloc, **{key: getattr(config, key) for key in keys})
                    objects = (each for each in storage.op.list(prefix, recursive=True) if not each.metadata.is_dir)
                    def digest(each):
                        return hashlib.sha256(repr((each.path, each.metadata.content_length, each.metadata.etag)).encode()).digest()
                    def is_missing(each):
                        path = os.path.join(folder, each.path[len(prefix):].lstrip("/") or os.path.basename(each.path))
                        return not os.path.isfile(path) or os.path.getsize(path) != each.metadata.content_length
                    if action == "version":
                        print(hex(sum(int.from_bytes(digest(each), "big") for each in objects)))
                    else:
                        storage.op = types.SimpleNamespace(list=lambda *_, **__: filter(is_missing, objects), read=storage.op.read)
                        storage.download(prefix, folder, config.ignore_patterns)
                    '
                    _folder=$1 _notes=${1%/*}/.${1##*/}; shift
                    _source="$STORAGE_URI endpoint=$ENDPOINT ignore=$IGNORE_PATTERNS version=$SOURCE_VERSION"
                    _says() { [ "$(cat "$_notes-$1" 2>/dev/null)" = "$_source" ]; }
                    _is_filled() { [ -d "$_folder" ] && [ "$(ls -A "$_folder")" ]; }
                    _sorted() { LC_ALL=C sort -z "$@"; }
                    _compared() { LC_ALL=C comm -z "$@"; }
                    _listing() { [ ! -d "$_folder" ] || find "$_folder" ! -type d -printf '%s %T@ %P\0' | _sorted; }
                    _clear() {
                      if [ -f "$_notes-files" -a -d "$_folder" -a ! -L "$_folder" -a -z "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        _listing | _compared -12 - "$_notes-files" | cut -z -d ' ' -f 3- | (cd "$_folder" && xargs -0r rm -f --)
                        [ "$(find "$_folder" ! -type d -print -quit)" ] || find "$_folder" -mindepth 1 -type d -delete
                      fi
                      if _is_filled; then
                        _n=1; while [ -e "$_folder.kept-$_n" -o -L "$_folder.kept-$_n" ]; do _n=$((_n + 1)); done
                        mv -T "$_folder" "$_folder.kept-$_n" || return
                        echo "trainstack: what $_folder held is now in $_folder.kept-$_n"
                      fi
                      : >"$_notes-files"
                    }
                    _fetch() {
                      _listing >"$_notes-before" || exit
                      "$@" 9>&- & _pid=$!
                      trap 'kill $_pid; wait $_pid; _stopped=143' TERM
                      wait $_pid; _code=$?
                      _listing | _compared -23 - "$_notes-before" | _sorted -o "$_notes-files" - "$_notes-files"
                      rm -f "$_notes-before"
                      [ -z "$_stopped" ] || exit $_stopped
                      trap 'exit 143' TERM; return $_code
                    }
                    _stopped=; trap 'exit 143' TERM
                    case $STORAGE_URI in cache:*) "$@" & wait $!; exit;; esac
                    command exec 9>>"$_notes-lock"; flock 9 2>/dev/null & wait $!
                    _held="$_folder holds this download already; delete $_notes-source to repeat it"
                    _had=$(head -n 1 "$_notes-version" 2>/dev/null)
                    if _is_filled && _says source && grep -qsxF "run $TRAINSTACK_RUN" "$_notes-version"; then echo "$_held"; exit 0; fi
                    _has=$(python -c "$_ask" version "$_folder" 2>/dev/null) || _has=
                    _changed=; [ -z "$_had" -o -z "$_has" -o "$_had" = "$_has" ] || _changed=1
                    if _is_filled && _says source; then
                      if [ -z "$_changed" ]; then
                        [ "$_had" -a "$_has" ] || echo "trainstack: cannot tell whether the source has changed since the download"
                        [ -f "$_notes-version" ] || echo >"$_notes-version"
                        echo "run $TRAINSTACK_RUN" >>"$_notes-version"; echo "$_held"; exit 0
                      elif [ "$TRAINSTACK_SHARED_WORKSPACE" ]; then
                        echo "trainstack: the source has changed, and other jobs may be reading $_folder." \
                          "Once none is, change SOURCE_VERSION or delete $_notes-source" >&2
                        exit 1
                      fi
                    fi
                    _resumes=; if _says begun && [ -z "$_changed" ] && _is_filled; then _resumes=1; fi
                    rm -f "$_notes-source" || exit
                    if [ -z "$_resumes" ]; then
                      rm -f "$_notes-begun" && _clear && echo "$_has" >"$_notes-version" || exit
                      printf '%s\n' "$_source" >"$_notes-begun" || exit
                    fi
                    case $_resumes:${_had:+known}:${_has:+known}:$STORAGE_URI in
                      1:known:known:s3:*) _fetch python -c "$_ask" rest "$_folder" || _fetch "$@" || exit;;
                      *) _fetch "$@" || exit;;
                    esac
                    echo "run $TRAINSTACK_RUN" >>"$_notes-version"
                    [ -d "$_folder" ] && sync -f "$_folder" && mv "$_notes-begun" "$_notes-source"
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
                  - name: TRAINSTACK_RUN
                    valueFrom:
                      fieldRef:
                        fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-uid']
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
                  terminationMessagePolicy: FallbackToLogsOnError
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
    name: torchtune-3911555cbd
  trainer:
    numNodes: 1
