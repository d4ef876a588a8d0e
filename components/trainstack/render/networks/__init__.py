"""Fast networks, by the name that machines and pools give them."""

from trainstack.core.pools import Network
from trainstack.render.networks import efa, gpudirect

NETWORKS: dict[str, Network] = {
    "efa": efa.NETWORK,
    "tcpx": gpudirect.TCPX,
    "tcpxo": gpudirect.TCPXO,
    "rdma": gpudirect.RDMA,
}
