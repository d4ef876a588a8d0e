"""The sandbox's throwaway certificate and kubeconfig."""

import base64
import datetime
import ipaddress
import json
from collections.abc import Collection
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from .layout import Layout, write_atomically
from .processes import LOOPBACK

CONTEXT = "sandbox"

# Kueue replaces a certificate unless it is RSA, names both its CA and its Service, and has months to run.
_KUEUE_NAMES = ("kueue-ca", "kueue-webhook-service.kueue-system.svc")


def write_certificate(layout: Layout) -> None:
    """Make the sandbox's certificate and its key.

    One self-signed certificate is the authority, every server's identity and etcd's client.
    """
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    subject = x509.Name.from_rfc4514_string("CN=trainstack-sandbox")
    names = [x509.IPAddress(ipaddress.ip_address(LOOPBACK)), *map(x509.DNSName, _KUEUE_NAMES)]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=3650))
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    layout.key.parent.mkdir()
    layout.certificate.write_bytes(certificate.public_bytes(pem))
    layout.key.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )


def encoded(path: Path) -> str:
    """A file's contents in Base64."""
    return base64.b64encode(path.read_bytes()).decode()


def write_kubeconfig(layout: Layout, port: int, token: str) -> None:
    """Write the kubeconfig of the sandbox's administrator."""
    cluster = {
        "server": f"https://{LOOPBACK}:{port}",
        "certificate-authority-data": encoded(layout.certificate),
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": CONTEXT, "user": {"token": token}}],
    }
    layout.kubeconfig.write_text(json.dumps(config))
    set_contexts(layout, ())


def set_contexts(layout: Layout, contexts: Collection[str]) -> None:
    """Give the kubeconfig these contexts beside its own, all of them for the sandbox."""
    import yaml

    # kubectl rewrites the file as YAML when it edits it.
    config = yaml.safe_load(layout.kubeconfig.read_text())
    target = {"cluster": CONTEXT, "user": CONTEXT}
    config["contexts"] = [{"name": name, "context": dict(target)} for name in sorted({CONTEXT, *contexts})]
    config["current-context"] = CONTEXT
    write_atomically(layout.kubeconfig, yaml.safe_dump(config))
