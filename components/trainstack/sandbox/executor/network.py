"""The pods' network: a namespace for each, on a bridge with no uplink."""

import ipaddress
import itertools
import subprocess
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import SandboxError
from ..layout import write_atomically

_SUBNET = ipaddress.ip_network("10.244.0.0/16")
# Holds a namespace open. Its line says that the namespace exists, and it ends when our end of its pipe
# closes, also after a kill -9. Low ports are opened to every user, as containerd does.
_PAUSE = ["/bin/sh", "-c", "echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start; echo; exec cat"]


@dataclass(frozen=True, eq=False)
class Endpoint:
    """One pod's place on the network."""

    address: str
    namespace: str
    hostname: str
    subdomain: str | None
    hosts_file: Path
    pause: subprocess.Popen[bytes]
    #: Put before a command, runs it in the pod's network.
    enter: tuple[str, ...]


class PodNetwork:
    """The bridge that joins the pods, and the names by which they find each other."""

    def __init__(self, tools: Mapping[str, str]) -> None:
        self._tools = tools
        self._lock = threading.Lock()
        self._endpoints: list[Endpoint] = []
        # In turn rather than the lowest free one, which peers would still have in their ARP caches.
        self._numbers = itertools.cycle(range(2, _SUBNET.num_addresses - 1))
        self._hub = _pause([tools["unshare"], "--user", "--map-root-user", "--net"])
        self._configure(self._hub, "link add br0 type bridge", "link set br0 up")

    def join(self, namespace: str, hostname: str, subdomain: str | None, hosts_file: Path) -> Endpoint:
        """Give a pod an address, and make its name known to the others."""
        with self._lock:
            taken = {each.address for each in self._endpoints}
            number = next(each for each in self._numbers if str(_SUBNET[each]) not in taken)
            address, link = str(_SUBNET[number]), f"v{number}"
            pause = _pause([*self._enter(self._hub), self._tools["unshare"], "--net"])
            try:
                self._configure(
                    self._hub,
                    f"link add {link} type veth peer name eth0 netns {pause.pid}",
                    f"link set {link} master br0 up",
                )
                self._configure(
                    pause,
                    "link set lo up",
                    "link set eth0 addrgenmode none",
                    f"addr add {address}/{_SUBNET.prefixlen} dev eth0",
                    "link set eth0 up",
                    # It leads nowhere, but XGBoost finds its own address by it.
                    "route add default dev eth0",
                )
            except SandboxError:
                pause.communicate()
                raise
            endpoint = Endpoint(
                address, namespace, hostname, subdomain, hosts_file, pause, self._enter(pause)
            )
            self._endpoints.insert(0, endpoint)
            self._publish()
            return endpoint

    def leave(self, endpoint: Endpoint) -> None:
        """Take a pod off the network, and out of the others' hosts files."""
        with self._lock:
            self._endpoints.remove(endpoint)
            self._publish()
        endpoint.pause.communicate()

    def _publish(self) -> None:
        for endpoint in self._endpoints:
            write_atomically(endpoint.hosts_file, hosts(endpoint, self._endpoints))

    def _enter(self, pause: subprocess.Popen[bytes]) -> tuple[str, ...]:
        return (self._tools["nsenter"], f"--target={pause.pid}", "--user", "--net", "--preserve-credentials")

    def _configure(self, pause: subprocess.Popen[bytes], *commands: str) -> None:
        batch = [*self._enter(pause), self._tools["ip"], "-batch", "-"]
        done = subprocess.run(batch, input="\n".join(commands) + "\n", capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(f"could not set up the pod's network: {done.stderr.strip()}")


def hosts(own: Endpoint, newest_first: Iterable[Endpoint]) -> str:
    """A pod's /etc/hosts: the names that cluster DNS would answer, under the pod's search path."""
    lines = ["127.0.0.1 localhost", "::1 localhost ip6-localhost ip6-loopback"]
    seen = set()
    for peer in (own, *newest_first):
        names = []
        local = f"{peer.hostname}.{peer.subdomain}"
        qualified = f"{local}.{peer.namespace}"
        # A pod that replaces another has its name while the old one still terminates.
        if qualified in seen:
            continue
        seen.add(qualified)
        if peer.subdomain:
            names = [f"{qualified}.svc.cluster.local", f"{qualified}.svc", qualified]
            if peer.namespace == own.namespace:
                names.append(local)
        if peer is own:
            names.append(own.hostname)
        if names:
            lines.append(" ".join([peer.address, *names]))
    return "\n".join(lines) + "\n"


def _pause(creating: Sequence[str]) -> subprocess.Popen[bytes]:
    process = subprocess.Popen([*creating, *_PAUSE], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    if not (process.stdout and process.stdout.readline()):
        process.communicate()
        raise SandboxError("could not create a network namespace")
    return process
