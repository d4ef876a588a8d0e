"""What each cloud makes of a pool."""

from trainstack.clouds import eks, generic, gke
from trainstack.clouds.protocol import Cloud

CLOUDS: dict[str, Cloud] = {"eks": eks.CLOUD, "gke": gke.CLOUD, "generic": generic.CLOUD}
