"""The interface for your own resource plugins. docs/plugins.md is the guide."""

from rheostat.node.state import Amounts, Usage
from rheostat.plugins.interface import Allocations, Container, Node, Plugin, Pod

__all__ = ["Allocations", "Amounts", "Container", "Node", "Plugin", "Pod", "Usage"]
