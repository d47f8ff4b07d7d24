from rheostat.api.base import RouterPort as RouterPort  # old name
from rheostat.api.dispatch_policy import RequestAddresses as RequestAddresses  # old name
from rheostat.api.scaling_window import WakeAddresses as WakeAddresses  # old name
