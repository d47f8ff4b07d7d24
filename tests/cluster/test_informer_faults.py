from rheostat.kube.client import Client
from rheostat.kube.credentials import Credentials
from rheostat.kube.informer import Informer, ListWatch
from rheostat.kube.resources import NAMESPACES
from tests.support.api_proxy import ApiProxy
from tests.support.waiting import eventually_async


async def test_an_answer_that_is_no_list_does_not_end_an_informer(cluster, tmp_path):
    with ApiProxy(cluster.kubeconfig, tmp_path / "kubeconfig") as proxy:
        proxy.refuse_next(200, "namespaces")
        async with Client(await Credentials.load(str(proxy.kubeconfig))) as client:
            informer = Informer(ListWatch(client, NAMESPACES), lambda body: True).start()
            await eventually_async(informer.synced.is_set)
            informer.stop()
        assert (proxy.refusals_left, informer.error) == (0, None)
        assert ("", "default") in informer.items
