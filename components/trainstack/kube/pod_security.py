"""The Pod Security Standards, as the API server's admission plugin enforces them on Linux pods.

Follows the `policy` package of k8s.io/pod-security-admission.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from trainstack.findings import BadValue, KeyPath, Manifest, suggest
from trainstack.kube.pods import dig

ENFORCE = "pod-security.kubernetes.io/enforce"
_LEVELS = ("privileged", "baseline", "restricted")
_LATEST = 10**6

_BASELINE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_RESTRICTED_VOLUMES = {
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim"),
    *("projected", "secret"),
}
#: Each with the minor version of Kubernetes from which it is allowed.
_SYSCTLS = {"kernel.shm_rmid_forced": 0} | {
    f"net.ipv4.{name}": since
    for since, names in {
        0: ("ip_local_port_range", "ip_unprivileged_port_start", "ping_group_range", "tcp_syncookies"),
        27: ("ip_local_reserved_ports",),
        29: ("tcp_fin_timeout", "tcp_keepalive_intvl", "tcp_keepalive_probes", "tcp_keepalive_time"),
        32: ("tcp_rmem", "tcp_wmem"),
        37: ("tcp_notsent_lowat", "tcp_slow_start_after_idle"),
    }.items()
    for name in names
}
_SELINUX_TYPES = {
    "": 0,
    "container_t": 0,
    "container_init_t": 0,
    "container_kvm_t": 0,
    "container_engine_t": 31,
}
_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_HANDLERS = (
    *(("livenessProbe",), ("readinessProbe",), ("startupProbe",)),
    *(("lifecycle", "postStart"), ("lifecycle", "preStop")),
)
_CONTEXT = "securityContext"


@dataclass(frozen=True, slots=True)
class Standard:
    """A Pod Security level, as one version of Kubernetes defines it."""

    level: str
    #: The minor version of Kubernetes whose definition of the level applies.
    minor: int

    def restricts(self, since: int = 0) -> bool:
        """Whether a control applies that `restricted` gained in that minor version."""
        return self.level == "restricted" and self.minor >= since


class Violation(NamedTuple):
    """One setting of a pod template that a standard refuses, with the fix."""

    #: From the pod template.
    path: KeyPath
    #: What the standard does not allow.
    what: str
    remedy: str


def enforced(labels: Mapping[str, str]) -> Standard | None:
    """The standard that a namespace's labels enforce; None if any pod may run. Raises BadValue."""
    level, version = labels.get(ENFORCE, "privileged"), labels.get(f"{ENFORCE}-version", "latest")
    if level not in _LEVELS:
        raise BadValue(f"{level!r} is not a Pod Security level", suggest(level, _LEVELS))
    pinned = re.fullmatch(r"v1\.(0|[1-9][0-9]{0,4})", version)
    if not pinned and version != "latest":
        raise BadValue(f"{version!r} is not a Pod Security version", "write latest, or one such as v1.34")
    return None if level == "privileged" else Standard(level, int(pinned[1]) if pinned else _LATEST)


def violations(template: Manifest, standard: Standard) -> Iterator[Violation]:
    """All that the standard refuses in a pod template."""
    pod = template["spec"]
    for key, value in (dig(template, "metadata", "annotations") or {}).items():
        is_confined = value in ("", "runtime/default") or value.startswith("localhost/")
        if key.startswith(_APPARMOR_ANNOTATION) and not is_confined:
            yield Violation(("metadata", "annotations", key), f"the AppArmor profile {value}", "remove it")
    yield from _of_pod(pod, standard)
    yield from _of_context(pod, pod, ("spec",), standard)
    for kind in ("initContainers", "containers"):
        for index, container in enumerate(pod.get(kind, ())):
            path = ("spec", kind, index)
            yield from _of_context(pod, container, path, standard)
            yield from _of_container(pod, container, path, standard)
            yield from _omissions(pod, container, path, standard)


def _may_be_root(pod: Manifest, standard: Standard) -> bool:
    """Whether the pod has a user namespace of its own, in which root is harmless."""
    return standard.minor >= 35 and pod.get("hostUsers") is False


def _of_pod(pod: Manifest, standard: Standard) -> Iterator[Violation]:
    for key in ("hostNetwork", "hostPID", "hostIPC"):
        if pod.get(key):
            yield Violation(("spec", key), key, f"remove {key}")
    for index, volume in enumerate(pod.get("volumes", ())):
        for source in volume.keys() - {"name"}:
            if source == "hostPath" or (standard.restricts() and source not in _RESTRICTED_VOLUMES):
                what = f"the {source} volume {volume['name']}"
                yield Violation(("spec", "volumes", index, source), what, "mount a claim in its place")
    for index, sysctl in enumerate(dig(pod, _CONTEXT, "sysctls") or ()):
        if _SYSCTLS.get(sysctl["name"], _LATEST + 1) > standard.minor:
            yield Violation(("spec", _CONTEXT, "sysctls", index), f"the sysctl {sysctl['name']}", "remove it")


def _of_context(pod: Manifest, owner: Manifest, path: KeyPath, standard: Standard) -> Iterator[Violation]:
    """The settings that the securityContext of a pod and of a container have in common."""
    context, path = owner.get(_CONTEXT, {}), (*path, _CONTEXT)
    for key, since in (("appArmorProfile", 0), ("seccompProfile", 19)):
        if standard.minor >= since and dig(context, key, "type") == "Unconfined":
            yield Violation((*path, key, "type"), f"an Unconfined {key}", "write RuntimeDefault")
    for key, value in context.get("seLinuxOptions", {}).items():
        is_unlisted_type = key == "type" and _SELINUX_TYPES.get(value, _LATEST + 1) > standard.minor
        if is_unlisted_type or (key in ("user", "role") and value):
            yield Violation((*path, "seLinuxOptions", key), f"the SELinux {key} {value}", "remove it")
    if dig(context, "windowsOptions", "hostProcess"):
        yield Violation((*path, "windowsOptions", "hostProcess"), "hostProcess", "remove it")
    if _may_be_root(pod, standard):
        return
    if standard.restricts() and context.get("runAsNonRoot") is False:
        yield Violation((*path, "runAsNonRoot"), "runAsNonRoot: false", "write true")
    if standard.restricts(23) and context.get("runAsUser") == 0:
        yield Violation((*path, "runAsUser"), "runAsUser: 0", "run as another user")


def _of_container(
    pod: Manifest, container: Manifest, path: KeyPath, standard: Standard
) -> Iterator[Violation]:
    context = container.get(_CONTEXT, {})
    if context.get("privileged"):
        yield Violation((*path, _CONTEXT, "privileged"), "a privileged container", "remove privileged")
    allowed = {"NET_BIND_SERVICE"} if standard.restricts(22) else _BASELINE_CAPABILITIES
    for index, name in enumerate(dig(context, "capabilities", "add") or ()):
        if name not in allowed:
            place = (*path, _CONTEXT, "capabilities", "add", index)
            yield Violation(place, f"the capability {name}", f"remove {name}")
    may_unmask = _may_be_root(pod, standard) and not standard.restricts()
    if context.get("procMount", "Default") != "Default" and not may_unmask:
        yield Violation((*path, _CONTEXT, "procMount"), "an unmasked /proc", "remove procMount")
    for index, port in enumerate(container.get("ports", ())):
        if number := port.get("hostPort"):
            yield Violation((*path, "ports", index, "hostPort"), f"the host port {number}", "remove hostPort")
    if standard.minor < 34:
        return
    for handler in _HANDLERS:
        for action in ("httpGet", "tcpSocket"):
            if dig(container, *handler, action, "host"):
                yield Violation((*path, *handler, action, "host"), f"a host in {handler[-1]}", "remove host")


def _omissions(pod: Manifest, container: Manifest, path: KeyPath, standard: Standard) -> Iterator[Violation]:
    """What `restricted` wants every container to say, itself or through its pod."""
    own = container.get(_CONTEXT, {})
    inherited = pod.get(_CONTEXT, {}) | own
    missing = []
    if standard.restricts(8) and own.get("allowPrivilegeEscalation") is not False:
        missing.append("allowPrivilegeEscalation: false")
    if standard.restricts(22) and "ALL" not in (dig(own, "capabilities", "drop") or ()):
        missing.append("capabilities: {drop: [ALL]}")
    if standard.restricts() and "runAsNonRoot" not in inherited and not _may_be_root(pod, standard):
        missing.append("runAsNonRoot: true")
    if standard.restricts(19) and "seccompProfile" not in inherited:
        missing.append("seccompProfile: {type: RuntimeDefault}")
    if missing:
        keys = ", ".join(setting.partition(":")[0] for setting in missing)
        what = f"container {container['name']} without a safe {keys}"
        yield Violation((*path, _CONTEXT), what, f"in its securityContext, set {', '.join(missing)}")
