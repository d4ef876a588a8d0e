"""Turn checked manifests into a cluster file."""
