"""What each cloud makes of a pool."""

from trainstack.render.clouds import eks, generic, gke
from trainstack.render.clouds.cloud import Cloud

CLOUDS: dict[str, Cloud] = {"eks": eks.CLOUD, "gke": gke.CLOUD, "generic": generic.CLOUD}
