from hypothesis import given
from hypothesis import strategies as st

from rheostat.api.base import Key
from rheostat.kube.routers import PORTS, Announcement, PodReference, tag
from rheostat.kube.services import ServicePort
from rheostat.operator.endpoints.objects import DesiredObjects, Endpoint, Slice
from rheostat.operator.endpoints.ports import REUSE_AFTER, PortAllocator
from rheostat.runtime.events import Subject

ONE = range(20000, 20001)


def test_a_stored_port_is_kept_unless_another_policy_has_it_or_it_is_no_router_port():
    ports = PortAllocator()
    assert ports.assign("a", ["80"], {"80": 20005}, 0, leading=True) == {"80": 20005}
    for uid, stored in (("restored copy", 20005), ("edited", 8080)):
        given_port = ports.assign(uid, ["80"], {"80": stored}, 0, leading=True)["80"]
        assert given_port in PORTS
        assert given_port != stored


def test_only_the_leader_gives_ports_and_it_keeps_one_that_is_not_stored_yet():
    ports = PortAllocator()
    assert ports.assign("a", ["80"], {}, 0, leading=False) == {}
    first = ports.assign("a", ["80"], {}, 0, leading=True)
    assert ports.assign("a", ["80"], {}, 1, leading=True) == first != {}
    assert ports.assign("a", ["80"], {}, 2, leading=False) == {}


def test_a_freed_port_is_not_given_again_at_once():
    ports = PortAllocator(ONE)
    ports.assign("a", ["80"], {}, 0, leading=True)
    ports.assign("a", [], {}, 10, leading=True)
    assert ports.assign("b", ["80"], {}, 9 + REUSE_AFTER, leading=True) == {}
    assert ports.assign("b", ["80"], {}, 10 + REUSE_AFTER, leading=True) == {"80": 20000}


@given(
    st.lists(
        st.tuples(
            st.sampled_from("abc"),
            st.sets(st.sampled_from("xy")),
            st.dictionaries(st.sampled_from("xy"), st.integers(20000, 20004)),
            st.booleans(),
        )
    )
)
def test_no_port_ever_has_two_purposes(steps):
    ports, held = PortAllocator(range(20000, 20004)), {}
    for number, (uid, names, stored, leading) in enumerate(steps):
        held[uid] = ports.assign(uid, sorted(names), stored, number * 400, leading=leading)
        every = [port for ports in held.values() for port in ports.values()]
        assert len(every) == len(set(every))


def test_a_dual_stack_service_gets_a_slice_per_family_and_none_lists_loopback():
    owner = Subject("rheostat.dev/v1alpha1", "ScalingWindow", Key("team", "app"), "0123456789")
    routers = [
        Announcement(addresses=addresses, ports={})
        for addresses in (("10.0.0.1", "fd00::1"), ("10.0.0.2",), ("127.0.0.1", "::1"))
    ]
    wanted = DesiredObjects(owner)
    wanted.lead_to(routers, 20001, "app", ServicePort("web", 80, 8000), ["IPv4", "IPv6"])
    assert {
        made.family: {endpoint.address: endpoint.ready for endpoint in made.endpoints}
        for made in wanted.slices.values()
    } == {
        "IPv4": {"10.0.0.1": True, "10.0.0.2": True},
        "IPv6": {"fd00::1": True},
    }
    assert all(Slice.read(made.body(name, owner)) == made for name, made in wanted.slices.items())


def test_a_slice_with_old_and_new_routers_reads_back_as_it_was_written():
    owner = Subject("rheostat.dev/v1alpha1", "ScalingWindow", Key("team", "app"), "0123456789")
    pod = PodReference(namespace="ops", name="router-a")
    routers = [
        Announcement(addresses=("10.0.0.1",), ports={}, pod=pod, node="worker-1"),
        Announcement(addresses=("10.0.0.2",), ports={}, draining=True),
    ]
    wanted = DesiredObjects(owner)
    wanted.lead_to(routers, 20001, "app", ServicePort("web", 80, 8000), ["IPv4"])
    ((name, made),) = wanted.slices.items()
    assert made.endpoints == (
        Endpoint("10.0.0.1", True, Key("ops", "router-a"), "worker-1"),
        Endpoint("10.0.0.2", False),
    )
    assert Slice.read(made.body(name, owner)) == made


def test_a_router_with_every_port_open_fits_in_a_lease():
    full = Announcement(addresses=("10.0.0.1",), ports=dict.fromkeys(PORTS, tag("f" * 36)))
    assert len(full.model_dump_json()) < 256 * 1024
