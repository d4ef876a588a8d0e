"""Downloads the official releases of Pulumi and its provider, and checks them against the makers' sums."""

import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit

from .errors import SandboxError
from .pins import GitHubRelease

SETTING = "TRAINSTACK_PULUMI_SOURCE"
_OFFICIAL = "https://github.com"
_SILENCE_SECONDS = 15


class Unavailable(Exception):
    """A release cannot be had from the chosen source; the message says why."""


@dataclass(frozen=True)
class ReleaseArchive:
    """Where a release's archive is, and the checksum that it must have."""

    url: str
    sha256: str


def source() -> str | None:
    """The address that releases come from, or None if the user wants them built."""
    chosen = os.environ.get(SETTING) or "official"
    if chosen == "build":
        return None
    if chosen == "official":
        return _OFFICIAL
    if not re.fullmatch(r"https?://([^\s/]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^\s?#]*)?", chosen):
        raise SandboxError(f"{SETTING} must be official, build, or a mirror's http or https URL.")
    return chosen.rstrip("/")


def locate(address: str, release: GitHubRelease, version: str) -> ReleaseArchive:
    """This machine's archive of a release, with its sum from the release's list."""
    machine = platform.machine()
    arch = {"x86_64": release.x86_64, "aarch64": "arm64"}.get(machine, machine)
    name = release.archive.format(version=version, os=sys.platform, arch=arch)
    folder = f"{address}/{release.repository}/releases/download/v{version}"
    list_url = f"{folder}/{release.checksums.format(version=version)}"
    sums = b"".join(_chunks(list_url)).decode(errors="replace")
    line = re.search(rf"^([0-9a-f]{{64}}) [ *]{re.escape(name)}\s*$", sums, re.MULTILINE)
    if not line:
        raise Unavailable(f"{_shown(list_url)} has no SHA-256 sum for {name}")
    return ReleaseArchive(f"{folder}/{name}", line[1])


def unpack(archive: ReleaseArchive, names: Collection[str], folder: Path) -> None:
    """Download and verify an archive, and put its programs of these names in the folder."""
    with tempfile.TemporaryFile(dir=folder) as file:
        sha = hashlib.sha256()
        for chunk in _chunks(archive.url):
            sha.update(chunk)
            file.write(chunk)
        if sha.hexdigest() != archive.sha256:
            # Not a reason to build instead: whoever chose this source has to hear of it.
            raise SandboxError(
                f"{_shown(archive.url)} has the SHA-256 sum {sha.hexdigest()}, and its release lists "
                f"{archive.sha256}. Nothing of it was installed. Try again, or set {SETTING}=build."
            )
        file.seek(0)
        _extract(file, names, folder, _shown(archive.url))


def _extract(file: IO[bytes], names: Collection[str], folder: Path, origin: str) -> None:
    """Take files by their base names, so that no path in the archive decides where anything is written."""
    import tarfile

    try:
        with tarfile.open(fileobj=file) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (content := tar.extractfile(member)):
                    with (folder / name).open("wb") as target:
                        shutil.copyfileobj(content, target)
                    (folder / name).chmod(0o755)
    except (tarfile.TarError, EOFError) as error:
        raise Unavailable(f"{origin} is not a whole tar archive") from error
    if absent := [name for name in names if not (folder / name).exists()]:
        raise Unavailable(f"{origin} holds no {absent[0]}")


def _chunks(url: str) -> Iterator[bytes]:
    import httpx2

    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=_SILENCE_SECONDS) as response:
            if response.status_code != 200:
                raise Unavailable(f"{_shown(url)} answered {response.status_code}")
            yield from response.iter_bytes()
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Unavailable(f"{_shown(url)}: {error}") from error


def _shown(url: str) -> str:
    """The URL without a mirror's user and password."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
