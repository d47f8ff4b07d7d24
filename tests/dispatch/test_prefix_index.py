"""Tests how prompts of each shape are read, and what the index makes of them."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat.dispatch.backends import BackendPool
from rheostat.dispatch.prefix_index import BLOCK_BYTES, MOST_BLOCKS, PrefixIndex, cut
from rheostat.dispatch.prompts import ATTACHMENT_TOKENS, MOST_ATTACHMENTS
from rheostat.dispatch.requests import read_body

LONG = "".join(f"Sentence {number}. " for number in range(700))[:8000]
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Looks outside. " * 100}}]
KEYS = "prompt messages input instructions system tools content text role type output tool_calls model"
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=12,
)


class Fleet:
    def __init__(self, pods="ab", cache_tokens=None, memory=2**30):
        self.pool = BackendPool()
        self.held = 0
        self._memory = memory
        self.index = PrefixIndex(self.pool.live, lambda *_: None, self._keep)
        self.index.cache_tokens = cache_tokens
        for name in pods:
            self.pool.join(name, {})

    def _keep(self, wanted):
        self.held = min(wanted, self._memory)
        return self.held

    def send(self, pod, body):
        self.index.learn(self.index.prepare(prompt(body)), self.pool.live[pod])

    def uncached(self, body):
        self.index.show(self.index.prepare(prompt(body)), self.pool.live.values())
        return {name: pod.view["uncachedTokens"] for name, pod in self.pool.live.items()}


def prompt(body):
    return read_body(json.dumps({"prompt": body} if isinstance(body, str) else body).encode())[1]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def image(data):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data * 100_000}"}}


CHAT = [said("system", LONG), said("user", "Hi")]
CALL = said("assistant", None, tool_calls=[{"id": "1", "function": {"name": "weather", "arguments": "{}"}}])
ITEMS = [
    said("user", [{"type": "input_text", "text": LONG}]),
    {"type": "function_call", "call_id": "1", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": LONG},
]
NEXT = said("user", "x" * 400)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"prompt": LONG[:64]}, {"prompt": LONG[:64] + "x" * 400}),
        ({"prompt": list(range(64))}, {"prompt": list(range(164))}),
        ({"prompt": [list(range(64))]}, {"prompt": [list(range(164))]}),
        ({"messages": CHAT}, {"messages": [*CHAT, NEXT]}),
        ({"tools": TOOLS, "messages": [*CHAT, CALL]}, {"messages": [*CHAT, CALL, NEXT], "tools": TOOLS}),
        ({"messages": [said("user", [image("a")])]}, {"messages": [said("user", [image("a")]), NEXT]}),
        ({"instructions": LONG, "input": "Hi"}, {"instructions": LONG, "input": [said("user", "Hi"), NEXT]}),
        ({"input": ITEMS}, {"input": [*ITEMS, NEXT]}),
        ({"input": [LONG]}, {"input": [LONG, "x" * 400]}),
        ({"input": list(range(64))}, {"input": list(range(164))}),
        ({"system": LONG, "messages": []}, {"system": [{"type": "text", "text": LONG}], "messages": [NEXT]}),
    ],
    ids=[
        "completion",
        "token IDs",
        "batch of token IDs",
        "chat",
        "tools",
        "image",
        "Responses",
        "Responses with a call",
        "embeddings",
        "embeddings of token IDs",
        "system field",
    ],
)
def test_only_what_is_new_is_uncached_at_the_pod_that_had_the_beginning(first, second):
    fleet = Fleet()
    fleet.send("a", first)
    assert prompt(first).tokens >= 16
    assert fleet.uncached(first) == {"a": 0, "b": prompt(first).tokens}
    assert fleet.uncached(second) == {"a": 100, "b": prompt(first).tokens + 100}


@pytest.mark.parametrize(
    "change",
    [
        {"model": "other"},
        {"cache_salt": "mine"},
        {"lora_path": "sql"},
        {"lora": [{"id": 0, "scale": 1}]},
        {"tools": TOOLS},
        {"messages": [said("user", LONG)]},
    ],
    ids=str,
)
def test_another_model_adapter_salt_or_beginning_shares_nothing(change):
    fleet, body = Fleet(), {"model": "llama", "messages": CHAT}
    fleet.send("a", body)
    assert fleet.uncached(body | {"temperature": 1})["a"] == 0
    assert fleet.uncached(body | change)["a"] == prompt(body | change).tokens


def test_an_image_counts_as_a_fixed_size_and_ends_the_match_if_it_differs():
    def asking(*images):
        return {"messages": [said("user", [{"type": "text", "text": LONG}, *images])]}

    fleet = Fleet()
    fleet.send("a", asking(image("a")))
    assert fleet.uncached(asking(image("b"))) == {"a": ATTACHMENT_TOKENS, "b": 2000 + ATTACHMENT_TOKENS}
    assert prompt(asking(*[{}] * 10_000)).tokens < 1.5 * MOST_ATTACHMENTS * ATTACHMENT_TOKENS


@given(st.dictionaries(st.sampled_from(KEYS.split()), JSON))
def test_any_body_can_be_indexed(body):
    fleet = Fleet()
    fleet.send("a", body)
    assert fleet.uncached(body) == {"a": 0, "b": prompt(body).tokens}


def test_a_body_that_is_nested_almost_too_deeply_can_be_indexed():
    for depth in range(850, 1000):
        _, nested = read_body(b'{"prompt": "abcd", "tools": %b}' % (b"[" * depth + b"]" * depth))
        assert len(cut(nested).hashes) < 50


@given(st.lists(st.tuples(st.sampled_from("abc"), st.text("xy", min_size=1, max_size=5)), max_size=12))
def test_each_pod_has_the_longest_beginning_that_it_was_sent(requests):
    fleet, sent = Fleet("abc"), {pod: [""] for pod in "abc"}
    for pod, letters in requests:
        body = {"messages": [said("user", letter * 40) for letter in letters]}
        known = {
            name: max(n for n in range(len(letters) + 1) for old in olds if old[:n] == letters[:n])
            for name, olds in sent.items()
        }
        assert fleet.uncached(body) == {name: 10 * (len(letters) - n) for name, n in known.items()}
        fleet.send(pod, body)
        sent[pod].append(letters)


@pytest.mark.parametrize("by_metrics", [False, True])
def test_a_full_cache_loses_the_end_of_its_least_recent_prompt(by_metrics):
    fleet = Fleet("a", None if by_metrics else 5000)
    fleet.pool.live["a"].cache_tokens = 5000 if by_metrics else 10**9
    for name in "1213":
        fleet.send("a", name + LONG[1:])
    first, second, third = (fleet.uncached(name + LONG[1:])["a"] for name in "123")
    assert (first, third) == (0, 0)
    assert 1000 <= second < 1300


def test_the_index_stays_within_its_memory_and_a_busy_pod_cannot_take_it_all():
    fleet = Fleet(memory=2000 * BLOCK_BYTES)
    fleet.send("b", LONG)
    tracemalloc.start()
    for number in range(400):
        fleet.send("a", f"{number} {LONG}")
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert fleet.held / 4 < used < fleet.held == 2000 * BLOCK_BYTES
    assert (fleet.uncached(LONG)["b"], fleet.uncached(f"399 {LONG}")["a"]) == (0, 0)
    fleet.index.forget_pod("a")
    assert fleet.held == len(cut(prompt(LONG)).hashes) * BLOCK_BYTES


def test_only_the_beginning_of_an_endless_chat_is_indexed():
    fleet, body = Fleet(), {"messages": [said("user", "four")] * (MOST_BLOCKS + 50)}
    fleet.send("a", body)
    assert (fleet.index.size, fleet.uncached(body)["a"]) == (MOST_BLOCKS, 50)
