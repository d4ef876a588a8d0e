"""Runs pods' containers as local processes in Linux namespaces, without Docker or root."""
