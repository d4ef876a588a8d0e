"""A probe's connection. It runs as a script inside the pod's network, which a thread cannot enter."""

import json
import socket
import sys


def succeeds(host: str, port: int, timeout: float, request: dict[str, object] | None) -> bool:
    """Whether a TCP connection opens or, given a request, HTTP answers it with 2xx or 3xx."""
    if request is None:
        socket.create_connection((host, port), timeout).close()
        return True
    import http.client
    import ssl

    connection = http.client.HTTPConnection(host, port, timeout)
    if request["scheme"] == "HTTPS":
        # As a kubelet, which has no authority to check a pod's certificate against.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, port, timeout=timeout, context=unverified)
    headers = request["headers"]
    assert isinstance(headers, dict)
    connection.request("GET", str(request["path"]), headers=headers)
    return 200 <= connection.getresponse().status < 400


if __name__ == "__main__":
    sys.exit(0 if succeeds(**json.load(sys.stdin)) else 1)
