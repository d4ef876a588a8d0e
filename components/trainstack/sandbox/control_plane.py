"""Starts Kubernetes' own programs, and our kubelet.

A flag that could change what the cluster does, or how fast, keeps its default unless a comment says why not:
a faster controller wins races that it loses on a real cluster. docs/sandbox.md lists the exceptions.
"""

import os
import secrets
import sys

from . import api, credentials
from .install import program
from .layout import Layout
from .processes import LOOPBACK, free_port

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


def start_api_server(layout: Layout, *flags: str) -> None:
    """Start etcd and the API server with a new certificate, and wait until it is ready."""
    credentials.write_certificate(layout)
    certificate, key = layout.certificate, layout.key
    etcd, peer = (f"https://{LOOPBACK}:{free_port()}" for _ in range(2))
    layout.daemon("etcd").start(
        [
            program("etcd"),
            "--data-dir=data",
            # Without it, a watch on a quiet kind fails after 3 s with "Too large resource version".
            "--experimental-watch-progress-notify-interval=2s",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            # Loopback is open to the machine's other users.
            *(
                flag
                for side in ("--", "--peer-")
                for flag in (
                    f"{side}client-cert-auth",
                    f"{side}trusted-ca-file={certificate}",
                    f"{side}cert-file={certificate}",
                    f"{side}key-file={key}",
                )
            ),
        ],
        env={"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine in ("arm64", "aarch64") else {},
    )

    port, token = free_port(), secrets.token_hex(16)
    credentials.write_kubeconfig(layout, port, token)
    server = layout.daemon("kube-apiserver")
    tokens = server.write("tokens.csv", f"{token},admin,admin,system:masters\n")
    server.start(
        [
            program("kube-apiserver"),
            f"--etcd-servers={etcd}",
            f"--etcd-cafile={certificate}",
            f"--etcd-certfile={certificate}",
            f"--etcd-keyfile={key}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            # As on every real cluster. The default allows everything.
            "--authorization-mode=RBAC",
            # Endpoints may not hold a loopback address.
            "--endpoint-reconciler-type=none",
            # A webhook that names a Service is then dialled on loopback too.
            "--service-cluster-ip-range=127.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--kubelet-certificate-authority={certificate}",
            f"--kubelet-client-certificate={certificate}",
            f"--kubelet-client-key={key}",
            # The nodes' names do not resolve.
            "--kubelet-preferred-address-types=InternalIP",
            # These two are as on EKS and GKE.
            "--allow-privileged",
            "--enable-admission-plugins=ExtendedResourceToleration",
            # It taints new nodes as not ready, for node-lifecycle to undo.
            "--disable-admission-plugins=TaintNodesByCondition",
            *flags,
        ]
    )
    wait_for_api_server(layout)


def wait_for_api_server(layout: Layout) -> None:
    """Wait until the API server is ready.

    Raises SandboxError if it or etcd exits.
    """
    from lightkube import KubeConfig

    url = f"{KubeConfig.from_file(layout.kubeconfig).clusters[credentials.CONTEXT].server}/readyz"
    layout.daemon("kube-apiserver").wait_until(
        lambda: api.answers(url, layout.certificate), needs=[layout.daemon("etcd")]
    )


def start_controllers(layout: Layout) -> None:
    """Start the controller manager, kube-scheduler and our kubelet.

    Call after the CRDs exist: the garbage collector looks for new kinds only twice a minute.
    """
    # There is one of each, and one that is restarted would wait for its own lease to end.
    common = [f"--kubeconfig={layout.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    layout.daemon("kube-controller-manager").start(
        [
            program("kube-controller-manager"),
            *common,
            # It would mark every node unreachable, as none sends a heartbeat.
            "--controllers=*,-node-lifecycle-controller",
            f"--service-account-private-key-file={layout.key}",
            # The default is a system folder, which it would create.
            "--flex-volume-plugin-dir=volume-plugins",
        ]
    )
    layout.daemon("kube-scheduler").start([program("kube-scheduler"), *common])
    layout.kubelet_port()  # chosen now, so that the kubelet and the nodes cannot each choose one
    layout.daemon("kubelet").start(
        [sys.executable, "-m", f"{__package__}.kubelet", layout.kubeconfig],
        env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )


def wait_for_controllers(layout: Layout) -> None:
    """Wait until the default namespace has its ServiceAccount.

    No pod is admitted to a namespace before the controller manager has given it a ServiceAccount.
    """
    with api.connect(layout.kubeconfig) as client:
        layout.daemon("kube-controller-manager").wait_until(
            lambda: any(client.list(api.KINDS["ServiceAccount"], namespace="default"))
        )
