"""A Job's counts, selector and policies."""

import re

from trainstack.findings import Manifest
from trainstack.kube import pods
from trainstack.kube.validation.faults import (
    DOTTED_NAME,
    LABEL_KEY,
    NOT_NEGATIVE,
    Fault,
    Faults,
    Validators,
    at_most,
    between,
    each_container,
    fields,
    forbidden,
    matching,
    needs,
    not_empty,
    one_of,
    words,
)

_MOST_INDEXES = 100_000
_RESTART_POLICY = ("template", "spec", "restartPolicy")
#: The API server gives these to the pods, and builds the Job's selector from them.
GENERATED_LABELS = (
    "job-name",
    "controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/controller-uid",
)


def _is_manager(text: str) -> bool:
    domain, _, path = text.partition("/")
    return bool(DOTTED_NAME.accepts(domain) and re.fullmatch(r"[A-Za-z0-9/\-._~%!$&'()*+,;=:]+", path))


_MANAGER = DOTTED_NAME._replace(
    noun="a domain and a path", remedy="write it like example.com/team", accepts=_is_manager
)


def _restart_policy(job: Manifest) -> Faults:
    policy = job["template"]["spec"].get("restartPolicy")
    if policy == "Always":
        yield Fault(
            _RESTART_POLICY, "a Job's pods cannot have restartPolicy Always", "use Never or OnFailure"
        )
    elif policy == "OnFailure" and "podFailurePolicy" in job:
        message = "a podFailurePolicy needs pods with restartPolicy Never, and JobSet's default is OnFailure"
        yield Fault(("podFailurePolicy",), message, "set the pods' restartPolicy: Never")
    if "podFailurePolicy" in job and job.get("podReplacementPolicy") == "TerminatingOrFailed":
        yield Fault(
            ("podReplacementPolicy",), "a podFailurePolicy needs podReplacementPolicy Failed", "use Failed"
        )


def _indexes(job: Manifest) -> Faults:
    if job.get("completionMode") != "Indexed":
        indexed_only = ("backoffLimitPerIndex", "maxFailedIndexes", "successPolicy")
        yield from forbidden(job, indexed_only, "unless completionMode is Indexed")
        return
    if job.get("parallelism", 1) > _MOST_INDEXES:
        message = f"an indexed Job runs at most {_MOST_INDEXES} pods, not {job['parallelism']}"
        yield Fault(("parallelism",), message, "ask for fewer")
    if "maxFailedIndexes" in job:
        yield from needs("backoffLimitPerIndex")(job)
        yield from between(0, job.get("completions", 1)).faults(job["maxFailedIndexes"], "maxFailedIndexes")


def _selector(job: Manifest) -> Faults:
    labels = job["template"].get("metadata", {}).get("labels", {})
    if not job.get("manualSelector"):
        yield from forbidden(labels, GENERATED_LABELS, "by hand", "template", "metadata", "labels")
    elif "selector" not in job:
        yield Fault(("manualSelector",), "manualSelector needs a selector", "remove manualSelector")
    if "selector" in job:
        # A selector that the API server completes must hold for the generated labels too.
        label_sets = [labels] if job.get("manualSelector") else [labels, {}]
        if not all(_may_select(job["selector"], each) for each in label_sets):
            yield Fault(("selector",), "the selector does not match the Job's own pods", "remove it")


def _may_select(selector: Manifest, labels: dict[str, str]) -> bool:
    """Whether the selector matches, whatever the labels are that the API server and JobSet add."""
    wanted = {key: text for key, text in selector.get("matchLabels", {}).items() if not is_added_label(key)}
    expressions = [each for each in selector.get("matchExpressions", ()) if not is_added_label(each["key"])]
    return pods.selects({"matchLabels": wanted, "matchExpressions": expressions}, labels)


def is_added_label(key: str) -> bool:
    """Whether Kubernetes or JobSet gives every pod this label."""
    return key in GENERATED_LABELS or key.startswith(("jobset.sigs.k8s.io/", "batch.kubernetes.io/"))


def _failure_rules(job: Manifest) -> Faults:
    for index, rule in enumerate(job.get("podFailurePolicy", {}).get("rules", ())):
        path = ("podFailurePolicy", "rules", index)
        if rule["action"] == "FailIndex" and "backoffLimitPerIndex" not in job:
            yield Fault((*path, "action"), "FailIndex needs backoffLimitPerIndex", "set it on the Job")
        known = [container["name"] for _, container in each_container(job["template"]["spec"])]
        for fault in words("containerName", *known)(rule.get("onExitCodes", {})):
            yield fault.under(*path, "onExitCodes")


def _exit_codes(requirement: Manifest) -> Faults:
    codes = requirement["values"]
    if codes != sorted(codes):
        yield Fault(("values",), "the exit codes are not in ascending order", "sort them")
    if requirement["operator"] == "In" and 0 in codes:
        yield Fault(("values", codes.index(0)), "exit code 0 is no failure", "remove it")


def _count_indexes(text: str, completions: int) -> int | None:
    """How many indexes a list such as 0,2-4 names; None if it is malformed or out of range."""
    if not text:
        return 0
    count, previous = 0, -1
    for interval in text.split(","):
        match = re.fullmatch(r"\+?([0-9]{1,18})(?:-\+?([0-9]{1,18}))?", interval)
        if not match:
            return None
        first, last = int(match[1]), int(match[2] or match[1])
        if first <= previous or last >= completions or (match[2] and first >= last):
            return None
        count, previous = count + last - first + 1, last
    return count


def _success_rules(job: Manifest) -> Faults:
    completions = job.get("completions", 1)
    for index, rule in enumerate(job.get("successPolicy", {}).get("rules", ())):
        path, text = ("successPolicy", "rules", index), rule.get("succeededIndexes")
        most = completions if text is None else _count_indexes(text, completions)
        if not rule:
            yield Fault(path, "a rule needs succeededCount or succeededIndexes", "add one")
        elif most is None:
            message = f"{text[:80]!r} is not an ascending list of indexes below {completions}"
            yield Fault((*path, "succeededIndexes"), message, "write it like 0,2-4", text, incomplete=True)
        elif "succeededCount" in rule:
            faults = between(0, most).faults(rule["succeededCount"], *path, "succeededCount")
            yield from (fault._replace(incomplete=True) for fault in faults)


_STATUS = matching("True|False|Unknown", "a condition's status", 'use "True", "False" or Unknown')
_COUNTS = ("activeDeadlineSeconds", "backoffLimit", "backoffLimitPerIndex", "ttlSecondsAfterFinished")

VALIDATORS: Validators = {
    "JobSpec": [
        fields(**dict.fromkeys(_COUNTS, NOT_NEGATIVE), managedBy=_MANAGER),
        not_empty("managedBy"),
        at_most(managedBy=63),
        _restart_policy,
        _indexes,
        _selector,
        _failure_rules,
        _success_rules,
    ],
    "PodFailurePolicy": [at_most(rules=20)],
    "PodFailurePolicyRule": [one_of("onExitCodes", "onPodConditions"), at_most(onPodConditions=20)],
    "PodFailurePolicyOnExitCodesRequirement": [needs("values"), at_most(values=255), _exit_codes],
    "PodFailurePolicyOnPodConditionsPattern": [
        needs("type"),
        fields(type=LABEL_KEY, status=_STATUS),
    ],
    "SuccessPolicy": [needs("rules"), at_most(rules=20)],
}
