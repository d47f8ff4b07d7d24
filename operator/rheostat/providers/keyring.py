from rheostat.providers.auth import ANONYMOUS as ANONYMOUS  # old name

__all__ = ["ANONYMOUS"]
