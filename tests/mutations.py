"""Seeded edits of a cluster file, drawn from the schema of Jobs and pods so that every field is tried."""

import copy
import random
from functools import cache

import builders
from trainstack.analysis.rules import understood
from trainstack.kube import schema

#: Text of every kind that some field takes, and some that none does.
TEXTS = [
    *(
        "",
        " ",
        "data",
        "node",
        "shm",
        "Data",
        "a_b",
        "a.b",
        "a-",
        "-a",
        "a--b",
        "a b",
        "8080",
        "x" * 16,
        "x" * 64,
    ),
    *("x" * 254, "/data", "/dev/shm", "data/file", "../up", "a/../b", "..x", ".", "a:b", "a=b", "é", "_a.b."),
    *(
        "example.com/key",
        "Example.com/key",
        "a..b/c",
        "a/b/c",
        "/",
        "kubernetes.io/x",
        "10.0.0.1",
        "010.0.0.1",
    ),
    *(
        "::1",
        "1.2.3",
        "v1",
        "cpu",
        "In",
        "Exists",
        "Always",
        "Never",
        "True",
        "linux",
        "windows",
        "a\\b",
        "data\n",
    ),
]
INTEGERS = [
    -1,
    0,
    1,
    2,
    30,
    31,
    100,
    101,
    255,
    256,
    511,
    512,
    599,
    600,
    3600,
    65535,
    65536,
    2**31 - 1,
    2**31,
    2**63,
]
QUANTITIES = [
    "0",
    "1",
    "2",
    "-1",
    "1m",
    "500m",
    "1Mi",
    "4Mi",
    "5Mi",
    "1Gi",
    "1k",
    "10GB",
    "1 Gi",
    "64",
    "100Gi",
]
RESOURCES = ["cpu", "memory", "storage", "ephemeral-storage", "hugepages-2Mi", "hugepages-x", "gpu", "pods"]
RESOURCES += ["example.com/device", "a..b/c", "requests.example.com/a", "kubernetes.io/x"]
KEYS = [
    "team",
    "example.com/team",
    "Example.com/team",
    "a..b/c",
    "a b",
    "x" * 64,
    "job-name",
    "/a",
    "k8s.io/a",
]
KEYS += [
    "container.apparmor.security.beta.kubernetes.io/node",
    "container.apparmor.security.beta.kubernetes.io/none",
    "container.seccomp.security.alpha.kubernetes.io/node",
    "seccomp.security.alpha.kubernetes.io/pod",
    "controller.kubernetes.io/pod-deletion-cost",
]
#: By field, words that chance would not find.
WORDS = {
    "action": ["Restart"],
    "add": ["CAP_SYS_ADMIN"],
    "annotations": ["runtime/default", "unconfined", "localhost/a", "5", "05"],
    "diskURI": ["https://a", "/subscriptions/a"],
    "fieldPath": ["metadata.labels", "metadata.labels['a']", "metadata.annotations['A.b/c']", "metadata.labels['a b']",
                  "status.podIP", "spec.nodeName", "status.phase", "metadata.uid"],
    "initiatorName": ["iqn.2001-04.com.example:a", "eui.0123456789abcdef"],
    "keyType": ["RSA4096"],
    "kind": ["PersistentVolumeClaim"],
    "matchLabelKeys": ["team", "job-name"],
    "name": ["net.core.somaxconn", "kernel.shmmax", "kernel/sem"],
    "key": ["metadata.name", "team"],
    "operator": ["NotIn", "DoesNotExist"],
    "recursiveReadOnly": ["Enabled", "Disabled", "IfPossible"],
    "resource": ["requests.memory", "limits.hugepages-2Mi", "limits.nvidia.com/gpu"],
    "restartPolicy": ["Always", "OnFailure", "RestartContainer"],
    "seLinuxChangePolicy": ["Recursive", "MountOption"],
    "succeededIndexes": ["0", "0-1", "1,0", "0,1", "0-2", "1-1"],
}  # fmt: skip

_EXEC = {"exec": {"command": ["true"]}}
_SOURCE = {"kind": "PersistentVolumeClaim"}
#: By type, what makes a value valid beyond "data" or 1 in each required field.
VALID = {
    "AppArmorProfile": {"type": "Localhost", "localhostProfile": "data"},
    "ClusterTrustBundleProjection": {"signerName": "example.com/a"},
    "Container": {"name": "helper", "image": "helper"},
    "ContainerResizePolicy": {"resourceName": "cpu", "restartPolicy": "NotRequired"},
    "ContainerRestartRule": {"action": "Restart", "exitCodes": {"operator": "In", "values": [1]}},
    "ContainerRestartRuleOnExitCodes": {"operator": "In"},
    "DownwardAPIVolumeFile": {"fieldRef": {"fieldPath": "metadata.name"}},
    "EnvFromSource": {"secretRef": {"name": "data"}},
    "EnvVarSource": {"fieldRef": {"fieldPath": "metadata.name"}},
    "EphemeralVolumeSource": {"volumeClaimTemplate": None},
    "FileKeySelector": {"volumeName": "shm"},
    "HostAlias": {"ip": "10.0.0.1"},
    "ImageVolumeSource": {"reference": "data"},
    "LabelSelectorRequirement": {"key": "team", "operator": "In", "values": ["a"]},
    "NFSVolumeSource": {"path": "/data"},
    "NodeSelectorRequirement": {"key": "metadata.name", "operator": "In", "values": ["a"]},
    "ObjectFieldSelector": {"fieldPath": "metadata.name"},
    "PersistentVolumeClaimSpec": {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    },
    "PodAffinityTerm": {"labelSelector": {"matchLabels": {"team": "a"}}},
    "PodCertificateProjection": {"signerName": "example.com/a", "keyType": "ED25519", "keyPath": "key"},
    "PodFailurePolicyOnPodConditionsPattern": {"status": "True"},
    "PodFailurePolicyRule": {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [1]}},
    "PodOS": {"name": "linux"},
    "PodResourceClaim": {"resourceClaimName": "data"},
    "ResourceClaim": {"name": "device"},
    "ResourceFieldSelector": {"resource": "limits.cpu", "containerName": "node"},
    "SeccompProfile": {"type": "Localhost", "localhostProfile": "data"},
    "SecretVolumeSource": {"secretName": "data"},
    "SuccessPolicyRule": {"succeededCount": 1},
    "TopologySpreadConstraint": {"labelSelector": {"matchLabels": {"team": "a"}}},
    "VolumeDevice": {"name": "disk"},
    "VolumeMount": {"name": "shm"},
    "ExecAction": _EXEC["exec"],
    **dict.fromkeys(("LifecycleHandler", "Probe"), _EXEC),
    **dict.fromkeys(("TypedLocalObjectReference", "TypedObjectReference"), _SOURCE),
}
#: Types that hold one of several things, so that the valid example's gives way to another.
_UNIONS = (
    "DownwardAPIVolumeFile",
    "EnvFromSource",
    "EnvVarSource",
    "LifecycleHandler",
    "PodFailurePolicyRule",
    "Probe",
)
#: Settings that other fields' validity depends on.
_POD_SETTINGS = [
    *({key: True} for key in ("hostNetwork", "hostPID", "hostIPC", "setHostnameAsFQDN")),
    *({"os": {"name": name}} for name in ("linux", "linux", "windows")),
    {"hostUsers": False},
    {"dnsPolicy": "None"},
    {"schedulingGates": [{"name": "gate"}]},
]
_POD = ("spec", "template", "spec")


def _table(name):
    """A type's shapes by field, as schema.json writes them. Of metadata, a CRD keeps few fields."""
    table = {key.removesuffix("!"): shape for key, shape in schema.tables()[name].items()}
    if name == "Volume":
        # The other sources are not validated: they make the verdict `unknown`.
        return {key: shape for key, shape in table.items() if key in understood._VOLUME}
    if name == "ObjectMeta":
        return {
            key: table[key] for key in ("name", "namespace", "labels", "annotations", "finalizers", "uid")
        }
    return table


def _type_of(shape):
    item = shape[0] if isinstance(shape, list) else shape
    return item if isinstance(item, str) and item in schema.tables() else None


@cache
def routes():
    """For each field of each type, the chains of keys that lead to it from a Job's template."""
    found = {}

    def visit(name, route):
        for key, shape in _table(name).items():
            found.setdefault((name, key), []).append((*route, key))
            # A template may have no ephemeral container, whatever its fields.
            if (inner := _type_of(shape)) and inner != "EphemeralContainer":
                visit(inner, (*route, key))

    visit("JobTemplateSpec", ())
    return found


def example(shape):
    """A small value of the shape that is valid, or nearly."""
    if isinstance(shape, list):
        return [example(shape[0])]
    if isinstance(shape, dict):
        return {"memory": "200Gi"} if shape["*"] == "quantity" else {"team": "a"}
    if shape not in schema.tables():
        scalars = {"text": "data", "boolean": True, "quantity": "1"}
        return shape.strip("|").split("|")[0] if "|" in shape else scalars.get(shape, 1)
    table = _table(shape)
    keys = [
        key
        for key in table
        if (key == "name" != shape and shape != "ObjectMeta") or f"{key}!" in schema.tables()[shape]
    ]
    given = {key: example(table[key]) if v is None else v for key, v in VALID.get(shape, {}).items()}
    return copy.deepcopy({key: example(table[key]) for key in keys} | given)


class Mutator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tried = set()
        self._untried = []

    def text(self, key):
        return self.random.choice(WORDS[key] if key in WORDS and self.random.random() < 0.5 else TEXTS)

    def value(self, key, shape):
        """A value of the shape's type, valid or not."""
        pick = self.random.choice
        if isinstance(shape, list):
            items = [self.value(key, shape[0]) for _ in range(pick([0, 1, 1, 1, 2, 4]))]
            if "mergeKey" in shape[-1]:
                # No dry run of the result could show that a patch needs the key.
                items = [item or example(shape[0]) for item in items]
            return items + copy.deepcopy(items[: pick([0, 0, 0, 1])])
        if isinstance(shape, dict):
            names = RESOURCES if shape["*"] == "quantity" else KEYS
            return {pick(names): self.value(key, shape["*"]) for _ in range(pick([0, 1, 1, 2]))}
        if shape in schema.tables():
            return pick([example(shape), example(shape), {}])
        if "|" in shape:
            word = pick(shape.split("|"))
            return pick([word, word, word, word.swapcase(), ""])
        if shape == "text" or (shape == "int-or-text" and pick([True, False])):
            return self.text(key)
        if shape == "int-or-text":
            return pick([each for each in INTEGERS if each < 2**31])
        return pick({"boolean": [True, False], "quantity": QUANTITIES}.get(shape, INTEGERS))

    def _edit(self, owner, name, key, *, is_patch):
        shape, chance = _table(name)[key], self.random.random()
        if chance < 0.04:
            owner[key + "x"] = example(shape)
        elif chance < 0.08:
            owner[key] = "word" if isinstance(shape, list | dict) or _type_of(shape) else [{"a": "b"}]
        elif chance < 0.16 and not is_patch:
            owner.pop(key, None)
        elif chance < 0.3:
            owner[key] = example(shape)
        else:
            owner[key] = self.value(key, shape)

    def _edit_along(self, template, route, *, is_patch):
        """Edit the last field of the route, and sometimes one beside it. What leads to it is made valid."""
        owner, name = template, "JobTemplateSpec"
        for key in route[:-1]:
            shape = _table(name)[key]
            if key not in owner and name in _UNIONS and (made := VALID[name].keys() - {"action"}):
                for other in made:
                    owner.pop(other, None)
            if key not in owner or key == "volumes":
                owner[key] = owner.get(key, []) + example(shape) if key == "volumes" else example(shape)
            if key == "restartPolicyRules":
                owner["restartPolicy"] = "Never"
            if key == "initContainers" and self.random.random() < 0.6:
                owner[key][-1]["restartPolicy"] = "Always"
            owner, name = owner[key][-1] if isinstance(shape, list) else owner[key], _type_of(shape)
        if name != "JobTemplateSpec" and self.random.random() < 0.3:
            self._edit(owner, name, self.random.choice(list(_table(name))), is_patch=is_patch)
        self._edit(owner, name, route[-1], is_patch=is_patch)

    def _next_route(self):
        """Fields come in a shuffled order, so that each is tried before any is tried again."""
        if not self._untried:
            self._untried = self.random.sample(list(routes()), len(routes()))
        self.tried.add(field := self._untried.pop())
        return self.random.choice(routes()[field])

    def _options(self):
        """One of the keys of a job or a runtime that fill a pod without a patch."""
        pick = self.random.choice
        source = pick(
            [
                {"hostPath": pick(TEXTS)},
                {"emptyDir": {pick(["sizeLimit", "sizeLimit", "size"]): pick(QUANTITIES)}},
                {"claimName": "data"},
            ]
        )
        return pick(
            [
                {"image": pick(TEXTS[1:])},
                {"secretEnv": {"TOKEN": {"name": "data", "key": pick(TEXTS)}}},
                {"volumes": {"data": {"mountPath": pick(["/data", *TEXTS]), **source}}},
                {
                    "resourcesPerNode": {
                        builders.GPU: 1,
                        pick(RESOURCES): pick(QUANTITIES[:3] + QUANTITIES[4:11]),
                    }
                },
                {"workspace": {"size": pick(["0", "1", "10Gi"])}},
            ]
        )

    def cluster(self):
        """A cluster file with one job, named tune, and one edit or a few."""
        pick, chance = self.random.choice, self.random.random()
        data = builders.cluster("none", "2.2", jobs={"tune": builders.job(numNodes=2)})
        job, runtime = data["jobs"]["tune"], data["runtimes"]["torch"]
        if chance < 0.02:
            job["labels"] = {pick(["team", "example.com/team", "a..b/c", "a-.b/c"]): "a"}
            return data
        if chance < 0.1:
            # Else the job's image would hide the runtime's.
            del job["image"]
            pick([job, runtime]).update(self._options())
            return data
        route = self._next_route()
        pod = {
            "restartPolicy": "Never",
            "resourceClaims": [{"name": "device", "resourceClaimName": "data"}],
            "volumes": [
                {"name": "shm", "emptyDir": {}},
                {"name": "disk", "persistentVolumeClaim": {"claimName": "a"}},
            ],
            **(copy.deepcopy(pick(_POD_SETTINGS)) if self.random.random() < 0.25 else {}),
        }
        is_patch = route[:3] == _POD and len(route) > 3 and pick([True, False])
        replicated = builders.replicated(pod=pod, metadata={"labels": {"team": "a"}})
        self._edit_along(replicated["template"], route, is_patch=is_patch)
        if is_patch:
            pick([job, runtime])["podSpec"] = replicated["template"]["spec"]["template"]["spec"]
        else:
            # Else the job's image would hide the template's.
            del runtime["recipe"], job["image"]
            runtime["spec"] = builders.runtime_spec(replicated)
        return data
