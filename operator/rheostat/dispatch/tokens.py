from rheostat.dispatch.pods import DispatchToken as Token  # old name  # noqa
from rheostat.dispatch.pods import token_patch as patch  # old name  # noqa
