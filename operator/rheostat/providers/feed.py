from rheostat.providers.registry import Subscription as Feed  # old name

__all__ = ["Feed"]
