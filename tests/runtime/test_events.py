from rheostat.api.base import Key
from rheostat.runtime.events import Deduplicator, Event, Subject


def event(message="m", uid="1"):
    return Event(Subject("v1", "Pod", Key("a", "b"), uid), "Reason", message, warning=False)


def test_repeats_are_written_once_a_minute_with_their_count():
    deduplicator = Deduplicator()
    written = [(now, series.count) for now in range(130) if (series := deduplicator.admit(event(), now))]
    assert written == [(0, 1), (60, 61), (120, 121)]


def test_a_noisy_object_spends_only_its_own_budget_which_refills():
    deduplicator = Deduplicator()
    assert sum(bool(deduplicator.admit(event(str(n)), 0)) for n in range(100)) == 25
    assert deduplicator.admit(event(uid="2"), 0)
    assert not deduplicator.admit(event("sooner"), 29)
    assert deduplicator.admit(event("later"), 30)
