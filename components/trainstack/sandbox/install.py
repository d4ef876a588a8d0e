"""Installs pinned programs on first use: from conda-forge, from an official release, or by a Go build."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import downloads, go_build
from .cache import cache_root, cached, installed, say
from .errors import SandboxError, failure
from .images import BY_NAME, Packages
from .pins import CONDA_PROGRAMS, GO_PROGRAMS, RELEASES
from .processes import in_background

# Marks a sandbox's own bin folder, whose `pulumi` is a wrapper and not a Pulumi to use.
WRAPPER_MARK = ".trainstack-sandbox"

# Averages, with the downloads that conda keeps.
_PROGRAM_MEGABYTES = 130
_ENVIRONMENT_MEGABYTES = 1100


@dataclass(frozen=True)
class _Entry:
    """An entry of the cache, and how to fill it."""

    key: str
    doing: str
    fill: Callable[[Path], None]
    megabytes: int = _PROGRAM_MEGABYTES


def program(name: str) -> Path:
    """The path of a program, installed if need be."""
    while not (path := _installed_program(name)):
        prepare([name])
    return path


def prepare(names: Collection[str], environments: Collection[Packages] = ()) -> None:
    """Install the programs and environments that are missing, in numbered steps, after saying what it takes."""
    missing = [name for name in names if not _installed_program(name)]
    absent = [each for each in environments if not installed_environment(each, cache_root())]
    archives = {name: archive for name in missing if (archive := _official_archive(name))}
    try:
        _install(missing, archives, absent)
    except downloads.Unavailable as why:
        say(f"Building from source instead: {why}")
        _install([name for name in missing if not _installed_program(name)], {}, absent)


def _installed_program(name: str) -> Path | None:
    if name == "pulumi" and (own := _pulumi_on_path()):
        return own
    if name in CONDA_PROGRAMS:
        folder = installed(_conda_entry(name).key)
        return folder / "bin" / name if folder else None
    if name not in GO_PROGRAMS:
        known = ", ".join(sorted([*CONDA_PROGRAMS, *GO_PROGRAMS]))
        raise SandboxError(f"The sandbox has no program named {name!r}; it has {known}.")
    keys = [_build_entry(name).key]
    if name in RELEASES and downloads.source():
        # Any copy of this version, however it came, is better than a download.
        keys += sorted(path.name for path in cache_root().glob(_key(name, "*")) if path.is_dir())
    return next((folder / name for key in keys if (folder := installed(key))), None)


def _pulumi_on_path() -> Path | None:
    folders = [folder for folder in os.get_exec_path() if not os.path.exists(f"{folder}/{WRAPPER_MARK}")]
    found = shutil.which("pulumi", path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


def _official_archive(name: str) -> downloads.ReleaseArchive | None:
    """Where to download a program; None if it has to be installed another way."""
    if name not in RELEASES or not (address := downloads.source()):
        return None
    try:
        return downloads.locate(address, RELEASES[name], GO_PROGRAMS[name].version)
    except downloads.Unavailable as why:
        say(f"Building {name} from source instead: {why}")
        return None


def _install(
    names: Sequence[str], archives: Mapping[str, downloads.ReleaseArchive], environments: Sequence[Packages]
) -> None:
    builds = [name for name in GO_PROGRAMS if name in names and name not in archives]
    packages = [name for name in names if name in CONDA_PROGRAMS]
    if builds and not _installed_go():
        packages.append("go")
    # Several programs come in one package.
    first = [
        *{entry.key: entry for entry in map(_conda_entry, packages)}.values(),
        *(_download_entry(name, archive) for name, archive in archives.items()),
    ]
    later = [*map(_build_entry, builds), *map(_environment_entry, environments)]
    entries = [*first, *later]
    if not entries:
        return
    _say_disk_use(entries, builds)

    def fill(some: Iterable[_Entry]) -> None:
        for entry in some:
            doing = f"Step {entries.index(entry) + 1} of {len(entries)}: {entry.doing}"
            if installed(entry.key):
                say(f"{doing}: done meanwhile")
            cached(entry.key, doing, entry.fill)

    fill(first)
    with in_background(_head_start(builds, environments), go_build.environment()):
        fill(later)


def _head_start(builds: Sequence[str], environments: Sequence[Packages]) -> list[list[str]]:
    """Commands that download for the later steps while the first build compiles.

    Their failures do not matter: each step does whatever is left of its work, and reports its own.
    """
    if not builds or not (go := _installed_go()):
        return []
    return [
        *(go_build.download_command(go, GO_PROGRAMS[name]) for name in builds[1:]),
        *([sys.executable, "-P", "-m", __name__, each.name] for each in environments),
    ]


def _say_disk_use(entries: Sequence[_Entry], builds: Sequence[str]) -> None:
    own = sum(entry.megabytes for entry in entries)
    say(f"Installing once, into {cache_root()}: about {own / 1000:.1f} GB.")
    if in_go_caches := sum(GO_PROGRAMS[name].go_cache_megabytes for name in builds):
        say(
            f"The builds also put about {in_go_caches / 1000:.1f} GB in Go's own caches. "
            "The sandbox runs without those, and `go clean -cache -modcache` empties them."
        )


def _installed_go() -> Path | None:
    return go_build.go_on_path() or _installed_program("go")


def _key(name: str, origin: str) -> str:
    return f"{name}-{GO_PROGRAMS[name].version}-{origin}"


def _build_entry(name: str) -> _Entry:
    pin = GO_PROGRAMS[name]

    def fill(folder: Path) -> None:
        go_build.build(_installed_go() or program("go"), pin, folder / name)
        _write_scripts(name, folder)

    return _Entry(_key(name, go_build.digest(pin)), f"Building {name} {pin.version}", fill)


def _download_entry(name: str, archive: downloads.ReleaseArchive) -> _Entry:
    pin = GO_PROGRAMS[name]

    def fill(folder: Path) -> None:
        # The same files as a build leaves, so that a rehearsal does not depend on the source.
        downloads.unpack(archive, [name, *(Path(path).name for path in pin.keeps)], folder)
        _write_scripts(name, folder)

    return _Entry(_key(name, "release"), f"Downloading {name} {pin.version}", fill)


def _write_scripts(name: str, folder: Path) -> None:
    for script, text in GO_PROGRAMS[name].scripts.items():
        (folder / script).write_text(text)
        (folder / script).chmod(0o755)


def _conda_entry(name: str) -> _Entry:
    spec = CONDA_PROGRAMS[name]
    doing = f"Installing {spec.replace('=', ' ')}"
    return _Entry(spec.replace("=", "-"), doing, lambda prefix: _install_conda([spec], prefix))


def _environment_entry(packages: Packages) -> _Entry:
    def fill(prefix: Path) -> None:
        _install_conda(packages.conda, prefix)
        if packages.pip:
            _run_python(
                packages, prefix, "-m", "pip", "install", "--disable-pip-version-check", *packages.pip
            )
        if packages.imports:
            _run_python(packages, prefix, "-c", f"import {', '.join(packages.imports)}")

    key = f"image-{packages.name}-{hashlib.sha256(repr(packages).encode()).hexdigest()[:12]}"
    return _Entry(key, f"Installing the {packages.name} environment", fill, _ENVIRONMENT_MEGABYTES)


def environment_prefix(source: Packages | Path) -> Path:
    """The folder of a container's environment, installed if need be."""
    if isinstance(source, Path):
        return source
    entry = _environment_entry(source)
    return cached(entry.key, entry.doing, entry.fill)


def installed_environment(packages: Packages, cache: Path) -> Path | None:
    """An environment's folder if it is installed already; else None."""
    return installed(_environment_entry(packages).key, cache)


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


if __name__ == "__main__":
    # An environment is installed this way beside the builds, and by the kubelet when a pod first needs it.
    try:
        environment_prefix(BY_NAME[sys.argv[1]].source)
    except SandboxError as refusal:
        sys.exit(str(refusal))
