from rheostat.metrics.merged import check_names as check_names  # old name

__all__ = ["check_names"]
