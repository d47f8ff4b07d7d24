from rheostat.kube.leases import Heartbeat, Lease, Liveness

ABSENT = Heartbeat(None, 0)


def lease(renewed, holder="pod-1_a3f", uid="1", duration=15):
    return Lease(uid, holder, renewed, duration)


def test_a_lease_seen_for_the_first_time_is_undecided_until_it_expires():
    heartbeat = ABSENT.after(lease("2999-01-01T00:00:00Z"), 100)
    assert [heartbeat.state(now) for now in (100, 114.9, 115)] == [
        Liveness.UNDECIDED,
        Liveness.UNDECIDED,
        Liveness.DEAD,
    ]


def test_a_renewal_counts_from_when_it_was_seen_whatever_time_it_names():
    heartbeat = ABSENT.after(lease("1999-01-01T00:00:00Z"), 0).after(lease("1999-01-01T00:00:02Z"), 100)
    assert [heartbeat.state(now) for now in (100, 114.9, 115)] == [
        Liveness.LIVE,
        Liveness.LIVE,
        Liveness.DEAD,
    ]


def test_another_change_is_no_renewal():
    heartbeat = ABSENT.after(lease("1"), 0).after(lease("2"), 1).after(lease("2", holder="other"), 14)
    assert heartbeat.state(16) is Liveness.DEAD


def test_a_lease_that_is_given_up_or_deleted_is_dead_at_once():
    live = ABSENT.after(lease("1"), 0).after(lease("2"), 1)
    assert live.after(lease("3", holder=""), 2).state(2) is Liveness.DEAD
    assert live.after(None, 2).state(2) is Liveness.DEAD


def test_a_lease_that_is_made_again_is_seen_for_the_first_time():
    live = ABSENT.after(lease("1"), 0).after(lease("2"), 1)
    assert live.after(lease("3", uid="2"), 2).state(2) is Liveness.UNDECIDED


def test_the_holder_names_its_pod():
    assert lease("1").host == "pod-1"
