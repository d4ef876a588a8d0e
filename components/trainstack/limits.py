"""How much input is accepted. All are far above real use, and docs/limits.md lists them."""

FILE_BYTES = 64 * 2**20
FILES = 20_000
NESTING = 100
#: Values in all the files of one run, with every alias expanded.
VALUES = 5_000_000
#: Jobs of one cluster, with every sweep expanded.
JOBS = 100_000
#: Jobs of one sweep.
SWEEP_JOBS = 10_000
#: Volumes of one job, with a sweep's workspaces counted one by one.
VOLUMES = 256
#: Pools, teams or runtimes of one cluster.
DECLARATIONS = 1_000
#: Pools in one runtime's list.
FALLBACK_POOLS = 16
POOL_NODES = 100_000
#: Nodes of all pools.
NODES = 1_000_000
#: Teams x pools x kinds of resource in the pools: each team has a quota of each in each.
QUOTAS = 250_000
#: Teams x runtimes: each team may get a copy of each.
TEAM_RUNTIMES = 50_000
#: The manifests as JSON, with a runtime counted again for each team and each job.
MANIFEST_BYTES = 160 * 2**20
#: For `check`: Nodes, queues and their like x the ways in which overlays define them.
OVERLAY_OBJECTS = 1_000_000
REPLICATED_JOBS = 100
INT32 = 2**31 - 1
#: The local `files` of one job, as they are read.
SHIPPED_BYTES = 32_000_000
SHIPPED_FILES = 20_000
#: Up to these they are mounted as they are, from one ConfigMap. That holds 1 MiB, and the runtime lists each file.
CONFIG_MAP_BYTES = 1_000_000
CONFIG_MAP_FILES = 1_000
#: More are compressed, into at most so many ConfigMaps.
CONFIG_MAPS = 4
#: Characters of `setup`. Linux passes at most 128 KiB in a variable.
SETUP_CHARACTERS = 30_000
