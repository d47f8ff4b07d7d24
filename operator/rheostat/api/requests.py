from rheostat.api.dispatch_policy import PICKER as PICKER  # old name
from rheostat.api.dispatch_policy import PROXY as PROXY  # old name
from rheostat.api.dispatch_policy import QueueSettings as Queue  # old name
from rheostat.api.dispatch_policy import Requests as Requests  # old name

__all__ = ["PICKER", "PROXY", "Queue", "Requests"]
