"""Read the local files and folders that `files` names, less what git ignores, and refuse plain credentials."""

import os
import posixpath
import re
import stat
import subprocess
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple

from trainstack import limits, secrets
from trainstack.findings import Finding, KeyPath, Rule, first_few
from trainstack.runtimes.files import Bundle, File, Mount
from trainstack.spec.committed import git_environment

if TYPE_CHECKING:
    from pathspec import Pattern


#: Ends each pattern and each path. pathspec would let a folder's pattern match all that is below it, where
#: git judges each name by itself. No file's name has it.
_END = "\0"
BAD_FILES = Rule(
    "files-unreadable",
    "error",
    "An entry of `files` names nothing that can be shipped.",
    "correct the path; it is relative to the file that names it",
)
TOO_LARGE = Rule(
    "files-too-large",
    "error",
    "The files do not fit in a ConfigMap.",
    "put large files in the image, on a volume or behind an initializer",
)
_LEAVE_OUT = "move it out of the folder, or list it in .gitignore and do not track it; to ship it, give it an entry of its own"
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
    *(".aws/credentials", ".aws/sso/cache/*", ".kube/config", ".docker/config.json", "kaggle.json"),
    *("huggingface/token", "huggingface/stored_tokens", "application_default_credentials.json"),
)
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


class _Rule(NamedTuple):
    pattern: "Pattern"
    folders_only: bool


class GitIgnores:
    """The rules for one entry of `files`. Its own folder was asked for, and so is never ignored.

    Git itself is asked, so tracked files, submodules and the user's settings count. Where it cannot answer,
    the same rules are read from the .gitignore files.
    """

    def __init__(self, root: Path) -> None:
        """`root` and all other paths here are absolute, and without links."""
        self._specs: dict[Path, list[_Rule]] = {}
        self._asks_git = _repository(root) is not None and _check_ignore(root, ["."]) == set()

    def among(self, folder: Path, names: Collection[str]) -> set[str]:
        """Return those of a folder's children that are ignored. The folder itself is not."""
        ignored = _check_ignore(folder, names) if self._asks_git else None
        if ignored is not None:
            return ignored
        rules = list(self._rules(folder))
        return {name for name in names if rules and _is_ignored(folder / name, rules)}

    def _rules(self, folder: Path) -> Iterator[tuple[Path, list[_Rule]]]:
        """The files of rules that reach a folder, the strongest first, each after the folder that it is for.

        Outside a repository, as in an unpacked archive, every folder above counts.
        """
        top = _repository(folder)
        bases = [each for each in (folder, *folder.parents) if top is None or each.is_relative_to(top)]
        files = [(base, base / ".gitignore") for base in bases]
        files += [(top, top / ".git/info/exclude")] if top else []
        for base, file in files:
            if file.is_file():
                if file not in self._specs:
                    self._specs[file] = list(_read(file))
                yield base, self._specs[file]


def _read(file: Path) -> Iterator[_Rule]:
    """A file's rules, the strongest first."""
    from pathspec import GitIgnoreSpec

    # Decoded as file names are, since git compares bytes.
    for line in map(os.fsdecode, reversed(file.read_bytes().removeprefix(BOM_UTF8).splitlines())):
        text = line if line.endswith("\\ ") else line.rstrip(" ")
        glob = text.removesuffix("/")
        glob += "/*" if glob.endswith("/**") else ""
        # Git passes over a malformed pattern too.
        with suppress(ValueError):
            for pattern in GitIgnoreSpec.from_lines([glob + _END]).patterns if glob.lstrip("!") else ():
                yield _Rule(pattern, folders_only=text.endswith("/"))


def _repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _is_ignored(path: Path, rules: list[tuple[Path, list[_Rule]]]) -> bool:
    is_folder = path.is_dir() and not path.is_symlink()
    for base, of_file in rules:
        inner = path.relative_to(base).as_posix() + _END
        for rule in of_file:
            if (is_folder or not rule.folders_only) and rule.pattern.match_file(inner):
                return bool(rule.pattern.include)
    return False


def _check_ignore(folder: Path, names: Collection[str]) -> set[str] | None:
    """Those of the names that git ignores; None if there is no git, or it will not read the repository."""
    try:
        result = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "check-ignore", "--stdin", "-z"],
            # With ./ before it, a name that starts with a colon is no instruction to git.
            input=os.fsencode("".join(f"./{name}\0" for name in names)),
            cwd=folder,
            env=git_environment(),
            capture_output=True,
        )
    except OSError:
        return None
    # It exits 1 if it ignores none.
    if result.returncode not in (0, 1):
        return None
    return {name.removeprefix("./") for name in os.fsdecode(result.stdout).split("\0") if name}


class FilesEntry(NamedTuple):
    """One entry of `files`, with where it was written."""

    local: Path
    origin: KeyPath


class _Refused(Exception):
    """Why a file or folder cannot be shipped, and perhaps the remedy."""


class _Found(NamedTuple):
    inner: str
    local: Path
    status: os.stat_result


class LocalFiles:
    """Reads each set of entries once, however many jobs name it."""

    def __init__(self) -> None:
        self._bundles: dict[tuple[tuple[str, Path], ...], Bundle] = {}
        #: By the entries with their origins, which the jobs of a sweep share.
        self._refusals: dict[object, Finding] = {}

    def bundle(self, entries: Mapping[str, FilesEntry]) -> Bundle | Finding:
        """The files by mount path, or why they cannot be shipped."""
        key = tuple((mount_path, entry.local) for mount_path, entry in entries.items())
        if key not in self._bundles:
            refusal_key = (key, tuple(entry.origin for entry in entries.values()))
            result = self._refusals.get(refusal_key) or _bundle(entries)
            if isinstance(result, Finding):
                self._refusals[refusal_key] = result
                return result
            self._bundles[key] = result
        return self._bundles[key]


def _bundle(entries: Mapping[str, FilesEntry]) -> Bundle | Finding:
    found: dict[str, list[_Found]] = {}
    try:
        for mount_path, entry in entries.items():
            found[mount_path] = _listing(entry.local)
            if excess := _excess([each for listed in found.values() for each in listed]):
                return TOO_LARGE.at(entry.origin, excess)
        mounts, named = [], {Path(os.path.realpath(entry.local)) for entry in entries.values()}
        for mount_path, entry in entries.items():
            mounts.append(_mount(mount_path, entry.local, found[mount_path]))
            if refusal := _credentials(entry, mounts[-1], named):
                return refusal
    except _Refused as error:
        return BAD_FILES.at(entry.origin, *error.args)
    except OSError as error:
        return BAD_FILES.at(entry.origin, f"cannot read {error.filename}: {error.strerror}")
    return Bundle(mounts)


def _mount(mount_path: str, local: Path, found: list[_Found]) -> Mount:
    files = tuple(File(f.inner, f.local.read_bytes(), bool(f.status.st_mode & stat.S_IXUSR)) for f in found)
    if not local.is_dir() and mount_path.endswith("/"):
        mount_path += local.name
    return Mount(posixpath.normpath(mount_path), files, local.is_dir())


def _listing(local: Path) -> list[_Found]:
    """The files to ship, of which at most one is past the limit."""
    found = []
    paths = _Folder(local).files() if local.is_dir() else [local]
    for path in paths:
        inner = path.name if path == local else path.relative_to(local).as_posix()
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _Refused(f"{path} is not a regular file")
        if inner.startswith("..") or not inner.isprintable():
            raise _Refused(f"Kubernetes cannot mount a file named {inner!r}")
        found.append(_Found(inner, path, status))
        if len(found) > limits.SHIPPED_FILES:
            break
    if not found:
        raise _Refused(f"{local} holds no file to ship, once caches and what git ignores are left out")
    return found


class _Folder:
    """The folder of one entry, less what is left out of it."""

    def __init__(self, root: Path) -> None:
        self._root, self._real_root = root, root.resolve()
        self._ignores = GitIgnores(self._real_root)
        self._children: dict[Path, list[str]] = {}

    def files(self) -> Iterator[Path]:
        """Yield the files to ship: a folder's own by name, and then those of its folders."""
        pending = [self._root]
        while pending:
            folder = pending.pop()
            paths = [folder / name for name in self._kept(folder.resolve())]
            for link in filter(Path.is_symlink, paths):
                self._check_link(link)
            yield from (path for path in paths if not path.is_dir())
            pending += filter(Path.is_dir, reversed(paths))

    def _kept(self, real_folder: Path) -> list[str]:
        if real_folder not in self._children:
            names = os.listdir(real_folder)
            if real_folder != self._real_root and _MARKERS.intersection(names):
                names = []
            wanted = {name for name in names if not any(fnmatch(name, each) for each in _LEFT_OUT)}
            self._children[real_folder] = sorted(wanted and wanted - self._ignores.among(real_folder, wanted))
        return self._children[real_folder]

    def _check_link(self, link: Path) -> None:
        """Refuse a link to anything that would not ship by itself, which could be any file of this machine."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self._real_root):
            raise _Refused(f"{link} links out of {self._root}; give its target an entry of its own")
        if any(parent.resolve() == target for parent in link.parents):
            raise _Refused(f"{link} links to a folder that holds it")
        if not target.exists():
            raise _Refused(f"{link} links to nothing")
        inner = target.relative_to(self._real_root)
        for step in (*reversed(inner.parents[:-1]), inner):
            if step.name not in self._kept(self._real_root / step.parent):
                raise _Refused(f"{link} links to {inner}, which is left out", _LEAVE_OUT)


def _credentials(entry: FilesEntry, mount: Mount, named: Collection[Path]) -> Finding | None:
    """Refuse the credentials in a folder. `named` are the files that have an entry of their own."""
    found = []
    for file in mount.files if mount.is_folder else ():
        local = entry.local / file.path
        real = local.resolve()
        # A link has two names, and either may give it away.
        reasons = (credential_in(each, file.content) for each in dict.fromkeys([local.absolute(), real]))
        if real not in named and (reason := next(filter(None, reasons), None)):
            found.append(f"{os.path.normpath(local)} {reason}")
    return CREDENTIAL.at(entry.origin, "; ".join(first_few(found, _MOST_LISTED))) if found else None


def _excess(found: list[_Found]) -> str | None:
    """What is too much about the files, with the largest of them."""
    total = sum(each.status.st_size for each in found)
    if len(found) <= limits.SHIPPED_FILES and total <= limits.SHIPPED_BYTES:
        return None
    largest = sorted(found, key=lambda each: -each.status.st_size)[:5]
    listed = ", ".join(f"{os.path.normpath(each.local)} ({each.status.st_size:,} bytes)" for each in largest)
    if len(found) > limits.SHIPPED_FILES:
        return f"there are more than {limits.SHIPPED_FILES:,} files; the largest of those read are {listed}"
    return f"the files have {total:,} bytes, and {limits.SHIPPED_BYTES:,} fit; the largest are {listed}"


def credential_in(path: PurePath, content: bytes) -> str | None:
    """Say why a file is a credential, as a predicate; None if it is not plainly one."""
    if any(map(path.match, _BY_NAME)):
        return "is a file of credentials"
    text = content.decode(errors="replace")
    if _PRIVATE_KEY.search(text):
        return "holds a private key"
    if any(re.fullmatch(form, text.strip()) for form in secrets.TOKEN_FORMS):
        return "is an access token"
    if _is_settings(path) and secrets.concealed_settings(text) != text:
        return "sets a credential"
    return None


def _is_settings(path: PurePath) -> bool:
    name = path.name.lower()
    is_named_for_secrets = path.suffix.lower() in _DATA_SUFFIXES and _NAMED_FOR_SECRETS.fullmatch(name)
    return bool(
        is_named_for_secrets or any(fnmatch(name, each) for each in _SETTINGS)
    ) and not _SAMPLE.search(name)
