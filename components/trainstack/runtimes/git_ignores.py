"""Which files of a folder git ignores.

Git itself is asked, so tracked files, submodules and the user's settings count. Where it cannot answer,
the same rules are read from the .gitignore files.
"""

import os
import subprocess
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import Pattern

#: A git hook sets these for its own folder, and they would mislead git in any other.
_OF_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
#: Ends each pattern and each path. pathspec would let a folder's pattern match all that is below it, where
#: git judges each name by itself. No file's name has it.
_END = "\0"


class _Rule(NamedTuple):
    pattern: "Pattern"
    folders_only: bool


class GitIgnores:
    """The rules for one entry of `files`. Its own folder was asked for, and so is never ignored."""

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
            env={name: value for name, value in os.environ.items() if name not in _OF_HOOKS},
            capture_output=True,
        )
    except OSError:
        return None
    # It exits 1 if it ignores none.
    if result.returncode not in (0, 1):
        return None
    return {name.removeprefix("./") for name in os.fsdecode(result.stdout).split("\0") if name}
