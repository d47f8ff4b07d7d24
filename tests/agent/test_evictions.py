import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from rheostat.agent.reclaim import Evictor
from rheostat.kube.client import ApiError
from rheostat.node.state import read_pod
from tests.support.nodes import pod


@pytest.mark.parametrize(("status", "attempts"), [(429, 2), (500, 2), (504, 1), (0, 1)])
def test_the_next_pod_is_tried_only_if_this_one_surely_stays(status, attempts):
    client = Mock(request=AsyncMock(side_effect=ApiError(status, "refused")))
    problem = asyncio.run(
        Evictor(client, Mock(), Mock()).evict_one("policy", [read_pod(pod("a")), read_pod(pod("b"))])
    )
    assert (problem.reason, client.request.await_count) == ("EvictionRefused", attempts)
