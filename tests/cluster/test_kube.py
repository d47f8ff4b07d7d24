"""The client, the informer and leadership, in this process, against the real API server."""

import asyncio
import contextlib

import pytest

from rheostat.api.base import Key
from rheostat.api.selectors import LabelSelector
from rheostat.kube.client import ApiError, Client, NotLeader
from rheostat.kube.credentials import Credentials
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.pods import Pods
from rheostat.kube.resources import LEASES, Collection
from rheostat.runtime.clock import Clock
from rheostat.runtime.leadership import Leadership
from tests.support.api_proxy import ApiProxy
from tests.support.waiting import eventually_async
from tests.support.workloads import pod

CONFIG_MAPS = Collection("v1", "configmaps")
GATED = {"schedulingGates": [{"name": "example.com/never"}]}


def config_map(name, value):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}


@pytest.fixture
def proxy(cluster, tmp_path):
    with ApiProxy(cluster.kubeconfig, tmp_path / "kubeconfig") as started:
        yield started


@pytest.fixture
async def client(proxy):
    async with Client(await Credentials.load(str(proxy.kubeconfig))) as opened:
        yield opened


@pytest.fixture
async def values(client, namespace):
    informer = Informer(
        ListWatch(client, CONFIG_MAPS, namespaces=[namespace.name]), lambda body: body["data"].get("value")
    )
    await informer.start().synced.wait()
    yield informer
    informer.stop()


@contextlib.asynccontextmanager
async def competing(client, namespace, duration):
    leadership = Leadership(client, Key(namespace.name, "leader"), duration, Clock())
    task = asyncio.create_task(leadership.run())
    try:
        yield leadership
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_a_throttled_request_is_sent_again(client, proxy, namespace):
    proxy.refuse_next(429, "configmaps")
    await client.create(CONFIG_MAPS.path(namespace.name), config_map("a", "1"))
    assert proxy.refusals_left == 0
    assert namespace.get("ConfigMap", "a")["data"] == {"value": "1"}


async def test_a_collection_is_counted_without_being_listed(client, namespace):
    path = Collection("v1", "secrets").path(namespace.name)
    for number in range(4):
        assert await client.count(path) == number
        await client.create(path, {"metadata": {"name": f"secret-{number}"}})


async def test_a_gated_client_reads_but_sends_no_write(client, proxy, namespace):
    standby = client.gated(lambda _: 0)
    with pytest.raises(NotLeader):
        await standby.create(CONFIG_MAPS.path(namespace.name), config_map("a", "1"))
    assert await standby.find(CONFIG_MAPS.path(namespace.name, "a")) is None
    assert proxy.writes == []


async def test_a_name_stays_one_step_of_the_path(client, namespace):
    namespace.apply(config_map("a", "1"))
    with pytest.raises(ApiError):
        await client.get(CONFIG_MAPS.path(namespace.name, "a?x=../a"))


async def test_listeners_hear_only_of_changes_to_what_is_kept(values, namespace):
    heard = []
    values.listen(lambda key, old, new: heard.append((key.name, old, new)))
    namespace.apply(config_map("a", "1"))
    namespace.patch("ConfigMap", "a", {"metadata": {"labels": {"not": "kept"}}})
    namespace.apply(config_map("a", "2"))
    namespace.delete("ConfigMap", "a")
    await eventually_async(lambda: ("a", "2", None) in heard)
    assert heard == [("a", None, "1"), ("a", "1", "2"), ("a", "2", None)]


async def test_an_informer_catches_up_on_what_a_broken_watch_missed(values, proxy, namespace):
    namespace.apply(config_map("old", "1"))
    await eventually_async(lambda: values.items)
    with proxy.losing_events("configmaps"):
        namespace.delete("ConfigMap", "old")
        namespace.apply(config_map("new", "2"))
    await eventually_async(lambda: values.items == {Key(namespace.name, "new"): "2"})


async def test_selections_follow_labels_in_and_out(client, namespace):
    namespace.apply(pod("a", {"app": "x"}, GATED), pod("b", {"app": "y"}, GATED))
    pods = Pods(client, [namespace.name])
    await pods.informer.start().synced.wait()
    heard = []
    by_label = pods.select(
        namespace.name,
        LabelSelector(match_labels={"app": "x"}),
        lambda *change: heard.append([p and p.name for p in change]),
    )
    not_x = LabelSelector(match_expressions=[{"key": "app", "operator": "NotIn", "values": ["x"]}])
    by_expression = pods.select(namespace.name, not_x, lambda *_: None)
    assert (set(by_label.pods), set(by_expression.pods)) == ({"a"}, {"b"})

    namespace.patch("Pod", "a", {"metadata": {"labels": {"app": "y"}}})
    namespace.patch("Pod", "b", {"metadata": {"labels": {"app": "x"}}})
    await eventually_async(lambda: (set(by_label.pods), set(by_expression.pods)) == ({"b"}, {"a"}))
    assert heard == [["a", None], [None, "b"]]
    pods.informer.stop()


async def test_a_leader_that_stops_hands_over_without_its_lease_running_out(client, namespace):
    async with contextlib.AsyncExitStack() as first_life:
        first = await first_life.enter_async_context(competing(client, namespace, 3600))
        await eventually_async(lambda: first.leading)
        async with competing(client, namespace, 3600) as second:
            await first_life.aclose()
            await eventually_async(lambda: second.leading)
            assert not first.leading


async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts(client, proxy, cluster, namespace):
    async with (
        Client(await Credentials.load(str(cluster.kubeconfig))) as direct,
        competing(client, namespace, 3) as first,
    ):
        await eventually_async(lambda: first.leading)
        proxy.refuse_next(503, "leases", times=1000)
        async with competing(direct, namespace, 3) as second:
            both = []
            second.listen(lambda: both.append(first.leading))
            await eventually_async(lambda: both)
            assert both[0] is False


async def test_a_deleted_lease_never_makes_two_leaders(client, namespace):
    async with competing(client, namespace, 3) as first:
        await eventually_async(lambda: first.leading)
        async with competing(client, namespace, 3) as second:
            both = []
            for replica in (first, second):
                replica.listen(lambda: both.append(first.leading and second.leading))
            await eventually_async(lambda: second._lease)
            await client.delete(LEASES.path(namespace.name, "leader"))
            await eventually_async(lambda: client.find(LEASES.path(namespace.name, "leader")))
            await eventually_async(lambda: first.leading or second.leading)
            assert not any(both)
