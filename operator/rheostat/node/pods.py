from rheostat.node.state import read_pod as read_pod  # old name
