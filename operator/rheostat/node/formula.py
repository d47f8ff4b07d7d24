from rheostat.node.plugin import UNKNOWN as UNKNOWN  # old name
