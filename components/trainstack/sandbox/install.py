"""Installs a pinned program on first use: from conda-forge, or by building its Go module."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .cache import cache_root, cached, installed
from .errors import SandboxError, failure
from .images import BY_NAME, Packages
from .pins import CONDA_PROGRAMS, GO_MODULES, GO_PROGRAMS, GoProgram
from .processes import end_tree

MANIFESTS = "manifests.json"
# Marks a sandbox's own bin folder, whose `pulumi` is a wrapper and not a Pulumi to use.
WRAPPER_MARK = ".trainstack-sandbox"


def program(name: str) -> Path:
    """The path of a program, installed if need be."""
    if name == "pulumi" and (own := _pulumi_on_path()):
        return own
    if name in CONDA_PROGRAMS:
        return _conda_package(CONDA_PROGRAMS[name]) / "bin" / name
    if name in GO_PROGRAMS:
        return _go_program(name) / name
    known = ", ".join(sorted([*CONDA_PROGRAMS, *GO_PROGRAMS]))
    raise SandboxError(f"The sandbox has no program named {name!r}; it has {known}.")


def _pulumi_on_path() -> Path | None:
    folders = [folder for folder in os.get_exec_path() if not os.path.exists(f"{folder}/{WRAPPER_MARK}")]
    found = shutil.which("pulumi", path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


def _conda_package(spec: str) -> Path:
    return cached(spec.replace("=", "-"), f"Installing {spec}", lambda prefix: _install_conda([spec], prefix))


def environment_prefix(source: Packages | Path) -> Path:
    """The folder of a container's environment, installed if need be."""
    if isinstance(source, Path):
        return source

    def fill(prefix: Path) -> None:
        _install_conda(source.conda, prefix)
        if source.pip:
            _run_python(source, prefix, "-m", "pip", "install", "--disable-pip-version-check", *source.pip)
        if source.imports:
            _run_python(source, prefix, "-c", f"import {', '.join(source.imports)}")

    return cached(_environment_key(source), f"Installing the {source.name} environment", fill)


def installed_environment(packages: Packages, cache: Path) -> Path | None:
    return installed(_environment_key(packages), cache)


def _environment_key(packages: Packages) -> str:
    return f"image-{packages.name}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:12]}"


def _install_conda(specs: Sequence[str], prefix: Path) -> None:
    import asyncio

    import rattler

    async def install() -> None:
        downloads = cache_root() / "conda-downloads"
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(f"Could not install {', '.join(specs)} from conda-forge: {error}") from error


def _run_python(packages: Packages, prefix: Path, *args: str) -> None:
    log = prefix / "install.log"
    # -I keeps the packages of the user's own Python from counting as installed.
    command = [str(prefix / "bin" / "python"), "-I", *args]
    env = {**os.environ, "PATH": os.pathsep.join([str(prefix / "bin"), *os.get_exec_path()])}
    with log.open("w") as output:
        done = subprocess.run(command, env=env, stdout=output, stderr=output)
    if done.returncode:
        raise failure(f"Could not install the {packages.name} environment", log)


def _go_program(name: str) -> Path:
    pin = GO_PROGRAMS[name]
    digest = hashlib.sha256(repr(pin).encode())
    for source in sorted((GO_MODULES / pin.module).iterdir()):
        digest.update(source.read_bytes())
    key = f"{name}-{digest.hexdigest()[:12]}"
    if folder := installed(key):
        return folder
    go = _go(pin)
    return cached(key, f"Building {name} from source", lambda folder: _build(go, pin, folder / name))


def _go(pin: GoProgram) -> Path:
    """The Go on PATH if it is new enough for the module, else conda-forge's."""
    if found := shutil.which("go"):
        wanted = (GO_MODULES / pin.module / "go.mod").read_text()
        local = {**os.environ, "GOTOOLCHAIN": "local"}
        has = subprocess.run([found, "version"], env=local, capture_output=True, text=True).stdout
        if _go_version(has) >= _go_version(wanted):
            return Path(found)
    return program("go")


def _go_version(text: str) -> list[int]:
    match = re.search(r"\bgo ?(\d+(?:\.\d+)+)", text)
    return [int(part) for part in match[1].split(".")] if match else []


def _build(go: Path, pin: GoProgram, binary: Path) -> None:
    log = binary.with_name("build.log")
    env = {key: value for key, value in os.environ.items() if key not in ("GOOS", "GOARCH", "GOROOT")}
    # Pulumi needs a later patch release of Go than conda-forge has; Go fetches that as a module.
    env |= {"CGO_ENABLED": "0", "GOWORK": "off", "GOTOOLCHAIN": "auto"}

    with tempfile.TemporaryDirectory(dir=binary.parent) as work, log.open("w") as errors:

        def run(*args: str) -> str:
            with subprocess.Popen(
                [go, *args], cwd=work, env=env, stdout=subprocess.PIPE, stderr=errors, text=True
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

        for source in (GO_MODULES / pin.module).iterdir():
            shutil.copyfile(source, Path(work, source.name))
        upstream = Path(json.loads(run("mod", "download", "-json", pin.upstream))["Dir"])
        for path in pin.embeds:
            shutil.copyfile(upstream / path, Path(work, Path(path).name))
        # Debug information would cost a good part of the build's time and memory.
        flags = ["-buildvcs=false", "-trimpath", "-gcflags=all=-dwarf=false", f"-ldflags=-s -w {pin.ldflags}"]
        run("build", *flags, "-o", str(binary), pin.package)
    _add_companions(pin, upstream, binary.parent)


def _add_companions(pin: GoProgram, upstream: Path, folder: Path) -> None:
    import yaml

    for path in pin.keeps:
        shutil.copyfile(upstream / path, folder / Path(path).name)
    for name, text in pin.scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    # Kept as JSON: parsing megabytes of YAML would add seconds to every start.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    files = [file for pattern in pin.manifests for file in sorted(upstream.glob(pattern))]
    documents = [each for file in files for each in yaml.load_all(file.read_bytes(), loader) if each]
    (folder / MANIFESTS).write_text(json.dumps(documents))


if __name__ == "__main__":
    # The kubelet installs an environment this way when a pod first needs it.
    try:
        environment_prefix(BY_NAME[sys.argv[1]].source)
    except SandboxError as refusal:
        sys.exit(str(refusal))
