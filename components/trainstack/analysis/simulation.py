"""A cluster's quota and nodes over time, as jobs are admitted and end."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainstack.kube.packing import Nodes, Placement
from trainstack.kube.placement import Demand
from trainstack.schedulers.queues import Answer, Granted, Queues, Waits


@dataclass(frozen=True, slots=True)
class Admitted:
    """What a running job holds."""

    grants: list[tuple[Queues, Granted]]
    placement: Placement


class Simulation:
    """Admits jobs to a cluster's quota and nodes, and releases them again."""

    def __init__(self) -> None:
        self.nodes = Nodes()

    def admit(self, answers: Sequence[tuple[Queues, Answer]], training: Sequence[Demand]) -> Admitted | Waits:
        """Start a job that fits, if its queues have just granted it and the nodes have room now."""
        grants = []
        for queues, answer in answers:
            if isinstance(answer, Waits):
                return answer
            assert isinstance(answer, Granted), "a job that is refused or undecided does not fit"
            grants.append((queues, answer))
        placement = self.nodes.place(training)
        if placement is None:
            return Waits("its nodes are in use")
        for queues, granted in grants:
            queues.hold(granted)
        return Admitted(grants, placement)

    def release(self, admitted: Admitted) -> None:
        """End a job, so that later ones can have its quota and its nodes."""
        for queues, granted in admitted.grants:
            queues.release(granted)
        self.nodes.release(admitted.placement)
