from rheostat.sandbox.components import HOST as HOST  # old name
from rheostat.sandbox.components import Reservations as Reservations  # old name
