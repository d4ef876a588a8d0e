"""Plain manifests, from anyone: read them, join them, and run the same analysis as plan."""
