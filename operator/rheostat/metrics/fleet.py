from rheostat.metrics.targets import TargetSet as Fleet  # old name

__all__ = ["Fleet"]
