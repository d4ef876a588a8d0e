# What every recipe shares.

# On every pod, those of a user's own spec too: no mesh proxy between ranks, and no eviction to save a node.
podMetadata:
  labels:
    sidecar.istio.io/inject: "false"
  annotations:
    linkerd.io/inject: disabled
    karpenter.sh/do-not-disrupt: "true"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"

# A failed pod fails its Job at once, and the JobSet then restarts the whole gang.
jobSet:
  failurePolicy: {maxRestarts: 3}

trainingJob:
  spec:
    backoffLimit: 0
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: node
            # A failed container's last lines are then in the pod's status.
            terminationMessagePolicy: FallbackToLogsOnError
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - name: shm
            emptyDir: {medium: Memory}

# Named after its step when it is added.
initializerContainer:
  resources:
    requests: {cpu: 500m, memory: 2Gi}
