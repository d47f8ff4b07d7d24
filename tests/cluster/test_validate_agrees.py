"""`rheostat validate` and the real API server judge the shipped policies, and damaged copies, alike."""

import copy
import random
from pathlib import Path

import pytest

from rheostat.api.base import API_VERSION
from rheostat.authoring.files import read_all
from rheostat.authoring.validation import Rejected, is_ours, load
from rheostat.kinds import KINDS
from rheostat.sandbox.client import ApiError

POLICIES = [
    manifest.body for manifest in read_all([Path(__file__).parents[2] / "policies"])[0] if is_ours(manifest)
]
VALUES = [
    None,
    True,
    -1,
    0,
    3,
    2.5,
    10**12,
    "",
    "x",
    "Not A Name",
    "5s",
    "1ms",
    "1 +",
    "x" * 3000,
    [],
    ["x", "x"],
    {},
    {"x": 1},
]


def places(value):
    for step, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, step
        if isinstance(child, dict | list):
            yield from places(child)


def damaged(policy, rng):
    body = copy.deepcopy(policy)
    body["metadata"] = {"name": "a", "labels": {"team": "a"}}
    holder, step = rng.choice(
        [*places(body["spec"]), (body["metadata"], "name"), (body["metadata"]["labels"], "team")]
    )
    how = rng.random()
    if how < 0.2:
        del holder[step]
    elif how < 0.3 and isinstance(holder, list):
        holder.append(holder[step])
    elif how < 0.3:
        holder[step + "s"] = holder[step]
    else:
        holder[step] = rng.choice(VALUES)
    return body


def refusal_offline(body):
    try:
        load(copy.deepcopy(body))
    except Rejected as flawed:
        return flawed.violations
    return None


def refusal_online(namespace, body):
    names = KINDS[body["kind"]].model.names
    path = f"/apis/{API_VERSION}{f'/namespaces/{namespace}' if names.namespaced else ''}/{names.plural}"
    body = body | {"metadata": {key: value for key, value in body["metadata"].items() if key != "namespace"}}
    try:
        namespace.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", body)
    except ApiError as error:
        return str(error)
    return None


@pytest.mark.parametrize("kind", KINDS)
def test_both_take_and_refuse_the_same_files(namespace, kind):
    rng = random.Random(kind)
    good = [body for body in POLICIES if body["kind"] == kind]
    corpus = good + [damaged(rng.choice(good), rng) for _ in range(150)]
    verdicts = [(refusal_offline(body), refusal_online(namespace, body), body) for body in corpus]
    assert [verdict for verdict in verdicts if bool(verdict[0]) != bool(verdict[1])] == []
    assert len(good) < sum(offline is None for offline, _, _ in verdicts) < len(corpus) / 2 + len(good)
