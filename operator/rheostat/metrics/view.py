from rheostat.metrics.merged import MergedSources as View  # old name

__all__ = ["View"]
