from rheostat.sandbox.components import Component as Component  # old name
from rheostat.sandbox.components import spawn as spawn  # old name
from rheostat.sandbox.components import tail as tail  # old name
