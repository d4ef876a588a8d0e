"""A cluster file as it was before a pull request, from git."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from trainstack.limits import SHIPPED_BYTES

#: A git hook sets these for its own folder, and they would mislead git in any other.
_OF_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_SUBMODULE_MODE = "160000"
_IN_LFS = ":(attr:filter=lfs)"


class GitError(Exception):
    """The checkout cannot tell what the pull request changes."""


def git_environment() -> dict[str, str]:
    """The variables for a git that is to go by the folder that it runs in."""
    return {name: value for name, value in os.environ.items() if name not in _OF_HOOKS}


def _git(folder: Path, *words: str) -> str:
    # A temporary checkout runs no hook and downloads nothing: a workflow has no credentials for that.
    command = ["git", "-c", f"core.hooksPath={os.devnull}", *words]
    env = git_environment() | {"GIT_LFS_SKIP_SMUDGE": "1"}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True)
    if result.returncode:
        raise GitError(f"git {words[0]} failed: {os.fsdecode(result.stderr).strip() or 'no such history'}")
    return os.fsdecode(result.stdout).removesuffix("\n")


def is_ignored(path: Path) -> bool:
    """Whether git ignores a file or a folder. False outside a repository, and without git."""
    try:
        return bool(_git(path.parent, "-c", "core.fsmonitor=", "check-ignore", "--", f"./{path.name}"))
    except (GitError, OSError):
        return False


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


class Checkout(NamedTuple):
    """A commit's files, in a temporary folder."""

    top: Path
    #: The cluster file: an empty one if it is new.
    file: Path
    #: The submodules that are empty, as their local clones lack the commit's version of them.
    lacking: list[Path]


@contextmanager
def earlier_version(file: Path, commit: str) -> Iterator[Checkout]:
    """Check a commit out, from what is on this machine.

    It is the whole tree, so that the file's includes and `files` are the earlier ones too.
    """
    top = Path(_git(file.parent, "rev-parse", "--show-toplevel"))
    name = _git(file.parent, "rev-parse", "--show-prefix") + file.name
    fields = _git(top, "diff", "--name-status", "-z", "--find-renames", "--diff-filter=R", commit).split("\0")
    earlier_names = dict(zip(fields[2::3], fields[1::3], strict=True))
    with TemporaryDirectory() as temporary, ExitStack() as cleanup:
        tree = Path(temporary, "base")
        lacking = [each.relative_to(tree) for each in _check_out(top, commit, tree, cleanup)]
        earlier = tree / earlier_names.get(name, name)
        yield Checkout(tree, earlier if earlier.exists() else Path(os.devnull), lacking)


def _check_out(repository: Path, commit: str, tree: Path, cleanup: ExitStack) -> list[Path]:
    """Fill a folder with a commit, and with the submodules that the repository has checked out.

    Returns the folders of those whose commit is not there.
    """
    _git(repository, "worktree", "add", "--detach", str(tree), commit)
    cleanup.callback(_git, repository, "worktree", "remove", "--force", str(tree))
    _copy_unchanged_lfs_files(repository, commit, tree)
    lacking = []
    for entry in _git(tree, "ls-tree", "-r", "-d", "-z", commit).split("\0"):
        described, _, path = entry.partition("\t")
        if described.startswith(_SUBMODULE_MODE) and (repository / path / ".git").exists():
            pinned = described.split()[2]
            if _git(repository / path, "rev-list", "--ignore-missing", "--no-walk", pinned):
                lacking += _check_out(repository / path, pinned, tree / path, cleanup)
            else:
                lacking.append(tree / path)
    return lacking


def _copy_unchanged_lfs_files(repository: Path, commit: str, tree: Path) -> None:
    """Give the tree the working copy of each unchanged file of Git LFS, or its pointer would pass for an edit."""
    if pointers := _git(tree, "ls-files", "-z", "--", _IN_LFS):
        changed = _git(repository, "diff", "--name-only", "--no-renames", "-z", commit).split("\0")
        for name in set(pointers.split("\0")) - {*changed, ""}:
            working = repository / name
            # No plan reads a larger file.
            if working.is_file() and not working.is_symlink() and working.stat().st_size <= SHIPPED_BYTES:
                shutil.copyfile(working, tree / name)
