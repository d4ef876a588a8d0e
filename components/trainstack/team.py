"""A team: a namespace and a share of the pools."""

from typing import Unpack

import pulumi

from trainstack.args import TeamArgs
from trainstack.engine.arguments import Part
from trainstack.spec.cluster import TeamSpec


class Team(pulumi.ComponentResource):
    """A namespace and a share of the pools.

    Its objects are made once a Scheduler takes it.
    """

    name: str
    """The team's name."""
    namespace: str
    """The team's namespace."""

    def __init__(
        self, name: str, *, opts: pulumi.ResourceOptions | None = None, **settings: Unpack[TeamArgs]
    ) -> None:
        """Check the team's keys.

        :param name: The team's name, and by default its namespace's.
        :param opts: Pulumi's options.
        :param settings: The keys of a team in the cluster file.
        """
        self._part = Part(TeamSpec, ("teams", name), settings, opts)
        self._namespace_name: pulumi.Output[str] | None = None
        self.name, self.namespace = name, self._part.spec.namespace or name
        super().__init__("trainstack:index:Team", name, None, opts)
        self.register_outputs({})

    @property
    def namespace_name(self) -> pulumi.Output[str]:
        """The team's namespace.

        A resource that takes it depends on the Namespace.
        """
        if self._namespace_name is None:
            raise pulumi.RunError(f"team {self.name} has no namespace yet; pass it to a Scheduler first")
        return self._namespace_name
