"""From a spec to plain manifests. Pure, like core."""
