"""The inputs of the cloud resources that make a pool's nodes."""

from trainstack.render.node_pools.rules import RULES, findings

__all__ = ["RULES", "findings"]
