"""The one exception that the sandbox raises."""

from pathlib import Path


class SandboxError(Exception):
    """Something that the user can act on; the message is complete without a traceback."""


def failure(what: str, log: Path, lines: int = 20) -> SandboxError:
    """An error that shows the end of a program's log, where the cause usually is."""
    tail = log.read_text(errors="replace").splitlines()[-lines:]
    return SandboxError("\n".join([f"{what}. The end of {log}:", *(f"  {line[:400]}" for line in tail)]))
