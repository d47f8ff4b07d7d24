from rheostat.node.arbiter import Board as Board  # old name
from rheostat.node.arbiter import Round as Round  # old name
