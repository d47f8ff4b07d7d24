from rheostat.dispatch.backends import TARGET as TARGET  # old name
from rheostat.dispatch.backends import Backend as Target  # old name
from rheostat.dispatch.backends import BackendPool as Pool  # old name
from rheostat.dispatch.backends import Reservation as Reservation  # old name

__all__ = ["TARGET", "Pool", "Reservation", "Target"]
