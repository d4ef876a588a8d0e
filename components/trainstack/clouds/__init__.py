"""The clouds. Each has a folder, which implements `protocol.Cloud`, and a line in CLOUDS."""

from trainstack.clouds.eks import Eks
from trainstack.clouds.generic import Generic
from trainstack.clouds.gke import Gke
from trainstack.clouds.pool import Network
from trainstack.clouds.protocol import Cloud

#: Discovery takes a node for the first cloud's that recognises it, and `generic` recognises any.
CLOUDS: dict[str, Cloud] = {"eks": Eks(), "gke": Gke(), "generic": Generic()}

#: Fast networks, by the name that machines and pools give them. A generic cluster may use any.
NETWORKS: dict[str, Network] = {each.name: each for cloud in CLOUDS.values() for each in cloud.networks}
