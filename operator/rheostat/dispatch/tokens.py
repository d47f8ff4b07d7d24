from rheostat.dispatch.pods import Token as Token  # old name
from rheostat.dispatch.pods import patch as patch  # old name
