"""The fields of Kubernetes' own kinds. What no rule reads is left to the API server."""

from trainstack.kube.shapes import INT_OR_TEXT, QUANTITY, TEXT, Fields, Values

LABELS = Values(TEXT)
QUANTITIES = Values(QUANTITY)
METADATA = Fields({"labels": LABELS, "annotations": LABELS}, text="name generateName namespace", open=True)
TEMPLATE_METADATA = Fields(
    {"labels": LABELS, "annotations": LABELS}, text="name namespace", any="finalizers creationTimestamp"
)
REFERENCE = Fields(text="name")
ENV = [Fields(text="name! value", any="valueFrom")]
RESOURCES = Fields({"requests": QUANTITIES, "limits": QUANTITIES, "claims": [Fields(text="name! request")]})
TAINTS = [Fields(text="key! value effect!", any="timeAdded")]
TOLERATIONS = [Fields(text="key operator value effect", integer="tolerationSeconds")]
EXPRESSIONS = [Fields({"values": [TEXT]}, text="key! operator!")]
SELECTOR = Fields({"matchLabels": LABELS, "matchExpressions": EXPRESSIONS})
MOUNTS = [
    Fields(text="name! mountPath! mountPropagation recursiveReadOnly subPath subPathExpr", boolean="readOnly")
]
VOLUMES = [
    Fields(
        {
            "emptyDir": Fields(text="medium", quantity="sizeLimit"),
            "persistentVolumeClaim": Fields(text="claimName!", boolean="readOnly"),
            "hostPath": Fields(text="path! type"),
        },
        text="name!",
        any="""awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI ephemeral fc
        flexVolume flocker gcePersistentDisk gitRepo glusterfs image iscsi nfs photonPersistentDisk
        portworxVolume projected quobyte rbd scaleIO secret storageos vsphereVolume""",
    )
]
_PROBE = Fields(
    {"exec": Fields({"command": [TEXT]}), "tcpSocket": Fields({"port!": INT_OR_TEXT}, text="host")},
    any="grpc httpGet",
    integer="""failureThreshold initialDelaySeconds periodSeconds successThreshold
    terminationGracePeriodSeconds timeoutSeconds""",
)
_CONTAINER = Fields(
    {
        "command": [TEXT],
        "args": [TEXT],
        "env": ENV,
        "resources": RESOURCES,
        "volumeMounts": MOUNTS,
        "ports": [Fields(integer="containerPort! hostPort", text="hostIP name protocol")],
        "livenessProbe": _PROBE,
        "readinessProbe": _PROBE,
        "startupProbe": _PROBE,
    },
    text="name! image imagePullPolicy restartPolicy terminationMessagePath terminationMessagePolicy workingDir",
    boolean="stdin stdinOnce tty",
    any="envFrom lifecycle resizePolicy restartPolicyRules securityContext volumeDevices",
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TERMS = Fields(
    {"nodeSelectorTerms!": [Fields({"matchExpressions": EXPRESSIONS, "matchFields": EXPRESSIONS})]}
)
_POD_AFFINITY = Fields(
    {_REQUIRED: [Fields({"labelSelector": SELECTOR}, text="topologyKey!", open=True)]}, any=_PREFERRED
)
AFFINITY = Fields(
    {
        "nodeAffinity": Fields({_REQUIRED: _TERMS}, any=_PREFERRED),
        "podAffinity": _POD_AFFINITY,
        "podAntiAffinity": _POD_AFFINITY,
    }
)


def pod_spec(containers: str = "containers!") -> Fields:
    """A pod spec; with plain "containers", a patch of one."""
    return Fields(
        {
            containers: [_CONTAINER],
            "initContainers": [_CONTAINER],
            "affinity": AFFINITY,
            "imagePullSecrets": [REFERENCE],
            "nodeSelector": LABELS,
            "overhead": QUANTITIES,
            "resourceClaims": [Fields(text="name! resourceClaimName resourceClaimTemplateName")],
            "resources": RESOURCES,
            "schedulingGates": [REFERENCE],
            "tolerations": TOLERATIONS,
            "volumes": VOLUMES,
        },
        text="""dnsPolicy hostname hostnameOverride nodeName preemptionPolicy priorityClassName restartPolicy
        runtimeClassName schedulerName serviceAccount serviceAccountName subdomain""",
        integer="activeDeadlineSeconds priority terminationGracePeriodSeconds",
        boolean="""automountServiceAccountToken enableServiceLinks hostIPC hostNetwork hostPID hostUsers
        setHostnameAsFQDN shareProcessNamespace""",
        any="""dnsConfig ephemeralContainers hostAliases os readinessGates schedulingGroup securityContext
        topologySpreadConstraints""",
    )


POD_PATCH = pod_spec("containers")
JOB_SPEC = Fields(
    {"template!": Fields({"metadata": TEMPLATE_METADATA, "spec!": pod_spec()}), "selector": SELECTOR},
    integer="""activeDeadlineSeconds backoffLimit backoffLimitPerIndex completions maxFailedIndexes parallelism
    ttlSecondsAfterFinished""",
    text="completionMode managedBy podReplacementPolicy",
    boolean="manualSelector suspend",
    any="podFailurePolicy successPolicy",
)
