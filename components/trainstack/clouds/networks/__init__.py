"""Fast networks, by the name that machines and pools give them."""

from trainstack.clouds.networks import efa, gpudirect
from trainstack.clouds.pool import Network

NETWORKS: dict[str, Network] = {
    "efa": efa.NETWORK,
    "tcpx": gpudirect.TCPX,
    "tcpxo": gpudirect.TCPXO,
    "rdma": gpudirect.RDMA,
}
