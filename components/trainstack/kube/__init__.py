"""Kubernetes' own rules: YAML as kubectl reads it, quantities, requests, selectors, patches and schemas."""
