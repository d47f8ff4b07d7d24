"""Tests the limits that no other test tries at their real value. `make limits` adds a memory cap."""

import contextlib
import gzip
import json
import time

import aiohttp
import pytest
from typer.testing import CliRunner
from yarl import URL

from rheostat import cel, cli
from rheostat.agent import checkpoint, model_server
from rheostat.agent.checkpoint import CorruptCheckpoint
from rheostat.api import documents
from rheostat.api.base import Invalid
from rheostat.kinds import KINDS
from rheostat.metrics.samples import FetchError
from rheostat.node.plugin import ForecastRequest
from rheostat.operator.endpoints.ports import PortAllocator
from rheostat.providers.auth import ANONYMOUS
from rheostat.providers.http_client import HttpClient
from rheostat.runtime.budget import CpuBudget
from rheostat.runtime.clock import Clock
from tests.support import dispatching, nodes, routing
from tests.support.exporter import Exporter, response
from tests.support.measuring import LOOPBACK, measuring
from tests.support.sources import source
from tests.support.waiting import eventually_async
from tests.support.windows import LOAD, window

MIB = 2**20
URL_OF_NOTHING = "http://127.0.0.1:1"


def named(count, **fields):
    return [{"name": f"n{number}", **fields} for number in range(count)]


def names(count):
    return [item["name"] for item in named(count)]


def with_headers(count):
    return source(http={"url": URL_OF_NOTHING, "auth": {"headers": named(count, value="x")}}, metrics=VALUE)


def schedule(days):
    return window(rules=named(1, replicas=1, schedule={"cron": "0 0 1 1 *", "duration": f"{days * 24}h"}))


GOAL = {"demand": "1.0", "perReplica": 1, "late": "0.0", "allowed": "1%"}
VALUE = named(1, value="body")
POLICIES = {
    "rules": (32, lambda n: window(rules=named(n, replicas=1))),
    "rules (with an objective)": (4, lambda n: window(rules=named(n, objective=GOAL))),
    "routes": (64, lambda n: routing.policy(requests={"routes": named(n, selector={})})),
    "sources": (16, lambda n: window(rules=[LOAD], sources=names(n))),
    "variables": (64, lambda n: window(rules=[LOAD], variables=named(n, expression="1"))),
    "maxReplicas": (100_000, lambda n: window(rules=[LOAD], maxReplicas=n)),
    "duration": (366, schedule),
    "ports": (100, lambda n: routing.sleeper(wake={"ports": list(range(1, n + 1))})),
    "ignorePaths": (32, lambda n: routing.sleeper(wake={"ignorePaths": [f"/{name}" for name in names(n)]})),
    "healthPaths": (32, lambda n: routing.sleeper(wake={"healthPaths": [f"/{name}" for name in names(n)]})),
    "respond": (32, lambda n: routing.policy(requests={"respond": [{"when": "true"}] * n})),
    "statuses": (32, lambda n: routing.policy(requests={"retry": {"statuses": list(range(500, 500 + n))}})),
    "metrics": (64, lambda n: source(metrics=named(n, series="x"))),
    "sets": (16, lambda n: source(preset="vllm", sets=named(n, series="x", label="y"))),
    "series (selectors)": (8, lambda n: source(metrics=named(1, series=names(n)))),
    "series (characters)": (1024, lambda n: source(metrics=named(1, series="x" * n))),
    "headers": (16, with_headers),
    "query": (4096, lambda n: source(prometheus={"url": URL_OF_NOTHING}, metrics=named(1, query="x" * n))),
    "schedulers": (64, lambda n: dispatching.policy(schedulers=names(n))),
    "filters": (32, lambda n: dispatching.policy(filters=named(n, expression="true"))),
    "sources (of requests)": (16, lambda n: routing.policy(sources=names(n))),
    "name": (63, lambda n: routing.policy("x" * n, app="x")),
    "emitter": (32, lambda n: nodes.plugin(emitter={"metrics": named(n, value="1.0")})),
}


@pytest.mark.parametrize("field", POLICIES)
def test_a_policy_is_taken_at_a_limit_and_refused_just_past_it(field):
    limit, make = POLICIES[field]
    kind = KINDS[make(1)["kind"]]
    kind.load(make(limit))
    with pytest.raises(Invalid) as refusal:
        kind.load(make(limit + 1))
    assert field.split()[0] in refusal.value.problems[0].path


@pytest.mark.parametrize(
    ("rule", "limit", "make"),
    [
        ("size(x + 'a') > 0", 4_000_000, lambda n: "a" * (n - 1)),
        ("size(x + [0]) > 0", 250_000, lambda n: [0] * (n - 1)),
        ("!'b'.matches(x)", 4096, lambda n: "a" * n),
    ],
    ids=["text", "list", "pattern"],
)
def test_a_rule_works_at_a_limit_and_fails_just_past_it(rule, limit, make):
    program = cel.compile(rule, {"x": "dyn"})
    assert program.evaluate({"x": make(limit)}) is True
    with pytest.raises(cel.EvalError, match=f"{limit:,}"):
        program.evaluate({"x": make(limit + 1)})


def test_a_pattern_that_compiles_to_more_than_256_kib_is_refused():
    with pytest.raises(cel.CompileError, match="too large"):
        cel.compile(f"'a'.matches('{'[ab]{1000}' * 40}')")


def zipped(block, times):
    return response(gzip.compress(block, 1) * times, content_encoding="gzip")


@pytest.mark.parametrize("mib", [5, 2048])
async def test_json_that_unpacks_to_more_than_4_mib_is_refused(mib):
    async with Exporter(zipped(b" " * MIB, mib)) as server:
        with (
            contextlib.closing(HttpClient.of_url(URL(server.url), LOOPBACK)) as endpoint,
            pytest.raises(FetchError, match="4 MiB"),
        ):
            await endpoint.read(ANONYMOUS, CpuBudget(Clock()).account("test"))


@pytest.mark.parametrize("mib", [17, 2048])
async def test_a_page_that_unpacks_to_more_than_16_mib_is_refused(mib):
    async with Exporter(zipped(b"y 1\n" * (MIB // 4), mib)) as server, measuring() as harness:
        harness.set_pod("a", server)
        harness.apply(
            source(pods={"selector": {}, "port": "http"}, metrics=named(1, series="x"), timeout="1m")
        )
        await harness.until_reason("FetchFailed", saying="16 MiB")


async def test_the_densest_json_within_4_mib_is_read_or_refused_for_its_cost():
    item = "[" * 50 + "]" * 50
    count = 4 * MIB // (len(item) + 1) - 1
    async with Exporter(f"[{','.join([item] * count)}]") as server, measuring() as harness:
        spec = {"interval": "1m", "timeout": "1m", "metrics": named(1, value="size(body)")}
        harness.apply(source(http={"url": server.url}, **spec))
        feed = harness.subscribe()
        await eventually_async(lambda: feed.tried)
        reading = feed.take(time.monotonic())["n0"]
        assert reading.value == count or "0.5s of CPU" in reading.why


async def test_a_model_servers_answer_may_have_64_kib():
    async with Exporter() as server, aiohttp.ClientSession() as session:
        question = ForecastRequest(name="load", url=server.url, horizon=60, history=())
        server.answer = json.dumps({"value": 1}).ljust(64 * 1024)
        assert await model_server.ask(session, question, "node", 30) == 1
        server.answer += " "
        assert "64 KiB" in (await model_server.ask(session, question, "node", 30)).message


def test_a_checkpoint_may_have_16_mib():
    data = checkpoint.encode(checkpoint.Checkpoint()).ljust(16 * MIB)
    assert checkpoint.decode(data) == checkpoint.Checkpoint()
    with pytest.raises(CorruptCheckpoint, match="16 MiB"):
        checkpoint.decode(data + b" ")


def test_aliases_may_expand_to_100_000_values():
    def aliases(count):
        return f"- &a [{'0,' * 999}]\n- &b 0\n- [{'*a,' * 100}{'*b,' * (count - 100_000)}]".encode()

    documents.read(aliases(100_000))
    with pytest.raises(documents.Unreadable, match="100,000"):
        documents.read(aliases(100_001))


def test_there_are_10_000_router_ports():
    given = PortAllocator().assign("policy", names(10_001), {}, 0, leading=True)
    assert sorted(given.values()) == list(range(20_000, 30_000))


@pytest.mark.parametrize(
    "flags",
    [
        "--shards=33",
        "--shard=32",
        "--shard=1 --shards=2",
        "--reserved-shard=0",
        "--shards=2 --reserved-shard=2",
    ],
)
def test_an_operator_refuses_shards_that_cannot_exist(flags):
    result = CliRunner().invoke(cli.build(), ["operator", *flags.split()])
    assert (result.exit_code, "shard" in result.output) == (2, True)
