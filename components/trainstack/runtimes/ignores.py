"""Which files of a folder git ignores, and which an `exclude` does."""

import os
import subprocess
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trainstack.spec.committed import git_environment

if TYPE_CHECKING:
    from pathspec import Pattern

#: Ends each pattern and each path. pathspec would let a folder's pattern match all that is below it, where
#: git judges each name by itself. No file's name has it.
_END = "\0"


class _Rule(NamedTuple):
    pattern: "Pattern"
    folders_only: bool


class IgnoreRules:
    """The lines of one .gitignore, or of an `exclude`."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._strongest_first = list(_parsed(reversed(lines))) if lines else []

    def ignores(self, path: str, *, is_folder: bool) -> bool | None:
        """Whether they ignore a path within their folder; None if no line speaks of it."""
        for rule in self._strongest_first:
            if (is_folder or not rule.folders_only) and rule.pattern.match_file(path + _END):
                return bool(rule.pattern.include)
        return None


def _parsed(lines: Iterable[str]) -> Iterator[_Rule]:
    from pathspec import GitIgnoreSpec

    for line in lines:
        text = line if line.endswith("\\ ") else line.rstrip(" ")
        glob = text.removesuffix("/")
        glob += "/*" if glob.endswith("/**") else ""
        # Git passes over a malformed pattern too.
        with suppress(ValueError):
            for pattern in GitIgnoreSpec.from_lines([glob + _END]).patterns if glob.lstrip("!") else ():
                yield _Rule(pattern, folders_only=text.endswith("/"))


class GitIgnores:
    """The rules for one entry of `files`. Its own folder was asked for, and so is never ignored.

    Git itself is asked, so tracked files, submodules and the user's settings count. Where it cannot answer,
    the same rules are read from the .gitignore files.
    """

    def __init__(self, root: Path) -> None:
        """`root` and all other paths here are absolute, and without links."""
        self._of_file: dict[Path, IgnoreRules] = {}
        self._of_folder: dict[str, list[tuple[str, IgnoreRules]]] = {}
        self._asks_git = _repository(root) is not None and _check_ignore(root, ["."]) == set()

    def among(self, base: Path, entries: Sequence[os.DirEntry[str]]) -> set[str]:
        """Return the paths of those entries that are ignored. Their folders are not.

        They lie below `base`, and in no other repository than it does.
        """
        start = len(os.path.join(base, ""))
        names = [entry.path[start:] for entry in entries]
        # With the index, git takes long for each path, so it is asked only about the few that a rule matches.
        ignored = _check_ignore(base, names, "--no-index") if self._asks_git else None
        if ignored:
            ignored = _check_ignore(base, ignored)
        if ignored is not None:
            return {os.path.join(base, name) for name in ignored}
        return {entry.path for entry in entries if self._is_ignored(entry)}

    def _is_ignored(self, entry: os.DirEntry[str]) -> bool:
        folder = os.path.dirname(entry.path)
        if folder not in self._of_folder:
            self._of_folder[folder] = list(self._rules(Path(folder)))
        is_folder = entry.is_dir(follow_symlinks=False)
        for base, rules in self._of_folder[folder]:
            inner = entry.path[len(base) :].replace(os.sep, "/")
            if (verdict := rules.ignores(inner, is_folder=is_folder)) is not None:
                return verdict
        return False

    def _rules(self, folder: Path) -> Iterator[tuple[str, IgnoreRules]]:
        """The files of rules that reach a folder, the strongest first, each after the folder that it is for.

        Outside a repository, as in an unpacked archive, every folder above counts.
        """
        top = _repository(folder)
        bases = [each for each in (folder, *folder.parents) if top is None or each.is_relative_to(top)]
        files = [(base, base / ".gitignore") for base in bases]
        files += [(top, top / ".git/info/exclude")] if top else []
        for base, file in files:
            if file.is_file():
                if file not in self._of_file:
                    # Decoded as file names are, since git compares bytes.
                    lines = file.read_bytes().removeprefix(BOM_UTF8).splitlines()
                    self._of_file[file] = IgnoreRules(list(map(os.fsdecode, lines)))
                yield os.path.join(base, ""), self._of_file[file]


def _repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _check_ignore(folder: Path, names: Collection[str], *options: str) -> set[str] | None:
    """Those of the names that git ignores; None if there is no git, or it will not read the repository."""
    try:
        result = subprocess.run(
            ["git", "-c", "core.fsmonitor=", "check-ignore", "--stdin", "-z", *options],
            # With ./ before it, a name that starts with a colon is no instruction to git.
            input=os.fsencode("".join(f"./{name}\0" for name in names)),
            cwd=folder,
            # By default it writes each answer by itself.
            env=git_environment() | {"GIT_FLUSH": "0"},
            capture_output=True,
        )
    except OSError:
        return None
    # It exits 1 if it ignores none.
    if result.returncode not in (0, 1):
        return None
    return {name.removeprefix("./") for name in os.fsdecode(result.stdout).split("\0") if name}
