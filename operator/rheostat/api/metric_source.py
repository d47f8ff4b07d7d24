from rheostat.providers.builtin.router import RouterProvider as RouterProvider  # old name
from rheostat.providers.spec import MetricSource as MetricSource  # old name
from rheostat.providers.spec import MetricSourceSpec as MetricSourceSpec  # old name

__all__ = ["MetricSource", "MetricSourceSpec", "RouterProvider"]
