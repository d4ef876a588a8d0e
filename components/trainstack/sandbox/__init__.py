"""A local cluster of real programs, as plain processes on loopback."""

from .errors import SandboxError
from .lifecycle import Sandbox
from .pins import VERSIONS

__all__ = ["VERSIONS", "Sandbox", "SandboxError"]
