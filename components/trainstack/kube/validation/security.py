"""Security contexts, their profiles and sysctls, and what each operating system allows."""

import re

from trainstack import limits
from trainstack.findings import KeyPath, Manifest
from trainstack.kube.validation.faults import (
    DOTTED_NAME,
    RELATIVE_PATH,
    Fault,
    Faults,
    Format,
    Validators,
    at_most,
    between,
    each_container,
    fields,
    forbidden,
    matching,
    needs,
    not_empty,
    repeats,
    words,
)

_ID = between(0, limits.INT32)
_SYSCTL_PART = r"[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_SYSCTL = matching(
    rf"{_SYSCTL_PART}([./]{_SYSCTL_PART})*",
    "a sysctl's name",
    "write it like net.core.somaxconn",
    longest=253,
)
#: The sysctls of each namespace that a pod can share with its host.
_HOST_SYSCTLS = {
    "hostNetwork": r"net[./].*",
    "hostIPC": r"kernel[./](sem|msg|msgmax|msgmnb|msgmni|shm|shmall|shmmax|shmmni|shm_rmid_forced)|fs[./]mqueue[./].*",
}
_WINDOWS_USER = matching(
    r'(?!.*[\x00-\x1f\x7f])(([^\\/:*?"<>|.][^\\/:*?"<>|]{0,14}|[A-Za-z0-9][-.A-Za-z0-9]{0,254})\\)?'
    r'(?![. ]+\Z)[^"/\\:;|=,+*?<>@\[\]]{1,104}',
    "a Windows user",
    r"write USER or DOMAIN\USER",
)
_NOT_ON_WINDOWS = (
    *("allowPrivilegeEscalation", "appArmorProfile", "capabilities", "fsGroup", "fsGroupChangePolicy"),
    *("privileged", "procMount", "readOnlyRootFilesystem", "runAsGroup", "runAsUser", "seLinuxChangePolicy"),
    *("seLinuxOptions", "seccompProfile", "supplementalGroups", "supplementalGroupsPolicy", "sysctls"),
)
_APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/"
_SECCOMP = "container.seccomp.security.alpha.kubernetes.io/"
_POD_SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
_PROFILE_WORDS = {"RuntimeDefault": "runtime/default", "Unconfined": "unconfined"}
_PROFILE_REMEDY = "use runtime/default, unconfined or localhost/NAME"
_APP_ARMOR_PROFILE = matching(r"(?s)|runtime/default|unconfined|localhost/.*", "a profile", _PROFILE_REMEDY)
_SECCOMP_PROFILE = Format(
    "a profile",
    _PROFILE_REMEDY,
    lambda text: (
        text in ("runtime/default", "docker/default", "unconfined")
        or (text.startswith("localhost/") and RELATIVE_PATH.accepts(text.removeprefix("localhost/")))
    ),
)


def _contexts(pod: Manifest) -> list[tuple[KeyPath, Manifest]]:
    """The pod's security context, and then each container's."""
    owners = [((), pod), *each_container(pod)]
    return [((*path, "securityContext"), owner.get("securityContext", {})) for path, owner in owners]


def _escalation(context: Manifest) -> Faults:
    added = context.get("capabilities", {}).get("add", ())
    is_powerful = context.get("privileged") or "CAP_SYS_ADMIN" in added
    if context.get("allowPrivilegeEscalation") is False and is_powerful:
        message = "allowPrivilegeEscalation cannot be false with privileged or CAP_SYS_ADMIN"
        yield Fault(("allowPrivilegeEscalation",), message, "remove one of the two")


def _local_profile(profile: Manifest) -> Faults:
    if (profile["type"] == "Localhost") != ("localhostProfile" in profile):
        message = "the type Localhost and a localhostProfile go together"
        yield Fault(("localhostProfile",), message, "set both or neither")


def _proc_mount(pod: Manifest) -> Faults:
    for path, context in _contexts(pod):
        if context.get("procMount") == "Unmasked" and pod.get("hostUsers") is not False:
            yield Fault(
                (*path, "procMount"), "Unmasked needs a user namespace", "set the pod's hostUsers: false"
            )


def _sysctls(pod: Manifest) -> Faults:
    path, sysctls = ("securityContext", "sysctls"), pod.get("securityContext", {}).get("sysctls", ())
    yield from (fault.under(*path) for fault in repeats(sysctls, ["name"]))
    for index, sysctl in enumerate(sysctls):
        for shared, pattern in _HOST_SYSCTLS.items():
            if pod.get(shared) and re.fullmatch(pattern, sysctl["name"]):
                yield Fault(
                    (*path, index), f"{sysctl['name']} cannot be set with {shared}", "set it on the nodes"
                )


def _operating_system(pod: Manifest) -> Faults:
    system = pod.get("os", {}).get("name")
    if system not in ("linux", "windows"):
        return
    refused = _NOT_ON_WINDOWS if system == "windows" else ("windowsOptions",)
    for path, context in _contexts(pod):
        yield from forbidden(context, refused, f"on {system}", *path)
    if system == "windows":
        shared = filter(pod.get, ("hostPID", "hostIPC"))
        yield from forbidden(pod, (*shared, "hostUsers", "shareProcessNamespace", "resources"), "on windows")


def _host_process(pod: Manifest) -> Faults:
    settings = [(path, each.get("windowsOptions", {}).get("hostProcess")) for path, each in _contexts(pod)]
    default = settings[0][1]
    effective = {default if own is None else own for _, own in settings[1:]} | ({default} - {None})
    if True in effective and (len(effective) > 1 or not pod.get("hostNetwork")):
        path = next(path for path, own in settings if own)
        message = "hostProcess must hold for every container of the pod, and needs hostNetwork"
        yield Fault((*path, "windowsOptions", "hostProcess"), message, "set both for the pod, or remove it")


def _profile_annotations(template: Manifest) -> Faults:
    """The annotations that came before seccompProfile and appArmorProfile must agree with those fields."""
    pod = template["spec"]
    for key, text in template.get("metadata", {}).get("annotations", {}).items():
        if key != _POD_SECCOMP and not key.startswith((_APP_ARMOR, _SECCOMP)):
            continue
        path, name = ("metadata", "annotations", key), key.partition("/")[2]
        contexts = {c["name"]: c.get("securityContext", {}) for _, c in each_container(pod)}
        of_pod = pod.get("securityContext", {})
        if key.startswith(_APP_ARMOR):
            yield from _APP_ARMOR_PROFILE.faults(text, *path)
            if name not in contexts:
                yield Fault(path, f"the pod has no container {name!r}", "correct the key", name)
            profile = (of_pod | contexts.get(name, {})).get("appArmorProfile")
        else:
            yield from _SECCOMP_PROFILE.faults(text, *path)
            profile = (of_pod if key == _POD_SECCOMP else contexts.get(name, {})).get("seccompProfile")
        if profile:
            expected = _PROFILE_WORDS.get(profile["type"], f"localhost/{profile.get('localhostProfile')}")
            if text.replace("docker/default", "runtime/default") != expected:
                yield Fault(
                    path, "the annotation differs from the securityContext's profile", "remove it", text
                )


VALIDATORS: Validators = {
    "PodTemplateSpec": [_profile_annotations],
    "PodSpec": [_proc_mount, _sysctls, _operating_system, _host_process],
    "PodSecurityContext": [
        fields(fsGroup=_ID, runAsGroup=_ID, runAsUser=_ID, supplementalGroups=_ID),
        words("seLinuxChangePolicy", "MountOption", "Recursive"),
    ],
    "SecurityContext": [fields(runAsGroup=_ID, runAsUser=_ID), _escalation],
    "SeccompProfile": [_local_profile, fields(localhostProfile=RELATIVE_PATH)],
    "AppArmorProfile": [
        _local_profile,
        not_empty("localhostProfile"),
        fields(
            localhostProfile=matching(
                r"(?s)\S(.*\S)?", "a profile's name", "remove the spaces around it", 4095
            )
        ),
    ],
    "Sysctl": [needs("name"), fields(name=_SYSCTL)],
    "WindowsSecurityContextOptions": [
        fields(gmsaCredentialSpecName=DOTTED_NAME, runAsUserName=_WINDOWS_USER),
        not_empty("gmsaCredentialSpec", "gmsaCredentialSpecName", "runAsUserName"),
        at_most(gmsaCredentialSpec=64 * 1024),
    ],
}
