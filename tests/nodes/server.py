"""Serves the current folder: its files as they are, and under /v2/ the images of `images.publish`."""

import hashlib
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        path = urlsplit(self.path).path
        if not path.startswith("/v2/"):
            return super().send_head()
        repository, kind, reference = path.rsplit("/", 2)
        if kind == "blobs":
            self.path = f"/blobs/{reference}"
            return super().send_head()
        for manifest in Path("manifests").iterdir():
            if repository.endswith(f"/{manifest.name.replace('+', '/')}"):
                content = manifest.read_bytes()
                self.send_response(200)
                self.send_header("Content-Type", MANIFEST_TYPE)
                self.send_header("Content-Length", str(len(content)))
                self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(content).hexdigest()}")
                self.end_headers()
                return manifest.open("rb")
        return self.send_error(404)


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
