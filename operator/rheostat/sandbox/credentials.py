from rheostat.sandbox.workspace import create_identity as create_identity  # old name
from rheostat.sandbox.workspace import create_user as create_user  # old name
