import json
from datetime import UTC, datetime
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rheostat.dispatch.backends import Backend
from rheostat.dispatch.choice import RuleFailed
from rheostat.dispatch.ranking import rank
from rheostat.dispatch.requests import read_request
from tests.support.routing import rules

NOW = datetime(2026, 1, 1, tzinfo=UTC)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["model", "prompt", "messages", "content", "text"]), inner)
    ),
    max_leaves=8,
)


def posted(body):
    return read_request("POST", "/", (), body if isinstance(body, bytes) else json.dumps(body).encode())


def test_header_names_are_lower_case_repeats_are_joined_and_the_query_is_left_out():
    headers = [("X-Tier", "a"), ("x-tier", "b"), ("Cookie", "c=1"), ("cookie", "d=2")]
    request = read_request("GET", "/v1/models?x=1", headers)
    assert (request["path"], request["headers"]) == ("/v1/models", {"x-tier": "a, b", "cookie": "c=1; d=2"})


@pytest.mark.parametrize(
    ("body", "prompt"),
    [
        ({"prompt": "one"}, "one"),
        ({"prompt": ["one", "two"]}, "one\ntwo"),
        ({"prompt": [1, 2]}, ""),
        ({"input": ["one", "two"]}, "one\ntwo"),
        (
            {"instructions": "one", "input": [{"content": [{"type": "input_text", "text": "two"}]}]},
            "one\ntwo",
        ),
        ({"messages": [{"content": "one"}, {"content": [{"text": "two"}, {"image_url": {}}]}]}, "one\ntwo"),
        (b'\xef\xbb\xbf{"prompt": "marked"}', "marked"),
        (b"[" * 100_000, ""),
        (b"\xff", ""),
    ],
    ids=range(9),
)
def test_the_prompt_is_a_completions_or_a_chats_text(body, prompt):
    assert posted(body)["prompt"] == prompt


@given(JSON)
def test_any_body_gives_fields_of_the_declared_types(body):
    request = posted(body)
    assert [type(request[field]) for field in ("model", "prompt", "body")] == [str, str, dict]


def test_numbers_in_a_body_are_doubles():
    policy, _ = rules(priority="request.body.max_tokens / 2.0")
    assert policy.priority_of({"request": posted({"max_tokens": 5})}) == 2.5
    with pytest.raises(RuleFailed, match="priority"):
        policy.priority_of({"request": posted({})})


@pytest.mark.parametrize(
    ("affinity", "reads_body"),
    [
        ("request.path", False),
        ("request.headers.x", False),
        ("request.model", True),
        ("request.prompt", True),
    ],
)
def test_the_body_is_needed_only_if_a_rule_reads_it(affinity, reads_body):
    assert rules(affinity=affinity)[0].reads_body is reads_body


def test_prompts_with_one_beginning_go_to_one_pod():
    policy, _ = rules(affinity="request.prompt.substring(0, math.least(8, size(request.prompt)))")
    backends = [Backend(f"pod-{number}") for number in range(20)]

    def pods(prompts):
        requests = ({"request": posted({"prompt": text}), "now": NOW} for text in prompts)
        return {rank(policy, request, None, backends, Random(1), pytest.fail).backend for request in requests}

    assert len(pods(f"You are a {number}" for number in range(20))) == 1
    assert len(pods(map(str, range(20)))) > 5


def test_requests_have_the_same_needs_unless_a_filter_can_tell_them_apart():
    policy, _ = rules("request.model == target.name", "!has(request.body.user)", score="size(request.prompt)")
    bodies = [{"model": "a"}, {"model": "a", "prompt": "x"}, {"model": "b"}, {"model": "a", "user": None}]
    needs = [policy.needs(posted(body)) for body in bodies]
    assert (needs[0] == needs[1], len(set(needs))) == (True, 3)
