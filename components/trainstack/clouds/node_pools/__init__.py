"""The inputs of the cloud resources that make a pool's nodes."""

from trainstack.clouds.node_pools.rules import RULES, findings

__all__ = ["RULES", "findings"]
