"""A pool of like nodes."""

from typing import Unpack

import pulumi

from trainstack.args import PoolArgs
from trainstack.engine.arguments import Part
from trainstack.spec.cluster import PoolSpec


class GpuPool(pulumi.ComponentResource):
    """A pool of like nodes, with or without GPUs.

    Its node group is made once a Scheduler takes it.
    """

    name: str
    """The pool's name, as teams' quotas refer to it."""

    def __init__(
        self, name: str, *, opts: pulumi.ResourceOptions | None = None, **settings: Unpack[PoolArgs]
    ) -> None:
        """Check the pool's keys.

        :param name: The pool's name.
        :param opts: Pulumi's options. A cloud's provider among them makes the node group.
        :param settings: The keys of a pool in the cluster file.
        """
        self.name = name
        self._part = Part(PoolSpec, ("pools", name), settings, opts)
        super().__init__("trainstack:index:GpuPool", name, None, opts)
        self.register_outputs({})
