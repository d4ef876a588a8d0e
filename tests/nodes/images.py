"""Container images, assembled from Debian's packages, the programs that we build and the sandbox's environments."""

import hashlib
import inspect
import io
import json
import platform
import struct
import tarfile
from dataclasses import dataclass, field
from pathlib import Path

from nodes.programs import program, root_file_system, source
from trainstack.sandbox import install
from trainstack.sandbox.cache import cached
from trainstack.sandbox.images import BY_NAME

PAUSE = "registry.k8s.io/pause:3.10"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NON_ROOT = "65532:65532"
#: The stock MPI image's sshd has a file capability. Ours starts through a copy of `env` that has it.
_WITH_CAPABILITY = "/usr/sbin/with-capability"
#: Effective and permitted, in the format of version 2.
_NET_BIND_SERVICE = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0).decode()
#: Of a conda environment, what no program reads as it runs.
_UNUSED = ("/include", "/conda-meta", "/share/doc", "/share/man", ".a")


@dataclass(frozen=True)
class Image:
    """Debian's shell tools, with files and settings of its own."""

    #: The end of the repository names that it is served for, under any tag.
    repository: str
    entrypoint: tuple = ()
    #: By path: a file or folder to copy, or the text of a file.
    files: dict = field(default_factory=dict)
    user: str = ""
    working_dir: str = "/"
    env: dict = field(default_factory=dict)
    #: The name and home of each user besides root, by uid.
    users: dict = field(default_factory=dict)


def _runs(repository, name, path, user=_NON_ROOT):
    """An image of one program, at the path that its makers' Dockerfile gives it."""
    return Image(repository, (path,), {path: program(name)}, user)


def _volcano():
    hook = source("volcano-scheduler") / "installer/dockerfile/webhook-manager/gen-admission-secret.sh"
    with_hook = {
        "/vc-webhook-manager": program("volcano-webhooks"),
        # The chart's hook is written for a shell that has more than dash has.
        "/gen-admission-secret.sh": f"#!/bin/bash\n{hook.read_text()}",
        "/usr/local/bin/kubectl": program("kubectl"),
    }
    return [
        _runs("vc-scheduler", "volcano-scheduler", "/vc-scheduler", user=""),
        _runs("vc-controller-manager", "volcano-controllers", "/vc-controller-manager", user=""),
        Image("vc-webhook-manager", ("/vc-webhook-manager",), with_hook),
    ]


def _kai():
    names = (
        "scheduler",
        "binder",
        "pod-grouper",
        "queue-controller",
        "pod-group-controller",
        "operator",
        "admission",
    )
    services = {name.replace("-", ""): name for name in names} | {"helm-hooks": "helm-hooks"}
    return [
        _runs(f"kai-scheduler/{image}", f"kai-{name}", "/workspace/app") for image, name in services.items()
    ]


def _stock(name):
    """A recipe's stock image, from the environment that stands in for it in the sandbox."""
    stock = BY_NAME[name]
    prefix = install.environment_prefix(stock.source)
    files = {str(prefix): prefix}
    files |= {path.format(prefix=prefix): text.format(prefix=prefix) for path, text in stock.files.items()}
    if "sshd" in stock.system_programs:
        files[_WITH_CAPABILITY] = root_file_system("image") / "usr/bin/env"
        files["/usr/sbin/sshd"] = f'#!/bin/sh\nexec {_WITH_CAPABILITY} {prefix}/bin/sshd "$@"\n'
    env = {"PATH": f"{prefix}/bin:{_PATH}", **stock.variables}
    return [Image(stock.patterns[0], (), files, "", stock.working_dir, env, dict(stock.users))]


def _initializer():
    """Our stand-in for Trainer's model initializer, at the place of its entrypoint."""
    [plain] = _stock("plain")
    module = {
        "/app/pkg/initializers/model/__main__.py": Path(__file__).with_name("initializer.py").read_text()
    }
    entrypoint = ("python", "-m", "pkg.initializers.model")
    return [Image("model-initializer", entrypoint, plain.files | module, "", "/app", plain.env)]


_IMAGES = {
    "pause": lambda: [Image("pause", ("sleep", "infinity"))],
    "trainer": lambda: [
        _runs("trainer-controller-manager", "trainer", "/manager"),
        _runs("jobset/jobset", "jobset", "/manager"),
    ],
    "kueue": lambda: [_runs("kueue/kueue", "kueue", "/manager")],
    "volcano": _volcano,
    "coscheduling": lambda: [
        _runs("scheduler-plugins/kube-scheduler", "coscheduling", "/bin/kube-scheduler"),
        _runs("scheduler-plugins/controller", "coscheduling-controller", "/bin/controller"),
    ],
    "kai": _kai,
    "initializer": _initializer,
    # A layer removes a file of the layers below with such a name.
    "no-shell": lambda: [Image("no-shell", files={"/bin/.wh.sh": ""})],
    # Its last layer is its own, so that a test can hold its pull up.
    "large": lambda: [Image("large", files={"/large": ""})],
}


def _layer(files, homes=()):
    """An uncompressed layer, made once for the same files. Returns its digest and its path."""

    def as_in_an_image(entry):
        entry.uname = entry.gname = ""
        # The sandbox's environments lie in root's home, where another user must reach them.
        entry.mode |= 0o055 if entry.isdir() else 0
        if f"/{entry.name}" == _WITH_CAPABILITY:
            entry.pax_headers = {"SCHILY.xattr.security.capability": _NET_BIND_SERVICE}
        entry.uid = entry.gid = next((uid for uid, home in homes if f"/{entry.name}".startswith(home)), 0)
        return None if entry.name.endswith(_UNUSED) else entry

    def fill(folder):
        with tarfile.open(folder / "layer.tar", "w") as layer:
            for _, home in homes:
                layer.add(folder, home, recursive=False, filter=as_in_an_image)
            for path, content in files.items():
                if isinstance(content, Path):
                    layer.add(content.resolve(), path, filter=as_in_an_image)
                    continue
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode = len(content.encode()), 0o755
                layer.addfile(as_in_an_image(entry), io.BytesIO(content.encode()))
        with (folder / "layer.tar").open("rb") as written:
            (folder / "digest").write_text(f"sha256:{hashlib.file_digest(written, 'sha256').hexdigest()}")

    # The cache's folders are named after what they hold, so a path stands for its content.
    key = hashlib.sha256(repr((files, homes, inspect.getsource(_layer), _UNUSED)).encode()).hexdigest()[:12]
    folder = cached(f"nodes-layer-{key}", f"Packing {next(iter(files))}", fill)
    return (folder / "digest").read_text(), folder / "layer.tar"


def _layers(image):
    accounts = {0: ("root", "/root"), **image.users}
    texts = {
        "/etc/passwd": "".join(
            f"{name}:x:{uid}:{uid}::{home}:/bin/bash\n" for uid, (name, home) in accounts.items()
        ),
        "/etc/group": "".join(f"{name}:x:{uid}:\n" for uid, (name, _) in accounts.items()),
        **{path: text for path, text in image.files.items() if isinstance(text, str)},
    }
    homes = tuple((uid, home) for uid, (_, home) in image.users.items())
    copied = [{path: content} for path, content in image.files.items() if isinstance(content, Path)]
    return [*map(_layer, [{".": root_file_system("image")}, *copied]), _layer(texts, homes)]


def publish(names, folder):
    """Lay the images of these operators and recipes out in a folder, for `server.py`."""

    def blob(media_type, digest, size):
        return {"mediaType": media_type, "digest": digest, "size": size}

    for part in ("blobs", "manifests"):
        (folder / part).mkdir(parents=True)
    for image in (
        image for name in names for image in (_IMAGES[name]() if name in _IMAGES else _stock(name))
    ):
        layers = _layers(image)
        for digest, path in layers:
            (folder / "blobs" / digest).unlink(missing_ok=True)
            (folder / "blobs" / digest).symlink_to(path)
        settings = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "rootfs": {"type": "layers", "diff_ids": [digest for digest, _ in layers]},
            "config": {
                "Entrypoint": image.entrypoint,
                "Env": [f"{name}={value}" for name, value in ({"PATH": _PATH} | image.env).items()],
                "User": image.user,
                "WorkingDir": image.working_dir,
            },
        }
        config = json.dumps(settings).encode()
        config_digest = f"sha256:{hashlib.sha256(config).hexdigest()}"
        (folder / "blobs" / config_digest).write_bytes(config)
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": blob("application/vnd.oci.image.config.v1+json", config_digest, len(config)),
            "layers": [
                blob("application/vnd.oci.image.layer.v1.tar", digest, path.stat().st_size)
                for digest, path in layers
            ],
        }
        (folder / "manifests" / image.repository.replace("/", "+")).write_text(json.dumps(manifest))
