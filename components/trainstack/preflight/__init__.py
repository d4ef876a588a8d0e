"""Judge a job that is yet to be submitted against the cluster as it is.

Each module names what it needs of the cluster, and is given the answers. `new_jobs` fetches them.
"""
