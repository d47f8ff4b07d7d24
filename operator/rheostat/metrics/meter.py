from rheostat.metrics.sampler import Sampler as Meter  # old name

__all__ = ["Meter"]
