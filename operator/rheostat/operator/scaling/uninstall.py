from rheostat.operator.uninstall import WakeAllResult as Result  # old name
from rheostat.operator.uninstall import wake_all as wake_all  # old name

__all__ = ["Result", "wake_all"]
