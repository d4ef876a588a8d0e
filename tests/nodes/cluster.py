"""A bare Kubernetes cluster with real kubelets, in namespaces with no way out.

The control plane has one network namespace, where the tests and Pulumi run too, and each node has another.
A flag that could change what the cluster does keeps its default.
"""

import ctypes
import importlib.metadata
import json
import os
import secrets
import shutil
import subprocess
import sys
from base64 import b64encode
from contextlib import ExitStack, contextmanager
from pathlib import Path

from builders import GPU, manifest
from nodes import images, keeper, node_files
from nodes.node_files import CONTROL_PLANE, NODES, SERVER_PORT, SERVICES
from nodes.programs import CHARTS, chart_repository, program, root_file_system
from rehearsal import eventually
from trainstack.sandbox import install
from trainstack.sandbox.cache import cache_root
from trainstack.sandbox.pins import VERSIONS

HERE = Path(__file__).parent
CONTEXT = "nodes"
_CLONE_NEWNET = 0x40000000
_VOLUMES = 20
#: The groups of each user.
_USERS = {
    "admin": "system:masters",
    "system:kube-proxy": "",
    **{f"system:node:{node.name}": "system:nodes" for node in NODES},
}
#: As kubeadm has it, with no cache for the cluster's names. No other name exists.
_COREFILE = """\
cluster.local {
  errors
  kubernetes cluster.local {
    kubeconfig %s nodes
    ttl 30
  }
}
. {
  template ANY ANY {
    rcode NXDOMAIN
  }
}
"""


def why_not_here():
    """What this machine lacks to run such a cluster; None if nothing."""
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid():
        return "it needs root, to make cgroups and network namespaces for the kubelets"
    if missing := [t for t in ("unshare", "nsenter", "ip", "apt-get", "dpkg-deb") if not shutil.which(t)]:
        return f"it needs Debian or a system like it, with iproute2, and found no {', '.join(missing)}"
    trial = ["unshare", "--pid", "--fork", "--mount-proc", "--net", "--cgroup", "true"]
    if refusal := subprocess.run(trial, capture_output=True, text=True).stderr.strip():
        return f"it may not make namespaces, as in a container that is not privileged ({refusal})"
    if closed := [str(parent) for parent in keeper.cgroup_parents() if not os.access(parent, os.W_OK)]:
        return f"it may not make cgroups in {closed[0]}"
    return None


@contextmanager
def running(*parts):
    """A cluster that can pull the charts and images of these operators and recipes.

    Meanwhile, this thread and what it starts are in the control plane's network.
    """
    with ExitStack() as stack:
        # In a session of its own, it outlives a signal to all of the tests' processes.
        command = [sys.executable, "-P", HERE / "keeper.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        held = stack.enter_context(subprocess.Popen(command, start_new_session=True, **pipes))
        cluster = Cluster(Path(held.stdout.readline().strip()), int(held.stdout.readline()), held.pid)
        cluster.install(parts)
        stack.enter_context(_in_network_of(cluster.first_pid))
        cluster.start()
        yield cluster


@contextmanager
def _in_network_of(pid):
    def enter(namespace):
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")

    with open("/proc/thread-self/ns/net") as own, open(f"/proc/{pid}/ns/net") as other:
        enter(other)
        try:
            yield
        finally:
            enter(own)


class Cluster:
    """Has the `run`, `popen` and `kubeconfig` of a sandbox, so that a `Rehearsal` works on it."""

    def __init__(self, folder, first_pid, keeper_pid):
        self.folder, self.first_pid, self.keeper_pid = folder, first_pid, keeper_pid
        self.kubeconfig = folder / "kubeconfig"
        #: What the cluster's one web server has.
        self.served = folder / "served"
        self._authority = folder / "pki/ca.crt"
        self._tokens = {user: secrets.token_hex(16) for user in _USERS}
        self._daemons = {}
        # Nothing is inherited: no proxy, no credential, and no setting of the sandbox.
        self._environment = {
            "PATH": f"{folder}/bin:{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "KUBECONFIG": str(self.kubeconfig),
            "PULUMI_HOME": str(folder / ".pulumi"),
            "PULUMI_BACKEND_URL": f"{folder.as_uri()}?metadata=skip",
            "PULUMI_CONFIG_PASSPHRASE": "nodes",
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PULUMI_DISABLE_REGISTRY_RESOLVE": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            # For the language host of the Pulumi that we build. The product does not read it.
            "TRAINSTACK_SANDBOX_PYTHON": sys.executable,
        }

    def _inside(self, command, cwd, options):
        entering = ["nsenter", f"--target={self.first_pid}", "--pid", "--mount", "--net"]
        words = [*entering, f"--wdns={cwd or self.folder}", *map(str, command)]
        return words, options | {"env": self._environment | options.get("env", {})}

    def run(self, command, cwd=None, **options):
        words, options = self._inside(command, cwd, options)
        return subprocess.run(words, **options)

    def popen(self, command, cwd=None, **options):
        words, options = self._inside(command, cwd, options)
        return subprocess.Popen(words, **options)

    def _must(self, *command, **options):
        done = self.run(command, capture_output=True, text=True, **options)
        assert not done.returncode, f"{command}: {done.stderr}"
        return done.stdout

    def _daemon(self, name, *command, cwd=None):
        with (self.folder / f"{name}.log").open("w") as log:
            self._daemons[name] = self.popen(command, cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _wait_until(self, condition):
        def holds():
            for name, daemon in self._daemons.items():
                assert daemon.poll() is None, f"{name} has ended\n{self.logs()}"
            return condition()

        return eventually(holds, 120, describe=self.logs)

    def logs(self, lines=5):
        """The last lines of each program of the control plane and the nodes."""
        logs = [
            *self.folder.glob("*.log"),
            *(log for node in NODES for log in (self.folder / node.name).glob("*.log")),
        ]
        last = {log: log.read_text(errors="replace").splitlines()[-lines:] for log in sorted(logs)}
        return "\n".join(
            f"{log.relative_to(self.folder)}: {line[:400]}" for log in last for line in last[log]
        )

    def install(self, parts):
        """Get all that needs the machine's network, and lay it out."""
        install.prepare(["etcd", "kube-apiserver", "kubectl", "helm", "pulumi", "pulumi-resource-kubernetes"])
        program("coredns")
        for part in ("bin", "tmp"):
            (self.folder / part).mkdir()
        for name in ("kubectl", "helm", "pulumi"):
            (self.folder / "bin" / name).symlink_to(program(name))
        provider = program("pulumi-resource-kubernetes")
        for version in {VERSIONS["provider"], importlib.metadata.version("pulumi-kubernetes")}:
            plugin = self.folder / f".pulumi/plugins/resource-kubernetes-v{version}"
            plugin.mkdir(parents=True)
            (plugin / provider.name).symlink_to(provider)
        images.publish(["pause", *parts], self.served)
        for operator in CHARTS.keys() & {*parts, "jobset"}:
            (self.served / operator).symlink_to(chart_repository(operator))
        self._node_root = root_file_system("node")

    def start(self):
        self._connect()
        self._start_control_plane()
        for node in NODES:
            self._start_node(node)
        self._make_volumes()
        self._wait_until(lambda: len(self._ready_nodes()) == len(NODES))
        for node in filter(lambda node: node.gpus, NODES):
            gpus = {GPU: str(node.gpus)}
            status = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
            self._must("kubectl", "patch", "node", node.name, "--subresource=status", "--patch", status)

    def _ready_nodes(self):
        nodes = json.loads(self._must("kubectl", "get", "nodes", "--output=json"))["items"]
        return [
            node
            for node in nodes
            if [taint["key"] for taint in node["spec"]["taints"]] == ["dedicated"]
            and any((c["type"], c["status"]) == ("Ready", "True") for c in node["status"]["conditions"])
        ]

    def _connect(self):
        """Put the control plane and the nodes on one bridge. None of them has a default route."""

        def routes(own):
            return [f"route add {other.pod_range} via {other.address}" for other in NODES if other != own]

        def configure(commands, *flags):
            self._must("ip", *flags, "-batch", "-", input="\n".join(commands))

        bridge = [
            "link set lo up",
            "link add lan type bridge",
            f"address add {CONTROL_PLANE}/24 dev lan",
            "link set lan up",
        ]
        configure([*bridge, *routes(None)])
        for node in NODES:
            name = node.name
            configure(
                [f"netns add {name}", f"link add {name} up master lan type veth peer eth0 netns {name}"]
            )
            own = ["link set lo up", f"address add {node.address}/24 dev eth0", "link set eth0 up"]
            # A Service's address needs a route before kube-proxy's rules replace it.
            configure([*own, *routes(node), f"route add {SERVICES} dev eth0"], "-netns", name)

    def _kubeconfig_of(self, user):
        authority = b64encode(self._authority.read_bytes()).decode()
        server = {"server": f"https://{CONTROL_PLANE}:6443", "certificate-authority-data": authority}
        config = {
            "clusters": [{"name": CONTEXT, "cluster": server}],
            "users": [{"name": CONTEXT, "user": {"token": self._tokens[user]}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        }
        return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": CONTEXT, **config})

    def _start_control_plane(self):
        pki = self._authority.parent
        where = [
            f"--cert-dir={pki}",
            f"--apiserver-advertise-address={CONTROL_PLANE}",
            f"--service-cidr={SERVICES}",
        ]
        # With a version given, kubeadm does not look the newest up.
        version = f"--kubernetes-version={VERSIONS['kubernetes']}"
        self._must(program("kubeadm"), "init", "phase", "certs", "all", version, *where)
        self.kubeconfig.write_text(self._kubeconfig_of("admin"))
        tokens = self.folder / "tokens.csv"
        tokens.write_text(
            "".join(f"{self._tokens[user]},{user},{user},{groups}\n" for user, groups in _USERS.items())
        )
        self._daemon(
            "server", sys.executable, HERE / "server.py", CONTROL_PLANE, SERVER_PORT, cwd=self.served
        )
        # Without progress notices, a watch on a quiet kind fails with "Too large resource version".
        self._daemon(
            "etcd",
            program("etcd"),
            "--data-dir=/run/etcd",
            "--experimental-watch-progress-notify-interval=2s",
        )
        self._daemon(
            "kube-apiserver",
            program("kube-apiserver"),
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={CONTROL_PLANE}",
            f"--service-cluster-ip-range={SERVICES}",
            f"--tls-cert-file={pki}/apiserver.crt",
            f"--tls-private-key-file={pki}/apiserver.key",
            f"--client-ca-file={self._authority}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={pki}/sa.pub",
            f"--service-account-signing-key-file={pki}/sa.key",
            f"--kubelet-client-certificate={pki}/apiserver-kubelet-client.crt",
            f"--kubelet-client-key={pki}/apiserver-kubelet-client.key",
            "--kubelet-preferred-address-types=InternalIP",
            # For Kueue's visibility API.
            f"--requestheader-client-ca-file={pki}/front-proxy-ca.crt",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            f"--proxy-client-cert-file={pki}/front-proxy-client.crt",
            f"--proxy-client-key-file={pki}/front-proxy-client.key",
            # These three are as on EKS and GKE, whose control planes have no kube-proxy either.
            "--enable-aggregator-routing",
            "--allow-privileged",
            "--enable-admission-plugins=NodeRestriction,ExtendedResourceToleration",
        )
        self._wait_until(
            lambda: not self.run(["kubectl", "get", "--raw=/readyz"], capture_output=True).returncode
        )
        common = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        self._daemon(
            "kube-controller-manager",
            program("kube-controller-manager"),
            *common,
            "--use-service-account-credentials",
            f"--root-ca-file={self._authority}",
            f"--service-account-private-key-file={pki}/sa.key",
            # The default is a folder of the machine's, which it would create.
            "--flex-volume-plugin-dir=/run/volume-plugins",
        )
        self._daemon("kube-scheduler", program("kube-scheduler"), *common)
        (self.folder / "Corefile").write_text(_COREFILE % self.kubeconfig)
        self._daemon("coredns", program("coredns"))

    def _start_node(self, node):
        for path, text in node_files.files(node, self._authority, self._kubeconfig_of).items():
            file = self.folder / node.name / "etc" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        cgroups = [parent / f"{self.folder.name}-{node.name}" for parent in keeper.cgroup_parents()]
        for cgroup in cgroups:
            cgroup.mkdir()
            # In version 1, a new cpuset is empty and takes no process.
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (cgroup.parent / name).exists():
                    (cgroup / name).write_text((cgroup.parent / name).read_text())
        joining = "".join(f"echo $$ >{cgroup}/cgroup.procs; " for cgroup in cgroups)
        self._daemon(
            node.name,
            *("sh", "-ec", f'{joining}exec "$@"', "-", "nsenter", f"--net=/run/netns/{node.name}"),
            *("unshare", "--pid", "--fork", "--kill-child", "--mount", "--uts", "--ipc", "--cgroup"),
            *(
                "bash",
                HERE / "node.sh",
                node.name,
                self._node_root,
                self.folder,
                cache_root(),
                program("kubelet").parent,
            ),
        )

    def _make_volumes(self):
        """Volumes that every node mounts. Like an NFS share, they belong to root and ignore `fsGroup`."""
        default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
        made = [
            manifest(
                "storage.k8s.io/v1",
                "StorageClass",
                "shared",
                default,
                provisioner="kubernetes.io/no-provisioner",
            )
        ]
        for number in range(_VOLUMES):
            folder = self.folder / "volumes" / f"volume-{number}"
            folder.mkdir(parents=True)
            spec = {
                "storageClassName": "shared",
                "capacity": {"storage": "1Gi"},
                "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
                "hostPath": {"path": str(folder)},
            }
            made.append(manifest("v1", "PersistentVolume", folder.name, spec=spec))
        self._must("kubectl", "create", "--filename=-", input="\n".join(map(json.dumps, made)))
