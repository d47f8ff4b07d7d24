"""Forecasts a value from its recent history."""

import statistics
from collections import deque
from collections.abc import Sequence

from rheostat.api.resource_plugin import Inference
from rheostat.api.status import Problem, Waiting
from rheostat.node.allocations import Requests
from rheostat.node.plugin import UNKNOWN, Builtin, Decision, Fields, NoValue, Question
from rheostat.node.view import PER_NODE, View

_POINTS = 240
_UNASKED = Waiting(UNKNOWN, "the model server has not answered yet")


class InferencePlugin(Builtin[Inference]):
    forecasts = True

    def __init__(self, settings: Inference, fields: Fields) -> None:
        self._settings = settings
        self._of = fields.compile("of", settings.of, PER_NODE)
        self.claims = frozenset({f"the forecast {settings.name}"})
        self.reset()

    def reset(self) -> None:
        self._history: deque[tuple[float, float]] = deque(maxlen=_POINTS)
        self._answer: float | Problem = _UNASKED

    def answered(self, answer: float | Problem) -> None:
        self._answer = answer

    def decide(self, view: View, held: Requests) -> Decision:
        settings = self._settings
        try:
            value = self._of.number(view)
        except NoValue as error:
            self._answer = _UNASKED
            return Decision(figures={"of": None}, trouble=error.problem)
        history = self._remember(view.now, value)
        if settings.url is not None:
            question = Question(settings.url, settings.name, settings.horizon, history)
            if isinstance(self._answer, Problem):
                return Decision(question=question, figures={"of": value}, trouble=self._answer)
            return Decision(forecasts={settings.name: self._answer}, question=question, figures={"of": value})
        return Decision(forecasts={settings.name: trend(history, settings.horizon)}, figures={"of": value})

    def _remember(self, now: float, value: float) -> list[tuple[float, float]]:
        """Returns the history, thinned to a bounded number of points, and always ending with this one."""
        history, span = self._history, 2 * self._settings.horizon
        while history and history[-1][0] >= now:
            history.pop()
        while history and history[0][0] < now - span:
            history.popleft()
        points = [*history, (now, value)]
        if not history or now - history[-1][0] >= span / _POINTS:
            history.append((now, value))
        return points[-_POINTS:]


def trend(history: Sequence[tuple[float, float]], horizon: float) -> float:
    """A least-squares line, followed no further ahead than the history goes back."""
    now, latest = history[-1]
    if len(history) < 2:
        return latest
    values = [value for _, value in history]
    scale = max(map(abs, values)) or 1.0  # Keeps the sums of squares finite.
    line = statistics.linear_regression([at - now for at, _ in history], [each / scale for each in values])
    forecast = (line.intercept + line.slope * min(horizon, now - history[0][0])) * scale
    return max(forecast, 0.0) if min(values) >= 0 else forecast
