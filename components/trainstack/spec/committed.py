"""A cluster file as it was before a pull request, from git."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


class GitError(Exception):
    """The checkout cannot tell what the pull request changes."""


def _git(folder: Path, *words: str) -> str:
    result = subprocess.run(["git", *words], cwd=folder, capture_output=True)
    if result.returncode:
        raise GitError(f"git {words[0]} failed: {os.fsdecode(result.stderr).strip() or 'no such history'}")
    return os.fsdecode(result.stdout).removesuffix("\n")


def base_commit(folder: Path, base: str, head: str) -> str:
    """Find the commit that differs from the checkout by just the pull request, whose ends are given."""
    parents = _git(folder, "rev-parse", "HEAD^@").split()
    if parents[1:] == [head]:
        # GitHub's trial merge. It may stand on a later commit of the base branch than the event names.
        return parents[0]
    if _git(folder, "merge-base", "HEAD", head) != head:
        raise GitError("the checkout does not have the pull request's changes")
    return _git(folder, "merge-base", "HEAD", base)


def fork_point(folder: Path, ref: str) -> str:
    """Find the commit at which the checkout left a branch, which a pull request into it would stand on."""
    return _git(folder, "merge-base", "--end-of-options", "HEAD", ref)


@contextmanager
def earlier_version(file: Path, commit: str) -> Iterator[tuple[Path, Path]]:
    """Check a commit out, and yield its top folder and the file in it: an empty one if the file is new.

    It is the whole tree, so that the file's includes and `files` are the earlier ones too.
    """
    top = Path(_git(file.parent, "rev-parse", "--show-toplevel"))
    name = _git(file.parent, "rev-parse", "--show-prefix") + file.name
    fields = _git(top, "diff", "--name-status", "-z", "--find-renames", "--diff-filter=R", commit).split("\0")
    earlier_names = dict(zip(fields[2::3], fields[1::3], strict=True))
    with TemporaryDirectory() as temporary:
        tree = Path(temporary, "base")
        _git(top, "worktree", "add", "--detach", str(tree), commit)
        try:
            earlier = tree / earlier_names.get(name, name)
            yield tree, earlier if earlier.exists() else Path(os.devnull)
        finally:
            _git(top, "worktree", "remove", "--force", str(tree))
