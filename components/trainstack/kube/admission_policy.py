"""Admission policies, with which the API server itself refuses or mends what people submit by hand.

They are written in CEL, in which `object` is what was submitted.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from trainstack.findings import Manifest
from trainstack.kube import names
from trainstack.kube.objects import manifest

API = "admissionregistration.k8s.io/v1"
#: The first Kubernetes that serves MutatingAdmissionPolicy by default. The validating kind came in 1.30.
MUTATES_FROM = (1, 36)


@dataclass(frozen=True)
class PolicyFault:
    """Something in a TrainJob that would hang it, slow it, or take it past its quota. Each field is CEL."""

    #: Whether the job has the fault.
    found: str
    #: The text that tells its author the cause and the cure.
    message: str
    #: The list of JSONPatches that cures it; None if only its author can.
    mend: str | None = None

    def only_in(self, namespaces: Collection[str]) -> "PolicyFault":
        """The same fault, looked for in those namespaces alone."""
        found = f"request.namespace in {literal(sorted(namespaces))} && ({self.found})"
        return PolicyFault(found, self.message, self.mend)


def literal(value: object) -> str:
    """Write a string, or a list or mapping of one type of value, in CEL."""
    return json.dumps(value)


def field(path: str, default: str, start: str = "object") -> str:
    """Write the CEL for a field such as `spec.trainer.env`, which is `default` where a part is absent."""
    return f"{start}.?{path.replace('.', '.?')}.orValue({default})"


def patch(operation: str, keys: Iterable[str], value: str | None = None) -> str:
    """Write the CEL for one JSONPatch. `value` is CEL too."""
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
    with_value = f", value: {value}" if value else ""
    return f"JSONPatch{{op: {literal(operation)}, path: {literal(pointer)}{with_value}}}"


def objects(
    name: str,
    namespaces: Collection[str],
    faults: Sequence[PolicyFault],
    *,
    mutates: bool,
    only_if: str = "true",
) -> list[Manifest]:
    """Make the policies, with their bindings, that keep these faults out of new TrainJobs.

    With `mutates`, a fault that has a mend is mended. Whatever is left is refused.
    """
    if not (faults and namespaces):
        return []
    # Never an update: a job that exists, and the controllers that write it, must be left alone.
    new_train_jobs = {
        "apiGroups": [names.TRAINER_API.partition("/")[0]],
        "apiVersions": ["*"],
        "resources": ["trainjobs"],
        "operations": ["CREATE"],
        "scope": "Namespaced",
    }
    # A declared job was judged by its plan, which may be newer than the policy that is in force.
    by_hand = f"!({literal(names.REVISION)} in {field('metadata.annotations', '{}')})"
    scope = {
        # An expression that cannot be evaluated leaves the job as it would be without the policy.
        "failurePolicy": "Ignore",
        "matchConstraints": {
            "namespaceSelector": _selector(namespaces),
            "resourceRules": [new_train_jobs],
        },
        "matchConditions": [
            {"name": "by-hand", "expression": by_hand},
            *([{"name": "applies", "expression": only_if}] if only_if != "true" else []),
        ],
    }
    validations = [{"expression": f"!({each.found})", "messageExpression": each.message} for each in faults]
    made = _bound("Validating", name, {**scope, "validations": validations}, validationActions=["Deny"])
    mutations = [
        {"patchType": "JSONPatch", "jsonPatch": {"expression": f"({each.found}) ? {each.mend} : []"}}
        for each in faults
        if each.mend and mutates
    ]
    if mutations:
        made += _bound("Mutating", name, {**scope, "reinvocationPolicy": "Never", "mutations": mutations})
    return made


def guard(
    name: str,
    namespace: str,
    resources: Mapping[str, Sequence[str]],
    applies: str,
    variables: Mapping[str, str],
    faults: Sequence[PolicyFault],
) -> list[Manifest]:
    """Make the policy, with its binding, that forbids these faults in any write of a namespace's `resources`.

    `resources` are by API group. The policy bounds a right, so whatever it cannot evaluate is forbidden too.
    """
    rules = [
        {
            "apiGroups": [group],
            "apiVersions": ["*"],
            "resources": list(listed),
            "operations": ["CREATE", "UPDATE", "DELETE"],
            "scope": "Namespaced",
        }
        for group, listed in resources.items()
    ]
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"namespaceSelector": _selector([namespace]), "resourceRules": rules},
        "matchConditions": [{"name": "applies", "expression": applies}],
        **(
            {"variables": [{"name": key, "expression": each} for key, each in variables.items()]}
            if variables
            else {}
        ),
        "validations": [
            {"expression": f"!({each.found})", "messageExpression": each.message, "reason": "Forbidden"}
            for each in faults
        ],
    }
    return _bound("Validating", name, spec, validationActions=["Deny"])


def _selector(namespaces: Collection[str]) -> Manifest:
    return {
        "matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "In", "values": sorted(namespaces)}
        ]
    }


def is_mutating(made: Manifest) -> bool:
    """Whether an object is a MutatingAdmissionPolicy or its binding."""
    return bool(made["kind"].startswith("MutatingAdmissionPolicy"))


def _bound(adjective: str, name: str, spec: Manifest, **binding: object) -> list[Manifest]:
    kind = f"{adjective}AdmissionPolicy"
    return [
        manifest(API, kind, name, spec=spec),
        manifest(API, f"{kind}Binding", name, spec={"policyName": name, **binding}),
    ]
