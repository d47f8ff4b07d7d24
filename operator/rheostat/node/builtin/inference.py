"""Implements the `inference` plugin."""

import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from rheostat.api.resource_plugin import Inference
from rheostat.api.status import Problem, Waiting
from rheostat.node import plugin
from rheostat.node.allocations import AllocationMap
from rheostat.node.plugin import BuiltinPlugin, FieldCompiler, ForecastRequest, PluginDecision
from rheostat.node.view import PER_NODE, NodeView

_MAX_SAMPLES = 240
_NO_ANSWER = Waiting(plugin.UNKNOWN, "the model server has not answered yet")


class InferencePlugin(BuiltinPlugin[Inference]):
    """Forecasts a value from its recent history, with a linear trend or with a model server."""

    forecasts = True

    def __init__(self, settings: Inference, fields: FieldCompiler) -> None:
        self._settings = settings
        self._of = fields.compile("of", settings.of, PER_NODE)
        self.claims = frozenset({f"the forecast {settings.name}"})

    def reset(self) -> None:
        self._history: deque[tuple[float, float]] = deque(maxlen=_MAX_SAMPLES)
        self._forecast: float | Problem = _NO_ANSWER

    def set_forecast(self, forecast: float | Problem) -> None:
        self._forecast = forecast

    def decide(self, view: NodeView, held: AllocationMap) -> PluginDecision:
        settings = self._settings
        try:
            value = self._of.number(view)
        except plugin.NoValue as error:
            self._forecast = _NO_ANSWER
            return PluginDecision(values={"of": None}, problem=error.problem)
        history = self._remember(view.now, value)
        request, forecast = None, self._forecast
        if settings.url is None:
            forecast = trend(history, settings.horizon)
        else:
            request = ForecastRequest(settings.url, settings.name, settings.horizon, history)
        decision = PluginDecision(forecast_request=request, values={"of": value})
        if isinstance(forecast, Problem):
            return replace(decision, problem=forecast)
        return replace(decision, forecasts={settings.name: forecast})

    def _remember(self, now: float, value: float) -> list[tuple[float, float]]:
        """Records a sample. Returns the history, thinned to a bounded size and ending with that sample."""
        history, span = self._history, 2 * self._settings.horizon
        while history and history[-1][0] >= now:
            history.pop()
        while history and history[0][0] < now - span:
            history.popleft()
        points = [*history, (now, value)]
        if not history or now - history[-1][0] >= span / _MAX_SAMPLES:
            history.append((now, value))
        return points[-_MAX_SAMPLES:]


def trend(history: Sequence[tuple[float, float]], horizon: float) -> float:
    """Extrapolates a least-squares line, but no further into the future than the history goes back."""
    now, latest = history[-1]
    if len(history) < 2:
        return latest
    values = [value for _, value in history]
    scale = max(map(abs, values)) or 1.0  # Scaling keeps the sums of squares finite.
    line = statistics.linear_regression([at - now for at, _ in history], [value / scale for value in values])
    forecast = (line.intercept + line.slope * min(horizon, now - history[0][0])) * scale
    return max(forecast, 0.0) if min(values) >= 0 else forecast
