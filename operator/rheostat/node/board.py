from rheostat.node.arbiter import Arbiter as Board  # old name
from rheostat.node.arbiter import NodeDecision as Round  # old name

__all__ = ["Board", "Round"]  # old name
