"""A local cluster of real programs, as plain processes on loopback. No container runs."""

from .errors import SandboxError
from .lifecycle import Sandbox
from .pins import VERSIONS

__all__ = ["VERSIONS", "Sandbox", "SandboxError"]
