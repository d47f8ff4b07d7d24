"""Defines the public interface for writing your own resource plugin. The guide is docs/plugins.md."""

from rheostat.node.state import Amounts, Usage
from rheostat.plugins.interface import Allocations, Container, Node, Plugin, Pod

__all__ = ["Allocations", "Amounts", "Container", "Node", "Plugin", "Pod", "Usage"]
