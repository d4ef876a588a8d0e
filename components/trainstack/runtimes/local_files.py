"""Read the local files and folders that `files` names, less what is left out, and refuse plain credentials.

`trainstack run` reads a whole repository on every command, so the work for each file is done on plain strings.
"""

import fnmatch
import os
import posixpath
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trainstack import limits, secrets
from trainstack.findings import Finding, KeyPath, Rule, first_few
from trainstack.runtimes.files import Bundle, File, Mount
from trainstack.runtimes.ignores import GitIgnores, IgnoreRules
from trainstack.spec.files import UNUSABLE_IN_NAME, FileSource

BAD_FILES = Rule(
    "files-unreadable",
    "error",
    "An entry of `files` names nothing that can be shipped.",
    "correct the path; it is relative to the file that names it",
)
TOO_LARGE = Rule(
    "files-too-large",
    "error",
    "The files do not fit in the ConfigMaps of a job, even when compressed.",
    "leave some out with `exclude`, or fetch the code with `git`; put data on a volume or behind an initializer",
)
_LEAVE_OUT = "move it out of the folder, or list it in `exclude`; to ship it, give it an entry of its own"
CREDENTIAL = Rule(
    "files-hold-credential",
    "error",
    "A folder in `files` has a credential, which the preview, Pulumi's state and a ConfigMap would show.",
    f"{_LEAVE_OUT}. A pod gets a credential safely from `secretEnv` or a `secret` volume",
)
_MOST_LISTED = 10

#: Left out of a folder, whatever git says: version control, caches, editors' locks and drafts, and secrets.
_LEFT_OUT = (
    *(".git", ".hg", ".svn", ".DS_Store", "Thumbs.db", "node_modules"),
    *("__pycache__", "*.pyc", ".*cache", ".ipynb_checkpoints", ".tox", ".nox"),
    *(".#*", "#*#", ".*.sw[op]", ".env", ".env.*"),
)
#: A folder that holds one of these is a cache or a virtual environment.
_MARKERS = {"CACHEDIR.TAG", "pyvenv.cfg"}
#: Files that exist to hold a credential.
_BY_NAME = (
    *(
        "id_rsa",
        "id_dsa",
        "id_ecdsa",
        "id_ecdsa_sk",
        "id_ed25519",
        "id_ed25519_sk",
        "*.ppk",
        "*.p12",
        "*.pfx",
    ),
    *(".netrc", "_netrc", ".git-credentials", ".pgpass", ".htpasswd", ".vault-token", "*.keytab"),
    *("kaggle.json", "application_default_credentials.json"),
)
_BY_PATH = (
    *("/.aws/credentials", "/.kube/config", "/.docker/config.json"),
    *("/huggingface/token", "/huggingface/stored_tokens"),
)
_BY_FOLDER = "/.aws/sso/cache"
#: Files of settings that often hold one, and are read to see whether they do.
_SETTINGS = (
    "*.env",
    "*.env.*",
    ".env[-_]*",
    ".envrc.*",
    ".*rc",
    ".s3cfg",
    ".boto",
    "rclone.conf",
    "pip.conf",
    "*.tfvars",
)
_NAMED_FOR_SECRETS = re.compile(r"(.*[-_.])?(credentials?|secrets?|kubeconfig)([-_.].*)?")
_DATA_SUFFIXES = ("", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".txt")
_SAMPLE = re.compile("example|sample|template")
#: A header, perhaps some fields, and then a line of the key itself. Code that only names the header has none.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn]|[\w-]{1,20}: [^\r\n\\]{1,100}+){1,200}+[A-Za-z0-9+/]{40}"
    r"|AGE-SECRET-KEY-1[0-9A-Z]{58}|client-key-data: *[A-Za-z0-9+/]{40}"
)
#: A file without one of these has no such key, and is much sooner searched for them.
_OF_PRIVATE_KEY = (b"PRIVATE KEY", b"AGE-SECRET-KEY-1", b"client-key-data:")
#: No access token is longer.
_LONGEST_TOKEN = 16_384


@cache
def _any_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    """A pattern that matches the names which one of the globs does."""
    return re.compile("|".join(map(fnmatch.translate, globs)))


class FilesEntry(NamedTuple):
    """One entry of `files`, with where it was written."""

    source: FileSource
    #: The folder of the file that names it.
    base: Path
    origin: KeyPath

    @property
    def local(self) -> Path:
        """The file or folder of a local entry."""
        return self.base / str(self.source.path)


class _Refused(Exception):
    """Why a file or folder cannot be shipped, and perhaps the remedy."""


class _TooLarge(Exception):
    """What is too much about the files."""


class _Found(NamedTuple):
    #: Within the entry's folder, with forward slashes.
    inner: str
    #: Absolute, and without links.
    real: str
    status: os.stat_result


class _Read(NamedTuple):
    """An entry's files, and the credentials among them: each as its real path, and what to say of it."""

    mount: Mount
    credentials: list[tuple[str, str]]


class LocalFiles:
    """Reads each entry once, however many jobs name it."""

    def __init__(self) -> None:
        self._entries: dict[object, _Read] = {}
        self._bundles: dict[object, Bundle] = {}
        #: By the entries with their origins, which the jobs of a sweep share.
        self._refusals: dict[object, Finding] = {}

    def bundle(
        self, entries: Mapping[str, FilesEntry], *, is_writable: bool, image: str | None
    ) -> Bundle | Finding:
        """The files by mount path, or why they cannot be shipped. The keywords are the bundle's."""
        sources = tuple((path, entry.base, repr(entry.source)) for path, entry in entries.items())
        key = (sources, is_writable, image)
        if key not in self._bundles:
            refusal_key = (key, tuple(entry.origin for entry in entries.values()))
            result = self._refusals.get(refusal_key) or self._bundle(entries, is_writable, image)
            if isinstance(result, Finding):
                self._refusals[refusal_key] = result
                return result
            self._bundles[key] = result
        return self._bundles[key]

    def _bundle(
        self, entries: Mapping[str, FilesEntry], is_writable: bool, image: str | None
    ) -> Bundle | Finding:
        local = {path: entry for path, entry in entries.items() if entry.source.path}
        repositories = {
            posixpath.normpath(path): each.source for path, each in entries.items() if each.source.git
        }
        named = {os.path.realpath(entry.local) for entry in local.values()}
        mounts: list[Mount] = []
        try:
            for mount_path, entry in local.items():
                key = (mount_path, entry.local, *entry.source.exclude)
                if key not in self._entries:
                    self._entries[key] = _read(mount_path, entry)
                mount, credentials = self._entries[key]
                if found := [words for real, words in credentials if real not in named]:
                    return CREDENTIAL.at(entry.origin, "; ".join(first_few(found, _MOST_LISTED)))
                mounts.append(mount)
            bundle = Bundle(mounts, repositories, is_writable, image)
            _check_together(bundle)
        except _TooLarge as error:
            return TOO_LARGE.at(entry.origin, *error.args)
        except _Refused as error:
            return BAD_FILES.at(entry.origin, *error.args)
        except OSError as error:
            return BAD_FILES.at(entry.origin, f"cannot read {error.filename}: {error.strerror}")
        return bundle


def _read(mount_path: str, entry: FilesEntry) -> _Read:
    local, is_folder = entry.local, entry.local.is_dir()
    if is_folder:
        found = _listing(local, _Folder(local, entry.source.exclude).files())
    else:
        local.stat()
        found = _listing(local.parent, [(local.name, os.path.realpath(local))])
        if entry.source.exclude:
            raise _Refused(f"{local} is a file, so exclude would have no effect", "remove exclude")
        mount_path += local.name if mount_path.endswith("/") else ""
    _check_size({each.inner: each.status.st_size for each in found})
    files, credentials, root = [], [], local.absolute().as_posix()
    for inner, real, status in found:
        with open(real, "rb", buffering=0) as file:
            content = file.read()
        files.append(File(inner, content, bool(status.st_mode & stat.S_IXUSR)))
        # A link has two names, and either may give it away.
        if is_folder and (reason := credential_in({f"{root}/{inner}", real}, content)):
            credentials.append((real, f"{os.path.normpath(local / inner)} {reason}"))
    return _Read(Mount(posixpath.normpath(mount_path), tuple(files), is_folder), credentials)


def _listing(folder: Path, paths: Iterable[tuple[str, str]]) -> list[_Found]:
    """The files to ship, of which at most one is past the limit. `paths` has each one's inner and real path."""
    found = []
    for inner, real in paths:
        status = os.stat(real)
        if not stat.S_ISREG(status.st_mode):
            raise _Refused(f"{folder / inner} is not a regular file")
        if inner.startswith("..") or UNUSABLE_IN_NAME.search(inner):
            remedy = "rename it, or list it in `exclude`, where ? stands for any character"
            raise _Refused(f"Kubernetes cannot mount a file named {inner!r}", remedy)
        found.append(_Found(inner, real, status))
        if len(found) > limits.SHIPPED_FILES:
            break
    if not found:
        raise _Refused(
            f"{folder} holds no file to ship, once caches and what is ignored or excluded are left out"
        )
    return found


class _Folder:
    """The folder of one entry, less what is left out of it."""

    def __init__(self, root: Path, exclude: list[str]) -> None:
        self._root, self._real_root = root, root.resolve()
        self._ignores, self._exclude = GitIgnores(self._real_root), IgnoreRules(exclude)
        self._start = len(os.path.join(self._real_root, ""))
        #: By each real folder that is not left out, what it keeps, in the order of the names.
        self._kept: dict[str, list[os.DirEntry[str]]] = {}
        self._scan()

    def _scan(self) -> None:
        """Go down a level at a time, so that git is asked once for each level and repository, and not each folder."""
        level, count = [(str(self._real_root), self._real_root)], 0
        while level:
            by_repository: dict[Path, list[os.DirEntry[str]]] = defaultdict(list)
            for folder, base in level:
                self._kept[folder] = []
                with os.scandir(folder) as scan:
                    children = {entry.name: entry for entry in scan}
                if folder == str(self._real_root) or _MARKERS.isdisjoint(children):
                    wanted = [children[name] for name in sorted(children) if self._is_wanted(children[name])]
                    by_repository[Path(folder) if ".git" in children else base] += wanted
            level = []
            for base, entries in by_repository.items():
                ignored = self._ignores.among(base, entries) if entries else set()
                for entry in (each for each in entries if each.path not in ignored):
                    self._kept[entry.path[: -len(entry.name) - 1] or os.sep].append(entry)
                    if entry.is_dir(follow_symlinks=False):
                        level.append((entry.path, base))
                    else:
                        count += 1
            if count > limits.SHIPPED_FILES:
                raise _too_many(self._inner(entry.path) for kept in self._kept.values() for entry in kept)

    def _inner(self, real: str) -> str:
        return real[self._start :].replace(os.sep, "/")

    def _is_wanted(self, entry: os.DirEntry[str]) -> bool:
        # A link to a data folder may lead nowhere on this machine, or to where this user cannot look.
        is_folder = not os.path.isfile(entry.path) if entry.is_symlink() else entry.is_dir()
        return not (
            _any_of(_LEFT_OUT).match(entry.name)
            or self._exclude.ignores(self._inner(entry.path), is_folder=is_folder)
        )

    def files(self) -> Iterator[tuple[str, str]]:
        """Yield the inner and the real path of each file to ship: a folder's own by name, then those of its folders."""
        pending = [("", str(self._real_root))]
        while pending:
            prefix, folder = pending.pop()
            folders = []
            for entry in self._kept[folder]:
                inner = prefix + entry.name
                real = self._target(self._root / inner) if entry.is_symlink() else entry.path
                if real in self._kept:
                    folders.append((f"{inner}/", real))
                else:
                    yield inner, real
            pending += reversed(folders)

    def _target(self, link: Path) -> str:
        """Follow a link. One to anything that would not ship by itself is refused: that could be any file here."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self._real_root):
            remedy = "give its target an entry of its own, or list the link in `exclude`"
            raise _Refused(f"{link} links out of {self._root}", remedy)
        if any(parent.resolve() == target for parent in link.parents):
            raise _Refused(f"{link} links to a folder that holds it")
        if not target.exists():
            raise _Refused(f"{link} links to nothing")
        if all(entry.name != target.name for entry in self._kept.get(str(target.parent), ())):
            inner = target.relative_to(self._real_root)
            raise _Refused(f"{link} links to {inner}, which is left out", _LEAVE_OUT)
        return str(target)


def _too_many(paths: Iterable[str]) -> _TooLarge:
    folder, count = Counter(path.rpartition("/")[0] or "." for path in paths).most_common(1)[0]
    return _TooLarge(f"there are more than {limits.SHIPPED_FILES:,} files; the folder {folder} has {count:,}")


def _largest(sizes: Mapping[str, int]) -> str:
    listed = (f"{path} ({size:,} bytes)" for path, size in Counter(sizes).most_common(5))
    return f"the largest are {', '.join(listed)}"


def _check_size(sizes: Mapping[str, int]) -> None:
    """Refuse more files or bytes than are read. `sizes` is by path."""
    if len(sizes) > limits.SHIPPED_FILES:
        raise _too_many(sizes)
    if (total := sum(sizes.values())) > limits.SHIPPED_BYTES:
        raise _TooLarge(
            f"the files have {total:,} bytes, and {limits.SHIPPED_BYTES:,} fit; {_largest(sizes)}"
        )


def _check_together(bundle: Bundle) -> None:
    """Refuse the entries of a job if together they are too much to read, or too large once compressed."""
    if not bundle.is_packed:
        return
    sizes = {path: len(file.content) for mount in bundle.mounts for path, file in mount.by_path.items()}
    _check_size(sizes)
    if (size := len(bundle.packed)) > (most := limits.CONFIG_MAPS * limits.CONFIG_MAP_BYTES):
        raise _TooLarge(f"compressed, the files have {size:,} bytes, and {most:,} fit; {_largest(sizes)}")


def credential_in(paths: Collection[str], content: bytes) -> str | None:
    """Say why a file with these absolute paths is a credential, as a predicate; None if it is not plainly one."""
    if any(map(_is_named_as_credential, paths)):
        return "is a file of credentials"
    if any(each in content for each in _OF_PRIVATE_KEY) and _PRIVATE_KEY.search(
        content.decode(errors="replace")
    ):
        return "holds a private key"
    if len(content) <= _LONGEST_TOKEN and _token().fullmatch(content.decode(errors="replace").strip()):
        return "is an access token"
    if any(map(_is_settings, paths)):
        text = content.decode(errors="replace")
        return "sets a credential" if secrets.concealed_settings(text) != text else None
    return None


@cache
def _token() -> re.Pattern[str]:
    return re.compile("|".join(secrets.TOKEN_FORMS))


def _is_named_as_credential(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return bool(_any_of(_BY_NAME).match(name)) or path.endswith(_BY_PATH) or folder.endswith(_BY_FOLDER)


def _is_settings(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    is_named_for_secrets = _NAMED_FOR_SECRETS.fullmatch(name) and os.path.splitext(name)[1] in _DATA_SUFFIXES
    return bool(is_named_for_secrets or _any_of(_SETTINGS).match(name)) and not _SAMPLE.search(name)
