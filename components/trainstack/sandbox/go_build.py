"""Builds a pinned program from one of our Go modules."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from .errors import failure
from .pins import CONDA_PROGRAMS, GO_MODULES, GoProgram
from .processes import end_tree

MANIFESTS = "manifests.json"

# Every build takes the same flags, since Go reuses a compiled package only under those.
_FLAGS = (
    "-buildvcs=false",
    "-trimpath",
    # Leaves out the gRPC transport of Google's storage client, which Pulumi does not use.
    "-tags=disable_grpc_modules",
    # Debug information and inlining each cost a good part of the build's time. The standard library
    # keeps its inlining: it is small, and has the allocator and the collector.
    "-gcflags=all=-dwarf=false -l",
    "-gcflags=std=-dwarf=false",
)


def digest(pin: GoProgram) -> str:
    """A short hash of all that goes into the program."""
    sha = hashlib.sha256(repr((pin, _FLAGS)).encode())
    for source in sorted((GO_MODULES / pin.module).rglob("*")):
        if source.is_file():
            sha.update(source.read_bytes())
    return sha.hexdigest()[:12]


def go_on_path() -> Path | None:
    """The Go on PATH, unless it is older than the one that we would install."""
    if not (found := shutil.which("go")):
        return None
    local = {**os.environ, "GOTOOLCHAIN": "local"}
    has = subprocess.run([found, "version"], env=local, capture_output=True, text=True).stdout
    return Path(found) if _version(has) >= _version(CONDA_PROGRAMS["go"]) else None


def _version(text: str) -> list[int]:
    match = re.search(r"\d+(?:\.\d+)+", text)
    return [int(part) for part in match[0].split(".")] if match else []


def environment() -> dict[str, str]:
    """The variables that Go runs with."""
    inherited = {key: value for key, value in os.environ.items() if key not in ("GOOS", "GOARCH", "GOROOT")}
    # GOGC trades the compiler's memory for time. A module that needs a later Go has it fetched as a module.
    return {"GOGC": "400", **inherited, "CGO_ENABLED": "0", "GOWORK": "off", "GOTOOLCHAIN": "auto"}


def download_command(go: Path, pin: GoProgram) -> list[str]:
    """A command that downloads just the modules which the program imports, and compiles nothing."""
    module = str(GO_MODULES / pin.module)
    return [str(go), "-C", module, "list", *_FLAGS, "-mod=readonly", "-e", "-deps", pin.package]


def build(go: Path, pin: GoProgram, binary: Path) -> None:
    """Build the program, and put beside it what it needs of its source."""
    log = binary.with_name("build.log")
    with tempfile.TemporaryDirectory(dir=binary.parent) as work, log.open("w") as errors:

        def run(*args: str) -> str:
            with subprocess.Popen(
                [go, *args], cwd=work, env=environment(), stdout=subprocess.PIPE, stderr=errors, text=True
            ) as process:
                try:
                    output, _ = process.communicate()
                except BaseException:
                    end_tree(process.pid)
                    raise
            if process.returncode:
                errors.write(output)
                errors.flush()
                raise failure(f"Could not build {binary.name}", log)
            return output

        _copy_module(GO_MODULES / pin.module, Path(work))
        upstream = Path(json.loads(run("mod", "download", "-json", pin.upstream))["Dir"])
        for path in pin.embeds:
            shutil.copyfile(upstream / path, Path(work, pin.package, Path(path).name))
        if pin.edits:
            _copy_edited(pin, upstream, Path(work, "upstream"))
            run("mod", "edit", f"-replace={pin.upstream}=./upstream")
        run("build", *_FLAGS, f"-ldflags=-s -w {pin.ldflags}", "-o", str(binary), pin.package)
    for path in pin.keeps:
        shutil.copyfile(upstream / path, binary.with_name(Path(path).name))
    _write_manifests(pin, upstream, binary.with_name(MANIFESTS))


def _copy_module(module: Path, work: Path) -> None:
    """Copy the files without their modes, since Go's module cache is read-only and our package may be."""
    for source in module.rglob("*"):
        if source.is_file():
            copy = work / source.relative_to(module)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)


def _copy_edited(pin: GoProgram, upstream: Path, copy: Path) -> None:
    _copy_module(upstream, copy)
    for path, old, new in pin.edits:
        (copy / path).write_bytes((copy / path).read_bytes().replace(old.encode(), new.encode()))


def _write_manifests(pin: GoProgram, upstream: Path, target: Path) -> None:
    import yaml

    # Kept as JSON: parsing megabytes of YAML would add seconds to every start.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    files = [file for pattern in pin.manifests for file in sorted(upstream.glob(pattern))]
    documents = [each for file in files for each in yaml.load_all(file.read_bytes(), loader) if each]
    target.write_text(json.dumps(documents))
