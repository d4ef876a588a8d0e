"""Read a cluster's real pools, to write the `pools` section or to check one."""
