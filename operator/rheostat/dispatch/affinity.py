from rheostat.dispatch.backends import digest as digest  # old name
from rheostat.dispatch.backends import preferred_backend as preferred  # old name

__all__ = ["digest", "preferred"]
