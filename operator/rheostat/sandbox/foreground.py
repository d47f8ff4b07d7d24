from rheostat.sandbox.sandbox import running as running  # old name
from rheostat.sandbox.sandbox import stay_up as stay_up  # old name
